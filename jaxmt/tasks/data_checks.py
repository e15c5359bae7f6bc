"""The checks of a run's data: before training, for `jaxmt check`, and with every result."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from jaxmt.config.schema import Config
from jaxmt.config.settings import listed
from jaxmt.data import checks
from jaxmt.data.overlap import SentenceSet
from jaxmt.data.prepared import Side
from jaxmt.data.splits import DropReason, Identity, Location, Split
from jaxmt.metrics import translation
from jaxmt.metrics.applications import METRICS
from jaxmt.metrics.preparation import refuse_tabs
from jaxmt.models.pretrained.encoder_decoders import usual_prefixes
from jaxmt.runtime.notices import Notice, NoticeKind, unique
from jaxmt.store.run_folder import Tokenizers, TrainedOn
from jaxmt.tasks import leaks, traits
from jaxmt.tasks.multilingual import bilingual_parts
from jaxmt.tasks.splits import is_published
from jaxmt.tasks.traits import SIDE_NAMES, SOURCE, TARGET
from jaxmt.text import languages
from jaxmt.text.tokenizers.pretrained import PublishedTokenizer
from jaxmt.text.tokenizers.sentencepieces import SentencePieceTokenizer
from jaxmt.text.tokenizers.words import WordTokenizer

SAMPLE_PAIRS = 20_000  # the number of evenly spaced training pairs that stand for all of them
# There is a warning above each of these shares.
MOST_UNKNOWN = 0.15  # of a side's words that are outside the vocabulary
MOST_TOO_LONG = 0.2  # of the training pairs that are dropped for their length
MOST_UNWRITABLE = 0.01  # of the targets that have a character which the vocabulary cannot write
# A new run is refused if this share of a side's words is unknown, in the training data or in a dev
# or test set of at least so many lines.
HOPELESS_UNKNOWN, FEWEST_LINES = 0.9, 10
MOST_CHARACTERS_SHOWN = 12  # in a message

# A prefix that names a language: T5's "translate English to German:", or Marian's ">>deu<<".
_TRANSLATION_PREFIX = re.compile(r"translate \w+ (?:in)?to (\w+) ?:?|>>(\w+)<<", re.IGNORECASE)

Sides = Sequence[Sequence[str]]  # a split's sources, and its targets


@dataclasses.dataclass(frozen=True)
class TrainingSample:
    """What the checks need to know about the training data."""

    corpus: Location
    identity: Identity
    sides: Sequence[Side]
    spans: Mapping[str, slice]  # the lines of each language pair, or all of them under ""
    used: np.ndarray  # for each line of the corpus, whether it is trained on
    dropped: dict[str, int]  # the number of pairs left out, by `DropReason`
    trained_on: TrainedOn
    lines: Sides  # a sample of the pairs that are trained on, as the model reads them
    untokenized_lines: Sides  # a sample of the pairs as the user wrote them


class SplitFigures(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What `jaxmt check` prints about one split. The last four fields are by the side's name."""

    name: str
    lines: int
    dropped: dict[str, int] | None = None  # only for the training data
    in_training: int | None = None  # for a dev or test set, its lines that are trained on
    read_as: str  # how the files were understood, such as a table's format and columns
    mean_words: dict[str, float]
    most_words: dict[str, int]
    example: dict[str, str]
    unknown_share: dict[str, float]


class Findings(NamedTuple):
    """All that the checks found in a config's data."""

    figures: dict[str, SplitFigures]  # by split
    warnings: list[Notice]
    refusal: str  # why a new run should not begin, or "" if it may


