"""Removing and renaming a sweep's rows. Each edit is all or nothing, and none deletes a file."""

import collections
import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from jaxmt.config.settings import PATHS
from jaxmt.runtime import hosts, signals
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import exclusive, in_use
from jaxmt.store.ownership.claims import check_sweep, check_trials
from jaxmt.store.provenance import FREE_KEYS, Provenance
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import (
    Edit,
    Layout,
    Plan,
    Row,
    SearchStatus,
    SweepFolder,
    check_row_name,
    free_places,
)
from jaxmt.sweeps.slurm import Queue
from jaxmt.sweeps.trials import Corpora, Trial, member_paths, resolved
from jaxmt.tasks.splits import needs_download

# New names by old ones. A name is that of a row, or of a group with all of its grid points.
Renames = Mapping[str, str]

_SEARCH_TRIAL = re.compile(r".+/search-[1-9][0-9]*")


@contextlib.contextmanager
def locked_sweep(folder: SweepFolder, alongside_slurm: bool = False) -> Iterator[Collection[str]]:
    """Lock the sweep for the block, and yield the names of its trials in Slurm's queue.

    A sweep with such trials is refused unless `alongside_slurm` is set. An interrupted rename or
    removal is completed first, and an earlier request to cancel is cleared.
    """
    hosts.on_first(lambda: check_sweep(folder.path))
    with exclusive(folder.path):
        hosts.on_first(folder.finish_edit)
        queued = Queue(folder).live()
        if queued and folder.cancel_path.exists():
            raise InputError(f"the cancelled Slurm jobs of {folder.path} are still saving; wait")
        if queued and not alongside_slurm:
            raise InputError(f"Slurm still has jobs of {folder.path}; wait, or cancel the sweep")
        folder.cancel_path.unlink(missing_ok=True)
        yield queued


def remove(folder: SweepFolder, names: Sequence[str]) -> list[Path]:
    """Take rows, groups or single trials (ROW/seed-N) out of the sweep. Their folders move into
    .removed/, and the new paths are returned. The name ROW/search-N instead marks an unfinished
    search trial as given up, so that tuning can go on without it."""
    folder.plan()  # This refuses a folder that is no sweep, before a lock is left in it.
    with locked_sweep(folder):
        plan, leaving, named = folder.plan(), set[tuple[str, int]](), [x.rstrip("/") for x in names]
        strays = [name for name in named if _is_stray_trial(folder, plan, name)]
        for name in named:
            if name in strays:
                _check_idle([RunFolder(folder.path / name)])
            elif _SEARCH_TRIAL.fullmatch(name):
                plan = _with_search_trial_given_up(plan, name)
            else:
                leaving.update(_rows_and_seeds(plan, name))

        staying, removed = [], []
        for row in plan.rows:
            seeds = [seed for seed in row.seeds if (row.name, seed) not in leaving]
            for member, seed in itertools.product(row.reuses, seeds):
                if (member, seed) in leaving:
                    raise InputError(f"the row {row.name} reuses {member}; remove that row too")
            if seeds != row.seeds:
                _check_idle(folder.runs(row))
            if seeds:
                staying.append(dataclasses.replace(row, seeds=seeds))
                removed += [row.trial_name(seed) for seed in row.seeds if seed not in seeds]
            else:
                removed.append(row.name)
        if not staying:
            raise InputError(f"that would leave no row; delete {folder.path} instead")

        removed += [name for name in strays if name.partition("/")[0] not in removed]
        present = [name for name in sorted(removed) if os.path.lexists(folder.path / name)]
        moves = free_places({folder.path / name: folder.removed_path / name for name in present})
        with signals.deferred():
            folder.write_plan(dataclasses.replace(plan, rows=staying), Edit(removed), moves)
        return list(moves.values())


def _is_stray_trial(folder: SweepFolder, plan: Plan, name: str) -> bool:
    """Return True if `name` is that of a trial's folder which the plan does not list, as when it
    was copied in by hand."""
    if not re.fullmatch(r"[^./][^/]*/(seed|search)-[0-9]+", name):
        return False
    is_planned = any(name in row.trial_names() for row in plan.rows)
    return not is_planned and RunFolder(folder.path / name).exists()


def _with_search_trial_given_up(plan: Plan, name: str) -> Plan:
    """Return the plan with the search trial ROW/search-N ended. It still uses up its share of the
    budget."""
    row_name, _, number = name.rpartition("/search-")
    row, index = _rows_named(plan, row_name)[0], int(number) - 1
    if row.name != row_name or index >= len(row.search) or row.search[index].has_ended:
        raise InputError(
            f"{name} is no search trial that has yet to end; `jaxmt sweep status` lists the trials"
        )
    search = list(row.search)
    search[index] = dataclasses.replace(
        search[index], status=SearchStatus.REFUSED, reason="given up"
    )
    rows = [dataclasses.replace(row, search=search) if old is row else old for old in plan.rows]
    return dataclasses.replace(plan, rows=rows)


