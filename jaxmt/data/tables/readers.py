"""Readers that take the pairs from one table. They refuse a doubtful row, naming its line."""

import collections
import dataclasses
import enum
import functools
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence

from jaxmt.data.tables import columns, rows
from jaxmt.data.tables.columns import NonText
from jaxmt.data.tables.rows import Row
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice, NoticeKind
from jaxmt.text import file_formats, languages
from jaxmt.text.file_formats import Markup, as_one_line
from jaxmt.text.lines import Text

SAMPLE = 500  # rows from which the separator and the kind of each column are judged

SKIP_ADVICE = "data.skip_incomplete=True leaves such rows out"

_SPREADSHEET_ERROR = re.compile(r"#(N/A|VALUE!|REF!|NAME\?|DIV/0!|NUM!|NULL!|ERROR!)")

HEADER_ROWS = 20  # rows in which a header is looked for


@dataclasses.dataclass(frozen=True)
class Form:
    """How to read a table. All fields but the last two are the data settings of the same names.

    The `repr` is part of a cache key, so renaming the class or a field makes every entry stale.
    """

    format: str
    columns: str
    delimiter: str
    quoted: bool | None  # None decides from the file
    skip_rows: int
    skip_incomplete: bool
    languages: tuple[str, str]
    # True for a dev or test set, in which an empty side is an error. In training it is dropped.
    is_scored: bool


class _RowFault(enum.Enum):
    """Why rows are left out. A value completes the words "12 rows of FILE" in a warning."""

    MISSING_SIDE = "lack a side"
    TOO_MANY_CELLS = "have too many cells"
    OTHER_LANGUAGE = "are in other languages"


class TableReader:
    """The base of the readers. It reads a table once, and can then say how it did so and which rows
    it left out. A subclass finds the two cells of each row."""

    def __init__(self, text: Text, name: str, form: Form) -> None:
        self.name = name  # without a folder, since it goes into reports
        self.count = 0  # the pairs yielded so far
        self._text, self._form = text, form
        self._left_out: collections.Counter[_RowFault] = collections.Counter()
        self._first_left_out: dict[_RowFault, str] = {}  # the place of the first such row
        self._messages: list[str] = []

    def pairs(self) -> Iterator[list[str]]:
        """Yield each row's [source, target], each as one line of text. A faulty row is refused or,
        if the settings allow, skipped. An empty cell in training data may be yielded as "", to be
        dropped later."""
        form = self._form
        for place, cells in self._picked_cells():
            pair = [self._as_line(cell, place) for cell in cells]
            if not all(pair) and (form.skip_incomplete or form.is_scored or None in cells):
                self._leave_out(
                    place, _RowFault.MISSING_SIDE, f"a side is missing. {self._remedy()}"
                )
                continue
            self.count += 1
            yield pair

    def describe(self) -> str:
        """Describe the format and the columns that were read, for the log and the manifest."""
        raise NotImplementedError

    def notices(self) -> list[Notice]:
        """Return the warnings from reading the table, such as how many rows data.skip_incomplete
        left out. Call this after `pairs` has finished."""
        messages = self._messages + [
            f"{count:,} rows of {self.name} {reason.value} and are left out, from "
            f"{self._first_left_out[reason]} on."
            for reason, count in self._left_out.items()
            if self._form.skip_incomplete
        ]
        return [Notice(kind=NoticeKind.TABLE_ROWS, message=message) for message in messages]

    def _picked_cells(self) -> Iterator[tuple[str, Sequence[object]]]:
        """Yield each row's place for messages, such as "line 3", and its source and target cell. A
        missing cell is None."""
        raise NotImplementedError

    def _remedy(self) -> str:
        """Return the advice to give in the error about a row that lacks its source or its
        target."""
        return SKIP_ADVICE

    def _leave_out(self, place: str, reason: _RowFault, refusal: str) -> None:
        """Count the faulty row at `place`, such as "line 3", as skipped for that `reason`. Unless
        data.skip_incomplete is set or the file is TMX, raise an error with the text `refusal`
        instead."""
        # A translation memory may hold many languages, and few units have them all.
        if not self._form.skip_incomplete and self._form.format != "tmx":
            raise InputError(f"{self._at(place)}: {refusal}")
        self._left_out[reason] += 1
        self._first_left_out.setdefault(reason, place)

    def _has_the_languages(
        self, place: str, cells: Sequence[object], language_columns: list[tuple[int, int]]
    ) -> bool:
        """Return True unless the row's columns such as sourceLang state other languages than the
        config's.

        Such a row raises an error, or is counted as skipped if the settings allow.
        `language_columns` has the side (0 for the source) and the index of each such column.
        """
        for side, column in language_columns:
            wanted = self._form.languages[side]
            stated = str(cells[column] or "").strip() if column < len(cells) else ""
            if stated and _is_other_language(stated, wanted):
                key = ("source", "target")[side]
                refusal = (
                    f"the {key} is in {stated[:40]!r}, but data.{key}_lang is {wanted!r}; check "
                    f"the languages and data.columns, or {SKIP_ADVICE}"
                )
                self._leave_out(place, _RowFault.OTHER_LANGUAGE, refusal)
                return False
        return True

    def _as_line(self, cell: object, place: str) -> str:
        """Return a cell as one line, which is empty for a missing value or a spreadsheet's error
        such as #N/A. A number is accepted only if data.columns picked its column."""
        is_chosen_number = type(cell) in (int, float) and self._form.columns
        if not (cell is None or isinstance(cell, str) or is_chosen_number):
            raise InputError(
                f"{self._at(place)}: expected text, not {cell!r:.60}; see data.columns"
            )
        line = "" if cell is None else as_one_line(str(cell))
        if _SPREADSHEET_ERROR.fullmatch(line):
            return ""
        if re.search("[\0\ud800-\udfff]", line):
            raise InputError(
                f"{self._at(place)}: holds a NUL or half of a character (a lone surrogate); "
                "remove it from the file"
            )
        return line

    def _at(self, place: str) -> str:
        """Return the start of a message about a row, such as "pairs.tsv, line 3" for the `place`
        "line 3"."""
        return f"{self._text.origin}, {place}"


