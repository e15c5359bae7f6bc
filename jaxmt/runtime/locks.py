"""File locks that are released when their holder exits, and never expire before that.

They use `flock`. Where a file system lacks it, a holder leaves a claim beside the lock file, which
counts until its process is known to be gone. filelock's own stand-ins either outlast a holder that
was killed on another host, or expire under one that is only suspended.
"""

import contextlib
import errno
import glob
import json
import logging
import math
import os
import random
import socket
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxmt.runtime import files, scheduler

log = logging.getLogger(__name__)


class Held(Exception):
    """Another process has the lock. The message is empty, or says what to do if it has died."""


@contextlib.contextmanager
def holding(path: Path, seconds: float = math.inf) -> Iterator[None]:
    """Hold the lock within the block. Raises `Held` if it is not free within `seconds`."""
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
    if not path.exists():
        return False
    try:
        with _flock(path, 0):
            return False
    except filelock.Timeout:
        return True
    except OSError as error:  # a folder that is only readable cannot be asked
        return error.errno == errno.ENOSYS and not all(map(_is_gone, _claims(path).values()))


def _flock(path: Path, seconds: float) -> filelock.BaseFileLock:
    return filelock.FileLock(path, -1 if seconds == math.inf else seconds, fallback_to_soft=False)


@contextlib.contextmanager
def _claiming(path: Path, seconds: float) -> Iterator[None]:
    """Lock without `flock`. A process writes its claim and then checks for others, so of two rivals
    at least one backs off. Names are unique, so deleting a stale claim never removes a new one."""
    own = path.with_name(f"{path.name}.{uuid.uuid4().hex}.claim")
    holder = _machine() | {"pid": os.getpid(), "slurm": scheduler.own_attempt()}
    deadline, said, pause = time.monotonic() + seconds, False, 0.05
    try:
        while True:
            if not (rival := _rival(path, own)):
                files.write_json(own, holder)
                if not (rival := _rival(path, own)):
                    break
                own.unlink()
            if time.monotonic() >= deadline:
                raise Held(rival)
            if pause > 1 and not said:
                log.warning("Waiting for a lock: %s", rival)
                said = True
            time.sleep(random.uniform(0, pause))
            pause = min(1.2 * pause, 2)
        yield
    finally:
        own.unlink(missing_ok=True)


def _rival(path: Path, own: Path) -> str:
    """Describes another claim that still counts, if there is one. Deletes those that do not."""
    for claim, holder in _claims(path).items():
        if claim == own:
            continue
        if not _is_gone(holder):
            who = f"process {holder['pid']} on {holder['host']}" if holder else "its holder"
            return f"this file system has no flock, so if {who} has ended, delete {claim}"
        claim.unlink(missing_ok=True)
    return ""


def _claims(path: Path) -> dict[Path, dict[str, Any]]:
    """Each claim's holder, which is empty if it cannot be read."""
    claims = {}
    for claim in path.parent.glob(f"{glob.escape(path.name)}.*.claim"):
        try:
            claims[claim] = json.loads(claim.read_bytes())
        except FileNotFoundError:
            continue
        except (OSError, ValueError):
            claims[claim] = {}
    return claims


def _is_gone(holder: dict[str, Any]) -> bool:
    if not holder:
        return False
    here = _machine()
    if (holder["host"], holder["namespace"]) != (here["host"], here["namespace"]):
        return bool(holder["slurm"]) and scheduler.has_ended(scheduler.Attempt(*holder["slurm"]))
    try:
        os.kill(holder["pid"], 0)
    except OSError as error:
        if error.errno == errno.ESRCH:
            return True
    return holder["boot"] != here["boot"]


def _machine() -> dict[str, Any]:
    """The host, PID namespace and boot in which a PID is valid. Containers may share a hostname."""
    namespace = boot = None
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
        boot = Path("/proc/sys/kernel/random/boot_id").read_text("ascii").strip()
    return {"host": socket.gethostname(), "namespace": namespace, "boot": boot}
