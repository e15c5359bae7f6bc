"""Trials that train nothing: they decode in their own way with other rows' runs at their seed."""

import os
from typing import Any

from jaxmt.config.merging import merge
from jaxmt.config.settings import LENGTH_KEYS
from jaxmt.inference import length_limit
from jaxmt.runtime import hosts
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import exclusive
from jaxmt.store.run_folder import file_checksums
from jaxmt.sweeps.trials import Trial
from jaxmt.tasks.checks import settled
from jaxmt.tasks.data_checks import warnings_again
from jaxmt.tasks.dictionary import keeps_its_dictionary, make_dictionary
from jaxmt.tasks.held_out import load_held_out_again
from jaxmt.tasks.task import task_of
from jaxmt.training.preflight import KEPT_DECODING


def is_due(trial: Trial) -> bool:
    """Whether its members have ended, and it has not been scored with them as they are now."""
    run, steps = trial.run, member_steps(trial)
    changes = run.changes(trial.config) if run.has_begun() else {}
    if kept := [key for key in changes if key.startswith(KEPT_DECODING)]:
        raise InputError(f"{run.path} was scored with another {kept[0]}; use a new folder")
    if steps is None or not all(member.outcome(trial.config) for member in trial.members()):
        return False
    result = run.result() or {}
    # A member whose longer run has failed still has its earlier length.
    lengths = [
        {key: x.config()[key] for key in LENGTH_KEYS} for x in trial.members() if x.finished()
    ]
    has_grown = (
        changes.keys() & LENGTH_KEYS and {k: trial.config[k] for k in LENGTH_KEYS} in lengths
    )
    decodes_otherwise = any(key.startswith("decode.") for key in changes)
    is_outdated = result.get("members") != steps or has_grown or decodes_otherwise
    return bool(result.get("status") == "failed" or is_outdated)


def score(trial: Trial) -> None:
    run, members = trial.run, trial.members()
    results = [member.result() or {} for member in members]
    with exclusive(run.path):
        record: dict[str, Any] = {"members": member_steps(trial)}
        for name, result in zip(trial.reuses, results, strict=True):
            if result.get("status") != "done":
                status = result.get("status", "failed")
                run.write_result(
                    record | {"status": status, "reason": f"its member {name} {status}"}
                )
                return

        manifest = members[0].manifest() | {"reuses": _paths(trial)}
        if not hosts.on_first(run.finished):
            hosts.on_first(lambda: _create(trial, manifest))
        task = task_of(config := settled(trial.config, run))
        loaded = task.restore([run], "best")
        splits = load_held_out_again(config, run) if config.train.evaluate else {}
        record["warnings"] = warnings_again(run, config, splits, loaded.engine.network.tokenizers)
        record |= {key: sum(x[key] for x in results) for key in ("seconds", "parameters")}
        record |= {key: results[0][key] for key in ("status", "steps", "best_step", "epochs")}
        intact = [None if x.get("best_was_damaged") else x["best_step"] for x in results]
        record["best_was_damaged"] = loaded.steps != intact
        record["skipped_updates"] = sum(x.get("skipped_updates", 0) for x in results)
        record["products"] = sorted({name for x in results for name in x.get("products", ())})
        record["tokens_per_word"] = results[0].get("tokens_per_word")
        scores = task.evaluate(loaded.engine, loaded.weights, splits, run)
        record["warnings"] += length_limit.notices(scores)
        run.write_result(record | scores, config=config)


def _create(trial: Trial, manifest: dict[str, Any]) -> None:
    config = settled(trial.config, first := trial.members()[0])
    holder = trial.run if trial.run.exists() else first
    files = holder.manifest().get("files", {})
    if keeps_its_dictionary(holder, config):
        own = holder.dictionary()
    else:
        own = make_dictionary(config)
        files |= file_checksums(merge({"decode": config.decode}))
    trial.run.create(config, manifest | {"files": files}, first.tokenizers(), own)


def _paths(trial: Trial) -> list[str]:
    return [os.path.relpath(member.path, trial.run.path) for member in trial.members()]


def member_steps(trial: Trial) -> list[int | None] | None:
    """The step at which each member ended. None if one has not."""
    results = [member.result() for member in trial.members()]
    return [result.get("steps") for result in results if result] if all(results) else None
