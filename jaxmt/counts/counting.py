"""Counting a stream's n-grams, with one sort for each order."""

import dataclasses

import numpy as np

from jaxmt.counts.backoff import ABSENT, next_contexts, pack
from jaxmt.text.words import BOS


@dataclasses.dataclass(frozen=True, eq=False)
class Counts:
    """The n-grams uw of one order, with the keys and rows of a `Table`."""

    keys: np.ndarray
    counts: np.ndarray
    contexts: np.ndarray  # the row of u in the order below
    suffixes: np.ndarray  # the row of u'w in the order below
    opening: np.ndarray  # whether it begins with BOS

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each uw, the sum over all n-grams that share its u."""
        return np.bincount(self.contexts, values)[self.contexts]


def count(stream: np.ndarray, size: int, order: int) -> list[Counts]:
    """From order 1, which has every id. Order 0 below it is taken to have one row."""
    ids, root = np.arange(size), np.zeros(size, np.int32)
    levels = [Counts(ids, np.bincount(stream, minlength=size), root, root, ids == BOS)]
    rows = stream
    for length in range(1, order):
        before = next_contexts(rows, stream, length)
        fits = before != ABSENT
        keys, inverse, counts = np.unique(
            pack(before[fits], stream[fits], size), return_inverse=True, return_counts=True
        )
        contexts, suffixes = (keys // size).astype(np.int32), np.empty(len(keys), np.int32)
        suffixes[inverse] = rows[fits]
        levels.append(Counts(keys, counts, contexts, suffixes, levels[-1].opening[contexts]))
        rows = np.full_like(stream, ABSENT)
        rows[fits] = inverse
    return levels
