"""Padded batches in a few shapes, in an order that follows from the seed and the step."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmt.text.words import BOS, EOS, PAD


class Batch(NamedTuple):
    """Arrays of [row, position], padded with PAD. A padding row is PAD throughout."""

    source: Any  # the words alone
    previous: Any  # BOS, then the target words: what the decoder reads
    target: Any  # the target words, then EOS: what it predicts
    row: Any  # each row's number, which stays with it when the batch is split over devices


class Sentences:
    """Many sentences of ids in one flat array."""

    def __init__(self, sentences: Iterable[Sequence[int]]) -> None:
        lengths: list[int] = []

        def measured() -> Iterable[int]:
            for ids in sentences:
                lengths.append(len(ids))
                yield from ids

        self.ids = np.fromiter(measured(), np.int32)
        self.lengths = np.array(lengths, np.int64)
        self._ends = np.cumsum(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.ids[self._ends[index] - self.lengths[index] : self._ends[index]]


def pad(sentences: Iterable[Any], rows: int, width: int) -> np.ndarray:
    padded = np.full((rows, width), PAD, np.int32)
    for row, ids in enumerate(sentences):
        padded[row, : len(ids)] = ids
    return padded


def make_batch(
    sources: Sequence[Any], targets: Sequence[Any], rows: int, widths: tuple[int, int]
) -> Batch:
    """`widths` are the source's and the target's; the target's includes the end marker."""
    return Batch(
        pad(sources, rows, widths[0]),
        pad(([BOS, *ids] for ids in targets), rows, widths[1]),
        pad(([*ids, EOS] for ids in targets), rows, widths[1]),
        np.arange(rows, dtype=np.int32),
    )


def bucket_limits(lengths: np.ndarray, count: int) -> list[int]:
    """At most `count` upper limits that leave the least padding, by dynamic programming."""
    values, frequencies = np.unique(lengths, return_counts=True)
    before = [0, *itertools.accumulate(frequencies.tolist())]
    # best[i]: the padded size of the i shortest lengths with the buckets so far, and their limits
    best: dict[int, tuple[int, list[int]]] = {0: (0, [])}
    for _ in range(count):
        best = {0: best[0]} | {
            end: min(
                (cost + limit * (before[end] - before[start]), [*limits, limit])
                for start, (cost, limits) in best.items()
                if start < end
            )
            for end, limit in enumerate(values.tolist(), 1)
        }
    return best[len(values)][1]


class TrainingBatches:
    """`batches[step]` is the same in every process, so a resumed run needs no reader state.

    Each epoch shuffles the pairs, groups them by length bucket, cuts that order into batches and
    shuffles those. Every pair appears once; one batch per epoch may be short of `batch_size`.
    """

    def __init__(
        self, sources: Sentences, targets: Sentences, *, batch_size: int, shapes: int, seed: int
    ) -> None:
        self._sources, self._targets = sources, targets
        self._batch_size, self._seed = batch_size, seed
        self.steps_per_epoch = -(-len(sources.lengths) // batch_size)

        source_widths, target_widths = sources.lengths, targets.lengths + 1
        longer = np.maximum(source_widths, target_widths)
        limits = bucket_limits(longer, min(shapes, self.steps_per_epoch))
        self._longer = longer
        self._bucket = np.searchsorted(limits, longer)
        self._widths = [
            (int(source_widths[longer <= limit].max()), int(target_widths[longer <= limit].max()))
            for limit in limits
        ]
        self._epoch = -1
        self._plan: list[np.ndarray] = []

    def __getitem__(self, step: int) -> Batch:
        """The batch of the update that follows `step` finished ones."""
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._plan = epoch, self._shuffle(epoch)
        members = self._plan[position]
        return make_batch(
            [self._sources[index] for index in members],
            [self._targets[index] for index in members],
            self._batch_size,
            self._widths[self._bucket[members].max()],
        )

    def target_counts(self, vocab_size: int) -> np.ndarray:
        """How often each id is predicted in an epoch."""
        counts = np.bincount(self._targets.ids, minlength=vocab_size).astype(np.float32)
        counts[EOS] = len(self._targets.lengths)
        return counts

    def _shuffle(self, epoch: int) -> list[np.ndarray]:
        random = np.random.default_rng([self._seed, epoch])
        order = random.permutation(len(self._bucket))
        order = order[np.argsort(self._longer[order], kind="stable")]
        starts = random.permutation(self.steps_per_epoch) * self._batch_size
        return [order[start : start + self._batch_size] for start in starts]
