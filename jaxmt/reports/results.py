"""All that a report is made from, read from a sweep's folder."""

import collections
import contextlib
import dataclasses
import math
from typing import Any

from jaxmt.config.settings import LENGTH_KEYS, PATHS, matching
from jaxmt.runtime.errors import InputError
from jaxmt.store import migrate
from jaxmt.store.run_folder import FREE_KEYS, RunFolder
from jaxmt.store.sweep_folder import Plan, Row, SweepFolder

# Of the settings in which a finished run can come to differ from its row.
_MAY_CHANGE = [x for x in (*LENGTH_KEYS, *matching("decode.*")) if x not in (*FREE_KEYS, *PATHS)]


@dataclasses.dataclass
class Seed:
    """One trial. It is pending if it has neither a result nor a failure."""

    seed: int
    result: dict[str, Any] | None = None  # only one with scores
    failure: dict[str, Any] | None = None  # beside a result, it is of the work to replace that
    manifest: dict[str, Any] = dataclasses.field(default_factory=dict)
    metrics: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # Either its folder or, by split, what was stored of its sentences without their text.
    run: RunFolder | None = None
    counted: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class RowResults:
    row: Row  # with the settings that its results were made with
    seeds: list[Seed]
    tuning: dict[str, Any]  # its sweep's
    search_failures: list[str] = dataclasses.field(default_factory=list)
    # If its results are about to be replaced: the settings asked for, which may be none.
    awaited: dict[str, Any] | None = None
    held_back: list[int] = dataclasses.field(default_factory=list)  # seeds with unlike results

    @property
    def done(self) -> list[Seed]:
        return [seed for seed in self.seeds if seed.result]


@dataclasses.dataclass
class Results:
    plan: Plan  # without its rows
    rows: list[RowResults]
    evaluation: str = ""
    choices: dict[str, Any] = dataclasses.field(default_factory=dict)


def read_sweep(folder: SweepFolder, evaluation: str = "") -> Results:
    plan = folder.plan()
    rows = [_read_row(folder, row, plan, evaluation) for row in plan.rows]
    ended = [seed for row in rows for seed in row.seeds if seed.result or seed.failure]
    if evaluation and not any(x.run and x.run.result(evaluation) for x in ended):
        raise InputError(f"{folder.path} has no evaluation named {evaluation}")
    # A later evaluation may have another metric than training had.
    scored = next((x.result for x in ended if x.result and evaluation), {})
    if metric := scored.get("decode", {}).get("metric"):
        for own in rows:
            own.row = dataclasses.replace(
                own.row, config=own.row.config | {"decode.metric": metric}
            )
    return Results(dataclasses.replace(plan, rows=[]), rows, evaluation, folder.choices())


def _read_row(folder: SweepFolder, row: Row, plan: Plan, evaluation: str) -> RowResults:
    """Old and new results are never averaged. The row has those that were asked for or, until there
    is one, the earlier ones."""
    seeds, kinds = [], collections.defaultdict(list)
    for number in row.seeds:
        run = folder.run(row, number)
        try:
            seed, earlier = _read_seed(run, number, row, evaluation)
        except InputError as error:
            reason = str(error).replace(f"{run.path}/", "its ")
            seed, earlier = Seed(number, failure={"status": "failed", "reason": reason}), None
        seeds.append(seed)
        if seed.result:
            kinds[earlier].append(seed)
    shown = None if None in kinds or not kinds else max(kinds, key=lambda x: len(kinds[x]))
    unlike = [seed for kind, own in kinds.items() if kind != shown for seed in own]
    for seed in unlike:
        seed.result = None
    awaited = None if shown is None else {key: row.config[key] for key, _ in shown}
    unended = (number for number, trial in enumerate(row.search, 1) if "status" not in trial)
    tried = {number: folder.search_run(row, number).result() or {} for number in unended}
    crashes = [f"{n}: {x['reason']}" for n, x in tried.items() if x.get("status") == "failed"]
    row = dataclasses.replace(row, config=row.config | dict(shown or ()))
    return RowResults(row, seeds, plan.tuning, crashes, awaited, [seed.seed for seed in unlike])


def _read_seed(run: RunFolder, number: int, row: Row, evaluation: str) -> tuple[Seed, tuple | None]:
    """Also, if its result is outdated, the settings in which that differs from the row."""
    seed, trained = Seed(number, run=run, metrics=run.metrics()), run.finished()
    if not trained and (damage := run.damage()):
        raise InputError(damage)
    outcome = run.outcome(row.config, evaluation if trained else "")
    if outcome and outcome["status"] != "done":
        seed.failure = {key: outcome[key] for key in ("status", "reason")}
    if not trained or not (result := run.finished(evaluation) if evaluation else trained):
        return seed, None
    seed.result, seed.manifest = migrate.result(result, row.config), run.manifest()
    seed.metrics = [line for line in seed.metrics if line["step"] <= trained.get("steps", math.inf)]
    stored = row.config
    with contextlib.suppress(InputError):  # the scores can do without config.json
        stored = row.config | run.settings_as_written()
    earlier = tuple((key, stored[key]) for key in _MAY_CHANGE if stored[key] != row.config[key])
    members = (RunFolder(run.path.parents[1] / name / run.path.name) for name in row.reuses)
    steps = [(member.result() or {}).get("steps") for member in members]
    has_moved = trained.get("members", steps) != steps and None not in steps
    return seed, earlier if earlier or has_moved or outcome != result else None
