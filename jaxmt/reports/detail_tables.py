"""The tables behind the scores, as text: the statistics, the tuning, sentence lengths and cost."""

import collections
from collections.abc import Sequence

from jaxmt.metrics.significance import Estimate, Verdict
from jaxmt.metrics.tables import (
    NOTHING,
    TextTable,
    interval,
    number,
    p_value,
    signed,
    table_from_columns,
)
from jaxmt.reports import findings
from jaxmt.reports.table import (
    LengthBucket,
    Pair,
    Pivot,
    Search,
    SearchTrialSummary,
    Table,
    TableRow,
    distinct,
)
from jaxmt.store.sweep_folder import SearchStatus

MOST_PAIRED_ROWS = 12  # Past this many rows, the table of pairs has only those with the leader.
MOST_PIVOTS = 6
MOST_PIVOT_LEVELS = 12
_CORRECTED = "Intervals and p-values are corrected for the number of comparisons."


def analysis_tables(table: Table, brief: bool = False) -> dict[str, TextTable]:
    """Return the tables of statistics and tuning that are not empty, by their anchors on the page.

    `brief` leaves out the long ones, which have a line for each pair or each search trial.
    """
    tables = {"factors": _factors_table(table)}
    pivots = [x for x in table.pivots if max(map(len, x.levels)) <= MOST_PIVOT_LEVELS]
    for place, pivot in enumerate(pivots[:MOST_PIVOTS], 1):
        tables[f"pivot-{place}"] = _pivot_table(table, pivot)
    if not brief:
        tables["pairs"] = _pairs_table(table)
    tables["tuning"] = _tuning_table(table)
    if not brief:
        tables["search"] = _search_trials_table(table)
    return {anchor: text for anchor, text in tables.items() if text.cells}


# Statistics.


def _estimate_columns(table: Table, estimates: Sequence[Estimate]) -> dict[str, list[str]]:
    """Return the columns of some differences, each with its interval, p-value and verdict."""
    style = findings.number_style(table)
    return {
        f"Δ {table.compared.label}": [signed(x.difference, style) for x in estimates],
        "95% interval": [interval(x.low, x.high, style) for x in estimates],
        "p": [p_value(x.p_adjusted) for x in estimates],
        "Verdict": [findings.verdict_in_words(x) for x in estimates],
    }


def _factors_table(table: Table) -> TextTable:
    """Return a line for each varied setting, with the test of the two values that differ most."""
    factors = table.factors
    columns = {
        "Setting": [factor.key for factor in factors],
        "Ahead": [str(factor.best) for factor in factors],
        "Behind": [str(factor.worst) for factor in factors],
        **_estimate_columns(table, factors),
        "Share": [number(factor.share, ".0%") for factor in factors],
    }
    notes = [
        "Each setting is judged on the largest block of rows that has every combination of its "
        "values with those of other settings. Share: how much of the variance of those rows' "
        f"scores the setting explains. {_CORRECTED}"
    ]
    settings_by_rows = collections.defaultdict(list)
    for factor in factors:
        is_short = len(factor.rows) <= MOST_PAIRED_ROWS
        rows = "; ".join(factor.rows) if is_short else findings.in_words(factor.rows)
        settings_by_rows[rows].append(findings.short_name(factor.key))
    notes += [
        f"Rows used for {', '.join(keys)}: {rows}." for rows, keys in settings_by_rows.items()
    ]
    return table_from_columns("What each setting does", columns, notes)


def _pivot_table(table: Table, pivot: Pivot) -> TextTable:
    """Return the mean score at each combination of two settings' values."""
    (down, across), style = pivot.levels, findings.number_style(table)
    first, second = map(findings.short_name, pivot.keys)
    cells = [
        [str(level), *(format(mean, style) for mean in means)]
        for level, means in zip(down, pivot.means, strict=True)
    ]
    title = f"Mean {table.compared.label}: {first} × {second}"
    notes = [findings.describe_pivot(table, pivot)]
    return TextTable(title, [first, *map(str, across)], cells, notes)


def gaps_to_leader(table: Table, leader: TableRow) -> list[Pair]:
    """Return each row that was compared with the leader, minus the leader, from best to worst."""
    gaps = [
        pair.starting_with(name)
        for pair in table.pairs
        if leader.name in pair.rows
        for name in pair.rows
        if name != leader.name
    ]
    direction = table.direction
    return sorted(gaps, key=lambda pair: -direction * pair.difference)


def _pairs_table(table: Table) -> TextTable:
    """Return each row minus its leader, as the report's first figure has them, and in a small table
    every other pair too. Pairs that could not be tested are left out."""
    pairs = [pair for leader in table.leaders for pair in gaps_to_leader(table, leader)]
    if shows_all := len(table.rows) <= MOST_PAIRED_ROWS:
        leaders = {row.name for row in table.leaders}
        pairs += [pair for pair in table.pairs if leaders.isdisjoint(pair.rows)]
    pairs = [pair for pair in pairs if pair.verdict is not Verdict.NOT_TESTED]
    columns = {
        "Row": [pair.rows[0] for pair in pairs],
        "Minus": [pair.rows[1] for pair in pairs],
        **_estimate_columns(table, pairs),
    }
    title = "Every pair" if shows_all else "Each row against the leader"
    notes = [_CORRECTED, *findings.describe_handicaps(table.rows)]
    return table_from_columns(title, columns, notes)


