"""What a sweep has left to do. Everything is checked here, before any trial starts."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence

from ml_collections import ConfigDict

from jaxmt.config import plugins
from jaxmt.config.config_files import ConfigSource, load_experiment
from jaxmt.config.merging import Settings, flatten, is_option
from jaxmt.runs.run_folder import RunFolder
from jaxmt.runs.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps import reuse
from jaxmt.sweeps.grid import Grid, expand
from jaxmt.sweeps.merge_rows import merge_rows
from jaxmt.sweeps.trials import Trial, make_trials
from jaxmt.system import notices
from jaxmt.system.errors import InputError
from jaxmt.tasks.active_settings import warn_of_idle
from jaxmt.tasks.checks import resolve, settled
from jaxmt.tasks.dictionary import check_dictionary
from jaxmt.tasks.task import task_of, task_type
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training.preflight import has_work_left


class Corpora:
    """Each distinct corpus, opened once."""

    def __init__(self) -> None:
        self._opened: dict[tuple, TrainingData] = {}

    def of(self, config: ConfigDict) -> TrainingData:
        task = task_of(config)
        if (key := task.data_key()) not in self._opened:
            self._opened[key] = task.open_data()
        return self._opened[key]


def make_plan(
    source: ConfigSource,
    overrides: Settings,
    seeds: Sequence[int] | str | None,
    only: str,
    grid: Grid,
    folder: SweepFolder | None = None,
) -> tuple[Plan, ConfigDict]:
    """The plan, and the settings that its rows start from."""
    given = flatten(overrides)
    experiment = load_experiment(source, given.pop("plugin", ""))
    if seeds is not None and "seed" in given:
        raise InputError("give either the seeds or the setting seed, not both")
    if seeds is not None or "seed" in given:
        given["sweep.seeds"] = given["seed"] if seeds is None else seeds
    config = resolve(experiment.config, given)
    if not config.sweep.seeds:
        raise InputError("a sweep needs at least one seed")
    stored = folder.plan().rows if folder and folder.exists() else []
    if stored and "data.reading" not in given:  # so that later trials read what earlier ones did
        config = resolve(config, {"data.reading": stored[0].config["data.reading"]})
    rows = expand(experiment, config, grid, only, stored)
    plugged = [row.config | {"plugin": config.plugin} for row in rows]
    warn_of_idle(filter(is_option, given), plugged)
    for row in rows:
        for key in given.keys() & (row.overrides.keys() | row.grid.keys()):
            if row.config[key] != config[key]:
                raise InputError(
                    f"{key} is given, but the row {row.name} sets it; to vary it, use the grid"
                )
    if config.data.train and len({row.config["data.corpus"] for row in rows}) > 1:
        raise InputError(
            "data.train is given, but the rows differ in data.corpus, which it replaces; "
            "pick one corpus's rows with --only"
        )
    known = [row.name for row in experiment.rows] + [row.name for row in rows]
    if config.sweep.baseline and config.sweep.baseline not in known:
        raise InputError(
            f"sweep.baseline names no row; there are {', '.join(dict.fromkeys(known))}"
        )
    plan = Plan(
        experiment.name,
        config.sweep.baseline,
        experiment.published_label,
        rows,
        experiment.published_settings,
    )
    return plan, config


def schedule(
    folder: SweepFolder,
    wanted: Plan,
    retry: bool = False,
    corpora: Corpora | None = None,
    plugin: str = "",
) -> tuple[Plan, list[Trial]]:
    """The plan to store, which keeps every trial begun earlier, and the trials to run now."""
    if RunFolder(folder.path).exists():
        raise InputError(f"{folder.path} holds a single run; use a new folder for a sweep")
    rows, asked = merge_rows(folder, wanted.rows)
    nouns = sorted({task_type(row.config).noun for row in rows})
    if nouns[1:]:
        raise InputError(f"one table cannot hold both {nouns[0]} and {nouns[1]}")
    if len({row.config["decode.metric"] for row in rows}) > 1:
        raise InputError("one table has one decode.metric")
    corpora = corpora or Corpora()
    trials, warnings = [], []
    for row in (row for row in rows if row.reuses or row.name in asked):
        is_checked = False  # whether a trial with no folder has passed, which all such then would
        for trial in make_trials(folder, row, plugin):
            is_asked = trial.config.seed in asked.get(row.name, ())
            is_new = is_asked and not trial.run.path.exists()
            if is_new and is_checked:
                trials.append(trial)
                continue
            plugins.check(trial.config)
            if row.reuses:
                if not trial.run.exists():
                    check_dictionary(trial.config, functools.partial(corpora.of, trial.config))
                trials += [trial] * reuse.is_due(trial)
                continue
            data = corpora.of(config := settled(trial.config, trial.run))
            # A row's seeds share their settings: to lengthen the row is to lengthen them all.
            if has_work_left(trial.run, config, data, retry) and (
                is_asked or trial.run.changes(trial.config)
            ):
                trials.append(trial)
                is_checked |= is_new
                with contextlib.suppress(InputError):  # a damaged trial fails alone, and says why
                    warnings += data.check(config, trial.run).warnings
    notices.show(warnings)
    # Seed by seed: a whole table exists early, and later seeds find their programs compiled.
    trials.sort(key=lambda trial: trial.config.seed)
    return dataclasses.replace(wanted, rows=rows), trials
