"""Set-up for a process that jaxmt owns: the command, or a sweep's worker. Never a user's own."""

import contextlib
import ctypes
import logging
import os
import platform
import sys
from typing import Any

from tqdm import tqdm

from jaxmt.system import signals

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        # Ctrl-C also ends a `tee`, and the run must still be saved.
        with contextlib.suppress(OSError):
            tqdm.write(prefix + self.format(record), file=sys.stderr)


def _is_news(record: logging.LogRecord) -> bool:
    """Orbax logs the traceback of an error that it then raises, and that jaxmt reports in one
    line. Its event loop, the only one here, later logs each write that failed beside the first."""
    return not (record.name == "asyncio" or record.name == "absl" and record.exc_info)


_LIBRARIES = _AboveProgressBar(logging.WARNING)
_LIBRARIES.addFilter(_is_news)


def _show_unraisable(event: Any) -> None:
    """Once one write of a checkpoint has failed, each of TensorStore's others reports that
    nobody is waiting for it any more. The first failure is the one to read."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def divert_library_output() -> None:
    """Gloo greets on standard output, which is for results. Python's own writes still go there."""
    sys.stdout = open(os.dup(1), "w", encoding="utf-8", newline="\n")  # noqa: SIM115
    os.dup2(2, 1)


def release_memory() -> None:
    """Hands back the freed memory that `set_up` holds on to, ahead of work that cannot reuse it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def set_up() -> None:
    logger = logging.getLogger("jaxmt")
    logger.handlers = [_AboveProgressBar()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logging.getLogger().addHandler(_LIBRARIES)
    signals.raise_on_stop()
    sys.unraisablehook = _show_unraisable

    # XLA allocates its scratch memory anew for every update. By default glibc hands blocks that
    # large back to the kernel, and a CPU update then pays for faulting every page in again.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_ARENA_MAX, 1)
