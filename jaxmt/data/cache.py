"""Entries of the cache folder, which one process makes while the others wait."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxmt.errors import InputError


@contextlib.contextmanager
def locked(entry: Path) -> Iterator[None]:
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_name(f"{entry.name}.lock")):
            yield
    except OSError as error:
        raise InputError(
            f"cannot keep the corpus in {entry.parent}: {error.strerror}; "
            "set JAXMT_CACHE_DIR to another folder"
        ) from None
