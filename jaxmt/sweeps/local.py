"""The local executor: one process per trial, as many at once as there are slots."""

import collections
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

from jaxmt.sweeps import outcomes
from jaxmt.sweeps.slots import Slot
from jaxmt.sweeps.trials import Trial
from jaxmt.system import signals

POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


def run_trials(
    groups: Sequence[Sequence[Trial]], slots: Sequence[Slot], cancelled: Callable[[], bool] = bool
) -> None:
    """Each group is one process. Every trial ends with a result, whatever happens to the others.
    On a stop signal, or once `cancelled`, the workers save and end before this raises."""
    total, done, stopping = sum(map(len, groups)), 0, False
    places = collections.Counter(slot.name for slot in slots)
    named = (name + (f" ({count} at once)" if count > 1 else "") for name, count in places.items())
    log.info("Running %d trial%s on: %s", total, "s" if total != 1 else "", "; ".join(named))
    waiting, free = collections.deque(groups), list(slots)
    running: dict[subprocess.Popen, tuple[Sequence[Trial], Slot]] = {}
    bar = tqdm(total=total, unit="trial", smoothing=0, disable=None)
    with signals.deferred() as stops, bar:
        try:
            while waiting or running:
                while waiting and free:
                    group, slot = waiting.popleft(), free.pop()
                    running[_start(group, slot)] = group, slot
                ended = [worker for worker in running if worker.poll() is not None]
                # A cluster signals this process and its workers alike, in any order.
                time.sleep(POLL_SECONDS)
                if not stopping and (stopping := bool(stops) or cancelled()):
                    log.info("Stopping: the running trials save first")
                    waiting.clear()
                    for worker in running:
                        worker.terminate()
                for worker in ended:
                    worker.communicate()
                    group, slot = running.pop(worker)
                    free.append(slot)
                    for trial in () if stopping or slot.rank else group:
                        done += 1
                        path = _log_path(group, slot)
                        outcomes.record_if_lost(trial, outcomes.cause(worker.returncode, path))
                        log.info("[%d/%d] %s", done, total, outcomes.describe(trial, path))
                        bar.update()
        except Exception:
            for worker in running:
                worker.terminate()
            for worker in running:
                worker.wait()
            raise
        finally:
            for worker in running:
                worker.kill()
                worker.communicate()
    if stopping:
        raise signals.Stopped


def _log_path(group: Sequence[Trial], slot: Slot) -> Path:
    path = group[0].run.log_path
    return path.with_suffix(f".{slot.rank}.txt") if slot.rank else path


def _start(group: Sequence[Trial], slot: Slot) -> subprocess.Popen:
    group[0].run.path.mkdir(parents=True, exist_ok=True)
    job = {
        "trials": [trial.to_json() for trial in group],
        "cores": slot.cores,
        "hosts": slot.coordinator and [slot.coordinator, slot.processes, slot.rank],
    }
    with _log_path(group, slot).open("ab") as output:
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
