"""Statistics over seeds, and the one model of the scores from which a report makes every claim.

A *row* is one configuration, trained with several seeds. Every claim is about a *contrast*: a
weighted sum of the rows' mean scores, such as one row minus another. `ScoreModel` gives each
contrast a t-test, whose variance has two parts.

- Other seeds would give other scores. Two or three seeds say little about their own variance, so a
  row's variance is moved toward that of all rows (Smyth 2004), but never below its own.
- Other test sentences would give other scores too, which a paired bootstrap measures.

A seed may be lucky on particular sentences. Both parts contain that variance, so it is taken out of
the second.
"""

import bisect
import collections
import dataclasses
import enum
import functools
import math
import statistics
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

LEVEL = 0.05  # the chance of any false finding in a table
POWER = 0.8  # the chance of finding a true difference, for estimates of the seeds needed
MAX_SEEDS = 100  # Such an estimate goes no higher.
# There is "no effect" only if the interval lies within this share of the scores or, for a
# percentage above 50, of what the scores lack of 100.
NARROW = 0.02
PRIOR_FREEDOM = 4  # All rows' variance counts for at most this many degrees of freedom in one row.
OUTLIER_LEVEL = 0.001  # A row whose variance is this improbably large is not pooled with the rest.
ROWS_PER_OUTLIER = 8  # At most one row in this many is left out so.
# A standard deviation below this share of the scores' size is rounding error, and counts as 0.
ROUNDING = 1e-10


@dataclasses.dataclass(frozen=True)
class SeedSummary:
    """One score at each seed of a row, with the mean and the sample standard deviation."""

    mean: float | None  # None if there is no value
    std: float | None  # None unless there are two or more values, all finite
    values: list[float]


def summarize(values: Sequence[float]) -> SeedSummary:
    """Return the mean and the standard deviation of a score over seeds, beside its values."""
    has_spread = len(values) > 1 and all(map(math.isfinite, values))
    return SeedSummary(
        mean=statistics.fmean(values) if values else None,
        std=statistics.stdev(values) if has_spread else None,
        values=list(values),
    )


class Verdict(enum.StrEnum):
    """What the interval of a difference shows."""

    DIFFER = "differ"  # It excludes 0.
    NO_EFFECT = "no effect"  # It includes 0, and is narrow.
    UNDECIDED = "undecided"  # It includes 0, and is wide.
    NOT_TESTED = "not tested"  # There is none, since nothing shows how much the scores vary.


class Estimate(Struct, frozen=True, kw_only=True):
    """A difference in the score, with its 95% interval and its two-sided p-value.

    Both are corrected for the number of comparisons, so the interval excludes 0 exactly if the
    p-value is below `LEVEL`.
    """

    difference: float
    low: float | None = None
    high: float | None = None
    p_adjusted: float | None = None
    verdict: Verdict = Verdict.NOT_TESTED
    # If it is undecided, the seeds per row that would decide it. None if more seeds would not.
    seeds_needed: int | None = None
    # If `MAX_SEEDS` would not decide it, what there is too little of.
    limited_by: Literal["seeds", "sentences", "both"] | None = None


@dataclasses.dataclass(frozen=True)
class Sample:
    """One row's scores, as the model takes them."""

    by_seed: Mapping[int, float]
    resampled: np.ndarray | None = None  # on bootstrap resamples of a test set: [resample, seed]
    # Rows with equal `runs` decode with the same trained models. None means models of its own.
    runs: Hashable = None
    is_fixed: bool = False  # No seed changes the score, as for an outside system.

    @functools.cached_property
    def values(self) -> np.ndarray:
        return np.array(list(self.by_seed.values()), float)

    @functools.cached_property
    def mean(self) -> float:
        return statistics.fmean(self.by_seed.values())

    @functools.cached_property
    def resampled_mean(self) -> np.ndarray | None:
        """The mean over seeds on each resample."""
        return None if self.resampled is None else self.resampled.mean(axis=1)


