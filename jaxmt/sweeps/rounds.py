"""Working a sweep off in rounds: a search's waves, the seeds, then the rows that reuse them."""

import collections
import dataclasses
import functools
import itertools
import logging
from collections.abc import Collection, Sequence

from jaxmt.config.schema import Config
from jaxmt.runtime import hosts, signals
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import exclusive
from jaxmt.store.mirror.local import supersede
from jaxmt.store.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps import editing, outcomes, row_names, slurm, tuning
from jaxmt.sweeps.jobs import perform
from jaxmt.sweeps.local import run_trials
from jaxmt.sweeps.planning import schedule
from jaxmt.sweeps.sizes import check_sizes
from jaxmt.sweeps.slots import Slot, find_slots
from jaxmt.sweeps.taking import taking
from jaxmt.sweeps.trials import Trial, group_seeds
from jaxmt.sweeps.work import Corpora
from jaxmt.tasks.checks import settled
from jaxmt.training.run import DELETED

Groups = Sequence[Sequence[Trial]]

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Rounds:
    """One `sweep run`. It tries each trial once, or twice if its folder is deleted meanwhile."""

    folder: SweepFolder
    wanted: Plan
    settings: Config
    choices: dict[str, str]  # to store, once the command has passed its checks
    jobs: int | None
    together: int
    retry: bool
    executor: str
    wait: bool
    tries: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def run(self) -> None:
        while trials := self._round():
            rows = self.folder.plan().rows
            leads_on = self.wanted.tuning or any(row.reuses for row in rows)
            if not (leads_on or any(map(_was_deleted, trials))):
                return

    def _round(self) -> list[Trial]:
        folder, on_slurm = self.folder, self.executor == "slurm"
        with taking(folder, alongside_slurm=on_slurm) as queued:
            corpora = Corpora()
            plan, trials = self._schedule(corpora, queued)
            trials = [x for x in trials if self._may_try(x)]
            trials = [x for x in trials if not x.reuses] or trials
            _check_unchanged(folder, plan, queued)
            groups = group_seeds([x for x in trials if x.name not in queued], self.together)
            place = self.executor, self.settings.slurm
            ends = [[trial] for trial in tuning.extremes(folder, plan, self.settings.plugin)]
            hosts.on_first(functools.partial(check_sizes, [*groups, *ends], corpora.of, *place))
            del corpora  # the workers need the memory
            here = not on_slurm and hosts.count() == 1
            slots = slots_for(groups, self.jobs) if here else []
            hosts.anywhere(False)  # every host has read the folder before the first one changes it
            reopen(groups)
            hosts.on_first(lambda: folder.write_plan(plan))
            hosts.on_first(lambda: folder.choose(**self.choices))
            if not trials:
                log.log(logging.DEBUG if self.tries else logging.INFO, "Nothing is left to train")
            elif here:
                run_trials(groups, slots, folder.cancel_path.exists)
            elif on_slurm:
                slurm.submit(folder, groups, self.settings.slurm, self.jobs)
            else:
                _in_turn(folder, groups)
        self.tries.update(trial.name for trial in trials)
        if on_slurm and self.wait and trials:
            slurm.wait(folder, trials)
        return trials

    def _may_try(self, trial: Trial) -> bool:
        tries = self.tries[trial.name]
        return not tries or tries == 1 and _was_deleted(trial)

    def _schedule(self, corpora: Corpora, queued: Collection[str]) -> tuple[Plan, list[Trial]]:
        """Rows that the config has renamed move, once the command is known to be sound."""
        folder, options = self.folder, (self.retry, corpora, self.settings.plugin)
        renames = folder.exists() and row_names.changed_in_config(folder.plan(), self.wanted)
        if renames:
            if queued:
                raise InputError(f"Slurm has jobs of {folder.path}, so no row can be renamed now")
            back = {new: old for old, new in renames.items()}
            schedule(folder, row_names.renamed(self.wanted, back), *options, warns=False)
            hosts.anywhere(False)
            hosts.on_first(lambda: editing.move_rows(folder, folder.plan(), renames))
            for old, new in renames.items():
                log.info("%s has the settings of %s, so it takes over its runs", new, old)
        return schedule(folder, self.wanted, *options, warns=not self.tries)


def _was_deleted(trial: Trial) -> bool:
    return hosts.on_first(lambda: (trial.run.result() or {}).get("reason") == DELETED)


def _check_unchanged(folder: SweepFolder, plan: Plan, queued: Collection[str]) -> None:
    """A job keeps the settings that it was submitted with."""
    if queued and plan.tuning != folder.plan().tuning:
        raise InputError(f"Slurm has jobs of {folder.path} with other tuning; wait, or cancel them")
    new = {row.name: row for row in plan.rows}
    busy = {name.partition("/")[0] for name in queued}
    for row in (row for row in folder.plan().rows if row.name in busy) if queued else ():
        now = new[row.name]
        changed = [
            k for k, x in now.config.items() if row.config.get(k) != x and k not in now.tuned
        ]
        if changed:
            raise InputError(
                f"Slurm has jobs of {row.name} with another {', '.join(changed)}; "
                "wait, or cancel the sweep"
            )


def reopen(groups: Groups) -> None:
    """All at the start, so that an interrupted sweep knows which of its results are outdated.
    Refuses if another command is at work in one of the trials."""
    for trial in itertools.chain(*groups):
        if hosts.on_first(trial.run.path.exists):
            with exclusive(trial.run.path):
                hosts.on_first(functools.partial(_reopen, trial))


def _reopen(trial: Trial) -> None:
    if not trial.damage:
        config = trial.config if trial.evaluation else settled(trial.config, trial.run)
        trial.run.reopen(config, trial.evaluation)
        return
    supersede(trial.run.path)
    place = trial.run.set_aside()
    log.warning("%s is made anew: %s. Its files are now in %s", trial.name, trial.damage, place)


def _in_turn(folder: SweepFolder, groups: Groups) -> None:
    """Hosts that are joined already train each trial together, in this process."""
    for group in groups:
        if hosts.on_first(folder.cancel_path.exists):
            raise signals.Stopped
        perform(group)
        for trial in group if hosts.is_first() else ():
            log.info("%s", outcomes.describe(trial, trial.run.path))


def slots_for(groups: Groups, jobs: int | None) -> list[Slot]:
    if not groups:
        return []
    devices = max(0 if x.evaluation or x.reuses else x.config.train.devices for x, *_ in groups)
    return find_slots(min(len(groups), jobs or len(groups)), devices, share=bool(jobs))