class DataChecks:
    """Checks one set of data, for any number of models that are trained or scored on it.

    Whatever depends on the data alone is worked out only once. `seen` holds every sentence that the
    model is trained on. If `training` is None, only the dev and test sets are checked.
    """

    def __init__(
        self,
        config: Config,
        held_out: Mapping[str, Split],
        training: TrainingSample | None,
        seen: SentenceSet,
    ) -> None:
        self._config, self._held_out, self._seen = config, held_out, seen
        self._training = None if traits.lacks_training_data(config) else training
        self._text_sides = traits.text_sides(config)
        self._lines: dict[str, Sides] = {"train": self._training.lines} if self._training else {}
        self._lines |= {name: [split.sources, split.targets] for name, split in held_out.items()}

    def findings(self, config: Config, tokenizers: Tokenizers) -> Findings:
        """Return each split's statistics, the warnings, and any reason to refuse a new run, for the
        model of this `config` and these tokenizers.

        The config must have the same data settings as the one given to the constructor.
        """
        unknown_shares = self._unknown_shares(config, tokenizers)
        unknown_warnings = _unknown_word_notices(config, unknown_shares)
        warnings = leaks.overlap_notices(self._held_out, self._lines_seen, self._seen)
        warnings += unknown_warnings + self._text_notices
        refusals = [self._parent_overlap_refusal]
        if self._is_nearly_all_unknown(unknown_shares):
            refusals.append(f"nearly every word is unknown. {unknown_warnings[0].message}")

        if traits.has_source(config):
            notices, refusal = _check_given_vocabulary(config, tokenizers, self._lines)
            warnings += notices
            refusals.append(refusal)
        if config.data.units == "words" and not config.model.pretrained:
            warnings += checks.unspaced_text_notices(self._named_texts(self._lines))
        if traits.translates(config):
            for (name, _), misalignment in self._misalignments.items():
                warnings.append(misalignment.notice)
                is_decisive = misalignment.is_clear and config.data.check_alignment
                if is_decisive and not is_published(config, name):
                    remedy = "If the files are right, set data.check_alignment=False"
                    refusals.append(f"{misalignment.notice.message} {remedy}")
        warnings += scoring_notices(config, self._held_out)

        figures = {name: self._figures(name, unknown_shares[name]) for name in self._lines}
        return Findings(figures, unique(warnings), next(filter(None, refusals), ""))

    def _unknown_shares(
        self, config: Config, tokenizers: Tokenizers
    ) -> dict[str, dict[str, float]]:
        """Return the share of words that are outside the vocabulary, by split and side name."""
        sides = traits.sides_with_unknown_words(config, tokenizers)
        return {
            name: {
                SIDE_NAMES[side]: checks.unknown_share(tokenizers[side], lines[side])
                for side in sides
            }
            for name, lines in self._lines.items()
        }

    def _is_nearly_all_unknown(self, unknown_shares: Mapping[str, Mapping[str, float]]) -> bool:
        """Return True if the vocabulary misses nearly every word on one side of the training data,
        or of a dev or test set that is large enough to judge by."""
        return any(
            share >= HOPELESS_UNKNOWN
            for name, lines in self._lines.items()
            if name == "train" or name in ("dev", "test") and len(lines[SOURCE]) >= FEWEST_LINES
            for share in unknown_shares[name].values()
        )

    def _named_texts(self, lines: Mapping[str, Sides]) -> dict[str, list[str]]:
        """Return the lines of every side that holds running text, by a label such as "training
        sources". `lines` has each split's sources and targets, by the split's name."""
        return {
            self._side_label(name, side): list(sides[side])
            for name, sides in lines.items()
            for side in self._text_sides
        }

    def _side_label(self, split: str, side: int) -> str:
        """Return what a message calls one side of a split, such as "training sources"."""
        noun = f"{SIDE_NAMES[side]}s" if traits.has_source(self._config) else "lines"
        return f"{_split_label(split)} {noun}"

    @functools.cached_property
    def _lines_seen(self) -> dict[str, int]:
        """For each dev and test set, the number of its lines that the model is trained on."""
        return leaks.count_seen(self._config, self._held_out, self._seen)

    @functools.cached_property
    def _parent_overlap_refusal(self) -> str:
        """The error message for a test set that the parent run (train.init_from) was trained on, or
        "" if there is no such set."""
        if not (self._training and self._config.train.init_from):
            return ""
        ancestors = self._training.trained_on.ancestors
        return leaks.seen_test_refusal(self._config, self._held_out, ancestors, "train.init_from")

    @functools.cached_property
    def _text_notices(self) -> list[Notice]:
        """The warnings about the text as the user wrote it: those from reading its files, and those
        about overlong pairs, double encoding, damage by the Moses tokeniser and missing tags."""
        config, training, written = self._config, self._training, dict(self._lines)
        notices = list(training.corpus.notices) if training else []
        for name, split in self._held_out.items():
            notices += split.notices
            if split.untouched:
                written[name] = [split.untouched.sources, split.untouched.targets]
        if training:
            notices += _too_long_notices(training)
            written["train"] = training.untokenized_lines
        notices += checks.double_encoding_notices(self._named_texts(written))

        first_split = next(iter(written), None)  # one split is enough to show what Moses does
        for side in self._text_sides:
            if first_split and traits.uses_moses(config, side) and not config.data.pairs:
                language = (config.data.source_lang, config.data.target_lang)[side]
                label, lines = self._side_label(first_split, side), written[first_split][side]
                notices += checks.moses_damage_notices(label, lines, language)
        return notices + _missing_tag_notices(config, self._held_out)

    @functools.cached_property
    def _misalignments(self) -> dict[tuple[str, str], checks.Misalignment]:
        """The splits whose sources and targets seem shifted against each other, by line lengths.
        Each is under the names of its split and of any language pair."""
        lengths = {}
        if training := self._training:
            targets_are_labels = not len(training.trained_on.own.targets)
            if targets_are_labels and traits.learns_from_data(self._config):
                return {}
            for pair, span in training.spans.items():
                lengths["train", pair] = [side.characters()[span] for side in training.sides]
        for name, split in self._held_out.items():
            for pair, part in (split.by_pair or {"": split}).items():
                sides = part.sources, part.targets
                lengths[name, pair] = [np.array(list(map(len, side))) for side in sides]
        found = {}
        for (name, pair), sides_lengths in lengths.items():
            label = f"{pair} {_split_label(name)} set".strip()
            if misalignment := checks.find_misalignment(label, *sides_lengths):
                found[name, pair] = misalignment
        return found

    def _figures(self, name: str, unknown_share: dict[str, float]) -> SplitFigures:
        """Return the size, line lengths and an example of the named split, for `jaxmt check` to
        print. `unknown_share` is the share of its words outside the vocabulary, by side name."""
        lines, training = self._lines[name], self._training if name == "train" else None
        if training:
            lengths = [side.lengths[training.used] for side in training.sides]
        else:
            lengths = [np.array([len(line.split()) for line in side]) for side in lines]
        origin = training.corpus if training else self._held_out[name]
        sides, middle = self._text_sides, len(lines[SOURCE]) // 2
        return SplitFigures(
            name=origin.name,
            lines=len(lengths[SOURCE]),
            dropped=training.dropped if training else None,
            in_training=self._lines_seen.get(name),
            read_as=origin.how,
            mean_words={SIDE_NAMES[side]: float(lengths[side].mean()) for side in sides},
            most_words={SIDE_NAMES[side]: int(lengths[side].max()) for side in sides},
            example={SIDE_NAMES[side]: lines[side][middle] for side in sides},
            unknown_share=unknown_share,
        )


