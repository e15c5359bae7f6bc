"""Keeping the cache folder within its size, by removing what was used longest ago."""

import contextlib
import math
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmt.runtime import cache_use, files, locks
from jaxmt.runtime.errors import InputError

DEFAULT_GB = 20
CHECK_EVERY_SECONDS = 600
RECORD = "jaxmt-trimmed.json"
# Programs are read whole, so one may go at any moment. By folder, the names that they have.
PROGRAMS = {"compiled": r".+-[0-9a-f]{64}-cache", "traced": r"[0-9a-f]{64}"}
DERIVED = ("corpora", "made", "tokenized")
# A queued job cannot make these again: its node may be offline, and eflomal takes no seed.
PRECIOUS = ("data", "tfds", "links")
PRECIOUS_SECONDS = 14 * 24 * 3600
_BESIDE = (".partial", ".part", ".part.edition", ".sizes")  # what belongs to an entry


class _Entry(NamedTuple):
    is_precious: bool
    used: float
    size: int
    path: Path
    is_program: bool = False


def limit() -> float:
    """In bytes."""
    text = os.environ.get("JAXMT_CACHE_GB") or str(DEFAULT_GB)
    with contextlib.suppress(ValueError):
        if (size := float(text)) > 0:
            return size * 1e9
    raise InputError(
        f"JAXMT_CACHE_GB must be a number of gigabytes above 0, or inf for no limit, not {text!r}"
    )


def trim_if_due() -> None:
    """Mostly costs one look at the time of a file."""
    most, record = limit(), files.cache_folder() / RECORD
    with contextlib.suppress(OSError):
        if abs(time.time() - record.stat().st_mtime) < CHECK_EVERY_SECONDS:
            return
    if most < math.inf and record.parent.is_dir():
        with contextlib.suppress(OSError, locks.Held), locks.holding(cache_use.lock_of(record), 0):
            _trim(most, record)


def _trim(most: float, record: Path) -> None:
    """The record has the sizes of the folders in made/, which may hold 100,000 files each."""
    try:
        sizes = {k: v for k, v in files.read_json(record).items() if isinstance(v, int)}
    except InputError:
        sizes = {}
    entries = sorted([*_programs(record.parent), *_corpora(record.parent, sizes)])
    excess, busy = sum(entry.size for entry in entries) - most, cache_use.claimed()
    for entry in entries:
        if excess <= 0 or entry.is_precious and time.time() - entry.used < PRECIOUS_SECONDS:
            break
        with contextlib.suppress(OSError, locks.Held):
            if entry.path not in busy and _remove(entry):
                excess -= entry.size
    made = [x for x in entries if x.path.parent == record.with_name("made") and x.path.exists()]
    files.write_json(record, {entry.path.name: entry.size for entry in made})


def _programs(folder: Path) -> Iterator[_Entry]:
    for part, name in PROGRAMS.items():
        for path in (folder / part).glob("*"):
            if re.fullmatch(rf"{name}|\.{name}\.\d+\.partial", path.name):
                with contextlib.suppress(OSError):
                    facts = path.stat()
                    yield _Entry(False, facts.st_mtime, facts.st_size, path, is_program=True)


def _corpora(folder: Path, sizes: dict[str, int]) -> Iterator[_Entry]:
    """Found by their lock files, so that nobody else's files are ever taken for entries."""
    for part in *DERIVED, *PRECIOUS:
        depth = "**/" if part == "data" else ""
        for lock in (folder / part).glob(f"{depth}*{cache_use.LOCK_SUFFIX}"):
            path = lock.with_name(lock.name.removesuffix(cache_use.LOCK_SUFFIX))
            with contextlib.suppress(OSError):
                if own := [x for x in (path, *_beside(path)) if x.exists()]:
                    size = sizes.get(path.name) or sum(map(_size, own))
                    yield _Entry(part in PRECIOUS, max(x.stat().st_mtime for x in own), size, path)


def _beside(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in _BESIDE]


def _size(path: Path) -> int:
    inner = (Path(at, name) for at, _, names in os.walk(path) for name in names)
    return sum(x.lstat().st_size for x in (inner if path.is_dir() else [path]))


def _remove(entry: _Entry) -> bool:
    if entry.is_program:
        entry.path.unlink()
        return True
    with locks.holding(cache_use.lock_of(entry.path), 0):
        if entry.path in cache_use.claimed():
            return False
        partial, *others = _beside(entry.path)
        files.delete(partial)
        if entry.path.exists():
            entry.path.rename(partial)  # so that a folder is never left half there
        for path in partial, *others:
            files.delete(path)
    return True
