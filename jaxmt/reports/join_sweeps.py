"""Several sweeps' results as one table."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from jaxmt.config.active_settings import effective
from jaxmt.config.settings import portable
from jaxmt.reports.results import Results, RowResults, Seed
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import FREE_KEYS
from jaxmt.tasks.task import check_one_table


def join(parts: Sequence[tuple[str, Results]]) -> Results:
    """Each part comes with a label. Rows with one name, the same settings and the same data pool
    their seeds. A later row that has only the name in common gets its part's label before it."""
    check_one_table([own.row.config for _, results in parts for own in results.rows])
    if len({results.evaluation for _, results in parts}) > 1:
        raise InputError("these results are of different evaluations; give one --evaluation")
    rows: dict[str, RowResults] = {}
    for label, results in parts:
        names: dict[str, str] = {}
        for own in results.rows:
            name = own.row.name
            others = (f"{label}{f'-{n}' if n > 1 else ''}/{name}" for n in itertools.count(1))
            candidates = itertools.chain([name], others)
            names[name] = next(x for x in candidates if x not in rows or _can_pool(rows[x], own))
        for own in (_renamed(own, names) for own in results.rows):
            rows[own.row.name] = _pooled(rows.get(own.row.name), own)
    first, plans = parts[0][1], [results.plan for _, results in parts]
    name = " + ".join(dict.fromkeys(plan.name for plan in plans))
    cited = next((plan for plan in plans if plan.published_label), first.plan)
    baseline = next((plan.baseline for plan in plans if plan.baseline), "")
    order = dict.fromkeys(name for plan in plans for name in plan.defined)
    plan = dataclasses.replace(cited, name=name, baseline=baseline, defined=list(order))
    # In the config's order, however its rows were shared out.
    places = {name: place for place, name in enumerate(order)}
    ranked = sorted(rows.values(), key=lambda own: places.get(own.row.group, len(places)))
    choices = {key: x for key, x in first.choices.items() if key != "layout"}  # it picks rows
    return Results(plan, ranked, first.evaluation, choices)


def _renamed(own: RowResults, names: Mapping[str, str]) -> RowResults:
    row, prefix = own.row, names[own.row.name].removesuffix(own.row.name)
    reuses = [names[member] for member in row.reuses]
    row = dataclasses.replace(row, name=names[row.name], group=prefix + row.group, reuses=reuses)
    return dataclasses.replace(own, row=row)


def _can_pool(ours: RowResults, theirs: RowResults) -> bool:
    """A row that has no result yet gives way to any."""

    def identity(own: RowResults) -> tuple:
        settings = {k: v for k, v in portable(effective(own.row.config)).items() if k not in _FREE}
        seed = own.done[0]
        data = {split: facts["sha256"] for split, facts in seed.manifest["data"].items()}
        scored = (seed.result or {})["test"].get("data", {}).get("sha256")
        return settings, data, scored, seed.manifest.get("files"), own.row.reuses

    return not (ours.done and theirs.done) or identity(ours) == identity(theirs)


_FREE = {*FREE_KEYS, "data.train", "data.dev", "data.test"}  # data is compared by content


def _pooled(ours: RowResults | None, theirs: RowResults) -> RowResults:
    """A seed counts once, as the first part that has finished it gives it."""
    if ours is None or theirs.done and not ours.done:
        ours, theirs = theirs, ours or theirs
    if not theirs.done:
        return ours
    seeds: dict[int, Seed] = {}
    for seed in sorted([*ours.seeds, *theirs.seeds], key=lambda x: (not x.result, not x.failure)):
        seeds.setdefault(seed.seed, seed)
    row = dataclasses.replace(ours.row, seeds=sorted(seeds))
    return dataclasses.replace(ours, row=row, seeds=[seeds[number] for number in row.seeds])
