"""Counting a stream's n-grams, with one sort for each order."""

import dataclasses

import numpy as np

from jaxmt.models.ngrams.backoff import ABSENT, next_contexts, pack
from jaxmt.text.tokenizers.words import BOS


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
    """Count orders 1 to `order`. Order 1 has a row for every id; order 0 is taken as one row."""
    ids, root = np.arange(size), np.zeros(size, np.int32)
    levels = [Counts(ids, np.bincount(stream, minlength=size), root, root, ids == BOS)]
    rows, by_word = stream, _sort_by(stream, np.arange(len(stream), dtype=np.int32))[1]
    for length in range(1, order):
        before = next_contexts(rows, stream, length)[by_word]
        fits = before != ABSENT
        before, places = _sort_by(before[fits], by_word[fits])
        keys = pack(before, stream[places], size)
        (firsts,) = np.nonzero(np.diff(keys, prepend=ABSENT))
        counts = np.diff(firsts, append=len(keys)).astype(np.int32)
        contexts, suffixes = before[firsts], rows[places[firsts]]
        opening = levels[-1].opening[contexts]
        levels.append(Counts(keys[firsts], counts, contexts, suffixes, opening))
        rows = np.full_like(stream, ABSENT)
        rows[places] = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return levels


def _sort_by(values: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stably sort both arrays by `values`. Each value carries its index in its low bits, since
    `argsort` is several times slower once the text outgrows the processor's cache."""
    tagged = values.astype(np.int64) << 32 | np.arange(len(values))
    tagged.sort()
    return (tagged >> 32).astype(np.int32), places[tagged & 0xFFFFFFFF]
