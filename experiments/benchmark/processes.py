"""Timing other processes: alone, or in turns."""

import contextlib
import dataclasses
import multiprocessing
import os
import re
import shlex
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any


@dataclasses.dataclass(frozen=True)
class Command:
    line: Sequence[Any]
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)


class Process:
    """A command whose clock runs only while it is being waited for. Otherwise it is suspended."""

    def __init__(self, command: Command) -> None:
        self._line = list(map(str, command.line))
        self._output: list[str] = []
        self.peak_gigabytes = 0.0  # resident, of the largest single process; known once it ends
        self._child = subprocess.Popen(
            self._line,
            env=os.environ | dict(command.environment),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: Any) -> None:
        if self._child.returncode is None:
            self.kill()
            self._reap()

    def kill(self) -> None:
        """From another thread: whoever waits for it then gets its failure."""
        if self._child.returncode is None:
            os.kill(self._child.pid, signal.SIGKILL)

    def until(self, pattern: str) -> tuple[float, re.Match]:
        """Runs up to the next line that matches. Returns the seconds taken, and the match."""
        seconds, found = self._run(pattern)
        if not found:
            raise self._failure()
        os.kill(self._child.pid, signal.SIGSTOP)
        return seconds, found

    def finish(self) -> float:
        seconds, _ = self._run(None)
        if self._reap():
            raise self._failure()
        return seconds

    def _run(self, pattern: str | None) -> tuple[float, re.Match | None]:
        assert self._child.stdout
        started, found = time.perf_counter(), None
        os.kill(self._child.pid, signal.SIGCONT)
        while not found and (line := self._child.stdout.readline()):
            self._output.append(line)
            found = re.search(pattern, line) if pattern else None
        return time.perf_counter() - started, found

    def _reap(self) -> int:
        _, status, usage = os.wait4(self._child.pid, 0)
        self.peak_gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        self._child.returncode = os.waitstatus_to_exitcode(status)
        self._child.communicate()
        return self._child.returncode

    def _failure(self) -> SystemExit:
        return SystemExit(f"{shlex.join(self._line)} failed:\n{''.join(self._output[-30:])}")


def run(command: Command) -> tuple[float, float]:
    """The wall time, and the peak memory in gigabytes."""
    with Process(command) as process:
        seconds = process.finish()
    return seconds, process.peak_gigabytes


@dataclasses.dataclass(frozen=True)
class Training:
    """A command that writes a line matching `report` after every turn's updates."""

    command: Command
    report: str
    tokens: Callable[[re.Match], float]  # the real target tokens of the turn that a line ends
    ready: str = ""  # a line that says the data is prepared


def in_turns(programs: Mapping[str, Training], warm_up: int, turns: int) -> dict[str, Any]:
    """Steady-state speeds. One program runs at a time, a few seconds each, so a machine whose
    speed drifts treats all alike."""
    running: dict[str, Process] = {}
    results: dict[str, dict[str, Any]] = {name: {} for name in programs}
    timed: dict[str, list[tuple[float, float]]] = {name: [] for name in programs}
    with contextlib.ExitStack() as stack:
        for name, program in programs.items():
            process = running[name] = stack.enter_context(Process(program.command))
            if program.ready:
                results[name]["seconds_until_ready"] = process.until(program.ready)[0]
            for _ in range(warm_up):
                process.until(program.report)
        for _ in range(turns):
            for name, program in programs.items():
                seconds, line = running[name].until(program.report)
                timed[name].append((program.tokens(line), seconds))
        for name, process in running.items():
            process.finish()
            results[name] |= speeds(timed[name]) | {"peak_gigabytes": process.peak_gigabytes}
    return results


def race(programs: Mapping[str, Callable[[], tuple[float, float]]], rounds: int) -> dict[str, Any]:
    """Whole commands in turns. A ratio says how many times as fast the first is as another."""
    results = [[program() for program in programs.values()] for _ in range(rounds)]
    figures: dict[str, Any] = {}
    for name, own in zip(programs, zip(*results, strict=True), strict=True):
        seconds, peaks = zip(*own, strict=True)
        figures[name] = {"seconds": summary(seconds), "peak_gigabytes": max(peaks)}
    (_, first), *others = ((name, x["seconds"]["median"]) for name, x in figures.items())
    return figures | {"ratios": {name: seconds / first for name, seconds in others}}


def speeds(turns: Sequence[tuple[float, float]], unit: str = "tokens") -> dict[str, Any]:
    """From each turn's count and seconds."""
    counts, times = zip(*turns, strict=True)
    return {
        f"{unit}_per_second": summary([count / took for count, took in turns]),
        f"overall_{unit}_per_second": sum(counts) / sum(times),
    }


def summary(values: Sequence[float]) -> dict[str, Any]:
    spread = {"least": min(values), "most": max(values), "count": len(values)}
    return {"median": statistics.median(values), **spread}


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` in a fresh process. JAX in this one would hold on to an accelerator, and
    its memory would count towards every child's peak."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
