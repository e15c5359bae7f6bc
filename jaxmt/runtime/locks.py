"""File locks that are released when their holder exits, and never expire before that.

They use `flock`. Where a file system lacks it, a holder leaves a claim beside the lock file, which
counts until its process is known to be gone. filelock's own stand-ins either outlast a holder that
was killed on another host, or expire under one that is only suspended.
"""

import contextlib
import dataclasses
import errno
import glob
import logging
import math
import os
import random
import socket
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock
import msgspec

from jaxmt.runtime import files
from jaxmt.runtime.slurm import Attempt, current_attempt, has_ended

log = logging.getLogger(__name__)


class Held(Exception):
    """Raised if another process has the lock. Without `flock`, the message says how to free the
    lock if that process has died; otherwise it is empty."""


@contextlib.contextmanager
def holding(path: Path, seconds: float = math.inf) -> Iterator[None]:
    """Hold the lock file `path` within the block. Raise `Held` if it is not free within
    `seconds`."""
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(_flock(path, seconds))
        except filelock.Timeout:
            raise Held from None
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            held.enter_context(_claiming(path, seconds))
        yield


def is_held(path: Path) -> bool:
    """Return True if some process holds the lock at this moment."""
    if not path.exists():
        return False
    try:
        with _flock(path, 0):
            return False
    except filelock.Timeout:
        return True
    except OSError as error:  # in a read-only folder the lock cannot be tested
        return error.errno == errno.ENOSYS and not all(map(_is_gone, _claims(path).values()))


def _flock(path: Path, seconds: float) -> filelock.BaseFileLock:
    """Return an `flock` lock on the file, which waits `seconds` for another holder to let go."""
    return filelock.FileLock(path, -1 if seconds == math.inf else seconds, fallback_to_soft=False)


@dataclasses.dataclass(frozen=True)
class _Holder:
    """The process that holds a lock, as a claim file records it where there is no `flock`.

    A PID is valid only on one host, in one PID namespace and until the next boot. The namespace is
    needed because containers may share a hostname.
    """

    host: str
    namespace: str | None
    boot: str | None
    pid: int
    slurm: Attempt | None


def _this_process() -> _Holder:
    """Return this process's host, PID and Slurm job, by which others can tell if it has ended."""
    namespace = boot = None
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
        boot = Path("/proc/sys/kernel/random/boot_id").read_text("ascii").strip()
    return _Holder(socket.gethostname(), namespace, boot, os.getpid(), current_attempt())


@contextlib.contextmanager
def _claiming(path: Path, seconds: float) -> Iterator[None]:
    """Hold a lock without `flock`, by keeping a claim file beside `path` during the block.

    A process writes its claim and then checks for others, so of two rivals at least one backs off.
    Names are unique, so deleting a stale claim never removes a new one. Raise `Held` if the lock is
    not free within `seconds`.
    """
    claim = path.with_name(f"{path.name}.{uuid.uuid4().hex}.claim")
    deadline, has_warned, pause = time.monotonic() + seconds, False, 0.05
    try:
        while True:
            if not (rival := _describe_rival(path, claim)):
                files.write_json(claim, _this_process())
                if not (rival := _describe_rival(path, claim)):
                    break
                claim.unlink()
            if time.monotonic() >= deadline:
                raise Held(rival)
            if pause > 1 and not has_warned:
                log.warning("Waiting for a lock: %s", rival)
                has_warned = True
            time.sleep(random.uniform(0, pause))
            pause = min(1.2 * pause, 2)
        yield
    finally:
        claim.unlink(missing_ok=True)


def _describe_rival(path: Path, our_claim: Path) -> str | None:
    """Return a message if a process that may be alive has another claim file on the lock at `path`,
    and otherwise None. Delete the claim files of processes that have ended."""
    for claim, holder in _claims(path).items():
        if claim == our_claim:
            continue
        if not _is_gone(holder):
            who = f"process {holder.pid} on {holder.host}" if holder else "its holder"
            return f"this file system has no flock, so if {who} has ended, delete {claim}"
        claim.unlink(missing_ok=True)
    return None


def _claims(path: Path) -> dict[Path, _Holder | None]:
    """Return each claim file of the lock at `path`, with the process that it names, or with None if
    it cannot be read. Such files stand in for `flock` where a file system lacks it."""
    claims: dict[Path, _Holder | None] = {}
    for claim in path.parent.glob(f"{glob.escape(path.name)}.*.claim"):
        try:
            claims[claim] = msgspec.json.decode(claim.read_bytes(), type=_Holder)
        except FileNotFoundError:
            continue
        except (OSError, msgspec.DecodeError):
            claims[claim] = None
    return claims


def _is_gone(holder: _Holder | None) -> bool:
    """Return True if the process that claimed a lock is known to have ended. A process on another
    host is known to have ended only if Slurm says that its job has."""
    if not holder:
        return False
    here = _this_process()
    if (holder.host, holder.namespace) != (here.host, here.namespace):
        return holder.slurm is not None and has_ended(holder.slurm)
    try:
        os.kill(holder.pid, 0)
    except OSError as error:
        if error.errno == errno.ESRCH:
            return True
    return holder.boot != here.boot
