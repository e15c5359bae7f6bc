"""Timing other processes, either as whole commands or in alternating turns.

In a turn, one program runs until it prints its next line of progress while the others are
suspended. A machine whose speed drifts then affects all programs alike.
"""

import contextlib
import dataclasses
import multiprocessing
import os
import pkgutil
import re
import shlex
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypedDict

# Measurements as they are stored in JSON. Their keys depend on the part and on its programs.
Figures = dict[str, Any]


class Timing(NamedTuple):
    """The wall time of a whole command, and the peak memory of its largest process."""

    seconds: float
    peak_gigabytes: float


class Turn(NamedTuple):
    """One timed turn of a program."""

    work: float  # the number of tokens or sentences that it processed
    seconds: float


class Summary(TypedDict):
    median: float
    least: float
    most: float
    count: int


@dataclasses.dataclass(frozen=True)
class Command:
    """A command line, and the environment variables that it adds to this process's."""

    line: Sequence[Any]
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)


class Process:
    """A running command whose output is read line by line.

    `run_until` suspends the command at a given line, so that it runs only while it is being timed.
    Leaving the `with` block kills it.
    """

    def __init__(self, command: Command) -> None:
        self._line = list(map(str, command.line))
        self._output: list[str] = []
        # The resident memory of its largest single process. It is known once the command ends.
        self.peak_gigabytes = 0.0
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
        """Kill the command. Another thread that is waiting for its output then gets a failure."""
        if self._child.returncode is None:
            os.kill(self._child.pid, signal.SIGKILL)

    def run_until(self, pattern: str) -> tuple[float, re.Match]:
        """Resume the command until a line matches `pattern`, and then suspend it. Return the
        seconds that this took, and the match."""
        seconds, found = self._run(pattern)
        if not found:
            raise self._failure()
        os.kill(self._child.pid, signal.SIGSTOP)
        return seconds, found

    def finish(self) -> float:
        """Let the command run to its end, and return the seconds that this took."""
        seconds, _ = self._run(None)
        if self._reap():
            raise self._failure()
        return seconds

    def _run(self, pattern: str | None) -> tuple[float, re.Match | None]:
        """Resume the command and read its output, up to a line that matches `pattern` or else to
        the end. Return the seconds that this took, and any match."""
        assert self._child.stdout
        started, found = time.perf_counter(), None
        os.kill(self._child.pid, signal.SIGCONT)
        while not found and (line := self._child.stdout.readline()):
            self._output.append(line)
            found = re.search(pattern, line) if pattern else None
        return time.perf_counter() - started, found

    def _reap(self) -> int:
        """Wait for the command to exit, record its peak memory, and return its exit code."""
        _, status, usage = os.wait4(self._child.pid, 0)
        self.peak_gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        self._child.returncode = os.waitstatus_to_exitcode(status)
        self._child.communicate()
        return self._child.returncode

    def _failure(self) -> SystemExit:
        """Return an error that ends the benchmark and shows the command's last lines."""
        return SystemExit(f"{shlex.join(self._line)} failed:\n{''.join(self._output[-30:])}")


def run(command: Command) -> Timing:
    """Run a command to its end, and return its wall time and peak memory."""
    with Process(command) as process:
        seconds = process.finish()
    return Timing(seconds, process.peak_gigabytes)


@dataclasses.dataclass(frozen=True)
class TimedCommand:
    """A command that can be timed in turns, because it prints a line at the end of each."""

    command: Command
    turn_pattern: str  # matches the line that ends a turn
    count_work: Callable[[re.Match], float]  # gives that turn's target tokens, without padding
    ready_pattern: str = ""  # matches a line which says that the data is prepared


def in_turns(programs: Mapping[str, TimedCommand], warm_up: int, turns: int) -> Figures:
    """Return each program's steady-state speed and peak memory, by its name.

    Each program first runs `warm_up` untimed turns. Then the programs alternate for `turns` timed
    turns, and finally each runs to its end.
    """
    running: dict[str, Process] = {}
    results: dict[str, Figures] = {name: {} for name in programs}
    timed: dict[str, list[Turn]] = {name: [] for name in programs}
    with contextlib.ExitStack() as stack:
        for name, program in programs.items():
            process = running[name] = stack.enter_context(Process(program.command))
            if program.ready_pattern:
                results[name]["seconds_until_ready"] = process.run_until(program.ready_pattern)[0]
            for _ in range(warm_up):
                process.run_until(program.turn_pattern)
        for _ in range(turns):
            for name, program in programs.items():
                seconds, line = running[name].run_until(program.turn_pattern)
                timed[name].append(Turn(program.count_work(line), seconds))
        for name, process in running.items():
            process.finish()
            results[name] |= speeds(timed[name]) | {"peak_gigabytes": process.peak_gigabytes}
    return results


def race(programs: Mapping[str, Callable[[], Timing]], rounds: int) -> Figures:
    """Run whole commands one after another, `rounds` times over, and return their timings.

    Under "ratios", the result says how many times as fast as each other program the first one is.
    """
    results = [[program() for program in programs.values()] for _ in range(rounds)]
    figures: Figures = {}
    for name, timings in zip(programs, zip(*results, strict=True), strict=True):
        seconds, peaks = zip(*timings, strict=True)
        figures[name] = {"seconds": summary(seconds), "peak_gigabytes": max(peaks)}
    medians = {name: figures[name]["seconds"]["median"] for name in programs}
    first, *others = programs
    return figures | {"ratios": {name: medians[name] / medians[first] for name in others}}


def speeds(turns: Sequence[Turn], unit: str = "tokens") -> Figures:
    """Return a summary of the turns' speeds, and the overall speed of all turns together."""
    counts, times = zip(*turns, strict=True)
    return {
        f"{unit}_per_second": summary([count / took for count, took in turns]),
        f"overall_{unit}_per_second": sum(counts) / sum(times),
    }


def summary(values: Sequence[float]) -> Summary:
    return Summary(
        median=statistics.median(values), least=min(values), most=max(values), count=len(values)
    )


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a new process, and return its result. If this process started JAX, it
    would hold on to the accelerator, and its memory would count towards every child's peak."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_kernel(name: str, *arguments: Any) -> Any:
    """Call a function of kernels.py in a new process, because that module imports JAX."""
    return in_new_process(call_by_name, f"experiments.benchmark.kernels:{name}", *arguments)


def call_by_name(name: str, *arguments: Any) -> Any:
    """Import the function that "MODULE:FUNCTION" names, call it, and return its result."""
    return pkgutil.resolve_name(name)(*arguments)
