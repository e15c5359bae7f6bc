"""Entries of the cache folder, which one process makes while the others wait."""

import contextlib
import hashlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxmt.system import files, locks
from jaxmt.system.errors import InputError


@contextlib.contextmanager
def locked(entry: Path) -> Iterator[None]:
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with locks.holding(entry.with_name(f"{entry.name}.lock")):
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
    partial, listing = entry.with_name(f"{name}.partial"), entry.with_name(f"{name}.sizes")
    with locked(entry):
        if entry.exists() and listing.exists() and set(listing.read_text().split()) - _sizes(entry):
            shutil.rmtree(entry)
        if not entry.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                fill(partial)
                files.write_text(listing, "\n".join(_sizes(partial)))
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return entry


def _sizes(folder: Path) -> set[str]:
    """For each file, a key of its name and size."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {key_of(path.relative_to(folder).as_posix(), path.stat().st_size) for path in paths}
