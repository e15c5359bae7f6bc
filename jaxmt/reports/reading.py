"""From the places that a user names to the results of a table: finding, filtering and joining."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from jaxmt.config.merging import Flat
from jaxmt.config.run_filter import RunFilter, Where
from jaxmt.reports import outside_systems
from jaxmt.reports.checked_rows import Results, RowResults, Seed, read_sweep
from jaxmt.reports.joining import Source, join, without_replaced_rows
from jaxmt.reports.results_file import read_results_file
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user
from jaxmt.store.finding import sweeps_within
from jaxmt.store.sweep_folder import Choices, SweepFolder
from jaxmt.tasks.opened import PathLike, PluginFiles
from jaxmt.tasks.task import check_one_table

log = logging.getLogger(__name__)


def read_results(
    workdir: PathLike | Sequence[PathLike],
    evaluation: str = "",
    plugin: PluginFiles = None,
    systems: Mapping[str, PathLike] | None = None,
    replace: bool = False,
    where: Where | None = None,
) -> tuple[Results, SweepFolder | None]:
    """Return the results of these sweeps, folders of sweeps and files, with rows for any new
    outside `systems`. Only the runs that pass the filter `where` are kept.

    Also return the sweep's folder, if the results are all those of a single sweep that was named.
    """
    run_filter = RunFilter.checked(where)
    places = [workdir] if isinstance(workdir, str | os.PathLike) else workdir
    if not (folders := [SweepFolder(place) for place in places]):
        raise InputError("give at least one sweep")
    sources, has_searched = [], False
    for folder in folders:
        if found := sweeps_within(folder):
            if replace:
                raise InputError(
                    f"the sweeps in {folder.path} have no order; to replace rows, name the earlier "
                    "results and then the retrained ones"
                )
            prefix = f"{_distinct_name(folder, folders)}/" if len(folders) > 1 else ""
            sources += _read_found({prefix + x: found[x] for x in found}, evaluation, plugin)
            has_searched = True
        else:
            results = _read(folder, _distinct_name(folder, folders), evaluation, plugin)
            sources.append(Source(folder.path.name.partition(".")[0] or folder.path.name, results))
    if replace:
        if len(sources) < 2:
            raise InputError(
                "to replace rows, give the earlier results and then the retrained ones"
            )
        sources = without_replaced_rows(sources)
    is_one_sweep = len(sources) == 1 and not (has_searched or folder.path.is_file())
    if run_filter:
        sources = _filtered(sources, run_filter)

    # The sweeps that a user has named must share a table, but those that were found need not.
    groups = _grouped_into_tables(sources) if has_searched else [sources]
    results, *others = (_as_one_table(group, run_filter) for group in groups)
    if systems:
        paths = {name: expand_user(path) for name, path in systems.items()}
        results = outside_systems.with_new_systems(results, paths, plugin)
    results = dataclasses.replace(results, other_tables=others)
    return results, folder if is_one_sweep and not run_filter else None


def _distinct_name(folder: SweepFolder, folders: Sequence[SweepFolder]) -> str:
    """Return the fewest last parts of a path that tell it from the others that were given."""
    parts = Path(os.path.abspath(folder.path)).parts
    others = {Path(os.path.abspath(other.path)).parts for other in folders} - {parts}
    ends = (parts[-count:] for count in range(1, len(parts)))
    return "/".join(next((x for x in ends if all(y[-len(x) :] != x for y in others)), parts[1:]))


def _read(place: SweepFolder, name: str, evaluation: str, plugin: PluginFiles) -> Results:
    """Read a sweep or a file of results, and note its `name` in each of its trials."""
    if place.path.is_file():
        results = read_results_file(place.path)
        if evaluation and evaluation != results.evaluation:
            raise InputError(f"{place.path} was not stored from the evaluation {evaluation}")
    else:
        results = read_sweep(place, evaluation)
        results = outside_systems.with_remembered_systems(results, place, plugin)
    rows = [
        dataclasses.replace(row, seeds=[dataclasses.replace(x, sweep=name) for x in row.seeds])
        for row in results.rows
    ]
    return dataclasses.replace(results, rows=rows)


def _read_found(
    sweeps: Mapping[str, SweepFolder], evaluation: str, plugin: PluginFiles
) -> list[Source]:
    """Read the sweeps that were found in a folder. One that cannot be reported is left out with a
    warning, unless none can.

    The options that a sweep remembers for its own report are dropped. Otherwise one sweep's
    --select would hide the grid points of all.
    """
    sources, errors = [], {}
    for name, sweep in sweeps.items():
        try:
            results = _read(sweep, name, evaluation, plugin)
            sources.append(Source(name, dataclasses.replace(results, choices=Choices())))
        except InputError as error:
            errors[name] = error
    if not sources:
        raise next(iter(errors.values()))
    for name, problem in errors.items():
        log.warning("The sweep %s is left out: %s", name, problem)
    return sources


def _filtered(sources: Sequence[Source], run_filter: RunFilter) -> list[Source]:
    """Return the sources with only the runs that pass the filter, and without those that have none.
    An outside system has no settings, so it never passes."""

    def settings(row: RowResults, seed: Seed) -> Flat:
        return row.row.config | {"seed": seed.number}

    def narrowed(row: RowResults) -> RowResults:
        seeds = [seed for seed in row.seeds if run_filter.accepts(settings(row, seed))]
        numbers = [seed.number for seed in seeds]
        held_back = [number for number in row.held_back if number in numbers]
        planned = dataclasses.replace(row.row, seeds=numbers)
        return dataclasses.replace(row, row=planned, seeds=seeds, held_back=held_back)

    trained = [[row for row in x.results.rows if not row.is_outside] for x in sources]
    run_filter.check_matches(
        [settings(x, seed) for rows in trained for x in rows for seed in x.seeds]
    )
    kept = []
    for source, rows in zip(sources, trained, strict=True):
        if matching := [row for row in map(narrowed, rows) if row.seeds]:
            kept.append(Source(source.label, _with_rows(source.results, matching)))
    return kept


def _with_rows(results: Results, rows: list[RowResults]) -> Results:
    """Return the results with only these of their rows. The layout of the whole table is dropped,
    and so is a baseline that is not among them."""
    names = {name for row in rows for name in (row.name, row.row.group)}
    baseline = results.plan.baseline if results.plan.baseline in names else ""
    return dataclasses.replace(
        results,
        rows=rows,
        plan=dataclasses.replace(results.plan, baseline=baseline),
        choices=msgspec.structs.replace(results.choices, layout=None),
    )


def _grouped_into_tables(sources: Sequence[Source]) -> list[list[Source]]:
    """Return the groups of sources that can share a table, with the group of most rows first."""
    groups: list[list[Source]] = []
    for source in sources:
        if group := next((x for x in groups if _can_share_table(x[0], source)), None):
            group.append(source)
        else:
            groups.append([source])
    groups.sort(key=lambda group: -sum(len(source.results.rows) for source in group))
    if len(groups) > 1:
        tables = "; ".join(", ".join(source.label for source in group) for group in groups)
        log.warning(
            "The sweeps differ in their task or metric, so they make separate tables: %s", tables
        )
    return groups


def _can_share_table(*sources: Source) -> bool:
    """Return True if the sources have the same task and metric."""
    try:
        check_one_table([row.row.config for source in sources for row in source.results.rows[:1]])
    except InputError:
        return False
    return True


def _as_one_table(sources: Sequence[Source], run_filter: RunFilter) -> Results:
    """Return the joined sources, under a name that shows any filter."""
    results = join(sources) if len(sources) > 1 else sources[0].results
    name = f"{results.plan.name} where {run_filter}" if run_filter else results.plan.name
    return dataclasses.replace(results, plan=dataclasses.replace(results.plan, name=name))
