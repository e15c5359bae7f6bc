"""Whether two rows differ, allowing for other seeds and for other test sentences at once.

A seed's score varies with the seed, with the test set, and with both together. The variance over
seeds has the first and the last of these, and a bootstrap over sentences has the last two. So the
variance of a difference is their sum, less the part that they share. A few seeds may agree by
chance, so they alone take Student's quantile, and count for at least that part.
"""

import bisect
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

LEVEL = 0.05
POWER = 0.8
MOST_SEEDS = 100  # that an estimate goes up to
NEAREST, FARTHEST = 1e-6, 8  # standard deviations, outside which p changes no more
ROUNDING = 1e-10  # of the scores' size: a smaller deviation is none


class Sample:
    """A row's score at each seed, and on resamples of the test set as [resample, seed]."""

    def __init__(self, values: Sequence[float], resampled: np.ndarray | None = None) -> None:
        self.values, self.resampled = np.array(values, float), resampled
        self.seeds, self.mean = len(values), float(np.mean(values))

    @functools.cached_property
    def variance(self) -> float:
        """Of one seed's score."""
        return float(self.values.var(ddof=1))

    @functools.cached_property
    def shared(self) -> float:
        """The part of that variance which resampling the sentences shows too."""
        if self.resampled is None:
            return 0.0
        return float((self.resampled - self.resampled.mean(axis=0)).var(axis=1, ddof=1).mean())

    @functools.cached_property
    def resampled_mean(self) -> np.ndarray | None:
        return None if self.resampled is None else self.resampled.mean(axis=1)

    def minus(self, other: "Sample") -> "Sample":
        """Seed by seed."""
        ours, theirs = self.resampled, other.resampled
        resampled = None if ours is None or theirs is None else ours - theirs
        return Sample((self.values - other.values).tolist(), resampled)


class Difference:
    """The first row's mean minus the second's. Rows that are `paired` decode with the same runs.
    Without two seeds on each side there is no test."""

    def __init__(self, ours: Sample, theirs: Sample, paired: bool = False) -> None:
        self.value = ours.mean - theirs.mean
        self._samples = [ours.minus(theirs)] if paired else [ours, theirs]
        self.is_testable = min(ours.seeds, theirs.seeds) > 1
        self._rounding = ROUNDING * max(abs(ours.mean), abs(theirs.mean))
        self._of_sentences = 0.0
        if self.is_testable and not (ours.resampled_mean is None or theirs.resampled_mean is None):
            total = float((ours.resampled_mean - theirs.resampled_mean).var(ddof=1))
            self._of_sentences = max(0, total - sum(x.shared / x.seeds for x in self._samples))

    def _margin(self, z: float, seeds: int | None = None) -> float:
        """Half the interval that is as sure as ±z of a normal, now or with more seeds."""
        from scipy.special import ndtr, stdtrit

        counts = [(x, seeds or x.seeds) for x in self._samples]
        of_seeds = sum(x.variance / n for x, n in counts)
        t = 0.0
        if math.sqrt(of_seeds) > self._rounding:
            freedom = 1 / sum((x.variance / n / of_seeds) ** 2 / (n - 1) for x, n in counts)
            t = stdtrit(freedom, ndtr(-z))
        shared = sum(x.shared / n for x, n in counts)
        return math.sqrt(max(t**2 * of_seeds, z**2 * shared) + z**2 * self._of_sentences)

    def test(self) -> dict[str, Any]:
        """The 95% interval, and the two-sided p: the level whose interval just reaches 0."""
        from scipy.special import ndtri

        half = self._margin(ndtri(1 - LEVEL / 2)) if self.is_testable else 0
        if not half:
            p = 1.0 if self.is_testable and abs(self.value) <= self._rounding else None
            return {"difference": self.value, "low": None, "high": None, "p": p}
        return {
            "difference": self.value,
            "low": self.value - half,
            "high": self.value + half,
            "p": p_value(lambda z: abs(self.value) - self._margin(z)),
        }

    def seeds_needed(self, level: float) -> int | None:
        """How many seeds a row would show a true difference of this size at that level, with
        probability `POWER`. None if `MOST_SEEDS` would not."""
        from scipy.special import ndtri

        def suffice(seeds: int) -> bool:
            return abs(self.value) > sum(self._margin(z, seeds) for z in quantiles)

        quantiles = ndtri([1 - level / 2, POWER])
        counts = range(min(x.seeds for x in self._samples) + 1, MOST_SEEDS + 1)
        place = bisect.bisect_left(counts, True, key=suffice)
        return counts[place] if place < len(counts) else None


def p_value(excess: Callable[[float], float]) -> float:
    """`excess(z)` is positive if an effect is outside the region that is as sure as ±z."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    if excess(NEAREST) <= 0:
        return 1.0
    z = brentq(excess, NEAREST, FARTHEST) if excess(FARTHEST) < 0 else FARTHEST
    return float(2 * ndtr(-z))


def holm(values: Sequence[float | None]) -> list[float | None]:
    """Holm's adjusted p-values, which bound the chance of any false finding among them."""
    ranked = sorted((p, index) for index, p in enumerate(values) if p is not None)
    adjusted: list[float | None] = [None] * len(values)
    largest = 0.0
    for rank, (p, index) in enumerate(ranked):
        adjusted[index] = largest = max(largest, min(1.0, (len(ranked) - rank) * p))
    return adjusted
