"""Paths and files. Every write is atomic: a reader sees the old content or the new, never a
part."""

import contextlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec
import platformdirs

from jaxmt.runtime.errors import InputError
from jaxmt.runtime.escaping import printable_json

Record = TypeVar("Record")


def expand_user(path: str | os.PathLike[str]) -> Path:
    """Return a path that a user typed, with `~` or `~user` replaced by that home folder.

    This is needed because a shell leaves the `~` of `--flag=~/x` alone. Expanding the result again
    changes nothing.
    """
    return literal_path(os.path.expanduser(path))


def literal_path(text: str) -> Path:
    """Return `Path(text)`, but absolute if the text begins with "./~". `Path` would drop the "./",
    and a file named `~` would later be mistaken for the home folder."""
    path = Path(text)
    return path.absolute() if str(path).startswith("~") and not text.startswith("~") else path


def path_from_environment(variable: str) -> Path | None:
    """Return the expanded path in an environment variable, or None if that is unset or empty."""
    return expand_user(text) if (text := os.environ.get(variable)) else None


def cache_folder() -> Path:
    """Return the folder for downloads, prepared corpora and compiled programs. It is safe to
    delete."""
    return path_from_environment("JAXMT_CACHE_DIR") or Path(platformdirs.user_cache_dir("jaxmt"))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces the file at `path` if the block ends without an
    error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with naming(path), partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Add `path` to any `OSError` in the block that names no file, as a full disk's does not."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


def sync_folder(path: Path) -> None:
    """Flush a folder's list of names to the disk, so that a rename survives a crash. Errors are
    ignored, since some file systems cannot do this."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def refresh(folder: Path, depth: int = 2) -> None:
    """Let this host see what other hosts have written in the folder, down to `depth` levels.

    NFS remembers for up to a minute that a name was missing, or which file it stood for, unless the
    folder that holds the name is opened. The folder's own name may have been missing too, so its
    parents are opened as well.
    """
    for parent in reversed(folder.parents):
        with contextlib.suppress(OSError):
            os.close(os.open(parent, os.O_RDONLY))
    _open_folders(folder, depth)


def _open_folders(folder: Path, depth: int) -> None:
    """Open the folder and those within it, down to `depth` levels, to make NFS look at them
    again."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries if depth else ():
            if entry.is_dir():
                _open_folders(folder / entry.name, depth - 1)


def move_aside(path: Path, target: Path) -> Path:
    """Rename `path` to `target`, with a number appended if that is taken. Return the new path."""
    target.parent.mkdir(parents=True, exist_ok=True)
    numbered = (target.with_name(f"{target.name}-{number}") for number in itertools.count(2))
    candidates = itertools.chain([target], numbered)
    return path.rename(next(candidate for candidate in candidates if not candidate.exists()))


def delete(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_if_empty(folders: Iterable[Path]) -> None:
    """Remove each folder in turn, unless it holds anything."""
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


def write_bytes(path: Path, content: bytes) -> None:
    """Replace the file's content atomically, creating the file and its folder if need be."""
    with replacing(path) as stream:
        stream.write(content)


def write_text(path: Path, text: str) -> None:
    """Replace the file's content atomically with the text in UTF-8."""
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    """Replace the file's content atomically with the value as JSON. Dataclasses become objects."""
    write_bytes(path, json_file(value))


def json_file(value: object) -> bytes:
    """Return the value as a JSON file's content: indented UTF-8, with control codes escaped."""
    return (printable_json(json_text(value, indent=1, ensure_ascii=False)) + "\n").encode()


def json_text(value: object, **options: Any) -> str:
    """Return `json.dumps(value, **options)`, but always valid JSON: infinity, which a perplexity
    may be, is written as 1e999, and NaN is an error. Dataclasses become objects."""

    def as_valid_json(token: re.Match) -> str:
        if token[0] == "NaN":
            raise ValueError("NaN cannot be written as JSON")
        return "1e999" if token[0] == "Infinity" else token[0]

    options.setdefault("default", msgspec.to_builtins)
    try:
        return json.dumps(value, allow_nan=False, **options)
    except ValueError:
        return re.sub(
            r'"(?:[^"\\]|\\.)*"|Infinity|NaN', as_valid_json, json.dumps(value, **options)
        )


def read_json(path: Path, *keys: str) -> dict[str, Any]:
    """Return the JSON object in a file. Refuse a file that is damaged or lacks any of these
    keys."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it is not a JSON object")
    if missing := [key for key in keys if key not in content]:
        raise InputError(f"{path} is damaged: it has no {missing[0]!r}")
    return content


def read_record(path: Path, kind: type[Record]) -> Record:
    """Return a JSON file as a typed record. Refuse a file whose fields do not fit that type."""
    try:
        return msgspec.convert(read_json(path), kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged: {error}") from None
