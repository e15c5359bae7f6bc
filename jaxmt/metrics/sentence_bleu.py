"""BLEU from per-sentence n-gram counts, for subsets and bootstrap resamples of a test set."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxmt.metrics.preparation import prepare

RESAMPLES = 1000
# The resamples are summed a few at a time, which saves memory. With at most this many
# multiplications in a product, OpenBLAS also wakes no threads, which cost more than they save.
_PRODUCT_SIZE = 2**18
_FEWEST_AT_ONCE = 8
_BUCKET_WIDTHS = (5, 10, 20, 50, 100, 200)
_MAX_BUCKETS = 6
_MIN_BUCKET_SIZE, _MIN_BUCKET_SHARE = 20, 0.02  # in sentences, and as a share of them all


def bleu_counts(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], tokenize: str
) -> list[list[int]]:
    """Return the ten counts from which BLEU is computed, for each sentence: the hypothesis's
    length, the closest reference's length, the matched 1- to 4-grams, and all 1- to 4-grams."""
    from sacrebleu.metrics import BLEU

    metric = BLEU(tokenize=tokenize, force=True, effective_order=True)
    text = prepare(hypotheses, references)
    lines = zip(text.hypotheses, *text.references, strict=True)
    scores = (
        metric.sentence_score(hypothesis, [line for line in others if line is not None])
        for hypothesis, *others in lines
    )
    return [[score.sys_len, score.ref_len, *score.counts, *score.totals] for score in scores]


def bleu_of(counts: np.ndarray, single: bool = False) -> float:
    """Return the BLEU of `bleu_counts` that were summed over sentences. A `single` sentence is not
    penalised for being too short to have 4-grams."""
    return float(bleu_of_each(counts, single))


def bleu_of_each(counts: np.ndarray, single: bool = False) -> np.ndarray:
    """Return `bleu_of` for many sets of counts at once, each along the last axis. This is
    sacreBLEU's `compute_bleu` with "exp" smoothing, on arrays."""
    flat = counts.reshape(-1, counts.shape[-1]).astype(float).T
    length, reference, matched, total = flat[0], flat[1], flat[2:6], flat[6:]
    has_ngrams = np.logical_and.accumulate(total > 0)  # for each order
    total = np.maximum(total, 1)
    smoothed = 100 / (2.0 ** np.cumsum(matched == 0, axis=0) * total)
    logs = (
        _elementwise(math.log, np.where(matched > 0, 100 * matched / total, smoothed)) * has_ngrams
    )
    orders = np.maximum(has_ngrams.sum(axis=0), 1) if single else len(has_ngrams)
    brevity = _elementwise(math.exp, np.minimum(1 - reference / np.maximum(length, 1), 0))
    scores = brevity * _elementwise(math.exp, functools.reduce(np.add, logs) / orders)
    is_scored = matched.any(axis=0) & has_ngrams[0 if single else -1]
    return np.where(is_scored, scores, 0.0).reshape(counts.shape[:-1])


def _elementwise(function: Callable[[float], float], values: np.ndarray) -> np.ndarray:
    """Apply a Python function to each entry. NumPy's `log` and `exp` differ from Python's, which
    sacreBLEU uses, in the last digit on some processors."""
    results = map(function, values.ravel().tolist())
    return np.fromiter(results, float, values.size).reshape(values.shape)


def resampled_by_seed(
    counts: np.ndarray, score_of: Callable[[np.ndarray], np.ndarray] = bleu_of_each
) -> np.ndarray:
    """Return a score on bootstrap resamples of the test set, as [resample, seed].

    `counts` is [seed, sentence, count], and `score_of` turns their sums into scores: by default
    `bleu_counts` into BLEU. All systems on a test set get the same resamples.
    """
    seeds, sentences, _ = counts.shape
    columns = counts.transpose(1, 0, 2).reshape(sentences, -1).astype(float)
    draws, rows = _resamples(sentences), max(_FEWEST_AT_ONCE, _PRODUCT_SIZE // columns.size)
    sums = np.vstack([draws[start : start + rows] @ columns for start in range(0, RESAMPLES, rows)])
    return score_of(sums.reshape(RESAMPLES, seeds, -1))


@functools.lru_cache(maxsize=1)
def _resamples(sentences: int) -> np.ndarray:
    """Return how often each resample draws each sentence, as [resample, sentence]."""
    random, draws = np.random.default_rng(0), np.empty((RESAMPLES, sentences), np.uint8)
    for row in draws:
        row[:] = np.bincount(random.integers(sentences, size=sentences), minlength=sentences)
    draws.flags.writeable = False
    return draws


class LengthBucket(NamedTuple):
    """The sentences of a test set whose lengths lie in one range."""

    shortest: int
    longest: int
    sentences: np.ndarray  # their indices


def length_buckets(lengths: np.ndarray) -> list[LengthBucket]:
    """Group sentences into ranges of length. The last range also takes the longest 5% of the
    sentences, and a range with too few sentences for a stable score is merged into a neighbour."""
    common = max(1, int(np.percentile(lengths, 95)))
    width = next((w for w in _BUCKET_WIDTHS if common <= _MAX_BUCKETS * w), _BUCKET_WIDTHS[-1])
    last = (common - 1) // width
    buckets = np.clip((lengths - 1) // width, 0, last)
    least = max(_MIN_BUCKET_SIZE, _MIN_BUCKET_SHARE * len(lengths))
    found, first = [], int(buckets.min())
    for bucket in np.unique(buckets).tolist():
        sentences = np.flatnonzero((first <= buckets) & (buckets <= bucket))
        remaining = int((buckets > bucket).sum())
        if not remaining or min(len(sentences), remaining) >= least:
            longest = (bucket + 1) * width if bucket < last else max(1, int(lengths.max()))
            found.append(LengthBucket(first * width + 1, longest, sentences))
            first = bucket + 1
    return found
