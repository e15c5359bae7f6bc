"""Analysis of variance over rows that cross several settings in full."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmt.metrics.comparisons import LEVEL, ROUNDING, Sample, p_value


class _Error(NamedTuple):
    """What the seeds add to some contrasts, and the two degrees of freedom of their F test."""

    covariance: np.ndarray
    of_effect: float
    of_error: float


class Factorial:
    """`cells` are in the order of an array of that `shape`, and count alike however many seeds each
    has. Tests allow for other seeds and other sentences, as `comparisons.Difference` does. If some
    cells decode with the same runs, all must be `paired`: have the same seeds, in one order."""

    def __init__(self, cells: Sequence[Sample], shape: Sequence[int], paired: bool = False) -> None:
        self._cells, self._shape, self._paired = cells, tuple(shape), paired
        self._means = np.array([cell.mean for cell in cells])
        self._seeds = np.array([cell.seeds for cell in cells])

    def means(self, axes: Collection[int]) -> np.ndarray:
        """By the levels of these factors, over all those of the others."""
        others = tuple(axis for axis in range(len(self._shape)) if axis not in axes)
        return self._means.reshape(self._shape).mean(axis=others)

    def share(self, axes: Collection[int]) -> float | None:
        """Of the variance of all seeds' scores: one factor's, or the interaction of several."""
        within = np.mean([cell.values.var() for cell in self._cells])
        total = self._means.var() + within
        own = np.square(self._contrasts(axes) @ self._means).sum() / len(self._cells)
        return float(own / total) if total else None

    def p(self, axes: Collection[int], pooled: bool = True) -> float | None:
        """Of there being no such effect. Without resamples and with as many seeds in each cell, it
        is that of the usual F test, which takes the cells to vary alike. Unless `pooled`, it is
        that of Box's approximation, which does not."""
        contrasts = self._contrasts(axes)
        if not (region := self._region(contrasts, axes, pooled)):
            return None
        effects = contrasts @ self._means
        return p_value(lambda z: effects @ np.linalg.solve(region(z), effects) - 1)

    def difference(self, axis: int, ours: int, theirs: int, pooled: bool = True) -> dict[str, Any]:
        """Between two levels of a factor, with its 95% interval."""
        from scipy.special import ndtri

        parts = [np.full(size, 1 / size) for size in self._shape]
        parts[axis] = np.eye(self._shape[axis])[ours] - np.eye(self._shape[axis])[theirs]
        contrast = functools.reduce(np.kron, parts)[None]
        value = float(contrast[0] @ self._means)
        if not (region := self._region(contrast, [axis], pooled)):
            return {"difference": value, "low": None, "high": None}
        half = math.sqrt(region(ndtri(1 - LEVEL / 2)).item())
        return {"difference": value, "low": value - half, "high": value + half}

    def _contrasts(self, axes: Collection[int]) -> np.ndarray:
        """Orthonormal rows that span the effect."""
        from scipy.linalg import helmert

        full = (helmert(size, full=True) for size in self._shape)
        return functools.reduce(
            np.kron, (x[1:] if n in axes else x[:1] for n, x in enumerate(full))
        )

    def _by_seed(self, contrasts: np.ndarray) -> np.ndarray:
        """Of paired cells, as [contrast, seed]."""
        return contrasts @ np.array([cell.values for cell in self._cells])

    def _pooled(self, contrasts: np.ndarray, axes: Collection[int]) -> _Error | None:
        """The contrasts are part of the effect of those axes."""
        if self._seeds.max() < 2:
            return None
        if self._paired:
            each = self._by_seed(self._contrasts(axes))
            variance, freedom = each.var(axis=1, ddof=1).mean(), each.size - len(each)
        else:
            freedom = (self._seeds - 1).sum()
            variance = sum(cell.values.var() * cell.seeds for cell in self._cells) / freedom
        return _Error(variance * (contrasts / self._seeds) @ contrasts.T, len(contrasts), freedom)

    def _unpooled(self, contrasts: np.ndarray) -> _Error | None:
        """For two cells, this gives Welch's test or the paired one."""
        seeds, size = self._seeds, len(contrasts)
        if seeds.min() < 2:
            return None
        of_means = np.array([cell.variance for cell in self._cells]) / seeds
        if self._paired:
            covariance = np.atleast_2d(np.cov(self._by_seed(contrasts))) / seeds[0]
        else:
            covariance = (contrasts * of_means) @ contrasts.T
        if not (total := np.trace(covariance)):
            return None
        of_effect = 1 / np.square(covariance / total).sum()
        if self._paired:
            of_error = of_effect * (seeds[0] - 1)
        else:
            shares = np.square(contrasts).sum(axis=0) * of_means / total
            of_error = 1 / (np.square(shares) / (seeds - 1)).sum()
        return _Error(np.eye(size) * total / size, of_effect, of_error)

    def _region(
        self, contrasts: np.ndarray, axes: Collection[int], pooled: bool
    ) -> Callable[[float], np.ndarray] | None:
        """Gives M, such that the contrasts' errors have e M⁻¹ e < 1 as surely as a normal is within
        ±z. None if seeds do not vary."""
        from scipy.special import betaincinv, chdtri, ndtr

        error = self._pooled(contrasts, axes) if pooled else self._unpooled(contrasts)
        if not error or np.trace(error.covariance) ** 0.5 <= ROUNDING * abs(self._means).max():
            return None
        of_seeds, above, below = error
        shared, of_sentences = self._bootstrapped(contrasts)

        def region(z: float) -> np.ndarray:
            level, size = 2 * ndtr(-z), len(contrasts)
            chi_square = chdtri(size, level)
            # F's quantile × size
            f = size * below / above * (1 / betaincinv(below / 2, above / 2, level) - 1)
            return max(f * of_seeds, chi_square * shared, key=np.trace) + chi_square * of_sentences

        return region

    def _bootstrapped(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a bootstrap shows: the part that the seeds' variance has too, and the rest."""
        resampled = [cell.resampled for cell in self._cells if cell.resampled is not None]
        if len(resampled) < len(self._cells):
            zero = np.zeros((len(contrasts),) * 2)
            return zero, zero
        total = np.atleast_2d(np.cov(contrasts @ np.array([x.mean(axis=1) for x in resampled])))
        if self._paired:
            each = np.tensordot(contrasts, np.array(resampled), 1)
            part = (each - each.mean(axis=1, keepdims=True)).var(axis=2, ddof=1).mean()
            shared = np.eye(len(contrasts)) * part / self._seeds[0]
        else:
            part = np.mean([cell.shared for cell in self._cells if cell.seeds > 1])
            shared = part * (contrasts / self._seeds) @ contrasts.T
        values, vectors = np.linalg.eigh(total - shared)
        return shared, (vectors * np.maximum(values, 0)) @ vectors.T
