"""Check jaxmt on this machine's GPU or TPU, in parts of at most 8 minutes (Linux only).

Run it in a checkout, on an idle machine: python -m experiments.accelerator --output=DIR --data=DIR
"""

import argparse
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from experiments.accelerator import learning, recovery, speed, sweeps
from experiments.accelerator.part import Machine, OutOfTime, Part, Status
from experiments.common import add_torch_option
from jaxmt.runtime import signals
from jaxmt.runtime.errors import InputError

PART_MINUTES = 7.75  # a little under the promised 8, to leave time for ending the processes


class Check(NamedTuple):
    """A part of the check."""

    name: str
    measure: Callable[[Part], None]


# The parts by their numbers, in the order in which they run: the most important comes first.
CHECKS = {
    "6": Check("sweep", sweeps.kill_and_resume),
    "1": Check("speed", speed.measure),
    "7": Check("iwslt", sweeps.iwslt),
    "2": Check("table", sweeps.table),
    "3": Check("learning", learning.translation),
    "4": Check("recovery", recovery.measure),
    "5": Check("zaremba", learning.zaremba),
}


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m experiments.accelerator", description=__doc__)
    add, numbers = parser.add_argument, {check.name: key for key, check in CHECKS.items()}
    listed = ", ".join(f"{number} {name}" for name, number in numbers.items())
    add(
        "--output",
        type=Path,
        metavar="DIR",
        required=True,
        help="the folder that gets a JSON file for each part",
    )
    add(
        "--parts",
        nargs="+",
        default=CHECKS,
        metavar="PART",
        help=f"the parts to run, by number or name: {listed}",
    )
    add(
        "--data",
        type=Path,
        metavar="DIR",
        help="for part 3: a folder with raw text in train.en, train.de, dev.en and dev.de",
    )
    add(
        "--tiny",
        action="store_true",
        help="use tiny models and synthetic data, to try the check on a CPU",
    )
    add_torch_option(parser)
    add("--minutes", type=float, default=PART_MINUTES, help="each part's time limit (default: 8)")
    add(
        "--workdir",
        type=Path,
        default=Path("runs/luong-iwslt_published"),
        metavar="DIR",
        help="for part 7: the sweep's folder, from which it resumes (default: %(default)s)",
    )
    add(
        "--at-once",
        type=int,
        metavar="N",
        help="how many processes share the device (default: as many as its memory allows)",
    )
    given = parser.parse_args(argv)
    names = (name for words in given.parts for name in words.split(","))
    given.parts = list(dict.fromkeys(numbers.get(name, name) for name in names))
    if unknown := [name for name in given.parts if name not in CHECKS]:
        parser.error(f"there is no part {unknown[0]}; choose from {listed}")
    if any(value is not None and not value > 0 for value in (given.minutes, given.at_once)):
        parser.error("--minutes and --at-once must be above 0")
    return given


def main(argv: list[str] | None = None) -> int:
    """Run the chosen parts, and return 1 if any failed. Running out of time is not a failure: the
    part's file then has the figures that it reached."""
    given = parse(argv)
    if given.data and "3" in given.parts:
        learning.check_data(given.data)
    given.output.mkdir(parents=True, exist_ok=True)
    # Several processes share the device, so none may take all its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    machine, checks = Machine.find(given.torch), [CHECKS[number] for number in given.parts]
    if machine.platform == "cpu" and not given.tiny:
        raise InputError(
            "JAX sees no accelerator: install jaxmt with the extra [cuda] or [tpu], "
            "or give --tiny to try the check on the CPU"
        )
    statuses = []
    for check in checks:
        print(f"{check.name}: running, for at most {given.minutes:.3g} minutes", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            path = given.output / f"{check.name}.json"
            part = Part(path, Path(scratch), 60 * given.minutes, machine, given)
            statuses.append(_perform(check, part))
        print(f"{check.name}: {statuses[-1]} ({part.path})", flush=True)
    return int(Status.FAILED in statuses)


def _perform(check: Check, part: Part) -> Status:
    """Run one part, save its file, and return its status. Errors are recorded rather than raised,
    so that the later parts still run."""
    status = Status.INTERRUPTED
    try:
        part.save()
        check.measure(part)
        status = Status.SKIPPED if "skipped" in part.figures else Status.DONE
        status = Status.OUT_OF_TIME if part.was_cut_short else status
    except OutOfTime:
        status = Status.OUT_OF_TIME
    except InputError as error:
        part.fail(check.name, str(error))
    except Exception:
        part.fail(check.name, traceback.format_exc())
    finally:
        part.save(status := Status.FAILED if part.failures else status)
    return status


def run_as_command() -> None:
    """Run the check with this process's arguments, and exit. An error is printed as one line."""
    signals.raise_on_stop()
    try:
        sys.exit(main())
    except (InputError, OSError) as error:
        print(f"accelerator: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit("accelerator: interrupted")
