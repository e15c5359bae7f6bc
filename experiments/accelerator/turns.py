"""Timing programs that share a device: they compile side by side, and then run one at a time."""

import contextlib
import dataclasses
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from experiments.accelerator.part import OutOfTime, Part
from experiments.benchmark.processes import Process, Training, speeds

WARM_UP_SHARE = 0.4  # of a part's time, at most, for one set of programs


@dataclasses.dataclass(frozen=True)
class Program:
    turns: Training
    warm_up: int  # reports
    unit: str = "tokens"
    # More figures, given each line of report, from the first of the warm-up on.
    describe: Callable[[list[re.Match]], dict[str, Any]] = lambda _: {}


def time_in_turns(
    part: Part, programs: Mapping[str, Program], turns: int, keep: Callable[[str, dict], Any]
) -> None:
    """`keep` gets a program's figures after each of its turns. One that fails, or is too slow to
    warm up, drops out."""
    lines: dict[str, list[re.Match]] = {name: [] for name in programs}
    timed: dict[str, list[tuple[float, float]]] = {name: [] for name in programs}
    ended: set[str] = set()

    def advance(name: str, reports: int) -> float | None:
        """The seconds that the last of them took."""
        try:
            for _ in range(reports):
                seconds, line = running[name].until(programs[name].turns.report)
                lines[name].append(line)
        except SystemExit as failure:
            if name in ended:
                part.was_cut_short = True
            else:
                part.fail(name, str(failure))
            return None
        return seconds

    def end(names: Iterable[str]) -> None:
        for name in names:
            ended.add(name)
            running[name].kill()

    with contextlib.ExitStack() as stack:
        running = {k: stack.enter_context(Process(x.turns.command)) for k, x in programs.items()}
        pool = stack.enter_context(ThreadPoolExecutor(len(programs)))
        stack.callback(end, programs)  # or Ctrl-C would wait for the pool
        alarm = threading.Timer(part.seconds_left(), end, [programs])
        stack.callback(alarm.cancel)
        alarm.start()
        warming = {name: pool.submit(advance, name, x.warm_up) for name, x in programs.items()}
        wait(warming.values(), min(WARM_UP_SHARE * part.limit, 0.9 * part.seconds_left()))
        end(name for name, future in warming.items() if not future.done())
        alive = [name for name, future in warming.items() if future.result() is not None]
        for _ in range(turns):
            for name in list(alive):
                # A device works on while its program is suspended, so a turn's first stretch has
                # some work done for free, and shares the device with the last program. Only the
                # second is timed.
                if (seconds := advance(name, 2)) is None:
                    alive.remove(name)
                    continue
                program = programs[name]
                timed[name].append((program.turns.tokens(lines[name][-1]), seconds))
                keep(name, speeds(timed[name], program.unit) | program.describe(lines[name]))
    if part.seconds_left() <= 0:
        raise OutOfTime
