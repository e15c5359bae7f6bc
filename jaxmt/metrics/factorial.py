"""Analysis of variance over rows that cross several settings in full."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jaxmt.metrics.comparisons import LEVEL, Sample

# Seeds that agree by chance would make Satterthwaite's degrees of freedom far too many, so these
# are at most this multiple of the seeds' own.
MOST_FREEDOM = 3


class Factorial:
    """`cells` are in the order of an array of that `shape`, and count alike however many seeds each
    has. Tests allow for other seeds and other sentences, with the variance of a pair's. If some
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
        from scipy.special import fdtrc

        contrasts = self._contrasts(axes)
        if not (found := self._covariance(contrasts)):
            return None
        (covariance, freedom), effects = found, contrasts @ self._means
        ratio = effects @ np.linalg.solve(covariance, effects) / len(effects)
        return float(fdtrc(len(effects), freedom, ratio))

    def difference(self, axis: int, ours: int, theirs: int) -> dict[str, Any]:
        """Between two levels of a factor, with its 95% interval."""
        from scipy.special import stdtrit

        parts = [np.full(size, 1 / size) for size in self._shape]
        parts[axis] = np.eye(self._shape[axis])[ours] - np.eye(self._shape[axis])[theirs]
        contrast = functools.reduce(np.kron, parts)[None]
        value = float(contrast[0] @ self._means)
        if not (found := self._covariance(contrast)):
            return {"difference": value, "low": None, "high": None}
        half = math.sqrt(found[0].item()) * float(stdtrit(found[1], 1 - LEVEL / 2))
        return {"difference": value, "low": value - half, "high": value + half}

    def _contrasts(self, axes: Collection[int]) -> np.ndarray:
        """Orthonormal rows that span the effect."""
        from scipy.linalg import helmert

        full = (helmert(size, full=True) for size in self._shape)
        return functools.reduce(
            np.kron, (x[1:] if n in axes else x[:1] for n, x in enumerate(full))
        )

    def _covariance(self, contrasts: np.ndarray) -> tuple[np.ndarray, float] | None:
        """Of the contrasts' estimates, with its degrees of freedom. None if seeds do not vary."""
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
        freedom *= min((1 + np.trace(of_sentences) / np.trace(of_seeds)) ** 2, MOST_FREEDOM)
        return max(of_seeds, shared, key=np.trace) + of_sentences, freedom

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
