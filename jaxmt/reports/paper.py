"""A report's main table as the user lays it out for a paper."""

import dataclasses
import difflib
import fnmatch
import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxmt.config.settings import TEST_PREFIX
from jaxmt.metrics import applications
from jaxmt.metrics.significance import LEVEL, SeedSummary, summarize
from jaxmt.metrics.tables import TextTable, number
from jaxmt.metrics.translation import LABELS
from jaxmt.reports import score_tables
from jaxmt.reports.caveats import warning_notes
from jaxmt.reports.findings import ONE_SEED, short_name
from jaxmt.reports.table import (
    NO_SCORES,
    SplitSummary,
    Standing,
    Table,
    TableRow,
    ranking_score_name,
)
from jaxmt.runtime.errors import InputError
from jaxmt.store.sweep_folder import Layout, Spread

MAY_BE_BEST_MARK = "†"


class _Column(NamedTuple):
    """How a column of a paper's table is printed, and which of its values is the best."""

    header: str
    style: str
    direction: int  # 1 if higher is better, -1 if lower is, and 0 if neither


_SCORE_COLUMNS = {
    **{key: _Column(label, ".1f", -1 if key == "ter" else 1) for key, label in LABELS.items()},
    "bleu_replaced": _Column("BLEU replaced", ".1f", 1),
    "perplexity": _Column("Perplexity", ".2f", -1),
    "word_perplexity": _Column("Perplexity per word", ".2f", -1),
    "aer": _Column("AER", ".3f", -1),
    "unknown_share": _Column("Unknown", ".1%", -1),
    "window_cut": _Column(score_tables.WINDOW_TRUNCATES, ".0%", 0),
}


def changed_layout(
    layout: Layout | None,
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    bold: bool | None = None,
    spread: str | None = None,
) -> Layout:
    """Return `layout`, or else the default one, with the options that are given.

    Each row or column is its name, optionally followed by a colon and the label to print.
    """
    if spread is not None and spread not in list(Spread):
        raise InputError(f"the spread must be one of {', '.join(Spread)}, not {spread!r}")
    if isinstance(rows, str) or isinstance(columns, str):
        raise InputError("give the rows and the columns as lists")

    def labelled(items: Sequence[str]) -> list[tuple[str, str]]:
        parts = (item.partition(":") for item in items)
        return [(name.strip(), label.strip()) for name, _, label in parts]

    layout = layout or Layout()
    return Layout(
        rows=labelled(rows) or layout.rows,
        columns=labelled(columns) or layout.columns,
        bold=layout.bold if bold is None else bold,
        spread=Spread(spread or layout.spread),
    )


def paper_table(table: Table, layout: Layout, strict: bool = True) -> TextTable:
    """Return the rows and columns that the layout asks for.

    One that the report lacks is refused if `strict`, and otherwise left out.
    """
    labels = _row_labels(table, layout.rows, strict)
    by_name = {row.name: row for row in table.rows}
    rows = [by_name[name] for name in labels]
    if len({row.compared_in for row in rows} - {None}) > 1:
        layout = dataclasses.replace(layout, bold=False)  # A warning says why none is the best.
    available = [_available_columns(row) for row in rows]
    known = {key: column for columns in available for key, (column, _) in columns.items()}
    compared = table.compared.metric
    compared = ranking_score_name(table.rows) if compared == "score" else compared
    compared = compared if table.split == "test" else f"dev_{compared}"
    asked = layout.columns or [(compared, "")]

    headers, cells = ["Row"], [[label] for label in labels.values()]
    bold, has_marks = set(), False
    for key, header in asked:
        if key not in known:
            if strict:
                raise InputError(f"no row has a column {key}; there are {', '.join(known)}")
            continue
        column = known[key]
        values = [columns[key][1] if key in columns else NO_SCORES for columns in available]
        for line, (row, value) in enumerate(zip(rows, values, strict=True)):
            cell = _cell(value, column.style, layout.spread)
            if layout.bold and column.direction and value.mean is not None:
                if _prints_as_best(value.mean, values, column):
                    bold.add((line, len(headers)))
                if key == compared and row.standing is Standing.MAY_BE_BEST:
                    cell, has_marks = cell + MAY_BE_BEST_MARK, True
            cells[line].append(cell)
        is_tokenised = key.endswith("bleu") and score_tables.has_tokenised_bleu(rows)
        headers.append(header or column.header + (" (tokenised)" if is_tokenised else ""))
    notes = _notes(table, rows, [key for key, _ in asked], layout, has_marks)
    return TextTable(score_tables.title(table), headers, cells, notes, frozenset(bold))


