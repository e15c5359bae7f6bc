"""Tuning every row on the same budget, before its seeds train with the winner."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

from jaxmt.config.active_settings import effective, has_effect
from jaxmt.config.settings import LENGTH_KEYS, PATHS, matching
from jaxmt.metrics.applications import dev_cost, dev_figure
from jaxmt.reports.report import NO_SELECTION, check_scored, eases_prediction
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import FREE_KEYS, RunFolder
from jaxmt.store.sweep_folder import Plan, Row, SweepFolder
from jaxmt.sweeps import search_space, studies
from jaxmt.sweeps.trials import Trial
from jaxmt.tasks.checks import resolve


def settle(wanted: dict[str, Any], stored: Plan | None, folder: SweepFolder) -> dict[str, Any]:
    """The tuning that a command goes by. Once anything has trained, that is the sweep's."""
    rows = stored.rows if stored else []
    if not (stored and (wanted or stored.tuning)) or not any(folder.has_begun(x) for x in rows):
        return wanted
    if not stored.tuning:
        raise InputError(f"{folder.path} has rows that were not tuned; tune in a new folder")
    if unlike := [key for key, value in wanted.items() if value != stored.tuning[key]]:
        was = stored.tuning[unlike[0]]
        if unlike[0] == "ranges":
            was = ", ".join("{}={low}:{high}:{scale}".format(k, **x) for k, x in was.items())
        raise InputError(
            f"every row gets the same search, and {folder.path} began with the {unlike[0]} {was}; "
            "use a new folder"
        )
    return stored.tuning


def with_metric(tuning: dict[str, Any], select: str | None, row: Row) -> dict[str, Any]:
    """Adds the dev score that picks winners, unless the sweep has one."""
    if not tuning or "metric" in tuning:
        return tuning
    metric = (select != NO_SELECTION and select) or row.config["train.best_metric"]
    check_scored(metric, row.config)
    sized = [key for key in tuning["ranges"] if eases_prediction(key, row.config)]
    if sized and metric == "perplexity":
        raise InputError(
            f"the smallest vocabulary has the lowest perplexity, so that cannot tune {sized[0]}; "
            "select by another score"
        )
    return tuning | {"metric": metric}


def advance(folder: SweepFolder, plan: Plan, plugin: str) -> tuple[list[Row], set[str]]:
    """The rows, each with its search as far as it has come and with its winner's values; and the
    names of those that have no winner yet. Rows that train alike share one search."""
    if not plan.tuning:
        return plan.rows, set()
    stored = {row.name: row for row in folder.plan().rows} if folder.exists() else {}
    stored = {name: row for name, row in stored.items() if folder.has_begun(row)}
    owners = {_model(x, plan.tuning): x for x in stored.values() if x.search and x.tuned}
    rows, waiting = [], set()
    for row in plan.rows:
        settings = row.config | {"plugin": plugin}
        ranges = {k: x for k, x in plan.tuning["ranges"].items() if has_effect(k, settings)}
        if ranges and not row.reuses:
            old, model = stored.get(row.name), _model(row, plan.tuning)
            if old and old.tuned and not old.search:  # it has the winner of a row that it reuses
                row = _with_winner(row, old.tuned)
            elif (old and old.search) or model not in owners:
                if old:
                    _check_unchanged(row, old, plan.tuning)
                row = _searched(folder, row, old.search if old else [], ranges, plan.tuning)
                owners.setdefault(model, row)
            else:
                row = _with_winner(row, owners[model].tuned)
            waiting |= set() if row.tuned else {row.name}
        rows.append(row)
    return rows, waiting


def search_trials(folder: SweepFolder, row: Row, plan: Plan, plugin: str) -> list[Trial]:
    """Those of the row's current wave that have yet to end."""
    if not row.search:
        return []
    size = studies.wave_size(plan.tuning["budget"])
    # Other vocabularies have other perplexities per token, and other lengths other checkpoints.
    unlike = "data.", *LENGTH_KEYS
    prunes = not any(key.startswith(unlike) for key in plan.tuning["ranges"])
    trials = []
    for number, trial in enumerate(row.search):
        if "status" not in trial:
            earlier = row.search[: number - number % size] if prunes else []
            finished = [x["dev_costs"] for x in earlier if x["status"] == "done" and x["dev_costs"]]
            settings = _shortened(row.config | trial["values"], plan.tuning["share"])
            config = resolve(settings, {"seed": search_space.SEED, "plugin": plugin})
            run = folder.search_run(row, number + 1)
            trials.append(Trial(f"{row.name}/{run.path.name}", run, config, rivals=finished))
    return trials


