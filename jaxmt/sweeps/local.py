"""The local executor: one process per trial, as many at once as there are slots."""

import collections
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from jaxmt.sweeps.planning import Trial
from jaxmt.sweeps.slots import Slot

POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


def run_trials(groups: Sequence[Sequence[Trial]], slots: Sequence[Slot]) -> None:
    """Each group is one process. Every trial ends with a result, whatever happens to the others."""
    total, done = sum(map(len, groups)), 0
    log.info("Running %d trials on: %s", total, "; ".join(slot.name for slot in slots))
    waiting, free = collections.deque(groups), list(slots)
    running: dict[subprocess.Popen, tuple[Sequence[Trial], Slot]] = {}
    try:
        with tqdm(total=total, unit="trial", smoothing=0, disable=None) as bar:
            while waiting or running:
                while waiting and free:
                    group, slot = waiting.popleft(), free.pop()
                    running[_start(group, slot)] = group, slot
                time.sleep(POLL_SECONDS)
                for worker in [worker for worker in running if worker.poll() is not None]:
                    worker.communicate()
                    group, slot = running.pop(worker)
                    free.append(slot)
                    for trial in group:
                        done += 1
                        outcome = _outcome(trial, worker.returncode, group[0].run.log_path)
                        log.info("[%d/%d] %s: %s", done, total, trial.name, outcome)
                        bar.update()
    finally:
        for worker in running:
            worker.kill()
            worker.communicate()


def _start(group: Sequence[Trial], slot: Slot) -> subprocess.Popen:
    trial = group[0]
    trial.run.path.mkdir(parents=True, exist_ok=True)
    job = {
        "runs": [[member.config.seed, str(member.run.path)] for member in group],
        "config": trial.config.to_dict(),
        "evaluation": trial.evaluation,
        "cores": slot.cores,
    }
    with trial.run.log_path.open("ab") as output:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "jaxmt.sweeps.worker"],
            env=os.environ | slot.environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C is for the sweep, which then stops its workers
        )
    assert worker.stdin
    worker.stdin.write(json.dumps(job).encode() + b"\n")
    worker.stdin.flush()
    return worker


def _outcome(trial: Trial, exit_code: int, log_path: Path) -> str:
    result = trial.run.result(trial.evaluation)
    if result is None:
        last = log_path.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        reason = f"killed by signal {-exit_code}" if exit_code < 0 else last
        result = {"status": "failed", "reason": reason}
        trial.run.write_result(result, trial.evaluation)
    if result["status"] != "done":
        return f"{result['status']}: {result['reason']} (see {log_path})"
    if not (dev := result["dev"]):
        return "done"
    label = " (synthetic data)" * dev["data"]["synthetic"]
    return f"dev perplexity {dev['perplexity']:.2f}, BLEU {dev['bleu']:.1f}{label}"
