"""Watching a sweep and stopping it, from any shell that sees its folder."""

import dataclasses
import enum
import logging
import statistics
from collections.abc import Sequence

from jaxmt.metrics.applications import cost_sign
from jaxmt.runtime import files
from jaxmt.runtime import slurm as scheduler
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import in_use
from jaxmt.store.metrics_log import MetricsLine
from jaxmt.store.run_folder import RunState
from jaxmt.store.sweep_folder import Plan, SearchStatus, SweepFolder
from jaxmt.sweeps.slurm import RUNNING, Queue, QueuedJob
from jaxmt.sweeps.trials import Trial, make_trials
from jaxmt.sweeps.tune import pending_search_trials
from jaxmt.training.schedules import total_steps

# The time left goes by the median speed in this many lines of metrics, which ignores compilation.
RECENT_LINES = 10

log = logging.getLogger(__name__)


class TrialState(enum.StrEnum):
    """How far a trial has come. The first five are the statuses with which a trial can end."""

    DONE = "done"
    DIVERGED = "diverged"
    PRUNED = "pruned"
    FAILED = "failed"
    REFUSED = "refused"
    PENDING = "pending"
    QUEUED = "queued"
    RUNNING = "running"
    STOPPED = "stopped"
    UNKNOWN = "unknown"  # It was submitted, and Slurm does not answer.


_STATE_OF_ENDED_RUN = {
    RunState.DONE: TrialState.DONE,
    RunState.DIVERGED: TrialState.DIVERGED,
    RunState.PRUNED: TrialState.PRUNED,
    RunState.FAILED: TrialState.FAILED,
}
_STATE_OF_SEARCH_TRIAL = {
    SearchStatus.PENDING: TrialState.PENDING,
    SearchStatus.DONE: TrialState.DONE,
    SearchStatus.DIVERGED: TrialState.DIVERGED,
    SearchStatus.PRUNED: TrialState.PRUNED,
    SearchStatus.REFUSED: TrialState.REFUSED,
}


@dataclasses.dataclass(frozen=True)
class TrialStatus:
    """One line of `sweep status`. A trial has either a seed or a number in its row's search."""

    row: str
    seed: int | None
    search: int | None
    status: TrialState = TrialState.PENDING
    step: int = 0
    total_steps: int | None = None
    metric: str = ""  # the dev score that `best_dev` gives
    best_dev: float | None = None
    seconds_left: float | None = None
    job: str | None = None  # the id of its Slurm job
    reason: str | None = None  # why it ended without scores


def trial_statuses(folder: SweepFolder) -> list[TrialStatus]:
    """Return the status of every trial: row by row, the search and then the seeds."""
    files.refresh(folder.path, depth=3)
    jobs = _live_jobs(Queue(folder))
    return folder.read_between_edits(lambda plan: _statuses(folder, plan, jobs))


def _statuses(folder: SweepFolder, plan: Plan, jobs: dict[str, QueuedJob]) -> list[TrialStatus]:
    """Return the status of every trial in the plan, given the Slurm `jobs` by trial."""
    found = []
    for row in plan.rows:
        pending = {trial.name: trial for trial in pending_search_trials(folder, row, plan, "")}
        for number, point in enumerate(row.search, 1):
            line = TrialStatus(row.name, seed=None, search=number)
            if trial := pending.get(row.search_trial_name(number)):
                line = _read_status(line, trial, jobs.get(trial.name))
            else:
                line = dataclasses.replace(
                    line,
                    status=_STATE_OF_SEARCH_TRIAL[point.status],
                    step=point.steps or 0,
                    metric=plan.tuning.metric,
                    best_dev=point.score,
                    reason=point.reason,
                )
            found.append(line)
        for trial in make_trials(folder, row):
            line = TrialStatus(row.name, seed=trial.config.seed, search=None)
            found.append(_read_status(line, trial, jobs.get(trial.name)))
    return found


def cancel(folder: SweepFolder) -> bool:
    """Ask every trial to save and stop. Return False if none is seen to be running or queued."""
    files.refresh(folder.path)
    runs = [run.path for row in folder.plan().rows for run in folder.runs(row)]
    is_busy = any(map(in_use, [folder.path, *runs]))
    folder.cancel_path.touch()
    queue = Queue(folder)
    if queued := _live_jobs(queue):
        queue.cancel()
    return is_busy or bool(queued)


