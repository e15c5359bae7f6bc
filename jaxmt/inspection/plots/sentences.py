"""Attention heat maps, and sentences as points."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from jaxmt.inspection.plots import pictures
from jaxmt.inspection.plots.figures import Figure, as_typed, chart
from jaxmt.runtime.printable import one_line
from jaxmt.tasks.translation.traces import Trace

_INCHES_PER_WORD = 0.17
_LONGEST_SIDE = 12  # inches, past which a map's words get smaller
_LONGEST_WORD = 40
_LABELLED_POINTS = 20


def attention(traces: Mapping[str, Trace]) -> Figure | None:
    """A heat map under each title, with a row for each target word."""
    traces = {title: trace for title, trace in traces.items() if trace.attention is not None}
    if not traces:
        return None
    if all(trace.picture for trace in traces.values()):
        return pictures.attention(traces)
    columns = min(len(traces), 3 if len(traces) in (5, 6, 9) else 4)
    rows = -(-len(traces) // columns)
    across = max(len(trace.source) for trace in traces.values())
    down = max(len(trace.target) for trace in traces.values())
    longest = max(len(word) for x in traces.values() for word in (*x.source, *x.target))
    cell = min(_INCHES_PER_WORD, _LONGEST_SIDE / max(across, down))
    margin = 0.5 + 0.4 * cell * min(longest, _LONGEST_WORD)
    width, height = max(1.8, across * cell) + margin + 0.2, max(1.2, down * cell) + margin
    drawing = Figure(columns * width + 0.8, rows * height)
    for number, (title, trace) in enumerate(traces.items(), 1):
        axes = drawing.add_subplot(rows, columns, number)
        axes.set_title(one_line(title), fontsize="medium", **as_typed([title]))
        image = _heat_map(axes, trace, points=46 * cell)
    drawing.colorbar(image, ax=drawing.axes, label="Attention", shrink=0.8 / rows, aspect=15)
    return drawing


def _heat_map(axes: Axes, trace: Trace, points: float) -> AxesImage:
    """What a local window leaves out is grey, and its centre is a red line."""
    assert trace.attention is not None
    shift = int(trace.alignment == "read" and len(trace.target) > 1)
    weights = np.ma.masked_array(trace.attention, ~trace.visible())[shift:]
    axes.set_facecolor("0.82")
    image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    if trace.centres is not None:
        centres = np.minimum(trace.centres[shift:], len(trace.source) - 0.5)
        style: Any = {"color": "crimson", "lw": 0.7, "ms": 3, "clip_on": False}
        axes.plot(centres, range(len(centres)), ".-", scalex=False, **style)
    source, target = (list(map(_short, x)) for x in (trace.source, trace.target[: len(weights)]))
    axes.set_ylabel(f"The step that {'reads' if shift else 'emits'}", fontsize="x-small")
    properties = as_typed([*source, *target], fontsize=points)
    upright = [all(unicodedata.east_asian_width(x) in "WF" for x in word) for word in source]
    columns = ["\n".join(x) if stands else x for x, stands in zip(source, upright, strict=True)]
    axes.set_xticks(range(len(source)), columns, **properties)
    for label, stands in zip(axes.get_xticklabels(), upright, strict=True):
        label.set_rotation(0 if stands else 90)
    axes.set_yticks(range(len(target)), target, **properties)
    axes.tick_params(length=0)
    kinds = (unicodedata.bidirectional(letter) for word in trace.source for letter in word)
    axes.xaxis.set_inverted(next((x for x in kinds if x in ("L", "R", "AL")), "L") != "L")
    return image


def points(places: np.ndarray, shares: Sequence[float], lines: Sequence[str]) -> Figure:
    """Coloured by length. A few sentences are written beside their points."""
    labels = (f"Component {i} ({share:.0%} of the variance)" for i, share in enumerate(shares, 1))
    drawing, axes = chart(next(labels), next(labels), height=4, grid="both")
    dots = axes.scatter(places[:, 0], places[:, 1], s=16, c=[len(line.split()) for line in lines])
    drawing.colorbar(dots, label="Words")
    if len(lines) <= _LABELLED_POINTS:
        options = as_typed(lines, fontsize="x-small", textcoords="offset points")
        for line, place in zip(lines, places, strict=True):
            side = "right" if place[0] > places[:, 0].mean() else "left"
            axes.annotate(_short(line), place, (0, 4), ha=side, in_layout=False, **options)
    return drawing


def _short(text: str) -> str:
    return one_line(text if len(text) <= _LONGEST_WORD else text[:_LONGEST_WORD] + "…")
