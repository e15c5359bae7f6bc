"""The page of a sweep."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.inspection.pages import rendering
from jaxmt.inspection.plots.figures import Figure
from jaxmt.metrics.tables import WARNING, trouble
from jaxmt.reports import further_tests, report_tables, significance
from jaxmt.reports.breakdown import Breakdown
from jaxmt.reports.columns.by_task import report_columns
from jaxmt.reports.pages import comparison
from jaxmt.tasks.translation.traces import Trace


def report_page(
    report: dict[str, Any],
    missing: Sequence[str],
    figures: Mapping[str, Figure | None],
    example: tuple[int, Mapping[str, Trace]],
    breakdowns: Mapping[str, Breakdown],
    links: Mapping[str, Mapping[int, str]],
) -> str:
    """The reader can compare the rows that have `breakdowns`. `links` are by row and seed."""
    columns, (line, traces), warnings = report_columns(report), example, trouble(report)
    table = report_tables.with_standings(columns.tables(report)[0], report)
    maps = [
        {"name": name, "shift": int(trace.alignment == "read")}
        | rendering.words(trace)
        | rendering.frame(trace)
        for name, trace in traces.items()
        if not trace.picture and trace.source
    ]
    attends = any(x["attention"] for x in maps)
    return rendering.page(
        __package__,
        "report",
        [],
        title=table.title,
        split=report["split"],
        evaluation=report["evaluation"],
        findings=report["findings"],
        warnings=[warning.removeprefix(WARNING) for warning in warnings],
        missing=missing,
        table=table._replace(notes=[note for note in table.notes if note not in warnings]),
        links=[links.get(row["name"], {}) for row in report["rows"]],
        statistics=report_tables.statistics(report),
        further_tests=further_tests.tables(report),
        **_dots(report, *columns.headline(report)),
        comparisons=significance.comparisons(report) if columns.compares_bleu else None,
        lengths=significance.lengths(report),
        **{"agreement": None, "rare_words": []} | columns.page_tables(report),
        costs=significance.costs(report),
        figures=figures,
        attends=attends,
        compared=comparison.first_pair(report, list(breakdowns)),
        data={"maps": maps if attends else [], "line": line}
        | comparison.comparison(report, breakdowns, line),
    )


def _dots(report: dict[str, Any], metric: str, label: str) -> dict[str, Any]:
    """Each seed's place, in per cent of a scale that all rows share."""
    rows = report["rows"]
    scores = [(row if report["split"] == "test" else row["dev"])[metric]["values"] for row in rows]
    scores = [row if all(map(math.isfinite, row)) else [] for row in scores]
    if not (values := [value for row in scores for value in row]):
        return {"scale": None}
    low, high = math.floor(min(values)), math.floor(max(values)) + 1
    dots = [
        [
            {"x": f"{100 * (value - low) / (high - low):.1f}", "text": f"seed {seed}: {value:.2f}"}
            for seed, value in zip(row["seeds"], each, strict=False)
        ]
        for row, each in zip(rows, scores, strict=True)
    ]
    return {"scale": (low, high), "dots": dots, "metric": label}