def _live_jobs(queue: Queue) -> dict[str, QueuedJob]:
    """Return the waiting and running Slurm jobs by their trials' names. If Slurm does not answer,
    warn and return every submitted job, with the state None."""
    try:
        return queue.live(scheduler.BRIEF_SECONDS)
    except OSError as error:
        log.warning("%s. Going by the folder alone.", error)
        return {trial: QueuedJob(job, state=None) for trial, job in queue.submitted().items()}


def _read_status(line: TrialStatus, trial: Trial, job: QueuedJob | None) -> TrialStatus:
    """Return a trial's `line` of `sweep status`, with the state and progress that its folder and
    its Slurm `job` show. A damaged trial counts as failed, unless it is being started again."""
    line = dataclasses.replace(line, metric=trial.config.train.best_metric)
    run = trial.run
    is_locked = in_use(run.path)  # Asked first, so a trial that ends just now is never "stopped".
    try:
        stored = run.state(trial.config.flat)
        if stored is RunState.DAMAGED and not is_locked:
            return dataclasses.replace(line, status=TrialState.FAILED, reason=run.damage())
        state = _trial_state(stored, is_locked, job)
        return _with_progress(
            dataclasses.replace(line, status=state, job=job.id if job else None), trial
        )
    except InputError as error:
        return dataclasses.replace(line, status=TrialState.FAILED, reason=str(error))


def _trial_state(stored: RunState, is_locked: bool, job: QueuedJob | None) -> TrialState:
    """Return how a trial ended or, if it has not, whether any process or job is at work on it."""
    if stored in _STATE_OF_ENDED_RUN:
        return _STATE_OF_ENDED_RUN[stored]
    if is_locked or (job and job.state == RUNNING):
        return TrialState.RUNNING
    if job:
        return TrialState.QUEUED if job.state else TrialState.UNKNOWN
    return TrialState.PENDING if stored is RunState.NOT_STARTED else TrialState.STOPPED


def _with_progress(line: TrialStatus, trial: Trial) -> TrialStatus:
    """Return a trial's `line` of `sweep status` with its step, best dev score, time left and any
    reason for failure filled in."""
    run, train = trial.run, trial.config.train
    result, metrics = trial.outcome(), run.metrics()
    if result and result.is_done and result.steps is not None:
        metrics = [entry for entry in metrics if entry["step"] <= result.steps]
    logged_steps = (entry["step"] for entry in metrics)
    step = (result and result.steps) or max([0, *run.checkpoints.steps(), *logged_steps])
    total = seconds_left = None
    if training := [entry for entry in metrics if "loss" in entry]:
        steps_per_epoch = round(training[-1]["step"] / training[-1]["epoch"])
        total = total_steps(train, steps_per_epoch)
        seconds_left = None if result else max(0, total - step) * _seconds_per_step(training)
    return dataclasses.replace(
        line,
        step=step,
        total_steps=total,
        best_dev=_best_dev_score(trial, metrics),
        seconds_left=seconds_left,
        reason=(result and result.reason) or None,
    )


def _best_dev_score(trial: Trial, metrics: Sequence[MetricsLine]) -> float | None:
    """Return the best value of train.best_metric that the trial has logged so far."""
    metric = trial.config.train.best_metric
    if not (scores := [entry[f"dev_{metric}"] for entry in metrics if f"dev_{metric}" in entry]):
        return None
    lower_is_better = metric == "score" and bool(trial.run.read_manifest().lower_is_better)
    sign = cost_sign(metric, trial.config.decode.metric, lower_is_better)
    return min(scores) if sign > 0 else max(scores)


def _seconds_per_step(training: Sequence[MetricsLine]) -> float:
    """Return the median duration of an update in the most recent of these lines of metrics."""
    first_steps = [0, *(entry["step"] for entry in training)]
    durations = [
        entry["target_tokens"] / entry["target_tokens_per_second"] / (entry["step"] - first_step)
        for first_step, entry in zip(first_steps, training, strict=False)
    ]
    return statistics.median(durations[-RECENT_LINES:])
