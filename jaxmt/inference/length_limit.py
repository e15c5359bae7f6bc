"""The limit on an output's length, and what is said about the outputs that reach it."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from jaxmt.runtime.notices import Notice

REACHED_LIMIT = "reached_limit"  # a split's count in result.json, and the kind of the warning
# A sound model gets stuck in a loop now and then, so a run warns only above this share of lines.
_WORTH_TELLING = 0.01
_ADVICE = (
    "If they are unfinished, raise decode.max_length_ratio or decode.max_length_extra. If they "
    "repeat themselves, the model needs more training."
)

log = logging.getLogger(__name__)


def longest_output(source_length: int, ratio: float, extra: int, min_length: int) -> int:
    """Return the most tokens that an output may have, besides a forced prefix and its end."""
    return max(math.floor(ratio * source_length) + extra, min_length)


def notices(result: Mapping[str, Any]) -> list[Notice]:
    """Return a warning if many of a split's outputs reached the limit. It gives no count, so that
    a report can say it once for all the runs that have it."""
    names = [
        name
        for name, split in result.items()
        if isinstance(split, dict) and REACHED_LIMIT in split
        if split[REACHED_LIMIT] > _WORTH_TELLING * split["data"]["lines"]
    ]
    message = (
        f"Over {_WORTH_TELLING:.0%} of the {' and '.join(names)} outputs reached the length limit "
        f"and were cut off there. {_ADVICE}"
    )
    return [Notice(kind=REACHED_LIMIT, message=message)] if names else []


def warn(count: int, total: int) -> None:
    """Log how many of the outputs reached the limit, if any did."""
    if count:
        message = "%s of %s outputs reached the length limit and were cut off there. %s"
        log.warning(message, f"{count:,}", f"{total:,}", _ADVICE)
