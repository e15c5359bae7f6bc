"""Statistics over the seeds of a row."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np


def figure(values: Sequence[float]) -> dict[str, Any]:
    return {**spread(values), "values": list(values)}


def spread(values: Sequence[float]) -> dict[str, float | None]:
    """The mean and the sample standard deviation; None where there are too few values."""
    return {
        "mean": statistics.fmean(values) if values else None,
        "std": statistics.stdev(values) if len(values) > 1 and _finite(values) else None,
    }


def _finite(values: Sequence[float]) -> bool:
    return all(map(math.isfinite, values))


def welch(row: Sequence[float], baseline: Sequence[float]) -> dict[str, float | None]:
    """Welch's two-sided t-test. It needs two seeds on each side, and some variance."""
    test: dict[str, float | None] = {"difference": None, "t": None, "p": None}
    if not _finite([*row, *baseline]):
        return test
    if row and baseline:
        test["difference"] = statistics.fmean(row) - statistics.fmean(baseline)
    if min(len(row), len(baseline)) > 1 and max(len(set(row)), len(set(baseline))) > 1:
        test["t"], test["p"] = _t_test(row, baseline)
    return test


def _t_test(row: Sequence[float], baseline: Sequence[float]) -> tuple[float, float]:
    """As `scipy.stats.ttest_ind_from_stats`, which takes a second to import."""
    from scipy.special import stdtr

    ours, theirs = (np.square(statistics.stdev(x)) / len(x) for x in (row, baseline))
    with np.errstate(divide="ignore", invalid="ignore"):
        t = (statistics.fmean(row) - statistics.fmean(baseline)) / np.sqrt(ours + theirs)
        freedom = (ours + theirs) ** 2 / (
            ours**2 / (len(row) - 1) + theirs**2 / (len(baseline) - 1)
        )
    return float(t), float(2 * stdtr(1 if np.isnan(freedom) else freedom, -abs(t)))
