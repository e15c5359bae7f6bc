"""The process that watches a command's run folders and sends them to the tracker.

Only this process imports a tracker's client, so whatever the client does, it cannot hold up or
break training. Its argument is a `Job`, and it writes `News` to standard output. It sends the rest
and exits once anything arrives on standard input, or that closes, as it does when the command dies.
"""

import contextlib
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path

import msgspec

from jaxmt.runtime import signals
from jaxmt.runtime.errors import InputError
from jaxmt.store.ownership import names
from jaxmt.tracking.entries import Client, Labels
from jaxmt.tracking.follower import Follower
from jaxmt.tracking.messages import Job, News
from jaxmt.tracking.privacy import without_credentials

POLL_SECONDS = 5.0
RETRY_SECONDS = 60.0  # before a run that could not be sent is tried again
# Importing a client may be slow, and creating MLflow's database must not be cut short.
START_SECONDS = 120.0


def main() -> None:
    """Send the runs of the job on the command line, until the command ends."""
    # A cluster signals every process of a job, and this one must outlast the trainer's last save.
    for number in signals.STOPS:
        signal.signal(number, signal.SIG_IGN)
    output = os.dup(1)
    os.dup2(2, 1)  # The clients print, too.
    job = msgspec.json.decode(sys.argv[1], type=Job)
    ending = threading.Event()
    threading.Thread(target=_wait_for_input, args=(ending,), daemon=True).start()
    watchdog = _Watchdog(job.timeout_seconds, output)
    try:
        sender = _Sender(job, _connect(job), watchdog, output)
        while not ending.is_set():
            sender.update_all(is_last=False)
            watchdog.allow(POLL_SECONDS)
            ending.wait(POLL_SECONDS)
        if sender.update_all(is_last=True):
            _tell(output, News(is_complete=True))
    except Exception as error:
        _tell(output, News(_describe(error)))


def _connect(job: Job) -> Client:
    """Import the job's client, and return it."""
    if job.service == "wandb":
        from jaxmt.tracking.wandb_client import WandbClient

        return WandbClient(job.project)
    from jaxmt.tracking.mlflow_client import MlflowClient

    return MlflowClient(job.project)


class _Watchdog:
    """A thread that ends this process if it makes no progress for `seconds`. A client that waits
    for a server cannot be interrupted in any other way."""

    def __init__(self, seconds: int, output: int) -> None:
        self._seconds, self._output = seconds, output
        self.allow(START_SECONDS)
        threading.Thread(target=self._watch, daemon=True).start()

    def allow(self, extra_seconds: float = 0) -> None:
        """Note that there has been progress, and start the time limit again."""
        self._deadline = time.monotonic() + self._seconds + extra_seconds

    def _watch(self) -> None:
        while time.monotonic() < self._deadline:
            time.sleep(0.25)
        problem = f"it did not answer within tracker.timeout_seconds={self._seconds}"
        _tell(self._output, News(problem))
        os._exit(1)


class _Sender:
    """Has a `Follower` for each of the job's runs. A run that cannot be sent holds up no other."""

    def __init__(self, job: Job, client: Client, watchdog: _Watchdog, output: int) -> None:
        self._job, self._client, self._watchdog, self._output = job, client, watchdog, output
        self._followers: dict[Path, Follower] = {}
        self._failed_at: dict[Follower, float] = {}
        for path in map(Path, job.runs):
            self._follow(path, names.is_planned_trial(path))

    def update_all(self, is_last: bool) -> bool:
        """Send what is new in every run, and return True if nothing failed. The runs that are
        running come first. `is_last` is for the call with which the command ends."""
        self._watchdog.allow()
        if self._job.sweep:
            for row, trials in names.planned_trials(Path(self._job.sweep)).items():
                for trial in sorted(trials):
                    self._follow(Path(self._job.sweep, row, trial), is_trial=True)
        for follower in sorted(self._followers.values(), key=lambda x: not x.is_open):
            retry_at = self._failed_at.get(follower, -math.inf) + RETRY_SECONDS
            if is_last or time.monotonic() >= retry_at:
                self._update(follower, is_last)
        return not self._failed_at

    def _follow(self, path: Path, is_trial: bool) -> None:
        """Add a follower for the run, unless it has one."""
        if path not in self._followers:
            labels = Labels.of_run(path, is_trial, self._job.group)
            self._followers[path] = Follower(
                path, labels, self._client, self._job.ended_only, self._watchdog.allow
            )

    def _update(self, follower: Follower, is_last: bool) -> None:
        """Update one run's entry, and report an error instead of raising it. An error is not
        progress, so that many runs which fail slowly cannot keep the command from ending."""
        try:
            follower.update(is_last)
        except Exception as error:
            self._failed_at[follower] = time.monotonic()
            _tell(self._output, News(_describe(error)))
        else:
            self._failed_at.pop(follower, None)
            self._watchdog.allow()


def _describe(error: BaseException) -> str:
    """Return an error as one line without credentials. A client wraps a failed connection in
    several layers of errors, of which the innermost is the clearest."""
    if isinstance(error, InputError):
        return str(error)
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.strerror:
            error = cause
        cause = cause.__cause__ or cause.__context__
    line = without_credentials(str(error).strip().partition("\n")[0])
    return line[:300].rstrip(".") or type(error).__name__


def _tell(output: int, news: News) -> None:
    """Write the news to the file descriptor `output`, unless the command has died."""
    with contextlib.suppress(OSError):
        os.write(output, msgspec.json.encode(news) + b"\n")


def _wait_for_input(ending: threading.Event) -> None:
    """Set the event once standard input has anything to read, or is closed."""
    os.read(0, 1)
    ending.set()


if __name__ == "__main__":
    main()
