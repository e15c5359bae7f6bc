"""Minimum-Bayes-risk choice: the candidate that the others agree with most, by chrF."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

# sacreBLEU's chrF: characters without white space, and recall counts twice.
ORDER, BETA = 6, 2


def expected_chrf(candidates: Sequence[str]) -> np.ndarray:
    """Each candidate's mean chrF, with every candidate in turn as the reference."""
    times = Counter(candidates)
    means = pairwise_chrf(list(times)) @ np.array(list(times.values())) / len(candidates)
    of = dict(zip(times, means, strict=True))
    return np.array([of[text] for text in candidates])


def pairwise_chrf(texts: Sequence[str]) -> np.ndarray:
    """[hypothesis, reference]. sacreBLEU would count each text's n-grams once for every pair."""
    squeezed = ["".join(text.split()) for text in texts]
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for n in range(1, ORDER + 1):
        has = _occurrences(squeezed, n)
        matches, totals = has @ has.T, has.sum(axis=1, dtype=float)
        precision += matches / np.maximum(totals, 1)[:, None]
        recall += matches / np.maximum(totals, 1)
        orders += np.outer(totals, totals) > 0
    both = (1 + BETA**2) * precision * recall
    return 100 * both / np.where(both, orders * (BETA**2 * precision + recall), 1)


def _occurrences(texts: Sequence[str], n: int) -> np.ndarray:
    """[text, occurrence]. An n-gram's second occurrence has another column than its first, so that
    the product of two rows is their clipped count of matches."""
    columns: dict[tuple[str, int], int] = {}
    rows = []
    for text in texts:
        counts = Counter(text[i : i + n] for i in range(len(text) - n + 1))
        own = ((gram, time) for gram, count in counts.items() for time in range(count))
        rows.append([columns.setdefault(x, len(columns)) for x in own])
    has = np.zeros((len(texts), len(columns)), np.float32)
    for row, own_columns in zip(has, rows, strict=True):
        row[own_columns] = 1
    return has
