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
LAYOUT = "table-2"
FORMATS = "tsv", "csv", "jsonl", "parquet", "tmx"
TOP = 20  # rows in which a header is looked for

_BY_SUFFIX = {f".{x}": x for x in FORMATS} | {".ndjson": "jsonl", ".json": "jsonl"}
_UNREAD = ".xlsx", ".xls", ".ods", ".docx", ".tar", ".tgz", ".7z", ".rar", ".zst", ".gz", ".zip"
_DELIMITERS = {"\t": ("tabs", "tab"), ";": ("semicolons", "';'"), ",": ("commas", ",")}
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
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


def named_like_tables(paths: Iterable[Path]) -> list[Notice]:
    """For a command that reads its files line by line."""
    names = [x.name for x in paths if not _BY_SUFFIX.keys().isdisjoint(map(str.lower, x.suffixes))]
    message = "{} is named like a table, but each of its lines is read whole, as one sentence."
    return [Notice(kind="table_rows", message=message.format(name)) for name in names]


def from_table(path: Path, form: Form) -> Location:
    text = Text.file(path)
    inner = text.inner_name()
    suffix = Path(inner).suffix.lower()
    if form.format not in FORMATS:
        if suffix in _UNREAD:
            raise InputError(
                f"{path}: {suffix} is not read; save it as one of {', '.join(FORMATS)}"
            )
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
        for place, cells in itertools.islice(every, form.skip_rows):
            if sum(bool(cell.strip()) for cell in cells) > 1:
                self._count("skipped", place)
        kept = (row for row in every if "".join(row[1]).strip())
        top = list(itertools.islice(kept, TOP))
        start, pick = self._header(top)
        self._check_is_text(top, pick)
        self._picked = f"columns {pick[0] + 1} and {pick[1] + 1}"
        width = max(len(top[max(0, start - 1)][1]) if top else 0, max(pick) + 1)
        for place, cells in itertools.chain(top[start:], kept):
            if len(cells) <= max(pick) and not form.skip_incomplete:
                raise self._too_short(place, cells)
            if "".join(cells[width:]).strip():
                self._too_long(place, width)
            pair = [cells[n].strip() if n < len(cells) else None for n in pick]
            if start and pair == [top[start - 1][1][n].strip() for n in pick]:
                continue  # the header again, where two files were joined
            if quoted and any("\n" in x and self._delimiter in x for x in cells):
                self._count("spanning", place)
            for cell in pair if not quoted else ():
                if cell and cell[0] == '"' and _WHOLLY_QUOTED.fullmatch(cell):
                    self._count("quoted", place)
                    self._count("doubled", place, '""' in cell[1:-1])
            yield place, pair

    def _header(self, top: list[Row]) -> tuple[int, columns.Pick]:
        """The first row of pairs, and their columns. Titles may stand above a header."""
        form, numbers = self._form, columns.numbered(self._form.columns)
        for number, (place, cells) in enumerate(top if form.headers else ()):
            places = [n for n in range(len(cells)) if not numbers or n in numbers]
            own, names = [cells[n] for n in places], "" if numbers else form.columns
            if pick := columns.named(own, names, form.languages, self._at(place)):
                # Languages say which way round the two columns are, whatever the numbers say.
                if numbers and columns.names_roles(own):
                    return number + 1, numbers
                return number + 1, (places[pick[0]], places[pick[1]])
            if sum(bool(cell.strip()) for cell in cells) > 1 and (numbers or not form.columns):
                break
        if form.columns and not numbers:
            raise InputError(
                f"{self._text.origin} has no header with data.columns={form.columns} in its first "
                f"{TOP} rows; give two of its names, or two numbers from 1"
            )
        pick = numbers or (0, 1)
        place, cells = next((row for row in top if len(row[1]) > max(pick)), ("", []))
        if cells and columns.looks_like_header([cells[n] for n in pick], form.languages):
            self._count("header", place)
        return 0, pick

    def _check_is_text(self, top: list[Row], pick: columns.Pick) -> None:
        """Among more than two columns, one of numbers is an id or a score."""
        wide = [(place, cells) for place, cells in top if len(cells) > max(2, *pick)][1:]
        if not wide[1:]:
            return
        every = range(min(len(cells) for _, cells in wide))
        numeric = [n for n in every if all(_NUMBER.fullmatch(x[n].strip()) for _, x in wide)]
        if (wrong := [n for n in pick if n in numeric]) and not self._form.columns:
            others = ",".join([str(n + 1) for n in every if n not in numeric][:2])
            raise InputError(
                f"{self._at(wide[0][0])}: column {wrong[0] + 1} holds numbers; choose the source "
                f"and the target, as with data.columns={others}"
            )
        if wrong:
            self._count("numbers", f"column {wrong[0] + 1}")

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
            cells = [record[name] for name in names] if names else [None, None]
            yield place, [cell if cell == cell else None for cell in cells]  # pandas writes NaN
        if lacking:
            wanted = form.columns or " and ".join(form.languages)
            raise InputError(
                f"{self._text.origin} has no fields for {wanted}; name two of "
                f"{', '.join(map(repr, seen))} with data.columns=SOURCE,TARGET"
            )

    def _as_line(self, cell: Any, place: str) -> bytes:
        is_chosen_number = type(cell) in (int, float) and self._form.columns
        if not (cell is None or isinstance(cell, str) or is_chosen_number):
            raise InputError(
                f"{self._at(place)}: expected text, not {cell!r:.60}; see data.columns"
            )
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
            advice = "If it is a title, set data.skip_rows=1. If each language has its own file, "
            advice += "take both out of any archive and name them at once with {lang}"
        elif self._form.format == "tsv" and not self._form.quoted and '"' in "".join(cells):
            advice = f"If a quoted cell has a line break, set data.quoted=True. {advice}"
        if others and (others[0] != "," or not self._counts["pairs"]):
            plural, value = _DELIMITERS[others[0]]
            setting = f"data.delimiter={value}, which holds for every table"
            advice = f"If {plural} separate the cells, set {setting}. {advice}"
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
            "numbers": "data.columns picks {first} of {name}, which holds numbers.",
            "skipped": "data.skip_rows passes over {first} of {name}, which may be a pair.",
            "spanning": "{count:,} rows of {name} have a quoted cell with both a line break and "
            "the delimiter, from {first} on. A quote may have been left open.",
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
