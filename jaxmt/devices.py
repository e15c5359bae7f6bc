"""Running a pure function on one device with `jit`, or on several with `pmap`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxmt import files
from jaxmt.errors import InputError

_AXIS = "devices"


def jit(function: Callable, **options: Any) -> Callable:
    """`jax.jit`. On a CPU the time goes to library kernels, so LLVM may save on its passes."""
    cheaper = {"xla_backend_optimization_level": 1} if jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=cheaper, **options)


class Devices:
    """The first `count` devices of this process, or all of them if `count` is 0."""

    def __init__(self, count: int = 0) -> None:
        _share_compiled_programs()
        visible = jax.local_devices()
        if count > len(visible):
            raise InputError(f"train.devices is {count}, but JAX sees only {len(visible)}")
        self._devices = visible[: count or None]
        self.count = len(self._devices)

    def __str__(self) -> str:
        first = self._devices[0]
        kind = "" if first.platform == "cpu" else f" ({first.device_kind})"
        return f"{self.count} × {first.platform.upper()}{kind}"

    def sum(self, tree: Any) -> Any:
        """Within a function given to `compile_step`: the sum over all devices."""
        return jax.lax.psum(tree, _AXIS) if self.count > 1 else tree

    def compile_step(self, step: Callable) -> Callable:
        """`step(state, batch, *shared) -> (state, metrics)`, equal on all devices, with the rows
        of `batch` split between them. The old state's buffers are reused."""
        if self.count == 1:
            return jit(step, donate_argnums=0)
        parallel = jax.pmap(
            lambda state, batch, shared: step(state, batch, *shared),
            _AXIS,
            in_axes=(None, 0, None),
            out_axes=None,
            devices=self._devices,
            donate_argnums=0,
        )
        return lambda state, batch, *shared: parallel(state, self._split(batch), shared)

    def compile_rows(self, function: Callable) -> Callable:
        """`function(weights, batch)` whose result has one row per row of `batch`, as NumPy."""
        if self.count == 1:
            single = jit(function)
            return lambda weights, batch: jax.device_get(single(weights, batch))
        parallel = jax.pmap(function, in_axes=(None, 0), devices=self._devices)

        def run(weights: Any, batch: Any) -> Any:
            rows = len(jax.tree.leaves(batch)[0])
            result = jax.device_get(parallel(weights, self._split(batch)))
            return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:rows], result)

        return run

    def _split(self, batch: Any) -> Any:
        """[rows, ...] → [device, rows, ...], adding rows of zeros, which mean padding."""

        def split(x: np.ndarray) -> np.ndarray:
            x = np.pad(x, [(0, -len(x) % self.count)] + [(0, 0)] * (x.ndim - 1))
            return x.reshape(self.count, -1, *x.shape[1:])

        return jax.tree.map(split, batch)


def _share_compiled_programs() -> None:
    """Seeds and learning rates are run-time arguments, so trials of one row compile only once."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
