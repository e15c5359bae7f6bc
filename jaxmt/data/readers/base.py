"""What every table's reader does: it refuses, with its line, a row that cannot be trusted."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice
from jaxmt.text import languages
from jaxmt.text.line_breaks import as_one_line
from jaxmt.text.lines import Text

SAMPLE = 500  # rows from which the separator and the kind of each column are judged

SKIP = "data.skip_incomplete=True leaves such rows out"

_SPREADSHEET_ERROR = re.compile(r"#(N/A|VALUE!|REF!|NAME\?|DIV/0!|NUM!|NULL!|ERROR!)")


@dataclasses.dataclass(frozen=True)
class Form:
    """How to read a table. All but the last two are the data settings of these names."""

    format: str
    columns: str
    delimiter: str
    quoted: bool | None  # None decides from the file
    skip_rows: int
    skip_incomplete: bool
    languages: tuple[str, str]
    is_scored: bool  # a training pair with an empty side is dropped later, but no dev or test pair


class TableReader:
    """Reads a table once. Afterwards it can say how it did so, and which rows it left out."""

    def __init__(self, text: Text, name: str, form: Form) -> None:
        self.name = name  # without a folder, since it goes into reports
        self.count = 0  # of pairs
        self._text, self._form = text, form
        self._left_out: collections.Counter[str] = collections.Counter()  # by reason
        self._first_left_out: dict[str, str] = {}
        self._messages: list[str] = []

    def pairs(self) -> Iterator[list[bytes]]:
        """Yield each source and target as a line of UTF-8."""
        form = self._form
        for place, cells in self._picked_cells():
            pair = [self._as_line(cell, place) for cell in cells]
            if not all(pair) and (form.skip_incomplete or form.is_scored or None in cells):
                self._leave_out(place, "lack a side", f"a side is missing. {self._remedy()}")
                continue
            self.count += 1
            yield pair

    def describe(self) -> str:
        """Return all that was decided from the file."""
        raise NotImplementedError

    def notices(self) -> list[Notice]:
        """Return what the user's own settings have done to the table."""
        messages = self._messages + [
            f"{count:,} rows of {self.name} {reason} and are left out, from "
            f"{self._first_left_out[reason]} on."
            for reason, count in self._left_out.items()
            if self._form.skip_incomplete
        ]
        return [Notice(kind="table_rows", message=message) for message in messages]

    def _picked_cells(self) -> Iterator[tuple[str, list[Any]]]:
        """Yield each row's place, and its source and target. A missing one is None."""
        raise NotImplementedError

    def _remedy(self) -> str:
        """Return what to do about a row that lacks a side."""
        return SKIP

    def _leave_out(self, place: str, reason: str, refusal: str) -> None:
        # A translation memory may hold many languages, and few units have them all.
        if not self._form.skip_incomplete and self._form.format != "tmx":
            raise InputError(f"{self._at(place)}: {refusal}")
        self._left_out[reason] += 1
        self._first_left_out.setdefault(reason, place)

    def _has_the_languages(
        self, place: str, cells: Sequence[Any], stating: list[tuple[int, int]]
    ) -> bool:
        """Return False for a row whose own columns, such as sourceLang, state another language."""
        for side, column in stating:
            wanted = self._form.languages[side]
            stated = str(cells[column] or "").strip() if column < len(cells) else ""
            if stated and _is_other_language(stated, wanted):
                key = ("source", "target")[side]
                refusal = (
                    f"the {key} is in {stated[:40]!r}, but data.{key}_lang is {wanted!r}; check "
                    f"the languages and data.columns, or {SKIP}"
                )
                self._leave_out(place, "are in other languages", refusal)
                return False
        return True

    def _as_line(self, cell: Any, place: str) -> bytes:
        is_chosen_number = type(cell) in (int, float) and self._form.columns
        if not (cell is None or isinstance(cell, str) or is_chosen_number):
            raise InputError(
                f"{self._at(place)}: expected text, not {cell!r:.60}; see data.columns"
            )
        line = "" if cell is None else as_one_line(str(cell))
        if _SPREADSHEET_ERROR.fullmatch(line):
            return b""
        if re.search("[\0\ud800-\udfff]", line):
            raise InputError(f"{self._at(place)}: holds a NUL or half of a character")
        return line.encode()

    def _at(self, place: str) -> str:
        return f"{self._text.origin}, {place}"


@functools.lru_cache(256)
def _is_other_language(stated: str, wanted: str) -> bool:
    return languages.is_known(wanted) and not languages.matches(wanted, [stated])