# Tuning.


def _tuning_table(table: Table) -> TextTable:
    """Return the values that each row's search chose, with how its search trials ended."""
    searches = {row.name: row.search for row in table.rows if row.search and row.search.trials}

    def winner(search: Search, key: str) -> str:
        value = (search.best or {}).get(key, NOTHING)
        return f"{value} (edge)" if key in search.at_edge else str(value)

    def trial_counts(search: Search) -> str:
        counts = collections.Counter(trial.status for trial in search.trials)
        return ", ".join(f"{count} {status}" for status, count in counts.items())

    columns = {"Row": list(searches)}
    for key in distinct(key for search in searches.values() for key in search.ranges):
        columns[key] = [winner(search, key) for search in searches.values()]
    columns["Search trials"] = [trial_counts(search) for search in searches.values()]
    rows_by_method = collections.defaultdict(list)
    for name, search in searches.items():
        rows_by_method[_describe_search(search)].append(name)
    notes = [
        f"{findings.in_words(names)}: {method}" if len(rows_by_method) > 1 else method
        for method, names in rows_by_method.items()
    ]
    return table_from_columns("Tuning", columns, notes)


def _describe_search(search: Search) -> str:
    """Describe a search's budget, length, score and ranges."""
    ranges = "; ".join(
        f"{key} from {span.low} to {span.high}, {span.scale}" for key, span in search.ranges.items()
    )
    length = f", at {search.share:.0%} of the length" if search.share < 1 else ""
    return (
        f"{search.budget} trials per row{length}, judged by dev {search.metric}: {ranges}. The "
        "search uses other seeds than the table."
    )


def _search_trials_table(table: Table) -> TextTable:
    """Return a line for each search trial of each row."""
    searches = {row.name: row.search for row in table.rows if row.search}
    keys = distinct(key for search in searches.values() for key in search.ranges)
    headers = ["Row", "Trial", *keys, "Dev score", "Outcome"]
    lines = [
        [
            name,
            str(place),
            *(str(trial.values.get(key, NOTHING)) for key in keys),
            number(trial.score, ".4g"),
            _describe_outcome(trial, search),
        ]
        for name, search in searches.items()
        for place, trial in enumerate(search.trials, 1)
    ]
    columns = {header: [line[place] for line in lines] for place, header in enumerate(headers)}
    return table_from_columns("Each row's search", columns, [])


def _describe_outcome(trial: SearchTrialSummary, search: Search) -> str:
    """Return "best" for the search's winner, and for any other trial its status and reason."""
    if trial.score is not None and trial.values == search.best:
        return "best"
    separator = ": " if trial.status is SearchStatus.REFUSED else " "
    return separator.join(filter(None, [trial.status, trial.reason]))


# Sentence lengths and cost.


def shared_length_buckets(rows: Sequence[TableRow]) -> dict[str, list[LengthBucket]]:
    """Return each row's BLEU by length, or [] if its buckets differ from the first row's."""

    def layout(row: TableRow) -> list[tuple[int, int, int]]:
        return [(bucket.shortest, bucket.longest, bucket.sentences) for bucket in row.by_length]

    first = next((layout(row) for row in rows if row.by_length), None)
    return {row.name: row.by_length if layout(row) == first else [] for row in rows}


def lengths_table(table: Table) -> TextTable:
    """Return each row's BLEU by the length of the source."""
    rows = {name: x for name, x in shared_length_buckets(table.rows).items() if x}
    columns = {"Source words": ["sentences", *rows]}
    for buckets in zip(*rows.values(), strict=True):
        first, scores = buckets[0], [number(bucket.bleu.mean, ".1f") for bucket in buckets]
        columns[f"{first.shortest}–{first.longest}"] = [f"{first.sentences:,}", *scores]
    note = (
        f"Each bucket of the {table.split} set is scored as a corpus; means over any seeds. In the "
        "figure, the rows stand side by side within a bucket."
    )
    return table_from_columns("BLEU by source length", columns, [note])


def cost_table(table: Table) -> TextTable:
    """Return each row's size, and the time and speed of training one seed."""
    rows = [row for row in table.rows if not row.outside]
    columns = {
        "Row": [row.name for row in rows],
        "Parameters": [f"{row.parameters:,}" if row.parameters else NOTHING for row in rows],
        "Trained": [number(row.trained_parameters, ",") for row in rows],
        "Epochs": [number(row.epochs, ".3g") for row in rows],
        "Training FLOPs": [number(row.training_flops, ".1e") for row in rows],
        "Minutes": [number(row.minutes, ".1f") for row in rows],
        "Tokens a second": [number(row.tokens_per_second, ",.0f") for row in rows],
    }
    devices = " or ".join(sorted({device for row in rows for device in row.devices}))
    note = (
        f"Per trial, on {devices}. Minutes include compilation and dev scoring. Speed is the "
        "median of the logged intervals, and depends on what else the machine was doing."
    )
    notes = [note]
    if any(row.training_flops for row in rows):
        notes.append("FLOPs are estimated as 6 × parameters × the target tokens trained on.")
    return table_from_columns("Cost", columns, notes)
