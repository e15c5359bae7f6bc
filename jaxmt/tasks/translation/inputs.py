"""Input that is unlike the training text: paragraphs, and words that the model does not know."""

import itertools
import logging
from collections.abc import Callable, Sequence

from ml_collections import ConfigDict

from jaxmt.config.settings import listed
from jaxmt.data.checks import unknown_share
from jaxmt.inference.results import Hypothesis
from jaxmt.tasks.task import Task
from jaxmt.text import paragraphs
from jaxmt.text.lines import LongLine
from jaxmt.text.tokenizers.words import WordTokenizer

Lists = list[list[Hypothesis]]

# Shares above which there is a remark: of words that are unknown, and of lines that are paragraphs.
UNKNOWN, PARAGRAPHS = 0.5, 0.1

log = logging.getLogger(__name__)


def by_sentence(lines: Sequence[str], data: ConfigDict, search: Callable[[list], Lists]) -> Lists:
    """A line's scores are its sentences' sums. Its tag, if it has one, goes before each."""

    def split(line: str) -> list[str]:
        tag, _, rest = line.strip().partition(" ")
        if tag and tag in listed(data.tags):
            return [f"{tag} {x}" for x in paragraphs.sentences(rest, data.source_lang)]
        return paragraphs.sentences(line, data.source_lang)

    parts = list(map(split, lines))
    try:
        found = (best for best, *_ in search([x for own in parts for x in own]))
    except LongLine as error:
        owners = [number for number, own in enumerate(parts, 1) for _ in own]
        raise LongLine("the input", owners[error.number - 1], error.excess) from None
    return [[_joined(list(itertools.islice(found, len(own))))] for own in parts]


def _joined(parts: Sequence[Hypothesis]) -> Hypothesis:
    text = paragraphs.joined([part.text for part in parts])
    return Hypothesis(text, sum(x.score for x in parts), sum(x.log_prob for x in parts))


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

    def on_sentences(self, lines: Sequence[str]) -> None:
        language = self._task.config.data.source_lang
        count = sum(paragraphs.has_several(x, language) for x in lines if self._task.translates)
        if count > PARAGRAPHS * len(lines):
            self._once(
                "sentences",
                "The input has lines of several sentences, and a model of single sentences may "
                "translate only one. --split-sentences translates them one by one.",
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
