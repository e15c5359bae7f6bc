"""Reading text files. Only "\\n" ends a line, so line counts agree with `wc -l` at every stage."""

import contextlib
import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from jaxmt.system.errors import InputError
from jaxmt.text import compression, sgml

# Attention costs source × target, so one runaway line could exhaust the memory.
MAX_WORDS = 1000
MAX_PIECES = 4000  # subwords or characters
MAX_LINE_BYTES = 1_000_000


class LongLine(InputError):
    def __init__(self, name: str, number: int, excess: str) -> None:
        super().__init__(f"{name}, line {number}: {excess}; put each sentence on a line of its own")
        self.number, self.excess = number, excess


def decode_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """The lines of a UTF-8 byte stream, without byte order marks or line ends."""
    for number, raw in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES + 1), b""), 1):
        if len(raw) > MAX_LINE_BYTES:
            raise InputError(
                f"{name}, line {number}: longer than the limit of {MAX_LINE_BYTES:,} bytes; "
                'put each sentence on a line of its own, ended by "\\n"'
            )
        try:
            line = raw.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{name}, line {number}: not UTF-8 (byte {error.object[error.start]:#04x}); "
                "save it as UTF-8"
            ) from None
        if "\0" in line:
            raise InputError(f"{name}, line {number}: holds a NUL byte; save it as UTF-8 text")
        if number == 1 and "\n" not in line and "\r" in line.strip():
            raise InputError(f"{name}: its lines end in CR alone; save it with LF or CRLF")
        yield line.rstrip("\r\n")


def checksum_line(line: str) -> bytes:
    """The bytes to hash for a line: UTF-8 and LF, however the file was saved."""
    return f"{line}\n".encode()


def checksum(lines: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(checksum_line(line))
    return digest.hexdigest()


@dataclasses.dataclass(frozen=True)
class Text:
    """The lines of a list or of a file, which may be `.sgm` and may be compressed. Unless the file
    is a stream, they can be gone through any number of times."""

    origin: str  # for messages
    content: Path | list[str]

    @classmethod
    def file(cls, path: Path) -> "Text":
        return cls("standard input" if path == compression.STREAM else str(path), path)

    def inner_name(self) -> str:
        """The file's name once it is unpacked."""
        try:
            return compression.inner_name(self.content) if isinstance(self.content, Path) else ""
        except compression.DAMAGE as error:
            raise self._unreadable(error) from None

    @property
    def _is_sgml(self) -> bool:
        return self.inner_name().lower().endswith(".sgm")

    @contextlib.contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        assert isinstance(self.content, Path)
        try:
            with compression.reading(self.content) as stream:
                yield stream
        except compression.DAMAGE as error:
            raise self._unreadable(error) from None

    def __iter__(self) -> Iterator[str]:
        if isinstance(self.content, list):
            yield from self.content
            return
        with self.opened() as stream:
            lines = decode_lines(stream, self.origin)
            yield from sgml.segments(lines, self.origin) if self._is_sgml else lines

    def check_is_stored(self) -> None:
        """Refuses a pipe, whose second reader would wait for ever."""
        path = self.content
        if isinstance(path, Path) and path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(
                f"{self.origin} is a pipe or a device, and a run reads its files more than once: "
                "save it as a file"
            )

    def digest(self) -> str:
        """A hash of the content as it is stored, which is much quicker than reading the lines."""
        if isinstance(self.content, list):
            return checksum(self.content)
        self.check_is_stored()
        try:
            with self.content.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
                return f"{digest}.sgm" if self._is_sgml else digest
        except OSError as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: BaseException) -> InputError:
        return InputError(f"cannot read {self.origin}: {getattr(error, 'strerror', 0) or error}")


def pair_up(texts: Sequence[Text]) -> Iterator[tuple[str, ...]]:
    """The texts' lines in step. Blank lines past the end of the shortest do not count."""
    paired, surplus, unequal = 0, [0] * len(texts), False
    for lines in itertools.zip_longest(*texts):
        if None not in lines:
            paired += 1
            yield lines
            continue
        surplus = [count + (line is not None) for count, line in zip(surplus, lines, strict=True)]
        unequal = unequal or any(line and line.strip() for line in lines)
    if unequal:
        counts = (f"{t.origin} has {paired + n}" for t, n in zip(texts, surplus, strict=True))
        raise InputError(f"these files must have the same number of lines: {', '.join(counts)}")


def read_parallel(texts: Sequence[Text]) -> list[list[str]]:
    rows = list(pair_up(texts))
    return [[row[column] for row in rows] for column in range(len(texts))]


def within_limit(lines: Iterable[str], name: str) -> Iterator[str]:
    """Yield the lines to translate or score, raising at one of more than `MAX_WORDS` words."""
    for number, line in enumerate(lines, 1):
        if (words := len(line.split())) > MAX_WORDS:
            raise LongLine(name, number, f"{words} words, and the limit is {MAX_WORDS}")
        yield line


def check_lengths(lines: Iterable[str], name: str) -> None:
    for _ in within_limit(lines, name):
        pass
