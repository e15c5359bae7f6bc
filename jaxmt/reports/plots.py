"""The rows of a table, side by side."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from jaxmt.inspection.plots.figures import Figure, as_typed, chart, legend, line_style
from jaxmt.runtime.printable import one_line


def seeds(rows: Mapping[str, Sequence[float]], label: str) -> Figure | None:
    """A dot for each seed, and a bar at their mean."""
    if not any(rows.values()):
        return None
    drawing, axes = _named(list(rows), label)
    for number, values in enumerate(rows.values()):
        if values and all(map(math.isfinite, values)):
            colour = line_style(number)["color"]
            axes.plot(values, [number] * len(values), "o", color=colour, alpha=0.6)
            axes.plot(statistics.fmean(values), number, "|", color="black", markersize=13)
    return drawing


def bars(rows: Mapping[str, float | None], label: str) -> Figure | None:
    if all(value is None for value in rows.values()):
        return None
    drawing, axes = _named(list(rows), label)
    colours = [line_style(number)["color"] for number in range(len(rows))]
    axes.barh(range(len(rows)), [value or 0 for value in rows.values()], 0.6, color=colours)
    return drawing


def _named(names: Sequence[str], label: str) -> tuple[Figure, Axes]:
    names = list(map(one_line, names))
    drawing, axes = chart(label, height=0.8 + 0.28 * len(names), grid="x")
    drawing.set_figwidth(max(5.2, 3.4 + 0.085 * max(map(len, names))))
    axes.set_yticks(range(len(names)), names, **as_typed(names))
    axes.set_ylim(len(names) - 0.5, -0.5)
    return drawing, axes


def by_distance(rows: Mapping[str, Sequence[Mapping[str, Any]]]) -> Figure | None:
    """The agreement probe's accuracy."""
    if not any(rows.values()):
        return None
    drawing, axes = chart("Words from subject to verb (synthetic pairs)", "Accuracy, %", height=3.3)
    axes.axhline(50, color="grey", linewidth=0.8, linestyle=":")
    handles = {}
    for number, (name, scores) in enumerate(rows.items()):
        if scores:
            points = [x["distance"] for x in scores], [100 * x["accuracy"]["mean"] for x in scores]
            (handles[name],) = axes.plot(*points, marker="o", markersize=4, **line_style(number))
            axes.set_xticks(points[0])
    legend(drawing, list(handles.values()), list(handles))
    return drawing


def by_length(rows: Mapping[str, Sequence[Mapping[str, Any]]]) -> Figure | None:
    """The rows that have buckets all have the same ones."""
    buckets = next(filter(None, rows.values()), None)
    if not buckets:
        return None
    drawing, axes = chart("Source words (sentences)", "BLEU", height=3.3)
    handles = {}
    for number, (name, scores) in enumerate(rows.items()):
        if scores:
            means = [bucket["bleu"]["mean"] for bucket in scores]
            (handles[name],) = axes.plot(means, marker="o", markersize=4, **line_style(number))
    labels = [f"{x['from']}–{x['to']}\n({x['sentences']:,})" for x in buckets]
    axes.set_xticks(range(len(buckets)), labels)
    legend(drawing, list(handles.values()), list(handles))
    return drawing
