"""The rows of a TSV, CSV, JSON, Parquet or TMX file, and the guessing of a CSV file's dialect.

`csv.Sniffer` is not used, because in running text it takes spaces for separators and apostrophes
for quotes.
"""

import collections
import contextlib
import csv
import enum
import json
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import MAX_LINE_BYTES, Text

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_TMX_CODES = "bpt", "ept", "it", "ut", "ph"  # TMX's elements that hold a document's own markup
_BREAK_TYPES = "lb", "pb", "cb", "x-lb", "x-br", "x-tab"
_BREAK = re.compile(r"<(\w+:)?(br|tab|line-break)\b|\\(n|t|line|par|tab)\b|&nbsp;|\A\s+\Z", re.I)
# Every field repeats its parents' names, so without a limit a deep record takes quadratic memory.
_LONGEST_PREFIX = 100  # characters

SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
NEARLY_ALL = 0.9  # the share of the cells or rows from which a pattern counts as the rule


class BadQuotes(InputError):
    """The quotes of a file do not follow the rules of CSV."""


class Row(NamedTuple):
    """One row of a TSV or CSV file."""

    place: str  # for messages, such as "line 3"
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(bool(cell.strip()) for cell in self.cells)


class Record(NamedTuple):
    """One record of a JSON, Parquet or TMX file, with its nested fields flattened."""

    place: str  # for messages, such as "item 3"
    names: tuple[str, ...]  # a nested field's name has dots, as in "translation.en"
    values: list[object]


class _Quoting(enum.StrEnum):
    """What one cell's quotes, or its lack of them, say about the program that wrote the file."""

    BARE = enum.auto()  # no quote and no comma
    BARE_WITH_COMMA = enum.auto()
    QUOTED = enum.auto()  # enclosed in quotes
    QUOTED_WITH_COMMA = enum.auto()
    DOUBLED = enum.auto()  # enclosed, and with doubled quotes inside
    PROSE = enum.auto()  # quotes where no CSV writer puts them


def read_delimited(
    lines: Iterable[str], origin: str, delimiter: str, quoted: bool
) -> Iterator[Row]:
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


def read_json(text: Text) -> Iterator[Record]:
    """Yield the objects of a file that is one JSON array, or that has an object on each line."""
    with text.opened() as stream:
        is_array = stream.read(1024).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    for place, item in _json_array(text) if is_array else _json_lines(text):
        if not isinstance(item, dict):
            raise InputError(
                f"{text.origin}, {place}: expected one JSON object on each line, or one array of "
                "objects"
            )
        yield _flatten(place, item)


def _json_array(text: Text) -> Iterator[tuple[str, object]]:
    """Return each item of a file that is one JSON array, as its place ("item 3") and its value."""
    with text.opened() as stream:
        try:
            items = json.load(stream)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{text.origin} is not one JSON array of objects: {error}") from None
    return ((f"item {number}", item) for number, item in enumerate(items, 1))


def _json_lines(text: Text) -> Iterator[tuple[str, object]]:
    """Yield each line that is not blank as its place ("line 3") and its JSON value, with None for
    invalid JSON."""
    for number, line in enumerate(text.verbatim(), 1):
        if line.strip():
            try:
                yield f"line {number}", json.loads(line)
            except (ValueError, RecursionError):
                yield f"line {number}", None


