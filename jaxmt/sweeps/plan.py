"""From a config file and a command's options to a sweep's plan: its rows and their settings."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from jaxmt.config.active_settings import warn_of_idle
from jaxmt.config.config_files import ConfigSource, Experiment, load_experiment
from jaxmt.config.merging import (
    Flat,
    Settings,
    convert,
    convert_all,
    flatten,
    is_option,
    merge_unresolved,
)
from jaxmt.config.schema import Config
from jaxmt.reports.selection import unfair_selection
from jaxmt.runtime.errors import InputError
from jaxmt.store import migrate
from jaxmt.store.sweep_folder import Plan, Row, SweepFolder, check_row_name
from jaxmt.sweeps import again, tune
from jaxmt.sweeps.edit import reversed_renames, with_renames
from jaxmt.sweeps.grid import Grid, automatic_scope, expand
from jaxmt.sweeps.trials import Corpora, forget_resolved, resolved
from jaxmt.tasks import automatic
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.splits import needs_download
from jaxmt.training.new_run import check_parent_exists


class Planned(NamedTuple):
    plan: Plan  # has only the rows that the command asks for
    settings: Config  # what the rows start from, with the sweep's own and Slurm's settings


def make_plan(
    source: ConfigSource,
    overrides: Settings,
    seeds: Sequence[int] | str | None,
    only: str,
    grid: Grid,
    folder: SweepFolder | None = None,
    select: str | None = None,
) -> Planned:
    """Return the rows that a sweep command asks for, and the settings that they start from.

    `only`, `grid` and `select` are the command's options of those names, and contradictions are
    refused. A sweep that is already in `folder` keeps its rows' names, its automatic values and its
    tuning. No data is read yet, so the plan still needs `with_choices_from_data`. If `source` names
    a stored sweep in place of a config, the rows are those of its table.
    """
    forget_resolved()
    given = flatten(overrides)
    if seeds is not None and "seed" in given:
        raise InputError("give either the seeds or the setting seed, not both")
    if seeds is not None or "seed" in given:
        given["sweep.seeds"] = given["seed"] if seeds is None else seeds
    if original := again.find_original(source):
        if grid or given.keys() & {"sweep.tune", "sweep.budget", "sweep.search_share"}:
            raise InputError(
                f"{original.folder.path} is trained again with the grid and the tuning that it "
                "had; to change them, give its config file as --config"
            )
        return _plan_again(original, given, only, folder, select)
    stored = folder.plan() if folder and folder.exists() else None
    # Once any trial has begun, every stored row keeps the values that were chosen for it.
    begun = stored if folder and stored and any(map(folder.has_begun, stored.rows)) else None
    first_format = begun.first_format if begun else migrate.FORMAT_VERSION

    has_own_data = bool(given.get("data.train") or "data.train" in grid)
    has_own_data &= migrate.has_variant_for_own_data(first_format)
    experiment = load_experiment(source, given.pop("plugin", ""), has_own_data)
    asked = merge_unresolved(experiment.config, given)
    if begun:
        experiment, asked, grid = _as_it_began(begun, experiment, asked, grid, given)
    flat = flatten(asked)
    config = merge_and_check(automatic.TableChoices([flat])(flat, {}).settings)
    if not config.sweep.seeds:
        raise InputError("a sweep needs at least one seed")

    # The rows are made under the config file's names, and get those of `sweep rename` at the end.
    defined = [row.name for row in experiment.rows] or ["default"]
    renames = _renames_in_force(stored, defined) if stored else {}
    original_names = reversed_renames(renames)
    stored_rows = with_renames(stored, original_names).rows if stored else []
    pattern = original_names.get(only, only)
    rows = expand(experiment, asked, grid, pattern, stored_rows, begun.rows if begun else ())

    _check_overrides(given, config, rows)
    _check_baseline(config, [*defined, *(row.name for row in rows), *original_names])
    if problem := unfair_selection(select, rows):
        raise InputError(problem)

    tuning = tune.parse_tuning(config)
    if folder and begun:
        tuning = tune.keep_stored_tuning(tuning, begun.tuning, folder)
    tune.check_ranges(tuning, rows if only == "*" else [], [*given, *grid], config.plugin)
    plan = Plan(
        name=experiment.name,
        baseline=config.sweep.baseline,
        published_label=experiment.published_label,
        rows=rows,
        published_settings=experiment.published_settings,
        defined=defined,
        renamed=renames,
        tuning=tune.with_metric(tuning, select, rows[0]),
        first_format=first_format,
    )
    plan = with_renames(plan, renames)
    _check_names(plan.rows)
    return Planned(plan, config)


def _plan_again(
    original: again.Original,
    given: Flat,
    only: str,
    folder: SweepFolder | None,
    select: str | None,
) -> Planned:
    """Return the plan that trains the table of a stored sweep again in `folder`, with the `given`
    overrides on top of every row."""
    plan = original.folder.plan()
    stored = folder.plan() if folder and folder.exists() else None
    rows = again.untrained_rows(plan, only)
    plugin = [*again.copied_plugins(original, rows), convert("plugin", given.get("plugin", ""))]
    options = {key: x for row in rows for key, x in row.config.items() if is_option(key)}
    config = merge_and_check(options | rows[0].config, given, {"plugin": plugin})
    if not config.sweep.seeds:
        raise InputError("a sweep needs at least one seed")
    rows = [again.with_changes(row, convert_all(given, options), config.plugin) for row in rows]

    _check_overrides(given, config, rows)
    _check_baseline(config, [name for row in plan.rows for name in row.aliases])
    if problem := unfair_selection(select, rows):
        raise InputError(problem)
    again.warn_of_changed_inputs(original, rows, config.plugin)
    tuning = plan.tuning
    if folder and stored and any(map(folder.has_begun, stored.rows)):
        tuning = tune.keep_stored_tuning(tuning, stored.tuning, folder)
    tune.check_ranges(tuning, [], given, config.plugin)
    # Rows may have been renamed in `folder` since an earlier command trained them there.
    renamed_here = stored.renamed if stored else {}
    renames = {plan.renamed.get(old, old): new for old, new in renamed_here.items()}
    plan = dataclasses.replace(
        plan,
        rows=rows,
        baseline=config.sweep.baseline or plan.baseline,
        renamed=plan.renamed | renamed_here,
        tuning=tuning,
        first_format=stored.first_format if stored else migrate.FORMAT_VERSION,
    )
    return Planned(with_renames(plan, renames), config)


def _check_baseline(config: Config, known_names: Sequence[str]) -> None:
    """Refuse a sweep.baseline that is none of the rows' names."""
    if config.sweep.baseline and config.sweep.baseline not in known_names:
        listed = ", ".join(dict.fromkeys(known_names))
        raise InputError(f"sweep.baseline names no row; there are {listed}")


