"""What a sweep has left to do. Everything is checked here, before any trial starts."""

import dataclasses
from collections.abc import Container, Iterable, Sequence
from typing import Any

from jaxmt.config.active_settings import warn_of_idle
from jaxmt.config.config_files import ConfigSource, Experiment, load_experiment
from jaxmt.config.merging import Settings, flatten, is_option, merge_unresolved
from jaxmt.config.schema import Config
from jaxmt.reports.report import unfair_selection
from jaxmt.runtime.errors import InputError
from jaxmt.store import migrate
from jaxmt.store.ownership.claims import check_sweep, check_trials
from jaxmt.store.sweep_folder import Plan, Row, SweepFolder
from jaxmt.sweeps import row_names, search_space, tuning
from jaxmt.sweeps.grid import Grid, expand
from jaxmt.sweeps.merge_rows import merge_rows
from jaxmt.sweeps.trials import Trial, make_trials
from jaxmt.sweeps.work import Corpora, Work
from jaxmt.tasks.automatic import TableChoices
from jaxmt.tasks.checks import resolve
from jaxmt.tasks.task import check_one_table


def make_plan(
    source: ConfigSource,
    overrides: Settings,
    seeds: Sequence[int] | str | None,
    only: str,
    grid: Grid,
    folder: SweepFolder | None = None,
    select: str | None = None,
) -> tuple[Plan, Config]:
    """Return the plan, and the settings that its rows start from. No data is read yet, so the rows
    still need `automatic_rows.with_choices_from_data`."""
    given = flatten(overrides)
    earlier = folder.plan() if folder and folder.exists() else None
    # Once any trial has begun, every stored row keeps the values that were chosen for it.
    begun = earlier if folder and earlier and any(map(folder.has_begun, earlier.rows)) else None
    first_format = begun.first_format if begun else migrate.FORMAT_VERSION
    has_own_data = bool(given.get("data.train") or "data.train" in grid)
    has_own_data &= migrate.has_variant_for_own_data(first_format)
    experiment = load_experiment(source, given.pop("plugin", ""), has_own_data)
    if seeds is not None and "seed" in given:
        raise InputError("give either the seeds or the setting seed, not both")
    if seeds is not None or "seed" in given:
        given["sweep.seeds"] = given["seed"] if seeds is None else seeds
    asked = merge_unresolved(experiment.config, given)
    if begun:
        experiment, asked, grid = _as_it_began(begun, experiment, asked, grid, given)
    config = resolve(TableChoices([flatten(asked)])(flatten(asked), {}).settings)
    if not config.sweep.seeds:
        raise InputError("a sweep needs at least one seed")
    defined = [row.name for row in experiment.rows] or ["default"]
    renames = row_names.in_force(earlier.renamed, defined) if earlier else {}
    back = {new: old for old, new in renames.items()}
    stored = row_names.renamed(earlier, back).rows if earlier else []
    rows = expand(
        experiment, asked, grid, back.get(only, only), stored, begun.rows if begun else ()
    )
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
    known = [row.name for row in experiment.rows] + [row.name for row in rows] + list(back)
    if config.sweep.baseline and config.sweep.baseline not in known:
        raise InputError(
            f"sweep.baseline names no row; there are {', '.join(dict.fromkeys(known))}"
        )
    if problem := unfair_selection(select, rows):
        raise InputError(problem)
    tuned = search_space.parse(config)
    tuned = tuning.settle(tuned, earlier, folder) if folder else tuned
    if tuned:
        search_space.check(tuned, rows if only == "*" else [], [*given, *grid], config.plugin)
    plan = Plan(
        experiment.name,
        config.sweep.baseline,
        experiment.published_label,
        rows,
        experiment.published_settings,
        defined,
        renames,
        tuning.with_metric(tuned, select, rows[0]),
        first_format,
    )
    return row_names.renamed(plan, renames), config


def _as_it_began(
    plan: Plan, experiment: Experiment, asked: Config, grid: Grid, given: Iterable[str]
) -> tuple[Experiment, Config, Grid]:
    """Return a command's rows, config and grid with the meaning that they had when the sweep began,
    since defaults may have changed."""
    began, flat = plan.first_format, flatten(asked)
    stated = {*given, *(["sweep.seeds"] if experiment.states_seeds else [])}
    kept: dict[str, Any] = {}
    for row in plan.rows:
        stored = row.config | {"sweep.seeds": tuple(row.seeds)}
        kept |= migrate.former_defaults(began, stored, flat, stated)
    overrides = {row.group: row.overrides for row in plan.rows}
    rows = [migrate.former_row(began, row, overrides) for row in experiment.rows]
    experiment = dataclasses.replace(experiment, rows=rows)
    return experiment, merge_unresolved(asked, kept), migrate.former_grid(began, grid)


def schedule(
    folder: SweepFolder,
    wanted: Plan,
    retry: bool = False,
    corpora: Corpora | None = None,
    plugin: str = "",
    warns: bool = True,
) -> tuple[Plan, list[Trial]]:
    """The plan to store, which keeps every trial begun earlier, and the trials to run now."""
    check_sweep(folder.path)
    searched, searching = tuning.advance(folder, wanted, plugin)
    rows, asked = merge_rows(folder, searched)
    rows = _without_departed(folder, wanted, rows, asked)
    check_trials(folder.path, (run.path for row in rows for run in folder.runs(row)))
    check_one_table([row.config for row in rows])
    work, trials = Work(folder, corpora or Corpora(), retry), []
    for row in rows:
        if row.name in searching:
            trials += work.of_search(row, tuning.search_trials(folder, row, wanted, plugin))
        elif row.reuses:
            trials += work.of_reusing(make_trials(folder, row, plugin))
        elif row.name in asked:
            trials += work.of_seeds(row, make_trials(folder, row, plugin), asked[row.name])
    if warns and trials:
        work.warn()
    # Seed by seed: a whole table exists early, and later seeds find their programs compiled.
    trials.sort(key=lambda trial: trial.config.seed)
    return dataclasses.replace(wanted, rows=rows), trials


def _without_departed(
    folder: SweepFolder, wanted: Plan, rows: list[Row], asked: Container[str]
) -> list[Row]:
    """A row leaves the table once neither its config nor the disk has it."""
    if not folder.exists() or folder.plan().name != wanted.name:
        return rows

    def stays(row: Row) -> bool:
        return row.name in asked or row.group in wanted.defined or (folder.path / row.name).exists()

    needed = {name for row in rows if stays(row) for name in row.reuses}
    return [row for row in rows if stays(row) or row.name in needed]
