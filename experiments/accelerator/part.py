"""What every part of the check uses: the machine, a time limit, a JSON file of results, and child
processes that do the work.

This process never starts JAX, because JAX would hold on to the accelerator.
"""

import argparse
import contextlib
import dataclasses
import datetime
import enum
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from experiments.accelerator.needs import CHECKOUT
from experiments.benchmark.processes import Command, Figures, run_kernel
from experiments.common import software
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError

POLL_SECONDS = 1
_TORCH = "import torch; print(torch.__version__, torch.cuda.is_available())"


class Status(enum.StrEnum):
    """How far a part has got. Its JSON file records this as "status"."""

    RUNNING = "running"
    DONE = "done"
    SKIPPED = "skipped"
    OUT_OF_TIME = "out of time"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


class OutOfTime(Exception):
    """Ends a part whose time limit has passed."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Machine:
    """The facts about the hardware and software that decide what the parts can run."""

    platform: str  # "cpu", "gpu" or "tpu"
    cores: int
    device_gigabytes: float
    is_nvidia: bool
    has_bfloat16: bool
    why_no_pytorch: str  # empty if PyTorch can be measured here
    description: Figures  # all that is known of the machine, for each part's JSON file

    @classmethod
    def find(cls, python: Path) -> "Machine":
        """Examine this machine. `python` is the interpreter that may have torch installed."""
        try:
            facts = run_kernel("machine") | run_kernel("accelerator") | software()
        except (ImportError, RuntimeError) as error:
            raise InputError(f"JAX and Flax cannot start: {error}") from None
        probe = subprocess.run([python, "-I", "-c", _TORCH], capture_output=True, text=True)
        version, has_gpu = (None, None) if probe.returncode else probe.stdout.split()[-2:]
        facts["packages"]["torch"] = version
        platform, why_no_pytorch = facts["platform"], ""
        if not version:
            why_no_pytorch = "PyTorch is not installed"
        elif not (platform == "cpu" or (platform == "gpu" and has_gpu == "True")):
            why_no_pytorch = "this PyTorch cannot use the accelerator"
        return cls(
            platform=platform,
            cores=facts["cores"],
            device_gigabytes=facts["device_gigabytes"],
            is_nvidia="cuda" in facts["runtime"],
            has_bfloat16=facts["has_bfloat16"],
            why_no_pytorch=why_no_pytorch,
            description=facts,
        )


class Part:
    """One part of the check while it runs.

    The part's code puts its measurements in `figures`. They are saved to `path` again and again, so
    that they survive the time limit or an interruption.
    """

    def __init__(
        self, path: Path, scratch: Path, seconds: float, machine: Machine, given: argparse.Namespace
    ) -> None:
        self.path, self.scratch, self.machine, self.given = path, scratch, machine, given
        self.tiny: bool = given.tiny
        self.figures: Figures = {}
        self.failures: dict[str, str] = {}
        self.was_cut_short = False  # whether anything was given up for lack of time
        self._started, self.limit = time.monotonic(), seconds
        # A part begins with an empty cache, except for the corpora that are already downloaded.
        downloads = files.cache_folder().absolute() / "data"
        for folder in downloads, scratch / "cache":
            folder.mkdir(parents=True, exist_ok=True)
        (scratch / "cache" / "data").symlink_to(downloads)

    def seconds(self) -> float:
        """Return the seconds since the part began."""
        return time.monotonic() - self._started

    def seconds_left(self) -> float:
        return self.limit - self.seconds()

    def processes_that_fit(self, gigabytes: float) -> int:
        """Return how many processes that each need this much memory may share the device. A TPU
        allows only one."""
        if self.given.at_once:
            return self.given.at_once
        if self.machine.platform != "gpu":
            return 1 if self.machine.platform == "tpu" else 2
        return max(1, min(int(self.machine.device_gigabytes // gigabytes), self.machine.cores // 2))

    def fail(self, name: str, reason: str) -> None:
        """Record and print why `name` failed. Folders are removed from the recorded paths, because
        the file is meant to be shared."""
        self.failures[name] = re.sub(r"(?<![\w.:/])(/[\w.+-]+)+/", "", reason).strip()[-2000:]
        print(f"{name} failed: {reason.strip()}", file=sys.stderr, flush=True)

    def save(self, status: Status = Status.RUNNING) -> None:
        """Write the status and the figures so far to the part's JSON file."""
        head: Figures = {
            "status": status,
            "tiny": self.tiny,
            "date": datetime.date.today().isoformat(),
        }
        head |= {"seconds": round(self.seconds(), 1), "seconds_allowed": round(self.limit)}
        content = {"machine": self.machine.description, **self.figures, "failures": self.failures}
        files.write_json(self.path, head | content)

    def python(self, *arguments: Any, **environment: str) -> Command:
        """Return the command `python ARGUMENTS`, which uses the part's cache and only the first
        GPU."""
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        path = os.pathsep.join(filter(None, [str(CHECKOUT), os.environ.get("PYTHONPATH")]))
        shared = {"JAXMT_CACHE_DIR": str(self.scratch / "cache"), "PYTHONPATH": path}
        shared |= {"CUDA_VISIBLE_DEVICES": first, "PYTHONUNBUFFERED": "1"}
        return Command([sys.executable, *arguments], shared | environment)

    def log(self, name: str) -> Path:
        """Return the file that gets the output of the command `name`."""
        return self.scratch / f"{name}.log"

    def run(
        self, commands: Mapping[str, Command], at_once: int, observe: Callable[[], bool | None]
    ) -> dict[str, int]:
        """Run the commands in groups of `at_once`, and return the exit codes of those that ended.

        Each group gets an equal share of the remaining time, and is killed when that is up.
        `observe` is called every second to bring the figures up to date. If it returns True, the
        group is killed at once.
        """
        names = list(commands)
        codes: dict[str, int] = {}
        groups = [names[start : start + at_once] for start in range(0, len(names), at_once)]
        for place, group in enumerate(groups):
            end = self.seconds() + self.seconds_left() / (len(groups) - place)
            with contextlib.ExitStack() as stack:
                running = {name: self._start(name, commands[name], stack) for name in group}
                while self.seconds() < end and None in [x.poll() for x in running.values()]:
                    if observe():
                        break
                    self.save()
                    time.sleep(POLL_SECONDS)
                codes |= {k: x.returncode for k, x in running.items() if x.poll() is not None}
            observe()
            self.save()
        return codes

    def _start(self, name: str, command: Command, stack: contextlib.ExitStack) -> subprocess.Popen:
        """Start a command, which is killed when `stack` closes."""
        process = subprocess.Popen(
            list(map(str, command.line)),
            env=os.environ | dict(command.environment),
            cwd=CHECKOUT,
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(self.log(name).open("wb")),
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        stack.callback(_kill_group, process)
        return process

    def conclude(self, commands: Mapping[str, Any], codes: Mapping[str, int]) -> None:
        """Record each command that failed, and note whether any ran out of time, which is when it
        has no exit code."""
        for name in (name for name, code in codes.items() if code):
            self.fail(name, self.log(name).read_text("utf-8", "replace")[-4000:])
        self.was_cut_short |= bool(commands.keys() - codes.keys())


def _kill_group(process: subprocess.Popen) -> None:
    """Kill a process, if it is still running, along with the processes that it started."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
