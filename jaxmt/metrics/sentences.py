"""BLEU from per-sentence n-gram counts, for subsets and bootstrap resamples of a test set."""

from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import BLEU

RESAMPLES = 1000
_WIDTHS = (5, 10, 20, 50, 100, 200)
_MAX_BUCKETS = 6


def bleu_counts(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], tokenize: str
) -> list[list[int]]:
    """Per sentence: its length, the closest reference's, then the matched and all 1- to 4-grams."""
    metric = BLEU(tokenize=tokenize, force=True, effective_order=True)
    lines = zip(hypotheses, *references, strict=True)
    scores = (metric.sentence_score(hypothesis, others) for hypothesis, *others in lines)
    return [[score.sys_len, score.ref_len, *score.counts, *score.totals] for score in scores]


def bleu_of(counts: np.ndarray, single: bool = False) -> float:
    """BLEU from summed counts. A `single` sentence is not penalised for having no 4-grams."""
    length, reference, *ngrams = counts.astype(int).tolist()
    return BLEU.compute_bleu(
        ngrams[:4], ngrams[4:], length, reference, "exp", effective_order=single
    ).score


def resampled_bleu(counts: np.ndarray) -> np.ndarray:
    """From [seed, sentence, count], the seeds' mean BLEU on each resample of the sentences. All
    systems on a test set get the same resamples."""
    sentences, random = counts.shape[1], np.random.default_rng(0)
    counts = counts.astype(float)
    scores = []
    for _ in range(RESAMPLES):
        times = np.bincount(random.integers(sentences, size=sentences), minlength=sentences)
        scores.append(sum(map(bleu_of, times @ counts)) / len(counts))
    return np.array(scores)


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
