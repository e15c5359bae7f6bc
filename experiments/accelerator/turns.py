"""Timing programs that share a device. They compile concurrently, and then run one at a time."""

import contextlib
import dataclasses
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from experiments.accelerator.part import OutOfTime, Part
from experiments.benchmark.processes import Figures, Process, TimedCommand, Turn, speeds

WARM_UP_SHARE = 0.4  # the largest share of a part's time that one set of programs may warm up for


@dataclasses.dataclass(frozen=True)
class Program:
    """A command to time in turns, and how to turn its output into figures."""

    turns: TimedCommand
    warm_up: int  # how many of its lines of progress come before the timing begins
    unit: str = "tokens"
    # Gives further figures from all its lines of progress, including those of the warm-up.
    describe: Callable[[list[re.Match]], Figures] = lambda _: {}


def time_in_turns(
    part: Part, programs: Mapping[str, Program], turns: int, record: Callable[[str, Figures], Any]
) -> None:
    """Time each program for `turns` turns, and pass its name and figures to `record` after each.

    A program that fails, or takes too long to warm up, drops out, and the others go on.
    """
    lines: dict[str, list[re.Match]] = {name: [] for name in programs}
    timed: dict[str, list[Turn]] = {name: [] for name in programs}
    ended: set[str] = set()
    first_line: dict[str, float] = {}  # the seconds until it came, which are mostly compilation

    def advance(name: str, reports: int) -> float | None:
        """Run a program for this many lines of progress. Return the seconds that the last line
        took, or None if the program has ended."""
        try:
            for _ in range(reports):
                seconds, line = running[name].run_until(programs[name].turns.turn_pattern)
                lines[name].append(line)
                first_line.setdefault(name, round(seconds, 1))
        except SystemExit as failure:
            if name in ended:
                part.was_cut_short = True
            else:
                part.fail(name, str(failure))
            return None
        return seconds

    def kill(names: Iterable[str]) -> None:
        for name in names:
            ended.add(name)
            running[name].kill()

    with contextlib.ExitStack() as stack:
        running = {
            name: stack.enter_context(Process(program.turns.command))
            for name, program in programs.items()
        }
        pool = stack.enter_context(ThreadPoolExecutor(len(programs)))
        stack.callback(kill, programs)  # otherwise Ctrl-C would wait for the pool
        alarm = threading.Timer(part.seconds_left(), kill, [programs])
        stack.callback(alarm.cancel)
        alarm.start()
        warming = {
            name: pool.submit(advance, name, program.warm_up) for name, program in programs.items()
        }
        wait(warming.values(), min(WARM_UP_SHARE * part.limit, 0.9 * part.seconds_left()))
        kill(name for name, future in warming.items() if not future.done())
        alive = [name for name, future in warming.items() if future.result() is not None]
        for _ in range(turns):
            for name in list(alive):
                # A device finishes its queued work while the program is suspended. The first half
                # of a turn thus gets some work for free, and also shares the device with the
                # previous program, so only the second half is timed.
                if (seconds := advance(name, 2)) is None:
                    alive.remove(name)
                    continue
                program = programs[name]
                timed[name].append(Turn(program.turns.count_work(lines[name][-1]), seconds))
                figures = speeds(timed[name], program.unit) | program.describe(lines[name])
                record(name, figures | {"seconds_to_first_line": first_line[name]})
    if part.seconds_left() <= 0:
        raise OutOfTime
