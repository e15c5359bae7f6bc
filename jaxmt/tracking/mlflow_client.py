"""Sending entries to MLflow. Only the sender's process imports this module."""

import re
import time
from collections.abc import Callable

import mlflow
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from jaxmt.runtime.errors import InputError
from jaxmt.tracking.entries import Entry, Numbers, State

_ID_TAG = "jaxmt.id"  # MLflow chooses a run's id itself, so an entry is found by this tag.
_STEP = "step"  # a metric whose latest value tells how much of the history has arrived
_MAX_METRICS = 1000  # in one request
_STATUSES = {
    State.RUNNING: "RUNNING",
    State.STOPPED: "KILLED",
    State.DONE: "FINISHED",
    State.PRUNED: "FINISHED",
    State.DIVERGED: "FAILED",
    State.FAILED: "FAILED",
}


class MlflowClient:
    """A `Client` for the server or local store that MLflow's own variables name."""

    def __init__(self, project: str) -> None:
        self._project = project
        self._running_ids: dict[str, str] = {}  # MLflow's ids, by the entries' ids
        self._store = mlflow.MlflowClient()  # This creates a local store that does not exist yet.
        self.destination = f"mlflow {mlflow.get_tracking_uri()} {project}"

    def send(
        self, entry_id: str, entry: Entry, last_step_sent: int, on_progress: Callable[[], None]
    ) -> None:
        """See `Client.send`. The run is read first, and only what it lacks is written."""
        known_id = self._running_ids.pop(entry_id, None)
        run = self._store.get_run(known_id) if known_id else self._find_or_create(entry_id, entry)
        run_id = run.info.run_id
        on_progress()
        self._send_settings_and_labels(run, entry)
        batch: list[Metric] = []
        for step, numbers in entry.history_after(int(run.data.metrics.get(_STEP, -1))).items():
            metrics = _metrics(numbers | {_STEP: step}, step)
            if len(batch) + len(metrics) > _MAX_METRICS:  # A step arrives whole or not at all.
                self._store.log_batch(run_id, batch, synchronous=True)
                on_progress()
                batch = []
            batch += metrics
        scores = _metrics(entry.scores, step=0)  # MLflow shows a step's most recent value.
        batch += [x for x in scores if run.data.metrics.get(x.key) != x.value]
        if batch:
            self._store.log_batch(run_id, batch, synchronous=True)
        status = _STATUSES[entry.state]
        if (run.info.status, run.info.run_name) != (status, entry.labels.name):
            self._store.update_run(run_id, status, entry.labels.name)
        if entry.state is State.RUNNING:
            self._running_ids[entry_id] = run_id
        else:
            self._store.set_terminated(run_id, status)

    def _find_or_create(self, entry_id: str, entry: Entry) -> Run:
        """Return the run that has the entry's id as a tag, or else a new one."""
        experiment = self._experiment_id()
        if found := self._store.search_runs([experiment], f"tags.`{_ID_TAG}` = '{entry_id}'"):
            return found[0]
        tags = {_ID_TAG: entry_id}
        return self._store.create_run(experiment, tags=tags, run_name=entry.labels.name)

    def _experiment_id(self) -> str:
        """Return the id of the experiment that tracker.project names, and create it if need be."""
        if not (experiment := self._store.get_experiment_by_name(self._project)):
            try:
                return self._store.create_experiment(self._project)
            except MlflowException:  # Another job of the sweep may have been quicker.
                if not (experiment := self._store.get_experiment_by_name(self._project)):
                    raise
        if experiment.lifecycle_stage != "active":
            raise InputError(
                f"the experiment {self._project} is deleted; restore it, or change tracker.project"
            )
        return experiment.experiment_id

    def _send_settings_and_labels(self, run: Run, entry: Entry) -> None:
        """Send the settings as parameters, and the labels and state as tags.

        MLflow never lets a parameter change. A setting that has changed since, such as
        train.epochs, gets a tag "latest.KEY" as well.
        """
        labels, stored = entry.labels, run.data
        settings = {_allowed_name(key): str(value) for key, value in entry.settings.items()}
        tags = {
            "status": entry.state.value,
            "reason": entry.reason,
            "group": labels.group,
            "row": f"search {labels.row}" if labels.is_search else labels.row,
        }
        for key, value in settings.items():
            if stored.params.get(key, value) != value or f"latest.{key}" in stored.tags:
                tags[f"latest.{key}"] = value
        new_params = [Param(key, x) for key, x in settings.items() if key not in stored.params]
        new_tags = [RunTag(key, x) for key, x in tags.items() if stored.tags.get(key, "") != x]
        if new_params or new_tags:
            self._store.log_batch(run.info.run_id, (), new_params, new_tags, synchronous=True)


def _metrics(numbers: Numbers, step: int) -> list[Metric]:
    now = time.time_ns() // 10**6
    return [Metric(_allowed_name(name), float(x), now, step) for name, x in numbers.items()]


def _allowed_name(name: str) -> str:
    """Return the name without the characters that MLflow refuses: "chrf++" becomes "chrfpp"."""
    return re.sub(r"[^\w./ -]", "_", name.replace("+", "p"))
