"""Running a sweep, and scoring its finished runs again."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxmt.analysis.explanation import write_report
from jaxmt.analysis.report import check_selection
from jaxmt.config import plugins
from jaxmt.config.config_files import ConfigSource
from jaxmt.config.merging import Settings, convert_all, flatten, merge
from jaxmt.config.settings import TEST_PREFIX
from jaxmt.runs.folders import exclusive
from jaxmt.runs.mirror.keeping import mirrored
from jaxmt.runs.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps import outcomes, reuse, slurm, slurm_options
from jaxmt.sweeps.grid import Grid, folder_name, labels
from jaxmt.sweeps.jobs import perform
from jaxmt.sweeps.local import run_trials
from jaxmt.sweeps.planning import make_plan, schedule
from jaxmt.sweeps.slots import Slot, find_slots
from jaxmt.sweeps.slurm_queue import Queue
from jaxmt.sweeps.trials import Trial, group_seeds, make_trial, trial_name
from jaxmt.system import hosts, signals
from jaxmt.system.errors import InputError
from jaxmt.tasks.checks import resolve, settled
from jaxmt.tasks.dictionary import check_dictionary, keeps_its_dictionary
from jaxmt.tasks.held_out import load_held_out_again
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training.preflight import check_data

_NO_DICTIONARY = {"decode.dictionary": "", "decode.learn_dictionary": False}

log = logging.getLogger(__name__)


def sweep(
    config: ConfigSource,
    workdir: str | os.PathLike[str],
    overrides: Settings | None = None,
    *,
    seeds: Sequence[int] | None = None,
    only: str = "*",
    grid: Grid | None = None,
    select: str | None = None,
    jobs: int | None = None,
    together: int = 1,
    retry: bool = False,
    executor: str = "local",
    wait: bool = True,
    mirror: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Trains every unfinished row and seed in `workdir`; returns its report.json.

    `only` is a glob for row names. `grid` maps further keys to values that each row is crossed
    with, and `select` ("bleu" or "perplexity") then reports each row at its best on dev data.
    `jobs` limits how many trials run at once. `together` trains up to that many seeds of a row
    as one job, under `vmap`. `retry` takes up diverged trials too. `executor` is "local" or
    "slurm", which can return without waiting for its jobs. `mirror` is a URL that keeps a copy of
    the sweep, from which a missing folder is restored.
    """
    check_mirror(mirror, executor)
    _check_options(jobs, together, executor, wait)
    folder = SweepFolder(workdir)
    wanted, settings = make_plan(config, overrides or {}, seeds, only, grid or {}, folder)
    if executor == "slurm":
        slurm_options.parameters(settings.slurm)  # refused now, and not once the data is prepared
    check_selection(select, wanted.rows[0].config)

    def run_round(reusing: bool) -> None:
        with _taking(folder, alongside_slurm=executor == "slurm") as queued:
            plan, trials = schedule(folder, wanted, retry, plugin=settings.plugin)
            trials = [trial for trial in trials if bool(trial.reuses) == reusing]
            _check_unchanged(folder, plan, queued)
            groups = group_seeds([trial for trial in trials if trial.name not in queued], together)
            here = executor == "local" and hosts.count() == 1
            slots = _slots(groups, jobs) if here else []
            hosts.anywhere(False)  # every host has read the folder before the first one changes it
            _forget_results([*groups, reuse.resting_on(trials, folder, plan)])
            hosts.on_first(lambda: folder.write_plan(plan))
            if not trials:
                log.log(logging.DEBUG if reusing else logging.INFO, "Nothing is left to train")
            elif here:
                run_trials(groups, slots, folder.cancel_path.exists)
            elif executor == "slurm":
                slurm.submit(folder, groups, settings.slurm, jobs)
            else:
                _in_turn(folder, groups)
        if executor == "slurm" and wait and trials:
            slurm.wait(folder, trials)

    with mirrored(folder.path, mirror, sweep=wanted.name):
        run_round(reusing=False)
        if any(row.reuses for row in folder.plan().rows):
            run_round(reusing=True)
    return hosts.on_first(lambda: write_report(folder, select=select, plugin=settings.plugin))


def check_mirror(mirror: str | os.PathLike[str] | None, executor: str) -> None:
    """Slurm's jobs write from other hosts, and outlast the command that would upload."""
    if mirror is not None and executor == "slurm":
        raise InputError("a mirror works with the local executor only, not with Slurm's jobs")


