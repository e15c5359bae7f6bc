"""Figures that set the rows of a table side by side. Each is None if there is nothing to draw."""

import collections
import itertools
import math
import re
import statistics
from collections.abc import Mapping, Sequence

from matplotlib import ticker
from matplotlib.axes import Axes

from jaxmt.inspection.plots.figures import Figure, as_typed, chart, legend, line_style
from jaxmt.metrics.significance import SeedSummary, Verdict
from jaxmt.metrics.tables import signed
from jaxmt.reports.detail_tables import gaps_to_leader
from jaxmt.reports.findings import number_style, short_name
from jaxmt.reports.score_tables import direction_notes
from jaxmt.reports.table import (
    DRAWN_ROWS,
    Agreement,
    LengthBucket,
    RejectedRow,
    Standing,
    Table,
    TableRow,
)
from jaxmt.runtime.escaping import one_line

MOST_SETTINGS = 6  # that get a curve on the page
_WIDE_RANGE = 8  # An axis is logarithmic if its values span at least this factor.


def differences(table: Table) -> Figure | None:
    """Draw each row's compared score minus the leader's, with its interval and its verdict.

    The rows are those that can be compared with the leader, from the best to the worst. Those
    that a handicap keeps from being compared with it come last, and have no point.
    """
    if not table.leaders:
        return None
    leader, style = table.leaders[0], number_style(table)
    pairs = gaps_to_leader(table, leader)[: DRAWN_ROWS - 1]
    label = f"{_score_label(table, table.split)}\nminus that of {one_line(leader.name)}"
    names = [leader.name, *(pair.rows[0] for pair in pairs)]
    group = (row.name for row in table.rows if row.compared_in == leader.compared_in)
    names = list(dict.fromkeys([*names, *group]))[:DRAWN_ROWS]
    figure, axes = _chart_of_rows(names, label, 1.3)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.plot(0, 0, "D", color="black")
    standings = {row.name: row.standing for row in table.rows}
    remarks = [f"scores {table.compared_scores(leader).mean:{style}}"]
    for place, pair in enumerate(pairs, 1):
        differs = pair.verdict is Verdict.DIFFER
        colour = "#b3202c" if differs else "#0b62a4"
        if pair.low is not None and pair.high is not None:
            axes.plot([pair.low, pair.high], [place, place], "|-", color=colour)
        axes.plot(pair.difference, place, "o", color=colour, mfc=colour if differs else "white")
        side = "better" if table.direction * pair.difference > 0 else "worse"
        standing = standings[pair.rows[0]]  # The table's verdict on the row is repeated here.
        verdict = side if differs else standing.label if standing else pair.verdict.value
        remarks.append(f"{signed(pair.difference, style)} {verdict}")
    remarks += [Standing.NOT_RANKED.label] * (len(names) - len(remarks))
    for place, remark in enumerate(remarks):
        axes.text(1.03, place, remark, va="center", transform=axes.get_yaxis_transform())
    return figure


def _score_label(table: Table, split: str) -> str:
    """Return the axis label of the compared score on this split."""
    synthetic = " (synthetic data)" if table.synthetic else ""
    lower = ", lower is better" if direction_notes(table) else ""
    return one_line(f"{split.title()} {table.compared.label}{lower}{synthetic}")


def numeric_settings(table: Table) -> dict[str, str]:
    """Return the numeric settings of the grid that the score can be drawn against. Each key maps to
    the name of its figure's file, without the suffix."""
    keys = dict.fromkeys(key for row in table.rows for key in row.grid)
    drawn = [key for key in keys if _curves_over(table, key)][:MOST_SETTINGS]
    return {key: "by_" + re.sub(r"[^A-Za-z0-9_.]", "_", key) for key in drawn}


def _curves_over(table: Table, key: str) -> dict[str, dict[float, SeedSummary]]:
    """Return the curves of the score against the numeric setting `key`, by their labels.

    Each curve maps the setting's values to the scores of rows that differ only in that setting.
    With --select these are dev scores, because the rejected grid points have no others.
    """
    rows: list[TableRow | RejectedRow] = [*table.rows, *table.rejected]
    curves = collections.defaultdict[str, dict[float, SeedSummary]](dict)
    for row in rows:
        split = row.on(table.split) if isinstance(row, TableRow) and not table.rejected else row.dev
        value, scores = row.grid.get(key), split.by_key(table.compared.metric)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if is_number and scores.mean is not None and math.isfinite(scores.mean):
            others = [f"{short_name(name)} {x}" for name, x in row.grid.items() if name != key]
            curves[", ".join([row.group, *others])][row.grid[key]] = scores
    return {name: dict(sorted(curve.items())) for name, curve in curves.items() if len(curve) > 1}


