"""Rows under other names: those that `sweep rename` gave, and those that a config has changed."""

import dataclasses
from collections.abc import Mapping, Sequence

from jaxmt.config.active_settings import effective
from jaxmt.store.sweep_folder import Plan, Row

Renames = Mapping[str, str]  # new names by old, of a row or of its group with every grid point


def new_name(row: Row, renames: Renames) -> str:
    if row.name in renames or row.group not in renames or not row.name.startswith(row.group):
        return renames.get(row.name, row.name)
    return renames[row.group] + row.name.removeprefix(row.group)


def renamed(plan: Plan, renames: Renames) -> Plan:
    names = {row.name: new_name(row, renames) for row in plan.rows}
    rows = [
        dataclasses.replace(
            row,
            name=names[row.name],
            group=renames.get(row.group, row.group),
            reuses=[names[member] for member in row.reuses],
        )
        for row in plan.rows
    ]
    baseline = renames.get(plan.baseline) or names.get(plan.baseline, plan.baseline)
    defined = [renames.get(name, name) for name in plan.defined]
    return dataclasses.replace(plan, rows=rows, baseline=baseline, defined=defined)


def in_force(renames: Renames, defined: Sequence[str]) -> dict[str, str]:
    """Without those that the config has since made itself."""
    return {old: new for old, new in renames.items() if new not in defined or new in renames}


def changed_in_config(stored: Plan, wanted: Plan) -> dict[str, str]:
    """The groups that have left the config, and that it has with the same settings anew."""
    if stored.name != wanted.name:
        return {}
    known, asked = ({row.group for row in plan.rows} for plan in (stored, wanted))
    gone = known - asked - set(wanted.defined)
    tuned = wanted.tuning.get("ranges", {})

    def identity(row: Row) -> tuple:
        own = sorted(x for x in effective(row.config).items() if x[0] not in tuned)
        return tuple(own), tuple(row.grid), len(row.reuses) > 1

    old = {identity(row): row.group for row in stored.rows if row.group in gone}
    found: dict[str, str] = {}
    for row in wanted.rows if old else ():
        is_new = row.group not in known and row.group not in found.values()
        if is_new and (group := old.get(identity(row))):
            found.setdefault(group, row.group)
    return found
