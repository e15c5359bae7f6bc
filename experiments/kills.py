"""Kills `jaxmt train` at random moments, and compares the outcome with an unbroken run's.

Run it in a checkout: python -m experiments.kills --output experiments/results/kills.json
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from experiments.common import add_set_option
from jaxmt.runtime import files
from jaxmt.store.run_folder import RunFolder

# Dropout, Adam, and a rate that depends on dev scores: all state that a restart could lose.
OPTIONS = [
    "--config=luong",
    "--config.model.attention.window=local_p",
    "--config.model.dropout=0.2",
    "--config.train.steps=1500",
    "--config.train.schedule=plateau",
    "--config.train.checkpoint_every=50",
    "--config.train.log_every=7",
]
# How long after each sign the kill may come, in seconds.
DELAYS = {"a save begins": 0.1, "a line of metrics": 0.3, "the start": 5.0}


def train(options: Sequence[str], run: RunFolder, **environment: str) -> subprocess.Popen:
    command = [sys.executable, "-m", "jaxmt", "train", f"--workdir={run.path}", *options]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)


def kill_once(options: Sequence[str], run: RunFolder, sign: str, delay: float) -> dict[str, Any]:
    """Starts training and sends SIGKILL that long after the sign. Says what the kill left."""

    def saves() -> set[tuple[Path, int]]:
        try:
            return {(x, x.stat().st_mtime_ns) for x in run.checkpoints.path.glob("*.partial*")}
        except FileNotFoundError:
            return set()

    def last_step() -> int:
        return max((line["step"] for line in run.metrics()), default=0)

    leftovers, reached = saves(), last_step()
    signs: dict[str, Callable[[], Any]] = {
        "a save begins": lambda: saves() - leftovers,
        "a line of metrics": lambda: last_step() > reached,
        "the start": lambda: True,
    }
    process = train(options, run)
    try:
        while process.poll() is None and not signs[sign]():
            time.sleep(0.002)
        time.sleep(delay)
    finally:
        process.kill()
    return {
        "after": sign,
        "exit_code": process.wait(),
        "step": last_step(),
        "in_a_save": bool(saves() - leftovers),
    }


def outcome(run: RunFolder) -> dict[str, Any]:
    """Everything that a run produces, but for its timings."""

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
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1, help="of the moments")
    parser.add_argument("--output", type=Path, metavar="JSON")
    add_set_option(parser)
    given = parser.parse_args()
    options = OPTIONS + [f"--config.{setting}" for setting in given.set]
    chance = random.Random(given.seed)
    with tempfile.TemporaryDirectory() as scratch:
        straight, killed = RunFolder(f"{scratch}/straight"), RunFolder(f"{scratch}/killed")
        train(options, straight).wait()
        signs = chance.choices(list(DELAYS), weights=(2, 2, 1), k=given.kills)
        kills = [kill_once(options, killed, x, chance.uniform(0, DELAYS[x])) for x in signs]
        # As on a new machine, which compiles, and on a GPU chooses its kernels, again.
        train(options, killed, JAXMT_CACHE_DIR=f"{scratch}/cache").wait()
        ours, theirs = outcome(killed), outcome(straight)
    identical = {key: ours[key] == theirs[key] for key in theirs}
    report = {"options": options, "identical": identical, "kills": kills}
    print(json.dumps(report, indent=1))
    if given.output:
        files.write_json(given.output, report)
    return int(not all(identical.values()) or any(kill["exit_code"] >= 0 for kill in kills))


if __name__ == "__main__":
    sys.exit(main())
