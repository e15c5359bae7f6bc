"""The text around a translation model: preparing its input, and turning its output into text.

This module needs no JAX.
"""

import contextlib
import dataclasses
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from jaxmt.config.schema import Config
from jaxmt.config.settings import listed
from jaxmt.inference.results import TokenHypothesis
from jaxmt.store.results import AlignmentStep
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks import traits
from jaxmt.tasks.traits import SOURCE, TARGET
from jaxmt.text import paragraphs, pretokenize
from jaxmt.text.lines import LongLine
from jaxmt.text.links import Dictionary
from jaxmt.text.tokenizers.applications import TreeTokenizer
from jaxmt.text.tokenizers.words import UNK

Item = TypeVar("Item")


class Sentences:
    """Lines of input, split into the sentences that are translated one by one.

    `may_split` says for each line whether it may be split. A model that does not translate, such
    as a summariser, always gets whole lines.
    """

    def __init__(self, config: Config, lines: Sequence[str], may_split: Iterable[bool]) -> None:
        language, tags = config.data.source_lang, listed(config.data.tags)
        translates = traits.translates(config)
        self._by_line = [
            paragraphs.sentences(line, language, tags) if splits and translates else [line]
            for line, splits in zip(lines, may_split, strict=True)
        ]
        # All the sentences in order, and the index of the line that each one comes from.
        self.texts = [text for texts in self._by_line for text in texts]
        self.line_indices = [index for index, texts in enumerate(self._by_line) for _ in texts]

    def by_line(self, items: Iterable[Item]) -> list[list[Item]]:
        """Given one item for each sentence, in order, group the items into one list for each
        line."""
        remaining = iter(items)
        return [list(itertools.islice(remaining, len(texts))) for texts in self._by_line]

    @contextlib.contextmanager
    def numbered_by_line(self) -> Iterator[None]:
        """Within this context, re-raise a `LongLine` error with the number of the user's input line
        in place of the sentence's number."""
        try:
            yield
        except LongLine as error:
            line_number = self.line_indices[error.number - 1] + 1
            raise LongLine("the input", line_number, error.excess) from None


def moses_tokenized(
    config: Config, tokenizers: Tokenizers, lines: Sequence[str], side: int
) -> list[str]:
    """Return lines of the `SOURCE` or `TARGET` side, tokenised as a Moses run's training text."""
    data, composes = config.data, tokenizers[side].casing.composes
    language = (data.source_lang, data.target_lang)[side]
    return pretokenize.moses_tokenize(lines, language, data.split_hyphens, composes)


@dataclasses.dataclass(frozen=True)
class Postprocessor:
    """Turns a hypothesis's ids into text, with unknown words spelled, looked up or copied."""

    tokenizers: Tokenizers
    dictionary: Dictionary

    def text(
        self, hypothesis: TokenHypothesis, source: str, step: AlignmentStep | None = None
    ) -> str:
        """Return a hypothesis's text, given the tokenised `source` that it translates.

        Given a decoder `step` ("emit" or "read"), each `<unk>` is replaced through that step's
        attention.
        """
        if isinstance(target := self.tokenizers[TARGET], TreeTokenizer):
            return target.tree_of(hypothesis.ids, source) if source.strip() else ""
        return target.decode(hypothesis.ids, self.replacements(hypothesis, source, step))

    def with_prefix(self, hypotheses: list[TokenHypothesis], prefix: str) -> list[TokenHypothesis]:
        """Return the hypotheses with each `<unk>` in their forced `prefix` set to be written as the
        user's own word."""
        target = self.tokenizers[TARGET]
        tokens = enumerate(zip(target.encode(prefix), target.surfaces(prefix), strict=True))
        given = {position: word for position, (token, word) in tokens if token == UNK}
        return [dataclasses.replace(each, spelled=each.spelled | given) for each in hypotheses]

    def replacements(
        self, hypothesis: TokenHypothesis, source: str, step: AlignmentStep | None
    ) -> list[str | None]:
        """Return, for each position of a hypothesis, the word to write if its token is `<unk>`, or
        None.

        A word that a speller wrote comes first. Next is the source word that the token's alignment
        mark (data.annotation) points to. Last is the source word with the most attention at the
        decoder `step` ("emit" or "read"), if one is given. A source word is translated if the
        dictionary has it, and copied otherwise.
        """
        source_tokenizer, target_tokenizer = self.tokenizers
        source_ids = source_tokenizer.encode(source) if target_tokenizer.marks else ()
        aligned = target_tokenizer.source_positions(hypothesis.ids, source_ids)
        if step:
            peaks = hypothesis.peaks[1:] if step == "read" else hypothesis.peaks
            candidates = zip(aligned, peaks, strict=False)
            aligned = [peak if marked is None else marked for marked, peak in candidates]
        words = source_tokenizer.surfaces(source)
        return [
            hypothesis.spelled.get(position)
            or (None if index is None else self._look_up(words[index], is_first=not index))
            for position, index in enumerate(aligned)
        ]

    def _look_up(self, word: str, is_first: bool) -> str:
        """Return the dictionary's translation of a source word, or else the word itself.

        The word is tried as the model reads it, as it was typed, and with decomposed accents.
        `is_first` says whether it begins its line, where a capital may mean nothing.
        """
        casing = self.tokenizers[SOURCE].casing
        forms = [casing.strip(word, first=is_first), word]
        if casing.composes:
            forms += [unicodedata.normalize("NFD", form) for form in forms]
        return next(filter(None, map(self.dictionary.get, forms)), word)
