"""Preparing input for a model: splitting paragraphs, tokenising, and noticing unknown words."""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from jaxmt.config.settings import listed
from jaxmt.data.checks import unknown_share
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks.task import Task
from jaxmt.text import moses, paragraphs
from jaxmt.text.lines import LongLine
from jaxmt.text.tokenizers.words import WordTokenizer

Item = TypeVar("Item")

UNKNOWN = 0.5  # the share of unknown words above which there is a remark

log = logging.getLogger(__name__)


class Sentences:
    """Lines of input, as the sentences that are translated one by one.

    `splits` says for each line whether it may be split. `texts` has all the sentences in order, and
    `owners` the index of each one's line.
    """

    def __init__(self, task: Task, lines: Sequence[str], splits: Iterable[bool]) -> None:
        data = task.config.data
        language, tags = data.source_lang, listed(data.tags)
        self._parts = [
            paragraphs.sentences(line, language, tags) if may and task.translates else [line]
            for line, may in zip(lines, splits, strict=True)
        ]
        self.texts = [text for own in self._parts for text in own]
        self.owners = [index for index, own in enumerate(self._parts) for _ in own]

    def by_line(self, items: Iterable[Item]) -> list[list[Item]]:
        """Given an item for each sentence, return those of each line."""
        remaining = iter(items)
        return [list(itertools.islice(remaining, len(own))) for own in self._parts]

    @contextlib.contextmanager
    def numbered_by_line(self) -> Iterator[None]:
        """Within this context, an error about a sentence gives the number of its line."""
        try:
            yield
        except LongLine as error:
            raise LongLine("the input", self.owners[error.number - 1] + 1, error.excess) from None


def moses_tokenized(
    task: Task, tokenizers: Tokenizers, lines: Sequence[str], side: int
) -> list[str]:
    """Return sources (side 0) or targets (side 1), tokenised as a Moses run's training text is."""
    data, composes = task.config.data, tokenizers[side].casing.composes
    language = (data.source_lang, data.target_lang)[side]
    return moses.tokenize(lines, language, data.split_hyphens, composes)


class Remarks:
    """Each is logged once."""

    def __init__(self, task: Task, source: WordTokenizer) -> None:
        self._task, self._source = task, source
        self._made: set[str] = set()

    def on_words(self, lines: Sequence[str]) -> None:
        if share := self._mostly_unknown(lines, self._source, 0):
            self._once(
                "words",
                f"{share:.0%} of the input is unknown to this model. Is it in "
                f"{self._task.config.data.source_lang}, and cased and spaced as in training?",
            )

    def on_targets(self, lines: Sequence[str], target: WordTokenizer) -> None:
        if share := self._mostly_unknown(lines, target, 1):
            self._once(
                "targets",
                f"{share:.0%} of the targets' words are unknown to this model, so their "
                "probabilities mean little",
            )

    def _mostly_unknown(self, lines: Sequence[str], tokenizer: WordTokenizer, side: int) -> float:
        points = self._task.config.model.output == "pointer"
        if side not in self._task.text_sides or tokenizer.depth or points:
            return 0
        return share if (share := unknown_share(tokenizer, lines)) > UNKNOWN else 0

    def _once(self, kind: str, message: str) -> None:
        if kind not in self._made:
            self._made.add(kind)
            log.warning("%s", message)
