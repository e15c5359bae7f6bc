"""BLEU from per-sentence n-gram counts, for subsets and bootstrap resamples of a test set."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxmt.metrics.preparation import prepare

RESAMPLES = 1000
_BLOCK = 2**17  # entries of the resamples that are floats at one time
_WIDTHS = (5, 10, 20, 50, 100, 200)
_MAX_BUCKETS = 6


def bleu_counts(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], tokenize: str
) -> list[list[int]]:
    """Per sentence: its length, the closest reference's, then the matched and all 1- to 4-grams."""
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
    """BLEU from summed counts. A `single` sentence is not penalised for having no 4-grams."""
    return float(bleu_of_each(counts, single))


def bleu_of_each(counts: np.ndarray, single: bool = False) -> np.ndarray:
    """`bleu_of` along the last axis: sacrebleu's `compute_bleu` with "exp" smoothing, on arrays."""
    flat = counts.reshape(-1, counts.shape[-1]).astype(float).T
    length, reference, matched, total = flat[0], flat[1], flat[2:6], flat[6:]
    has = np.logical_and.accumulate(total > 0)  # by order, whether there are such n-grams
    total = np.maximum(total, 1)
    halved = 100 / (2.0 ** np.cumsum(matched == 0, axis=0) * total)
    logs = _each(math.log, np.where(matched > 0, 100 * matched / total, halved)) * has
    orders = np.maximum(has.sum(axis=0), 1) if single else len(has)
    brevity = _each(math.exp, np.minimum(1 - reference / np.maximum(length, 1), 0))
    scores = brevity * _each(math.exp, functools.reduce(np.add, logs) / orders)
    is_scored = matched.any(axis=0) & has[0 if single else -1]
    return np.where(is_scored, scores, 0.0).reshape(counts.shape[:-1])


def _each(function: Callable[[float], float], values: np.ndarray) -> np.ndarray:
    """NumPy's own `log` and `exp` differ from sacrebleu's in the last digit on some processors."""
    results = map(function, values.ravel().tolist())
    return np.fromiter(results, float, values.size).reshape(values.shape)


def resampled_by_seed(counts: np.ndarray) -> np.ndarray:
    """From [seed, sentence, count], BLEU as [resample, seed]. All systems on a test set get the
    same resamples."""
    seeds, sentences, _ = counts.shape
    columns = counts.transpose(1, 0, 2).reshape(sentences, -1).astype(float)
    times, rows = _resamples(sentences), max(1, _BLOCK // sentences)
    sums = np.vstack([times[x : x + rows] @ columns for x in range(0, RESAMPLES, rows)])
    return bleu_of_each(sums.reshape(RESAMPLES, seeds, -1))


@functools.lru_cache(maxsize=1)
def _resamples(sentences: int) -> np.ndarray:
    """[resample, sentence]: how often it is drawn."""
    random, times = np.random.default_rng(0), np.empty((RESAMPLES, sentences), np.uint8)
    for row in times:
        row[:] = np.bincount(random.integers(sentences, size=sentences), minlength=sentences)
    times.flags.writeable = False
    return times


def paired_bootstrap(difference: float, resampled: np.ndarray) -> dict[str, float]:
    """The 95% interval of a difference, and the two-sided p: how often a resample lands as far
    from the resamples' mean as the difference is from 0."""
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    as_far = int(np.sum(abs(resampled - resampled.mean()) >= abs(difference)))
    return {"low": low, "high": high, "p": (1 + as_far) / (1 + len(resampled))}


def length_buckets(lengths: np.ndarray) -> list[tuple[int, int, np.ndarray]]:
    """The least and greatest length of each bucket that has sentences, and their numbers. The last
    bucket also takes the longest 5%, which would otherwise be spread thin."""
    common = max(1, int(np.percentile(lengths, 95)))
    width = next((w for w in _WIDTHS if common <= _MAX_BUCKETS * w), _WIDTHS[-1])
    last = (common - 1) // width
    buckets = np.clip((lengths - 1) // width, 0, last)
    return [
        (
            bucket * width + 1,
            (bucket + 1) * width if bucket < last else max(1, int(lengths.max())),
            np.flatnonzero(buckets == bucket),
        )
        for bucket in np.unique(buckets).tolist()
    ]
