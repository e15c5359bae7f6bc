"""Reading text files. Only "\\n" ends a line, so line counts agree with `wc -l` at every stage."""

import gzip
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxmt.errors import InputError

# Attention costs source × target, so one runaway line could exhaust the memory.
MAX_WORDS = 1000


def decode_lines(stream: Iterable[bytes], name: str) -> list[str]:
    """The lines of a UTF-8 byte stream, without byte order marks or line ends."""
    lines = []
    for number, raw in enumerate(stream, 1):
        try:
            line = raw.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{name}, line {number}: not UTF-8 (byte {error.object[error.start]:#04x}); "
                "save it as UTF-8"
            ) from None
        if "\0" in line:
            raise InputError(f"{name}, line {number}: holds a NUL byte; save it as UTF-8 text")
        lines.append(line.rstrip("\r\n"))
    return lines


def read_lines(path: Path) -> list[str]:
    """The lines of a plain or `.gz` file."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            return decode_lines(stream, str(path))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def read_parallel(paths: Sequence[Path]) -> list[list[str]]:
    """Files whose lines pair up. Blank lines past the end of the shortest file do not count."""
    files = [read_lines(path) for path in paths]
    count = min(map(len, files))
    if any(line.strip() for lines in files for line in lines[count:]):
        counts = ", ".join(f"{p} has {len(lines)}" for p, lines in zip(paths, files, strict=True))
        raise InputError(f"these files must have the same number of lines: {counts}")
    return [lines[:count] for lines in files]


def check_lengths(lines: Iterable[str], name: str) -> None:
    """Refuses text that is to be translated or scored if a line is past the limit."""
    for number, line in enumerate(lines, 1):
        if (words := len(line.split())) > MAX_WORDS:
            raise InputError(
                f"{name}, line {number}: {words} words, and the limit is {MAX_WORDS}; "
                "put each sentence on a line of its own"
            )
