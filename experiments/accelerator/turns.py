"""Timing programs that share a device: they compile side by side, and then run one at a time."""

import contextlib
import dataclasses
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from experiments.accelerator.part import OutOfTime, Part
from experiments.benchmark.processes import Process, Training, speeds


@dataclasses.dataclass(frozen=True)
class Program:
    turns: Training
    warm_up: int  # turns
    unit: str = "tokens"
    # More figures, given the line that ended each turn, from the first of the warm-up on.
    describe: Callable[[list[re.Match]], dict[str, Any]] = lambda _: {}


def time_in_turns(
    part: Part, programs: Mapping[str, Program], turns: int, keep: Callable[[str, dict], Any]
) -> None:
    """`keep` gets a program's figures after each of its turns. One that fails drops out."""
    lines: dict[str, list[re.Match]] = {name: [] for name in programs}
    timed: dict[str, list[tuple[float, float]]] = {name: [] for name in programs}

    def take_turn(name: str) -> float | None:
        try:
            seconds, line = running[name].until(programs[name].turns.report)
        except SystemExit as failure:
            if part.seconds_left() > 0:
                part.fail(name, str(failure))
            return None
        lines[name].append(line)
        return seconds

    def warm_up(name: str) -> bool:
        return all(take_turn(name) is not None for _ in range(programs[name].warm_up))

    def end_all() -> None:
        for process in running.values():
            process.kill()

    with contextlib.ExitStack() as stack:
        running = {k: stack.enter_context(Process(x.turns.command)) for k, x in programs.items()}
        pool = stack.enter_context(ThreadPoolExecutor(len(programs)))
        stack.callback(end_all)  # or Ctrl-C would wait for the pool
        alarm = threading.Timer(part.seconds_left(), end_all)
        stack.callback(alarm.cancel)
        alarm.start()
        warm = list(pool.map(warm_up, programs))
        alive = [name for name, is_warm in zip(programs, warm, strict=True) if is_warm]
        for _ in range(turns):
            for name in list(alive):
                if (seconds := take_turn(name)) is None:
                    alive.remove(name)
                    continue
                program = programs[name]
                timed[name].append((program.turns.tokens(lines[name][-1]), seconds))
                keep(name, speeds(timed[name], program.unit) | program.describe(lines[name]))
    if part.seconds_left() <= 0:
        raise OutOfTime