def score_by_setting(table: Table, key: str) -> Figure | None:
    """Draw the compared score against a numeric setting of the grid, with the seeds' deviations.

    For a setting that counts something, 0 stands for a special choice, such as no limit. Its score
    is drawn as a level line instead of a point.
    """
    if not (curves := dict(itertools.islice(_curves_over(table, key).items(), DRAWN_ROWS))):
        return None
    values = sorted({value for curve in curves.values() for value in curve})
    has_special = 0 in values and all(isinstance(value, int) for value in values)
    values = [value for value in values if value or not has_special]
    figure, axes = chart(
        key + (" (level line: set to 0)" if has_special else ""),
        _score_label(table, "dev" if table.rejected else table.split),
    )
    lines = []
    for place, curve in enumerate(curves.values()):
        style = line_style(place)
        if has_special and (special := curve.pop(0, None)):
            axes.axhline(special.mean or 0, linewidth=0.8, **style)
        means, deviations = zip(*((x.mean, x.std or 0) for x in curve.values()), strict=True)
        axes.errorbar(list(curve), means, deviations, fmt="none", ecolor=style["color"])
        lines += axes.plot(list(curve), means, **style)
    if values[0] > 0 and values[-1] >= _WIDE_RANGE * values[0]:
        axes.set_xscale("log")
    ticks = values[:: math.ceil(len(values) / 7)]
    axes.set_xticks(ticks, [f"{x:,}" if isinstance(x, int) else f"{x:g}" for x in ticks])
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    legend(figure, lines, list(curves))
    return figure


def score_by_flops(table: Table) -> Figure | None:
    """Draw each row's compared score against its training FLOPs, and as a curve the best score
    that each budget reaches. Only rows that can be compared with the leader are drawn."""
    group = table.leaders[0].compared_in if table.leaders else None
    points = [
        (row.training_flops, mean, place)
        for place, row in enumerate(table.rows[:DRAWN_ROWS])
        if row.training_flops and group and row.compared_in == group
        if (mean := table.compared_scores(row).mean) is not None
    ]
    if len({flops for flops, _, _ in points}) < 2:
        return None
    figure, axes = chart("Training FLOPs (estimated)", _score_label(table, table.split))
    budgets, means, _ = zip(*sorted(points), strict=True)
    better = max if table.direction > 0 else min
    best = list(itertools.accumulate(means, better))
    frontier = axes.step(budgets, best, where="post", color="0.55", linewidth=1)
    marks = [axes.plot(x, y, **line_style(place, linestyle=""))[0] for x, y, place in points]
    if budgets[-1] >= _WIDE_RANGE * budgets[0]:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(4))
        axes.xaxis.set_major_formatter("{x:.3g}")
    names = [table.rows[place].name for _, _, place in points]
    legend(figure, [*marks, *frontier], [*names, "best within budget"])
    return figure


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


def _chart_of_rows(names: Sequence[str], label: str, margin: float = 0) -> tuple[Figure, Axes]:
    """Return an empty chart with the names down its side, and `label` on its horizontal axis.
    `margin` is the width, in inches, of any text that will stand on its right."""
    names = list(map(one_line, names))
    figure, axes = chart("", height=0.9 + 0.26 * len(names), grid="x")
    axes.set_xlabel(label, **as_typed([label]))
    figure.set_figwidth(max(5.2, 2.6 + max(margin, 0.8) + 0.085 * max(map(len, names))))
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
            (lines[name],) = axes.plot(distances, accuracies, **style)
            axes.set_xticks(distances)
    legend(figure, list(lines.values()), list(lines))
    return figure


def bleu_by_length(rows: Mapping[str, Sequence[LengthBucket]]) -> Figure | None:
    """Draw each row's BLEU against source length. The rows that have buckets must share them.

    Within a bucket the rows stand side by side, so that equal scores do not hide each other.
    """
    if not (shared := next(filter(None, rows.values()), None)):
        return None
    figure, axes = chart("Source words (sentences)", "BLEU", height=4)
    lines = {}
    for place, (name, buckets) in enumerate(rows.items()):
        if buckets:
            means = [bucket.bleu.mean or 0 for bucket in buckets]
            shift = 0.7 * ((place + 0.5) / len(rows) - 0.5)
            positions = [bucket + shift for bucket in range(len(buckets))]
            (lines[name],) = axes.plot(positions, means, linewidth=0.8, **line_style(place))
    for bucket in range(1, len(shared), 2):
        axes.axvspan(bucket - 0.5, bucket + 0.5, color="0.96", zorder=0)
    axes.set_xlim(-0.5, len(shared) - 0.5)
    labels = [f"{bucket.shortest}–{bucket.longest}\n({bucket.sentences:,})" for bucket in shared]
    axes.set_xticks(range(len(shared)), labels)
    legend(figure, list(lines.values()), list(lines))
    return figure
