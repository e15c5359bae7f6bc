"""Attention over a spectrogram or an image."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import SubFigure

from jaxmt.inspection.plots.figures import Figure, as_typed
from jaxmt.runtime.printable import one_line
from jaxmt.tasks.translation.traces import Picture, Trace

WIDTH = 9.0  # inches
MOST_STEPS, MOST_TRACES = 48, 4
_SPECTROGRAM = 3.4  # inches


def attention(traces: Mapping[str, Trace]) -> Figure:
    """One under the other. Each must have a picture and attention."""
    shown = dict(list(traces.items())[:MOST_TRACES])
    heights = [_height(trace) + 0.3 * bool(title) for title, trace in shown.items()]
    drawing = Figure(WIDTH, sum(heights))
    parts = drawing.subfigures(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    for part, (title, trace) in zip(parts, shown.items(), strict=True):
        assert trace.picture and trace.attention is not None
        if title:
            part.suptitle(one_line(title), **as_typed([title]))
        draw = _over_time if trace.picture.seconds else _panels
        draw(part, trace.picture, trace.attention, list(map(one_line, trace.target)))
    return drawing


def _layout(picture: Picture, steps: int) -> tuple[int, int, float]:
    """Rows and columns of panels, and a row's height."""
    ratio = picture.pixels.shape[0] / picture.pixels.shape[1]
    columns = int(np.clip(round(10 * ratio**0.5), 1, 12))
    return -(-min(steps, MOST_STEPS) // columns), columns, WIDTH / columns * min(ratio, 2) + 0.25


def _height(trace: Trace) -> float:
    assert trace.picture
    rows, _, height = _layout(trace.picture, len(trace.target))
    return _SPECTROGRAM if trace.picture.seconds else rows * height


def _panels(part: SubFigure, picture: Picture, weights: np.ndarray, words: list[str]) -> None:
    """The image once for each step, tinted by the attention as a share of that step's largest."""
    rows, columns, _ = _layout(picture, len(words))
    properties = as_typed(words, fontsize="small", pad=2)
    for number, (word, row) in enumerate(list(zip(words, weights, strict=True))[:MOST_STEPS], 1):
        axes = part.add_subplot(rows, columns, number, xticks=[], yticks=[])
        cells = row.reshape(-1, picture.rows).T / (row.max() or 1)
        tint = np.dstack([np.broadcast_to((1, 0.45, 0), (*cells.shape, 3)), 0.6 * cells])
        for layer in picture.pixels, np.nan_to_num(tint):
            extent = 0, picture.pixels.shape[1], 0, picture.pixels.shape[0]
            axes.imshow(np.clip(layer, 0, 1), extent=extent, interpolation="nearest")
        axes.set_title(word[:20], **properties)


def _over_time(part: SubFigure, picture: Picture, weights: np.ndarray, words: list[str]) -> None:
    """Each step's attention as a curve on the spectrogram, and as a row of a map below it."""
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
