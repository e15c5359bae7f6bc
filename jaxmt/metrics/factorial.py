"""Factorial analysis: which settings of a grid affect the score, alone or in combination.

A *factor* is a setting that varies between rows, and its *levels* are the values that it takes.
`largest_blocks` finds rows that hold every combination of some factors' levels, and `Factorial`
gives the means and the contrasts of such a block. `significance.ScoreModel` tests the contrasts.
"""

import collections
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmt.metrics.significance import Sample

# If there are more choices of levels than this to try, the emptiest level is dropped first.
MAX_CHOICES = 4096

Point = tuple[Any, ...]  # a row's level of each factor, or None where that factor has no effect
Levels = tuple[tuple[Any, ...], ...]  # some levels of each factor


class Block(NamedTuple):
    """Rows that hold every combination of some factors' levels, and agree in all other factors."""

    axes: tuple[int, ...]  # the indices of the factors that are crossed
    levels: Levels  # two or more for each of those factors
    rows: tuple[int, ...]  # the rows' indices, in the order of `itertools.product(*levels)`


def largest_blocks(points: Sequence[Point]) -> dict[int, Block]:
    """Return, by the index of each varied setting (factor), the largest full grid of rows in which
    that factor varies. `points` has each row's value of every factor.

    The largest grid has the most rows, and then the most factors. A factor that varies in no full
    grid is left out.
    """
    factors = len(points[0]) if points else 0
    full_grid = next(_blocks(points, tuple(range(factors))), None) if factors else None
    if full_grid and len(full_grid.rows) == len(set(points)):
        return dict.fromkeys(full_grid.axes, full_grid)

    largest: dict[int, Block] = {}
    candidates: list[tuple[int, ...]] = [(axis,) for axis in range(factors)]
    while candidates:
        found = {axes: list(_blocks(points, axes)) for axes in candidates}
        for block in itertools.chain(*found.values()):
            for axis in block.axes:
                largest[axis] = max(largest.get(axis, block), block, key=_block_size)
        # A set of factors can be crossed only if each of its subsets is.
        crossed = [axes for axes, blocks in found.items() if blocks]
        wider = ((*axes, axis) for axes in crossed for axis in range(axes[-1] + 1, factors))
        candidates = [
            axes
            for axes in wider
            if set(itertools.combinations(axes, len(axes) - 1)) <= set(crossed)
        ]
    return dict(sorted(largest.items()))


def _block_size(block: Block) -> tuple[int, int]:
    """Return the key that ranks full grids of rows: their number of rows, and then of factors."""
    return len(block.rows), len(block.axes)


def _blocks(points: Sequence[Point], axes: tuple[int, ...]) -> Iterator[Block]:
    """Yield the largest full grid over the factors `axes` in each group of rows that agree in all
    other factors. `points` has each row's value of every factor."""
    groups: dict[Point, dict[Point, int]] = collections.defaultdict(dict)
    for row, point in enumerate(points):
        if None not in (cell := tuple(point[axis] for axis in axes)):
            rest = tuple(value for axis, value in enumerate(point) if axis not in axes)
            groups[rest].setdefault(cell, row)
    for cells in groups.values():
        if len(cells) >= 2 ** len(axes) and (levels := _largest_full_grid(list(cells))):
            yield Block(axes, levels, tuple(cells[cell] for cell in itertools.product(*levels)))


