"""Tables of text with their notes, and the formatting of the numbers in their cells."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jaxmt.runtime.escaping import one_line

NOTHING = "–"  # the cell of a missing value
HUGE = 1e6  # A number from here on is given in scientific notation.
WARNING = "Warning: "  # begins a note that is a stored warning


class TextTable(NamedTuple):
    """A table as a reader sees it, ready for the terminal, Markdown, LaTeX or a page."""

    title: str
    headers: list[str]
    cells: list[list[str]]  # [line, column]
    notes: list[str]
    bold: frozenset[tuple[int, int]] = frozenset()  # cells, by their line and column
    warnings: Sequence[str] = ()  # for the author of a paper, but not for its caption

    def printable(self) -> "TextTable":
        """Return a copy in which each text is one line without control characters."""
        return TextTable(
            title=one_line(self.title),
            headers=[one_line(header) for header in self.headers],
            cells=[[one_line(cell) for cell in line] for line in self.cells],
            notes=[one_line(note) for note in self.notes],
            bold=self.bold,
            warnings=[one_line(warning) for warning in self.warnings],
        )


def table_from_columns(
    title: str, columns: Mapping[str, Sequence[str]], notes: list[str]
) -> TextTable:
    """Return a table of these columns, by header, leaving out any that has only missing values."""
    kept = {header: column for header, column in columns.items() if set(column) - {NOTHING}}
    lines = [list(line) for line in zip(*kept.values(), strict=True)]
    return TextTable(title, list(kept), lines, notes)


def number(value: float | None, style: str) -> str:
    """Format a number for a table with the format specification `style`. None becomes a dash, and a
    million or more is given in scientific notation."""
    return NOTHING if value is None else format(value, style if value < HUGE else ".1e")


def cells(values: Iterable[float | None], format_spec: str = "") -> list[str]:
    """Format a column of numbers for a table, with a dash for each that is missing."""
    return [NOTHING if value is None else format(value, format_spec) for value in values]


def p_value(value: float | None) -> str:
    """Format a p-value for a table, as in "0.042" or "< 0.001". None becomes a dash."""
    return "< 0.001" if value is not None and value < 0.001 else number(value, ".3f")


def signed(value: float, style: str) -> str:
    """Format a difference with its sign. One that `style` would round to 0 keeps one significant
    digit, as in "-0.04"."""
    return f"{value:+.1g}" if value and not float(f"{value:{style}}") else f"{value:+{style}}"


def interval(low: float | None, high: float | None, style: str) -> str:
    """Format the ends of an interval with their signs, as in "-0.3 to +1.2"."""
    if low is None or high is None:
        return NOTHING
    return f"{signed(low, style)} to {signed(high, style)}"
