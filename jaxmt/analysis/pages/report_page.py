"""The page of a sweep."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.analysis import applications, evidence, ladder, rare_words
from jaxmt.analysis.pages import rendering
from jaxmt.analysis.plots.figures import Figure
from jaxmt.analysis.table import make_table
from jaxmt.inference.traces import Trace


def report_page(
    report: dict[str, Any],
    missing: Sequence[str],
    figures: Mapping[str, Figure | None],
    example: tuple[int, Mapping[str, Trace]],
    differences: Sequence[tuple[Sequence[str], Sequence[Mapping[str, Any]]]],
) -> str:
    plain, (line, traces) = report["task"] == "language_model", example
    if translates := report["task"] == "translation":
        table, dots = make_table(report), _dots(report, "bleu", "BLEU")
    elif plain:
        table, dots = ladder.scores(report), _dots(report, "word_perplexity", "perplexity")
    else:
        table = applications.scores(report)
        dots = _dots(report, "score", applications.label(report))
    maps = [
        {"name": name, "shift": int(trace.alignment == "read")}
        | rendering.words(trace)
        | rendering.frame(trace)
        for name, trace in traces.items()
        if trace.attention is not None and not trace.picture
    ]
    return rendering.page(
        "report.html",
        ["report"],
        title=table.title,
        split=report["split"],
        missing=missing,
        table=table,
        **dots,
        comparisons=evidence.comparisons(report) if translates else None,
        agreement=plain and ladder.agreement(report),
        lengths=evidence.lengths(report),
        rare_words=rare_words.tables(report) if translates else [],
        costs=evidence.costs(report),
        figures=figures,
        line=line,
        data={"maps": maps},
        differences=differences,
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
