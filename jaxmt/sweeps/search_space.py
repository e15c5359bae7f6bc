"""What a sweep tunes: the ranges of sweep.tune, and the budget."""

import math
import re
from collections.abc import Sequence
from typing import Any

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import convert, flatten
from jaxmt.config.schema import Config
from jaxmt.runtime.errors import InputError
from jaxmt.store.sweep_folder import Row

# A range that spans this factor is searched by its logarithm, unless it says otherwise.
LOG_RATIO = 10
# No seed of the table, so that a winner's luck in the search is not reported as its merit.
SEED = 2**31 - 1


def parse(config: Config) -> dict[str, Any]:
    """A plan's `tuning`, without its metric. Empty if nothing is tuned."""
    sweep = config.sweep
    if not sweep.tune:
        if sweep.budget:
            raise InputError("a budget needs something to tune: give --tune=KEY=LOW:HIGH")
        return {}
    if sweep.budget < 2:
        raise InputError("tuning needs --budget=N, the search trials for each row: at least 2")
    if SEED in sweep.seeds:
        raise InputError(f"the seed {SEED} is kept for the search")
    items = [_range(item.strip(), config) for item in sweep.tune.split(",")]
    if len(ranges := dict(items)) < len(items):
        raise InputError("a key can be tuned over only one range")
    return {"ranges": ranges, "budget": sweep.budget, "share": sweep.search_share}


def _range(text: str, config: Config) -> tuple[str, dict[str, Any]]:
    if not (found := re.fullmatch(r"([^=]+)=([^:]+):([^:]+)(?::(log|linear))?", text)):
        raise InputError(f"--tune takes KEY=LOW:HIGH, and then :log or :linear, not {text!r}")
    key, *ends, scale = found.groups()
    if key == "seed" or key.startswith(("sweep.", "slurm.")):
        raise InputError(f"{key} cannot be tuned: it is no setting of a row")
    if key.startswith("decode."):
        raise InputError(f"{key} needs no training: use --grid={key}=A,B with --select")
    if type(flatten(config).get(key, 0)) not in (int, float):
        raise InputError(f"{key} is not a number, so it has no range; use --grid={key}=A,B")
    low, high = (convert(key, end, config) for end in ends)
    if not low < high:
        raise InputError(f"the range of {key} must go from low to high, not {low}:{high}")
    if scale == "log" and low <= 0:
        raise InputError(f"a logarithmic range of {key} must begin above 0")
    is_wide = low > 0 and high / low >= LOG_RATIO * (1 - 1e-9)
    return key, {"low": low, "high": high, "scale": scale or ("log" if is_wide else "linear")}


def check(tuning: dict[str, Any], rows: Sequence[Row], fixed: Sequence[str], plugin: str) -> None:
    """`rows` is empty unless it has them all. `fixed` has the keys that are given values."""
    for key in tuning["ranges"]:
        if key in fixed:
            raise InputError(f"{key} is tuned, so it cannot also be given or be in the grid")
        if rows and not any(has_effect(key, row.config | {"plugin": plugin}) for row in rows):
            raise InputError(f"{key} has no effect on any row, so there is nothing to tune")


def value_at(span: dict[str, Any], place: float) -> float:
    """The value that lies this share of the way through the range."""
    low, high = span["low"], span["high"]
    value = low * (high / low) ** place if span["scale"] == "log" else low + place * (high - low)
    return tidy(span, value)


def tidy(span: dict[str, Any], value: float) -> float:
    """With few enough digits to be copied from a table, and still within the range."""
    if isinstance(span["low"], int):
        return round(value)
    narrow = max(0, math.ceil(math.log10(abs(span["high"] or 1) / (span["high"] - span["low"]))))
    return min(max(float(f"{value:.{2 + max(narrow, 1)}g}"), span["low"]), span["high"])