def evaluate_sweep(
    workdir: str | os.PathLike[str],
    overrides: Settings,
    *,
    name: str | None = None,
    select: str | None = None,
    jobs: int | None = None,
) -> dict[str, Any]:
    """Scores every finished run with other decoding settings or held-out files. The scores and
    their report are stored under `name`, beside those from training."""
    given = convert_all(overrides)
    for key in given:
        if not key.startswith(("decode.", "data.links_", "data.dev", "data.test", "plugin")):
            raise InputError(
                "only decode.*, data.dev, data.test, data.tests and data.links_* can change after "
                f"training, not {key}"
            )
    plugin = given.pop("plugin", "")
    plugins.read.cache_clear()
    evaluation = folder_name(name or ",".join(labels(given)) or "again")
    folder = SweepFolder(workdir)
    rows = folder.plan().rows
    _check_options(jobs)
    with _taking(folder):
        trials = [make_trial(folder, row, seed, plugin) for row in rows for seed in row.seeds]
        trials = [
            dataclasses.replace(trial, config=_changed(trial, given, plugin), evaluation=evaluation)
            for trial in trials
            if (trial.run.result() or {}).get("status") == "done"
        ]
        if not trials:
            raise InputError(f"{folder.path} has no finished run to score")
        for trial in trials:
            used = plugins.in_use(trial.config)
            plugins.check(trial.config, [key for key in used if not key.startswith("train.")])
            trial.run.check_code(trial.config)
        for trial in {
            (str(x.config.data), x.config.decode.bleu_tokenize): x for x in trials
        }.values():
            _check_held_out(trial, given, overwrite=bool(name))
        for trial in {str(trial.config.decode): trial for trial in trials}.values():
            if not keeps_its_dictionary(trial.run, trial.config):
                check_dictionary(trial.config, functools.partial(TrainingData, trial.config))
        groups = group_seeds(trials, 1)
        slots = _slots(groups, jobs)
        _forget_results(groups)
        run_trials(groups, slots, folder.cancel_path.exists)
        return write_report(folder, select=select, evaluation=evaluation, plugin=plugin)


def _changed(trial: Trial, given: dict[str, Any], plugin: str) -> ConfigDict:
    """A new dictionary takes the place of a row's own. Rows that cut words up go without."""
    # A new metric may name an option that the run does not have.
    config = merge(plugins.declared_options(plugin) | flatten(settled(trial.config, trial.run)))
    asked = {key for key in _NO_DICTIONARY if given.get(key)}
    if asked and config.data.units != "words":
        return resolve(config, given, _NO_DICTIONARY)
    return resolve(config, _NO_DICTIONARY if asked else {}, given)


def _check_held_out(trial: Trial, given: dict[str, Any], overwrite: bool) -> None:
    read = load_held_out_again(trial.config, trial.run)
    splits = {key: split.identity() for key, split in read.items()}
    if not splits:
        raise InputError("these runs have no dev or test data; give a test set")
    task_of(trial.config).scoring_notices(read)  # refuses a tokenizer that is not installed
    keys = {x: "data.tests" if x.startswith(TEST_PREFIX) else f"data.{x}" for x in splits}
    check_data(trial.run, {name: x for name, x in splits.items() if keys[name] not in given})
    earlier = {} if overwrite else trial.run.result(trial.evaluation) or {}
    for key, split in splits.items():
        if earlier.get(key) and earlier[key]["data"]["sha256"] != split.sha256:
            raise InputError(f"{trial.evaluation} holds scores on other {key} data; give a name")


def _check_options(
    jobs: int | None, together: int = 1, executor: str = "local", wait: bool = True
) -> None:
    for name, value in ("jobs", jobs), ("together", together):
        if value is not None and value < 1:
            raise InputError(f"{name} must be at least 1, not {value}")
    if executor not in ("local", "slurm"):
        raise InputError(f"the executor must be local or slurm, not {executor!r}")
    if executor == "local" and not wait:
        raise InputError("only the slurm executor can leave its trials running")
    if executor == "slurm":
        if hosts.count() > 1:
            raise InputError("one process submits to Slurm; slurm.nodes spreads a trial over hosts")
        slurm.check_available()


@contextlib.contextmanager
def _taking(folder: SweepFolder, alongside_slurm: bool = False) -> Iterator[Collection[str]]:
    """Locks the sweep, and yields the names of its trials that Slurm still has."""
    with exclusive(folder.path):
        queued = Queue(folder).live()
        if queued and folder.cancel_path.exists():
            raise InputError(f"the cancelled Slurm jobs of {folder.path} are still saving; wait")
        if queued and not alongside_slurm:
            raise InputError(f"Slurm still has jobs of {folder.path}; wait, or cancel the sweep")
        folder.cancel_path.unlink(missing_ok=True)
        yield queued


def _check_unchanged(folder: SweepFolder, plan: Plan, queued: Collection[str]) -> None:
    """A job keeps the settings that it was submitted with."""
    new = {row.name: row.config for row in plan.rows}
    for row in folder.plan().rows if queued else ():
        changed = [key for key, value in new[row.name].items() if row.config.get(key) != value]
        if changed and any(trial_name(row, seed) in queued for seed in row.seeds):
            raise InputError(
                f"Slurm has jobs of {row.name} with another {', '.join(changed)}; "
                "wait, or cancel the sweep"
            )


def _forget_results(groups: Sequence[Sequence[Trial]]) -> None:
    """All at the start, so that an interrupted sweep never reports old and new scores together.
    Refuses if another command is at work in one of the trials."""
    for trial in itertools.chain(*groups):
        if hosts.on_first(trial.run.path.exists):
            with exclusive(trial.run.path):
                hosts.on_first(functools.partial(trial.run.clear_result, trial.evaluation))


def _in_turn(folder: SweepFolder, groups: Sequence[Sequence[Trial]]) -> None:
    """Hosts that are joined already train each trial together, in this process."""
    for group in groups:
        if hosts.on_first(folder.cancel_path.exists):
            raise signals.Stopped
        perform(group)
        for trial in group if hosts.is_first() else ():
            log.info("%s", outcomes.describe(trial, trial.run.path))


def _slots(groups: Sequence[Sequence[Trial]], jobs: int | None) -> list[Slot]:
    if not groups:
        return []
    devices = max(0 if x.evaluation or x.reuses else x.config.train.devices for x, *_ in groups)
    return find_slots(min(len(groups), jobs or len(groups)), devices, share=bool(jobs))
