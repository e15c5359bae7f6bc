"""Set-up for a process that jaxmt owns: the command, or a sweep's worker. Never a user's own."""

import ctypes
import logging
import platform
import sys

from tqdm import tqdm

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


def set_up() -> None:
    logger = logging.getLogger("jaxmt")
    logger.handlers = [_AboveProgressBar()]
    logger.setLevel(logging.INFO)
    logger.propagate = False

    # XLA allocates its scratch memory anew for every update. By default glibc hands blocks that
    # large back to the kernel, and a CPU update then pays for faulting every page in again.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_ARENA_MAX, 1)
