"""Recognising a file's format, and reading the markup in which WMT and IWSLT publish their data.

WMT's `.sgm` test sets and IWSLT's `.xml` and `train.tags` files may have bare ampersands and angle
brackets, which an XML parser refuses, so they are read line by line. WMT's XML since 2021 is
well-formed, and holds the sources, the references and the systems' outputs in one file.
"""

import dataclasses
import enum
import html
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from jaxmt.runtime.errors import InputError
from jaxmt.text import languages

TABLE_FORMATS = "tsv", "csv", "jsonl", "parquet", "tmx"
FORMATS_READ = (
    "a plain file per language, TSV, CSV, JSON, JSONL, Parquet, TMX, and the XML and SGML of WMT "
    "and IWSLT"
)

_TABLES = {f".{x}": x for x in TABLE_FORMATS} | {".ndjson": "jsonl", ".json": "jsonl"}
# Only extensions that are not also the codes of languages, as .ts and .mo are.
_UNSUPPORTED_SUFFIXES = """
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

_SEGMENT_TAG = re.compile(r"</?seg\b[^<>]*>", re.IGNORECASE)
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});")
_ABOUT_A_TALK = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator)[\s>/]"
    r"|\s*</?transcript>\s*$"
)

# Which text to take from WMT's XML. "target" is the first reference or, without one, the system's
# output. "only" is for a reader that cannot tell the texts apart, so the file must hold just one.
WmtSide = Literal["source", "target", "references", "output", "only"]


def as_one_line(text: str) -> str:
    """Return the text stripped, with a space for each line break and the white space around it."""
    return " ".join(filter(None, map(str.strip, text.split("\n"))))


class Markup(enum.Enum):
    """The kinds of markup that a file of sentences may be in. A value describes it in messages."""

    SEGMENTS = "the text of the <seg> elements"  # WMT's SGML and IWSLT's XML
    TALKS = "IWSLT's transcripts, without the lines about each talk"
    TEST_SET = "WMT's XML"
    OTHER = "XML"


def table_format(name: str) -> str | None:
    """Return the table format that a file name's extension stands for, such as "csv", or None."""
    return _TABLES.get(Path(name).suffix.lower())


def check_extension(name: str, origin: str) -> None:
    """Refuse a file whose `name` ends in the extension of a format that jaxmt does not read, such
    as .xlsx. `origin` names the file in the message."""
    if (suffix := Path(name).suffix.lower()) in _UNSUPPORTED_SUFFIXES:
        raise unsupported_format(origin, suffix)


def unsupported_format(origin: str, what: str) -> InputError:
    """Return the error for a file whose format, `what`, jaxmt does not read."""
    return InputError(f"{origin}: {what} is not read; the formats that are read are {FORMATS_READ}")


def may_be_markup(start: bytes, name: str) -> bool:
    """Return True if a file's name or its first bytes suggest markup, so that more of it must be
    read."""
    return name.lower().endswith((*_SGML_SUFFIXES, ".xml")) or bool(_OPENING.match(start))


def recognize_markup(lines: Iterator[str], name: str) -> tuple[Markup | None, Iterator[str]]:
    """Return the markup that a file's lines are in, or None, and an iterator over all the lines
    again. Plain text is read only one line ahead, so a line typed at a terminal is answered at
    once."""
    head = list(itertools.islice(lines, 1))
    if not may_be_markup("".join(head).encode(), name):
        return None, itertools.chain(head, lines)
    head += itertools.islice(lines, _HEAD_LINES)
    return _markup_of("\n".join(head).lower(), name.lower()), itertools.chain(head, lines)


def _markup_of(head: str, name: str) -> Markup | None:
    """Return the kind of XML or SGML that a file is in, or None for plain text. `head` is its first
    lines and `name` its name, both in lower case."""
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
    return Markup.OTHER if is_xml or (name.endswith(".xml") and root) else None


def read_segments(lines: Iterable[str], name: str) -> Iterator[str]:
    """Yield the text of each `<seg>` element, which must be on a line of its own."""
    found = False
    for number, line in enumerate(lines, 1):
        if not (tags := _SEGMENT_TAG.findall(line)):
            continue
        found = True
        if len(tags) == 1 and tags[0].endswith("/>"):
            yield ""
        elif [tag.startswith("</") for tag in tags] == [False, True]:
            yield _unescaped(_SEGMENT_TAG.split(line)[1])
        else:
            raise InputError(f"{name}, line {number}: expected one whole <seg>…</seg> on the line")
    if not found:
        raise InputError(f"{name} has no <seg> lines; if it is plain text, rename it to .txt")


def read_transcripts(lines: Iterable[str]) -> Iterator[str]:
    """Yield the sentences of an IWSLT `train.tags` file, skipping the lines that give each talk's
    URL, title and so on."""
    return (_unescaped(line) for line in lines if not _ABOUT_A_TALK.match(line))


def _unescaped(text: str) -> str:
    """Return the text on one line, with XML's entities replaced. Any other ampersand is left as it
    is, and so is the "&copy" of a URL."""
    return as_one_line(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text))


