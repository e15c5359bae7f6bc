"""Statistics over seeds, and tests of whether two rows of a table differ.

A *row* is one configuration, trained with several seeds. Welch's test allows only for other seeds,
and the paired bootstrap only for other test sentences. `Difference` allows for both at once:

A seed's score varies with the seed, with the test set, and with their interaction. The variance
over seeds holds the first and the last of these, and a bootstrap over sentences holds the last two.
So the variance of a difference is their sum, less the interaction that they share. A few seeds may
agree by chance, so the variance over seeds is scaled by Student's quantile instead of the normal
one, and never counts for less than the shared part.
"""

import bisect
import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np

LEVEL = 0.05  # the significance level
POWER = 0.8  # the chance of finding a true difference, for estimates of the seeds needed
MAX_SEEDS = 100  # such an estimate goes no higher
# A standard deviation below this share of the scores' size is rounding error, and counts as 0.
ROUNDING = 1e-10
# A p-value is sought between these numbers of standard deviations. Beyond them it hardly changes.
_MIN_Z, _MAX_Z = 1e-6, 8


@dataclasses.dataclass(frozen=True)
class SeedSummary:
    """One score at each seed of a row, with the mean and the sample standard deviation."""

    mean: float | None  # None if there is no value
    std: float | None  # None unless there are two or more values, all finite
    values: list[float]


def summarize(values: Sequence[float]) -> SeedSummary:
    """Return the mean and the standard deviation of a score over seeds, beside its values."""
    return SeedSummary(
        mean=statistics.fmean(values) if values else None,
        std=statistics.stdev(values) if len(values) > 1 and _are_finite(values) else None,
        values=list(values),
    )


def _are_finite(values: Sequence[float]) -> bool:
    return all(map(math.isfinite, values))


@dataclasses.dataclass(frozen=True)
class WelchTest:
    """The outcome of Welch's t-test. Whatever the scores do not suffice for is None."""

    difference: float | None = None
    t: float | None = None
    p: float | None = None


def welch_test(row: Sequence[float], baseline: Sequence[float]) -> WelchTest:
    """Compare two rows' scores by Welch's two-sided t-test. There is a t and a p only if each row
    has two or more seeds, and the scores of at least one row vary."""
    if not (row and baseline and _are_finite([*row, *baseline])):
        return WelchTest()
    difference = statistics.fmean(row) - statistics.fmean(baseline)
    if min(len(row), len(baseline)) < 2 or len(set(row)) == len(set(baseline)) == 1:
        return WelchTest(difference)

    # `scipy.stats.ttest_ind` gives the same result, but takes a second to import.
    from scipy.special import stdtr

    # These are the variances of the two means.
    first, second = (np.square(statistics.stdev(x)) / len(x) for x in (row, baseline))
    with np.errstate(divide="ignore", invalid="ignore"):
        t = difference / np.sqrt(first + second)
        freedom = (first + second) ** 2 / (
            first**2 / (len(row) - 1) + second**2 / (len(baseline) - 1)
        )
    p = 2 * stdtr(1 if np.isnan(freedom) else freedom, -abs(t))
    return WelchTest(difference, float(t), float(p))


@dataclasses.dataclass(frozen=True)
class BootstrapTest:
    """The 95% interval of a difference over resampled test sets, and the two-sided p-value."""

    low: float
    high: float
    p: float


def paired_bootstrap_test(difference: float, resampled: np.ndarray) -> BootstrapTest:
    """Test an observed `difference`, given the same difference on each resample of the test set.

    The p-value is how often a resample lands as far from the resamples' mean as the observed
    difference is from 0.
    """
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    as_far = int(np.sum(abs(resampled - resampled.mean()) >= abs(difference)))
    return BootstrapTest(low, high, p=(1 + as_far) / (1 + len(resampled)))


class Sample:
    """A row's score at each seed and, optionally, on resampled test sets as [resample, seed]."""

    def __init__(self, values: Sequence[float], resampled: np.ndarray | None = None) -> None:
        self.values, self.resampled = np.array(values, float), resampled
        self.seeds, self.mean = len(values), float(np.mean(values))

    @functools.cached_property
    def variance(self) -> float:
        """The sample variance of the score over seeds."""
        return float(self.values.var(ddof=1))

    @functools.cached_property
    def shared_variance(self) -> float:
        """The variance of the interaction of seeds with test sentences, or 0 without resamples.
        Both the variance over seeds and a bootstrap over sentences include it."""
        if self.resampled is None:
            return 0.0
        return float((self.resampled - self.resampled.mean(axis=0)).var(axis=1, ddof=1).mean())

    @functools.cached_property
    def resampled_mean(self) -> np.ndarray | None:
        """The mean score over seeds on each resampled test set, or None if there are none."""
        return None if self.resampled is None else self.resampled.mean(axis=1)

    def minus(self, other: "Sample") -> "Sample":
        """Return the differences from another row's scores, seed by seed."""
        resampled = None
        if self.resampled is not None and other.resampled is not None:
            resampled = self.resampled - other.resampled
        return Sample((self.values - other.values).tolist(), resampled)


