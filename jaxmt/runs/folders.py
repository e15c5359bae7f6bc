"""What run folders and sweep folders have in common: a format version and one writer."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxmt import files
from jaxmt.errors import InputError

FORMAT_VERSION = 1


def read_versioned(path: Path) -> dict[str, Any]:
    content = files.read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this jaxmt reads version {FORMAT_VERSION}"
        )
    return content


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Makes the folder and locks it. The system drops the lock if the process dies."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another jaxmt command is writing to {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    with held:
        yield