@functools.lru_cache(256)
def _is_other_language(stated: str, wanted: str) -> bool:
    """Return True if a row's `stated` language is not `wanted`. An unknown `wanted` matches
    anything."""
    return languages.is_known(wanted) and not languages.matches(wanted, [stated])


class DelimitedReader(TableReader):
    """Reads a TSV or CSV file, working out its separator, quoting and header unless the settings
    do."""

    _delimiter: str
    _quoted: bool
    _header: Row | None = None
    _pick = 0, 1

    def describe(self) -> str:
        """Describe the separator, the quoting, the two columns and the header that were used, for
        the log and the manifest."""
        dialect = rows.describe_dialect(self._delimiter, self._quoted)
        picked = f"columns {self._pick[0] + 1} and {self._pick[1] + 1}"
        header = ", with no header"
        if self._header:
            names = " and ".join(repr(self._header.cells[n].strip()) for n in self._pick)
            header = f", named {names} in {self._header.place}"
        return f"as {self._form.format} ({dialect}), {picked}{header}"

    def _picked_cells(self) -> Iterator[tuple[str, Sequence[object]]]:
        """Find the header and the two columns, and then yield each row's place, such as "line 3",
        with its source and target. A faulty row is refused or, if the settings allow, skipped."""
        every = self._rows()
        sample = list(itertools.islice(every, SAMPLE))
        start = self._find_header(sample[:HEADER_ROWS])
        self._check_is_text(sample[start:])
        if not self._header:
            self._check_has_no_header(sample[:HEADER_ROWS])
        pick, width = self._pick, self._width(sample[start:])
        names = [self._header.cells[n].strip() for n in pick] if self._header else []
        language_columns = (
            columns.language_columns(self._header.cells, pick) if self._header else []
        )
        for place, cells in itertools.chain(sample[start:], every):
            pair = [cells[n].strip() if n < len(cells) else None for n in pick]
            if pair == names:
                continue  # the header again, where two files were joined
            if pair == names[::-1]:
                raise InputError(
                    f"{self._at(place)}: the header again, with its columns the other way round; "
                    "keep the two tables in two files"
                )
            self._check_quotes_are_closed(place, cells)
            if None in pair:
                self._leave_out(place, _RowFault.MISSING_SIDE, self._too_few(cells))
            elif "".join(cells[width:]).strip():
                self._leave_out(place, _RowFault.TOO_MANY_CELLS, self._too_many(cells, width))
            elif self._has_the_languages(place, cells, language_columns):
                yield place, pair

    def _rows(self) -> Iterator[Row]:
        """Set the reader's separator and quoting, from the settings or by guessing. Return the rows
        after data.skip_rows that are not blank."""
        text, form = self._text, self._form
        self._check_is_not_markup()
        sample = list(itertools.islice(text.verbatim(), form.skip_rows + SAMPLE))
        # A first line such as "sep=;" states the separator, as Excel reads it.
        stated = re.fullmatch(r'"?sep=(.)"?', sample[0]) if sample else None
        given = "\t" if form.delimiter == "tab" else form.delimiter or (stated and stated[1])
        filled_lines = list(filter(str.strip, sample[form.skip_rows :]))
        self._delimiter = given or self._separator(filled_lines)
        is_csv = form.format == "csv" if given else self._delimiter != "\t"
        if form.quoted is None and (self._delimiter == "\t" or not is_csv):
            self._quoted = rows.is_quoted(text, self._delimiter)
        else:
            self._quoted = bool(form.quoted) or is_csv
        every = rows.read_delimited(text.verbatim(), text.origin, self._delimiter, self._quoted)
        skipped = list(itertools.islice(every, max(form.skip_rows, bool(stated))))
        if pair := next((row for row in skipped if row.filled > 1), None):
            self._messages.append(
                f"data.skip_rows passes over {pair.place} of {self.name}, which may be a pair."
            )
        return (row for row in every if "".join(row.cells).strip())

    def _check_is_not_markup(self) -> None:
        """Refuse a file of XML or SGML, and say how such a file should be given instead."""
        origin = self._text.origin
        if (markup := self._text.markup()) is Markup.OTHER:
            raise file_formats.unsupported_format(origin, "this kind of XML")
        if markup is Markup.TEST_SET:
            raise InputError(
                f"{origin} is WMT's XML; name one such file, with data.format=parallel"
            )
        if markup:
            raise InputError(
                f"{origin} holds one language's sentences; name both languages' files at once, "
                "with {lang} in place of the language"
            )

    def _separator(self, sample: list[str]) -> str:
        """Guess the character that separates the cells, or refuse the file. Unless it is named as
        CSV, only a header can show that the separator is not a tab, because plain sentences have
        commas too."""
        is_csv, origin = self._form.format == "csv", self._text.origin
        if not sample or not is_csv and any("\t" in line.lstrip() for line in sample):
            return "\t"
        likely = rows.likeliest_separators(sample)
        if by_header := [
            mark for mark in rows.SEPARATORS if self._has_header(sample[:HEADER_ROWS], mark)
        ]:
            return next((mark for mark in likely if mark in by_header), by_header[0])
        if is_csv and len(likely) == 1:
            return likely[0]
        marks = " or ".join(rows.SEPARATORS[mark] for mark in likely)
        if is_csv and likely:
            raise InputError(f"{origin}: {marks} may separate its cells; set data.delimiter")
        advice = f"If {marks} separate its cells, set data.delimiter. " if likely else ""
        raise InputError(
            f"{origin} is not read: nothing divides its lines into a source and a target. {advice}"
            "If each language has its own file, name both at once with {lang}. The formats that "
            f"are read are {file_formats.FORMATS_READ}"
        )

    def _has_header(self, lines: list[str], mark: str) -> bool:
        """Return True if the candidate separator `mark` reveals a header: it splits the first line
        that contains it into cells that name a source and a target column."""
        names = "" if columns.by_number(self._form.columns) else self._form.columns
        cells = next((line.split(mark) for line in lines if mark in line.strip(mark)), [])
        if any(other in cell for cell in cells for other in rows.SEPARATORS):
            return False
        return bool(columns.by_name(cells, names, self._form.languages, self._text.origin))

    def _find_header(self, top: list[Row]) -> int:
        """Return the index of the first row of data among the table's `top` rows, which is 0 if
        there is no header. Also set the reader's header and its source and target columns. Titles
        may stand above a header."""
        form, numbers = self._form, columns.by_number(self._form.columns)
        self._pick = numbers or (0, 1)
        for index, row in enumerate(top):
            if pick := self._named_in(row):
                self._header, self._pick = row, pick
                return index + 1
            if row.filled > 1 and (numbers or not form.columns):
                break
        if form.columns and not numbers:
            first = next((row.cells for row in top if row.filled > 1), [])
            raise InputError(
                f"{self._text.origin} has no header with data.columns={form.columns} in its first "
                f"{HEADER_ROWS} rows; give two of its names, or two numbers from 1 "
                f"({columns.format_cells(first)})"
            )
        return 0

    def _named_in(self, row: Row) -> columns.ColumnPair | None:
        """Return the indices of the source's and the target's column if this row is a header that
        names them, and otherwise None."""
        form, at = self._form, self._at(row.place)
        if not (numbers := columns.by_number(form.columns)):
            return columns.by_name(row.cells, form.columns, form.languages, at)
        if len(row.cells) <= max(numbers):
            return None
        if columns.has_usual_names(picked_cells := [row.cells[n] for n in numbers]):
            return numbers
        # Languages say which way round the two columns are, whatever the numbers say.
        pick = columns.by_name(picked_cells, "", form.languages, at)
        return (numbers[pick[0]], numbers[pick[1]]) if pick else None

    def _check_has_no_header(self, top: list[Row]) -> None:
        """Refuse a table in which no header was recognised, but a top row looks like one. That row
        would be trained on as a pair, and the columns might be the wrong way round."""
        form, pick = self._form, self._pick
        if not (top := [row for row in top if row.filled > 1 and len(row.cells) > max(pick)]):
            return
        place, cells = top[0]
        candidates = ([cells[n] for n in pick], (0, 1)) if form.columns else (cells, pick)
        if columns.looks_like_header(*candidates, form.languages):
            raise InputError(
                f"{self._at(place)} looks like a header ({columns.format_cells(cells)}), but does "
                f"not name both {' and '.join(form.languages)}; check the languages, or set "
                "data.columns to two of its names. If it is a pair, put a header above it"
            )
        for row in top[1:]:
            if all(len(x.split()) < 2 for x in row.cells) and self._named_in(row):
                raise InputError(
                    f"{self._at(row.place)} looks like a header, but {place} above it like a pair; "
                    "set data.skip_rows to the number of rows above the header"
                )

    def _check_is_text(self, sample: list[Row]) -> None:
        """Refuse a table of three or more columns if its source or target column seems to be the
        wrong one, since it holds ids, numbers, URLs or the like. If data.columns chose it, numbers
        give only a warning."""
        wide = [row for row in sample if len(row.cells) > max(2, *self._pick)]
        if len(wide) * 2 < len(sample) or len(wide) < 2:
            return
        wide = wide[1:] if wide[2:] and not self._header else wide  # an unknown header is text
        cells_by_column = list(zip(*(row.cells for row in wide), strict=False))
        kinds = list(map(columns.non_text_kind, cells_by_column))
        text_columns = [
            n for n, kind in enumerate(kinds) if not kind and "".join(cells_by_column[n]).strip()
        ]
        for column in filter(kinds.__getitem__, self._pick):
            if self._form.columns and kinds[column] is NonText.NUMBERS:
                self._messages.append(
                    f"data.columns picks column {column + 1} of {self.name}, which holds numbers."
                )
            has_other_text = set(text_columns) - set(self._pick)
            if not self._form.columns and (has_other_text or kinds[column] is NonText.NUMBERS):
                example = (
                    f"{text_columns[0] + 1},{text_columns[1] + 1}"
                    if text_columns[1:]
                    else "SOURCE,TARGET"
                )
                raise InputError(
                    f"{self._at(wide[0].place)}: column {column + 1} holds {kinds[column]} "
                    f"({columns.format_cells(wide[0].cells)}); choose the source and the target, "
                    f"as with data.columns={example}"
                )

    def _width(self, sample: list[Row]) -> int:
        """Return the most cells that a row may have: the header's number, or else a low estimate
        from the sample. The first row may itself have a stray tab, and any number of rows may have
        stray commas."""
        if self._header:
            return len(self._header.cells)
        least = max(self._pick) + 1
        widths = [len(row.cells) for row in sample if len(row.cells) >= least] or [least]
        if self._delimiter != "\t":
            return min(widths)
        return min(widths[0], *statistics.multimode(widths))

    def _check_quotes_are_closed(self, place: str, cells: list[str]) -> None:
        """Refuse a cell that may have swallowed rows, because a quote in the text opened it."""
        if not self._quoted or self._form.quoted is not None:
            return
        if any("\n" in x and self._delimiter in x for x in cells) and self._has_a_row_per_line:
            raise InputError(
                f"{self._at(place)}: a quote opens a cell that runs over several lines, each of "
                "which looks like a row; close the quote, or set data.quoted=True if it is one cell"
            )

    @functools.cached_property
    def _has_a_row_per_line(self) -> bool:
        """Whether every line has the same number of cells when quotes are taken as text."""
        return not rows.count_irregular_rows(self._text, self._delimiter, quoted=False)

    def _remedy(self) -> str:
        """Return the advice for the error about a row that lacks its source or its target. The
        first row of a file may be a title, or show that the file is in another format."""
        if self.count or self._header:
            return SKIP_ADVICE
        remedy = f"If it is a title, set data.skip_rows=1. Otherwise {SKIP_ADVICE}"
        if file_formats.table_format(self._text.inner_name()):
            return remedy
        return f"Any format but these is not read: {file_formats.FORMATS_READ}. {remedy}"

    def _too_few(self, cells: list[str]) -> str:
        """Return the error message for a row that lacks one of the two columns."""
        found = "one cell" if len(cells) == 1 else f"{len(cells)} cells"
        picked = f"columns {self._pick[0] + 1} and {self._pick[1] + 1}"
        dialect = rows.describe_dialect(self._delimiter, self._quoted)
        return f"{found}, too few for {picked} ({dialect}). {self._remedy()}"

    def _too_many(self, cells: list[str], width: int) -> str:
        """Return the error message for a row with more than `width` cells."""
        remedy = "replace a tab in a sentence with a space"
        if self._delimiter != "\t":
            remedy = f"quote a cell that holds {self._delimiter!r}"
        return (
            f"{len(cells)} cells where the table has {width} columns; {remedy}, or name every "
            f"column in a header. {SKIP_ADVICE}"
        )