@dataclasses.dataclass(frozen=True)
class DifferenceTest:
    """A difference of two rows' means, with its 95% interval and its two-sided p-value.

    Both are None if a row has only one seed or if nothing varies, except that equal rows that do
    not vary have a p-value of 1.
    """

    difference: float
    low: float | None = None
    high: float | None = None
    p: float | None = None


class Difference:
    """The first row's mean minus the second's, tested over seeds and test sentences at once.

    Rows are `paired` if they decode with the same trained runs, and are then compared seed by seed.
    A test needs two or more seeds in each row.
    """

    def __init__(self, first: Sample, second: Sample, paired: bool = False) -> None:
        self.value = first.mean - second.mean
        self._samples = [first.minus(second)] if paired else [first, second]
        self.is_testable = min(first.seeds, second.seeds) > 1
        self._rounding = ROUNDING * max(abs(first.mean), abs(second.mean))
        self._sentence_variance = 0.0
        if self.is_testable and not (first.resampled_mean is None or second.resampled_mean is None):
            total = float((first.resampled_mean - second.resampled_mean).var(ddof=1))
            shared = sum(sample.shared_variance / sample.seeds for sample in self._samples)
            self._sentence_variance = max(0, total - shared)

    def _margin(self, z: float, seeds: int | None = None) -> float:
        """Return the half-width of the confidence interval that has the coverage of ±z under a
        normal distribution. With `seeds`, suppose that each row had that many."""
        from scipy.special import ndtr, stdtrit

        sizes = [(sample, seeds or sample.seeds) for sample in self._samples]
        seed_variance = sum(sample.variance / n for sample, n in sizes)
        t = 0.0
        if math.sqrt(seed_variance) > self._rounding:
            freedom = 1 / sum(  # by Welch and Satterthwaite's formula
                (sample.variance / n / seed_variance) ** 2 / (n - 1) for sample, n in sizes
            )
            t = stdtrit(freedom, ndtr(-z))
        shared = sum(sample.shared_variance / n for sample, n in sizes)
        return math.sqrt(max(t**2 * seed_variance, z**2 * shared) + z**2 * self._sentence_variance)

    def significance(self) -> DifferenceTest:
        """Return the 95% interval and the p-value, which is the level at which the interval just
        reaches 0."""
        from scipy.special import ndtri

        margin = self._margin(ndtri(1 - LEVEL / 2)) if self.is_testable else 0
        if not margin:
            are_equal = self.is_testable and abs(self.value) <= self._rounding
            return DifferenceTest(self.value, p=1.0 if are_equal else None)
        p = solve_p_value(lambda z: abs(self.value) - self._margin(z))
        return DifferenceTest(self.value, self.value - margin, self.value + margin, p)

    def seeds_needed(self, level: float) -> int | None:
        """Return how many seeds per row would be needed to find a true difference of this size at
        the significance `level`, with probability `POWER`. Return None if over `MAX_SEEDS`."""
        from scipy.special import ndtri

        quantiles = ndtri([1 - level / 2, POWER])

        def suffice(seeds: int) -> bool:
            return abs(self.value) > sum(self._margin(z, seeds) for z in quantiles)

        counts = range(min(sample.seeds for sample in self._samples) + 1, MAX_SEEDS + 1)
        index = bisect.bisect_left(counts, True, key=suffice)
        return counts[index] if index < len(counts) else None


def solve_p_value(excess: Callable[[float], float]) -> float:
    """Return the two-sided p-value of an effect, by widening its confidence region until that holds
    0. `excess(z)` must be positive while 0 is outside the region with the coverage of ±z."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    if excess(_MIN_Z) <= 0:
        return 1.0
    z = brentq(excess, _MIN_Z, _MAX_Z) if excess(_MAX_Z) < 0 else _MAX_Z
    return float(2 * ndtr(-z))


def holm(values: Sequence[float | None]) -> list[float | None]:
    """Return Holm's adjusted p-values, which bound the chance of any false finding among them."""
    ranked = sorted((p, index) for index, p in enumerate(values) if p is not None)
    adjusted: list[float | None] = [None] * len(values)
    largest = 0.0
    for rank, (p, index) in enumerate(ranked):
        adjusted[index] = largest = max(largest, min(1.0, (len(ranked) - rank) * p))
    return adjusted
