"""What run folders and sweep folders have in common: a format version and one writer."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxmt import files, hosts
from jaxmt.errors import InputError

FORMAT_VERSION = 1
# Long enough for `in_use` to let go, and for a worker to follow its killed sweep.
LOCK_SECONDS = 1


def folder_path(path: str | os.PathLike[str]) -> Path:
    """As a `Path`, gs://bucket would silently be a folder named gs: on this machine's disk."""
    if scheme := re.match(r"(gs|s3|az|https?):/", os.fspath(path)):
        raise InputError(
            f"a run or sweep needs a file system with locks and renames, which {scheme[1]}:// is "
            "not; use a local disk or a network file system"
        )
    return Path(path).absolute()


def read_versioned(path: Path, *keys: str) -> dict[str, Any]:
    version = files.read_json(path, "format_version")["format_version"]
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this jaxmt reads version {FORMAT_VERSION}"
        )
    return files.read_json(path, *keys)


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Makes the folder and locks it. The system drops the lock if the process dies. Of several
    hosts, the first holds it for all."""
    with contextlib.ExitStack() as held:

        def lock() -> None:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(filelock.FileLock(folder / ".lock", LOCK_SECONDS))
            except filelock.Timeout:
                raise InputError(f"another jaxmt command is writing to {folder}") from None
            except OSError as error:
                raise InputError(f"cannot write to {folder}: {error.strerror}") from None

        hosts.on_first(lock)
        yield


def in_use(folder: Path) -> bool:
    """Whether a live process holds the folder's lock."""
    if not (folder / ".lock").exists():
        return False
    try:
        with filelock.FileLock(folder / ".lock", timeout=0):
            return False
    except OSError as error:  # a folder that is only readable cannot be asked
        return isinstance(error, filelock.Timeout)
