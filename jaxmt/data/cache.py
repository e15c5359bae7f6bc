"""Entries of the cache folder, which one process makes while the others wait."""

import contextlib
import hashlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxmt.runtime import cache_limit, cache_use, files, locks
from jaxmt.runtime.errors import InputError

# Larger files, and those in an entry's inner folders, are checked by their size alone.
HASHED_BYTES = 2**26


def use(entry: Path) -> None:
    """Call this before looking for an entry. It then stays for as long as it may be read."""
    cache_use.claim(entry)
    cache_limit.trim_if_due()


@contextlib.contextmanager
def locked(entry: Path) -> Iterator[None]:
    use(entry)
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with locks.holding(cache_use.lock_of(entry)):
            files.refresh(entry)  # another host may have made it while this one waited
            yield
    except OSError as error:
        raise InputError(
            f"cannot keep the corpus in {entry.parent}: {error.strerror}; "
            "set JAXMT_CACHE_DIR to another folder"
        ) from None


def key_of(*parts: object) -> str:
    """A name for the entry that is made from these things."""
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()


def filled(name: str, fill: Callable[[Path], object]) -> Path:
    """A folder of files that `fill` writes once. It appears whole or not at all, and is
    written again if a file has since been cut short or deleted, as by a cleaner of old files."""
    entry = files.cache_folder() / "made" / name
    partial = entry.with_name(f"{name}.partial")
    with locked(entry):
        drop_if_damaged(entry)
        if not entry.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                fill(partial)
                seal(entry, partial)
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return entry


def seal(entry: Path, content: Path | None = None) -> None:
    """Records what an entry holds, or what it will hold once `content` has taken its name."""
    files.write_text(_listing(entry), "\n".join(sorted(_marks(content or entry))))


def drop_if_damaged(entry: Path) -> None:
    """Delete a folder that has lost or changed a file since it was sealed."""
    if not is_whole(entry):
        files.delete(entry)


def is_whole(entry: Path) -> bool:
    """Whether a file or a folder still has all that it was sealed with."""
    try:
        listed = set(_listing(entry).read_text("latin-1").split())
        return bool(listed) and listed <= _marks(entry)
    except OSError:
        return False


def _listing(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.sizes")


def _marks(entry: Path) -> set[str]:
    """For each file, a key of its name and size, and perhaps one of its content."""
    marks = set()
    for path in filter(Path.is_file, entry.rglob("*") if entry.is_dir() else [entry]):
        name, size = path.relative_to(entry).as_posix(), path.stat().st_size
        marks.add(key_of(name, size))
        if "/" not in name and size <= HASHED_BYTES:
            marks.add(key_of(name, files.sha256(path)))
    return marks
