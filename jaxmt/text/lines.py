"""Reading text files. Only "\\n" ends a line, so line counts agree with `wc -l` at every stage."""

import contextlib
import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from jaxmt.runtime.errors import InputError
from jaxmt.text import compression, file_kinds, sgml, wmt_xml
from jaxmt.text.file_kinds import Markup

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
            line = raw.decode().removeprefix("\ufeff")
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
    """The lines of a list or of a file, which may be compressed. Unless the file is a stream, they
    can be gone through any number of times.

    `Text.file` is for a user's file. If that is in the markup of WMT or IWSLT, its lines are its
    segments. `Text(origin, path)` gives any file's lines as they are.
    """

    origin: str  # for messages
    content: Path | list[str]
    member: str = ""  # the file to read in a zip that has several
    reads_markup: bool = False
    side: wmt_xml.Side = "only"  # what to take from WMT's XML, which holds several texts

    @classmethod
    def file(cls, path: Path, member: str = "", side: wmt_xml.Side = "only") -> "Text":
        origin = "standard input" if path == compression.STREAM else str(path)
        return cls(f"{member!r} in {origin}" if member else origin, path, member, True, side)

    def inner_name(self) -> str:
        """Return the file's name once it is unpacked."""
        if not isinstance(self.content, Path):
            return ""
        with self._refusing_damage():
            return self.member or compression.inner_name(self.content)

    def data_members(self) -> list[str]:
        """Return the members that could be the data, if the file is a stored zip."""
        if not (isinstance(path := self.content, Path) and self.is_stored):
            return []
        with self._refusing_damage():
            return compression.data_members(path) if compression.is_zip(path) else []

    @contextlib.contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        assert isinstance(self.content, Path)
        with self._refusing_damage(), compression.reading(self.content, self.member) as stream:
            yield stream

    def verbatim(self) -> Iterator[str]:
        """Yield the lines with any markup that they have."""
        if isinstance(self.content, list):
            yield from self.content
            return
        with self.opened() as stream:
            yield from decode_lines(stream, self.origin)

    def __iter__(self) -> Iterator[str]:
        markup, lines = self._recognized()
        if markup is Markup.SEGMENTS:
            yield from sgml.segments(lines, self.origin)
        elif markup is Markup.TALKS:
            yield from sgml.transcripts(lines)
        elif markup is Markup.TEST_SET:
            yield from wmt_xml.read(lines, self.origin).lines_of(self.side)
        elif markup is Markup.OTHER:
            raise file_kinds.not_read(self.origin, "this kind of XML")
        else:
            yield from lines

    def markup(self) -> Markup | None:
        """Return the markup that a stored file is in. A stream is not looked at, since it can be
        read only once."""
        return self._recognized()[0] if self.is_stored and self._may_be_markup() else None

    @property
    def is_stored(self) -> bool:
        """Whether it is a regular file, which can be read again."""
        path = self.content
        return isinstance(path, Path) and path != compression.STREAM and path.is_file()

    def check_is_stored(self) -> None:
        """Refuse a pipe, whose second reader would wait for ever."""
        path = self.content
        if isinstance(path, Path) and path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(
                f"{self.origin} is a pipe or a device, and a run reads its files more than once: "
                "save it as a file"
            )

    def digest(self) -> str:
        """Return a hash that differs whenever the lines do. It is of the content as it is stored,
        which is much quicker than reading the lines, and of what is taken from that content."""
        if isinstance(self.content, list):
            return checksum(self.content)
        self.check_is_stored()
        with self._refusing_damage(), self.content.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
            has_choice = compression.is_zip(self.content) and compression.members(self.content)[1:]
        taken = [self.inner_name()] if has_choice else []
        if self._may_be_markup():
            taken += [Path(self.inner_name()).suffix.lower(), self.side]
        return checksum([digest, *taken]) if taken else digest

    def _recognized(self) -> tuple[Markup | None, Iterator[str]]:
        if not self.reads_markup:
            return None, self.verbatim()
        return file_kinds.recognize(self.verbatim(), self.inner_name())

    def _may_be_markup(self) -> bool:
        if not (self.reads_markup and isinstance(self.content, Path)):
            return False
        with self._refusing_damage():
            start = compression.head(self.content, self.member)
        return file_kinds.may_be_markup(start, self.inner_name())

    @contextlib.contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except compression.DAMAGE as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"cannot read {self.origin}: {reason}") from None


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
