"""A command's input and output, which may be files or pipes."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.printable import printable
from jaxmt.text import inputs
from jaxmt.text.compression import STREAM, packing
from jaxmt.text.lines import check_lengths, read_parallel, within_limit


def reading(path: Path | None) -> Iterator[str]:
    """A file is checked whole before any work is done. A pipe can be read only once."""
    text = inputs.sources(path := path or STREAM)
    if path != STREAM and (path.is_file() or not path.exists()):
        check_lengths(text, text.origin)
    return within_limit(text, text.origin)


def writing(path: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    """Return a stream for an output that has passed `check_outputs`. A file changes only once
    all of it is written."""
    if path is None or path == STREAM:
        return contextlib.nullcontext(_safe(sys.stdout.buffer))
    # /dev/stdout may lead to a file that the shell is appending to.
    descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    is_stream = descriptor or (path.exists() and not path.is_file())
    if not is_stream and not path.resolve().parent.is_dir():
        raise InputError(f"cannot write to {path}: there is no folder {path.parent}")
    needed = [path] if is_stream else [path.resolve().parent, *[path] * path.exists()]
    if path.is_dir() or not all(os.access(place, os.W_OK) for place in needed):
        raise InputError(f"cannot write to {path}")
    return _packed(path, is_stream)


@contextlib.contextmanager
def _packed(path: Path, is_stream: bool) -> Iterator[BinaryIO]:
    opened = path.open("ab") if is_stream else files.replacing(path.resolve())
    with opened as stream, packing(stream, path) as packed:
        yield _safe(packed) if packed is stream else packed


def _safe(stream: BinaryIO) -> BinaryIO:
    """Data stays as it is, except on a terminal."""
    return cast(BinaryIO, _Terminal(stream)) if stream.isatty() else stream


class _Terminal(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, content: Any) -> int:
        self._stream.write(printable(bytes(content).decode(errors="replace")).encode())
        self._stream.flush()
        return len(content)


def read_pairs(*paths: Path) -> list[list[str]]:
    columns = read_parallel([inputs.sources(paths[0]), *map(inputs.targets, paths[1:])])
    for lines, path in zip(columns, paths, strict=True):
        check_lengths(lines, str(path))
    return columns
