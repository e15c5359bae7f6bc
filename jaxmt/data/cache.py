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
    """A folder of files that `fill` writes once. It appears whole or not at all."""
    entry = files.cache_folder() / "made" / name
    partial = entry.with_name(f"{name}.partial")
    with locked(entry):
        if not entry.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return entry
