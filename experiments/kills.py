"""Kill `jaxmt train` at random moments, and compare the outcome with an uninterrupted run's.

Run it in a checkout: python -m experiments.kills --output experiments/results/kills.json
"""

import argparse
import enum
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypedDict

from experiments.common import add_set_option, print_and_store
from jaxmt.store.run_folder import RunFolder

# These use every kind of state that a restart could lose: dropout's keys, Adam's moments, and a
# learning rate that depends on the dev scores.
OPTIONS = [
    "--config=luong",
    "--config.model.attention.window=local_p",
    "--config.model.dropout=0.2",
    "--config.train.steps=1500",
    "--config.train.schedule=plateau",
    "--config.train.checkpoint_every=50",
    "--config.train.log_every=7",
]


class Event(enum.StrEnum):
    """Something in a run after which it is killed. The values are stored in the results."""

    SAVE = "a save begins"
    METRICS = "a line of metrics"
    START = "the start"


# The longest time from each event to the kill, in seconds.
DELAYS = {Event.SAVE: 0.1, Event.METRICS: 0.3, Event.START: 5.0}


class Kill(TypedDict):
    """When a run was killed, and what state that left it in."""

    after: Event
    exit_code: int
    step: int
    in_a_save: bool


def start_training(options: Sequence[str], run: RunFolder, **environment: str) -> subprocess.Popen:
    command = [sys.executable, "-m", "jaxmt", "train", f"--workdir={run.path}", *options]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)


def kill_once(options: Sequence[str], run: RunFolder, event: Event, delay: float) -> Kill:
    """Start training, send SIGKILL `delay` seconds after the event, and describe the kill."""

    def partial_saves() -> set[tuple[Path, int]]:
        try:
            return {(x, x.stat().st_mtime_ns) for x in run.checkpoints.path.glob("*.partial*")}
        except FileNotFoundError:
            return set()

    def last_step() -> int:
        return max((line["step"] for line in run.metrics()), default=0)

    leftovers, reached = partial_saves(), last_step()
    has_happened: dict[Event, Callable[[], Any]] = {
        Event.SAVE: lambda: partial_saves() - leftovers,
        Event.METRICS: lambda: last_step() > reached,
        Event.START: lambda: True,
    }
    process = start_training(options, run)
    try:
        while process.poll() is None and not has_happened[event]():
            time.sleep(0.002)
        time.sleep(delay)
    finally:
        process.kill()
    return {
        "after": event,
        "exit_code": process.wait(),
        "step": last_step(),
        "in_a_save": bool(partial_saves() - leftovers),
    }


def outcome(run: RunFolder) -> dict[str, Any]:
    """Return everything that a run has produced, except its timings, for comparing two runs."""

    def weights(which: str) -> tuple[int, dict[str, bytes]]:
        step = run.checkpoints.find(which)
        return step, {k: x.read().tobytes() for k, x in run.checkpoints.weights(step).items()}

    def untimed(content: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in content.items() if "second" not in key}

    result = run.read_result()
    return {
        "latest_weights": weights("latest"),
        "best_checkpoint": weights("best"),
        "metrics": list(map(untimed, run.metrics())),
        "result": untimed(result.to_json() if result else {}),
        "hypotheses": {path.name: path.read_bytes() for path in run.path.glob("eval/*.txt")},
    }


def main() -> int:
    parser = argparse.ArgumentParser("python -m experiments.kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="how often to kill the run")
    parser.add_argument("--seed", type=int, default=1, help="the seed for the moments of the kills")
    parser.add_argument("--output", type=Path, metavar="JSON")
    add_set_option(parser)
    given = parser.parse_args()
    options = OPTIONS + [f"--config.{setting}" for setting in given.set]
    rng = random.Random(given.seed)
    with tempfile.TemporaryDirectory() as scratch:
        straight, killed = RunFolder(f"{scratch}/straight"), RunFolder(f"{scratch}/killed")
        start_training(options, straight).wait()
        events = rng.choices(list(DELAYS), weights=(2, 2, 1), k=given.kills)
        kills = [kill_once(options, killed, x, rng.uniform(0, DELAYS[x])) for x in events]
        # Finish with an empty cache, as on a new machine. The run then compiles again, and on a GPU
        # chooses its kernels again.
        start_training(options, killed, JAXMT_CACHE_DIR=f"{scratch}/cache").wait()
        ours, theirs = outcome(killed), outcome(straight)
    identical = {key: ours[key] == theirs[key] for key in theirs}
    report = {"options": options, "identical": identical, "kills": kills}
    print_and_store(report, given.output)
    return int(not all(identical.values()) or any(kill["exit_code"] >= 0 for kill in kills))


if __name__ == "__main__":
    sys.exit(main())
