"""An n-gram model in back-off form, which every smoothing and every ARPA file comes down to."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxmt.text.tokenizers.words import BOS, EOS, PAD

ABSENT = -1  # the row of an n-gram that is not stored


def checked(stream: np.ndarray, size: int) -> np.ndarray:
    """Return a stream of word ids as int32. Raise `ValueError` unless it has one axis, and only ids
    below `size` that are not PAD or BOS."""
    stream = np.asarray(stream)
    if stream.ndim != 1 or np.any((stream <= PAD) | (stream == BOS) | (stream >= size)):
        raise ValueError(f"a stream is one row of ids below {size}, without PAD or BOS")
    return stream.astype(np.int32, copy=False)


def pack(contexts: np.ndarray, words: np.ndarray | int, size: int) -> np.ndarray:
    """Return each n-gram's integer key, context · size + word. `contexts` has the row of its first
    n - 1 words in the table of the order below, and `size` is the number of word ids. The key is
    negative if the context is ABSENT."""
    return contexts.astype(np.int64) * size + words


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the row of each wanted key among the sorted `keys`, or ABSENT."""
    if not len(keys):
        return np.full(wanted.shape, ABSENT)
    # Searches in rising order stay within the processor's cache.
    rising, rows = wanted.argsort(axis=None), np.empty(wanted.shape, np.int64)
    rows.flat[rising] = np.searchsorted(keys, wanted.flat[rising]).clip(max=len(keys) - 1)
    return np.where(keys[rows] == wanted, rows, ABSENT)


def next_contexts(rows: np.ndarray, stream: np.ndarray, length: int) -> np.ndarray:
    """Return, for each word of the stream, the table row of the `length` words before it.

    `rows` has the row of the n-gram of that length that ends at each word, so this shifts it by
    one. A line's first word gets BOS if `length` is 1, and otherwise ABSENT.
    """
    contexts = np.roll(rows, 1)
    contexts[:1] = contexts[1:][stream[:-1] == EOS] = BOS if length == 1 else ABSENT
    return contexts


def walk(keys: Sequence[np.ndarray], stream: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Look up a stream's n-grams, order by order from 1. `keys` has each order's sorted keys.

    Yield two arrays for each order, with an entry for each word: the row of its context in the
    order below, and the row of the n-gram that ends with it. A row is ABSENT if that n-gram is not
    stored.
    """
    rows = stream
    yield np.zeros_like(stream), rows
    for length, longer in enumerate(keys[1:], 1):
        contexts = next_contexts(rows, stream, length)
        rows = find(longer, pack(contexts, stream, len(keys[0])))
        yield contexts, rows


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """The n-grams of one order, sorted by key. Order 1 has a row for every id."""

    keys: np.ndarray
    log_probs: np.ndarray  # of the last word, given the others
    backoffs: np.ndarray  # log γ, for the n-gram as a context


class BackoffModel:
    """p(w|u) is stored, or else is γ(u)·p(w|u'), where u' is u without its oldest word and γ is 1
    for a u that is not stored. Logarithms are natural."""

    def __init__(self, tables: Sequence[Table]) -> None:
        """`tables` has the n-grams of each order, from the unigrams up."""
        self.tables = list(tables)
        self.order, self.size = len(tables), len(tables[0].keys)

    @property
    def ngrams(self) -> int:
        """The number of n-grams of all orders, as ARPA counts them: with BOS, without PAD."""
        return sum(len(table.keys) for table in self.tables) - 1

    def log_probs(self, stream: np.ndarray) -> np.ndarray:
        """Return the log-probability of each id of the stream, given its history."""
        stream = checked(stream, self.size)
        result = np.zeros(len(stream))
        for level, (contexts, rows) in enumerate(walk([x.keys for x in self.tables], stream)):
            if level:
                known = contexts != ABSENT
                result[known] += self.tables[level - 1].backoffs[contexts[known]]
            stored = rows != ABSENT
            result[stored] = self.tables[level].log_probs[rows[stored]]
        return result

    def next_log_probs(self, histories: np.ndarray) -> np.ndarray:
        """Return the log-probability of every next word, as [rows, size]. `histories` is [rows,
        order - 1], oldest word first, with PAD before the line's BOS."""
        spans = histories = np.asarray(histories)
        if histories.shape[1:] != (self.order - 1,):
            raise ValueError(f"histories must be [rows, {self.order - 1}], not {histories.shape}")
        result = np.tile(self.tables[0].log_probs, (len(histories), 1))
        for length, table in enumerate(self.tables[1:], 1):
            (known,) = np.nonzero(spans[:, -1] != ABSENT)
            contexts = spans[known, -1]
            result[known] += self.tables[length - 1].backoffs[contexts, None]
            starts = np.searchsorted(table.keys, pack(contexts, 0, self.size))
            ends = np.searchsorted(table.keys, pack(contexts, self.size, self.size))
            for row, stored in zip(known, map(slice, starts, ends), strict=True):
                result[row, table.keys[stored] % self.size] = table.log_probs[stored]
            spans = find(table.keys, pack(spans[:, :-1], histories[:, length:], self.size))
        return result

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the model as named arrays, for a checkpoint. The orders' tables are concatenated,
        so that no array is empty even if an order is."""
        contexts, words = np.divmod(np.concatenate([x.keys for x in self.tables]), self.size)
        return {
            "lengths": np.array([len(x.keys) for x in self.tables], np.int32),
            "contexts": contexts.astype(np.int32),
            "words": words.astype(np.int32),
            "log_probs": np.concatenate([x.log_probs for x in self.tables]),
            "backoffs": np.concatenate([x.backoffs for x in self.tables]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Rebuild a model from the named arrays of a checkpoint, as `arrays` returns them."""
        lengths, contexts, words = (
            np.asarray(arrays[name], np.int32) for name in ("lengths", "contexts", "words")
        )
        columns = [pack(contexts, words, int(lengths[0]))]
        columns += [np.asarray(arrays[name], np.float64) for name in ("log_probs", "backoffs")]
        parts = (np.split(column, np.cumsum(lengths)[:-1]) for column in columns)
        return cls(list(map(Table, *parts)))
