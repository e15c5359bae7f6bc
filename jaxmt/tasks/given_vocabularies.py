"""Whether a vocabulary that was not learned from the training text suits that text.

This concerns a pretrained model's vocabulary and the prefix that names its task, and the user's own
SentencePiece model.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxmt.config.schema import Config
from jaxmt.data.checks import lost_characters
from jaxmt.models.pretrained.encoder_decoders import usual_prefixes
from jaxmt.runtime.notices import Notice
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks.task import task_of
from jaxmt.text import languages
from jaxmt.text.tokenizers.published import PublishedTokenizer
from jaxmt.text.tokenizers.sentencepieces import SentencePieceTokenizer

Lines = Mapping[str, Sequence[Sequence[str]]]  # by split, its sources and its targets

MOST_AFFECTED = 0.01  # the share of the targets that may have characters which cannot be written
MOST_SHOWN = 12  # characters in a message

# T5's form, "translate English to German:", and Marian's, ">>deu<<".
_NAMED_LANGUAGE = re.compile(r"translate \w+ (?:in)?to (\w+) ?:?|>>(\w+)<<", re.IGNORECASE)


class Verdict(NamedTuple):
    warnings: list[Notice]
    refusal: str  # why a new run should not begin


def check(config: Config, tokenizers: Tokenizers, lines: Lines) -> Verdict:
    source, target = tokenizers
    if not (lines and isinstance(target, PublishedTokenizer | SentencePieceTokenizer)):
        return Verdict([], "")
    is_pretrained, trains = isinstance(target, PublishedTokenizer), task_of(config).takes_updates
    owner = "model.pretrained" if is_pretrained else "Your SentencePiece model"
    split = "test" if "test" in lines and not trains else next(iter(lines))
    lost = lost_characters(target, lines[split][1])
    warnings, refusal = [], _of_another_language(config) if is_pretrained else ""

    if is_pretrained and trains and lost.letters_share > MOST_AFFECTED:
        refusal = refusal or (
            f"{owner} cannot write the letters {' '.join(lost.letters[:MOST_SHOWN])}, which "
            f"{lost.letters_share:.0%} of the targets have. Choose a model whose vocabulary covers "
            f"data.target_lang={config.data.target_lang}, or train one from the start"
        )
    elif lost.share > MOST_AFFECTED:
        message = (
            f"{owner} drops or changes the characters {' '.join(lost.characters[:MOST_SHOWN])}, "
            f"which {lost.share:.0%} of the targets have, so no output can match those exactly."
        )
        warnings.append(Notice(kind="lost_characters", message=message))
    if isinstance(source, PublishedTokenizer) and not (trains or config.train.init_from):
        warnings += _of_missing_prefix(source, lines)
    return Verdict(warnings, refusal)


def is_translation_prefix(prefix: str) -> bool:
    return bool(_NAMED_LANGUAGE.fullmatch(prefix.strip()))


def _of_another_language(config: Config) -> str:
    """Any other prefix is a free prompt, whose meaning only the user knows."""
    prefix, wanted = config.data.source_prefix, config.data.target_lang
    if not (match := _NAMED_LANGUAGE.fullmatch(prefix.strip())):
        return ""
    named = match[1] or match[2]
    are_known = languages.is_known(named) and languages.is_known(wanted)
    is_same = languages.base(named) == languages.base(wanted)
    if not are_known or is_same or named.casefold() in languages.names(wanted):
        return ""
    return (
        f"data.source_prefix={prefix!r} asks for {named}, but data.target_lang is {wanted}; "
        "change one of them"
    )


def _of_missing_prefix(source: PublishedTokenizer, lines: Lines) -> list[Notice]:
    """An untouched model must be told what to do."""
    known = tuple(usual_prefixes(source))
    sources = (line for own, _ in lines.values() for line in own)
    if source.prefix or not known or any(line.startswith(known) for line in sources):
        return []
    message = (
        f"This model expects its task before each source, such as {known[-1]!r}, and "
        "data.source_prefix is empty."
    )
    return [Notice(kind="no_prefix", message=message)]
