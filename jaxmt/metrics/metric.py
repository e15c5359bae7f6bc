"""What every metric takes and gives, whether it is jaxmt's, another package's or a plugin's."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from jaxmt.metrics import sentence_bleu
from jaxmt.runtime.errors import InputError

_CHRF_BETA = 2  # Recall counts this many times as much as precision.


@dataclasses.dataclass(frozen=True)
class Outputs:
    """A system's outputs for one dev or test set, with all that a metric may compare them to."""

    hypotheses: Sequence[str]
    references: Sequence[Sequence[str]]  # [file, line]
    sources: Sequence[str] | None = None
    language: str = ""  # of the references, if it is known
    tokenize: str = "auto"  # BLEU's tokenizer


@dataclasses.dataclass(frozen=True)
class SentenceStatistics:
    """Numbers for each sentence, whose sums over any sentences give the score of those sentences.

    The formula says how. "ratio" divides the first sum by the second, and "perplexity" takes them
    as a log-probability and a number of words. "bleu" and "chrf" take sacreBLEU's n-gram counts.
    """

    formula: Literal["ratio", "perplexity", "bleu", "chrf"]
    values: list[list[int | float]]  # [sentence, statistic]

    def score_of(self, sums: np.ndarray) -> np.ndarray:
        """Return the score for each set of summed statistics, which lie along the last axis."""
        if self.formula == "bleu":
            return sentence_bleu.bleu_of_each(sums)
        if self.formula == "chrf":
            return _chrf_of_each(sums)
        ratio = _divide(sums[..., 0], sums[..., 1])
        return np.exp(-ratio) if self.formula == "perplexity" else ratio


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide entry by entry, taking a denominator of 0 as 1."""
    return numerators / np.where(denominators == 0, 1, denominators)


def _chrf_of_each(sums: np.ndarray) -> np.ndarray:
    """Return chrF as sacreBLEU computes it. For each order, the last axis counts the n-grams of
    the hypotheses, those of the references, and the matches."""
    in_hypotheses, in_references, matched = (sums[..., start::3] for start in range(3))
    orders = ((in_hypotheses > 0) & (in_references > 0)).sum(axis=-1)
    precision, recall = (
        _divide(_divide(matched, total).sum(axis=-1), orders)
        for total in (in_hypotheses, in_references)
    )
    weight = _CHRF_BETA**2
    return 100 * _divide((1 + weight) * precision * recall, weight * precision + recall)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Score:
    """One score of a whole dev or test set."""

    value: float
    lower_is_better: bool = False
    signature: str = ""  # how it was computed, if that can vary
    sentences: SentenceStatistics | None = None  # None if the metric gives only the one number


def mean_score(
    by_line: Sequence[float], lower_is_better: bool = False, signature: str = ""
) -> Score:
    """Return the score that is the mean of a score for each line."""
    return Score(
        value=math.fsum(by_line) / len(by_line),
        lower_is_better=lower_is_better,
        signature=signature,
        sentences=SentenceStatistics("ratio", [[value, 1] for value in by_line]),
    )


Scores = dict[str, Score]  # by name; the first one ranks models


@dataclasses.dataclass(frozen=True)
class Metric:
    """A way to score outputs. It may give several scores, as ROUGE does."""

    name: str
    # This scores several systems in one call, so that a metric with a model loads it only once.
    compute: Callable[[Sequence[Outputs]], list[Scores]]
    version: str  # It changes with the metric's code or model, so that stored scores are renewed.
    needs_sources: bool = False

    def score_each(self, systems: Sequence[Outputs]) -> list[Scores]:
        """Return the scores of each system's outputs."""
        if self.needs_sources and not all(outputs.sources for outputs in systems):
            raise InputError(
                f"{self.name} needs the source sentences; give them with --source=FILE"
            )
        return self.compute(systems) if systems else []

    def score(self, outputs: Outputs) -> Scores:
        """Return the scores of one system's outputs."""
        return self.score_each([outputs])[0]


def values_of(scores: Scores) -> dict[str, float]:
    """Return each score's value by its name."""
    return {name: score.value for name, score in scores.items()}


def ranking_statistics(scores: Scores) -> dict[str, SentenceStatistics]:
    """Return the statistics of the score that ranks models, if it has any, under the key "score",
    by which reports know that score."""
    sentences = next(iter(scores.values())).sentences
    return {"score": sentences} if sentences else {}
