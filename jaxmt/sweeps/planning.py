"""What a sweep has left to do. Everything is checked here, before any trial starts."""

import dataclasses
import functools
import json
from collections.abc import Sequence

from ml_collections import ConfigDict

from jaxmt.config.config_files import ConfigSource, load_experiment
from jaxmt.config.resolve import Settings, flatten, resolve
from jaxmt.errors import InputError
from jaxmt.runs.run_folder import RunFolder
from jaxmt.runs.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps import reuse
from jaxmt.sweeps.grid import Grid, expand
from jaxmt.sweeps.joining import join
from jaxmt.sweeps.trials import Trial, make_trial
from jaxmt.tasks.dictionary import check_dictionary
from jaxmt.tasks.opening import data_kind, open_data
from jaxmt.tasks.translation_data import TranslationData
from jaxmt.training.preflight import has_work_left


class Corpora:
    """Each distinct corpus, opened once."""

    def __init__(self) -> None:
        self._opened: dict[str, TranslationData] = {}

    def of(self, config: ConfigDict) -> TranslationData:
        model, kind = config.model, data_kind(config).__name__
        checked = model.output == "class", model.output == "pointer", model.encoder == "comparing"
        key = json.dumps([config.data.to_dict(), config.train.evaluate, kind, checked])
        if key not in self._opened:
            self._opened[key] = open_data(config)
        return self._opened[key]


def make_plan(
    source: ConfigSource,
    overrides: Settings,
    seeds: Sequence[int] | str | None,
    only: str,
    grid: Grid,
) -> tuple[Plan, ConfigDict]:
    """The plan, and the settings that its rows start from."""
    experiment = load_experiment(source)
    given = flatten(overrides)
    if seeds is not None and "seed" in given:
        raise InputError("give either the seeds or the setting seed, not both")
    if seeds is not None or "seed" in given:
        given["sweep.seeds"] = given["seed"] if seeds is None else seeds
    config = resolve(experiment.config, given)
    if not config.sweep.seeds:
        raise InputError("a sweep needs at least one seed")
    rows = expand(experiment, config, grid, only)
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
    rows, asked = join(folder, wanted.rows)
    if len({row.config["model.encoder"] == "none" for row in rows}) > 1:
        raise InputError("one table cannot hold both language models and translation models")
    if len({row.config["decode.metric"] for row in rows}) > 1:
        raise InputError("one table has one decode.metric")
    corpora = corpora or Corpora()
    trials = []
    for row in rows:
        for seed in row.seeds if row.reuses or row.name in asked else ():
            trial = make_trial(folder, row, seed, plugin)
            if row.reuses:
                if not trial.run.exists():
                    check_dictionary(trial.config, functools.partial(corpora.of, trial.config))
                trials += [trial] * reuse.is_due(trial)
            # A row's seeds share their settings: to lengthen the row is to lengthen them all.
            elif has_work_left(trial.run, trial.config, corpora.of(trial.config), retry) and (
                seed in asked[row.name] or trial.run.changes(trial.config)
            ):
                trials.append(trial)
    # Seed by seed: a whole table exists early, and later seeds find their programs compiled.
    trials.sort(key=lambda trial: trial.config.seed)
    return dataclasses.replace(wanted, rows=rows), trials