def _split_label(split: str) -> str:
    """Return a split's name for a message: "training" for "train", and any other unchanged."""
    return "training" if split == "train" else split


def _too_long_notices(training: TrainingSample) -> list[Notice]:
    """Return a warning if data.max_length drops a large share of the training pairs."""
    too_long, total = training.dropped[DropReason.TOO_LONG], training.identity.lines
    if too_long <= MOST_TOO_LONG * total:
        return []
    message = (
        f"{too_long:,} of the {total:,} training pairs are longer than data.max_length allows, "
        "and are left out. Raise data.max_length to train on them."
    )
    return [Notice(NoticeKind.DROPPED_PAIRS, message)]


def _missing_tag_notices(config: Config, held_out: Mapping[str, Split]) -> list[Notice]:
    """Return a warning for each untagged dev or test set, if data.tags tags every corpus."""
    tags = tuple(listed(config.data.tags))
    if not (tags and all(tags)):
        return []
    return [
        Notice(
            NoticeKind.UNTAGGED,
            f"Every training source has a tag, but none of the {name} sources has. Begin each of "
            "them with one of data.tags.",
        )
        for name, split in held_out.items()
        if not any(source.startswith(tags) for source in (split.untouched or split).sources)
    ]


def _unknown_word_notices(
    config: Config, unknown_shares: Mapping[str, Mapping[str, float]]
) -> list[Notice]:
    """Return one warning that names every split and side with many unknown words, if any has."""
    affected = [
        f"{share:.0%} of the {_split_label(name)} {side} words"
        for name, sides in unknown_shares.items()
        for side, share in sides.items()
        if share > MOST_UNKNOWN
    ]
    if not affected:
        return []
    remedy = "Check the languages and the files"
    if config.train.init_from:
        remedy = "The vocabulary is that of train.init_from: train from the start for a new one"
    elif config.model.pretrained:
        remedy = "The vocabulary is that of model.pretrained: choose a model for these languages"
    elif config.data.units == "words":
        remedy = "data.units=unigram has no unknown words"
    message = (
        f"Outside the vocabulary are {', '.join(affected)}. An unknown word is easy to predict, so "
        f"perplexity looks better than it is. {remedy}."
    )
    return [Notice(NoticeKind.UNKNOWN_WORDS, message)]


