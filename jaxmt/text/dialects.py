"""Deciding from a TSV or CSV file which mark separates its cells, and whether they are quoted.

`csv.Sniffer` is not used, because in running text it takes spaces and apostrophes for those marks.
"""

import collections
import contextlib
import operator
import re
from collections.abc import Iterable, Sequence

from jaxmt.text import rows
from jaxmt.text.lines import Text

SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
NEARLY_ALL = 0.9


def describe(delimiter: str, quoted: bool) -> str:
    quotes = "quotes around cells removed" if quoted else "quotes kept as text"
    return f"{SEPARATORS.get(delimiter, repr(delimiter))} between cells, {quotes}"


def likeliest_separators(sample: Sequence[str]) -> list[str]:
    """Return the marks that divide the most lines into the same number of cells. There are several
    if they do about equally well."""
    scores = {mark: _regular_lines(sample, mark) for mark in SEPARATORS}
    return [x for x, score in scores.items() if score >= max(1, NEARLY_ALL * max(scores.values()))]


def is_quoted(text: Text, delimiter: str) -> bool:
    """Return True if the file's quotes were put there by a CSV writer, and are not its text.

    A writer shows itself in one of four ways. It quotes nearly every cell of a column, or doubles
    the quotes inside a cell, or quotes a cell that holds a delimiter or a line break, or, as Excel
    does, quotes just the cells with a comma. Prose shows itself by quotes that do not enclose
    a cell.
    """
    if not any('"' in line for line in text.verbatim()):
        return False
    counts: collections.Counter[str] = collections.Counter()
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
        or counts["doubled"] > counts["prose"]
    ):
        return True
    if counts["prose"]:
        return _is_more_regular_quoted(text, delimiter)
    has_column = any(enclosed[x] >= max(3, NEARLY_ALL * cells[x]) for x in cells)
    as_excel = counts["quoted comma"] and not (counts["bare comma"] or counts["quoted"])
    return has_column or bool(as_excel)


def irregular_rows(text: Text, delimiter: str, quoted: bool) -> int:
    """Return how many rows have another number of cells than the commonest."""
    widths = _widths(rows.delimited(text.verbatim(), text.origin, delimiter, quoted))
    return widths.total() - max(widths.values(), default=0)


def _quoting_of(cell: str) -> str:
    if '"' not in cell:
        return "bare comma" if "," in cell else "bare"
    inside = cell[1:-1]
    if len(cell) < 2 or cell[0] != '"' or cell[-1] != '"' or '"' in inside.replace('""', ""):
        return "prose"
    return "doubled" if '"' in inside else "quoted comma" if "," in inside else "quoted"


def _is_more_regular_quoted(text: Text, delimiter: str) -> bool:
    try:
        return irregular_rows(text, delimiter, True) < irregular_rows(text, delimiter, False)
    except rows.BadQuotes:
        return False


def _regular_lines(sample: Sequence[str], mark: str) -> int:
    """Return how many rows have the commonest number of cells, of two or more."""
    parsed: list[rows.Row] = []
    lines = iter(sample)
    while operator.length_hint(lines):
        with contextlib.suppress(rows.BadQuotes):  # only that row is lost
            for row in rows.delimited(lines, "", mark, quoted=mark != "\t"):
                parsed.append(row)
    return max((n for width, n in _widths(parsed).items() if width > 1), default=0)


def _widths(table: Iterable[rows.Row]) -> collections.Counter[int]:
    return collections.Counter(len(row.cells) for row in table if "".join(row.cells).strip())
