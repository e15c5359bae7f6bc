"""The process that runs one slot's trials, one after another.

Each job, which is a trial or several seeds of one row, arrives as a line of JSON on standard input.
The worker answers on standard output when it is ready for the next. It ends when the job is null,
or after any failure. Its arguments are the cores to which it is pinned.
"""

import contextlib
import ctypes
import functools
import gc
import json
import os
import queue
import sys
import threading
import warnings

from jaxmt.runtime import hosts, process
from jaxmt.runtime.errors import InputError

READY = b"ready\n"

# The caches of these packages hold a trial's text, or what it has read or warned of.
_CLEARED_PACKAGES = ("jaxmt.", "sacrebleu.")
# The caches of these modules depend only on the code that the process has loaded.
_KEPT_MODULES = ("jaxmt.data.corpora.toy", "jaxmt.store.manifest")
_CachedFunction = type(functools.cache(bool))


def main() -> None:
    """Run jobs from standard input, and report on standard output after each. The command line
    lists the CPU cores to use."""
    answers = os.dup(1)
    os.dup2(2, 1)
    # This comes before any library is imported and sizes its thread pool by the number of cores.
    if (cores := list(map(int, sys.argv[1:]))) and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    process.set_up()
    process.dedicate_to_jaxmt()
    # Input is read all the time, so that the sweep's end is noticed in the middle of a trial.
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_input, args=(lines,), daemon=True).start()
    try:
        while (message := json.loads(lines.get())) and _do_job(message):
            clear_caches()
            _send_output_to(os.devnull)
            os.write(answers, b"\n" + READY)
    except (InputError, OSError, MemoryError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt as stop:
        sys.exit(f"stopped by {str(stop) or 'SIGINT'}")


def _do_job(message: object) -> bool:
    """Run the trials of a `WorkerJob` in JSON. Return True if this process can take another."""
    import msgspec

    from jaxmt.config import plugins
    from jaxmt.sweeps.perform import perform
    from jaxmt.sweeps.trials import WorkerJob

    job = msgspec.convert(message, WorkerJob)
    _send_output_to(job.log_path)
    if job.host:
        hosts.join(job.host.coordinator, job.host.processes, job.host.rank)
    perform([trial.unpack() for trial in job.trials])
    # A trial that names no plugin may still have loaded one, for a member of its ensemble.
    has_run_a_plugin = plugins.read.cache_info().currsize > 0
    return not (job.is_last or has_run_a_plugin)


def clear_caches() -> None:
    """Clear the caches of jaxmt, sacreBLEU and JAX and release memory, so that the next trial runs
    as it would in a new process."""
    for candidate in gc.get_objects():
        if type(candidate) is _CachedFunction:
            module = getattr(candidate, "__module__", None) or ""
            if module.startswith(_CLEARED_PACKAGES) and module not in _KEPT_MODULES:
                candidate.cache_clear()
    if jax := sys.modules.get("jax"):
        jax.clear_caches()
    with warnings.catch_warnings():  # This makes Python forget the warnings that it has shown.
        gc.collect()
    process.release_memory()


def _send_output_to(path: str) -> None:
    """Append all further output to this file, from Python and from native libraries alike. What
    either still buffers goes to the earlier file."""
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(OSError):
            stream.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)
    with open(path, "ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)


def _read_input(lines: queue.SimpleQueue[bytes]) -> None:
    """Put each line of standard input into the queue, and end the process when the input closes,
    as it does however the sweep's process ends. It does not use `sys.stdin`, since a thread that
    waited there would hold a lock that Python needs to exit."""
    unfinished = b""
    while block := os.read(0, 2**16):
        *complete, unfinished = (unfinished + block).split(b"\n")
        for line in complete:
            lines.put(line)
    os._exit(1)


if __name__ == "__main__":
    main()
