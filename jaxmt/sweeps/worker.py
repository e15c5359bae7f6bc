"""The process that runs a trial, or seeds of one row. Its job is a line of JSON on stdin."""

import json
import os
import sys
import threading

from jaxmt import process


def main() -> None:
    job = json.loads(sys.stdin.readline())
    # Before any library sizes its thread pool by the number of cores.
    if job["cores"] and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, job["cores"])
    process.set_up()
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    from jaxmt.config.resolve import resolve
    from jaxmt.runs.run_folder import RunFolder

    config = resolve(job["config"])
    runs = {seed: RunFolder(path) for seed, path in job["runs"]}
    if job["evaluation"]:
        from jaxmt.inference.evaluation import evaluate_again

        evaluate_again(runs[config.seed], config, job["evaluation"])
    else:
        from jaxmt.training.run import train_seeds

        train_seeds(config, runs)


def _exit_with_parent() -> None:
    """Standard input closes when the sweep's process ends, however it ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