class _Variance(NamedTuple):
    """An estimate of a variance, with its degrees of freedom."""

    value: float
    freedom: float

    def margin(self, tail: float) -> float:
        """Return the error that is exceeded with the probability `tail`, by Student's t."""
        from scipy.special import stdtrit  # `scipy.stats` takes a second to import.

        return -float(stdtrit(self.freedom, tail)) * math.sqrt(self.value)

    def p_value(self, difference: float) -> float:
        """Return the two-sided p-value of a difference that has this variance."""
        from scipy.special import stdtr

        if not self.value:
            return float(not difference)
        return 2 * float(stdtr(self.freedom, -abs(difference) / math.sqrt(self.value)))


class _Pool(NamedTuple):
    """A variance over seeds that is estimated from all rows together."""

    value: float
    prior_freedom: float  # the degrees of freedom that it lends to one row
    freedom: float  # those of all the rows' seeds, which no test can exceed


class _SeedTerm(NamedTuple):
    """The variance that the seeds of one set of trained models give to a contrast."""

    variance: float
    shared: float  # the part of it that resampling the sentences shows too
    seeds: int
    pool: _Pool  # the variance that it borrows from


class ScoreModel:
    """The scores of rows that were tested on the same sentences, and the test of any contrast.

    `comparisons` is the number of contrasts that claims may be chosen from, for Bonferroni's
    correction. `sentences` is the size of the test set. Its variation is counted only in contrasts
    whose rows all have resamples. `ceiling` is the highest possible score, such as 100 per cent.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        comparisons: int,
        sentences: int = 0,
        ceiling: float = math.inf,
    ) -> None:
        self._ceiling = ceiling
        self._samples, self._comparisons, self._sentences = samples, comparisons, sentences
        self._runs = [
            index if sample.runs is None else ("shared", sample.runs)
            for index, sample in enumerate(samples)
        ]
        seeded = [index for index, sample in enumerate(samples) if not sample.is_fixed]
        between, within = [], []
        for members in self._by_runs(seeded):
            most_seeds = max((samples[index].by_seed.keys() for index in members), key=len)
            complete = (samples[i] for i in members if samples[i].by_seed.keys() == most_seeds)
            scores = np.array([sample.values for sample in complete])  # [row, seed]
            if freedom := scores.shape[1] - 1:
                between.append(_Variance(float(scores.var(axis=1, ddof=1).mean()), freedom))
            if freedom := freedom * (len(scores) - 1):
                centred = scores - scores.mean(axis=0)
                squares = np.square(centred - centred.mean(axis=1, keepdims=True)).sum()
                within.append(_Variance(float(squares / freedom), freedom))
        self._trained_rows = len(self._by_runs(seeded))
        # This is how much a score varies between seeds, and how much of that remains between rows
        # that decode with the same models.
        self._between = _pooled(between)
        self._within = _pooled(within) if within else self._between
        self._terms: dict[tuple[tuple[int, float], ...], _SeedTerm] = {}

    def estimate(self, weights: Mapping[int, float]) -> Estimate:
        """Test the sum of the rows' means times these `weights`, which are by the rows' indices."""
        samples = [self._samples[index] for index in weights]
        difference = math.fsum(x.mean * w for x, w in zip(samples, weights.values(), strict=True))
        seeded = [index for index in weights if not self._samples[index].is_fixed]
        over_sentences = self._bootstrap_variance(weights)
        is_testable = self._between.freedom > 0 if seeded else over_sentences is not None
        if not is_testable:
            return Estimate(difference=difference)
        terms = [
            self._seed_term(tuple((index, weights[index]) for index in members))
            for members in self._by_runs(seeded)
        ]
        if over_sentences is None:
            terms = [term._replace(shared=0.0) for term in terms]
        of_sentences = max(0.0, (over_sentences or 0) - sum(term.shared for term in terms))
        variances = self._variances(terms, of_sentences)
        size = max(abs(sample.mean) for sample in samples)
        if math.sqrt(max(x.value for x in variances)) <= ROUNDING * size:
            if abs(difference) > ROUNDING * size:
                return Estimate(difference=difference)
            return Estimate(
                difference=0.0, low=0.0, high=0.0, p_adjusted=1.0, verdict=Verdict.NO_EFFECT
            )

        margin = max(x.margin(LEVEL / 2 / self._comparisons) for x in variances)
        p = max(x.p_value(difference) for x in variances)
        narrow = NARROW * max(min(abs(x.mean), self._ceiling - x.mean) for x in samples)
        verdict, seeds_needed, limited_by = Verdict.DIFFER, None, None
        if abs(difference) <= margin:
            verdict = Verdict.NO_EFFECT
            if abs(difference) + margin > narrow:
                verdict = Verdict.UNDECIDED
                seeds_needed = self._seeds_needed(difference, narrow, terms, of_sentences)
                limited_by = None if seeds_needed else _limit(terms, of_sentences)
        return Estimate(
            difference=difference,
            low=difference - margin,
            high=difference + margin,
            p_adjusted=min(1.0, p * self._comparisons),
            verdict=verdict,
            seeds_needed=seeds_needed,
            limited_by=limited_by,
        )

    def _by_runs(self, indices: Sequence[int]) -> list[list[int]]:
        """Group these rows by the trained models that they decode with."""
        groups = collections.defaultdict(list)
        for index in indices:
            groups[self._runs[index]].append(index)
        return list(groups.values())

    def _bootstrap_variance(self, weights: Mapping[int, float]) -> float | None:
        """Return a contrast's variance over resampled test sets, or None if a row has none."""
        resampled = np.zeros(1)
        for index, weight in weights.items():
            if (means := self._samples[index].resampled_mean) is None or self._sentences < 2:
                return None
            resampled = resampled + weight * means
        # The bootstrap underestimates a variance by the factor (n - 1) / n.
        return float(resampled.var(ddof=1)) * self._sentences / (self._sentences - 1)

    def _seed_term(self, weights: tuple[tuple[int, float], ...]) -> _SeedTerm:
        """Return the variance over seeds of a weighted sum of rows that share their trained models.

        Such rows are summed seed by seed, so what a seed adds to all of them cancels in a
        difference. Usually there is just one row.
        """
        if weights in self._terms:
            return self._terms[weights]
        rows = [(self._samples[index], weight) for index, weight in weights]
        per_seed = collections.defaultdict[int, float](float)  # the weight of each seed's models
        for sample, weight in rows:
            for seed in sample.by_seed:
                per_seed[seed] += weight / len(sample.by_seed)
        common = sum(weight**2 for weight in per_seed.values())
        separate = sum(weight**2 / len(sample.by_seed) for sample, weight in rows)
        of_models = common * self._between.value
        of_decoding = max(0, separate - common) * self._within.value
        variance = of_models + of_decoding
        pool = self._within if of_decoding > of_models else self._between

        seeds, shared = min(len(sample.by_seed) for sample, _ in rows), 0.0
        if seeds > 1 and seeds == len(per_seed):
            own = float(np.var(sum(w * x.values for x, w in rows), ddof=1)) / seeds
            borrowed = pool.prior_freedom
            shrunken = (borrowed * variance + (seeds - 1) * own) / (borrowed + seeds - 1)
            variance = max(own, shrunken)
            resampled = [w * x.resampled for x, w in rows if x.resampled is not None]
            if len(resampled) == len(rows):
                total = np.sum(resampled, axis=0)
                shared = float((total - total.mean(axis=0)).var(axis=1, ddof=1).mean()) / seeds
        self._terms[weights] = _SeedTerm(variance, shared, seeds, pool)
        return self._terms[weights]

    def _variances(self, terms: Sequence[_SeedTerm], of_sentences: float) -> list[_Variance]:
        """Return the estimates of a contrast's variance, of which the widest interval counts.

        One is over seeds and sentences, and is nearly always the widest. Another is over seeds
        alone, because the sentences' further degrees of freedom must not make a difference surer.
        """
        seeds = _sum([_Variance(x.variance, x.pool.prior_freedom + x.seeds - 1) for x in terms])
        most_freedom = max((term.pool.freedom for term in terms), default=math.inf)
        seeds = _Variance(seeds.value, min(seeds.freedom, most_freedom))
        sentences = _Variance(of_sentences, self._sentences - 1)
        variances = [seeds, _sum([seeds, sentences])]
        # A few seeds may agree by chance more closely than their sentences allow. That floor is
        # measured on many sentences, so it is surer than the variance of a table with few seeds.
        if (shared := sum(term.shared for term in terms)) > seeds.value:
            floor = _Variance(shared, max(seeds.freedom, PRIOR_FREEDOM + 1))
            variances.append(_sum([floor, sentences]))
        return variances

    def _seeds_needed(
        self, difference: float, narrow: float, terms: Sequence[_SeedTerm], of_sentences: float
    ) -> int | None:
        """Return how many seeds per row would decide a difference, or None if `MAX_SEEDS` do not.

        They must find a true `difference` with probability `POWER`, or else bring its interval
        within ±`narrow`, which shows that there is no effect.
        """

        def suffice(seeds: int) -> bool:
            freedom = self._trained_rows * (seeds - 1)
            scaled = [
                _SeedTerm(
                    variance=term.variance * term.seeds / seeds,
                    shared=term.shared * term.seeds / seeds,
                    seeds=seeds,
                    pool=_Pool(term.pool.value, term.pool.prior_freedom, freedom),
                )
                for term in terms
            ]
            variances = self._variances(scaled, of_sentences)
            margins = [x.margin(LEVEL / 2 / self._comparisons) for x in variances]
            return abs(difference) + max(margins) <= narrow or all(
                abs(difference) > margin + x.margin(1 - POWER)
                for x, margin in zip(variances, margins, strict=True)
            )

        counts = range(min((term.seeds for term in terms), default=MAX_SEEDS) + 1, MAX_SEEDS + 1)
        if not counts or not suffice(MAX_SEEDS):
            return None
        return counts[bisect.bisect_left(counts, True, key=suffice)]