def _largest_full_grid(cells: list[Point]) -> Levels | None:
    """Choose two or more levels of each factor, so that all their combinations are among `cells`
    and there are as many combinations as possible. Return None if there is no such choice."""
    present = set(cells)
    levels = [tuple(dict.fromkeys(column)) for column in zip(*cells, strict=True)]
    levels = [tuple(sorted(x)) if isinstance(x[0], int | float) else x for x in levels]
    if min(map(len, levels)) < 2:
        return None
    if math.prod(map(len, levels)) == len(cells):
        return tuple(levels)
    widest = max(range(len(levels)), key=lambda axis: len(levels[axis]))
    others = levels[:widest] + levels[widest + 1 :]
    if 2 ** sum(map(len, others)) > MAX_CHOICES:
        counts = collections.Counter(item for cell in cells for item in enumerate(cell))
        axis, emptiest = min(counts, key=lambda item: counts[item] * len(levels[item[0]]))
        return _largest_full_grid([cell for cell in cells if cell[axis] != emptiest])

    def complete(chosen: Levels) -> Levels:
        """Insert the widest factor's levels that occur with every combination of `chosen`."""
        combinations = list(itertools.product(*chosen))
        usable = tuple(
            level
            for level in levels[widest]
            if all((*rest[:widest], level, *rest[widest:]) in present for rest in combinations)
        )
        return *chosen[:widest], usable, *chosen[widest:]

    subsets = (
        [subset for n in range(2, len(values) + 1) for subset in itertools.combinations(values, n)]
        for values in others
    )
    grids = (grid for grid in map(complete, itertools.product(*subsets)) if len(grid[widest]) > 1)
    return max(grids, key=lambda grid: math.prod(map(len, grid)), default=None)


class Factorial:
    """The scores of a block's rows, arranged by the levels of its factors.

    Here a factor is named by its place in `block.axes`, and a level by its place among the factor's
    levels. Every row has the same weight, however many seeds it has.
    """

    def __init__(self, block: Block, samples: Sequence[Sample]) -> None:
        """`samples` are those of all rows, which `block.rows` indexes."""
        shape = [len(levels) for levels in block.levels]
        self._rows = np.reshape(block.rows, shape)
        self._means = np.reshape([samples[row].mean for row in block.rows], shape)
        self._seed_variance = float(np.mean([samples[row].values.var() for row in block.rows]))

    def means(self, factors: Collection[int]) -> np.ndarray:
        """Return the mean score at each level of these factors, averaged over all other factors."""
        return self._means.mean(axis=tuple(set(range(self._means.ndim)) - set(factors)))

    def variance_share(self, factors: Collection[int]) -> float | None:
        """Return the share of the variance of all seeds' scores that is explained by one factor, or
        by the interaction of several."""
        effects = self.means(factors)
        for axis in range(effects.ndim):
            effects = effects - effects.mean(axis=axis, keepdims=True)
        total = self._means.var() + self._seed_variance
        return float(np.square(effects).mean() / total) if total else None

    def contrast(self, compared: Mapping[int, tuple[int, int]]) -> dict[int, float]:
        """Return the weights, by row, of a factor's first level minus its second.

        `compared` has those two levels, by factor. For two factors, the result is a difference of
        differences. All other factors are averaged over.
        """
        weights = np.ones(())
        for factor, size in enumerate(self._means.shape):
            along = np.full(size, 0 if factor in compared else 1 / size, float)
            if factor in compared:
                along[list(compared[factor])] = 1, -1
            weights = np.multiply.outer(weights, along)
        used = weights != 0
        return dict(zip(self._rows[used].tolist(), weights[used].tolist(), strict=True))

    def strongest_interaction(self, first: int, second: int) -> dict[int, tuple[int, int]]:
        """Return the two levels of each factor whose difference of differences is the largest."""
        means = self.means([first, second])
        gaps = means[:, None] - means[None]  # [level of first, level of first, level of second]
        pairs = itertools.combinations(range(len(means)), 2)
        one, other = max(pairs, key=lambda pair: np.ptp(gaps[pair]))
        order = np.argsort(gaps[one, other], kind="stable").tolist()
        return {first: (one, other), second: (order[-1], order[0])}


def count_contrasts(block: Block, factors: Collection[int]) -> int:
    """Return in how many ways two levels of each of these factors can be chosen."""
    return math.prod(math.comb(len(block.levels[factor]), 2) for factor in factors)