def extremes(folder: SweepFolder, plan: Plan, plugin: str) -> list[Trial]:
    """For each row that has a search to make, trials with every range at its low end and at its
    high end. They are only for checking, since a search cannot be narrowed once it has begun."""
    trials = []
    for row in (row for row in plan.rows if row.search and not row.tuned):
        for end in "low", "high":
            values = {key: span[end] for key, span in plan.tuning["ranges"].items()}
            with contextlib.suppress(InputError):  # such a trial would only be refused
                config = resolve(row.config | values, {"plugin": plugin})
                trials.append(
                    Trial(row.name, RunFolder(folder.path / row.name / end), config, rivals=[])
                )
    return trials


def _shortened(settings: dict[str, Any], share: float) -> dict[str, Any]:
    lengths = {"train.epochs": share * settings["train.epochs"], "train.extra_epochs": ""}
    return settings | lengths | {"train.steps": math.ceil(share * settings["train.steps"])}


def _model(row: Row, tuning: dict[str, Any]) -> tuple:
    """Equal for rows whose searches would be."""
    decodes = row.config["train.best_metric"] != "perplexity"
    own = (x for x in effective(row.config).items() if decodes or not x[0].startswith("decode."))
    return tuple(sorted(x for x in own if x[0] not in tuning["ranges"]))


def _check_unchanged(row: Row, old: Row, tuning: dict[str, Any]) -> None:
    """A search that has ended holds for a longer run, and for other decoding. Files are compared
    by their content."""
    free = {*tuning["ranges"], *FREE_KEYS, *PATHS}
    free |= {*LENGTH_KEYS, *matching("decode.*")} if old.tuned else set()
    for key, value in effective(row.config).items():
        if (was := old.config.get(key)) != value and key not in free:
            raise InputError(
                f"the row {row.name} was tuned with other settings ({key} was {was!r}, now "
                f"{value!r}); use a new folder"
            )


def _searched(
    folder: SweepFolder,
    row: Row,
    earlier: Sequence[dict[str, Any]],
    ranges: studies.Ranges,
    tuning: dict[str, Any],
) -> Row:
    def with_outcome(number: int, trial: dict[str, Any]) -> dict[str, Any]:
        if "status" in trial:
            return trial
        run = folder.search_run(row, number)
        return trial | _outcome(run, row.config | trial["values"], ranges, tuning["metric"])

    trials = [with_outcome(number, trial) for number, trial in enumerate(earlier, 1)]
    while all("status" in trial for trial in trials) and (left := tuning["budget"] - len(trials)):
        count = min(left, studies.wave_size(tuning["budget"]))
        for values in studies.propose(ranges, trials, count):
            trials.append(with_outcome(len(trials) + 1, _proposed(row, values)))
    row = dataclasses.replace(row, search=trials)
    scored = [trial for trial in trials if trial.get("cost") is not None]
    if not (scored and all("status" in trial for trial in trials)):
        return row
    return _with_winner(row, min(scored, key=lambda trial: trial["cost"])["values"])


def _with_winner(row: Row, values: dict[str, Any]) -> Row:
    return dataclasses.replace(row, config=row.config | values, tuned=values)


def _proposed(row: Row, values: dict[str, Any]) -> dict[str, Any]:
    """Values that do not go together use their trial up."""
    try:
        resolve(row.config | values)
    except InputError as error:
        return {"values": values} | ended({"status": "refused", "reason": str(error)})
    return {"values": values}


def _outcome(
    run: RunFolder, settings: dict[str, Any], keys: Iterable[str], metric: str
) -> dict[str, Any]:
    """Empty for a trial that is yet to end with these values. A crash is no verdict, so it is
    tried again."""
    result = run.result()
    if not result or result["status"] == "failed" or not run.exists() or run.damage():
        return {}
    if any(run.settings_as_written().get(key) != settings[key] for key in keys):
        return {}
    if result["status"] != "done":
        return ended(result)
    cost = dev_cost(result, metric, settings["decode.metric"])
    return ended(result) | {"score": dev_figure(result, metric), "cost": cost}


def ended(result: dict[str, Any]) -> dict[str, Any]:
    facts = {key: result.get(key) for key in ("status", "reason", "steps")}
    return facts | {"score": None, "cost": None, "dev_costs": result.get("dev_costs", [])}
