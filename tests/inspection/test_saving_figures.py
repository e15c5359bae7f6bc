"""Saving a figure without matplotlib's rehearsal gives the same bytes as with it."""

import matplotlib
import numpy as np
import pytest

from jaxmt.inspection.plots import attention, curves, figures
from jaxmt.tasks.translation.traces import Trace


def lines():
    log = [{"step": step, "dev_perplexity": 900 / step} for step in (1, 20, 300)]
    return curves.curves({"one": [log], "another": [log[1:]]}, "dev_perplexity")


def heat_maps():
    trace = Trace([*"abc"], [*"xyz"], np.zeros(3), np.eye(3), np.arange(3.0), 1, [], [])
    return attention.heat_maps({"one": trace, "another": trace})


@pytest.mark.parametrize("draw, box", [(lines, None), (heat_maps, None), (lines, "tight")])
def test_every_format_is_what_matplotlib_writes(draw, box, monkeypatch):
    def saved():
        drawing = draw()
        with matplotlib.rc_context({"savefig.bbox": box}):
            return [figures.render(drawing, suffix, dpi=50) for suffix in ("svg", "pdf", "png")]

    ours = saved()
    monkeypatch.delattr(figures.Figure, "draw")
    assert ours == saved()
