"""Several processes that train one run, joined by `jax.distributed`.

They share the run's folder and run the same code, but only the first writes files of jaxmt's own.
A single process counts as the first, and never imports JAX here.
"""

import contextlib
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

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
    """Without arguments, JAX finds the others itself: on a TPU slice, under Slurm or Open MPI."""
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
    """JAX gives a node's n-th process the n-th GPU that it sees. Under `srun --gpus-per-task` each
    sees only its own. This has to come before JAX opens the devices."""
    import jax

    for setting, variable in _VISIBLE_GPUS.items():
        chosen, visible = jax.config.values[setting], os.environ.get(variable)
        if visible and chosen.isdecimal():
            jax.config.update(setting, str(int(chosen) % len(visible.split(","))))


def count() -> int:
    jax = sys.modules.get("jax")
    return jax.process_count() if jax and jax.distributed.is_initialized() else 1


def rank() -> int:
    return sys.modules["jax"].process_index() if count() > 1 else 0


def is_first() -> bool:
    return rank() == 0


def on_first(function: Callable[[], T]) -> T:
    """Call `function` in the first process while the others wait. Every process returns its result,
    which must be JSON-serialisable, or raises its `InputError` or `OSError`."""
    if count() == 1:
        return function()
    import numpy as np
    from jax.experimental.multihost_utils import broadcast_one_to_all

    kinds = {"input": InputError, "disk": OSError}
    try:
        outcome = ["result", function() if is_first() else None]
    except (InputError, OSError) as error:
        outcome = ["input" if isinstance(error, InputError) else "disk", str(error)]
    content = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    size = int(broadcast_one_to_all(np.int32(len(content))))
    kind, value = json.loads(
        np.asarray(broadcast_one_to_all(np.resize(content, size)), np.uint8).tobytes()
    )
    if kind in kinds:
        raise kinds[kind](value)
    for catch_up in () if is_first() else _catching_up:
        catch_up()
    return value


@contextlib.contextmanager
def catching_up(function: Callable[[], None]) -> Iterator[None]:
    """Within the block, the other processes call `function` after each `on_first`."""
    _catching_up.append(function)
    try:
        yield
    finally:
        _catching_up.remove(function)


def check_alike(facts: dict[str, Any]) -> None:
    """Raise in every process if any process's `facts` differ from the first process's."""
    first = on_first(lambda: facts)
    unlike = [key for key in first | facts if first.get(key) != facts.get(key)]
    if anywhere(bool(unlike)):
        listed = ", ".join(unlike) or "what another process names"
        raise InputError(f"all processes need the same settings and data, but differ in {listed}")


def gather(rows: T) -> T:
    """Every process's arrays, joined along the first axis."""
    if count() == 1:
        return rows
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(rows, tiled=True)


def anywhere(holds: bool) -> bool:
    if count() == 1:
        return holds
    import numpy as np

    return bool(gather(np.array([holds], np.int32)).any())
