"""Padded batches in a few shapes, in an order that follows from the seed and the step."""

import bisect
import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxmt.text.tokenizers.words import BOS, EOS, PAD

AHEAD = 4


class Batch(NamedTuple):
    """Arrays of [row, position], padded with PAD. A padding row is PAD throughout. A source or a
    target that is spelled has a third axis, on which the id comes first."""

    source: Any  # the words alone
    previous: Any  # BOS, then the target words: what the decoder reads
    target: Any  # the target words, then EOS: what it predicts
    row: Any  # each row's number, which stays with it when the batch is split over devices


class Pairs(Protocol):
    """The training pairs."""

    depths: tuple[int, int]  # of each side's third axis, or 0

    def take(self, indices: np.ndarray) -> tuple[Sequence[Any], Sequence[Any]]: ...


def pad(sentences: Iterable[Any], rows: int, width: int, depth: int = 0) -> np.ndarray:
    padded = np.full((rows, width, depth) if depth else (rows, width), PAD, np.int32)
    for row, ids in enumerate(sentences):
        padded[row, : len(ids)] = ids
    return padded


def make_batch(
    sources: Sequence[Any],
    targets: Sequence[Any],
    rows: int,
    widths: tuple[int, int],
    depths: tuple[int, int] = (0, 0),
) -> Batch:
    """`widths` are the source's and the target's; the target's includes the end marker."""
    target = pad(targets, rows, widths[1], depths[1])
    ids = target[..., 0] if depths[1] else target
    previous = np.roll(ids, 1, axis=1)
    previous[: len(targets), 0] = BOS
    ids[range(len(targets)), list(map(len, targets))] = EOS
    source = pad(sources, rows, widths[0], depths[0])
    return Batch(source, previous, target, np.arange(rows, dtype=np.int32))


def side_by_side(batches: Sequence[Any]) -> Any:
    """Arrays of [row, batch, position], padded to the largest."""

    def stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
        shape = np.max([x.shape for x in arrays], axis=0)
        return np.stack([np.pad(x, [(0, n) for n in shape - x.shape]) for x in arrays], axis=1)

    return type(batches[0])(*map(stack, zip(*batches, strict=True)))


def prefetch(make: Callable[[int], Any], steps: Iterable[int]) -> Iterator[Any]:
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


class Layout:
    """How the pairs, sorted by their longer side, are cut into an epoch's batches.

    A batch has `batch_size` rows or, given `tokens`, as many as fit that many in its shape. The
    last batch, or the last of each shape, may be short.
    """

    def __init__(
        self, lengths: Sequence[np.ndarray], batch_size: int, tokens: int, shapes: int
    ) -> None:
        self.sides = lengths[0], lengths[1] + 1
        longer = self.longer = np.maximum(*self.sides).astype(np.int16)
        batches = -(-int(longer.sum()) // tokens) if tokens else -(-len(longer) // batch_size)
        self.limits = bucket_limits(longer, min(shapes, batches))
        runs = [(len(longer), batch_size)]
        if tokens:
            runs = [(int(np.sum(longer <= limit)), tokens // limit or 1) for limit in self.limits]
        self.spans: list[tuple[int, int, int]] = []  # each batch's start, stop and rows
        for (begin, _), (end, rows) in itertools.pairwise([(0, 0), *runs]):
            self.spans += [(i, min(i + rows, end), rows) for i in range(begin, end, rows)]


class TrainingBatches:
    """`batches[step]` is the same in every process, so a resumed run needs no reader state.

    Each epoch shuffles the pairs, sorts them by their longer side, cuts that order into batches and
    shuffles those. Every pair appears once.
    """

    def __init__(self, pairs: Pairs, layout: Layout, seed: int) -> None:
        self._pairs, self._seed = pairs, seed
        self._longer, self._limits, self._spans = layout.longer, layout.limits, layout.spans
        self.steps_per_epoch = len(layout.spans)
        source, target = layout.sides
        self.target_tokens = int(target.sum())  # of an epoch
        self._widths = [
            (int(source[self._longer <= limit].max()), int(target[self._longer <= limit].max()))
            for limit in self._limits
        ]
        self._epoch = -1

    def __getitem__(self, step: int) -> Batch:
        """The batch of the update that follows `step` finished ones."""
        return self.share(step, range)

    def share(self, step: int, own_rows: Callable[[int], range]) -> Batch:
        """Read only the rows of `self[step]` that `own_rows` picks, given the batch's size."""
        members, count, widths = self._plan(step)
        rows = own_rows(count)
        own = members[rows.start : rows.stop]
        batch = make_batch(*self._take(own, step), len(rows), widths, self._pairs.depths)
        return batch._replace(row=batch.row + rows.start)

    def new_shapes(self, step: int, stop: int) -> list[int]:
        """The first step of each shape, from `step` until `stop` or the end of its epoch."""
        stop = min(stop, (step // self.steps_per_epoch + 1) * self.steps_per_epoch)
        return sorted({self._plan(x)[1:]: x for x in reversed(range(step, stop))}.values())

    def _plan(self, step: int) -> tuple[np.ndarray, int, tuple[int, int]]:
        """The batch's pairs, rows and widths."""
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._shuffle(epoch)
        start, stop, count = self._spans[self._turns[position]]
        longest = self._longer[self._order[stop - 1]]
        return (
            self._order[start:stop],
            count,
            self._widths[bisect.bisect_left(self._limits, longest)],
        )

    def _take(self, indices: np.ndarray, step: int) -> tuple[Sequence[Any], Sequence[Any]]:
        return self._pairs.take(indices)

    def _shuffle(self, epoch: int) -> None:
        random = np.random.default_rng([self._seed, epoch])
        order = random.permutation(len(self._longer))
        self._order = order[np.argsort(self._longer[order], kind="stable")]
        self._turns = random.permutation(self.steps_per_epoch)
        self._epoch = epoch
