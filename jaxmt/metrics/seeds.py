"""Statistics over the seeds of a row."""

import math
import statistics
from collections.abc import Sequence
from typing import Any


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
        from scipy.stats import ttest_ind_from_stats  # a second to import, and seldom needed

        sides = [(statistics.fmean(x), statistics.stdev(x), len(x)) for x in (row, baseline)]
        t, p = ttest_ind_from_stats(*sides[0], *sides[1], equal_var=False)
        test.update(t=float(t), p=float(p))
    return test