class RecordReader(TableReader):
    """Reads a JSON, Parquet or TMX file, each of whose records names its own fields."""

    def __init__(self, text: Text, name: str, form: Form) -> None:
        super().__init__(text, name, form)
        self._picked: tuple[dict[str, None], dict[str, None]] = {}, {}  # fields read, by side

    def describe(self) -> str:
        """Describe the format and the fields that were read as source and target, for the log and
        the manifest."""
        sides = " and ".join(" or ".join(map(repr, list(names)[:8])) for names in self._picked)
        left_out = self._left_out.total() if self._form.format == "tmx" else 0
        lacking = f", without {left_out:,} units that lack one of them" if left_out else ""
        kind = "json" if self._form.format == "jsonl" else self._form.format
        return f"as {kind}, fields {sides}{lacking}" if self.count else "with no pairs"

    def _picked_cells(self) -> Iterator[tuple[str, Sequence[object]]]:
        """Yield each record's place for messages, such as "item 3", with its source and target. A
        missing one is None. Refuse a file in which no record has both."""
        form = self._form
        read = {"jsonl": rows.read_json, "parquet": rows.read_parquet, "tmx": rows.read_tmx}[
            form.format
        ]
        fields = functools.lru_cache(256)(self._fields)
        seen: dict[str, None] = {}
        lacking: list[str] = []  # the places of the records before the first that has both fields
        sample: list[Sequence[object]] = []
        for place, names, values in read(self._text):
            pick, language_columns = fields(names)
            if not self._picked[0]:
                seen |= dict.fromkeys(names[:100] if len(seen) < 100 else ())
                lacking.append(place)
                continue
            yield from ((earlier, [None, None]) for earlier in lacking)
            lacking.clear()
            cells = [values[n] for n in pick] if pick else [None, None]
            if len(sample) < SAMPLE and len(names) > 2:
                sample.append(cells)
            if self._has_the_languages(place, values, language_columns):
                yield place, [cell if cell == cell else None for cell in cells]  # pandas writes NaN
        if lacking:
            wanted = form.columns or " and ".join(form.languages)
            raise InputError(
                f"{self._text.origin} has no fields for {wanted}; check the languages, or name two "
                f"of its fields ({file_formats.quote_first_few(list(seen))}) with "
                "data.columns=SOURCE,TARGET"
            )
        self._check_is_text(sample)

    def _fields(
        self, names: tuple[str, ...]
    ) -> tuple[columns.ColumnPair | None, list[tuple[int, int]]]:
        """Choose the source and target among a record's field `names`, and remember the choice.

        Return their two indices, or None, and the (side, index) of each field that states a side's
        language. Refuse a file whose records give one side in different scripts, such as zh-CN and
        zh-TW.
        """
        form = self._form
        if not (pick := columns.by_name(names, form.columns, form.languages, self._text.origin)):
            return None, []
        for picked, index, language in zip(self._picked, pick, form.languages, strict=True):
            picked[names[index]] = None
            by_script = {languages.variety(name, language).script: name for name in picked}
            if len(mixed := [name for script, name in by_script.items() if script]) > 1:
                raise InputError(
                    f"{self._text.origin} has both {mixed[0]!r} and {mixed[1]!r}, which are in "
                    f"different scripts; give one of them as the language, in place of {language!r}"
                )
        return pick, columns.language_columns(names, pick)

    def _check_is_text(self, sample: list[Sequence[object]]) -> None:
        """Refuse fields such as en_url, which name a language but do not hold its sentences."""
        for names, values in zip(self._picked, zip(*sample, strict=True), strict=False):
            kind = columns.non_text_kind([x for x in values if isinstance(x, str)])
            if kind in (NonText.URLS, NonText.LANGUAGE_CODES) and not self._form.columns:
                raise InputError(
                    f"{self._text.origin}: the field {next(iter(names))!r} holds {kind}; choose "
                    "the source and the target with data.columns=SOURCE,TARGET"
                )
