"""The process that runs a trial, or seeds of one row. Its job is a line of JSON on stdin."""

import json
import os
import sys
import threading
from typing import Any

from jaxmt.system import hosts, process
from jaxmt.system.errors import InputError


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
    from jaxmt.sweeps.jobs import perform
    from jaxmt.sweeps.trials import Trial

    if job["hosts"]:
        hosts.join(*job["hosts"])
    perform(list(map(Trial.from_json, job["trials"])))


def _exit_with_parent() -> None:
    """Standard input closes when the sweep's process ends, however it ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
