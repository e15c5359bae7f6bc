"""A report's main table as the user lays it out for a paper."""

import collections
import difflib
import fnmatch
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from jaxmt.config.parts import PLUGIN
from jaxmt.config.settings import TEST_PREFIX
from jaxmt.metrics import applications
from jaxmt.metrics.significance import LEVEL, SeedSummary, summarize
from jaxmt.metrics.tables import TextTable, number
from jaxmt.metrics.translation import LABELS, TOKENISED
from jaxmt.reports import score_tables
from jaxmt.reports.caveats import warning_notes
from jaxmt.reports.findings import ONE_SEED, describe_handicaps, in_words, short_name
from jaxmt.reports.significance import bleu_methods
from jaxmt.reports.table import (
    NO_SCORES,
    SplitSummary,
    Standing,
    Table,
    TableRow,
    distinct,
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
    basis: Hashable = None  # what the value was measured on; only equal bases can be ranked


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
    """Return the layout of a table for a paper, with the given options changed. If `layout` is
    None, the default layout is changed.

    Each row or column is its name, optionally followed by a colon and the label to print.
    """
    if spread is not None and spread not in list(Spread):
        raise InputError(f"the spread must be one of {', '.join(Spread)}, not {spread!r}")
    if isinstance(rows, str) or isinstance(columns, str):
        raise InputError("give the rows and the columns as lists of names, not as one string")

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
    """Return a table for a paper, with the rows and columns that the layout asks for.

    A row or column that the report lacks is refused if `strict`, and otherwise left out.
    """
    labels = _row_labels(table, layout.rows, strict)
    by_name = {row.name: row for row in table.rows}
    rows = [by_name[name] for name in labels]
    available = [_available_columns(row) for row in rows]
    known = {key: column for columns in available for key, (column, _) in columns.items()}
    compared = _compared_key(table)
    asked = layout.columns or [(compared, "")]

    headers, cells = ["Row"], [[label] for label in labels.values()]
    bold, has_marks = set[tuple[int, int]](), False
    for key, header in asked:
        if key not in known:
            if strict:
                raise InputError(f"no row has a column {key}; there are {', '.join(known)}")
            continue
        column = known[key]
        entries = [columns.get(key, (column, NO_SCORES)) for columns in available]
        if layout.bold:
            # The test set must not choose among the points of a grid.
            may_win = [key != compared or row.chosen_on_dev is not False for row in rows]
            bold |= {(line, len(headers)) for line in _best_lines(entries, may_win)}
        for line, (row, (_, value)) in enumerate(zip(rows, entries, strict=True)):
            cell = _cell(value, column.style, layout.spread)
            if layout.bold and key == compared and row.standing is Standing.MAY_BE_BEST:
                cell, has_marks = cell + MAY_BE_BEST_MARK, True
            cells[line].append(cell)
        is_tokenised = key.endswith("bleu") and score_tables.has_tokenised_bleu(rows)
        headers.append(header or column.header + (" (tokenised)" if is_tokenised else ""))

    keys = [key for key, _ in asked]
    notes = _seed_notes(rows, layout.spread)
    if compared in keys:
        notes += score_tables.direction_notes(table)
    if bold:
        notes += _bold_notes(table, rows, compared in keys, has_marks)
    notes += _signature_notes(rows, keys)
    title, warnings = _caption_title(table), _warnings(table, rows)
    return TextTable(title, headers, cells, notes, frozenset(bold), warnings)


def captioned_brief_table(table: Table) -> TextTable:
    """Return the table that the terminal shows, with a caption that a paper can print."""
    text, rows = score_tables.brief_table(table), table.rows
    keys = [key for key, label in LABELS.items() if any(x.endswith(label) for x in text.headers)]
    notes = _seed_notes(rows, Spread.DEVIATION) + score_tables.comparison_notes(table, text)
    notes += _signature_notes(rows, [*keys, *score_tables.added_names(table)])
    return text._replace(title=_caption_title(table), notes=notes, warnings=_warnings(table, rows))


def _compared_key(table: Table) -> str:
    """Return the name by which --columns asks for the score that the rows are compared by, such as
    "bleu" or "dev_bleu"."""
    metric = table.compared.metric
    name = ranking_score_name(table.rows) if metric == "score" else metric
    return name if table.split == "test" else f"dev_{name}"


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
    """Return every column of a paper's table that the row has a value for, with that value, by the
    column's name in --columns."""
    splits: list[tuple[str, str, SplitSummary]] = [
        ("test", "", row),
        ("dev", "dev_", row.dev),
        *((TEST_PREFIX + name, f"{TEST_PREFIX}{name}_", test) for name, test in row.tests.items()),
        *((pair, f"{pair}_", scores) for pair, scores in (row.by_pair or {}).items()),
    ]
    columns = {}
    for split_name, key_prefix, split in splits:
        for key, (column, scores) in _score_columns(row, split).items():
            header = column.header.replace("per word", f"per {row.unit}")
            if split_name == "dev":
                header = f"Dev {header}"
            elif split_name != "test":
                test_set = split_name.removeprefix(TEST_PREFIX)
                header = score_tables.further_test_header(header, test_set)
            basis = _basis(row, "test" if split_name in (row.by_pair or ()) else split_name, key)
            columns[key_prefix + key] = column._replace(header=header, basis=basis), scores
    facts = [
        ("parameters", "Parameters", ",.0f", row.parameters),
        ("epochs", "Epochs", ".3g", row.epochs),
        ("minutes", "Minutes", ".1f", row.minutes),
        ("seeds", "Seeds", ".0f", None if row.outside else len(row.seeds)),
        ("flops", "Training FLOPs", ".1e", row.training_flops),
        *((key, short_name(key), "g", value) for key, value in row.tuned.items()),
    ]
    for key, header, style, value in facts:
        if value is not None:
            columns[key] = _Column(header, style, 0), summarize([value])
    return columns


def _score_columns(row: TableRow, split: SplitSummary) -> dict[str, tuple[_Column, SeedSummary]]:
    """Return the column and the value of each score that the row has on one split, by its name."""
    columns = {}
    for place, (name, scores) in enumerate((split.scores or {}).items()):
        # A plugin's metric says only which way its first score is better.
        has_direction = place == 0 or PLUGIN not in (row.metric or "")
        direction = row.direction("score") if has_direction else 0
        columns[name] = (
            _Column(applications.label(name), applications.style(name), direction),
            scores,
        )
    plugins = set()
    for name, scores in (split.added or {}).items():
        signature = (row.added_signatures or {}).get(name, "")
        direction = 0 if signature in plugins else row.direction(name)
        if signature.startswith(PLUGIN):
            plugins.add(signature)
        columns[name] = (
            _Column(applications.label(name), applications.style(name), direction),
            scores,
        )
    for key, column in _SCORE_COLUMNS.items():
        if (scores := split.by_key(key)).values:
            columns[key] = column, scores
    return columns


def _basis(row: TableRow, split_name: str, key: str) -> Hashable:
    """Return a value that is equal for two rows only if their scores with this key can be ranked
    against each other. It stands for the split's text and for the way in which the score counts
    it."""
    text = tuple(row.sha256.get(split_name, ()))
    if key.startswith("bleu"):
        methods = frozenset(bleu_methods(row))
        return text, methods, row.compared_in if TOKENISED in methods else None
    if key == "perplexity":
        return text, round(row.tokens_per_word or 0, 6), row.compared_in
    return text, row.compared_in if key == "word_perplexity" else None


def _best_lines(
    entries: Sequence[tuple[_Column, SeedSummary]], may_win: Sequence[bool]
) -> list[int]:
    """Return the indices of the entries to set in bold in one column.

    Those are the best values as rounded for printing, among the entries for which `may_win` is
    True. Values that were measured on different text or in different ways are ranked apart, and a
    value with none to compare with is not bold.
    """
    lines_by_column = collections.defaultdict[_Column, dict[int, float]](dict)
    for line, (column, scores) in enumerate(entries):
        if column.direction and scores.mean is not None and math.isfinite(scores.mean):
            lines_by_column[column][line] = column.direction * scores.mean
    best_lines = []
    for column, merits in lines_by_column.items():
        eligible = {line: merit for line, merit in merits.items() if may_win[line]}
        if eligible and len(merits) > 1:
            best = format(max(eligible.values()), column.style)
            best_lines += [x for x, merit in eligible.items() if f"{merit:{column.style}}" == best]
    return best_lines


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


# The caption, which has only what a paper can print, and the warnings beside it.


def _caption_title(table: Table) -> str:
    """Return the caption's opening, which names the data and says if it is synthetic."""
    if any(row.test_set for row in table.rows):
        return f"Results on {score_tables.describe_test_sets(table)}"
    return "Results on the dev set" + (" (synthetic data)" if table.synthetic else "")


def _seed_notes(rows: Sequence[TableRow], spread: Spread) -> list[str]:
    """Return the sentences that say which runs each figure comes from, and which are left out."""
    counts, notes = sorted({len(row.seeds) for row in rows if row.depends_on_seed} - {0}), []
    if counts == [1]:
        notes.append("Each model was trained once.")
    elif counts:
        shown = {
            Spread.DEVIATION: " ± standard deviation",
            Spread.INTERVAL: " and its 95% interval",
            Spread.NONE: "",
        }[spread]
        notes.append(f"Mean{shown} over {' or '.join(map(str, counts))} seeds.")
        if spread is Spread.INTERVAL:
            notes.append("The intervals are over seeds only, and do not test differences.")
    if failed := [
        f"{len(row.failed)} of {len(row.failed) + len(row.seeds)} for {row.name}"
        for row in rows
        if row.failed
    ]:
        notes.append(f"Runs that diverged or failed are left out: {in_words(failed)}.")
    return notes


def _bold_notes(
    table: Table, rows: Sequence[TableRow], shows_compared: bool, has_marks: bool
) -> list[str]:
    """Return the sentences that explain bold type, the dagger if the table `has_marks`, and any
    rows that cannot be ranked. `shows_compared` says if the tested score has a column."""
    note = "Bold: the best value in each column"
    if len({row.compared_in for row in rows} - {None}) > 1:
        note += ", among the rows that were scored alike"
    if shows_compared and any(row.chosen_on_dev is False for row in rows):
        note += f", for {table.compared.label} among the settings chosen on the dev set"
    if not any(row.standing for row in rows):
        note += "; the differences were not tested"
    notes = [f"{note}."]
    if has_marks:
        notes.append(
            f"{MAY_BE_BEST_MARK} Not significantly worse in {table.compared.label} than any other "
            f"system at the {LEVEL:.0%} level, corrected for the number of comparisons."
        )
    return notes + (describe_handicaps(rows) if shows_compared else [])


def _signature_notes(rows: Sequence[TableRow], keys: Sequence[str]) -> list[str]:
    """Return the signature of each score that the columns with these keys show."""
    keys = [key.removesuffix("_replaced") for key in keys]
    names = distinct([*LABELS, *(name for row in rows for name in row.further_signatures())])
    shown = [name for name in names if any(f"_{key}".endswith(f"_{name}") for key in keys)]
    return score_tables.signature_notes(rows, shown)


def _warnings(table: Table, rows: Sequence[TableRow]) -> list[str]:
    """Return what the author of a paper must know about these rows. No layout hides a warning."""
    pending = [row.name for row in rows if row.pending]
    notes = [f"Not all seeds have finished in {', '.join(pending)}."] if pending else []
    seeded = [row for row in rows if row.seeds and row.depends_on_seed]
    if seeded and all(len(row.seeds) == 1 for row in seeded):
        notes.append(ONE_SEED)
    return notes + warning_notes(table)
