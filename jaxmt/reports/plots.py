"""Figures that set the rows of a table side by side. Each is None if there is nothing to draw."""

import math
import statistics
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from jaxmt.inspection.plots.figures import Figure, as_typed, chart, legend, line_style
from jaxmt.reports.table import Agreement, LengthBucket
from jaxmt.runtime.escaping import one_line


def seed_dots(rows: Mapping[str, Sequence[float]], label: str) -> Figure | None:
    """Draw a dot for each seed's score in each named row, and a bar at their mean."""
    if not any(rows.values()):
        return None
    figure, axes = _chart_of_rows(list(rows), label)
    for place, values in enumerate(rows.values()):
        if values and all(map(math.isfinite, values)):
            colour = line_style(place)["color"]
            axes.plot(values, [place] * len(values), "o", color=colour, alpha=0.6)
            axes.plot(statistics.fmean(values), place, "|", color="black", markersize=13)
    return figure


def bars(rows: Mapping[str, float | None], label: str) -> Figure | None:
    """Draw a horizontal bar for each named row's value."""
    if all(value is None for value in rows.values()):
        return None
    figure, axes = _chart_of_rows(list(rows), label)
    colours = [line_style(place)["color"] for place in range(len(rows))]
    axes.barh(range(len(rows)), [value or 0 for value in rows.values()], 0.6, color=colours)
    return figure


def _chart_of_rows(names: Sequence[str], label: str) -> tuple[Figure, Axes]:
    """Return an empty chart with the names down its side, and `label` on its horizontal axis."""
    names = list(map(one_line, names))
    figure, axes = chart(label, height=0.8 + 0.28 * len(names), grid="x")
    figure.set_figwidth(max(5.2, 3.4 + 0.085 * max(map(len, names))))
    axes.set_yticks(range(len(names)), names, **as_typed(names))
    axes.set_ylim(len(names) - 0.5, -0.5)
    return figure, axes


def agreement_by_distance(rows: Mapping[str, Sequence[Agreement]]) -> Figure | None:
    """Draw each language model's accuracy against the distance from subject to verb."""
    if not any(rows.values()):
        return None
    figure, axes = chart("Words from subject to verb (synthetic pairs)", "Accuracy, %", height=3.3)
    axes.axhline(50, color="grey", linewidth=0.8, linestyle=":")
    lines = {}
    for place, (name, probes) in enumerate(rows.items()):
        if probes:
            distances = [probe.distance for probe in probes]
            accuracies = [100 * (probe.accuracy.mean or 0) for probe in probes]
            style = line_style(place)
            (lines[name],) = axes.plot(distances, accuracies, marker="o", markersize=4, **style)
            axes.set_xticks(distances)
    legend(figure, list(lines.values()), list(lines))
    return figure


def bleu_by_length(rows: Mapping[str, Sequence[LengthBucket]]) -> Figure | None:
    """Draw each row's BLEU against source length. The rows that have buckets must share them."""
    if not (shared := next(filter(None, rows.values()), None)):
        return None
    figure, axes = chart("Source words (sentences)", "BLEU", height=3.3)
    lines = {}
    for place, (name, buckets) in enumerate(rows.items()):
        if buckets:
            means = [bucket.bleu.mean or 0 for bucket in buckets]
            (lines[name],) = axes.plot(means, marker="o", markersize=4, **line_style(place))
    labels = [f"{bucket.shortest}–{bucket.longest}\n({bucket.sentences:,})" for bucket in shared]
    axes.set_xticks(range(len(shared)), labels)
    legend(figure, list(lines.values()), list(lines))
    return figure
