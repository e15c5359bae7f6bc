"""The local executor: one process per trial, as many at once as there are slots."""

import collections
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Sequence

from tqdm import tqdm

from jaxmt.sweeps.planning import Trial
from jaxmt.sweeps.slots import Slot

POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


def run_trials(trials: Sequence[Trial], slots: Sequence[Slot]) -> None:
    """Every trial ends with a result, whatever happens to the others."""
    log.info("Running %d trials on: %s", len(trials), "; ".join(slot.name for slot in slots))
    waiting, free = collections.deque(trials), list(slots)
    running: dict[subprocess.Popen, tuple[Trial, Slot]] = {}
    try:
        with tqdm(total=len(trials), unit="trial", smoothing=0, disable=None) as bar:
            while waiting or running:
                while waiting and free:
                    trial, slot = waiting.popleft(), free.pop()
                    running[_start(trial, slot)] = trial, slot
                time.sleep(POLL_SECONDS)
                for worker in [worker for worker in running if worker.poll() is not None]:
                    worker.communicate()
                    trial, slot = running.pop(worker)
                    free.append(slot)
                    done = len(trials) - len(waiting) - len(running)
                    outcome = _outcome(trial, worker.returncode)
                    log.info("[%d/%d] %s: %s", done, len(trials), trial.name, outcome)
                    bar.update()
    finally:
        for worker in running:
            worker.kill()
            worker.communicate()


def _start(trial: Trial, slot: Slot) -> subprocess.Popen:
    trial.run.path.mkdir(parents=True, exist_ok=True)
    job = {
        "workdir": str(trial.run.path),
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


def _outcome(trial: Trial, exit_code: int) -> str:
    result = trial.run.result(trial.evaluation)
    if result is None:
        last = trial.run.log_path.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        reason = f"killed by signal {-exit_code}" if exit_code < 0 else last
        result = {"status": "failed", "reason": reason}
        trial.run.write_result(result, trial.evaluation)
    if result["status"] != "done":
        return f"{result['status']}: {result['reason']} (see {trial.run.log_path})"
    if not (dev := result["dev"]):
        return "done"
    label = " (synthetic data)" * dev["data"]["synthetic"]
    return f"dev perplexity {dev['perplexity']:.2f}, BLEU {dev['bleu']:.1f}{label}"
