"""Padded batches of sentence pairs, in an order that follows from the seed and the step.

Batches come in a few fixed shapes, since each shape is compiled once.
"""

import bisect
import collections
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from jaxmt.data.encoded import EncodedPairs
from jaxmt.text.tokenizers.words import BOS, EOS, PAD

PREFETCHED_BATCHES = 4

GROWTH_SAMPLE = 1000  # pairs on which the length of a random segmentation is measured
GROWTH_DEVIATIONS = 3  # standard deviations of room, beyond the mean growth


Ids = Sequence[int] | np.ndarray  # one sentence
AnyBatch = TypeVar("AnyBatch", bound=tuple)
Item = TypeVar("Item")
# Returns a weight for each pair, given the number of an epoch.
PairWeights = Callable[[int], np.ndarray]


class Batch(NamedTuple):
    """The NumPy or JAX arrays of one update, each [row, position] and padded with PAD. A padding
    row is PAD throughout. A side whose words come with their spellings has a third axis, with the
    id first."""

    source: Any  # the words alone
    previous: Any  # BOS, then the target words: what the decoder reads
    target: Any  # the target words, then EOS: what it predicts
    row: Any  # each row's number, which stays with it when the batch is split over devices
    index: Any  # each pair's line in the training data, from 0

    @property
    def source_mask(self) -> Any:
        """`[row, source]`: False at the source's padding."""
        return token_mask(self.source)

    @property
    def target_mask(self) -> Any:
        """`[row, target]`: False at the target's padding."""
        return token_mask(self.target)


def token_mask(tokens: Any) -> Any:
    """Return `[row, position]`, which is False where the tokens are padding."""
    return (tokens[..., 0] if tokens.ndim == 3 else tokens) != PAD


class Pairs(Protocol):
    """What `TrainingBatches` needs of the training pairs."""

    depths: tuple[int, int]  # the size of each side's third axis, or 0 if it has none

    def take(self, indices: np.ndarray) -> tuple[Sequence[Ids], Sequence[Ids]]:
        """Return the ids of these pairs' sources, and of their targets."""

    def given_lines(self, indices: np.ndarray) -> np.ndarray:
        """Return these pairs' line numbers in the training data as the user gave it."""


def pad(sentences: Iterable[Ids], rows: int, width: int, depth: int = 0) -> np.ndarray:
    """Return the sentences as one array of [rows, width], or [rows, width, depth], filled up with
    PAD."""
    padded = np.full((rows, width, depth) if depth else (rows, width), PAD, np.int32)
    for row, ids in enumerate(sentences):
        padded[row, : len(ids)] = ids
    return padded


def make_batch(
    sources: Sequence[Ids],
    targets: Sequence[Ids],
    rows: int,
    widths: tuple[int, int],
    depths: tuple[int, int] = (0, 0),
) -> Batch:
    """Return the pairs as a padded `Batch`, adding BOS and EOS to the targets. `widths` and
    `depths` are the source's and the target's, and the target's width must leave room for EOS."""
    target = pad(targets, rows, widths[1], depths[1])
    ids = target[..., 0] if depths[1] else target
    previous = np.roll(ids, 1, axis=1)
    previous[: len(targets), 0] = BOS
    ids[range(len(targets)), list(map(len, targets))] = EOS
    source = pad(sources, rows, widths[0], depths[0])
    numbers = np.arange(rows, dtype=np.int32)
    return Batch(source, previous, target, numbers, numbers)


def stack_batches(batches: Sequence[AnyBatch]) -> AnyBatch:
    """Combine several seeds' batches into arrays of [row, seed, position], padded to fit all."""

    def stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
        shape = np.max([array.shape for array in arrays], axis=0)
        padded = [np.pad(array, [(0, gap) for gap in shape - array.shape]) for array in arrays]
        return np.stack(padded, axis=1)

    return type(batches[0])(*map(stack, zip(*batches, strict=True)))


def prefetch(make: Callable[[int], Item], steps: Iterable[int]) -> Iterator[Item]:
    """Yield `make(step)` for each step, while another thread already makes the next few."""
    with ThreadPoolExecutor(1) as maker:
        queue: collections.deque[Future[Item]] = collections.deque()
        for step in steps:
            queue.append(maker.submit(make, step))
            if len(queue) > PREFETCHED_BATCHES:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()


