"""Whether a run had converged, judged from its lines of metrics.

Any curve goes flat as the learning rate falls to zero. So the rule looks at the run up to its last
update at the peak rate. If that comes early, it looks at the first third, or as much of that as
has a quarter of the peak rate.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.system.notices import Notice

Line = Mapping[str, Any]

LAST = 0.2  # the share of a stretch's updates that is looked at
AT_HIGH_RATE = 0.02  # the most that they may take off the best perplexity
# The same for the whole run, which may begin to learn late. Lowering the rate gains less than this.
AT_END = 0.1
NOT_CONVERGED = "not_converged"


def judge(log: Sequence[Line]) -> dict[str, Any]:
    """`converged` is None for a model that takes no update, and False if too little was logged.
    With too few dev scores, the training loss stands in for them."""
    rates = {line["step"]: line["learning_rate"] for line in log if "learning_rate" in line}
    if not rates:
        return {"converged": None, "gain": None}
    peak, third = max(rates.values()), max(rates) / 3
    last = max(step for step, rate in rates.items() if rate >= peak / (4 if step <= third else 1))
    # A rate is logged only now and then, and may have stayed high until the next line.
    end = min((step for step in rates if step > last), default=math.inf)
    for curve in dev_curve, _training_curve:
        if (gain := late_gain(curve([line for line in log if line["step"] < end]))) is not None:
            has_settled = gain < AT_HIGH_RATE and (late_gain(curve(log)) or 0) < AT_END
            return {"converged": has_settled, "gain": gain}
    return {"converged": False, "gain": None}


def late_gain(curve: Mapping[int, float]) -> float | None:
    """The share that the last updates took off the best perplexity. `curve` is by step."""
    end = max(curve, default=0)
    early = [value for step, value in curve.items() if step <= (1 - LAST) * end]
    return 1 - min(curve.values()) / min(early) if early else None


def dev_curve(log: Sequence[Line]) -> dict[int, float]:
    return {line["step"]: line["dev_perplexity"] for line in log if "dev_perplexity" in line}


def _training_curve(log: Sequence[Line]) -> dict[int, float]:
    """The perplexity of each tenth of the lines, as single ones are noisy."""
    losses = [(line["step"], line["loss"]) for line in log if "loss" in line]
    size = max(1, len(losses) // 10)
    parts = [losses[max(0, end - size) : end] for end in range(len(losses), 0, -size)]
    return {x[-1][0]: math.exp(min(statistics.fmean(y for _, y in x), 700)) for x in parts}


def of_seeds(verdicts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A row has converged if all its seeds have."""
    known = [x["converged"] for x in verdicts if x["converged"] is not None]
    gains = [x["gain"] for x in verdicts if x["gain"] is not None]
    return {"converged": all(known) if known else None, "gain": max(gains, default=None)}


def notices(verdict: Mapping[str, Any] | None) -> list[Notice]:
    if not verdict or verdict["converged"] is not False:
        return []
    message = (
        "Training had not converged, so longer training may change the scores. Raise train.epochs, "
        "or train.steps if that is set; once the learning rate has decayed, add train.extra_epochs."
    )
    return [Notice(kind=NOT_CONVERGED, message=message)]