def _row_labels(table: Table, asked: Sequence[tuple[str, str]], strict: bool) -> dict[str, str]:
    """Return the label of each row that a name, a group or a glob asks for, by the row's name.

    If none is asked for, all rows are returned under their own names.
    """
    names, labels = [row.name for row in table.rows], dict[str, str]()
    for pattern, label in asked:
        matches = [
            row.name
            for row in table.rows
            if row.group == pattern or fnmatch.fnmatchcase(row.name, pattern)
        ]
        matches = [pattern] if pattern in names else matches
        if strict and not matches:
            nearest = difflib.get_close_matches(pattern, names, 10, 0)
            raise InputError(f"no row matches {pattern!r}; the nearest are {', '.join(nearest)}")
        if strict and label and len(matches) > 1:
            raise InputError(
                f"{pattern} matches {len(matches)} rows, and only one can be {label!r}"
            )
        for name in matches:
            labels.setdefault(name, label if label and len(matches) == 1 else name)
    return labels or {name: name for name in names}


def _available_columns(row: TableRow) -> dict[str, tuple[_Column, SeedSummary]]:
    """Return every column that the row has a value for, with that value, by its key in a layout."""
    splits: list[tuple[str, str, SplitSummary]] = [("", "", row), ("dev_", "Dev ", row.dev)]
    splits += [(f"{TEST_PREFIX}{name}_", f"{name} ", test) for name, test in row.tests.items()]
    columns = {}
    for key_prefix, header_prefix, split in splits:
        for place, (name, scores) in enumerate((split.scores or {}).items()):
            # A metric says only which way its first score is better.
            direction = row.direction("score") if place == 0 else 0
            header = header_prefix + applications.label(name)
            columns[key_prefix + name] = (
                _Column(header, applications.style(name), direction),
                scores,
            )
        for key, column in _SCORE_COLUMNS.items():
            if (scores := split.by_key(key)).values:
                header = header_prefix + column.header.replace("per word", f"per {row.unit}")
                columns[key_prefix + key] = column._replace(header=header), scores
    facts = [
        ("parameters", "Parameters", ",.0f", row.parameters),
        ("epochs", "Epochs", ".3g", row.epochs),
        ("minutes", "Minutes", ".1f", row.minutes),
        ("seeds", "Seeds", ".0f", len(row.seeds)),
        *((key, short_name(key), "g", value) for key, value in row.tuned.items()),
    ]
    for key, header, style, value in facts:
        if value is not None:
            columns[key] = _Column(header, style, 0), summarize([value])
    return columns


def _prints_as_best(mean: float, values: Sequence[SeedSummary], column: _Column) -> bool:
    """Return True if `mean`, as rounded for printing, is the best of the column's `values`."""
    means = [value.mean for value in values if value.mean is not None]
    best = max(means) if column.direction > 0 else min(means)
    return format(mean, column.style) == format(best, column.style)


def _cell(scores: SeedSummary, style: str, spread: Spread) -> str:
    """Format a mean with the seeds' standard deviation, with its 95% t interval, or alone."""
    if scores.mean is None or scores.std is None or spread is Spread.NONE:
        return number(scores.mean, style)
    if spread is Spread.DEVIATION:
        return score_tables.mean_and_deviation(scores, style)

    from scipy.special import stdtrit

    count = len(scores.values)
    margin = scores.std / math.sqrt(count) * stdtrit(count - 1, 1 - LEVEL / 2)
    ends = (number(scores.mean + offset, style).replace("-", "−") for offset in (-margin, margin))
    return f"{number(scores.mean, style)} [{', '.join(ends)}]"


def _notes(
    table: Table, rows: Sequence[TableRow], keys: Sequence[str], layout: Layout, has_marks: bool
) -> list[str]:
    """Return the caption's notes for these rows and column keys. No layout hides a warning."""
    notes = []
    if any(row.depends_on_seed for row in rows):
        counts = sorted({len(row.seeds) for row in rows} - {0})
        spread = {
            Spread.DEVIATION: " ± standard deviation",
            Spread.INTERVAL: " and its 95% interval",
            Spread.NONE: "",
        }[layout.spread]
        over_seeds = f"Mean{spread} over {' or '.join(map(str, counts))} seeds."
        notes.append(ONE_SEED if counts == [1] else over_seeds)
    if layout.bold:
        notes.append("Bold: the best of these rows.")
    if has_marks:
        group = next(row.compared_in for row in rows if row.compared_in)
        count = sum(row.compared_in == group for row in table.rows)
        notes.append(
            f"{MAY_BE_BEST_MARK} Not separable from the best of all {count} rows at the "
            f"{LEVEL:.0%} level, with Holm's correction."
        )
    keys = [key.removesuffix("_replaced") for key in keys]
    signed = [name for name in LABELS if any(key.endswith(name) for key in keys)]
    notes += score_tables.signature_notes(rows, signed)
    if pending := [row.name for row in rows if row.pending]:
        notes.append(f"Not all seeds have finished in {', '.join(pending)}.")
    return notes + warning_notes(table)
