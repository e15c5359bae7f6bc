# to delete
import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxmt.metrics.significance import summarize, welch_test


def figure(values: Sequence[float]) -> dict[str, Any]:
    return dataclasses.asdict(summarize(values))


def welch(row: Sequence[float], baseline: Sequence[float]) -> dict[str, float | None]:
    return dataclasses.asdict(welch_test(row, baseline))
