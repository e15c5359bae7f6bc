"""Keeping the cache folder within its size limit, by removing the least recently used entries.

An entry that a live process relies on is never removed. Each process lists the entries that it has
claimed in a *lease*: a file under `users/`, whose lock it holds for as long as it lives.
"""

import contextlib
import functools
import math
import os
import re
import time
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmt.runtime import files, locks
from jaxmt.runtime.errors import InputError

DEFAULT_GB = 20
CHECK_EVERY_SECONDS = 600
# This file's modification time says when the cache was last trimmed. It holds the sizes of the
# folders in made/, which are slow to measure since each may have 100,000 files.
RECORD = "jaxmt-trimmed.json"
# An entry's lock file also proves that the entry is jaxmt's, so no other program uses this suffix.
LOCK_SUFFIX = ".jaxmt.lock"

COMPILED_NAME = r".+-[0-9a-f]{64}-cache"
# The folders of programs, and the pattern of an entry's name in each. A program is read whole, so
# it can be removed at any moment and needs no lock.
_PROGRAM_FOLDERS = {"compiled": COMPILED_NAME, "traced": r"[0-9a-f]{64}"}
# The folders of data that jaxmt can compute again.
_DERIVED_FOLDERS = ("corpora", "made", "tokenized")
# The folders of data that a queued job cannot make again: its node may be offline, and eflomal
# takes no seed. These entries are removed last, and only after this long without use.
_PRECIOUS_FOLDERS = ("data", "tfds", "links")
_PRECIOUS_SECONDS = 14 * 24 * 3600
# A file with an entry's name and one of these suffixes belongs to that entry.
_COMPANION_SUFFIXES = (".partial", ".part", ".part.edition", ".sizes")


def lock_of(entry: Path) -> Path:
    """Return the path of the lock file that guards a cache entry."""
    return entry.with_name(entry.name + LOCK_SUFFIX)


def is_users_file(entry: Path) -> bool:
    """Return True if a file at a cache entry's path was put there by someone other than jaxmt.
    Every entry of jaxmt's has a lock file beside it."""
    return entry.is_file() and not lock_of(entry).exists()


def touch(entry: Path) -> None:
    """Mark a cache entry as just used, so that it is removed later. Errors are ignored."""
    with contextlib.suppress(OSError):
        os.utime(entry)


class _Lease:
    """A file that lists the cache entries which this process has protected from removal.

    The file is locked while this object lives, and deleted with it.
    """

    def __init__(self, folder: Path) -> None:
        self.path, self.names = folder / "users" / f"{uuid.uuid4().hex}.txt", set[str]()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        held = contextlib.ExitStack()
        held.callback(_delete_lease, self.path)
        held.enter_context(locks.holding(lock_of(self.path)))
        weakref.finalize(self, held.close)


@functools.cache
def _lease(folder: Path) -> _Lease:
    """Return this process's list of protected entries in a cache folder, creating it on first
    use."""
    return _Lease(folder)


def _delete_lease(lease: Path) -> None:
    """Delete a process's list of protected cache entries, and its lock file. Errors are ignored."""
    for path in lease, lock_of(lease):
        with contextlib.suppress(OSError):
            path.unlink()


def claim(entry: Path) -> None:
    """Protect a cache entry from removal until this process ends, or a worker's trial does. The
    entry need not exist yet; if it does, it is also marked as just used."""
    folder = files.cache_folder()
    touch(entry)
    with contextlib.suppress(OSError):  # a cache that cannot be written is not trimmed either
        lease, name = _lease(folder), os.path.relpath(entry, folder)
        if name not in lease.names:
            entry.parent.mkdir(parents=True, exist_ok=True)
            with locks.holding(lock_of(entry)), lease.path.open("ab") as stream:
                stream.write(os.fsencode(name) + b"\n")
            lease.names.add(name)


def _claimed_entries() -> set[Path]:
    """Return the cache entries that live processes protect, and delete dead processes' lists.

    Unless the caller holds an entry's lock, that entry may be claimed the next moment.
    """
    folder, entries = files.cache_folder(), set[Path]()
    files.refresh(folder / "users", depth=0)
    for lease in (folder / "users").glob("*.txt"):
        lock = lock_of(lease)
        # Another user's lock cannot be tested, so its holder is taken to be alive.
        is_foreign = lock.exists() and not os.access(lock, os.W_OK)
        if is_foreign or locks.is_held(lock):
            with contextlib.suppress(FileNotFoundError):
                entries |= {folder / os.fsdecode(name) for name in lease.read_bytes().splitlines()}
        elif lock.exists():
            _delete_lease(lease)
    return entries


