"""Whether a run learned and had converged, judged from its lines of metrics.

Any curve goes flat as the learning rate falls to zero. So the rule looks at the run up to its last
update at the peak rate. If that comes early, it looks at the first third, or as much of that as
has a quarter of the peak rate.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from jaxmt.runtime.notices import Notice

Line = Mapping[str, Any]

LAST = 0.2  # the share of a stretch's updates that is looked at
AT_HIGH_RATE = 0.02  # the most that they may take off the best perplexity
# The same for the whole run, which may begin to learn late. Lowering the rate gains less than this.
AT_END = 0.1
# A run from random weights must take this share off the training loss of its first updates.
LEAST_FALL, FIRST_UPDATES = 0.05, 100
# Dev outputs with scores below both of these have next to nothing of their references.
USELESS_BLEU, USELESS_CHRF = 0.5, 20
NOT_CONVERGED, DID_NOT_LEARN = KINDS = "not_converged", "did_not_learn"

Symptom = Literal["flat_loss", "useless_outputs"]

_ADVICE: dict[Symptom, str] = {
    "flat_loss": (
        "its training loss hardly fell, so its scores say nothing about the model. Try a "
        "train.learning_rate ten times higher, or lower if the loss rose, and check that the run "
        "is longer than train.warmup_steps."
    ),
    "useless_outputs": (
        "its dev perplexity has stopped improving, but its dev outputs share next to nothing with "
        "their references. Check that each source and its target belong together and that there "
        "are enough of them, then try another train.learning_rate."
    ),
}


class Verdict(TypedDict):
    converged: bool | None  # None for a model that takes no update
    gain: float | None  # what the last updates at a high learning rate took off the perplexity
    did_not_learn: Symptom | None  # how that shows; None for a run that did learn


def judge(log: Sequence[Line], settings: Any, dev: Mapping[str, Any]) -> Verdict:
    """Judge a run by its `log` of metrics and its final `dev` scores, which may be empty.
    `settings` is its config, or every setting by its dotted key.

    A run that did not learn has not converged, however flat its curve. A fine-tuned model may be
    good from the start, so a flat loss counts against it only if its outputs are useless too.
    """
    converged, gain = _has_settled(log)
    if converged is None:
        return Verdict(converged=None, gain=None, did_not_learn=None)
    is_new = not (settings["train.init_from"] or settings["model.pretrained"])
    is_useless = settings["decode.metric"] == "bleu" and _is_useless(dev)
    symptom: Symptom | None = None
    if (is_new or is_useless) and _is_flat(log):
        symptom = "flat_loss"
    elif is_useless and converged:
        symptom = "useless_outputs"
    return Verdict(converged=converged and not symptom, gain=gain, did_not_learn=symptom)


def _is_useless(dev: Mapping[str, Any]) -> bool:
    """BLEU alone would not do, since it is 0 for perfect outputs of fewer than four words."""
    return dev.get("bleu", math.inf) < USELESS_BLEU and dev.get("chrf", math.inf) < USELESS_CHRF


def _is_flat(log: Sequence[Line]) -> bool:
    """Return True if the training loss never fell clearly below that of the first updates."""
    losses = [(line["step"], line["loss"]) for line in log if "loss" in line]
    if len(losses) < 3:
        return False
    # A line has the mean loss since the line before. If the first comes late, quick learning shows
    # only as a small drop to the second.
    (step, first), (_, second) = losses[:2]
    if step > FIRST_UPDATES and second < (1 - LEAST_FALL * FIRST_UPDATES / step) * first:
        return False
    early = [loss for step, loss in losses[: len(losses) // 10] if step <= FIRST_UPDATES]
    lowest = math.log(min(_training_curve(log).values()))
    return lowest > (1 - LEAST_FALL) * statistics.fmean(early or [first])


def _has_settled(log: Sequence[Line]) -> tuple[bool | None, float | None]:
    """Return whether the curve has gone flat, and its late gain. The first is False if too little
    was logged. With too few dev scores, the training loss stands in for them."""
    rates = {line["step"]: line["learning_rate"] for line in log if "learning_rate" in line}
    if not rates:
        return None, None
    peak, third = max(rates.values()), max(rates) / 3
    last = max(step for step, rate in rates.items() if rate >= peak / (4 if step <= third else 1))
    # A rate is logged only now and then, and may have stayed high until the next line.
    end = min((step for step in rates if step > last), default=math.inf)
    for curve in dev_curve, _training_curve:
        if (gain := late_gain(curve([line for line in log if line["step"] < end]))) is not None:
            has_settled = gain < AT_HIGH_RATE and (late_gain(curve(log)) or 0) < AT_END
            return has_settled, gain
    return False, None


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


def of_seeds(verdicts: Sequence[Verdict]) -> Verdict:
    """Return a row's verdict. It has converged, or learned, only if all its seeds have."""
    known = [x["converged"] for x in verdicts if x["converged"] is not None]
    return Verdict(
        converged=all(known) if known else None,
        gain=max((x["gain"] for x in verdicts if x["gain"] is not None), default=None),
        did_not_learn=next((x["did_not_learn"] for x in verdicts if x["did_not_learn"]), None),
    )


def notices(verdict: Verdict | None, subject: str = "The run") -> list[Notice]:
    """Return the warning that a verdict calls for. `subject` says what did not learn."""
    if not verdict or verdict["converged"] is not False:
        return []
    if symptom := verdict["did_not_learn"]:
        return [Notice(kind=DID_NOT_LEARN, message=f"{subject} did not learn: {_ADVICE[symptom]}")]
    message = (
        "Training had not converged, so longer training may change the scores. Raise train.epochs, "
        "or train.steps if that is set; once the learning rate has decayed, add train.extra_epochs."
    )
    return [Notice(kind=NOT_CONVERGED, message=message)]
