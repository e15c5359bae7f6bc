"""A report's tables, in the order in which every format gives them."""

from collections.abc import Mapping
from typing import Any

from jaxmt.metrics.comparisons import LEVEL, MOST_SEEDS, POWER
from jaxmt.metrics.tables import NOTHING, Table, filled, number, p_value
from jaxmt.reports import findings, further_tests, searches
from jaxmt.reports.columns.by_task import report_columns

Report = Mapping[str, Any]

# Past this many rows, the table of pairs has only those with the best row.
PAIRED_ROWS = 12
MOST_PIVOTS, MOST_LEVELS = 6, 12


def tables(report: dict[str, Any], brief: bool = False) -> list[Table]:
    """`brief` leaves out those with a line for each pair or search trial."""
    first, *others = report_columns(report).tables(report)
    own = [with_standings(first, report), *others, *further_tests.tables(report)]
    return own + [table for name, table in statistics(report) if not (brief and name in _LONG)]


_POOLED = (
    "A setting's test takes all its rows to vary alike between seeds. A pair's does not, so for "
    "two particular rows go by that. The interval is not corrected for picking the best and the "
    "worst of several levels."
)
_LONG = "pairs", "search"


def statistics(report: Report) -> list[tuple[str, Table]]:
    """Those that have anything to show, each with a name for its section of the page."""
    drawn = [x for x in report["pivots"] if max(map(len, x["levels"])) <= MOST_LEVELS]
    every = [("factors", _factors(report))]
    every += [(f"pivot-{n}", _pivot(report, x)) for n, x in enumerate(drawn[:MOST_PIVOTS], 1)]
    every += [("pairs", _pairs(report)), ("tuning", searches.winners(report))]
    return [(name, x) for name, x in [*every, ("search", searches.trials(report))] if x.cells]


def with_standings(table: Table, report: Report) -> Table:
    """The task's main table, with each row's standing if any could be tested."""
    standings = [row["standing"] for row in report["rows"]]
    if not set(standings) - {"best", None}:
        return table
    standings += [None] * (len(table.cells) - len(standings))
    cells = [[*line, own or NOTHING] for line, own in zip(table.cells, standings, strict=True)]
    note = (
        f"Standing: by {report['compared']['label']}. A row may be best if no other beats it "
        f"at the {LEVEL:.0%} level, corrected for the number of pairs."
    )
    notes = [*table.notes[:1], note, *table.notes[1:]]
    return Table(table.title, [*table.headers, "Standing"], cells, notes)


def _allowing(report: Report) -> str:
    if all(len(row["seeds"]) < 2 for row in report["rows"]):
        return "A test needs two seeds a row."
    if "sentences" in report["compared"]["over"]:
        return "Tests and intervals allow for other seeds and other sentences at once."
    return "Tests and intervals allow for other seeds, but not for other sentences."


def _interval(test: Mapping[str, Any], form: str) -> str:
    return NOTHING if test["low"] is None else f"{test['low']:+{form}} to {test['high']:+{form}}"


def _factors(report: Report) -> Table:
    factors, form = report["factors"], findings.style(report)
    columns = {
        "Setting": [x["key"] for x in factors],
        "Best": [str(x["best"]) for x in factors],
        "Worst": [str(x["worst"]) for x in factors],
        f"Δ {report['compared']['label']}": [f"{x['difference']:+{form}}" for x in factors],
        "95% interval": [_interval(x, form) for x in factors],
        "Share": [number(x["share"], ".0%") for x in factors],
        "p, corrected": [p_value(x["p_adjusted"]) for x in factors],
    }
    blocks: dict[str, list[str]] = {}
    for factor in factors:
        rows = factor["rows"]
        used = "; ".join(rows) if len(rows) <= PAIRED_ROWS else f"{len(rows)}, as report.json lists"
        blocks.setdefault(used, []).append(findings.short_name(factor["key"]))
    notes = [
        "Each setting is judged on the largest block of rows that cross it in full with others. "
        "Share: its part of the variance of those rows' seeds. " + _allowing(report),
        *([_POOLED] if any(x["p"] is not None for x in factors) else []),
        *(f"Rows used for {', '.join(keys)}: {used}." for used, keys in blocks.items()),
    ]
    return filled("What each setting does", columns, notes)


def _pivot(report: Report, pivot: Mapping[str, Any]) -> Table:
    (down, across), form = pivot["levels"], findings.style(report)
    first, second = map(findings.short_name, pivot["keys"])
    lines = zip(down, pivot["means"], strict=True)
    cells = [[str(level), *(format(x, form) for x in means)] for level, means in lines]
    note = f"Their interaction has {number(pivot['share'], '.0%')} of the variance"
    note += "." if pivot["p"] is None else f" (corrected p: {p_value(pivot['p_adjusted'])})."
    title = f"Mean {report['compared']['label']}: {first} × {second}"
    return Table(title, [first, *map(str, across)], cells, [note])


def _pairs(report: Report) -> Table:
    bests = {row["name"] for row in report["rows"] if row["standing"] == "best"}
    is_whole, form = len(report["rows"]) <= PAIRED_ROWS, findings.style(report)
    pairs = [
        x for x in report["pairs"] if x["p"] is not None and (is_whole or bests & {*x["rows"]})
    ]

    def verdict(pair: Mapping[str, Any]) -> str:
        if findings.is_significant(pair):
            return "differ"
        return f"open: {pair['seeds_needed'] or f'over {MOST_SEEDS}'} seeds"

    columns = {
        "Row": [x["rows"][0] for x in pairs],
        "Minus": [x["rows"][1] for x in pairs],
        f"Δ {report['compared']['label']}": [f"{x['difference']:+{form}}" for x in pairs],
        "95% interval": [_interval(x, form) for x in pairs],
        "p": [p_value(x["p"]) for x in pairs],
        "p, corrected": [p_value(x["p_adjusted"]) for x in pairs],
        "Verdict": list(map(verdict, pairs)),
    }
    note = (
        f"{_allowing(report)} The correction is Holm's; the intervals have none. An open pair has "
        f"the seeds a row that would show a true difference of this size {POWER:.0%} of the time."
    )
    return filled("Every pair" if is_whole else "The best row and each other", columns, [note])
