"""Watching a sweep and stopping it, from any shell that sees its folder."""

import logging
import statistics
from typing import Any

from jaxmt.metrics.applications import as_cost
from jaxmt.runtime import files, scheduler
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import in_use
from jaxmt.store.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps.slurm_queue import Job, Queue
from jaxmt.sweeps.trials import Trial, make_trials
from jaxmt.sweeps.tuning import search_trials
from jaxmt.training.schedules import total_steps

# The time left goes by the median speed in this many lines of metrics, which ignores compilation.
RECENT_LINES = 10
_UNKNOWN = "UNKNOWN"
_BLANK = {"step": 0, "total_steps": None, "best_dev": None, "seconds_left": None, "job": None}

log = logging.getLogger(__name__)


def status(folder: SweepFolder) -> list[dict[str, Any]]:
    files.refresh(folder.path, depth=3)
    plan, jobs, found = folder.plan(), _jobs(Queue(folder)), []
    for row in plan.rows:
        unended = {x.run.path.name: x for x in search_trials(folder, row, plan, "")}
        for number, tried in enumerate(row.search, 1):
            trial = unended.get(f"search-{number}")
            own = _status(trial, jobs.get(trial.name)) if trial else _of_ended(tried, plan)
            found.append({"row": row.name, "seed": None, "search": number, **own})
        for trial in make_trials(folder, row):
            own = _status(trial, jobs.get(trial.name))
            found.append({"row": row.name, "seed": trial.config.seed, "search": None, **own})
    return found


def cancel(folder: SweepFolder) -> bool:
    """Asks every trial to save and stop. False if none is seen to be running or queued."""
    files.refresh(folder.path)
    runs = [run.path for row in folder.plan().rows for run in folder.runs(row)]
    busy = any(map(in_use, [folder.path, *runs]))
    folder.cancel_path.touch()
    queue = Queue(folder)
    if queued := _jobs(queue):
        queue.cancel()
    return busy or bool(queued)


def _jobs(queue: Queue) -> dict[str, Job]:
    """If Slurm cannot say which are live, any that was submitted may be."""
    try:
        return queue.live(scheduler.BRIEF_SECONDS)
    except OSError as error:
        log.warning("%s. Going by the folder alone.", error)
        return {trial: Job(id_, _UNKNOWN) for trial, id_ in queue.submitted().items()}


def _of_ended(tried: dict[str, Any], plan: Plan) -> dict[str, Any]:
    known = {"status": tried["status"], "step": tried["steps"] or 0, "reason": tried["reason"]}
    return _BLANK | known | {"metric": plan.tuning["metric"], "best_dev": tried["score"]}


def _status(trial: Trial, job: Job | None) -> dict[str, Any]:
    """A damaged trial is a failed one, unless it is being made anew."""
    try:
        if not (reason := trial.run.damage()) or in_use(trial.run.path):
            return _trial_status(trial, job)
    except InputError as error:
        reason = str(error)
    return _BLANK | {"status": "failed", "metric": trial.config.train.best_metric, "reason": reason}


def _trial_status(trial: Trial, job: Job | None) -> dict[str, Any]:
    run, train = trial.run, trial.config.train
    locked = in_use(run.path)  # asked first, so a trial that ends just now is never "stopped"
    result, lines = trial.outcome() or {}, run.metrics()
    lines = [x for x in lines if result.get("status") != "done" or x["step"] <= result["steps"]]
    if result:
        state = result["status"]
    elif locked or (job and job.state == "RUNNING"):
        state = "running"
    elif job and job.state == _UNKNOWN:
        state = "unknown"
    else:
        state = "queued" if job else "stopped" if run.exists() else "pending"

    step = result.get("steps") or max([0, *run.checkpoints.steps(), *(x["step"] for x in lines)])
    training = [line for line in lines if "loss" in line]
    total = seconds_left = None
    if training:
        total = total_steps(train, round(training[-1]["step"] / training[-1]["epoch"]))
        seconds_left = None if result else max(0, total - step) * _seconds_per_step(training)
    scores = [line[key] for line in lines if (key := f"dev_{train.best_metric}") in line]
    stored = run.manifest() if scores and train.best_metric == "score" else {}
    sign = as_cost(train.best_metric, trial.config.decode.metric, stored)
    return {
        "status": state,
        "step": step,
        "total_steps": total,
        "metric": train.best_metric,
        "best_dev": (min if sign > 0 else max)(scores, default=None),
        "seconds_left": seconds_left,
        "job": job.id if job else None,
        "reason": result.get("reason"),
    }


def _seconds_per_step(lines: list[dict[str, Any]]) -> float:
    before = [0, *(line["step"] for line in lines)]
    each = [
        line["target_tokens"] / line["target_tokens_per_second"] / (line["step"] - start)
        for start, line in zip(before, lines, strict=False)
    ]
    return statistics.median(each[-RECENT_LINES:])
