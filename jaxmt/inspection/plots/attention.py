"""Figures of sentences: attention over words, images and spectrograms, and sentence vectors."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.image import AxesImage

from jaxmt.inspection.plots.figures import Figure, as_typed, chart
from jaxmt.runtime.escaping import one_line
from jaxmt.tasks.translation.traces import Picture, Trace

_INCHES_PER_WORD = 0.17
_LONGEST_SIDE = 12  # inches, past which a map's words get smaller
_LONGEST_WORD = 40
_LABELLED_POINTS = 20
_PICTURE_WIDTH, _SPECTROGRAM_HEIGHT = 9.0, 3.4  # inches
_MOST_PANELS, _MOST_PICTURES = 48, 4


def heat_maps(traces: Mapping[str, Trace]) -> Figure | None:
    """Return a figure with a heat map of attention for each trace, titled by its key. Return None
    if no trace has attention."""
    traces = {title: trace for title, trace in traces.items() if trace.attention is not None}
    if not traces:
        return None
    if all(trace.picture for trace in traces.values()):
        return _over_pictures(traces)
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
        image = _draw_heat_map(axes, trace, font_size=46 * cell)
    drawing.colorbar(image, ax=drawing.axes, label="Attention", shrink=0.8 / rows, aspect=15)
    return drawing


def _draw_heat_map(axes: Axes, trace: Trace, font_size: float) -> AxesImage:
    """Draw one heat map. Positions outside a local window are grey, and its centre is a red
    line."""
    assert trace.attention is not None
    shift = int(trace.alignment == "read" and len(trace.target) > 1)
    weights = np.ma.masked_array(trace.attention, ~trace.visible())[shift:]
    axes.set_facecolor("0.82")
    image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    if trace.centres is not None:
        centres = np.minimum(trace.centres[shift:], len(trace.source) - 0.5)
        style: Any = {"color": "crimson", "lw": 0.7, "ms": 3, "clip_on": False}
        axes.plot(centres, range(len(centres)), ".-", scalex=False, **style)
    source, target = (
        list(map(_shortened, x)) for x in (trace.source, trace.target[: len(weights)])
    )
    axes.set_ylabel(f"The step that {'reads' if shift else 'emits'}", fontsize="x-small")
    properties = as_typed([*source, *target], fontsize=font_size)
    upright = [all(unicodedata.east_asian_width(x) in "WF" for x in word) for word in source]
    columns = [
        "\n".join(x) if is_upright else x for x, is_upright in zip(source, upright, strict=True)
    ]
    axes.set_xticks(range(len(source)), columns, **properties)
    for label, is_upright in zip(axes.get_xticklabels(), upright, strict=True):
        label.set_rotation(0 if is_upright else 90)
    axes.set_yticks(range(len(target)), target, **properties)
    axes.tick_params(length=0)
    axes.xaxis.set_inverted(trace.directions()[0] == "rtl")
    return image


def _over_pictures(traces: Mapping[str, Trace]) -> Figure:
    """Return a figure with the attention over each recording or image, one below the other."""
    shown = dict(list(traces.items())[:_MOST_PICTURES])
    heights = [_picture_height(trace) + 0.3 * bool(title) for title, trace in shown.items()]
    drawing = Figure(_PICTURE_WIDTH, sum(heights))
    parts = drawing.subfigures(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    for part, (title, trace) in zip(parts, shown.items(), strict=True):
        assert trace.picture and trace.attention is not None
        if title:
            part.suptitle(one_line(title), **as_typed([title]))
        draw = _draw_on_spectrogram if trace.picture.seconds else _draw_on_image
        draw(part, trace.picture, trace.attention, list(map(one_line, trace.target)))
    return drawing


def _panel_layout(picture: Picture, steps: int) -> tuple[int, int, float]:
    """Return (rows, columns, a row's height in inches) for drawing an image once for each of
    `steps` decoder steps."""
    ratio = picture.pixels.shape[0] / picture.pixels.shape[1]
    columns = int(np.clip(round(10 * ratio**0.5), 1, 12))
    return (
        -(-min(steps, _MOST_PANELS) // columns),
        columns,
        _PICTURE_WIDTH / columns * min(ratio, 2) + 0.25,
    )


def _picture_height(trace: Trace) -> float:
    """Return the height in inches for drawing the attention over a recording or an image."""
    assert trace.picture
    rows, _, height = _panel_layout(trace.picture, len(trace.target))
    return _SPECTROGRAM_HEIGHT if trace.picture.seconds else rows * height


def _draw_on_image(
    part: SubFigure, picture: Picture, weights: np.ndarray, words: list[str]
) -> None:
    """Draw the image once for each output word, tinted by that word's attention `weights` relative
    to their largest."""
    rows, columns, _ = _panel_layout(picture, len(words))
    properties = as_typed(words, fontsize="small", pad=2)
    for number, (word, row) in enumerate(list(zip(words, weights, strict=True))[:_MOST_PANELS], 1):
        axes = part.add_subplot(rows, columns, number, xticks=[], yticks=[])
        cells = row.reshape(-1, picture.rows).T / (row.max() or 1)
        tint = np.dstack([np.broadcast_to((1, 0.45, 0), (*cells.shape, 3)), 0.6 * cells])
        for layer in picture.pixels, np.nan_to_num(tint):
            extent = 0, picture.pixels.shape[1], 0, picture.pixels.shape[0]
            axes.imshow(np.clip(layer, 0, 1), extent=extent, interpolation="nearest")
        axes.set_title(word[:20], **properties)


def _draw_on_spectrogram(
    part: SubFigure, picture: Picture, weights: np.ndarray, words: list[str]
) -> None:
    """Draw each output word's attention as a curve on the spectrogram, and as a row of a heat map
    below it."""
    above, below = part.subplots(2, sharex=True, height_ratios=(2, 3))
    above.imshow(picture.pixels, extent=(0, picture.seconds, 0, 1), aspect="auto")
    times = (np.arange(weights.shape[1]) + 0.5) * picture.seconds / weights.shape[1]
    for step, row in enumerate(weights):
        above.plot(times, row, color=f"C{step % 10}", linewidth=0.9)
    above.set(ylabel="Mel band", yticks=[], xlim=(0, picture.seconds), ylim=(0, 1))
    extent = 0, picture.seconds, len(words) - 0.5, -0.5
    below.imshow(weights, cmap="Blues", vmin=0, vmax=1, extent=extent, aspect="auto")
    below.set_yticks(range(len(words)), words, **as_typed(words, fontsize=min(9, 130 / len(words))))
    below.set_xlabel("Seconds")
    below.tick_params(axis="y", length=0)


def sentence_points(places: np.ndarray, shares: Sequence[float], lines: Sequence[str]) -> Figure:
    """Plot each sentence at its place on two principal components, coloured by its length. If
    there are only a few sentences, each is written beside its point."""
    labels = (f"Component {i} ({share:.0%} of the variance)" for i, share in enumerate(shares, 1))
    drawing, axes = chart(next(labels), next(labels), height=4, grid="both")
    dots = axes.scatter(places[:, 0], places[:, 1], s=16, c=[len(line.split()) for line in lines])
    drawing.colorbar(dots, label="Words")
    if len(lines) <= _LABELLED_POINTS:
        options = as_typed(lines, fontsize="x-small", textcoords="offset points")
        for line, place in zip(lines, places, strict=True):
            side = "right" if place[0] > places[:, 0].mean() else "left"
            axes.annotate(_shortened(line), place, (0, 4), ha=side, in_layout=False, **options)
    return drawing


def _shortened(text: str) -> str:
    """Return the text as a one-line label, cut off with "…" after `_LONGEST_WORD` characters."""
    return one_line(text if len(text) <= _LONGEST_WORD else text[:_LONGEST_WORD] + "…")
