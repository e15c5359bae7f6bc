"""Reading text files. Only "\\n" ends a line, so line counts agree with `wc -l` at every stage."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, TypeVar

from jaxmt.runtime import files
from jaxmt.runtime.digests import digest_chunks, digest_file
from jaxmt.runtime.errors import InputError
from jaxmt.text import compression, file_formats
from jaxmt.text.file_formats import Markup

# Attention costs source × target, so one runaway line could exhaust the memory.
MAX_WORDS = 1000
MAX_PIECES = 4000  # subwords or characters
MAX_LINE_BYTES = 1_000_000

Item = TypeVar("Item")


class LongLine(InputError):
    """Line `number` of the text `name` is too long for a model. `excess` gives its length and the
    limit."""

    def __init__(self, name: str, number: int, excess: str) -> None:
        super().__init__(f"{name}, line {number}: {excess}; put each sentence on a line of its own")
        self.number, self.excess = number, excess


def decode_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """Yield the lines of a UTF-8 byte stream, without byte order marks or line ends. A stream that
    is not such text is refused, with `name` and the line."""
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
    """Return a line as the bytes that go into a text's checksum: UTF-8, with LF at its end."""
    return f"{line}\n".encode()


def checksum(lines: Iterable[str]) -> str:
    """Return the SHA-256 that the lines would have as a UTF-8 file with LF line ends."""
    return digest_chunks(map(checksum_line, lines))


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
    side: file_formats.WmtSide = "only"  # what to take from WMT's XML, which holds several texts

    @classmethod
    def file(cls, path: Path, member: str = "", side: file_formats.WmtSide = "only") -> "Text":
        """Return the text of a user's file, or of standard input if the path is "-". Nothing is
        read yet.

        The markup of WMT and IWSLT is removed on reading. `member` is the file to read within a
        zip, and `side` is the text to take from WMT's XML.
        """
        origin = "standard input" if path == compression.STREAM else str(path)
        return cls(f"{member!r} in {origin}" if member else origin, path, member, True, side)

    def inner_name(self) -> str:
        """Return the file's name after decompression, such as deu.txt for deu.txt.gz. Lines that
        are held in memory give ""."""
        if not isinstance(self.content, Path):
            return ""
        with self._refusing_damage():
            return self.member or compression.inner_name(self.content)

    @property
    def is_zip_member(self) -> bool:
        """Whether the lines come from a file inside a zip."""
        return isinstance(self.content, Path) and compression.is_zip(self.content)

    def short_name(self) -> str:
        """Return the file's name without its folder, for messages. A zip gives "'deu.txt' in
        deu.zip"."""
        assert isinstance(self.content, Path)
        name = self.content.name
        return f"{self.inner_name()!r} in {name}" if self.is_zip_member else name

    def data_members(self) -> list[str]:
        """Return the names of the files in this zip, apart from a README and the like. Return [] if
        the text is not a zip on disk."""
        if not (isinstance(path := self.content, Path) and self.is_stored):
            return []
        with self._refusing_damage():
            return compression.data_members(path) if compression.is_zip(path) else []

    @contextlib.contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """Open a stream of the file's unpacked bytes."""
        assert isinstance(self.content, Path)
        with self._refusing_damage(), compression.reading(self.content, self.member) as stream:
            yield stream

    def verbatim(self) -> Iterator[str]:
        """Yield the lines as they are in the file, without removing any XML or SGML markup."""
        if isinstance(self.content, list):
            yield from self.content
            return
        with self.opened() as stream:
            yield from decode_lines(stream, self.origin)

    def __iter__(self) -> Iterator[str]:
        """Yield the lines, without line ends. A user's file in the markup of WMT or IWSLT gives
        only its sentences, and any other XML is refused."""
        markup, lines = self._recognized()
        if markup is Markup.SEGMENTS:
            yield from file_formats.read_segments(lines, self.origin)
        elif markup is Markup.TALKS:
            yield from file_formats.read_transcripts(lines)
        elif markup is Markup.TEST_SET:
            yield from file_formats.read_wmt_xml(lines, self.origin).lines_of(self.side)
        elif markup is Markup.OTHER:
            raise file_formats.unsupported_format(self.origin, "this kind of XML")
        else:
            yield from lines

    def markup(self) -> Markup | None:
        """Return the kind of XML or SGML that the file is in, or None for plain text. A pipe gives
        None too, since looking at it would use up its lines."""
        return self._recognized()[0] if self.is_stored and self._may_be_markup() else None

    @property
    def is_stored(self) -> bool:
        """Whether the text is a regular file on disk, and not a pipe or a list in memory."""
        path = self.content
        return isinstance(path, Path) and path != compression.STREAM and path.is_file()

    def check_is_stored(self) -> None:
        """Refuse a path that is a pipe or a device, since it can be read only once."""
        path = self.content
        if isinstance(path, Path) and path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(
                f"{self.origin} is a pipe or a device, and a run reads its files more than once: "
                "save it as a file"
            )

    def digest(self) -> str:
        """Return a hash that changes whenever the lines do.

        For speed, a file's bytes are hashed as they are on disk. The hash also covers which file of
        a zip, or which text of WMT's XML, is read.
        """
        if isinstance(self.content, list):
            return checksum(self.content)
        self.check_is_stored()
        with self._refusing_damage():
            digest = digest_file(self.content)
            has_choice = compression.is_zip(self.content) and compression.members(self.content)[1:]
        taken = [self.inner_name()] if has_choice else []
        if self._may_be_markup():
            taken += [Path(self.inner_name()).suffix.lower(), self.side]
        return checksum([digest, *taken]) if taken else digest

    def _recognized(self) -> tuple[Markup | None, Iterator[str]]:
        """Return the kind of markup to remove from the file, or None, and an iterator over its
        lines with the markup still in them."""
        if not self.reads_markup:
            return None, self.verbatim()
        return file_formats.recognize_markup(self.verbatim(), self.inner_name())

    def _may_be_markup(self) -> bool:
        """Return True if the file's name or first bytes suggest markup that would be removed."""
        if not (self.reads_markup and isinstance(self.content, Path)):
            return False
        with self._refusing_damage():
            start = compression.head(self.content, self.member)
        return file_formats.may_be_markup(start, self.inner_name())

    @contextlib.contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        """Turn the errors of an unreadable or damaged file into an `InputError` that names it."""
        try:
            yield
        except compression.DAMAGE_ERRORS as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"cannot read {self.origin}: {reason}") from None