def _limit(
    terms: Sequence[_SeedTerm], of_sentences: float
) -> Literal["seeds", "sentences", "both"]:
    """Return what an undecided difference has too little of, given its variance over seeds, in
    `terms`, and that over sentences. It is "both" if the sentences would dominate with more seeds.
    """
    if of_sentences >= sum(max(term.variance, term.shared) for term in terms):
        return "sentences"
    with_most_seeds = sum(term.variance * term.seeds / MAX_SEEDS for term in terms)
    return "both" if of_sentences > with_most_seeds else "seeds"


def _sum(parts: Sequence[_Variance]) -> _Variance:
    """Return the sum of independent variances, with Satterthwaite's degrees of freedom."""
    if not (total := sum(part.value for part in parts)):
        return _Variance(0.0, math.inf)
    shares = sum((part.value / total) ** 2 / part.freedom for part in parts if part.value)
    return _Variance(total, 1 / shares if shares else math.inf)


def _pooled(variances: Sequence[_Variance]) -> _Pool:
    """Return the mean of the rows' variances, weighted by their degrees of freedom.

    A row that varies far more than the others, as when one seed did not learn, is left out. It
    would otherwise make every comparison undecided. Only a few rows can be, or ordinary rows would
    look like outliers beside rows that hardly vary.
    """
    from scipy.special import fdtri

    squares = freedom = 0.0
    most_outliers = max(1, len(variances) // ROWS_PER_OUTLIER)
    for rank, variance in enumerate(sorted(variances)):
        if rank >= max(1, len(variances) - most_outliers):
            limit = fdtri(variance.freedom, freedom, 1 - OUTLIER_LEVEL) * squares / freedom
            if variance.value > limit > 0:
                break
        squares, freedom = squares + variance.value * variance.freedom, freedom + variance.freedom
    of_all_rows = sum(variance.freedom for variance in variances)
    return _Pool(squares / freedom if freedom else 0.0, min(PRIOR_FREEDOM, freedom), of_all_rows)
