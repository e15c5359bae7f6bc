"""The process that runs a slot's trials. Each job, a trial or seeds of one row, is a line of JSON
on stdin, and it says on stdout when it is ready for the next. It ends at null, or any failure."""

import contextlib
import ctypes
import json
import os
import queue
import sys
import threading
from collections.abc import Iterator
from typing import Any

from jaxmt.runtime import hosts, process
from jaxmt.runtime.errors import InputError
from jaxmt.sweeps import leftovers

READY = b"ready\n"


def main() -> None:
    answers = os.dup(1)
    os.dup2(2, 1)
    lines = _input_lines()
    job = json.loads(next(lines))
    # Before any library sizes its thread pool by the number of cores.
    if job["cores"] and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, job["cores"])
    process.set_up()
    process.own()
    # Input is read all the time, so that the sweep's end is noticed in the middle of a trial.
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_pass_on, args=(lines, jobs), daemon=True).start()
    try:
        while True:
            _work(job)
            if job["alone"] or _has_run_a_plugin():
                return
            leftovers.drop()
            _send_output_to(os.devnull)
            os.write(answers, b"\n" + READY)
            if not (job := json.loads(jobs.get())):
                return
            _send_output_to(job["log"])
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


def _has_run_a_plugin() -> bool:
    """A trial that names none may still load one, for a member of its ensemble."""
    from jaxmt.config import plugins

    return bool(plugins.read.cache_info().currsize)


def _send_output_to(path: str) -> None:
    """Python's and native libraries' alike. What either still buffers goes to the earlier file."""
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(OSError):
            stream.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)
    with open(path, "ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)


def _pass_on(lines: Iterator[bytes], jobs: queue.SimpleQueue[bytes]) -> None:
    for line in lines:
        jobs.put(line)


def _input_lines() -> Iterator[bytes]:
    """Exits when standard input closes, as it does however the sweep's process ends. A thread that
    waited in `sys.stdin` would hold a lock that Python needs to exit."""
    unfinished = b""
    while block := os.read(0, 2**16):
        *lines, unfinished = (unfinished + block).split(b"\n")
        yield from lines
    os._exit(1)


if __name__ == "__main__":
    main()