def _rows_and_seeds(plan: Plan, name: str) -> list[tuple[str, int]]:
    """Return (row name, seed) for each trial that `name` covers. It names a row, a group (all grid
    points of one row) or ROW/seed-N."""
    one_seed = re.fullmatch(r"(.+)/seed-([0-9]+)", name)
    rows = _rows_named(plan, one_seed[1] if one_seed else name)
    trials = [(row.name, seed) for row in rows for seed in row.seeds]
    if one_seed:
        trials = [(row_name, seed) for row_name, seed in trials if seed == int(one_seed[2])]
    if not trials:
        raise InputError(f"the sweep has no trial {name}; `jaxmt sweep status` lists the trials")
    return trials


def _rows_named(plan: Plan, name: str) -> list[Row]:
    """Return the row of that name or, if there is none, all grid points or bilingual models that
    the name stands for."""
    rows = [row for row in plan.rows if row.name == name]
    if not (rows := rows or [row for row in plan.rows if name in row.aliases]):
        known = ", ".join(row.name for row in plan.rows)
        raise InputError(f"{name} is not a row; there are {known}")
    return rows


def rename(folder: SweepFolder, old: str, new: str) -> None:
    """Rename a row or a group. The sweep remembers it, so the config may keep the old name."""
    folder.plan()  # This refuses a folder that is no sweep, before a lock is left in it.
    check_row_name(new)
    with locked_sweep(folder):
        plan, old = folder.plan(), old.rstrip("/")
        for row in _rows_named(plan, old):
            if row.part_of not in ("", old):
                raise InputError(f"{old} belongs to the row {row.part_of}; rename that as a whole")
        if new.casefold() in {name.casefold() for name in plan.defined if name != old}:
            raise InputError(
                f"{folder.path} already has {new}, which stands for another row of its config "
                "file even while that row has no runs; choose another name"
            )
        in_config = next((first for first, now in plan.renamed.items() if now == old), old)
        # A row that has left the sweep gives up its claim to the new name.
        renamed = {first: now for first, now in plan.renamed.items() if now != new}
        renamed = {
            first: now for first, now in (renamed | {in_config: new}).items() if first != now
        }
        store_plan(folder, dataclasses.replace(plan, renamed=renamed), renames={old: new})


def store_plan(
    folder: SweepFolder,
    plan: Plan,
    *,
    renames: Renames | None = None,
    choices: Mapping[str, str | Layout] | None = None,
    afresh: Iterable[Trial] = (),
) -> dict[Path, Path]:
    """Store the plan of a sweep that this process has locked, and all that goes with it, in one
    edit. Return the new place of each folder that was moved.

    `plan` has the rows under their present names, and `renames` is applied to it and to their
    folders. `choices` are options of the report to remember. The folders of the trials that start
    `afresh` are set aside: a damaged one as seed-N.damaged, and any other in .removed/.
    """
    renames = renames or {}
    new_plan = with_renames(plan, renames)
    pairs = list(zip(plan.rows, new_plan.rows, strict=True))
    new_names = {old.name: new.name for old, new in pairs if old.name != new.name}
    for old, new in pairs:
        if old.name in new_names:
            _check_can_rename(folder, plan, old, new)

    set_aside = {trial.name: trial for trial in afresh}
    moves = free_places(
        {
            x.run.path: folder.path / f"{name}.damaged" if x.damage else folder.removed_path / name
            for name, x in set_aside.items()
        }
    )
    for old_name, new_name in new_names.items():
        if os.path.lexists(folder.path / old_name):
            moves[folder.path / old_name] = folder.path / new_name

    new_files: dict[Path, object] = {}
    for old, new in pairs:
        for run in folder.runs(old) if old.reuses != new.reuses else ():
            if run.exists() and not run.damage():
                manifest = dataclasses.replace(
                    run.read_manifest(), reuses=member_paths(new.reuses, run)
                )
                new_files[run.path / "manifest.json"] = manifest.to_json()
    stored_choices = folder.stored_choices()
    new_choices = stored_choices.with_renames({**renames, **new_names})
    if (new_choices := msgspec.structs.replace(new_choices, **(choices or {}))) != stored_choices:
        new_files[folder.choices_path] = msgspec.to_builtins(new_choices)

    edit = Edit(removed=list(set_aside), renamed=new_names) if set_aside or new_names else None
    with signals.deferred():
        folder.write_plan(new_plan, edit, moves, new_files)
    return moves


