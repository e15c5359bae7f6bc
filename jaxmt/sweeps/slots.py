"""Dividing this machine between trials: a share of the cores, or of the GPUs."""

import dataclasses
import itertools
import os
import subprocess
import sys

from jaxmt.runtime import process
from jaxmt.runtime.errors import InputError

_PROBE = "import jax; print(jax.default_backend(), jax.local_device_count())"
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_ON_DEMAND = {_PREALLOCATE: "false"}  # or one process takes most of a GPU


@dataclasses.dataclass(frozen=True)
class Slot:
    name: str
    cores: list[int] = dataclasses.field(default_factory=list)  # empty: not pinned
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    # For a trial that spans hosts: where they meet, how many they are, and which this one is.
    coordinator: str = ""
    processes: int = 1
    rank: int = 0

    def keeps_its_process(self) -> bool:
        """From one trial to the next. Hosts can be joined only once, and a process that takes a
        GPU's memory on demand never gives any back to those that share the GPU."""
        preallocates = (os.environ | self.environment).get(_PREALLOCATE, "true")
        on_demand = not self.cores and preallocates.lower() in ("false", "0")
        return not (self.coordinator or on_demand)


def find_slots(most: int, devices_per_trial: int, share: bool = False) -> list[Slot]:
    """At most `most` slots. With `share`, there may be more of them than GPUs."""
    platform, count = ("cpu", 1) if devices_per_trial <= 1 and _is_plain_cpu() else _probe()
    if devices_per_trial > count:
        raise InputError(f"train.devices is {devices_per_trial}, but JAX sees only {count}")
    if platform == "gpu":
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = listed.split(",")[:count] if listed else [str(index) for index in range(count)]
        return gpu_slots(gpus, most, devices_per_trial or 1, share)
    if platform == "cpu":
        return cpu_slots(process.usable_cores(), most)
    return [Slot(f"{count} × {platform.upper()}")]  # one process owns all of a TPU host's chips


def gpu_slots(gpus: list[str], most: int, each: int, share: bool = False) -> list[Slot]:
    groups = [",".join(gpus[i : i + each]) for i in range(0, len(gpus) - each + 1, each)]
    crowded = share and most > len(groups)
    chosen = itertools.islice(itertools.cycle(groups) if crowded else groups, most)
    memory = _ON_DEMAND if crowded else {}
    return [Slot(f"GPU {x}", environment={"CUDA_VISIBLE_DEVICES": x} | memory) for x in chosen]


def cpu_slots(cores: list[int], most: int) -> list[Slot]:
    count = min(most, len(cores))
    shares = [cores[i * len(cores) // count : (i + 1) * len(cores) // count] for i in range(count)]
    return [Slot(f"CPU core {','.join(map(str, share))}", share) for share in shares]


def _is_plain_cpu() -> bool:
    """Whether JAX has no other backend to find, and no setting that it could refuse to start on."""
    named = {name for name in os.environ if name.startswith(("JAX_", "XLA_", "PJRT_", "TPU_"))}
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return named == {"JAX_PLATFORMS"}
    return not (named or process.has_jax_plugin())


def _probe() -> tuple[str, int]:
    """Asked in another process, because one that has started JAX holds on to the accelerators."""
    environment = os.environ | _ON_DEMAND
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _PROBE], env=environment, capture_output=True, text=True
    )
    if probe.returncode:
        raise InputError(f"JAX cannot start: {probe.stderr.strip().rpartition(chr(10))[2]}")
    platform, count = probe.stdout.split()[-2:]
    return platform, int(count)
