"""TSV and CSV files: their separator, their header and their rows."""

import functools
import itertools
import re
import statistics
from collections.abc import Iterator
from typing import Any

from jaxmt.data import columns
from jaxmt.data.readers.base import SAMPLE, SKIP, TableReader
from jaxmt.runtime.errors import InputError
from jaxmt.text import dialects, file_kinds, rows
from jaxmt.text.file_kinds import Markup
from jaxmt.text.rows import Row

TOP = 20  # rows in which a header is looked for


class DelimitedReader(TableReader):
    """Reads a TSV or CSV file."""

    _delimiter: str
    _quoted: bool
    _header: Row | None = None
    _pick = 0, 1

    def describe(self) -> str:
        dialect = dialects.describe(self._delimiter, self._quoted)
        picked = f"columns {self._pick[0] + 1} and {self._pick[1] + 1}"
        header = ", with no header"
        if self._header:
            names = " and ".join(repr(self._header.cells[n].strip()) for n in self._pick)
            header = f", named {names} in {self._header.place}"
        return f"as {self._form.format} ({dialect}), {picked}{header}"

    def _picked_cells(self) -> Iterator[tuple[str, list[Any]]]:
        every = self._rows()
        sample = list(itertools.islice(every, SAMPLE))
        start = self._find_header(sample[:TOP])
        self._check_is_text(sample[start:])
        if not self._header:
            self._check_has_no_header(sample[:TOP])
        pick, width = self._pick, self._width(sample[start:])
        names = [self._header.cells[n].strip() for n in pick] if self._header else []
        stating = columns.language_columns(self._header.cells, pick) if self._header else []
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
                self._leave_out(place, "lack a side", self._too_few(cells))
            elif "".join(cells[width:]).strip():
                self._leave_out(place, "have too many cells", self._too_many(cells, width))
            elif self._has_the_languages(place, cells, stating):
                yield place, pair

    def _rows(self) -> Iterator[Row]:
        """Decide the separator and the quoting, and return the rows that are not blank."""
        text, form = self._text, self._form
        self._check_is_not_markup()
        sample = list(itertools.islice(text.verbatim(), form.skip_rows + SAMPLE))
        stated = re.fullmatch(r'"?sep=(.)"?', sample[0]) if sample else None  # as Excel reads it
        given = "\t" if form.delimiter == "tab" else form.delimiter or stated and stated[1]
        self._delimiter = given or self._separator(
            list(filter(str.strip, sample[form.skip_rows :]))
        )
        is_csv = form.format == "csv" if given else self._delimiter != "\t"
        if form.quoted is None and (self._delimiter == "\t" or not is_csv):
            self._quoted = dialects.is_quoted(text, self._delimiter)
        else:
            self._quoted = bool(form.quoted) or is_csv
        every = rows.delimited(text.verbatim(), text.origin, self._delimiter, self._quoted)
        skipped = list(itertools.islice(every, max(form.skip_rows, bool(stated))))
        if pair := next((row for row in skipped if row.filled > 1), None):
            self._messages.append(
                f"data.skip_rows passes over {pair.place} of {self.name}, which may be a pair."
            )
        return (row for row in every if "".join(row.cells).strip())

    def _check_is_not_markup(self) -> None:
        origin = self._text.origin
        if (markup := self._text.markup()) is Markup.OTHER:
            raise file_kinds.not_read(origin, "this kind of XML")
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
        """Return the mark that separates the cells. In a file that is not named as CSV only a
        header can show that it is no tab, because plain sentences have commas too."""
        is_csv, origin = self._form.format == "csv", self._text.origin
        if not sample or not is_csv and any("\t" in line.lstrip() for line in sample):
            return "\t"
        likely = dialects.likeliest_separators(sample)
        if by_header := [x for x in dialects.SEPARATORS if self._has_header(sample[:TOP], x)]:
            return next((x for x in likely if x in by_header), by_header[0])
        if is_csv and len(likely) == 1:
            return likely[0]
        marks = " or ".join(dialects.SEPARATORS[x] for x in likely)
        if is_csv and likely:
            raise InputError(f"{origin}: {marks} may separate its cells; set data.delimiter")
        advice = f"If {marks} separate its cells, set data.delimiter. " if likely else ""
        raise InputError(
            f"{origin} is not read: nothing divides its lines into a source and a target. {advice}"
            "If each language has its own file, name both at once with {lang}. The formats that "
            f"are read are {file_kinds.FORMATS_READ}"
        )

    def _has_header(self, lines: list[str], mark: str) -> bool:
        """Return True if that mark divides the first line that holds it into columns' names."""
        names = "" if columns.numbered(self._form.columns) else self._form.columns
        cells = next((line.split(mark) for line in lines if mark in line.strip(mark)), [])
        if any(other in cell for cell in cells for other in dialects.SEPARATORS):
            return False
        return bool(columns.named(cells, names, self._form.languages, self._text.origin))

    def _find_header(self, top: list[Row]) -> int:
        """Find the header and the two columns, and return the index of the first pair. Titles may
        stand above a header."""
        form, numbers = self._form, columns.numbered(self._form.columns)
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
                f"{TOP} rows; give two of its names, or two numbers from 1 ({columns.shown(first)})"
            )
        return 0

    def _named_in(self, row: Row) -> columns.Pick | None:
        """Return the source's and the target's column if the row is a header."""
        form, at = self._form, self._at(row.place)
        if not (numbers := columns.numbered(form.columns)):
            return columns.named(row.cells, form.columns, form.languages, at)
        if len(row.cells) <= max(numbers):
            return None
        if columns.has_usual_names(own := [row.cells[n] for n in numbers]):
            return numbers
        # Languages say which way round the two columns are, whatever the numbers say.
        pick = columns.named(own, "", form.languages, at)
        return (numbers[pick[0]], numbers[pick[1]]) if pick else None

    def _check_has_no_header(self, top: list[Row]) -> None:
        """Refuse a header that would be read as a pair, and would not decide the direction."""
        form, pick = self._form, self._pick
        if not (top := [row for row in top if row.filled > 1 and len(row.cells) > max(pick)]):
            return
        place, cells = top[0]
        own = ([cells[n] for n in pick], (0, 1)) if form.columns else (cells, pick)
        if columns.looks_like_header(*own, form.languages):
            raise InputError(
                f"{self._at(place)} looks like a header ({columns.shown(cells)}), but does not "
                f"name both {' and '.join(form.languages)}; check the languages, or set "
                "data.columns to two of its names. If it is a pair, put a header above it"
            )
        for row in top[1:]:
            if all(len(x.split()) < 2 for x in row.cells) and self._named_in(row):
                raise InputError(
                    f"{self._at(row.place)} looks like a header, but {place} above it like a pair; "
                    "set data.skip_rows to the number of rows above the header"
                )

    def _check_is_text(self, sample: list[Row]) -> None:
        """Refuse ids, scores, URLs and the like as a side, in a table that has other columns."""
        wide = [row for row in sample if len(row.cells) > max(2, *self._pick)]
        if len(wide) * 2 < len(sample) or len(wide) < 2:
            return
        wide = wide[1:] if wide[2:] and not self._header else wide  # an unknown header is text
        every = list(zip(*(row.cells for row in wide), strict=False))
        kinds = list(map(columns.other_than_text, every))
        text = [n for n, kind in enumerate(kinds) if not kind and "".join(every[n]).strip()]
        for column in filter(kinds.__getitem__, self._pick):
            if self._form.columns and kinds[column] == "numbers":
                self._messages.append(
                    f"data.columns picks column {column + 1} of {self.name}, which holds numbers."
                )
            has_other_text = set(text) - set(self._pick)
            if not self._form.columns and (has_other_text or kinds[column] == "numbers"):
                example = f"{text[0] + 1},{text[1] + 1}" if text[1:] else "SOURCE,TARGET"
                raise InputError(
                    f"{self._at(wide[0].place)}: column {column + 1} holds {kinds[column]} "
                    f"({columns.shown(wide[0].cells)}); choose the source and the target, as "
                    f"with data.columns={example}"
                )

    def _width(self, sample: list[Row]) -> int:
        """Return the most cells that a row may have. Without a header, the first row may itself
        have a stray delimiter; and with commas, any number of rows may."""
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
        return not dialects.irregular_rows(self._text, self._delimiter, quoted=False)

    def _remedy(self) -> str:
        if self.count or self._header:
            return SKIP
        remedy = f"If it is a title, set data.skip_rows=1. Otherwise {SKIP}"
        if file_kinds.table_format(self._text.inner_name()):
            return remedy
        return f"Any format but these is not read: {file_kinds.FORMATS_READ}. {remedy}"

    def _too_few(self, cells: list[str]) -> str:
        found = "one cell" if len(cells) == 1 else f"{len(cells)} cells"
        picked = f"columns {self._pick[0] + 1} and {self._pick[1] + 1}"
        dialect = dialects.describe(self._delimiter, self._quoted)
        return f"{found}, too few for {picked} ({dialect}). {self._remedy()}"

    def _too_many(self, cells: list[str], width: int) -> str:
        remedy = "replace a tab in a sentence with a space"
        if self._delimiter != "\t":
            remedy = f"quote a cell that holds {self._delimiter!r}"
        return (
            f"{len(cells)} cells where the table has {width} columns; {remedy}, or name every "
            f"column in a header. {SKIP}"
        )
