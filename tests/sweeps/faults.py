"""Making the n-th operation that changes a file fail, as a kill or a full disk would."""

import contextlib
import errno
import io
import os
import threading

import pytest

KILL, FULL_DISK, ONE_ERROR = "kill", "full disk", "one error"

_CHANGING = "rename", "replace", "mkdir", "unlink", "rmdir", "link", "fsync", "chmod"
_FREEING = "unlink", "rmdir"  # These still work on a full disk.


class Killed(BaseException):
    """Stands in for SIGKILL. No clean-up code changes a file afterwards."""


class Fault:
    def __init__(self, number, kind):
        self.number, self.kind, self.count = number, kind, 0
        self._lock = threading.Lock()

    @property
    def has_struck(self):
        return self.count > self.number

    def before(self, operation):
        with self._lock:
            self.count += 1
            is_first = self.count == self.number + 1
        if self.has_struck and self.kind == KILL:
            raise Killed
        if is_first or (self.has_struck and self.kind == FULL_DISK and operation not in _FREEING):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@contextlib.contextmanager
def failing_at(number, kind, under):
    """Within the block, count the operations that change files `under` a folder, and fail from the
    one with this number on. The error that results is swallowed. Yields the `Fault`."""
    fault = Fault(number, kind)

    def guarded(name, function):
        def call(path, *arguments, **options):
            mode = arguments[0] if arguments else options.get("mode", "r")
            changes = name != "open" or set(mode) & set("wax")
            is_inside = isinstance(path, int) or str(path).startswith(str(under))
            is_inside &= not str(path).endswith(".lock")  # The system frees a dead process's locks.
            is_made_already = name == "mkdir" and os.path.isdir(path)
            if changes and is_inside and not is_made_already:
                fault.before(name)
            return function(path, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in _CHANGING:
            patch.setattr(os, name, guarded(name, getattr(os, name)))
        patch.setattr(io, "open", guarded("open", io.open))
        try:
            yield fault
        except (Killed, OSError, ValueError):
            if not fault.has_struck:
                raise