@dataclasses.dataclass(frozen=True)
class WmtTestSet:
    """The segments of a file in WMT's XML that are scored, chosen as sacreBLEU chooses them. Test
    suites are left out, and so are segments without a reference if others have one."""

    origin: str
    source_language: str
    target_language: str  # of the references
    sources: list[str]
    references: list[list[str]]  # a segment that has fewer is blank in the last ones
    outputs: dict[str, list[str | None]]  # by system; None where it did not translate a segment
    left_out: int  # the number of segments that are not scored

    def describe(self) -> str:
        """Say in words what the file holds, for the log and the manifest."""
        left_out = f", without {self.left_out:,} segments of test suites or with no reference"
        return (
            f"WMT's XML with sources in {self.source_language!r} and {len(self.references)} "
            f"reference{'s' * (len(self.references) != 1)}{left_out * bool(self.left_out)}"
        )

    def lines_of(self, side: WmtSide) -> list[str]:
        """Return one of the file's texts: its sources, its first reference or a system's output.

        `side` says which. "target" falls back on the output if there is no reference. "references"
        requires a single reference, and "only" a file with nothing but sources.
        """
        if side == "source" or (side == "only" and not (self.references or self.outputs)):
            return self.sources
        if side == "only":
            raise InputError(f"{self.origin} holds several texts; give a file with just one")
        if side == "output" or (side == "target" and self.outputs and not self.references):
            return self._only_output()
        first, *others = self.all_references()
        if others and side == "references":
            raise InputError(
                f"{self.origin} holds several references, which cannot be read from a pipe; save "
                "it as a file"
            )
        return first

    def all_references(self) -> list[list[str]]:
        """Return the lines of every reference, refusing a file that has none."""
        if not self.references:
            raise InputError(f"{self.origin} holds no references (<ref> elements)")
        return self.references

    def in_language(self, language: str) -> list[list[str]]:
        """Return the file's texts in that language, each as a list of lines: either the sources
        alone, or every reference. Refuse the file unless exactly one of the two is in that
        language."""
        found = languages.matches(language, [self.source_language, self.target_language])
        if len(found) != 1:
            references = f"references in {self.target_language!r}" if self.references else ""
            raise InputError(
                f"{self.origin} has sources in {self.source_language!r} and "
                f"{references or 'no references'}, but one side in {language!r} is needed; check "
                "data.source_lang and data.target_lang"
            )
        return self.references if found[0] else [self.sources]

    def _only_output(self) -> list[str]:
        """Return the output of the file's one system, which must have translated every segment."""
        if not self.outputs:
            raise InputError(f"{self.origin} holds no system's output (<hyp> elements)")
        if len(self.outputs) > 1:
            raise InputError(
                f"{self.origin} holds the outputs of several systems: "
                f"{quote_first_few(list(self.outputs))}; give a file with just one"
            )
        (lines,) = self.outputs.values()
        if None in lines:
            raise InputError(f"{self.origin} has no output for segment {lines.index(None) + 1}")
        return [line or "" for line in lines]


def read_wmt_xml(lines: Iterable[str], origin: str) -> WmtTestSet:
    """Parse the lines of a file in WMT's XML. `origin` names it in messages."""
    try:
        root = ElementTree.fromstring("\n".join(lines).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{origin} is not well-formed XML: {error}") from None
    documents = [item for item in root.iter("doc") if "testsuite" not in item.attrib]
    has_references = any(item.find("ref") is not None for item in documents)
    systems = dict.fromkeys(
        item.get("system", "") for doc in documents for item in doc.findall("hyp")
    )
    sources, references = [], []
    outputs: dict[str, list[str | None]] = {system: [] for system in systems}
    for document in documents:
        by_translator = sorted(document.findall("ref"), key=lambda item: item.get("translator", ""))
        translations = [_segments_by_id(item, origin) for item in by_translator]
        by_system = {
            item.get("system", ""): _segments_by_id(item, origin)
            for item in document.findall("hyp")
        }
        for key, source in _segments_by_id(document.find("src"), origin).items():
            found = [item[key] for item in translations if item.get(key)]
            if has_references and not found:
                continue
            sources.append(source)
            references.append(found)
            for system, output in outputs.items():
                output.append(by_system.get(system, {}).get(key))
    if not sources:
        raise InputError(
            f"{origin} has no <src> segments to score, outside of test suites; give a file with a "
            "test set"
        )
    return WmtTestSet(
        origin,
        _language_of(documents, "src", origin),
        _language_of(documents, "ref", origin),
        sources,
        [list(item) for item in itertools.zip_longest(*references, fillvalue="")],
        outputs,
        left_out=len(root.findall(".//src//seg")) - len(sources),
    )


def _segments_by_id(text: ElementTree.Element | None, origin: str) -> dict[str, str]:
    """Return the segments of one document's source, reference or output, by their ids."""
    found: dict[str, str] = {}
    for number, segment in enumerate(() if text is None else text.iter("seg"), 1):
        if (key := segment.get("id", str(number))) in found:
            raise InputError(f"{origin} has two segments with id={key!r:.40} in one text")
        found[key] = as_one_line("".join(segment.itertext()))
    return found


def _language_of(documents: list[ElementTree.Element], tag: str, origin: str) -> str:
    """Return the `lang` attribute that the documents' `tag` elements share, or "" if there are no
    such elements. Several languages are refused. `origin` names the file in the message."""
    found = sorted(
        {element.get("lang", "") for document in documents for element in document.findall(tag)}
    )
    if found[1:]:
        raise InputError(
            f"{origin} has <{tag}> elements in several languages: {quote_first_few(found)}; "
            "give a file for one pair of languages"
        )
    return "".join(found)


def quote_first_few(names: Sequence[str]) -> str:
    """Return the first eight names in quotes, and how many more there are, for a message."""
    more = f" and {len(names) - 8:,} more" if names[8:] else ""
    return ", ".join(f"{name!r:.100}" for name in names[:8]) + more
