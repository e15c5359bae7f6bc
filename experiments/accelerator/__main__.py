"""Checks jaxmt on this machine's GPU or TPU (Linux), within 24 minutes.

Run it in a checkout, on an idle machine: python -m experiments.accelerator --output=DIR --data=DIR
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from experiments.accelerator import learning, recovery, speed, table
from experiments.accelerator.part import Machine, OutOfTime, Part
from jaxmt.runtime import signals
from jaxmt.runtime.errors import InputError

# Less than 8 and 24, which leaves time to end the processes.
PART_MINUTES, ALL_MINUTES = 7.75, 23.5


class Check(NamedTuple):
    name: str
    measure: Callable[[Part], None]
    weight: float  # its minutes when all parts run, and none before it ends early


CHECKS = {
    "1": Check("speed", speed.measure, 7.75),
    "2": Check("table", table.measure, 5.5),
    "3": Check("learning", learning.translation, 3.5),
    "4": Check("recovery", recovery.measure, 3.75),
    "5": Check("zaremba", learning.zaremba, 3),
}


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m experiments.accelerator", description=__doc__)
    add, numbers = parser.add_argument, {check.name: key for key, check in CHECKS.items()}
    listed = ", ".join(f"{number} {name}" for name, number in numbers.items())
    add("--output", type=Path, metavar="DIR", required=True, help="gets a JSON file for each part")
    add("--parts", nargs="+", default=CHECKS, metavar="PART", help=f"numbers or names: {listed}")
    add("--data", type=Path, metavar="DIR", help="for part 3: raw {train,dev}.{en,de}")
    add("--tiny", action="store_true", help="tiny models on synthetic data, to try it on a CPU")
    add("--torch", type=Path, default=sys.executable, metavar="PYTHON", help="one that has torch")
    add("--minutes", type=float, help="for each part (default: at most 8, and 24 in all)")
    add("--at-once", type=int, metavar="N", help="processes on the device (default: by its memory)")
    given = parser.parse_args(argv)
    names = (name for words in given.parts for name in words.split(","))
    given.parts = list(dict.fromkeys(numbers.get(name, name) for name in names))
    if unknown := [name for name in given.parts if name not in CHECKS]:
        parser.error(f"there is no part {unknown[0]}; there are {listed}")
    if any(value is not None and not value > 0 for value in (given.minutes, given.at_once)):
        parser.error("--minutes and --at-once must be above 0")
    return given


def main(argv: list[str] | None = None) -> int:
    """1 if anything failed. To run out of time is no failure: the file has what was reached."""
    given, end = parse(argv), time.monotonic() + 60 * ALL_MINUTES
    if given.data and "3" in given.parts:
        learning.check_data(given.data)
    given.output.mkdir(parents=True, exist_ok=True)
    # Several processes share the device, so none may take all its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    machine, checks = Machine.find(given.torch), [CHECKS[number] for number in given.parts]
    if machine.platform == "cpu" and not given.tiny:
        raise InputError("JAX sees no accelerator: add the extra [cuda] or [tpu], or give --tiny")
    statuses = []
    for place, check in enumerate(checks):
        share = check.weight / sum(later.weight for later in checks[place:])
        seconds = min(60 * PART_MINUTES, share * (end - time.monotonic()))
        seconds = 60 * given.minutes if given.minutes else seconds
        print(f"{check.name}: running, for at most {seconds / 60:.1f} minutes", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            part = Part(given.output / f"{check.name}.json", Path(scratch), seconds, machine, given)
            statuses.append(_perform(check, part))
        print(f"{check.name}: {statuses[-1]} ({part.path})", flush=True)
    return int("failed" in statuses)


def _perform(check: Check, part: Part) -> str:
    """One part's failure does not cost the others their turn."""
    status = "interrupted"
    try:
        part.save()
        check.measure(part)
        status = "skipped" if "skipped" in part.figures else "done"
        status = "out of time" if part.was_cut_short else status
    except OutOfTime:
        status = "out of time"
    except InputError as error:
        part.fail(check.name, str(error))
    except Exception:
        part.fail(check.name, traceback.format_exc())
    finally:
        part.save(status := "failed" if part.failures else status)
    return status


if __name__ == "__main__":
    signals.raise_on_stop()
    try:
        sys.exit(main())
    except (InputError, OSError) as error:
        print(f"accelerator: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit("accelerator: interrupted")
