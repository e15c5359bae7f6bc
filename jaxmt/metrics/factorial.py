"""Factorial analysis: which settings of a grid affect the score, alone or in combination.

A *factor* is a setting that varies between rows, and its *levels* are the values that it takes.
`largest_blocks` finds rows that hold every combination of some factors' levels, and `Factorial`
is the analysis of variance of such a block, each of whose rows is a *cell*.
"""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmt.metrics.significance import LEVEL, ROUNDING, Sample, solve_p_value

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


@dataclasses.dataclass(frozen=True)
class LevelDifference:
    """The difference between the mean scores at two levels of a factor, with its 95% interval.
    There is no interval if the seeds are too few or do not vary."""

    difference: float
    low: float | None = None
    high: float | None = None


class _SeedError(NamedTuple):
    """The covariance that seeds give to some contrasts, and their F test's degrees of freedom."""

    covariance: np.ndarray
    effect_freedom: float
    error_freedom: float


class Factorial:
    """The analysis of variance of a block. An effect is named by its `axes`: one factor's index for
    a main effect, or several for an interaction.

    `cells` are in the order of an array of the given `shape`, and have equal weight however many
    seeds each has. The tests allow for other seeds and other test sentences, as
    `significance.Difference` does. If some cells decode with the same trained runs, all must be
    `paired`, which means that they have the same seeds in the same order.
    """

    def __init__(self, cells: Sequence[Sample], shape: Sequence[int], paired: bool = False) -> None:
        self._cells, self._shape, self._paired = cells, tuple(shape), paired
        self._means = np.array([cell.mean for cell in cells])
        self._seeds = np.array([cell.seeds for cell in cells])

    def means(self, axes: Collection[int]) -> np.ndarray:
        """Return the mean score at each level of these factors, averaged over all other factors."""
        others = tuple(axis for axis in range(len(self._shape)) if axis not in axes)
        return self._means.reshape(self._shape).mean(axis=others)

    def variance_share(self, axes: Collection[int]) -> float | None:
        """Return the share of the variance of all seeds' scores that the factor in `axes` explains,
        or the interaction of several. Return None if all scores are equal."""
        within_cells = np.mean([cell.values.var() for cell in self._cells])
        total = self._means.var() + within_cells
        explained = np.square(self._contrasts(axes) @ self._means).sum() / len(self._cells)
        return float(explained / total) if total else None

    def p_value(self, axes: Collection[int], pooled: bool = True) -> float | None:
        """Return the p-value for the hypothesis that the factor in `axes` has no effect, or that
        several do not interact. Return None if the seeds are too few or do not vary.

        If `pooled`, the cells are assumed to have equal variances; without resamples and with equal
        numbers of seeds, this is the usual F test. Otherwise it is Box's approximation.
        """
        contrasts = self._contrasts(axes)
        if not (region := self._confidence_region(contrasts, axes, pooled)):
            return None
        effects = contrasts @ self._means
        return solve_p_value(lambda z: effects @ np.linalg.solve(region(z), effects) - 1)

    def level_difference(
        self, axis: int, first: int, second: int, pooled: bool = True
    ) -> LevelDifference:
        """Return the mean score at factor `axis`'s level number `first` minus that at `second`,
        with its 95% interval. If `pooled`, the cells are assumed to have equal variances."""
        from scipy.special import ndtri

        weights = [np.full(size, 1 / size) for size in self._shape]
        weights[axis] = np.eye(self._shape[axis])[first] - np.eye(self._shape[axis])[second]
        contrast = functools.reduce(np.kron, weights)[None]
        value = float(contrast[0] @ self._means)
        if not (region := self._confidence_region(contrast, [axis], pooled)):
            return LevelDifference(value)
        margin = math.sqrt(region(ndtri(1 - LEVEL / 2)).item())
        return LevelDifference(value, value - margin, value + margin)

    def _contrasts(self, axes: Collection[int]) -> np.ndarray:
        """Return orthonormal weightings of the grid's cells, as [contrast, cell], that span the
        main effect of the factor in `axes`, or the interaction of several."""
        from scipy.linalg import helmert

        bases = (helmert(size, full=True) for size in self._shape)  # each first row is the mean
        parts = (basis[1:] if axis in axes else basis[:1] for axis, basis in enumerate(bases))
        return functools.reduce(np.kron, parts)

    def _by_seed(self, contrasts: np.ndarray) -> np.ndarray:
        """Apply each weighting of the cells to each seed's scores, giving [contrast, seed]. All
        cells must have the same seeds."""
        return contrasts @ np.array([cell.values for cell in self._cells])

    def _pooled_error(self, contrasts: np.ndarray, axes: Collection[int]) -> _SeedError | None:
        """Estimate how the contrasts (weightings of the cells' means) vary with the seeds, assuming
        one variance for all cells. Return None if no cell has two seeds.

        If the cells are paired, that variance comes from the effect of the factors `axes` at each
        seed.
        """
        if self._seeds.max() < 2:
            return None
        if self._paired:
            by_seed = self._by_seed(self._contrasts(axes))
            variance, freedom = by_seed.var(axis=1, ddof=1).mean(), by_seed.size - len(by_seed)
        else:
            freedom = (self._seeds - 1).sum()
            variance = sum(cell.values.var() * cell.seeds for cell in self._cells) / freedom
        covariance = variance * (contrasts / self._seeds) @ contrasts.T
        return _SeedError(covariance, len(contrasts), freedom)

    def _unpooled_error(self, contrasts: np.ndarray) -> _SeedError | None:
        """Estimate how the contrasts (weightings of the cells' means) vary with the seeds, from
        each cell's own variance.

        For two cells this gives Welch's or the paired t-test. Return None if a cell has one seed,
        or if none varies.
        """
        seeds, size = self._seeds, len(contrasts)
        if seeds.min() < 2:
            return None
        mean_variances = np.array([cell.variance for cell in self._cells]) / seeds
        if self._paired:
            covariance = np.atleast_2d(np.cov(self._by_seed(contrasts))) / seeds[0]
        else:
            covariance = (contrasts * mean_variances) @ contrasts.T
        if not (total := np.trace(covariance)):
            return None
        effect_freedom = 1 / np.square(covariance / total).sum()
        if self._paired:
            error_freedom = effect_freedom * (seeds[0] - 1)
        else:
            shares = np.square(contrasts).sum(axis=0) * mean_variances / total
            error_freedom = 1 / (np.square(shares) / (seeds - 1)).sum()
        return _SeedError(np.eye(size) * total / size, effect_freedom, error_freedom)

    def _confidence_region(
        self, contrasts: np.ndarray, axes: Collection[int], pooled: bool
    ) -> Callable[[float], np.ndarray] | None:
        """Return a function from z to the matrix M of the contrasts' confidence ellipsoid: their
        errors e satisfy e M⁻¹ e < 1 as often as a standard normal lies within ±z. Return None if
        the scores do not vary over seeds."""
        from scipy.special import betaincinv, chdtri, ndtr

        error = self._pooled_error(contrasts, axes) if pooled else self._unpooled_error(contrasts)
        if not error or np.trace(error.covariance) ** 0.5 <= ROUNDING * abs(self._means).max():
            return None
        seed_covariance, d1, d2 = error
        shared, sentence_covariance = self._bootstrap_covariances(contrasts)

        def region(z: float) -> np.ndarray:
            level, size = 2 * ndtr(-z), len(contrasts)
            chi_square = chdtri(size, level)
            # This is `size` times the quantile of the F distribution with d1 and d2.
            f = size * d2 / d1 * (1 / betaincinv(d2 / 2, d1 / 2, level) - 1)
            from_seeds = max(f * seed_covariance, chi_square * shared, key=np.trace)
            return from_seeds + chi_square * sentence_covariance

        return region

    def _bootstrap_covariances(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the contrasts' covariance over resampled test sets in two terms: the interaction
        of seeds with sentences, which the variance over seeds already counts, and the rest. Both
        are zero unless every cell has resamples."""
        resampled = [cell.resampled for cell in self._cells if cell.resampled is not None]
        if len(resampled) < len(self._cells):
            zero = np.zeros((len(contrasts),) * 2)
            return zero, zero
        means = np.array([scores.mean(axis=1) for scores in resampled])
        total = np.atleast_2d(np.cov(contrasts @ means))
        if self._paired:
            effects = np.tensordot(contrasts, np.array(resampled), 1)  # [contrast, resample, seed]
            variance = (effects - effects.mean(axis=1, keepdims=True)).var(axis=2, ddof=1).mean()
            shared = np.eye(len(contrasts)) * variance / self._seeds[0]
        else:
            variance = np.mean([cell.shared_variance for cell in self._cells if cell.seeds > 1])
            shared = variance * (contrasts / self._seeds) @ contrasts.T
        # Noise may leave the rest with negative eigenvalues, which no covariance can have.
        values, vectors = np.linalg.eigh(total - shared)
        return shared, (vectors * np.maximum(values, 0)) @ vectors.T
