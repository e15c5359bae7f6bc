"""What a tracker should show for one run, as read from the run's folder.

An *entry* is the tracker's record of a run. Both trackers call it a run, too.
"""

import dataclasses
import enum
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeAlias

from jaxmt.config.merging import Flat
from jaxmt.runtime.digests import digest_json
from jaxmt.store.metrics_log import chart_name
from jaxmt.store.results import Status, TrialResult
from jaxmt.store.run_folder import RunFolder
from jaxmt.tracking.privacy import shareable_settings

Numbers: TypeAlias = dict[str, float]  # by the names that a tracker shows

_FIGURES_OF_A_RESULT = "steps", "best_step", "epochs", "seconds", "parameters", "skipped_updates"


class State(enum.StrEnum):
    """How a run is doing. A run that has ended has the `Status` of its result."""

    RUNNING = "running"
    STOPPED = "stopped"  # It has not ended, and this command is not training it.
    DONE = "done"
    DIVERGED = "diverged"
    PRUNED = "pruned"
    FAILED = "failed"


@dataclasses.dataclass(frozen=True)
class Labels:
    """The names by which a tracker lists and groups an entry."""

    name: str
    group: str
    row: str = ""  # only for a sweep's trial
    is_search: bool = False  # whether it is a trial of a hyperparameter search

    @classmethod
    def of_run(cls, path: Path, is_trial: bool, group: str) -> "Labels":
        """Return the labels of the run at `path`, which is SWEEP/ROW/TRIAL if it `is_trial`.
        `group` is the setting tracker.group."""
        if not is_trial:
            return cls(path.name, group)
        group, row = group or path.parents[1].name, path.parent.name
        return cls(f"{group}/{row}/{path.name}", group, row, path.name.startswith("search-"))


@dataclasses.dataclass(frozen=True)
class Entry:
    """The whole content of a run's entry at one moment."""

    labels: Labels
    state: State
    reason: str  # why it diverged or was pruned
    settings: Flat
    history: dict[int, Numbers]  # by step, in ascending order
    scores: Numbers

    @property
    def last_step(self) -> int:
        """The last step in the history, or -1 if that is empty."""
        return max(self.history, default=-1)

    def history_after(self, step: int) -> dict[int, Numbers]:
        return {later: numbers for later, numbers in self.history.items() if later > step}

    def digest(self) -> str:
        """Return a value that changes whenever there is something new to send."""
        labels = dataclasses.astuple(self.labels)
        return digest_json(
            [labels, self.state, self.reason, self.settings, self.last_step, self.scores]
        )


class Client(Protocol):
    """A connection to one project of a tracker. Its methods may raise anything, or hang."""

    # Says where the entries go. It may hold a password, so only its digest is ever stored.
    destination: str

    def send(
        self, entry_id: str, entry: Entry, last_step_sent: int, on_progress: Callable[[], None]
    ) -> None:
        """Make the tracker's entry of this id show `entry`, and create it if need be.

        Steps that the tracker has already are left as they are. `last_step_sent` is for a tracker
        that cannot be asked which those are. Unless the entry is running, everything has arrived
        when this returns. `on_progress` is called between the requests of a long upload.
        """


def read_entry(run: RunFolder, labels: Labels, is_training: bool) -> Entry | None:
    """Return the entry for the run as its folder is now, or None if it has neither started nor
    failed to. `is_training` tells whether a run that has not ended is running or stopped."""
    outcome = run.latest_outcome()  # It is read first, since it is written after the metrics.
    if run.export or not (outcome or run.exists()):
        return None
    unended = State.RUNNING if is_training else State.STOPPED
    # A failure's reason is an arbitrary error message, which may hold paths or credentials.
    is_explained = outcome and outcome.status in (Status.DIVERGED, Status.PRUNED)
    result = run.finished_result()
    return Entry(
        labels=labels,
        state=State(outcome.status) if outcome else unended,
        reason=outcome.reason if outcome and is_explained else "",
        settings=shareable_settings(run.settings_as_written()) if run.exists() else {},
        history=_history(run, is_complete=bool(outcome and outcome.status is not Status.FAILED)),
        scores=_scores(result) if result else {},
    )


def _history(run: RunFolder, is_complete: bool) -> dict[int, Numbers]:
    """Return the metrics by step.

    A step is sent only once, and its dev scores are logged a while after its loss. So the last step
    is left out until it has a checkpoint, unless the history `is_complete`.
    """
    saved_step = max(run.checkpoints.steps(), default=-1)
    history: dict[int, Numbers] = {}
    for line in sorted(run.metrics(), key=lambda line: line["step"]):
        numbers = {chart_name(key): x for key, x in line.items() if key != "step" and _is_number(x)}
        history.setdefault(line["step"], {}).update(numbers)
    if history and not is_complete and max(history) > saved_step:
        history.popitem()
    return history


def _scores(result: TrialResult) -> Numbers:
    """Return a finished run's figures, under names such as "final/steps" and "final/test/bleu"."""
    figures = {name: getattr(result, name) for name in _FIGURES_OF_A_RESULT}
    for split, scores in result.splits.items():
        parts = {split: scores} | {f"{split}/{pair}": x for pair, x in scores.by_pair.items()}
        for name, part in parts.items():
            figures |= {f"{name}/{key}": x for key, x in (part.to_json() | part.scores).items()}
    return {f"final/{name}": value for name, value in figures.items() if _is_number(value)}


def _is_number(value: object) -> bool:
    return type(value) in (int, float)
