"""Learning curves."""

import math
from collections.abc import Mapping, Sequence

from matplotlib import ticker
from matplotlib.artist import Artist

from jaxmt.inspection.plots.figures import Figure, chart, legend, line_style
from jaxmt.runtime.errors import InputError
from jaxmt.store.metrics_log import KEYS, MetricsLine

LABELS = {
    "loss": "Training loss per token",
    "dev_perplexity": "Dev perplexity",
    "dev_bleu": "Dev BLEU",
    "dev_chrf": "Dev chrF",
    "dev_chrf++": "Dev chrF++",
    "dev_ter": "Dev TER",
    "dev_score": "Dev score by decode.metric",
    "gradient_norm": "Gradient norm, before clipping",
    "learning_rate": "Learning rate",
    "target_tokens_per_second": "Target tokens a second",
}
_LOGARITHMIC = ("dev_perplexity", "gradient_norm")
_MARKED_POINTS = 4  # at most, on each curve

Log = Sequence[MetricsLine]


def labels(*logs: Log) -> dict[str, str]:
    """Return the axis label of each learning curve by its key in metrics.jsonl: the standard ones,
    and any further loss terms that these logs have."""
    terms = {key for log in logs for line in log for key in line} - KEYS
    return LABELS | {key: f"{key} per token" for key in sorted(terms)}


def curves(rows: Mapping[str, Sequence[Log]], key: str) -> Figure | None:
    """Plot the logged value `key` against the step, or return None if no log has it.

    `rows` maps each row's name to its seeds' logs, which share a style. There is no legend if the
    only name is empty.
    """
    if key not in (known := labels(*(log for logs in rows.values() for log in logs))):
        raise InputError(f"the curve must be one of {', '.join(known)}, not {key!r}")
    drawing, axes = chart("Update", known[key])
    handles: dict[str, Artist] = {}
    values: list[float] = []
    for number, (name, logs) in enumerate(rows.items()):
        for log in logs:
            if points := [(line["step"], line[key]) for line in log if line.get(key) is not None]:
                steps, figures = zip(*points, strict=True)
                # Rows mark different points, and only on their first curve, so that the markers of
                # close curves stay visible.
                stride = math.ceil(len(steps) / _MARKED_POINTS)
                is_marked = name not in handles or len(steps) == 1
                style = line_style(number, markevery=(number % stride, stride) if is_marked else [])
                (curve,) = axes.plot(steps, figures, linewidth=0.9, **style)
                handles.setdefault(name, curve)
                values += figures
    if not handles:
        return None
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    if key in _LOGARITHMIC and min(values) > 0 and max(values) > 4 * min(values):
        axes.set_yscale("log")
        marks = (1, 2, 5) if max(values) < 1e3 * min(values) else (1,)
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=marks))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    if any(handles):
        legend(drawing, list(handles.values()), list(handles))
    return drawing
