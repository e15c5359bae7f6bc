"""A slot's worker process, seen from the sweep's."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxmt.config import plugins
from jaxmt.sweeps.slots import Slot
from jaxmt.sweeps.trials import Trial
from jaxmt.sweeps.worker import READY


class Worker:
    """Starts a process when it has none that can take a group. `news` is set whenever the process
    has finished one."""

    def __init__(self, slot: Slot, news: threading.Event) -> None:
        self.slot, self._news = slot, news
        self.group: Sequence[Trial] = ()  # the latest that it was given
        self._process: subprocess.Popen | None = None
        self._ready = threading.Event()

    @property
    def log_path(self) -> Path:
        path = self.group[0].run.log_path
        return path.with_suffix(f".{self.slot.rank}.txt") if self.slot.rank else path

    def take(self, group: Sequence[Trial]) -> None:
        # A plugin's code may keep any state, and set JAX up in its own way.
        alone = not self.slot.keeps_its_process() or bool(plugins.in_use(group[0].config))
        if alone or self.exit_code() is not None:
            self.close()
        self.group, slot = group, self.slot
        group[0].run.path.mkdir(parents=True, exist_ok=True)
        job = {
            "trials": [trial.to_json() for trial in group],
            "log": str(self.log_path),
            "alone": alone,
            "cores": slot.cores,
            "hosts": slot.coordinator and [slot.coordinator, slot.processes, slot.rank],
        }
        with self.log_path.open("ab") as output:
            self._process = self._process or self._start(output.fileno())
        self._ready.clear()
        self._send(job)

    def is_busy(self) -> bool:
        return self._process is not None and not self._ready.is_set() and self.exit_code() is None

    def exit_code(self) -> int | None:
        return self._process.poll() if self._process else None

    def stop(self) -> None:
        """Asks it to save and end."""
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        """Ends the process, and waits until its locks and devices are free."""
        if process := self._process:
            # An idle one closes its accelerator in good order. On a CPU that only takes time.
            if self.is_busy() or self.slot.cores:
                process.kill()
            else:
                self._send(None)
            process.wait()
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
            self._process = None

    def _send(self, job: dict[str, Any] | None) -> None:
        assert self._process and self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # its exit code tells why
            self._process.stdin.write(json.dumps(job).encode() + b"\n")
            self._process.stdin.flush()

    def _start(self, output: int) -> subprocess.Popen:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "jaxmt.sweeps.worker"],
            env=os.environ | self.slot.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,  # Ctrl-C is for the sweep, which then stops its workers
        )
        self._ready = threading.Event()
        threading.Thread(target=self._listen, args=(process, self._ready), daemon=True).start()
        return process

    def _listen(self, process: subprocess.Popen, ready: threading.Event) -> None:
        assert process.stdout
        with process.stdout as answers:
            for line in answers:
                if line == READY:
                    ready.set()
                    self._news.set()
