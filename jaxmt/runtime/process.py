"""Setting up jaxmt's own processes (the command and a sweep's workers), never a user's program."""

import atexit
import contextlib
import ctypes
import gc
import importlib.metadata
import importlib.util
import logging
import os
import platform
import sys
from typing import Any

from tqdm import tqdm

from jaxmt.runtime import signals, trace_cache
from jaxmt.runtime.escaping import guard_output, printable

# The numbers of glibc's `mallopt` parameters.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


class _AboveProgressBar(logging.Handler):
    """A log handler that writes to stderr without breaking up a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        # Ctrl-C also ends a `tee`, and the run must still be saved.
        with contextlib.suppress(OSError):
            tqdm.write(prefix + printable(self.format(record)), file=sys.stderr)


def _is_not_duplicate(record: logging.LogRecord) -> bool:
    """Return False for a library's log record that repeats an error which jaxmt reports itself.

    When a checkpoint fails, Orbax logs the traceback through absl, and its asyncio loop later logs
    every other write that failed.
    """
    return not (record.name == "asyncio" or (record.name == "absl" and record.exc_info))


_LIBRARY_HANDLER = _AboveProgressBar(logging.WARNING)
_LIBRARY_HANDLER.addFilter(_is_not_duplicate)


def _show_unraisable(event: Any) -> None:
    """Show an exception that Python could not raise, as `sys.unraisablehook` does. Hide "Event loop
    is closed", which TensorStore's pending writes give after a checkpoint has failed."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def divert_library_output() -> None:
    """Send what native libraries print, such as Gloo's banner, to stderr instead of stdout.
    Python's `sys.stdout` still goes to the real stdout, which is kept for the results."""
    sys.stdout = open(os.dup(1), "w", encoding="utf-8", newline="\n")  # noqa: SIM115
    os.dup2(2, 1)
    guard_output()


def has_jax_plugin() -> bool:
    """Return True if a JAX backend for an accelerator is installed. This does not import JAX."""
    return bool(
        any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
        or importlib.metadata.entry_points(group="jax_plugins")
    )


def usable_cores() -> list[int]:
    """Return the ids of the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def release_memory() -> None:
    """Hand freed memory back to the OS. `set_up` makes glibc keep it, so call this before work that
    cannot reuse it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class HeapWatch:
    """Returns freed memory to the OS whenever the heap has grown.

    XLA allocates a large block of scratch memory for each update. If a small allocation has taken
    part of that block's old place, the heap grows, and the old pages would stay with the process.
    """

    GROWTH = 2**25  # bytes

    def __init__(self) -> None:
        self._end, self._sbrk = 0, None
        if platform.libc_ver()[0] == "glibc":
            self._sbrk = ctypes.CDLL(None).sbrk
            self._sbrk.argtypes, self._sbrk.restype = [ctypes.c_ssize_t], ctypes.c_size_t

    def release_if_grown(self) -> None:
        """Call `release_memory` if the heap has grown by over `GROWTH` since this last did so."""
        if self._sbrk and (end := self._sbrk(0)) > self._end + self.GROWTH:
            self._end = end
            release_memory()


def dedicate_to_jaxmt() -> None:
    """Turn on the speed-ups that are safe only if this process runs nothing but jaxmt.

    Call this as the process starts. It does nothing if JAX is already imported, since the process
    is then somebody's program, which may have changed the models' code.
    """
    if "jax" in sys.modules:
        return
    trace_cache.turn_on()
    # Importing and tracing make millions of objects that stay, which each collection would visit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def set_up() -> None:
    """Set up this process's logging, output, signal handlers and memory allocator."""
    guard_output()
    logger = logging.getLogger("jaxmt")
    logger.handlers = [_AboveProgressBar()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logging.getLogger().addHandler(_LIBRARY_HANDLER)
    signals.raise_on_stop()
    sys.unraisablehook = _show_unraisable

    # XLA allocates its scratch memory anew for every update. By default glibc hands blocks that
    # large back to the kernel, and a CPU update then pays for faulting every page in again.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_ARENA_MAX, 1)
