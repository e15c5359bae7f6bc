"""Figures with a value for each part of a model: its heads, its blocks or its logged modules."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colors, ticker

from jaxmt.inspection import part_names
from jaxmt.inspection.plots.figures import Figure, as_typed
from jaxmt.runtime.errors import InputError
from jaxmt.store.metrics_log import MetricsLine

MODULE_LABELS = {
    "gradient_norm": "Gradient norm, before clipping",
    "update_ratio": "Update relative to the weights",
    "weight_size": "Root mean square of the weights",
}


def layers_by_heads(values: Mapping[tuple[str, int | None], float], label: str) -> Figure:
    """Draw a value for each `(module, head)` as a map, with a last column for the whole blocks,
    whose head is None. The colours suit the heads, since a whole block matters far more."""
    modules = list(dict.fromkeys(module for module, _ in values))
    heads = [*sorted({head for _, head in values if head is not None}), None]
    grid = np.array([[values.get((module, head), np.nan) for head in heads] for module in modules])
    most = np.nanmax(abs(grid[:, :-1] if len(heads) > 1 else grid)) or 1.0
    drawing = Figure(3.6 + 0.55 * len(heads), 1.1 + 0.3 * len(modules))
    axes = drawing.add_subplot(title=label, xlabel="Head" if len(heads) > 1 else "")
    axes.imshow(grid, cmap="RdBu_r", vmin=-most, vmax=most, aspect="auto")
    axes.set_xticks(range(len(heads)), ["All" if head is None else str(head + 1) for head in heads])
    axes.set_yticks(range(len(modules)), list(map(part_names.title, modules)))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for (row, column), value in np.ndenumerate(grid):
        if not np.isnan(value):
            text = f"{value:.2f}" if abs(value) < 1 else f"{value:.3g}"
            colour = "white" if abs(value) > 0.6 * most else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")
    return drawing


def modules_over_time(lines: Sequence[MetricsLine], key: str) -> Figure | None:
    """Draw one figure of modules.jsonl as a map of modules by updates, or return None if nothing is
    logged. A model has too many modules for curves to be told apart."""
    if key not in MODULE_LABELS:
        raise InputError(f"the figure must be one of {', '.join(MODULE_LABELS)}, not {key!r}")
    modules = list(dict.fromkeys(module for line in lines for module in line.get(key, ())))
    grid = np.array([[line.get(key, {}).get(x) for line in lines] for x in modules], float)
    if not (grid > 0).any():
        return None
    drawing = Figure(6.4, 1.1 + 0.17 * len(modules))
    axes = drawing.add_subplot(xlabel="Update")
    axes.set_title(MODULE_LABELS[key], fontsize="medium")
    low, high = grid[grid > 0].min(), np.nanmax(grid)
    edges = [0, *(line["step"] for line in lines)], np.arange(len(modules) + 1) - 0.5
    norm = colors.LogNorm(low, max(high, 1.01 * low))
    drawing.colorbar(axes.pcolormesh(*edges, grid, norm=norm, rasterized=True))
    axes.set_yticks(range(len(modules)), modules, **as_typed(modules, fontsize="x-small"))
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    return drawing
