"""A command's input and output, which may be files or pipes."""

import contextlib
import io
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from jaxmt.cli.flags import split_name
from jaxmt.config.settings import plugin_files
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.escaping import printable
from jaxmt.store.ownership.outputs import check_output
from jaxmt.text import inputs
from jaxmt.text.compression import STREAM, packing
from jaxmt.text.lines import check_lengths, read_parallel, within_limit

# These flags name outputs. Every other flag that takes a path names an input.
OUTPUTS = "output", "save_weights", "html", "store", "save_sources"


def reading(path: Path | None) -> Iterator[str]:
    """Return the source lines of a file, or of standard input if `path` is None or "-".

    A line that is too long is refused. A file's lines are all checked before any work is done. A
    pipe can be read only once, so its lines are checked as they arrive.
    """
    text = inputs.sources(path := path or STREAM)
    if path != STREAM and (path.is_file() or not path.exists()):
        check_lengths(text, text.origin)
    return within_limit(text, text.origin)


def writing(path: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    """Return a context that yields a binary stream to `path`, or to stdout if that is None or "-".

    A path that cannot be written is refused at once. A file changes only once all of it is written.
    `check_outputs` must already have made sure that the file may be replaced.
    """
    if path is None or path == STREAM:
        return contextlib.nullcontext(_guard_terminal(sys.stdout.buffer))
    # /dev/stdout may lead to a file that the shell is appending to.
    descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    is_stream = descriptor or (path.exists() and not path.is_file())
    if not is_stream and not path.resolve().parent.is_dir():
        raise InputError(f"cannot write to {path}: there is no folder {path.parent}")
    needed = [path] if is_stream else [path.resolve().parent, *[path] * path.exists()]
    if path.is_dir() or not all(os.access(place, os.W_OK) for place in needed):
        raise InputError(f"cannot write to {path}")
    return _open_output(path, is_stream)


@contextlib.contextmanager
def _open_output(path: Path, is_stream: bool) -> Iterator[BinaryIO]:
    """Yield a stream to `path`, compressed as its extension says. With `is_stream`, the path is a
    pipe or a device and is appended to; otherwise the file is replaced atomically."""
    opened = path.open("ab") if is_stream else files.replacing(path.resolve())
    with opened as stream, packing(stream, path) as packed:
        yield _guard_terminal(packed) if packed is stream else packed


def _guard_terminal(stream: BinaryIO) -> BinaryIO:
    """Return the stream itself or, if it is a terminal, a wrapper that escapes control codes."""
    return cast(BinaryIO, _Terminal(stream)) if stream.isatty() else stream


class _Terminal(io.RawIOBase):
    """A stream that makes control codes visible, so that a user's text cannot drive a terminal."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, content: Any) -> int:
        """Write UTF-8 bytes to the terminal at once, with their control codes escaped."""
        self._stream.write(printable(bytes(content).decode(errors="replace")).encode())
        self._stream.flush()
        return len(content)


def read_pairs(*paths: Path) -> list[list[str]]:
    """Return the lines of a source file and of any target files, which must match in number."""
    columns = read_parallel([inputs.sources(paths[0]), *map(inputs.targets, paths[1:])])
    for lines, path in zip(columns, paths, strict=True):
        check_lengths(lines, str(path))
    return columns


def check_outputs(arguments: Namespace) -> None:
    """Refuse an output file that is also an input, another output, or part of a run or sweep."""
    named = [x for key in OUTPUTS if (x := getattr(arguments, key, None)) and x != STREAM]
    replaced = [path.resolve() for path in named if path.is_file() or not path.exists()]
    if twice := [path for path in replaced if replaced.count(path) > 1]:
        raise InputError(f"two outputs are both {twice[0]}; give each its own path")
    if arguments.command in ("sweep report", "evaluate"):
        # A report checks its own folder, which may be a sweep's.
        named = [path for path in named if path is not arguments.output]
    for path in named:
        check_output(path, _inputs(arguments))


def _inputs(arguments: Namespace) -> Iterator[Path]:
    """Yield every file that the command reads."""
    yield Path("/dev/stdin")  # The shell may have opened the output as standard input.
    for key, value in vars(arguments).items():
        for path in value if isinstance(value, list) else [value]:
            if key in ("system", "hyp") and path:
                yield split_name(path)[1]
            elif isinstance(path, Path) and key not in OUTPUTS:
                yield from map(Path, plugin_files(str(path))) if key == "plugin" else [path]
    if arguments.command == "wordnet":
        for pattern in "data.*", "index.*", "*.exc":
            yield from arguments.folder.glob(pattern)
