"""The process that runs a trial, or seeds of one row. Its job is a line of JSON on stdin."""

import json
import os
import sys
import threading
from typing import Any

from jaxmt import hosts, process
from jaxmt.errors import InputError


def main() -> None:
    job = json.loads(sys.stdin.readline())
    # Before any library sizes its thread pool by the number of cores.
    if job["cores"] and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, job["cores"])
    process.set_up()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        _work(job)
    except (InputError, OSError, MemoryError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt as stop:
        sys.exit(f"stopped by {str(stop) or 'SIGINT'}")


def _work(job: dict[str, Any]) -> None:
    from jaxmt.sweeps.trials import Trial

    if job["hosts"]:
        hosts.join(*job["hosts"])
    first, *_ = trials = list(map(Trial.from_json, job["trials"]))
    if first.evaluation:
        from jaxmt.inference.evaluation import evaluate_again
        from jaxmt.runs.folders import exclusive

        with exclusive(first.run.path):
            evaluate_again(first.run, first.config, first.evaluation)
    else:
        from jaxmt.training.run import train_seeds

        train_seeds(first.config, {trial.config.seed: trial.run for trial in trials})


def _exit_with_parent() -> None:
    """Standard input closes when the sweep's process ends, however it ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