def _check_can_rename(folder: SweepFolder, plan: Plan, old: Row, new: Row) -> None:
    """Refuse a new name that another row or folder has, in any letter case, or a row in use."""
    check_row_name(new.name)
    source, target = folder.path / old.name, folder.path / new.name
    other_names = {row.name.casefold() for row in plan.rows if row is not old}
    is_occupied = os.path.lexists(source) and os.path.lexists(target)
    if is_occupied and source.exists() and target.exists():
        is_occupied = not source.samefile(target)  # The names may differ only in letter case.
    if is_occupied or new.name.casefold() in other_names:
        raise InputError(f"{folder.path} already has {new.name}; choose another name")
    check_trials(folder.path, (run.path for run in folder.runs(new)))
    _check_idle(folder.runs(old))


def _check_idle(runs: Iterable[RunFolder]) -> None:
    """Refuse runs in which another command, such as `jaxmt train`, is at work."""
    for run in runs:
        if in_use(run.path):
            raise InputError(f"another jaxmt command is writing to {run.path}; wait until it ends")


def with_renames(plan: Plan, renames: Renames) -> Plan:
    """Return the plan with its rows, groups and baseline under their new names."""
    if not renames:
        return plan
    renames = {
        row.group: renames[row.part_of] + row.group.removeprefix(row.part_of)
        for row in plan.rows
        if row.part_of in renames
    } | dict(renames)
    names = {row.name: _new_row_name(row, renames) for row in plan.rows}
    rows = [
        dataclasses.replace(
            row,
            name=names[row.name],
            group=renames.get(row.group, row.group),
            part_of=renames.get(row.part_of, row.part_of),
            reuses=[names[member] for member in row.reuses],
        )
        for row in plan.rows
    ]
    baseline = renames.get(plan.baseline) or names.get(plan.baseline, plan.baseline)
    defined = [renames.get(name, name) for name in plan.defined]
    return dataclasses.replace(plan, rows=rows, baseline=baseline, defined=defined)


def _new_row_name(row: Row, renames: Renames) -> str:
    """Return the row's name after `renames`, which maps old names to new ones. Renaming a group
    changes the start of its rows' names: with {"a": "b"}, "a,radius=3" becomes "b,radius=3"."""
    if row.name in renames or row.group not in renames or not row.name.startswith(row.group):
        return renames.get(row.name, row.name)
    return renames[row.group] + row.name.removeprefix(row.group)


def reversed_renames(renames: Renames) -> dict[str, str]:
    return {new: old for old, new in renames.items()}


def renames_in_config(folder: SweepFolder, wanted: Plan, plugin: str) -> dict[str, str]:
    """Detect rows that the user has renamed in the config file, and return {old name: new name}.

    A stored row counts as renamed if `wanted` lacks it but has a new row with the same settings.
    Its input files may have moved, if their content is the same. The names are those of groups,
    without grid values.
    """
    if not folder.exists() or (stored := folder.plan()).name != wanted.name:
        return {}
    stored_groups = {row.group for row in stored.rows}
    gone = stored_groups - {row.group for row in wanted.rows} - set(wanted.defined)
    corpora = Corpora()

    def identity(row: Row) -> Hashable:
        # A free setting may change in the same command, unless it is what sets the row apart.
        ignored = {*wanted.tuning.ranges, *FREE_KEYS.difference(row.overrides, row.grid)}
        settings = Provenance.planned(row.config).portable().row_key(ignored)
        return settings, tuple(row.grid), len(row.reuses) > 1

    def has_same_files(old: Row, new: Row) -> bool:
        if all(old.config[key] == new.config[key] for key in (*PATHS, "model.pretrained")):
            return True
        run = next((run for run in folder.runs(old) if run.has_begun()), None)
        if run and not needs_download(new.config):
            with contextlib.suppress(InputError):  # If it matters, scheduling will say so.
                return not corpora.changed_inputs(resolved(new.config, plugin), run)
        return False

    gone_rows = collections.defaultdict(list)  # by identity
    for row in stored.rows:
        if row.group in gone:
            gone_rows[identity(row)].append(row)
    renames: dict[str, str] = {}
    for row in wanted.rows if gone else ():
        if row.group not in stored_groups and row.group not in renames.values():
            free = (old for old in gone_rows[identity(row)] if old.group not in renames)
            if old := next((old for old in free if has_same_files(old, row)), None):
                renames[old.group] = row.group
    return renames
