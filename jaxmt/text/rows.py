"""The rows of a TSV, CSV, JSON, Parquet or TMX file. Each comes with its place, for messages."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import MAX_LINE_BYTES, Text

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CODES = "bpt", "ept", "it", "ut", "ph"  # TMX's elements that hold a document's own markup
_BREAK_TYPES = "lb", "pb", "cb", "x-lb", "x-br", "x-tab"
_BREAK = re.compile(r"<(\w+:)?(br|tab|line-break)\b|\\(n|t|line|par|tab)\b|&nbsp;|\A\s+\Z", re.I)
# Every field repeats its parents' names, so without a limit a deep record takes quadratic memory.
_LONGEST_PREFIX = 100  # characters


class BadQuotes(InputError):
    """The quotes of a file do not follow the rules of CSV."""


class Row(NamedTuple):
    place: str
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(bool(cell.strip()) for cell in self.cells)


class Record(NamedTuple):
    place: str
    names: tuple[str, ...]  # a nested field's name has dots
    values: list[Any]


def delimited(lines: Iterable[str], origin: str, delimiter: str, quoted: bool) -> Iterator[Row]:
    """Yield every row's cells. Unless they are `quoted`, a quote is text like any other."""
    if not quoted:
        yield from (Row(f"line {n}", line.split(delimiter)) for n, line in enumerate(lines, 1))
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = (line.replace("\r", " ") + "\n" for line in lines)
    reader, first = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield Row(f"line {first}", cells)
            first = reader.line_num + 1
    except csv.Error as error:
        reason = str(error).replace("\t", "\\t")
        raise BadQuotes(
            f"{origin}, line {first}: a quoted field does not end properly ({reason}); double the "
            f"quotes inside the field, or set data.delimiter if it is not {delimiter!r}"
        ) from None


def json_records(text: Text) -> Iterator[Record]:
    """Yield the objects of a file that is one JSON array, or that has an object on each line."""
    with text.opened() as stream:
        is_array = stream.read(1024).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    for place, item in _json_array(text) if is_array else _json_lines(text):
        if not isinstance(item, dict):
            raise InputError(
                f"{text.origin}, {place}: expected one JSON object on each line, or one array of "
                "objects"
            )
        yield _flat(place, item)


def _json_array(text: Text) -> Iterator[tuple[str, object]]:
    with text.opened() as stream:
        try:
            items = json.load(stream)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{text.origin} is not one JSON array of objects: {error}") from None
    return ((f"item {number}", item) for number, item in enumerate(items, 1))


def _json_lines(text: Text) -> Iterator[tuple[str, object]]:
    for number, line in enumerate(text.verbatim(), 1):
        if line.strip():
            try:
                yield f"line {number}", json.loads(line)
            except (ValueError, RecursionError):
                yield f"line {number}", None


def parquet(text: Text) -> Iterator[Record]:
    import pyarrow.parquet

    with text.opened() as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream)
            names = [x.name for x in table.schema_arrow if not pyarrow.types.is_temporal(x.type)]
            batches = table.iter_batches(4096, columns=names)
            records = (record for batch in batches for record in batch.to_pylist())
            yield from (_flat(f"row {n}", record) for n, record in enumerate(records, 1))
        except (pyarrow.ArrowException, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{text.origin} is not a whole Parquet file: {reason}") from None


def tmx(text: Text) -> Iterator[Record]:
    """Yield each translation unit's segments, by language."""
    body, count = None, 0
    with text.opened() as stream:
        try:
            for event, element in ElementTree.iterparse(stream, ("start", "end")):
                if event == "start" and _tag(element) == "body":
                    body = element
                elif event == "end" and _tag(element) == "tu" and body is not None:
                    variants = reversed(element.findall("{*}tuv"))  # a language's first counts
                    yield _flat(f"unit {(count := count + 1)}", dict(map(_segment, variants)))
                    body.clear()
        except (LookupError, ValueError) as error:
            raise InputError(f"{text.origin}: {error}; save it as UTF-8") from None
        except (ElementTree.ParseError, RecursionError) as error:
            raise InputError(f"{text.origin} is not well-formed TMX: {error}") from None


def _segment(variant: ElementTree.Element) -> tuple[str, str]:
    language = variant.get(_XML_LANG) or variant.get("lang", "")
    return language, re.sub("  +", " ", "".join(map(_words, variant.findall("{*}seg"))))


def _words(element: ElementTree.Element) -> str:
    """Return an element's text. A code gives none, or a space if it stands for a break or a tab."""
    if _tag(element) in _CODES:
        is_break = element.get("type") in _BREAK_TYPES or _BREAK.search(element.text or "")
        return " " if is_break else ""
    return (element.text or "") + "".join(_words(x) + (x.tail or "") for x in element)


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _flat(place: str, record: dict[str, Any]) -> Record:
    names, values = [], []
    stack = [("", iter(record.items()))]
    while stack:
        prefix, fields = stack[-1]
        for key, value in fields:
            if isinstance(value, dict):
                inner = f"{prefix}{key}."[-_LONGEST_PREFIX:].lstrip(".")
                stack.append((inner, iter(value.items())))
                break
            names.append(prefix + key)
            values.append(value)
        else:
            stack.pop()
    return Record(place, tuple(names), values)
