"""The tables behind the scores, as text: the statistics, the tuning, sentence lengths and cost."""

import collections
from collections.abc import Sequence

from jaxmt.metrics.sentence_bleu import RESAMPLES
from jaxmt.metrics.significance import POWER
from jaxmt.metrics.tables import NOTHING, TextTable, interval, number, p_value, table_from_columns
from jaxmt.reports import findings
from jaxmt.reports.significance import is_significant
from jaxmt.reports.table import (
    LengthBucket,
    Pair,
    Pivot,
    Search,
    SearchTrialSummary,
    Standing,
    Table,
    TableRow,
    distinct,
)
from jaxmt.store.sweep_folder import SearchStatus

MOST_PAIRED_ROWS = 12  # Past this many rows, the table of pairs has only those with the best row.
MOST_PIVOTS = 6
MOST_PIVOT_LEVELS = 12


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


def _scope_of_tests(table: Table) -> str:
    """Say which sources of variation the tests allow for."""
    if all(len(row.seeds) < 2 for row in table.rows):
        return "A test needs at least two seeds per row."
    if "sentences" in table.compared.over:
        return "Tests and intervals allow for other seeds and other sentences at once."
    return "Tests and intervals allow for other seeds, but not for other sentences."


def _factors_table(table: Table) -> TextTable:
    """Return a line for each varied setting, with its best and worst value and their test."""
    factors, style = table.factors, findings.number_style(table)
    columns = {
        "Setting": [factor.key for factor in factors],
        "Best": [str(factor.best) for factor in factors],
        "Worst": [str(factor.worst) for factor in factors],
        f"Δ {table.compared.label}": [f"{factor.difference:+{style}}" for factor in factors],
        "95% interval": [interval(factor.low, factor.high, style) for factor in factors],
        "Share": [number(factor.share, ".0%") for factor in factors],
        "p, corrected": [p_value(factor.p_adjusted) for factor in factors],
    }
    notes = [
        "Each setting is judged on the largest block of rows that has every combination of its "
        "values with those of other settings. Share: how much of the variance of those rows' "
        f"scores the setting explains. {_scope_of_tests(table)}"
    ]
    if any(factor.p is not None for factor in factors):
        notes.append(
            "A setting's test assumes that all its rows vary alike between seeds. A pair's test "
            "does not, so use that to compare two particular rows. The interval is not corrected "
            "for picking the best and the worst of several values."
        )
    settings_by_rows = collections.defaultdict(list)
    for factor in factors:
        is_short = len(factor.rows) <= MOST_PAIRED_ROWS
        rows = "; ".join(factor.rows) if is_short else f"{len(factor.rows)}, as report.json lists"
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
    note = f"Their interaction explains {number(pivot.share, '.0%')} of the variance"
    note += "." if pivot.p is None else f" (corrected p: {p_value(pivot.p_adjusted)})."
    title = f"Mean {table.compared.label}: {first} × {second}"
    return TextTable(title, [first, *map(str, across)], cells, [note])


def _pairs_table(table: Table) -> TextTable:
    """Return every tested pair or, for a large table, only the pairs with a best row."""
    bests = {row.name for row in table.rows if row.standing is Standing.BEST}
    shows_all, style = len(table.rows) <= MOST_PAIRED_ROWS, findings.number_style(table)
    tested = [pair for pair in table.pairs if pair.p is not None]
    pairs = [pair for pair in tested if shows_all or bests.intersection(pair.rows)]

    def verdict(pair: Pair) -> str:
        if is_significant(pair.p_adjusted):
            return "differ"
        return f"needs {findings.seeds_needed(pair)} seeds"

    columns = {
        "Row": [pair.rows[0] for pair in pairs],
        "Minus": [pair.rows[1] for pair in pairs],
        f"Δ {table.compared.label}": [f"{pair.difference:+{style}}" for pair in pairs],
        "95% interval": [interval(pair.low, pair.high, style) for pair in pairs],
        "p": [p_value(pair.p) for pair in pairs],
        "p, corrected": [p_value(pair.p_adjusted) for pair in pairs],
        "Verdict": [verdict(pair) for pair in pairs],
    }
    note = (
        f"{_scope_of_tests(table)} The corrected p is by Holm's method, and the intervals are not "
        "corrected. Where a pair is undecided, the verdict gives the seeds per row that would be "
        f"needed to detect a true difference of this size {POWER:.0%} of the time."
    )
    title = "Every pair" if shows_all else "The best row against each other row"
    return table_from_columns(title, columns, [note])


def baseline_table(table: Table) -> TextTable:
    """Return each row's difference in BLEU from the baseline, tested over sentences and seeds."""
    tests = {row.name: row.versus_baseline for row in table.finished_rows if row.versus_baseline}
    bootstraps = [test.bootstrap for test in tests.values()]
    columns = {
        "Row": list(tests),
        "Baseline": [test.row for test in tests.values()],
        "Δ BLEU": [number((x.bootstrap or x.bleu).difference, "+.2f") for x in tests.values()],
        "95% over sentences": [
            interval(x.low, x.high, ".2f") if x else NOTHING for x in bootstraps
        ],
        "p over sentences": [p_value(x.p) if x else NOTHING for x in bootstraps],
        "p over seeds": [p_value(test.bleu.p) for test in tests.values()],
    }
    notes = []
    if any(bootstraps):
        notes.append(
            f"Over sentences: a paired bootstrap of the seeds' mean BLEU on {RESAMPLES:,} "
            f"resamples of the {table.split} set. It asks whether other sentences would show "
            "the difference between these trained models."
        )
    is_tested_over_seeds = any(test.bleu.p is not None for test in tests.values())
    if is_tested_over_seeds:
        notes.append("Over seeds: Welch's t-test. It asks whether other seeds would show it.")
    elif table.split == "test":
        notes.append(
            "Nothing here says whether other seeds would show the difference, since that takes at "
            "least two seeds per row."
        )
    if is_tested_over_seeds or any(bootstraps):
        notes.append("Each p is two-sided, and is not corrected for the number of rows.")
    return table_from_columns("Is the difference real?", columns, notes)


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
    note = f"Each bucket of the {table.split} set is scored as a corpus; means over seeds."
    return table_from_columns("BLEU by source length", columns, [note])


def cost_table(table: Table) -> TextTable:
    """Return each row's size, and the time and speed of training one seed."""
    rows = table.rows
    columns = {
        "Row": [row.name for row in rows],
        "Parameters": [f"{row.parameters:,}" if row.parameters else NOTHING for row in rows],
        "Trained": [number(row.trained_parameters, ",") for row in rows],
        "Epochs": [number(row.epochs, ".3g") for row in rows],
        "Minutes": [number(row.minutes, ".1f") for row in rows],
        "Tokens a second": [number(row.tokens_per_second, ",.0f") for row in rows],
    }
    devices = " or ".join(sorted({device for row in rows for device in row.devices}))
    note = (
        f"Per trial, on {devices}. Minutes include compilation and dev scoring. Speed is the "
        "median of the logged intervals, and depends on what else the machine was doing."
    )
    return table_from_columns("Cost", columns, [note])
