"""Analysis of variance over rows that cross several settings in full."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from jaxmt.metrics.comparisons import LEVEL, Sample, p_value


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

    def p(self, axes: Collection[int]) -> float | None:
        """Of there being no such effect. Without resamples and with as many seeds in each cell, it
        is that of the usual F test."""
        contrasts = self._contrasts(axes)
        if not (region := self._region(contrasts)):
            return None
        effects = contrasts @ self._means
        return p_value(lambda z: effects @ np.linalg.solve(region(z), effects) - 1)

    def difference(self, axis: int, ours: int, theirs: int) -> dict[str, Any]:
        """Between two levels of a factor, with its 95% interval."""
        from scipy.special import ndtri

        parts = [np.full(size, 1 / size) for size in self._shape]
        parts[axis] = np.eye(self._shape[axis])[ours] - np.eye(self._shape[axis])[theirs]
        contrast = functools.reduce(np.kron, parts)[None]
        value = float(contrast[0] @ self._means)
        if not (region := self._region(contrast)):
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

    def _region(self, contrasts: np.ndarray) -> Callable[[float], np.ndarray] | None:
        """Gives M, such that the contrasts' errors have e M⁻¹ e < 1 as surely as a normal is within
        ±z. None if seeds do not vary."""
        from scipy.special import betaincinv, chdtri, ndtr

        cells, seeds = self._cells, self._seeds
        if not (freedom := (seeds[0] - 1) * len(contrasts) if self._paired else (seeds - 1).sum()):
            return None
        if self._paired:
            each = contrasts @ np.array([cell.values for cell in cells])
            of_seeds = np.eye(len(contrasts)) * each.var(axis=1, ddof=1).mean() / seeds[0]
        else:
            pooled = sum(cell.values.var() * cell.seeds for cell in cells) / freedom
            of_seeds = pooled * (contrasts / seeds) @ contrasts.T
        if np.trace(of_seeds) <= 1e-20 * np.square(self._means).max():
            return None
        shared, of_sentences = self._bootstrapped(contrasts)

        def region(z: float) -> np.ndarray:
            level, size = 2 * ndtr(-z), len(contrasts)
            chi_square = chdtri(size, level)
            f = freedom * (1 / betaincinv(freedom / 2, size / 2, level) - 1)  # F's quantile × size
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
