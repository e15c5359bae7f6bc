"""Refusing a sweep that has a row too large for the place where its trials would run."""

import functools
from collections.abc import Callable, Sequence

from jaxmt.config.schema import Config, SlurmConfig
from jaxmt.runtime import hosts, memory
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.memory import Room
from jaxmt.sweeps.trials import Trial
from jaxmt.tasks import sizing
from jaxmt.tasks.checks import settled
from jaxmt.tasks.training_data import TrainingData

# A row that needs less is left to its trial's own check, and no accelerator is asked about it.
SMALL_ACCELERATOR = 8e9


def room_for(executor: str, slurm: SlurmConfig) -> Room:
    """A job's memory is known only if it is asked for, and then not if it may have a GPU."""
    if executor != "slurm":
        return memory.of_devices() if hosts.count() > 1 else memory.of_workers()
    if not slurm.memory_gb or slurm.gpus or slurm.options:
        return memory.UNKNOWN
    return Room(slurm.memory_gb * 2**30, "slurm.memory_gb allows", hosts=slurm.nodes, is_host=True)


def check_sizes(
    groups: Sequence[Sequence[Trial]],
    data_of: Callable[[Config], TrainingData],
    executor: str,
    slurm: SlurmConfig,
) -> None:
    """Each group is trained as one job."""
    room = functools.cache(lambda: room_for(executor, slurm))
    least = room().size if executor == "slurm" else min(memory.of_host().size, SMALL_ACCELERATOR)
    rows = {group[0].kin: group for group in sorted(groups, key=len)}
    for trial, *others in rows.values():
        if trial.reuses:
            continue
        config, seeds = trial.config, 1 + len(others)
        if config.model.pretrained or trial.run.path.exists():
            config = settled(config, None if trial.damage else trial.run)
        if sizing.is_doubtful(config, data := data_of(config), least / seeds):
            try:
                if not trial.damage:
                    data.remember(config, trial.run)
                sizing.check(config, data, room(), seeds)
            except InputError as error:
                raise InputError(f"{trial.run.path.parent.name}: {error}") from None
