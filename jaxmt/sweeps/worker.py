"""The process that runs one trial. Its job is the first line of standard input, as JSON."""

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

    if job["evaluation"]:
        from jaxmt.config.resolve import resolve
        from jaxmt.inference.evaluation import evaluate_again
        from jaxmt.runs.run_folder import RunFolder

        evaluate_again(RunFolder(job["workdir"]), resolve(job["config"]), job["evaluation"])
    else:
        from jaxmt.training.run import train

        train(job["config"], job["workdir"])


def _exit_with_parent() -> None:
    """Standard input closes when the sweep's process ends, however it ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
