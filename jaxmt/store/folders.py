"""What run folders and sweep folders have in common: a path and one writer."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from jaxmt.runtime import files, hosts, locks
from jaxmt.runtime.errors import InputError

LOCK = ".lock"
# Long enough for `in_use` to release the lock, and for a worker to exit after its sweep is killed.
LOCK_SECONDS = 1


class NeedsNewFolder(InputError):
    """The folder holds a different experiment, so the command can run only in another folder."""


def folder_path(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path. Refuse a URL like gs://bucket, which `Path` takes for a folder."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"give the path of a folder, not a {type(path).__name__}")
    if scheme := re.match(r"(gs|s3|az|https?):/", os.fspath(path)):
        raise InputError(
            f"a run or sweep needs a file system with locks and renames, which {scheme[1]}:// is "
            "not; use a local disk or a network file system, and --mirror=URL for a copy there"
        )
    return files.expand_user(path).absolute()


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Make the folder and lock it until the block or the process ends.

    Refuse if another command holds the lock. In a run on several hosts, the first host holds it for
    all, and each refreshes its view of the folder. If the block raises an `InputError`, a newly
    made lock file is removed again, as are new folders that are still empty.
    """
    refresh = functools.partial(files.refresh, folder)
    with contextlib.ExitStack() as held:

        def lock() -> None:
            try:
                files.refresh(folder, depth=0)
                new = [x for x in (folder / LOCK, folder, *folder.parents) if not x.exists()]
                folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(locks.holding(folder / LOCK, LOCK_SECONDS))
                held.enter_context(_removing_on_refusal(new))
            except locks.Held as error:
                remedy = f"; {error}" if str(error) else ""
                raise InputError(f"another jaxmt command is writing to {folder}{remedy}") from None
            except OSError as error:
                raise InputError(f"cannot write to {folder}: {error.strerror}") from None
            refresh()

        held.enter_context(hosts.catching_up(refresh))
        hosts.on_first(lock)
        yield


@contextlib.contextmanager
def _removing_on_refusal(new: list[Path]) -> Iterator[None]:
    """Remove the `new` paths if the block raises an `InputError`.

    `new` is empty, or has the lock file and then the folders above it that were made for it. The
    lock is still held at that time, and a process that waits for it notices that its file is gone.
    """
    try:
        yield
    except InputError:
        if new:
            with contextlib.suppress(OSError):
                new[0].unlink()
            files.remove_if_empty(new[1:])
        raise


def in_use(folder: Path) -> bool:
    """Return True if a live process holds the folder's lock."""
    return locks.is_held(folder / LOCK)


def was_deleted(folder: Path) -> bool:
    """Return True if a folder that this process has locked has since lost its lock file."""
    return not any(folder.glob(f"{LOCK}*"))
