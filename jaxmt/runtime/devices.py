"""Running a pure function on one device with `jit`, or on several with `pmap`."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxmt.runtime import compilation_cache, hosts, process
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.programs import Program, is_debugging

_AXIS = "devices"
# The most batches that a CPU works on at once, since each needs its own memory.
MAX_AT_ONCE = 4


class Devices:
    """The devices that one run computes on: the first `count` of each process, or all if that is 0.

    Work is data-parallel. Every device has the whole model, and gets an equal share of each batch.
    """

    def __init__(self, count: int = 0) -> None:
        compilation_cache.set_up()
        visible = jax.local_devices()
        if count > len(visible):
            raise InputError(
                f"train.devices is {count}, but JAX sees only {len(visible)}: lower it, "
                "or set it to 0 to use all devices"
            )
        self._local_count = len(visible[: count or None])
        self._devices = [
            device
            for rank in range(hosts.count())
            for device in jax.local_devices(rank)[: self._local_count]
        ]
        self.count = len(self._devices)

    def __str__(self) -> str:
        """Describe the devices for the log, as in "2 × GPU (NVIDIA H100)"."""
        first = self._devices[0]
        kind = "" if first.platform == "cpu" else f" ({first.device_kind})"
        spread = f" in {hosts.count()} processes" if hosts.count() > 1 else ""
        return f"{self.count} × {first.platform.upper()}{kind}{spread}"

    def rows_of_process(self, rows: int) -> range:
        """Return the indices of the rows that this process takes from a batch of `rows` rows. All
        processes take equally many, so the last ranges may reach past the batch's end."""
        share = -(-rows // self.count) * self._local_count if hosts.count() > 1 else rows
        return range(hosts.rank() * share, (hosts.rank() + 1) * share)

    def place(self, tree: Any) -> Any:
        """Return the arrays on this process's devices. A compiled training step can reuse only the
        memory of arrays that are already there."""
        if hosts.count() == 1:
            return jax.device_put(tree)
        mesh = jax.sharding.Mesh(jax.local_devices()[: self._local_count], (_AXIS,))
        return jax.device_put(jax.device_get(tree), jax.NamedSharding(mesh, jax.P()))

    def for_saving(self, tree: Any) -> Any:
        """Return a copy of the arrays for a checkpoint, since the next update reuses their buffers.
        With several processes the copies are global arrays, so that Orbax shares out the
        writing."""
        copy = jax.tree.map(np.array, tree)
        if hosts.count() == 1:
            return copy
        everywhere = jax.NamedSharding(jax.sharding.Mesh(self._devices, (_AXIS,)), jax.P())
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(everywhere, x), copy)

    def sum(self, tree: Any) -> Any:
        """Return the sum over all devices. Call this within a function given to `compile_step`."""
        return jax.lax.psum(tree, _AXIS) if self.count > 1 else tree

    def compile_step(
        self, step: Callable, deterministic: bool = False, identity: object = None
    ) -> Callable:
        """Compile a training step, `step(state, batch, *shared) -> (state, metrics)`.

        `batch` has this process's rows, and is split between the devices. `step` must return equal
        results on every device. The state is donated, so the caller cannot use it again.
        `deterministic` and `identity`, the trace's key in `trace_cache`, apply only to a single
        device.
        """
        if self.count == 1:
            if jax.default_backend() == "cpu" and not is_debugging():
                # It is imported here so that inference, which has no use for it, starts sooner.
                from jaxmt.runtime.cpu_matmul import with_fast_matmuls

                step = with_fast_matmuls(step)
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
        self, function: Callable, deterministic: bool = False, identity: object = None
    ) -> Callable:
        """Compile `function(weights, batch)`, whose results have one row for each row of the batch.

        The compiled function splits the batch between the devices, and returns NumPy arrays.
        `deterministic` and `identity`, the trace's key in `trace_cache`, apply only to a single
        device.
        """
        if self.count == 1:
            return Program(function, deterministic, identity, then=jax.device_get)
        parallel = jax.pmap(function, in_axes=(None, 0), devices=self._devices)

        def run(weights: Any, batch: Any) -> Any:
            rows = len(jax.tree.leaves(batch)[0])
            share = self.rows_of_process(rows)
            batch = jax.tree.map(lambda x: _padded(x[share.start : share.stop], len(share)), batch)
            result = hosts.gather(jax.device_get(parallel(weights, self._split(batch))))
            return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:rows], result)

        return run

    def map(self, compiled: Callable, weights: Any, batches: Iterable[Any]) -> list:
        """Return `compiled(weights, batch)` for each batch. On a CPU, several batches run at once
        in threads, since much of a step keeps only one core busy."""
        if not isinstance(compiled, Program) or jax.default_backend() != "cpu" or is_debugging():
            return [compiled(weights, batch) for batch in batches]
        pool = ThreadPoolExecutor(min(cores(), MAX_AT_ONCE))
        try:
            futures = [compiled.submit(pool, weights, batch) for batch in batches]
            return [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)

    def _split(self, batch: Any) -> Any:
        """Reshape [rows, ...] to [device, rows per device, ...], padding the rows as needed."""

        def split(x: np.ndarray) -> np.ndarray:
            x = _padded(x, len(x) + -len(x) % self._local_count)
            return x.reshape(self._local_count, -1, *x.shape[1:])

        return jax.tree.map(split, batch)


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(process.usable_cores())


def _padded(x: np.ndarray, rows: int) -> np.ndarray:
    """Append rows of zeros, which count as padding, until there are `rows`."""
    return np.pad(x, [(0, rows - len(x))] + [(0, 0)] * (x.ndim - 1))
