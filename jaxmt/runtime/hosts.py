"""Several processes that train one run together, joined by `jax.distributed`.

They share the run's folder and run the same code, but only the first writes jaxmt's files. A single
process counts as the first, and this module then never imports JAX.
"""

import contextlib
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from jaxmt.runtime.errors import InputError

T = TypeVar("T")

_VISIBLE_GPUS = {
    "jax_cuda_visible_devices": "CUDA_VISIBLE_DEVICES",
    "jax_rocm_visible_devices": "ROCR_VISIBLE_DEVICES",
}
_catching_up: list[Callable[[], None]] = []


def join(
    coordinator: str | None = None, processes: int | None = None, rank: int | None = None
) -> None:
    """Connect this process to the others of its run. Without arguments, JAX finds them itself,
    which works on a TPU slice and under Slurm or Open MPI."""
    import jax

    # The preemption service would intercept SIGTERM, which jaxmt handles by saving.
    jax.config.update("jax_enable_preemption_service", False)
    # A process that fails alone waits this long for the others to end, while they wait for it.
    options: dict[str, Any] = {"shutdown_timeout_seconds": 30}
    if coordinator:
        # Under Slurm, JAX's own detection would leave each process only one of its node's GPUs.
        options["cluster_detection_method"] = "deactivate"
        if coordinator.startswith(("localhost:", "127.")):
            options["coordinator_bind_address"] = coordinator
    try:
        jax.distributed.initialize(coordinator, processes, rank, **options)
    except ValueError as error:
        raise InputError(
            f"cannot find the other processes ({error}); give --coordinator, --processes and --rank"
        ) from None
    if not coordinator and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        _choose_a_visible_gpu()
    if not is_first():
        logging.getLogger("jaxmt").setLevel(logging.WARNING)


def _choose_a_visible_gpu() -> None:
    """Correct JAX's choice of GPU, before it opens the devices.

    JAX gives a node's n-th process the n-th GPU that it sees, but under `srun --gpus-per-task` each
    process sees only its own GPUs.
    """
    import jax

    for setting, variable in _VISIBLE_GPUS.items():
        chosen, visible = jax.config.values[setting], os.environ.get(variable)
        if visible and chosen.isdecimal():
            jax.config.update(setting, str(int(chosen) % len(visible.split(","))))


def count() -> int:
    """Return the number of processes that train this run."""
    jax = sys.modules.get("jax")
    return jax.process_count() if jax and jax.distributed.is_initialized() else 1


def rank() -> int:
    """Return this process's number, from 0, among those that train this run."""
    return sys.modules["jax"].process_index() if count() > 1 else 0


def is_first() -> bool:
    """Return True in the one process of the run that writes files."""
    return rank() == 0


class _Outcome(NamedTuple):
    """What the first process tells the others about a call: its result, or its error."""

    result: Any = None
    error: Exception | None = None


def on_first(function: Callable[[], T]) -> T:
    """Call `function` in the first process while the others wait. Every process returns its result,
    which must be picklable, or raises its `InputError` or `OSError`."""
    if count() == 1:
        return function()
    try:
        outcome = _Outcome(function() if is_first() else None)
    except InputError as error:
        outcome = _Outcome(error=InputError(str(error)))
    except OSError as error:
        outcome = _Outcome(error=OSError(str(error)))
    outcome = pickle.loads(_broadcast(pickle.dumps(outcome)))
    if outcome.error:
        raise outcome.error
    if not is_first():
        for catch_up in _catching_up:
            catch_up()
    return outcome.result


def _broadcast(content: bytes) -> bytes:
    """Return the first process's `content` in every process."""
    import numpy as np
    from jax.experimental.multihost_utils import broadcast_one_to_all

    size = int(broadcast_one_to_all(np.int32(len(content))))
    received = broadcast_one_to_all(np.resize(np.frombuffer(content, np.uint8), size))
    return np.asarray(received, np.uint8).tobytes()


@contextlib.contextmanager
def catching_up(function: Callable[[], None]) -> Iterator[None]:
    """Within the block, have every process but the first call `function` after each `on_first`. It
    should bring that process up to date with the files that the first has just written."""
    _catching_up.append(function)
    try:
        yield
    finally:
        _catching_up.remove(function)


def check_alike(facts: Mapping[str, object]) -> None:
    """Refuse a distributed run whose processes differ in any of these named values, such as
    settings and checksums of data. Every process must call this, and all raise the error."""
    first = on_first(lambda: dict(facts))
    unlike = [key for key in {**first, **facts} if first.get(key) != facts.get(key)]
    if anywhere(bool(unlike)):
        listed = ", ".join(unlike) or "ways that another process's error lists"
        raise InputError(f"all processes need the same settings and data, but differ in {listed}")


def gather(rows: T) -> T:
    """Return every process's arrays, concatenated along the first axis."""
    if count() == 1:
        return rows
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(rows, tiled=True)


def anywhere(condition: bool) -> bool:
    """Return True in every process if the condition holds in any process."""
    if count() == 1:
        return condition
    import numpy as np

    return bool(gather(np.array([condition], np.int32)).any())
