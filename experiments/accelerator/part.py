"""What every part has: the machine, a time limit, a JSON file, and processes that do the work.

This process never starts JAX, which would hold on to the accelerator.
"""

import argparse
import contextlib
import dataclasses
import datetime
import importlib.util
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from experiments.benchmark.parts import kernel
from experiments.benchmark.processes import Command
from experiments.common import software
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError

POLL_SECONDS = 1
CHECKOUT = Path(__file__).parents[2]
# What the parts' processes import only once they have used some of their time.
_NEEDED = ["flax", "jinja2", "joblib", "matplotlib", "optax", "orbax"]
_NEEDED += ["psutil", "tabulate", "tensorboardX", "xdist"]
_TORCH = "import torch; print(torch.__version__, torch.cuda.is_available())"


class OutOfTime(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Machine:
    facts: dict[str, Any]
    no_peer: str  # why PyTorch cannot be measured here, if it cannot

    @classmethod
    def find(cls, python: Path) -> "Machine":
        if missing := [name for name in _NEEDED if not importlib.util.find_spec(name)]:
            raise InputError(f"{', '.join(missing)} cannot be imported: install requirements.txt")
        try:
            facts = kernel("machine") | kernel("accelerator") | software()
        except RuntimeError as error:
            raise InputError(f"JAX cannot start: {error}") from None
        asked = subprocess.run([python, "-I", "-c", _TORCH], capture_output=True, text=True)
        version, has_gpu = (None, None) if asked.returncode else asked.stdout.split()[-2:]
        facts["packages"]["torch"] = version
        if not version:
            return cls(facts, "PyTorch is not installed")
        sees_it = facts["platform"] == "cpu" or facts["platform"] == "gpu" and has_gpu == "True"
        return cls(facts, "" if sees_it else "this PyTorch cannot use the accelerator")

    @property
    def platform(self) -> str:
        return self.facts["platform"]


class Part:
    def __init__(
        self, path: Path, scratch: Path, seconds: float, machine: Machine, given: argparse.Namespace
    ) -> None:
        self.path, self.scratch, self.machine, self.given = path, scratch, machine, given
        self.tiny: bool = given.tiny
        self.figures: dict[str, Any] = {}
        self.failures: dict[str, str] = {}
        self.was_cut_short = False  # whether anything was given up for lack of time
        self._started, self.limit = time.monotonic(), seconds
        # A part begins with an empty cache, but for the corpora that have been downloaded.
        downloads = files.cache_folder().absolute() / "data"
        for folder in downloads, scratch / "cache":
            folder.mkdir(parents=True, exist_ok=True)
        (scratch / "cache" / "data").symlink_to(downloads)

    def seconds(self) -> float:
        return time.monotonic() - self._started

    def seconds_left(self) -> float:
        return self.limit - self.seconds()

    def at_once(self, gigabytes: float) -> int:
        """How many processes of that size may share the device. A TPU takes only one."""
        facts = self.machine.facts
        if self.given.at_once:
            return self.given.at_once
        if self.machine.platform != "gpu":
            return 1 if self.machine.platform == "tpu" else 2
        return max(1, min(int(facts["device_gigabytes"] // gigabytes), facts["cores"] // 2))

    def fail(self, name: str, reason: str) -> None:
        """The file is meant to be passed on, so it names no folder."""
        self.failures[name] = re.sub(r"(?<![\w.:/])(/[\w.+-]+)+/", "", reason).strip()[-2000:]
        print(f"{name} failed: {reason.strip()}", file=sys.stderr, flush=True)

    def save(self, status: str = "running") -> None:
        head = {"status": status, "tiny": self.tiny, "date": datetime.date.today().isoformat()}
        head |= {"seconds": round(self.seconds(), 1), "seconds_allowed": round(self.limit)}
        content = {"machine": self.machine.facts, **self.figures, "failures": self.failures}
        files.write_json(self.path, head | content)

    def python(self, *arguments: Any, **environment: str) -> Command:
        """On the first GPU alone."""
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        path = os.pathsep.join(filter(None, [str(CHECKOUT), os.environ.get("PYTHONPATH")]))
        shared = {"JAXMT_CACHE_DIR": str(self.scratch / "cache"), "PYTHONPATH": path}
        shared |= {"CUDA_VISIBLE_DEVICES": first, "PYTHONUNBUFFERED": "1"}
        return Command([sys.executable, *arguments], shared | environment)

    def log(self, name: str) -> Path:
        return self.scratch / f"{name}.log"

    def run(
        self, commands: Mapping[str, Command], at_once: int, observe: Callable[[], Any]
    ) -> dict[str, int]:
        """Runs the commands, and returns their exit codes. Meanwhile `observe` brings the figures
        up to date. If time is short, those that run at once get an equal share of it."""
        names = list(commands)
        codes: dict[str, int] = {}
        groups = [names[start : start + at_once] for start in range(0, len(names), at_once)]
        for place, group in enumerate(groups):
            end = self.seconds() + self.seconds_left() / (len(groups) - place)
            with contextlib.ExitStack() as stack:
                running = {name: self._start(name, commands[name], stack) for name in group}
                while self.seconds() < end and None in [x.poll() for x in running.values()]:
                    observe()
                    self.save()
                    time.sleep(POLL_SECONDS)
                codes |= {k: x.returncode for k, x in running.items() if x.poll() is not None}
            observe()
            self.save()
        return codes

    def _start(self, name: str, command: Command, stack: contextlib.ExitStack) -> subprocess.Popen:
        process = subprocess.Popen(
            list(map(str, command.line)),
            env=os.environ | dict(command.environment),
            cwd=CHECKOUT,
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(self.log(name).open("wb")),
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        stack.callback(_end, process)
        return process

    def conclude(self, commands: Mapping[str, Any], codes: Mapping[str, int]) -> None:
        """Records each command that failed, and whether any did not end in time."""
        for name in (name for name, code in codes.items() if code):
            self.fail(name, self.log(name).read_text("utf-8", "replace")[-4000:])
        self.was_cut_short |= bool(commands.keys() - codes.keys())


def _end(process: subprocess.Popen) -> None:
    """With the processes that it has started."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def flags(settings: Mapping[str, Any]) -> list[str]:
    return [f"--config.{key}={value}" for key, value in settings.items()]
