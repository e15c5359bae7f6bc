"""Padded batches in a few shapes, in an order that follows from the seed and the step."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxmt.text.words import BOS, EOS, PAD

AHEAD = 4


class Batch(NamedTuple):
    """Arrays of [row, position], padded with PAD. A padding row is PAD throughout."""

    source: Any  # the words alone
    previous: Any  # BOS, then the target words: what the decoder reads
    target: Any  # the target words, then EOS: what it predicts
    row: Any  # each row's number, which stays with it when the batch is split over devices


class Sentences(Protocol):
    """One side of the training pairs."""

    lengths: np.ndarray

    def take(self, indices: np.ndarray) -> list[np.ndarray]: ...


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


def side_by_side(batches: Sequence[Batch]) -> Batch:
    """Arrays of [row, batch, position], padded to the widest."""

    def stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
        if arrays[0].ndim == 2:
            arrays = [pad(x, len(x), max(other.shape[1] for other in arrays)) for x in arrays]
        return np.stack(arrays, axis=1)

    return Batch(*map(stack, zip(*batches, strict=True)))


def ahead(make: Callable[[int], Any], steps: Iterable[int]) -> Iterator[Any]:
    """`map(make, steps)`, with the next few being made in another thread."""
    with ThreadPoolExecutor(1) as maker:
        queue: collections.deque[Future] = collections.deque()
        for step in steps:
            queue.append(maker.submit(make, step))
            if len(queue) > AHEAD:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()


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

    Each epoch shuffles the pairs, sorts them by their longer side, cuts that order into batches and
    shuffles those. Every pair appears once; one batch per epoch may be short of `batch_size`.
    """

    def __init__(
        self, sources: Sentences, targets: Sentences, *, batch_size: int, shapes: int, seed: int
    ) -> None:
        self._sources, self._targets = sources, targets
        self._batch_size, self._seed = batch_size, seed
        self.steps_per_epoch = -(-len(sources.lengths) // batch_size)

        source_widths, target_widths = sources.lengths, targets.lengths + 1
        longer = self._longer = np.maximum(source_widths, target_widths).astype(np.int16)
        self._limits = bucket_limits(longer, min(shapes, self.steps_per_epoch))
        self._widths = [
            (int(source_widths[longer <= limit].max()), int(target_widths[longer <= limit].max()))
            for limit in self._limits
        ]
        self._epoch = -1

    def __getitem__(self, step: int) -> Batch:
        """The batch of the update that follows `step` finished ones."""
        return self.share(step, range(self._batch_size))

    def share(self, step: int, rows: range) -> Batch:
        """Those rows of it. No others are read."""
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._shuffle(epoch)
        members = self._order[self._starts[position] :][: self._batch_size]
        widths = self._widths[np.searchsorted(self._limits, self._longer[members].max())]
        own = members[rows.start : rows.stop]
        batch = make_batch(self._sources.take(own), self._targets.take(own), len(rows), widths)
        return batch._replace(row=batch.row + rows.start)

    def _shuffle(self, epoch: int) -> None:
        random = np.random.default_rng([self._seed, epoch])
        order = random.permutation(len(self._longer))
        self._order = order[np.argsort(self._longer[order], kind="stable")]
        self._starts = random.permutation(self.steps_per_epoch) * self._batch_size
        self._epoch = epoch
