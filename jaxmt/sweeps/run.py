"""Running a sweep, and scoring its finished runs again."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any

from jaxmt.analysis.report import check_selection, write_report
from jaxmt.config.config_files import ConfigSource
from jaxmt.config.resolve import Settings, convert_all, resolve
from jaxmt.errors import InputError
from jaxmt.runs.folders import exclusive
from jaxmt.runs.sweep_folder import SweepFolder
from jaxmt.sweeps.grid import Grid, folder_name, labels
from jaxmt.sweeps.local import run_trials
from jaxmt.sweeps.planning import Trial, group_seeds, make_plan, make_trial, schedule
from jaxmt.sweeps.slots import Slot, find_slots
from jaxmt.tasks.translation_data import load_held_out
from jaxmt.training.preflight import check_data

log = logging.getLogger(__name__)


def sweep(
    config: ConfigSource,
    workdir: str | os.PathLike[str],
    overrides: Settings | None = None,
    *,
    seeds: Sequence[int] | None = None,
    only: str = "*",
    grid: Grid | None = None,
    select: str | None = None,
    jobs: int | None = None,
    together: int = 1,
) -> dict[str, Any]:
    """Trains every unfinished row and seed in `workdir`; returns its report.json.

    `only` is a glob for row names. `grid` maps further keys to values that each row is crossed
    with, and `select` ("bleu" or "perplexity") then reports each row at its best on dev data.
    `jobs` limits how many trials run at once. `together` trains up to that many seeds of a row
    as one job, under `vmap`.
    """
    if together < 1:
        raise InputError(f"together must be at least 1, not {together}")
    check_selection(select)
    wanted = make_plan(config, overrides or {}, seeds, only, grid or {})
    folder = SweepFolder(workdir)
    with exclusive(folder.path):
        plan, trials = schedule(folder, wanted)
        groups = group_seeds(trials, together)
        slots = _slots(groups, jobs)
        _forget_results(trials)
        folder.write_plan(plan)
        if trials:
            run_trials(groups, slots)
        else:
            log.info("Every trial has already finished")
        return write_report(folder, select=select)


def evaluate_sweep(
    workdir: str | os.PathLike[str],
    overrides: Settings,
    *,
    name: str | None = None,
    select: str | None = None,
    jobs: int | None = None,
) -> dict[str, Any]:
    """Scores every finished run with other decoding settings or held-out files. The scores and
    their report are stored under `name`, beside those from training."""
    given = convert_all(overrides)
    for key in given:
        if not key.startswith("decode.") and key not in ("data.dev", "data.test"):
            raise InputError(
                f"only decode.*, data.dev and data.test can change after training, not {key}"
            )
    evaluation = folder_name(name or ",".join(labels(given)) or "again")
    folder = SweepFolder(workdir)
    rows = folder.plan().rows
    with exclusive(folder.path):
        trials = [make_trial(folder, row, seed) for row in rows for seed in row.seeds]
        trials = [
            dataclasses.replace(trial, config=resolve(trial.config, given), evaluation=evaluation)
            for trial in trials
            if (trial.run.result() or {}).get("status") == "done"
        ]
        if not trials:
            raise InputError(f"{folder.path} has no finished run to score")
        for trial in {str(trial.config.data): trial for trial in trials}.values():
            _check_held_out(trial, given, overwrite=bool(name))
        groups = group_seeds(trials, 1)
        slots = _slots(groups, jobs)
        _forget_results(trials)
        run_trials(groups, slots)
        return write_report(folder, select=select, evaluation=evaluation)


def _check_held_out(trial: Trial, given: dict[str, Any], overwrite: bool) -> None:
    splits = {key: split.identity() for key, split in load_held_out(trial.config).items()}
    if not splits:
        raise InputError("these runs have no dev or test data; give a test set")
    check_data(trial.run, {key: s for key, s in splits.items() if f"data.{key}" not in given})
    earlier = {} if overwrite else trial.run.result(trial.evaluation) or {}
    for key, split in splits.items():
        if earlier.get(key) and earlier[key]["data"]["sha256"] != split.sha256:
            raise InputError(f"{trial.evaluation} holds scores on other {key} data; give a name")


def _forget_results(trials: Sequence[Trial]) -> None:
    """All at the start, so that an interrupted sweep never reports old and new scores together."""
    for trial in trials:
        trial.run.clear_result(trial.evaluation)


def _slots(groups: Sequence[Sequence[Trial]], jobs: int | None) -> list[Slot]:
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs must be at least 1, not {jobs}")
    if not groups:
        return []
    devices = max(0 if trial.evaluation else trial.config.train.devices for trial, *_ in groups)
    return find_slots(min(len(groups), jobs or len(groups)), devices)