def size_limit() -> float:
    """Return the most bytes that the cache may hold, which JAXMT_CACHE_GB sets."""
    text = os.environ.get("JAXMT_CACHE_GB") or str(DEFAULT_GB)
    with contextlib.suppress(ValueError):
        if (size := float(text)) > 0:
            return size * 1e9
    raise InputError(
        f"JAXMT_CACHE_GB must be a number of gigabytes above 0, or inf for no limit, not {text!r}"
    )


def trim_if_due() -> None:
    """Trim the cache to its limit, unless some process did so within `CHECK_EVERY_SECONDS`. Most
    calls therefore cost only one look at a file's modification time."""
    limit, record = size_limit(), files.cache_folder() / RECORD
    with contextlib.suppress(OSError):
        if abs(time.time() - record.stat().st_mtime) < CHECK_EVERY_SECONDS:
            return
    if limit < math.inf and record.parent.is_dir():
        with contextlib.suppress(OSError, locks.Held), locks.holding(lock_of(record), 0):
            _trim(limit, record)


class _Entry(NamedTuple):
    """A file or folder in the cache. Entries sort in the order in which they are to be removed."""

    is_precious: bool
    last_used: float
    size: int
    path: Path
    is_program: bool = False


def _trim(limit: float, record: Path) -> None:
    """Remove cache entries, least recently used first, until the rest fit into `limit` bytes.

    Entries that a live process has claimed stay. Those in `_PRECIOUS_FOLDERS` go last, and only if
    long unused. The sizes of the folders in made/ are saved in the file `record` for the next call.
    """
    folder = record.parent
    try:
        sizes = files.read_record(record, dict[str, int])
    except InputError:
        sizes = {}
    entries = sorted([*_program_entries(folder), *_data_entries(folder, sizes)])
    excess, claimed = sum(entry.size for entry in entries) - limit, _claimed_entries()
    for entry in entries:
        is_protected = entry.is_precious and time.time() - entry.last_used < _PRECIOUS_SECONDS
        if excess <= 0 or is_protected:
            break
        with contextlib.suppress(OSError, locks.Held):
            if entry.path not in claimed and _try_to_remove(entry):
                excess -= entry.size
    made = [entry for entry in entries if entry.path.parent == folder / "made"]
    files.write_json(record, {entry.path.name: entry.size for entry in made if entry.path.exists()})


def _program_entries(folder: Path) -> Iterator[_Entry]:
    """Yield the cache's entries of compiled and traced JAX programs, including half-written
    ones."""
    for subfolder, name in _PROGRAM_FOLDERS.items():
        for path in (folder / subfolder).glob("*"):
            if re.fullmatch(rf"{name}|\.{name}\.\d+\.partial", path.name):
                with contextlib.suppress(OSError):
                    status = path.stat()
                    # JAX does not touch an entry that it reads, so only the access time shows that.
                    last_used = max(status.st_mtime, status.st_atime)
                    yield _Entry(False, last_used, status.st_size, path, is_program=True)


def _data_entries(folder: Path, known_sizes: dict[str, int]) -> Iterator[_Entry]:
    """Yield the cache's entries of downloads and of data made from them.

    They are found by their lock files, so that nobody else's files are ever taken for entries. An
    entry whose name is in `known_sizes` is not measured again.
    """
    for subfolder in *_DERIVED_FOLDERS, *_PRECIOUS_FOLDERS:
        depth = "**/" if subfolder == "data" else ""
        for lock in (folder / subfolder).glob(f"{depth}*{LOCK_SUFFIX}"):
            path = lock.with_name(lock.name.removesuffix(LOCK_SUFFIX))
            with contextlib.suppress(OSError):
                if parts := [part for part in (path, *_companions(path)) if part.exists()]:
                    size = known_sizes.get(path.name) or sum(map(_size_in_bytes, parts))
                    last_used = max(part.stat().st_mtime for part in parts)
                    yield _Entry(subfolder in _PRECIOUS_FOLDERS, last_used, size, path)


def _companions(entry: Path) -> list[Path]:
    """Return the paths of the side files that a cache entry may have, such as NAME.sizes. The first
    is NAME.partial."""
    return [entry.with_name(entry.name + suffix) for suffix in _COMPANION_SUFFIXES]


def _size_in_bytes(path: Path) -> int:
    """Return the size of a file, or of all files under a folder."""
    inner = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    return sum(file.lstat().st_size for file in (inner if path.is_dir() else [path]))


def _try_to_remove(entry: _Entry) -> bool:
    """Delete a cache entry and its side files. Return False if a process has claimed it meanwhile,
    and raise `locks.Held` if one holds its lock."""
    if entry.is_program:
        entry.path.unlink()
        return True
    with locks.holding(lock_of(entry.path), 0):
        if entry.path in _claimed_entries():
            return False
        partial, *others = _companions(entry.path)
        files.delete(partial)
        if entry.path.exists():
            entry.path.rename(partial)  # so that a folder is never left half there
        for path in partial, *others:
            files.delete(path)
    return True
