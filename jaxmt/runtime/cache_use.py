"""Which entries of the cache folder were used when, and which a live process relies on.

A process lists its entries in a file under `users/`, and holds that file's lock while it lives.
"""

import contextlib
import functools
import os
import uuid
import weakref
from pathlib import Path

from jaxmt.runtime import files, locks

# An entry's lock file also proves that the entry is jaxmt's, so no other program uses this suffix.
LOCK_SUFFIX = ".jaxmt.lock"


class _Lease:
    def __init__(self, folder: Path) -> None:
        self.path, self.names = folder / "users" / f"{uuid.uuid4().hex}.txt", set[str]()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        held = contextlib.ExitStack()
        held.callback(_remove, self.path)
        held.enter_context(locks.holding(lock_of(self.path)))
        weakref.finalize(self, held.close)


@functools.cache
def _lease(folder: Path) -> _Lease:
    return _Lease(folder)


def lock_of(entry: Path) -> Path:
    return entry.with_name(entry.name + LOCK_SUFFIX)


def is_users_file(entry: Path) -> bool:
    """Return True if a file has an entry's name although jaxmt has never claimed that entry."""
    return entry.is_file() and not lock_of(entry).exists()


def touch(entry: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(entry)


def claim(entry: Path) -> None:
    """Keeps an entry, which need not exist yet, until this process or its trial ends."""
    folder = files.cache_folder()
    touch(entry)
    with contextlib.suppress(OSError):  # a cache that cannot be written is not trimmed either
        lease, name = _lease(folder), os.path.relpath(entry, folder)
        if name not in lease.names:
            entry.parent.mkdir(parents=True, exist_ok=True)
            with locks.holding(lock_of(entry)), lease.path.open("ab") as stream:
                stream.write(os.fsencode(name) + b"\n")
            lease.names.add(name)


def claimed() -> set[Path]:
    """By any live process. Hold an entry's lock, or it may be claimed the next moment."""
    folder, entries = files.cache_folder(), set[Path]()
    files.refresh(folder / "users", depth=0)
    for path in (folder / "users").glob("*.txt"):
        lock = lock_of(path)
        is_foreign = lock.exists() and not os.access(lock, os.W_OK)  # so it cannot be tried
        if is_foreign or locks.is_held(lock):
            with contextlib.suppress(FileNotFoundError):
                entries |= {folder / os.fsdecode(x) for x in path.read_bytes().splitlines()}
        elif lock.exists():
            _remove(path)
    return entries


def _remove(lease: Path) -> None:
    for path in lease, lock_of(lease):
        with contextlib.suppress(OSError):
            path.unlink()
