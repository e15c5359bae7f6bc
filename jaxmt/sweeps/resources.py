"""What trials may use: a share of this machine's cores or GPUs, and enough memory."""

import dataclasses
import enum
import functools
import itertools
import math
import os
import subprocess
import sys
from collections.abc import Sequence

from jaxmt.config import plugins
from jaxmt.config.schema import SlurmConfig
from jaxmt.runtime import hosts, memory, process
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.memory import MemoryLimit
from jaxmt.sweeps.trials import Corpora, Group, HostPlace, Trial, group_seeds
from jaxmt.tasks import sizing, traits

# A row that needs fewer bytes is left to its trial's own check, so no accelerator is started.
SMALL_ACCELERATOR = 8e9

MOST_TOGETHER = 4  # seeds in one job, unless the user gives another number

_PROBE = "import jax; print(jax.default_backend(), jax.local_device_count())"
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_ON_DEMAND = {_PREALLOCATE: "false"}  # Otherwise one process takes most of a GPU's memory.


class Executor(enum.StrEnum):
    """Where a sweep's trials run."""

    LOCAL = "local"
    SLURM = "slurm"


@dataclasses.dataclass(frozen=True)
class Slot:
    """The part of a machine on which one worker runs its trials."""

    name: str
    cores: list[int] = dataclasses.field(default_factory=list)  # If empty, it may use any core.
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    host: HostPlace | None = None  # for a trial that spans several hosts

    @property
    def rank(self) -> int:
        """This host's index among those that share a trial, or 0 if there is only one."""
        return self.host.rank if self.host else 0

    def keeps_its_process(self) -> bool:
        """Return True if one process can run several trials here in turn. Hosts can be joined only
        once, and a process that takes a GPU's memory on demand never gives any of it back."""
        preallocates = (os.environ | self.environment).get(_PREALLOCATE, "true")
        on_demand = not self.cores and preallocates.lower() in ("false", "0")
        return not (self.host or on_demand)


def group_for_devices(trials: Sequence[Trial], corpora: Corpora, jobs: int | None) -> list[Group]:
    """Group the trials into jobs as suits this machine.

    One small model leaves an accelerator mostly idle, so there its seeds train together, unless
    that would leave another accelerator without work. On a CPU, each trial is a job.
    """
    slots = slots_for([[trial] for trial in trials], jobs)
    if not (accelerators := {slot.name for slot in slots if not slot.cores}):
        return [[trial] for trial in trials]
    most = min(MOST_TOGETHER, math.ceil(len(trials) / len(accelerators)))

    def size(trial: Trial) -> int:
        config, train = trial.config, trial.config.train
        # Rounding depends on a group's size, and neither cuDNN nor every plugin works under `vmap`.
        needs_own_job = train.deterministic or train.cudnn_lstm or plugins.in_use(config)
        if needs_own_job or not traits.takes_updates(config):
            return 1
        fitting = SMALL_ACCELERATOR // sizing.most_bytes(config, corpora.open(config))
        return max(1, min(most, int(fitting)))

    return group_seeds(trials, size)


def slots_for(groups: Sequence[Group], jobs: int | None) -> list[Slot]:
    """Divide this machine's cores or GPUs into a slot for each worker that these groups of trials
    need. `jobs` limits the number of slots, and also lets several share a GPU."""
    if not groups:
        return []
    devices = max(group[0].config.train.devices if group[0].trains else 0 for group in groups)
    return find_slots(min(len(groups), jobs or len(groups)), devices, share=bool(jobs))


def find_slots(most: int, devices_per_trial: int, share: bool = False) -> list[Slot]:
    """Divide this machine's cores or GPUs into up to `most` slots, one for each worker process.
    With `share`, several may use one GPU."""
    needs_no_probe = devices_per_trial <= 1 and _has_only_a_cpu()
    platform, count = ("cpu", 1) if needs_no_probe else _probe(frozenset(os.environ.items()))
    if devices_per_trial > count:
        raise InputError(
            f"train.devices is {devices_per_trial}, but JAX sees only {count}; lower the setting"
        )
    if platform == "gpu":
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = listed.split(",")[:count] if listed else [str(index) for index in range(count)]
        return gpu_slots(gpus, most, devices_per_trial or 1, share)
    if platform == "cpu":
        return cpu_slots(process.usable_cores(), most)
    return [Slot(f"{count} × {platform.upper()}")]  # One process owns all of a TPU host's chips.