def scoring_notices(config: Config, splits: Mapping[str, Split]) -> list[Notice]:
    """Return what a reader must know about how BLEU is computed on these splits.

    Refuse a sacreBLEU tokenizer that is not installed, and references that contain tabs.
    """
    if not traits.is_encoder_decoder(config):
        return []
    if config.data.pairs:
        parts = (x for split in splits.values() for x in bilingual_parts(config, split))
        return [x for bilingual, part in parts for x in scoring_notices(bilingual, {"": part})]
    tokenizer, language = config.decode.bleu_tokenize, config.data.target_lang
    translation.choose_tokenizer(tokenizer, language, [])  # refuses one that is not installed
    if config.decode.metric in METRICS:
        return []
    remedy = (
        "put the second ones in a file of the same name with .2 added, and so on; if the tabs "
        "are part of the text, replace them with spaces"
    )
    notices = []
    for split in splits.values():
        if traits.translates(config):
            for origin, references in (split.untouched or split).texts()[TARGET:]:
                refuse_tabs(references, origin, remedy)
        notices += translation.scoring_notices(tokenizer, language, split.targets)
    return notices


# Vocabularies that were not learned from the training text


def _check_given_vocabulary(
    config: Config, tokenizers: Tokenizers, lines: Mapping[str, Sides]
) -> tuple[list[Notice], str]:
    """Check that a pretrained model's vocabulary, or the user's SentencePiece model, can write the
    targets, and that a pretrained model has the right task prefix.

    Return the warnings, and the reason to refuse a new run or "" if there is none. `lines` has each
    split's sources and targets, by the split's name.
    """
    source, target = tokenizers
    if not (lines and isinstance(target, PublishedTokenizer | SentencePieceTokenizer)):
        return [], ""
    is_pretrained, is_trained = isinstance(target, PublishedTokenizer), traits.takes_updates(config)
    owner = "model.pretrained" if is_pretrained else "Your SentencePiece model"
    split = "test" if "test" in lines and not is_trained else next(iter(lines))
    lost = checks.lost_characters(target, lines[split][TARGET])
    warnings, refusal = [], _prefix_language_refusal(config) if is_pretrained else ""

    if is_pretrained and is_trained and lost.letters_share > MOST_UNWRITABLE:
        letters = " ".join(lost.letters[:MOST_CHARACTERS_SHOWN])
        refusal = refusal or (
            f"{owner} cannot write the letters {letters}, which {lost.letters_share:.0%} of the "
            "targets have. Choose a model whose vocabulary covers "
            f"data.target_lang={config.data.target_lang}, or train one from the start"
        )
    elif lost.share > MOST_UNWRITABLE:
        characters = " ".join(lost.characters[:MOST_CHARACTERS_SHOWN])
        message = (
            f"{owner} drops or changes the characters {characters}, which {lost.share:.0%} of the "
            "targets have, so no output can match those exactly."
        )
        warnings.append(Notice(NoticeKind.LOST_CHARACTERS, message))
    if not (is_trained or config.train.init_from):
        warnings += _missing_prefix_notices(source, lines)
    return warnings, refusal


def is_translation_prefix(prefix: str) -> bool:
    """Return True if the prefix is one with which T5 or Marian is asked to translate."""
    return bool(_TRANSLATION_PREFIX.fullmatch(prefix.strip()))


def _prefix_language_refusal(config: Config) -> str:
    """Return an error message if data.source_prefix asks for a translation into another language
    than data.target_lang, and otherwise "".

    A prefix that names no language is a free prompt, whose meaning only the user knows.
    """
    prefix, wanted = config.data.source_prefix, config.data.target_lang
    if not (match := _TRANSLATION_PREFIX.fullmatch(prefix.strip())):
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


def _missing_prefix_notices(tokenizer: WordTokenizer, lines: Mapping[str, Sides]) -> list[Notice]:
    """Return a warning if a pretrained model expects a task prefix, and its sources have none.
    This matters only for a model that is not fine-tuned, which must be told what to do."""
    if not isinstance(tokenizer, PublishedTokenizer):
        return []
    expected = tuple(usual_prefixes(tokenizer))
    sources = (line for sides in lines.values() for line in sides[SOURCE])
    if tokenizer.prefix or not expected or any(line.startswith(expected) for line in sources):
        return []
    message = (
        f"This model expects its task before each source, such as {expected[-1]!r}, and "
        "data.source_prefix is empty."
    )
    return [Notice(NoticeKind.NO_PREFIX, message)]
