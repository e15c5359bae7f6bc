"""Logging each module's gradient norm and the size of its update, in modules.jsonl.

Measuring every weight at every update would slow training down. So only a logged update is
measured, by comparing a sample of the weights before and after it.
"""

import collections
import functools
import math
from collections.abc import Callable, Iterable

import jax
import numpy as np
from jaxtyping import Array

from jaxmt.models.network import Weights
from jaxmt.runtime.programs import jit
from jaxmt.runtime.weights import by_module
from jaxmt.store.metrics_log import MetricsLog
from jaxmt.store.progress import ModuleHistory
from jaxmt.store.run_folder import RunFolder

Samples = Weights  # a tree like the trained weights, with some entries of each array

MOST_SAMPLED = 2**14  # entries of one array
# A diverged run keeps the gradient norms of this many updates, and the weights' sizes at this many
# logged steps.
REMEMBERED_UPDATES, REMEMBERED_LINES = 200, 20


def _sample(weight: Array) -> Array:
    """Return evenly spaced entries of an array, or all of a small one. They fall into every column,
    since the stride shares no factor with the number of columns."""
    stride = -(-weight.size // MOST_SAMPLED)
    while weight.ndim and math.gcd(stride, weight.shape[-1]) > 1:
        stride += 1
    return weight.ravel()[::stride]


@functools.cache
def sampler(has_seeds: bool) -> Callable[[Weights], Samples]:
    """Return the compiled function that samples a tree of weights. With `has_seeds`, the first axis
    of each array is the seed."""
    sample = functools.partial(jax.tree.map, _sample)
    return jit(jax.vmap(sample) if has_seeds else sample, small=True, once=True)


class ModuleLog:
    """Writes one run's modules.jsonl, and remembers enough to explain a divergence."""

    def __init__(self, run: RunFolder, step: int, trained: Weights) -> None:
        """The run is at this `step`, and `trained` are those of its weights that train."""
        self._file = MetricsLog(run.modules_path, step, has_events=False)
        self._counts = {name: [x.size for x in group] for name, group in by_module(trained).items()}
        self._norms = collections.deque[tuple[int, np.ndarray]](maxlen=REMEMBERED_UPDATES)
        self._sizes = collections.deque([(step, self._sizes_of(trained))], REMEMBERED_LINES)

    def remember(self, step: int, gradient_norms: Array) -> None:
        """Note the modules' gradient norms in the update with this number."""
        self._norms.append((step, np.asarray(gradient_norms)))

    def add(self, step: int, gradient_norms: Array, before: Samples, after: Samples) -> None:
        """Log an update, given samples of the weights before and after it."""
        changes = self._root_mean_squares(jax.tree.map(np.subtract, after, before))
        sizes = self._root_mean_squares(after)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = changes / self._root_mean_squares(before)
        self._sizes.append((step, sizes))
        figures = {"gradient_norm": gradient_norms, "update_ratio": ratios, "weight_size": sizes}
        by_name = {
            key: dict(zip(self._counts, _rounded(x), strict=True)) for key, x in figures.items()
        }
        self._file.add({"step": step, **by_name})

    def history(self, step: int, trained: Weights) -> ModuleHistory:
        """Return the recent figures, ending with the sizes of the `trained` weights at `step`."""
        sizes = [*self._sizes, (step, self._sizes_of(trained))]
        return ModuleHistory(
            modules=list(self._counts),
            gradient_norms=[(number, _rounded(norms)) for number, norms in self._norms],
            weight_sizes=[(number, _rounded(values)) for number, values in sizes],
        )

    def _sizes_of(self, trained: Weights) -> np.ndarray:
        return self._root_mean_squares(jax.device_get(sampler(False)(trained)))

    def _root_mean_squares(self, samples: Samples) -> np.ndarray:
        """Estimate the root mean square of all entries of each module's arrays."""
        means = [
            np.average(
                [np.square(x, dtype=float).mean() for x in group], weights=self._counts[name]
            )
            for name, group in by_module(samples).items()
        ]
        return np.sqrt(means)


def _rounded(values: Iterable) -> list[float | None]:
    """Return the values to four significant digits, with None for any that is not finite."""
    return [float(f"{value:.4g}") if math.isfinite(value) else None for value in values]
