"""The rows of a TSV, CSV, JSONL, Parquet or TMX file. Each comes with its place, for messages."""

import csv
import json
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from jaxmt.system.errors import InputError
from jaxmt.text.lines import Text

Record = dict[str, Any]  # by field; a nested field's name has dots

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# TMX's elements that hold a document's own codes. A placeholder may be a line break.
_CODES = {"bpt": "", "ept": "", "it": "", "ut": "", "ph": " "}


def delimited(text: Text, delimiter: str, quoted: bool) -> Iterator[tuple[str, list[str]]]:
    """Every row's cells. Unless they are `quoted`, a quote is text like any other."""
    if not quoted:
        yield from ((f"line {n}", line.split(delimiter)) for n, line in enumerate(text, 1))
        return
    lines = (line.replace("\r", " ") + "\n" for line in text)
    reader, first = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield f"line {first}", cells
            first = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{text.origin}, line {first}: a quoted field does not end properly ({error}); set "
            f"data.delimiter if it is not {delimiter!r}, or double the quotes inside the field"
        ) from None


def jsonl(text: Text) -> Iterator[tuple[str, Record]]:
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{text.origin}, line {number}: expected one JSON object on each line")
        yield f"line {number}", _flat(record)


def parquet(text: Text) -> Iterator[tuple[str, Record]]:
    import pyarrow.parquet

    with text.opened() as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream)
            names = [x.name for x in table.schema_arrow if not pyarrow.types.is_temporal(x.type)]
            batches = table.iter_batches(4096, columns=names)
            records = (record for batch in batches for record in batch.to_pylist())
            yield from ((f"row {n}", _flat(record)) for n, record in enumerate(records, 1))
        except (pyarrow.ArrowException, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{text.origin} is not a whole Parquet file: {reason}") from None


def tmx(text: Text) -> Iterator[tuple[str, Record]]:
    """A translation unit's segments, by language."""
    body, count = None, 0
    with text.opened() as stream:
        try:
            for event, element in ElementTree.iterparse(stream, ("start", "end")):
                if event == "start" and _tag(element) == "body":
                    body = element
                elif event == "end" and _tag(element) == "tu" and body is not None:
                    variants = reversed(element.findall("{*}tuv"))  # a language's first counts
                    yield f"unit {(count := count + 1)}", dict(map(_segment, variants))
                    body.clear()
        except (LookupError, ValueError) as error:
            raise InputError(f"{text.origin}: {error}; save it as UTF-8") from None
        except (ElementTree.ParseError, RecursionError) as error:
            raise InputError(f"{text.origin} is not well-formed TMX: {error}") from None


def _segment(variant: ElementTree.Element) -> tuple[str, str]:
    def words(element: ElementTree.Element) -> str:
        inner = (_CODES.get(_tag(x), words(x)) + (x.tail or "") for x in element)
        return (element.text or "") + "".join(inner)

    language = variant.get(_XML_LANG) or variant.get("lang", "")
    return language, re.sub("  +", " ", "".join(map(words, variant.findall("{*}seg"))))


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _flat(record: dict[str, Any], prefix: str = "") -> Record:
    flat: Record = {}
    for key, value in record.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat
