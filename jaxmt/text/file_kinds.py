"""Telling what kind of file a name or a file's first lines stand for."""

import enum
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from jaxmt.runtime.errors import InputError

TABLE_FORMATS = "tsv", "csv", "jsonl", "parquet", "tmx"
FORMATS_READ = (
    "a plain file per language, TSV, CSV, JSON, JSONL, Parquet, TMX, and the XML and SGML of WMT "
    "and IWSLT"
)

_TABLES = {f".{x}": x for x in TABLE_FORMATS} | {".ndjson": "jsonl", ".json": "jsonl"}
# Only extensions that are not also the codes of languages, as .ts and .mo are.
_NOT_READ = """
    .po .pot .xlf .xliff .sdlxliff .mqxliff .mxliff .sdltm .tbx .resx .strings .properties .srt .vtt
    .html .htm .yaml .yml .rtf .pdf .docx .odt .xlsx .xls .ods .arrow .feather .pkl .pickle
    .npy .npz .db .sqlite .tar .tgz .7z .rar .zst .gz .bz2 .xz .zip
""".split()  # noqa: SIM905

_SGML_SUFFIXES = ".sgm", ".sgml"
_HEAD_LINES = 50
_OPENING = re.compile(
    rb"(\xef\xbb\xbf)?[ \t]*<(\?xml\s|mteval>|(src|ref|tst)set[\s>]|dataset\s+id=|tmx\s|xliff\s"
    rb"|doc\s[^<>\n]*docid=|seg\s+id=|url>[^<>\n]*</url>)",
    re.IGNORECASE,
)


class Markup(enum.Enum):
    """A value describes how such a file is read."""

    SEGMENTS = "the text of the <seg> elements"  # WMT's SGML and IWSLT's XML
    TALKS = "IWSLT's transcripts, without the lines about each talk"
    TEST_SET = "WMT's XML"
    OTHER = "XML"


def table_format(name: str) -> str | None:
    """Return the format of table that an unpacked file's extension names."""
    return _TABLES.get(Path(name).suffix.lower())


def check_is_read(name: str, origin: str) -> None:
    """Refuse a file whose extension names a format that jaxmt does not read."""
    if (suffix := Path(name).suffix.lower()) in _NOT_READ:
        raise not_read(origin, suffix)


def not_read(origin: str, what: str) -> InputError:
    return InputError(f"{origin}: {what} is not read; the formats that are read are {FORMATS_READ}")


def may_be_markup(start: bytes, name: str) -> bool:
    """Return True if a file's extension or first line calls for a look at its next lines."""
    return name.lower().endswith((*_SGML_SUFFIXES, ".xml")) or bool(_OPENING.match(start))


def recognize(lines: Iterator[str], name: str) -> tuple[Markup | None, Iterator[str]]:
    """Return the markup that the lines are in, and all the lines. Of plain text only one line is
    read ahead, so a line that is typed at a terminal is answered at once."""
    head = list(itertools.islice(lines, 1))
    if not may_be_markup("".join(head).encode(), name):
        return None, itertools.chain(head, lines)
    head += itertools.islice(lines, _HEAD_LINES)
    return _markup_of("\n".join(head).lower(), name.lower()), itertools.chain(head, lines)


def _markup_of(head: str, name: str) -> Markup | None:
    tags = re.findall(r"<([a-z][\w-]*)[\s>]", head)
    root = tags[0] if tags else ""
    if root == "dataset":
        return Markup.TEST_SET
    if name.endswith(_SGML_SUFFIXES) or root in ("mteval", "srcset", "refset", "tstset"):
        return Markup.SEGMENTS
    if root in ("doc", "seg") and "seg" in tags:
        return Markup.SEGMENTS
    if root in ("doc", "url") and "url" in tags:
        return Markup.TALKS
    is_xml = head.lstrip().startswith("<?xml") or root in ("tmx", "xliff")
    return Markup.OTHER if is_xml or name.endswith(".xml") and root else None
