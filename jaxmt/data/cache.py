"""Entries of the cache folder, which one process makes while the others wait.

An entry is sealed with a list of its files' fingerprints, so that later damage, such as by a
cleaner of old files, is noticed and the entry is made again.
"""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxmt.runtime import disk_cache, files, locks
from jaxmt.runtime.digests import cache_key, digest_file
from jaxmt.runtime.errors import InputError

# Larger files, and those in an entry's inner folders, are checked by their size alone.
HASHED_BYTES = 2**26


def claim_entry(entry: Path) -> None:
    """Protect a cache entry from removal while this process may read it, and trim the cache if that
    is due. Call this before looking whether the entry exists."""
    disk_cache.claim(entry)
    disk_cache.trim_if_due()


@contextlib.contextmanager
def locked(entry: Path) -> Iterator[None]:
    """Hold a cache entry's lock during the block, so that only one process makes it. The entry is
    also protected from removal. An `OSError` in the block becomes an `InputError` about the cache
    folder."""
    claim_entry(entry)
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with locks.holding(disk_cache.lock_of(entry)):
            files.refresh(entry)  # another host may have made it while this one waited
            yield
    except OSError as error:
        raise InputError(
            f"cannot keep the corpus in {entry.parent}: {error.strerror}; "
            "set JAXMT_CACHE_DIR to another folder"
        ) from None


@contextlib.contextmanager
def building(entry: Path) -> Iterator[Path]:
    """Give an empty folder that becomes `entry` if the block ends without an error, so that the
    entry appears whole or not at all. The caller must hold the entry's lock."""
    partial = entry.with_name(f"{entry.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        yield partial
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def cached_folder(name: str, fill: Callable[[Path], object]) -> Path:
    """Return the cached folder of that name. If it is missing or damaged, `fill` is first called
    to write its files into an empty folder."""
    entry = files.cache_folder() / "made" / name
    with locked(entry):
        drop_if_damaged(entry)
        if not entry.exists():
            with building(entry) as partial:
                fill(partial)
                seal(entry, partial)
    return entry


def seal(entry: Path, content: Path | None = None) -> None:
    """Write a file beside a cache entry with its files' fingerprints, so that damage can be
    detected later. If the files are still in a temporary folder that will become the entry, give
    that folder as `content`."""
    files.write_text(_seal_path(entry), "\n".join(sorted(_fingerprints(content or entry))))


def drop_if_damaged(entry: Path) -> None:
    """Delete a cache entry unless its files still match the fingerprints that were recorded for
    it."""
    if not is_intact(entry):
        files.delete(entry)


def is_intact(entry: Path) -> bool:
    """Return True if a cache entry has recorded fingerprints, and those files still match them."""
    try:
        listed = set(_seal_path(entry).read_text("latin-1").split())
        return bool(listed) and listed <= _fingerprints(entry)
    except OSError:
        return False


def _seal_path(entry: Path) -> Path:
    """Return the path of the file, beside a cache entry, that lists its files' fingerprints."""
    return entry.with_name(f"{entry.name}.sizes")


def _fingerprints(entry: Path) -> set[str]:
    """Return the hashes by which damage to a cache entry is detected. Each file has one of its name
    and size. A top-level file of at most `HASHED_BYTES` also has one of its content."""
    fingerprints = set()
    for path in filter(Path.is_file, entry.rglob("*") if entry.is_dir() else [entry]):
        name, size = path.relative_to(entry).as_posix(), path.stat().st_size
        fingerprints.add(cache_key(name, size))
        if "/" not in name and size <= HASHED_BYTES:
            fingerprints.add(cache_key(name, digest_file(path)))
    return fingerprints
