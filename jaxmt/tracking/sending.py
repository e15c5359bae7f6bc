"""A command's side of tracking: running a sender's process for as long as the command works."""

import contextlib
import dataclasses
import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from jaxmt.config.schema import TrackerConfig
from jaxmt.runtime import hosts
from jaxmt.tracking.messages import END, Job, News
from jaxmt.tracking.services import SERVICES

RESTART_SECONDS = 60.0  # after a sender has given up on a tracker that hangs
PATIENCE_SECONDS = 5.0  # A longer wait at the end of a command is announced.

log = logging.getLogger(__name__)


def tracked_runs(tracker: TrackerConfig, runs: Sequence[Path]) -> AbstractContextManager[None]:
    """Send the runs in these folders to the tracker during the block, and the rest at its end."""
    return _tracked(Job(**tracker.to_dict(), runs=[os.path.abspath(run) for run in runs]))


def tracked_sweep(
    tracker: TrackerConfig, sweep: Path, ended_only: bool = False
) -> AbstractContextManager[None]:
    """Send every trial of the sweep to the tracker during the block, and the rest at its end. With
    `ended_only`, a trial is sent only once it has a result."""
    path = os.path.abspath(sweep)
    return _tracked(Job(**tracker.to_dict(), runs=[], sweep=path, ended_only=ended_only))


@contextlib.contextmanager
def _tracked(job: Job) -> Iterator[None]:
    """Run a sender during the block, if there is a tracker and this is the first host. A problem
    with the tracker is never raised."""
    if job.service not in SERVICES or not hosts.is_first():
        yield
        return
    supervisor = _Supervisor(job)
    try:
        yield
    finally:
        supervisor.finish()


class _Supervisor:
    """A thread that starts the sender, starts it again if it gives up, and warns once."""

    def __init__(self, job: Job) -> None:
        service = SERVICES[job.service]
        self._title = service.title
        self._command = [sys.executable, "-P", "-m", "jaxmt.tracking.sender"]
        self._command.append(json.dumps(dataclasses.asdict(job)))
        variables = {**service.default_variables, **os.environ}
        self._environment = {
            k: x for k, x in variables.items() if k not in service.hidden_variables
        }
        self._has_warned = False
        self._ending = threading.Event()
        self._starting = threading.Lock()  # No sender starts after `finish` has looked for one.
        self._process = self._start()
        self._thread = threading.Thread(target=self._supervise, name="tracker", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Have the sender send the rest, and wait for it. It gives up by itself on a tracker that
        does not answer, and a stop signal ends the wait too."""
        with self._starting:
            self._ending.set()
        if not (process := self._process):
            return
        try:
            assert process.stdin
            with contextlib.suppress(OSError, ValueError):  # It has exited already.
                process.stdin.write(END)
            self._thread.join(PATIENCE_SECONDS)
            if self._thread.is_alive():
                log.info("Sending the rest to %s. Ctrl-C gives up.", self._title)
            self._thread.join()
        finally:
            process.kill()

    def _start(self) -> subprocess.Popen[bytes] | None:
        """Start a sender, or warn and return None if the system refuses another process."""
        try:
            return subprocess.Popen(
                self._command,
                env=self._environment,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the command, which then ends the sender.
            )
        except OSError as error:
            self._warn_once(f"its process cannot start ({error.strerror})")
            return None

    def _supervise(self) -> None:
        """Listen to one sender after another, until the command ends."""
        while self._process:
            self._listen(self._process)
            self._ending.wait(RESTART_SECONDS)
            with self._starting:
                if self._ending.is_set():
                    return
                self._process = self._start()

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        """Log a sender's news until it exits."""
        assert process.stdout
        is_complete = False
        with process:
            for line in process.stdout:
                news = msgspec.json.decode(line, type=News)
                if news.is_complete and self._has_warned:
                    log.info("%s has caught up", self._title)
                is_complete |= news.is_complete
                if not is_complete:
                    self._warn_once(news.problem)
        if not is_complete:
            self._warn_once(f"its process ended with exit code {process.returncode}")

    def _warn_once(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "Sending to %s failed: %s. Training is not affected, and the same command sends "
                "whatever is still missing.",
                *(self._title, problem),
            )
