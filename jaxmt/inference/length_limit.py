"""The limit on an output's length, and the warnings about outputs that reach it."""

import logging
import math

from jaxmt.runtime.notices import Notice, NoticeKind
from jaxmt.store.results import Evaluation

# A sound model gets stuck in a loop now and then, so a run warns only above this share of lines.
_TOLERATED_SHARE = 0.01
_ADVICE = (
    "If they are unfinished, raise decode.max_length_ratio or decode.max_length_extra. If they "
    "repeat themselves, the model needs more training."
)

log = logging.getLogger(__name__)


def longest_output(source_length: int, ratio: float, extra: int, min_length: int) -> int:
    """Return the most tokens that an output may have: `ratio * source_length + extra`, rounded
    down, but at least `min_length`. The end marker and any forced prefix are not counted."""
    return max(math.floor(ratio * source_length) + extra, min_length)


def notices(evaluation: Evaluation) -> list[Notice]:
    """Return one warning that names the splits in which the length limit cut off many outputs, or
    an empty list if there are none.

    The warning gives no count, so that a report can say it once for all the runs that have it.
    """
    names = [
        name
        for name, scores in evaluation.splits.items()
        if (scores.reached_limit or 0) > _TOLERATED_SHARE * scores.data.lines
    ]
    message = (
        f"Over {_TOLERATED_SHARE:.0%} of the {' and '.join(names)} outputs reached the length "
        f"limit and were cut off there. {_ADVICE}"
    )
    return [Notice(kind=NoticeKind.REACHED_LIMIT, message=message)] if names else []


def warn(count: int, total: int) -> None:
    """Log a warning that the length limit cut off `count` of the `total` outputs, unless that is
    0."""
    if count:
        message = "%s of %s outputs reached the length limit and were cut off there. %s"
        log.warning(message, f"{count:,}", f"{total:,}", _ADVICE)
