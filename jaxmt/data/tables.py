"""A table of pairs, written once into the cache folder as two texts with a pair on each line."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxmt.data import columns
from jaxmt.data.cache import filled, key_of
from jaxmt.data.splits import Location
from jaxmt.system import files
from jaxmt.system.errors import InputError
from jaxmt.system.notices import Notice
from jaxmt.text import rows
from jaxmt.text.lines import Text

# Part of an entry's name: change it whenever the same table would give other texts.
LAYOUT = "table-1"
FORMATS = "tsv", "csv", "jsonl", "parquet", "tmx"
TOP = 20  # rows in which a header is looked for

_BY_SUFFIX = {f".{x}": x for x in FORMATS} | {".ndjson": "jsonl", ".json": "jsonl"}
_UNREAD = ".xlsx", ".xls", ".ods", ".docx", ".tar", ".tgz", ".7z", ".rar", ".zst", ".gz", ".zip"
_DELIMITERS = {"\t": ("tabs", "tab"), ";": ("semicolons", "';'"), ",": ("commas", ",")}
_WHOLLY_QUOTED = re.compile(r'"([^"]|"")*"')

Row = tuple[str, list[Any]]  # its place, and its cells


@dataclasses.dataclass(frozen=True)
class Form:
    """How to read a table. All but the last three are the data settings of these names."""

    format: str
    columns: str
    delimiter: str
    quoted: bool
    skip_rows: int
    skip_incomplete: bool
    languages: tuple[str, str]
    headers: bool  # whether the first row may be one
    is_scored: bool  # a training pair with an empty side is dropped later, but no dev or test pair


def from_table(path: Path, form: Form) -> Location:
    text = Text.file(path)
    inner = text.inner_name()
    suffix = Path(inner).suffix.lower()
    if form.format not in FORMATS:
        if suffix in _UNREAD:
            raise InputError(f"{path}: unpack {inner!r}, or save it as one of {', '.join(FORMATS)}")
        form = dataclasses.replace(form, format=_BY_SUFFIX.get(suffix, "tsv"))
    is_archive = path.suffix.lower() == ".zip"
    name = f"{inner!r} in {path.name}" if is_archive else path.name
    text = Text(f"{inner!r} in {path}", path) if is_archive else text
    table = _Table(text, form, name)
    folder = filled(key_of(LAYOUT, text.digest(), name, form), table.write)
    texts = [Text(f"{path} (its {x}, one a line)", folder / x) for x in ("sources", "targets")]
    facts = files.read_json(folder / "facts.json", "warnings", "how")
    return Location(path.name, False, texts, notices=facts["warnings"], how=facts["how"])


class _Table:
    def __init__(self, text: Text, form: Form, name: str) -> None:
        self._text, self._form, self._name = text, form, name
        self._counts: collections.Counter[str] = collections.Counter()
        self._firsts: dict[str, str] = {}  # where each thing that is counted first occurs
        self._picked = ""
        given = "\t" if form.delimiter == "tab" else form.delimiter
        self._delimiter = given or ("," if form.format == "csv" else "\t")

    def write(self, folder: Path) -> None:
        form = self._form
        read = self._by_column if form.format in ("tsv", "csv") else self._by_field
        with files.replacing(folder / "sources") as one, files.replacing(folder / "targets") as two:
            for place, cells in read():
                pair = [self._as_line(cell, place) for cell in cells]
                if not all(pair) and (form.skip_incomplete or form.is_scored or None in cells):
                    self._skip(place)
                    continue
                self._count("pairs", place)
                one.write(pair[0] + b"\n")
                two.write(pair[1] + b"\n")
        if not self._counts["pairs"]:
            raise InputError(f"{self._text.origin} has no examples")
        how = f"{self._name}, as {form.format}, {self._picked}"
        files.write_json(folder / "facts.json", {"warnings": self._notices(), "how": how})

    def _by_column(self) -> Iterator[Row]:
        form = self._form
        quoted = form.quoted or form.format == "csv"
        every = rows.delimited(self._text, self._delimiter, quoted)
        kept = (x for x in itertools.islice(every, form.skip_rows, None) if "".join(x[1]).strip())
        top = list(itertools.islice(kept, TOP))
        start, pick = self._header(top)
        self._picked = f"columns {pick[0] + 1} and {pick[1] + 1}"
        width = max(len(top[max(0, start - 1)][1]) if top else 0, max(pick) + 1)
        for place, cells in itertools.chain(top[start:], kept):
            if len(cells) <= max(pick) and not form.skip_incomplete:
                raise self._too_short(place, cells)
            if "".join(cells[width:]).strip():
                self._too_long(place, width)
            pair = [cells[n].strip() if n < len(cells) else None for n in pick]
            for cell in pair if not quoted else ():
                if cell and cell[0] == '"' and _WHOLLY_QUOTED.fullmatch(cell):
                    self._count("quoted", place)
                    self._count("doubled", place, '""' in cell[1:-1])
            yield place, pair

    def _header(self, top: list[Row]) -> tuple[int, columns.Pick]:
        """The first row of pairs, and their columns. Titles may stand above a header."""
        form, numbers = self._form, columns.numbered(self._form.columns)
        for number, (place, cells) in enumerate(top if form.headers else ()):
            own = [x for n, x in enumerate(cells) if not numbers or n in numbers]
            names = "" if numbers else form.columns
            if pick := columns.named(own, names, form.languages, self._at(place)):
                return number + 1, numbers or pick
            if sum(bool(cell.strip()) for cell in cells) > 1 and (numbers or not form.columns):
                break
        if form.columns and not numbers:
            raise InputError(
                f"{self._text.origin} has no header with data.columns={form.columns} in its first "
                f"{TOP} rows; give two of its names, or two numbers from 1"
            )
        pick = numbers or (0, 1)
        wide = [(place, cells) for place, cells in top if len(cells) > max(pick)]
        if wide and columns.looks_like_header([wide[0][1][n] for n in pick]):
            self._count("header", wide[0][0])
        for n in pick if len(wide) > 2 and len(wide[0][1]) > 2 and not numbers else ():
            if all(cells[n].strip().isdigit() for _, cells in wide[1:]):
                raise InputError(
                    f"{self._at(wide[1][0])}: column {n + 1} holds numbers; choose the source and "
                    "the target with data.columns, as in 2,3"
                )
        return 0, pick

    def _by_field(self) -> Iterator[Row]:
        form = self._form

        @functools.lru_cache(1024)
        def fields(names: tuple[str, ...]) -> list[str] | None:
            pick = columns.named(names, form.columns, form.languages, self._text.origin)
            return [names[n] for n in pick] if pick else None

        seen: dict[str, None] = {}
        records: Iterable = getattr(rows, form.format)(self._text)
        lacking: list[str] = []  # until a record has shown that the fields exist at all
        for place, record in records:
            if not (names := fields(tuple(record))) and not self._picked:
                seen |= dict.fromkeys(record if len(seen) < 20 else ())
                lacking.append(place)
                continue
            self._picked = self._picked or f"fields {' and '.join(map(repr, names or ()))}"
            yield from ((earlier, [None, None]) for earlier in lacking)
            lacking.clear()
            yield place, [record[name] for name in names] if names else [None, None]
        if lacking:
            wanted = form.columns or " and ".join(form.languages)
            raise InputError(
                f"{self._text.origin} has no fields for {wanted}; name two of "
                f"{', '.join(map(repr, seen))} with data.columns=SOURCE,TARGET"
            )

    def _as_line(self, cell: Any, place: str) -> bytes:
        if isinstance(cell, list | bytes | bool):
            raise InputError(f"{self._at(place)}: expected text, not {cell!r:.60}")
        line = "" if cell is None else re.sub(r"\s*\n\s*", " ", str(cell)).strip()
        if re.search("[\0\ud800-\udfff]", line):
            raise InputError(f"{self._at(place)}: holds a NUL or half of a character")
        return line.encode()

    def _skip(self, place: str) -> None:
        # A translation memory may hold many languages, and few units have them all.
        if not self._form.skip_incomplete and self._form.format != "tmx":
            raise InputError(
                f"{self._at(place)}: a side is missing; data.skip_incomplete=True leaves such "
                "rows out"
            )
        self._count("incomplete", place)

    def _too_short(self, place: str, cells: list[str]) -> InputError:
        others = [x for x in _DELIMITERS if x != self._delimiter and x in "".join(cells)]
        advice = "data.skip_incomplete=True leaves such rows out"
        if self._counts["pairs"] == 0:
            advice = "If it is a title, set data.skip_rows=1. If the file has one language, name "
            advice += "both files at once with {lang}"
        if others and (others[0] != "," or not self._counts["pairs"]):
            plural, value = _DELIMITERS[others[0]]
            advice = f"If {plural} separate the cells, set data.delimiter={value}. {advice}"
        found = "one cell" if len(cells) == 1 else f"{len(cells)} cells"
        return InputError(f"{self._at(place)}: {found}, too few for {self._picked}. {advice}")

    def _too_long(self, place: str, width: int) -> None:
        if self._form.format == "csv":
            raise InputError(
                f"{self._at(place)}: more than the first row's {width} cells; quote a field that "
                f"holds {self._delimiter!r}, or set data.delimiter if another mark separates them"
            )
        self._count("ragged", place)

    def _notices(self) -> list[Notice]:
        counts, name = self._counts, self._name
        unquoting = "If they are not part of the text, set data.quoted=True."
        if counts["quoted"] >= 1.8 * counts["pairs"]:
            quotes = f"Nearly every field of {name} is in quotes, which are read as text. "
        else:
            quotes = f"{counts['doubled']:,} fields of {name} are quoted as a spreadsheet does it, "
            quotes = (quotes + "and the quotes are read as text. ") * bool(counts["doubled"])
        found = [Notice(kind="quoted_fields", message=quotes + unquoting)] if quotes else []
        texts = {
            "header": "The first row of {name} looks like a header, but does not name both "
            "languages, so it is read as a pair. Check them, or set data.columns to its names.",
            "ragged": "{count:,} rows of {name} have more cells than its first, from {first} on. "
            "If a sentence holds the delimiter, it has been cut there.",
            "incomplete": "{count:,} rows of {name} lack a side and are left out, from {first} on.",
        }
        return found + [
            Notice(kind="table_rows", message=text.format(name=name, count=counts[x], first=first))
            for x, text in texts.items()
            if (first := self._firsts.get(x))
        ]

    def _count(self, what: str, place: str, times: int = 1) -> None:
        self._counts[what] += times
        self._firsts.setdefault(what, place)

    def _at(self, place: str) -> str:
        return f"{self._text.origin}, {place}"
