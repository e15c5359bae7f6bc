"""Running a pure function on one device with `jit`, or on several with `pmap`."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from jaxmt.runtime import hosts, process
from jaxmt.runtime.compiled import share_compiled
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.programs import Program, is_debugging

_AXIS = "devices"
# Batches that a CPU works on at once. Each needs memory of its own.
MAX_AT_ONCE = 4


class Devices:
    """The first `count` devices of each process, or all of them if `count` is 0."""

    def __init__(self, count: int = 0) -> None:
        _share_compiled_programs()
        visible = jax.local_devices()
        if count > len(visible):
            raise InputError(f"train.devices is {count}, but JAX sees only {len(visible)}")
        self._local = len(visible[: count or None])
        self._devices = [
            device
            for rank in range(hosts.count())
            for device in jax.local_devices(rank)[: self._local]
        ]
        self.count = len(self._devices)

    def __str__(self) -> str:
        first = self._devices[0]
        kind = "" if first.platform == "cpu" else f" ({first.device_kind})"
        spread = f" in {hosts.count()} processes" if hosts.count() > 1 else ""
        return f"{self.count} × {first.platform.upper()}{kind}{spread}"

    def own_rows(self, rows: int) -> range:
        """This process's share of a batch. The last shares may reach past its end."""
        share = -(-rows // self.count) * self._local if hosts.count() > 1 else rows
        return range(hosts.rank() * share, (hosts.rank() + 1) * share)

    def place(self, tree: Any) -> Any:
        """Puts arrays where a compiled step needs them if it is to reuse their memory."""
        if hosts.count() == 1:
            return jax.device_put(tree)
        own = jax.sharding.Mesh(jax.local_devices()[: self._local], (_AXIS,))
        return jax.device_put(jax.device_get(tree), jax.NamedSharding(own, jax.P()))

    def for_saving(self, tree: Any) -> Any:
        """Copy the arrays, since the next update reuses their buffers. With several processes the
        copies are global arrays, so that Orbax has each process write a part."""
        copy = jax.tree.map(np.array, tree)
        if hosts.count() == 1:
            return copy
        everywhere = jax.NamedSharding(jax.sharding.Mesh(self._devices, (_AXIS,)), jax.P())
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(everywhere, x), copy)

    def sum(self, tree: Any) -> Any:
        """Within a function given to `compile_step`: the sum over all devices."""
        return jax.lax.psum(tree, _AXIS) if self.count > 1 else tree

    def compile_step(
        self, step: Callable, deterministic: bool = False, identity: Any = None
    ) -> Callable:
        """Compile `step(state, batch, *shared) -> (state, metrics)`, whose results are equal on all
        devices. `batch` (this process's rows) is split between them, and the state is donated."""
        if self.count == 1:
            if jax.default_backend() == "cpu" and not is_debugging():
                from jaxmt.runtime.products import rearranged  # of no use to inference

                step = rearranged(step)
            return Program(step, deterministic, identity, donate_argnums=0)
        parallel = jax.pmap(
            lambda state, batch, shared: step(state, batch, *shared),
            _AXIS,
            in_axes=(None, 0, None),
            out_axes=None,
            devices=self._devices,
            donate_argnums=0,
        )
        return lambda state, batch, *shared: parallel(state, self._split(batch), shared)

    def compile_rows(
        self, function: Callable, deterministic: bool = False, identity: Any = None
    ) -> Callable:
        """Compile `function(weights, batch)`, which gives one row per input row, as NumPy."""
        if self.count == 1:
            return Program(function, deterministic, identity, then=jax.device_get)
        parallel = jax.pmap(function, in_axes=(None, 0), devices=self._devices)

        def run(weights: Any, batch: Any) -> Any:
            rows = len(jax.tree.leaves(batch)[0])
            own = self.own_rows(rows)
            batch = jax.tree.map(lambda x: _padded(x[own.start : own.stop], len(own)), batch)
            result = hosts.gather(jax.device_get(parallel(weights, self._split(batch))))
            return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:rows], result)

        return run

    def map(self, compiled: Callable, weights: Any, batches: Iterable[Any]) -> list:
        """`compiled(weights, batch)` for each batch. Much of a step keeps only one core busy, so
        each core of a CPU takes batches of its own."""
        if not isinstance(compiled, Program) or jax.default_backend() != "cpu" or is_debugging():
            return [compiled(weights, batch) for batch in batches]
        pool = ThreadPoolExecutor(min(cores(), MAX_AT_ONCE))
        try:
            return [x.result() for x in [compiled.submit(pool, weights, x) for x in batches]]
        finally:
            pool.shutdown(cancel_futures=True)

    def _split(self, batch: Any) -> Any:
        """[rows, ...] → [device, rows, ...]."""

        def split(x: np.ndarray) -> np.ndarray:
            x = _padded(x, len(x) + -len(x) % self._local)
            return x.reshape(self._local, -1, *x.shape[1:])

        return jax.tree.map(split, batch)


def cores() -> int:
    """Those that this process may use."""
    return len(process.usable_cores())


def _padded(x: np.ndarray, rows: int) -> np.ndarray:
    """Append rows of zeros, which count as padding, until there are `rows`."""
    return np.pad(x, [(0, rows - len(x))] + [(0, 0)] * (x.ndim - 1))


def _share_compiled_programs() -> None:
    """Cache compiled programs on disk, so trials that differ in seed or learning rate compile once.

    The cache is off for several processes on GPUs. Each autotunes a share of the kernels and waits
    for the others' shares, and a process that gets a cache hit would never send its share.
    """
    if hosts.count() > 1 and jax.default_backend() == "gpu":
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()  # or JAX keeps to what it decided at its first program
    else:
        share_compiled()