def gpu_slots(gpus: list[str], most: int, each: int, share: bool = False) -> list[Slot]:
    """Return at most `most` slots of `each` GPUs. With `share`, GPUs are handed out again once all
    are taken, and their processes then take memory only as they need it."""
    sets = [",".join(gpus[i : i + each]) for i in range(0, len(gpus) - each + 1, each)]
    is_crowded = share and most > len(sets)
    chosen = itertools.islice(itertools.cycle(sets) if is_crowded else sets, most)
    allocation = _ON_DEMAND if is_crowded else {}
    return [
        Slot(f"GPU {ids}", environment={"CUDA_VISIBLE_DEVICES": ids} | allocation) for ids in chosen
    ]


def cpu_slots(cores: list[int], most: int) -> list[Slot]:
    """Divide the cores as evenly as possible between at most `most` slots."""
    count = min(most, len(cores))
    shares = [cores[i * len(cores) // count : (i + 1) * len(cores) // count] for i in range(count)]
    return [Slot(f"CPU core {','.join(map(str, share))}", share) for share in shares]


def _has_only_a_cpu() -> bool:
    """Return True if JAX has no other backend to find, and no setting that it could refuse."""
    variables = {name for name in os.environ if name.startswith(("JAX_", "XLA_", "PJRT_", "TPU_"))}
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return variables == {"JAX_PLATFORMS"}
    return not (variables or process.has_jax_plugin())


@functools.cache
def _probe(variables: frozenset[tuple[str, str]]) -> tuple[str, int]:
    """Return JAX's platform and its number of devices, given these environment variables. Another
    process asks for them, because one that has started JAX holds on to the accelerators."""
    environment = dict(variables) | _ON_DEMAND
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _PROBE], env=environment, capture_output=True, text=True
    )
    if probe.returncode:
        last_line = probe.stderr.strip().rpartition("\n")[2]
        raise InputError(f"JAX cannot start: {last_line}")
    platform, count = probe.stdout.split()[-2:]
    return platform, int(count)


def room_for(executor: str, slurm: SlurmConfig) -> MemoryLimit:
    """Return the memory limit of one trial under this executor. On Slurm it is unknown, unless
    slurm.memory_gb is set and neither slurm.gpus nor slurm.options is."""
    if executor != Executor.SLURM:
        return memory.device_limit() if hosts.count() > 1 else memory.worker_limit()
    if not slurm.memory_gb or slurm.gpus or slurm.options:
        return memory.UNKNOWN
    return MemoryLimit(
        slurm.memory_gb * 2**30, "slurm.memory_gb allows", hosts=slurm.nodes, is_host=True
    )


def check_memory(
    groups: Sequence[Group], corpora: Corpora, executor: Executor, slurm: SlurmConfig
) -> None:
    """Refuse a row whose largest group of seeds would not fit into the memory where it runs."""
    room = functools.cache(lambda: room_for(executor, slurm))
    if executor is Executor.SLURM:
        least_memory = room().size
    else:
        least_memory = min(memory.host_limit().size, SMALL_ACCELERATOR)
    largest_groups = {group[0].model_key: group for group in sorted(groups, key=len)}
    for group in largest_groups.values():
        trial, config = group[0], group[0].config
        if trial.reuses:
            continue
        data = corpora.open(config)
        if sizing.might_not_fit(config, data, least_memory / len(group)):
            try:
                if not trial.starts_afresh:
                    data.adopt_run_tokenizers(config, trial.run)
                sizing.check_model_fits(config, data, room(), len(group))
            except InputError as error:
                raise InputError(f"{trial.run.path.parent.name}: {error}") from None
