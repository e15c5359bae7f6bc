"""The local executor: one worker process for each slot, which takes one job after another."""

import collections
import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from tqdm import tqdm

from jaxmt.config import plugins
from jaxmt.runtime import signals
from jaxmt.sweeps.resources import Slot
from jaxmt.sweeps.trials import Group, WorkerJob
from jaxmt.sweeps.worker import READY

POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


def run_trials(
    groups: Sequence[Group], slots: Sequence[Slot], cancelled: Callable[[], bool] = bool
) -> None:
    """Run each group of trials as one job in a worker process, on the first free slot (a share of
    the machine's cores or GPUs).

    Every trial ends with a result, whatever happens to the others. On a stop signal, or once
    `cancelled()` is true, the workers save and end, and then this raises `Stopped`.
    """
    total, done, is_stopping = sum(map(len, groups)), 0, False
    log.info("Running %d trial%s on: %s", total, "s" if total != 1 else "", _describe(slots))
    job_ended = threading.Event()
    workers = [Worker(slot, job_ended) for slot in slots]
    waiting, free = collections.deque(groups), list(workers)
    bar = tqdm(total=total, unit="trial", smoothing=0, disable=None)
    with signals.deferred() as stops, bar:
        try:
            while waiting or len(free) < len(workers):
                while waiting and free:
                    free.pop().take(waiting.popleft())
                for worker in free:
                    worker.close()
                job_ended.wait(POLL_SECONDS)
                job_ended.clear()
                ended = [each for each in workers if each not in free and not each.is_busy()]
                if any(worker.exit_code() is not None for worker in ended):
                    # A cluster signals this process and its workers alike, in any order.
                    time.sleep(POLL_SECONDS)
                if not is_stopping and (stops or cancelled()):
                    log.info("Stopping: the running trials save first")
                    is_stopping = True
                    waiting.clear()
                    for worker in workers:
                        worker.stop()
                for worker in ended:
                    free.append(worker)
                    for trial in () if is_stopping or worker.slot.rank else worker.group:
                        done += 1
                        trial.record_failure_if_lost(worker.cause_of_end())
                        log.info("[%d/%d] %s", done, total, trial.describe_outcome(worker.log_path))
                        bar.update()
        except Exception:
            for worker in workers:
                worker.stop()
            while any(worker.is_busy() for worker in workers):
                time.sleep(POLL_SECONDS)
            raise
        finally:
            for worker in workers:
                worker.close()
    if is_stopping:
        raise signals.Stopped


def _describe(slots: Sequence[Slot]) -> str:
    """Return the workers' devices as text for the log, such as "GPU 0 (2 at once); GPU 1"."""
    counts = collections.Counter(slot.name for slot in slots).items()
    return "; ".join(f"{name} ({count} at once)" if count > 1 else name for name, count in counts)


def last_line(log_path: Path) -> str:
    """Return the last line of a trial's log, which usually says why the trial failed."""
    text = log_path.read_text("utf-8", "replace") if log_path.exists() else ""
    return text.strip().rpartition("\n")[2] or "it wrote no log"


class Worker:
    """One slot's worker process, as the sweep's own process sees it.

    A process is started whenever there is none that can take the next job. The event `job_ended`
    is set each time that the process is ready for another.
    """

    def __init__(self, slot: Slot, job_ended: threading.Event) -> None:
        self.slot, self._job_ended = slot, job_ended
        self.group: Group = ()  # the trials that it was last given
        self._process: subprocess.Popen[bytes] | None = None
        self._ready = threading.Event()

    @property
    def log_path(self) -> Path:
        """The log file of the worker's latest job. If a trial spans hosts, each host but the first
        has its rank in the file's name."""
        path = self.group[0].run.log_path
        return path.with_suffix(f".{self.slot.rank}.txt") if self.slot.rank else path

    def take(self, group: Group) -> None:
        """Send these trials to the worker process, starting one if needed, and return without
        waiting."""
        # A plugin's code may keep any state, and set JAX up in its own way.
        uses_plugin = bool(plugins.in_use(group[0].config))
        needs_own_process = uses_plugin or not self.slot.keeps_its_process()
        if needs_own_process or self.exit_code() is not None:
            self.close()
        self.group = group
        group[0].run.path.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as output:
            self._process = self._process or self._start(output.fileno())
        self._ready.clear()
        trials = [trial.pack() for trial in group]
        self._send(WorkerJob(trials, str(self.log_path), needs_own_process, self.slot.host))

    def is_busy(self) -> bool:
        return self._process is not None and not self._ready.is_set() and self.exit_code() is None

    def exit_code(self) -> int | None:
        """Return the process's exit code, or None if it is running or there is none."""
        return self._process.poll() if self._process else None

    def cause_of_end(self) -> str:
        """Return why the last job ended, as the reason for a trial that it left without result."""
        code = self.exit_code() or 0
        if code == -getattr(signal, "SIGKILL", 9):
            return "killed by SIGKILL, as the system does when memory runs out"
        return f"killed by signal {-code}" if code < 0 else last_line(self.log_path)

    def stop(self) -> None:
        """Ask the process to save its trials and end."""
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        """End the process, and wait until its locks and devices are free. A busy one is killed
        without saving."""
        if process := self._process:
            # An idle process closes its accelerator in good order. On a CPU that only takes time.
            if self.is_busy() or self.slot.cores:
                process.kill()
            else:
                self._send(None)
            process.wait()
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
            self._process = None

    def _send(self, job: WorkerJob | None) -> None:
        """Give the process a job or, with None, tell it to end."""
        assert self._process and self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # Its exit code tells why it has gone.
            self._process.stdin.write(json.dumps(msgspec.to_builtins(job)).encode() + b"\n")
            self._process.stdin.flush()

    def _start(self, log_descriptor: int) -> subprocess.Popen[bytes]:
        """Start a worker process, and a thread that listens for its answers."""
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "jaxmt.sweeps.worker", *map(str, self.slot.cores)],
            env=os.environ | self.slot.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_descriptor,
            start_new_session=True,  # Ctrl-C is for the sweep, which then stops its workers.
        )
        self._ready = threading.Event()
        threading.Thread(target=self._listen, args=(process, self._ready), daemon=True).start()
        return process

    def _listen(self, process: subprocess.Popen[bytes], ready: threading.Event) -> None:
        """Read the process's output until it closes. Set the events `ready` and `job_ended` each
        time that it reports a finished job."""
        assert process.stdout
        with process.stdout as answers:
            for line in answers:
                if line == READY:
                    ready.set()
                    self._job_ended.set()