def pair_up(texts: Sequence[Text]) -> Iterator[tuple[str, ...]]:
    """Yield a tuple of the texts' lines for each line number. Texts that differ in their number of
    lines are refused at the end, unless the extra lines are blank."""
    paired, surplus, unequal = 0, [0] * len(texts), False
    for lines in itertools.zip_longest(*texts):
        if None not in lines:
            paired += 1
            yield lines
            continue
        surplus = [count + (line is not None) for count, line in zip(surplus, lines, strict=True)]
        unequal = unequal or any(line and line.strip() for line in lines)
    if unequal:
        counts = (
            f"{text.origin} has {paired + extra}"
            for text, extra in zip(texts, surplus, strict=True)
        )
        raise InputError(f"these files must have the same number of lines: {', '.join(counts)}")


def read_parallel(texts: Sequence[Text]) -> list[list[str]]:
    """Return each text's lines as a list, refusing texts that differ in their number of lines."""
    rows = list(pair_up(texts))
    return [[row[column] for row in rows] for column in range(len(texts))]


def write_parallel(paths: Sequence[Path], rows: Iterable[Sequence[str]]) -> None:
    """Write line-aligned files, replacing any that exist. Each row has one line for each path."""
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(files.replacing(path)) for path in paths]
        for row in rows:
            for stream, line in zip(streams, row, strict=True):
                stream.write(f"{line}\n".encode())


def in_blocks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield the items in lists of `size`. The last list may be shorter."""
    remaining = iter(items)
    while block := list(itertools.islice(remaining, size)):
        yield block


def within_limit(lines: Iterable[str], name: str) -> Iterator[str]:
    """Yield the lines unchanged, but raise `LongLine` at one with more than `MAX_WORDS` words.
    `name` names the text in the message."""
    for number, line in enumerate(lines, 1):
        if (words := len(line.split())) > MAX_WORDS:
            raise LongLine(name, number, f"{words} words, and the limit is {MAX_WORDS}")
        yield line


def check_lengths(lines: Iterable[str], name: str) -> None:
    """Refuse the text `name` if any of its lines has more than `MAX_WORDS` words."""
    for _ in within_limit(lines, name):
        pass
