"""Taking rows out of a sweep, and renaming them. Neither deletes anything."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from jaxmt.runtime import files, signals
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import in_use
from jaxmt.store.mirror.local import supersede
from jaxmt.store.ownership.claims import check_trials
from jaxmt.store.sweep_folder import Plan, Row, SweepFolder
from jaxmt.sweeps import row_names, tuning
from jaxmt.sweeps.grid import check_name
from jaxmt.sweeps.taking import taking

_SEARCH = re.compile(r".+/search-[1-9][0-9]*")


def remove(folder: SweepFolder, names: Sequence[str]) -> list[Path]:
    """Each name is a row, a group or ROW/seed-N. Returns where their folders are now. ROW/search-N
    gives up a search trial that cannot end."""
    folder.plan()
    with taking(folder):
        plan, names = folder.plan(), [name.rstrip("/") for name in names]
        for name in (name for name in names if _SEARCH.fullmatch(name)):
            plan = _given_up(plan, name)
        leaving = {x for name in names if not _SEARCH.fullmatch(name) for x in _trials(plan, name)}
        rows = [
            dataclasses.replace(row, seeds=[x for x in row.seeds if (row.name, x) not in leaving])
            for row in plan.rows
        ]
        for row in rows:
            if needed := [x for x in row.reuses for seed in row.seeds if (x, seed) in leaving]:
                raise InputError(f"the row {row.name} reuses {needed[0]}; remove that row too")
        if not any(row.seeds for row in rows):
            raise InputError(f"that would leave no row; delete {folder.path} instead")
        emptied = {row.name for row in rows if not row.seeds}
        parts = {name if name in emptied else f"{name}/seed-{seed}" for name, seed in leaving}
        _check_idle(folder, [row for row in plan.rows if any(row.name == x for x, _ in leaving)])
        with signals.deferred():
            folder.write_plan(dataclasses.replace(plan, rows=[row for row in rows if row.seeds]))
            present = [part for part in sorted(parts) if (folder.path / part).exists()]
            _supersede(folder, present)
            return [files.move_aside(folder.path / x, folder.removed_path / x) for x in present]


def _supersede(folder: SweepFolder, parts: Sequence[str]) -> None:
    """Each part is a row's folder or a trial's."""
    for part in parts:
        for trial in [folder.path / part] if "/" in part else (folder.path / part).glob("se*-*"):
            supersede(trial)


def _given_up(plan: Plan, name: str) -> Plan:
    """It still counts against the budget."""
    row_name, _, number = name.rpartition("/search-")
    row, place = _rows(plan, row_name)[0], int(number) - 1
    if row.name != row_name or place >= len(row.search) or "status" in row.search[place]:
        raise InputError(f"{name} is no search trial that has yet to end")
    search = list(row.search)
    search[place] = search[place] | tuning.ended({"status": "refused", "reason": "given up"})
    rows = [dataclasses.replace(x, search=search) if x is row else x for x in plan.rows]
    return dataclasses.replace(plan, rows=rows)


def _trials(plan: Plan, name: str) -> list[tuple[str, int]]:
    found = re.fullmatch(r"(.+)/seed-([0-9]+)", name)
    rows = _rows(plan, found[1] if found else name)
    trials = [
        (x.name, seed) for x in rows for seed in x.seeds if not found or seed == int(found[2])
    ]
    if not trials:
        raise InputError(f"the sweep has no trial {name}")
    return trials


def _rows(plan: Plan, name: str) -> list[Row]:
    """The row of that name or, if there is none, the group's grid points."""
    named = [row for row in plan.rows if row.name == name]
    if not (rows := named or [row for row in plan.rows if row.group == name]):
        raise InputError(f"{name} is not a row; there are {', '.join(x.name for x in plan.rows)}")
    return rows


def rename(folder: SweepFolder, old: str, new: str) -> None:
    """The sweep remembers the change, so the config may keep the old name."""
    folder.plan()
    check_name(new)
    with taking(folder):
        plan = folder.plan()
        _rows(plan, old := old.rstrip("/"))
        first = next((x for x, later in plan.renamed.items() if later == old), old)
        known = {x: later for x, later in (plan.renamed | {first: new}).items() if x != later}
        move_rows(folder, dataclasses.replace(plan, renamed=known), {old: new})


def move_rows(folder: SweepFolder, plan: Plan, renames: row_names.Renames) -> None:
    """In a sweep that this process has taken. If it is cut short, it can be repeated."""
    changed = row_names.renamed(plan, renames)
    moves = [(a, b) for a, b in zip(plan.rows, changed.rows, strict=True) if a.name != b.name]
    staying = {row.name.lower() for row in plan.rows} - {old.name.lower() for old, _ in moves}
    for old, new in moves:
        source, target = folder.path / old.name, folder.path / new.name
        is_occupied = source.exists() and target.exists() and not source.samefile(target)
        if new.name.lower() in staying or is_occupied:
            raise InputError(f"{folder.path} already has {new.name}; choose another name")
    check_trials(folder.path, (run.path for _, new in moves for run in folder.runs(new)))
    _check_idle(folder, [old for old, _ in moves])
    with signals.deferred():
        _supersede(folder, [old.name for old, _ in moves])
        for old, new in moves:
            if (folder.path / old.name).exists():
                (folder.path / old.name).rename(folder.path / new.name)
        for row in (row for row in changed.rows if row.reuses):
            for run in (run for run in folder.runs(row) if run.exists() and not run.damage()):
                paths = [str(Path("..", "..", name, run.path.name)) for name in row.reuses]
                files.write_json(run.path / "manifest.json", run.manifest() | {"reuses": paths})
        folder.rename_choices({**renames, **{old.name: new.name for old, new in moves}})
        folder.write_plan(changed)


def _check_idle(folder: SweepFolder, rows: Sequence[Row]) -> None:
    for run in (run for row in rows for run in folder.runs(row) if in_use(run.path)):
        raise InputError(f"another jaxmt command is writing to {run.path}")