def read_parquet(text: Text) -> Iterator[Record]:
    """Yield the rows of a Parquet file, without its columns of dates and times."""
    import pyarrow.parquet

    with text.opened() as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream)
            names = [
                field.name
                for field in table.schema_arrow
                if not pyarrow.types.is_temporal(field.type)
            ]
            batches = table.iter_batches(4096, columns=names)
            records = (record for batch in batches for record in batch.to_pylist())
            yield from (_flatten(f"row {n}", record) for n, record in enumerate(records, 1))
        except (pyarrow.ArrowException, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{text.origin} is not a whole Parquet file: {reason}") from None


def read_tmx(text: Text) -> Iterator[Record]:
    """Yield a record for each translation unit of a TMX file, with language codes as its field
    names and the sentences as their values."""
    body, count = None, 0
    with text.opened() as stream:
        try:
            for event, element in ElementTree.iterparse(stream, ("start", "end")):
                if event == "start" and _local_tag(element) == "body":
                    body = element
                elif event == "end" and _local_tag(element) == "tu" and body is not None:
                    variants = reversed(element.findall("{*}tuv"))  # a language's first counts
                    yield _flatten(
                        f"unit {(count := count + 1)}", dict(map(_tmx_segment, variants))
                    )
                    body.clear()
        except (LookupError, ValueError) as error:
            raise InputError(f"{text.origin}: {error}; save it as UTF-8") from None
        except (ElementTree.ParseError, RecursionError) as error:
            raise InputError(f"{text.origin} is not well-formed TMX: {error}") from None


def _tmx_segment(variant: ElementTree.Element) -> tuple[str, str]:
    """Return the language and the text of a `<tuv>` element."""
    language = variant.get(_XML_LANG) or variant.get("lang", "")
    return language, re.sub("  +", " ", "".join(map(_tmx_text, variant.findall("{*}seg"))))


def _tmx_text(element: ElementTree.Element) -> str:
    """Return an element's text without the document's own markup. Markup that stands for a line
    break or a tab gives a space."""
    if _local_tag(element) in _TMX_CODES:
        is_break = element.get("type") in _BREAK_TYPES or _BREAK.search(element.text or "")
        return " " if is_break else ""
    return (element.text or "") + "".join(
        _tmx_text(child) + (child.tail or "") for child in element
    )


def _local_tag(element: ElementTree.Element) -> str:
    """Return the element's tag without its XML namespace."""
    return element.tag.rpartition("}")[2]


def _flatten(place: str, record: Mapping[str, object]) -> Record:
    """Return a JSON object as a flat `Record`, with nested fields named by dotted paths such as
    "translation.en". `place` names it in messages. It does not recurse, since the nesting may be
    very deep."""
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


def describe_dialect(delimiter: str, quoted: bool) -> str:
    """Say in words, for a message, how cells are separated and whether quotes are removed."""
    quotes = "quotes around cells removed" if quoted else "quotes kept as text"
    return f"{SEPARATORS.get(delimiter, repr(delimiter))} between cells, {quotes}"


def likeliest_separators(sample: Sequence[str]) -> list[str]:
    """Return the separators that divide the most lines into the same number of cells. There are
    several if they do about equally well."""
    scores = {mark: _count_regular_rows(sample, mark) for mark in SEPARATORS}
    threshold = max(1, NEARLY_ALL * max(scores.values()))
    return [mark for mark, score in scores.items() if score >= threshold]


def is_quoted(text: Text, delimiter: str) -> bool:
    """Return True if the file's quotes were put there by a CSV writer, and are not its text.

    A writer shows itself in one of four ways. It quotes nearly every cell of a column, or doubles
    the quotes inside a cell, or quotes a cell that holds a delimiter or a line break, or, as Excel
    does, quotes just the cells with a comma. Prose shows itself by quotes that do not enclose
    a cell.
    """
    if not any('"' in line for line in text.verbatim()):
        return False
    counts: collections.Counter[_Quoting] = collections.Counter()
    cells: collections.Counter[int] = collections.Counter()  # by column, as is `enclosed`
    enclosed: collections.Counter[int] = collections.Counter()
    for number, line in enumerate(filter(str.strip, text.verbatim())):
        for column, cell in enumerate(map(str.strip, line.split(delimiter))):
            counts[_quoting_of(cell)] += 1
            is_enclosed = len(cell) > 1 and cell[0] == cell[-1] == '"'
            # A writer may leave its header and its numbers without quotes.
            if is_enclosed or number and re.search(r"[^\W\d]", cell):
                cells[column] += 1
                enclosed[column] += is_enclosed
    if (
        enclosed.total() >= max(2, NEARLY_ALL * cells.total())
        or counts[_Quoting.DOUBLED] > counts[_Quoting.PROSE]
    ):
        return True
    if counts[_Quoting.PROSE]:
        return _is_more_regular_quoted(text, delimiter)
    has_column = any(enclosed[x] >= max(3, NEARLY_ALL * cells[x]) for x in cells)
    unlike_excel = counts[_Quoting.BARE_WITH_COMMA] or counts[_Quoting.QUOTED]
    as_excel = counts[_Quoting.QUOTED_WITH_COMMA] and not unlike_excel
    return has_column or bool(as_excel)


def count_irregular_rows(text: Text, delimiter: str, quoted: bool) -> int:
    """Return how many rows lack the commonest number of cells, when the file is split at
    `delimiter`. `quoted` says whether to honour CSV's quotes."""
    widths = _count_widths(read_delimited(text.verbatim(), text.origin, delimiter, quoted))
    return widths.total() - max(widths.values(), default=0)


def _quoting_of(cell: str) -> _Quoting:
    """Classify a cell by where its quotes stand, and by whether it holds a comma."""
    if '"' not in cell:
        return _Quoting.BARE_WITH_COMMA if "," in cell else _Quoting.BARE
    inside = cell[1:-1]
    if len(cell) < 2 or cell[0] != '"' or cell[-1] != '"' or '"' in inside.replace('""', ""):
        return _Quoting.PROSE
    if '"' in inside:
        return _Quoting.DOUBLED
    return _Quoting.QUOTED_WITH_COMMA if "," in inside else _Quoting.QUOTED


def _is_more_regular_quoted(text: Text, delimiter: str) -> bool:
    """Return True if reading the quotes as CSV's leaves fewer rows with an unusual number of
    cells."""
    try:
        return count_irregular_rows(text, delimiter, True) < count_irregular_rows(
            text, delimiter, False
        )
    except BadQuotes:
        return False


def _count_regular_rows(sample: Sequence[str], mark: str) -> int:
    """Return how many of the sample's rows have the commonest number of cells, when split at the
    candidate separator `mark`. Rows of one cell do not count."""
    parsed: list[Row] = []
    lines = iter(sample)
    while operator.length_hint(lines):
        with contextlib.suppress(BadQuotes):  # only that row is lost
            for row in read_delimited(lines, "", mark, quoted=mark != "\t"):
                parsed.append(row)
    return max((n for width, n in _count_widths(parsed).items() if width > 1), default=0)


def _count_widths(table: Iterable[Row]) -> collections.Counter[int]:
    """Count the rows that are not blank by their number of cells."""
    return collections.Counter(len(row.cells) for row in table if "".join(row.cells).strip())