def _renames_in_force(stored: Plan, defined: Sequence[str]) -> dict[str, str]:
    """Return {config file's name: new name} for the rows that `sweep rename` has renamed. A rename
    lapses once the new name is among those `defined` in the config file."""
    renames = stored.renamed
    return {old: new for old, new in renames.items() if new not in defined or new in renames}


def _check_names(rows: Sequence[Row]) -> None:
    """Refuse a name that the grid or a rename has made unusable for a folder, or ambiguous."""
    seen = set()
    for row in rows:
        check_row_name(row.name)
        if row.name in seen:
            raise InputError(
                f"two rows would be named {row.name}, since `jaxmt sweep rename` gave one of them "
                "that name; rename it again"
            )
        seen.add(row.name)


def _check_overrides(given: Flat, config: Config, rows: Sequence[Row]) -> None:
    """Refuse a setting on the command line that a row contradicts, and warn of an unused option."""
    settings_of_rows = [row.config | {"plugin": config.plugin} for row in rows]
    warn_of_idle(filter(is_option, given), settings_of_rows)
    for row in rows:
        for key in given.keys() & {*row.overrides, *row.grid}:
            if row.config[key] != config[key]:
                raise InputError(
                    f"{key} is given, but the row {row.name} sets it; to vary it, use the grid"
                )
    if config.data.train and len({row.config["data.corpus"] for row in rows}) > 1:
        raise InputError(
            "data.train is given, but the rows differ in data.corpus, which it replaces; "
            "pick one corpus's rows with --only"
        )


def _as_it_began(
    plan: Plan, experiment: Experiment, asked: Config, grid: Grid, given: Iterable[str]
) -> tuple[Experiment, Config, Grid]:
    """Return the experiment, config and grid under the defaults that held when the stored `plan`
    was first run, so that upgrading jaxmt does not change a sweep. `given` has the keys that the
    command sets explicitly."""
    first_format, flat = plan.first_format, flatten(asked)
    stated = {*given, *(["sweep.seeds"] if experiment.states_seeds else [])}
    kept: dict[str, object] = {}
    for row in plan.rows:
        stored = row.config | {"sweep.seeds": tuple(row.seeds)}
        kept |= migrate.former_defaults(first_format, stored, flat, stated)
    overrides = {row.group: row.overrides for row in plan.rows}
    rows = [migrate.former_row(first_format, row, overrides) for row in experiment.rows]
    experiment = dataclasses.replace(experiment, rows=rows)
    return experiment, merge_unresolved(asked, kept), migrate.former_grid(first_format, grid)


def with_choices_from_data(
    plan: Plan, plugin: str, corpora: Corpora, download: bool = True
) -> Plan:
    """Return the plan with values for the automatic settings that follow from the data. Without
    `download`, the rows of a corpus that has yet to be fetched keep their placeholders."""
    chosen: dict[Hashable, object] = {}  # by `automatic_scope`

    def completed(row: Row) -> Row:
        if not row.unmeasured or (not download and needs_download(row.config)):
            return row
        stated = {**row.overrides, **row.grid}
        scopes = {key: automatic_scope(key, stated) for key in row.unmeasured}
        if open_keys := [key for key, scope in scopes.items() if scope not in chosen]:
            shared = {key: chosen[scope] for key, scope in scopes.items() if scope in chosen}
            # Bilingual models get the values that one model of all their pairs would.
            config = resolved(row.config | shared | {"data.only_pair": ""}, plugin)
            check_parent_exists(config.train.init_from)  # The choices may need its tokenizers.
            measured = convert_all(automatic.choose_from_data(config, open_keys, corpora.open))
            chosen.update({scopes[key]: value for key, value in measured.items()})
        values = {key: chosen[scope] for key, scope in scopes.items()}
        return dataclasses.replace(row, config=row.config | values, unmeasured=[])

    return dataclasses.replace(plan, rows=list(map(completed, plan.rows)))