def bucket_limits(lengths: np.ndarray, count: int) -> list[int]:
    """Return the upper limits of at most `count` buckets, chosen by dynamic programming so that
    padding each length up to its bucket's limit wastes the least."""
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


class BatchLayout:
    """How the pairs, once sorted by their longer side, are divided into an epoch's batches.

    `lengths` are those of the sources and of the targets, and `shapes` is the most shapes to use. A
    batch has `batch_size` rows or, if `tokens` is not 0, as many rows as give it that many tokens.
    The last batch, or the last of each shape, may be short.
    """

    def __init__(
        self, lengths: Sequence[np.ndarray], batch_size: int, tokens: int, shapes: int
    ) -> None:
        self.sides = lengths[0], lengths[1] + 1
        longer = self.longer = np.maximum(*self.sides).astype(np.int16)
        batches = -(-int(longer.sum()) // tokens) if tokens else -(-len(longer) // batch_size)
        self.limits = bucket_limits(longer, min(shapes, batches))
        self._batch_size, self._tokens = batch_size, tokens

    def spans(self, pairs: np.ndarray | slice = slice(None)) -> list[tuple[int, int, int]]:
        """Return each batch's start, stop and number of rows, for these pairs in sorted order."""
        longer, tokens = self.longer[pairs], self._tokens
        runs = [(len(longer), self._batch_size)]  # where equally large batches end, and their rows
        if tokens:
            runs = [(int(np.sum(longer <= limit)), tokens // limit or 1) for limit in self.limits]
        return [
            (start, min(start + rows, end), rows)
            for (begin, _), (end, rows) in itertools.pairwise([(0, 0), *runs])
            for start in range(begin, end, rows)
        ]

    def draw(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the indices of enough pairs to fill an epoch, in proportion to their `weights`.

        This is systematic sampling, so a pair that is due 2.4 times comes twice or three times.
        """
        costs = np.ones(len(weights))  # how much of a batch each pair fills
        if self._tokens:
            costs = np.array(self.limits)[np.searchsorted(self.limits, self.longer)].astype(float)
        weights = weights / weights.max()
        due = weights * (costs.sum() / (weights * costs).sum())
        order = rng.permutation(len(due))
        counts = np.diff(np.floor(np.cumsum(due[order]) + rng.random()), prepend=0)
        return np.sort(np.repeat(order, counts.astype(int)))


class TrainingBatches:
    """The training batches as a function of the step, so that a resumed run needs no reader state.

    Each epoch shuffles the pairs, sorts them by their longer side, divides that order into batches
    and shuffles those. Every process gets the same batches. Every pair appears once, unless the
    epoch's pairs are drawn by `weights`, which never changes the number of batches.
    """

    def __init__(
        self, pairs: Pairs, layout: BatchLayout, seed: int, weights: PairWeights | None = None
    ) -> None:
        self._pairs, self._layout, self._seed, self._weights = pairs, layout, seed, weights
        self._longer, self._limits, self._spans = layout.longer, layout.limits, layout.spans()
        self.steps_per_epoch = len(self._spans)
        source, target = layout.sides
        self.target_tokens = int(target.sum())  # of an epoch
        self._widths = [
            (int(source[self._longer <= limit].max()), int(target[self._longer <= limit].max()))
            for limit in self._limits
        ]
        self._epoch = -1

    def __getitem__(self, step: int) -> Batch:
        """Return the batch of the update that follows `step` finished updates."""
        return self.share(step, range)

    def share(self, step: int, own_rows: Callable[[int], range]) -> Batch:
        """Return this host's rows of the batch that follows `step` finished updates, without
        reading the other rows. `own_rows` maps the batch's number of rows to this host's range of
        them."""
        indices, count, widths = self._plan(step)
        rows = own_rows(count)
        local_pairs = indices[rows.start : rows.stop]
        batch = make_batch(*self._take(local_pairs, step), len(rows), widths, self._pairs.depths)
        index = np.pad(self._pairs.given_lines(local_pairs), (0, len(rows) - len(local_pairs)))
        return batch._replace(row=batch.row + rows.start, index=index.astype(np.int32))

    def new_shapes(self, step: int, stop: int) -> list[int]:
        """Return one training step for each distinct batch shape, so that all can be compiled
        ahead. Each is the first with its shape, from `step` until `stop` or the end of that
        epoch."""
        stop = min(stop, (step // self.steps_per_epoch + 1) * self.steps_per_epoch)
        first_steps = {self._plan(later)[1:]: later for later in reversed(range(step, stop))}
        return sorted(first_steps.values())

    def _plan(self, step: int) -> tuple[np.ndarray, int, tuple[int, int]]:
        """Return, for a training step, the indices of its batch's pairs, the batch's number of
        rows, and its padded (source, target) lengths. A step in another epoch first reshuffles the
        pairs."""
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._shuffle(epoch)
        start, stop, count = self._spans[self._batch_order[position]]
        longest = self._longer[self._order[stop - 1]]
        return (
            self._order[start:stop],
            count,
            self._widths[bisect.bisect_left(self._limits, longest)],
        )

    def _take(self, indices: np.ndarray, step: int) -> tuple[Sequence[Ids], Sequence[Ids]]:
        """Return the source ids and the target ids of these pairs. The training `step` is used only
        by a subclass whose ids change from step to step."""
        return self._pairs.take(indices)

    def _shuffle(self, epoch: int) -> None:
        """Set the order of the pairs and of the batches for that epoch, from the seed. The pairs
        end up sorted by length, with ties in random order."""
        drawn = np.arange(len(self._longer))
        if self._weights:
            drawing = np.random.default_rng([self._seed, epoch, 1])
            drawn = self._layout.draw(self._weights(epoch), drawing)
            self._spans = self._layout.spans(drawn)
        rng = np.random.default_rng([self._seed, epoch])
        order = drawn[rng.permutation(len(drawn))]
        self._order = order[np.argsort(self._longer[order], kind="stable")]
        # Drawn pairs may fill a few batches more or less, so that some are left out or repeated.
        self._batch_order = np.resize(rng.permutation(len(self._spans)), self.steps_per_epoch)
        self._epoch = epoch


class ResegmentedBatches(TrainingBatches):
    """Batches whose words are split into subwords at random: subword sampling and BPE-dropout.

    A pair's segmentation follows from the seed, the step and the pair's number, so a resumed run
    gets the same one on any number of hosts. To keep the shapes fixed, each sentence is given room
    to grow. A sentence that outgrows its room keeps its usual segmentation at that step.
    """

    def __init__(
        self,
        pairs: EncodedPairs,
        layout: Callable[[Sequence[np.ndarray]], BatchLayout],
        seed: int,
        rate: float,
        weights: PairWeights | None = None,
    ) -> None:
        """`layout` makes the batch layout from the lengths that are reserved for the sources and
        the targets. `rate` is BPE-dropout's probability, or the exponent of unigram sampling."""
        self._encoded, self._rate = pairs, rate
        usual, sample, rng = pairs.lengths(), pairs.sample(GROWTH_SAMPLE), random.Random(0)
        drawn = np.array([list(map(len, pairs.resegmented(index, rng, rate))) for index in sample])
        self._room = [
            _reserved_lengths(lengths, lengths[sample], drawn[:, side])
            for side, lengths in enumerate(usual)
        ]
        super().__init__(pairs, layout(self._room), seed, weights)
        self.target_tokens = int(usual[1].sum()) + len(usual[1])

    def _take(self, indices: np.ndarray, step: int) -> tuple[Sequence[Ids], Sequence[Ids]]:
        """Return the source ids and the target ids of these pairs, split into subwords at random
        for that training step. A sentence that outgrows its reserved length keeps its usual
        subwords."""
        sources, targets = map(list, self._encoded.take(indices))
        for row, index in enumerate(indices.tolist()):
            rng = random.Random(f"{self._seed} {step} {index}")
            sampled = self._encoded.resegmented(index, rng, self._rate)
            for side, ids, room in zip((sources, targets), sampled, self._room, strict=True):
                if len(ids) <= room[index]:
                    side[row] = ids
        return sources, targets


def _reserved_lengths(lengths: np.ndarray, usual: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Return the length to reserve for each sentence, so that a random split into subwords nearly
    always fits.

    `lengths` are the sentences' usual lengths. `usual` and `drawn` are a sample's lengths in the
    usual and in a random segmentation. Words are segmented independently, so the mean and the
    variance of the growth rise with the length.
    """
    growth = max(1.0, drawn.sum() / usual.sum())
    variance = ((drawn - growth * usual) ** 2).sum() / usual.sum()
    return np.ceil(growth * lengths + GROWTH_DEVIATIONS * np.sqrt(variance * lengths)).astype(
        np.int64
    )
