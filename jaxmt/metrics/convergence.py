"""Whether a run learned and converged, judged from its logged metrics.

Any curve goes flat as the learning rate falls to zero. So the rule looks at the run up to its last
update at the peak learning rate. If that update comes early, it looks at the first third of the
run, or at as much of that third as has at least a quarter of the peak learning rate.
"""

import enum
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from jaxmt.runtime.notices import Notice, NoticeKind

Line = Mapping[str, Any]  # one line of metrics.jsonl, whose keys depend on the run

LATE_SHARE = 0.2  # this share of a curve's updates, at its end, counts as late
# In a converged run, the late updates at a high learning rate take less than this share off the
# best perplexity.
MAX_GAIN_AT_HIGH_RATE = 0.02
# The same limit for the late updates of the whole run, which may begin to learn only then. Lowering
# the learning rate gains less than this by itself.
MAX_GAIN_AT_END = 0.1
# A run from random weights must take this share off the training loss of its first updates.
MIN_LOSS_FALL, FIRST_UPDATES = 0.05, 100
# Dev outputs with scores below both of these share next to nothing with their references.
USELESS_BLEU, USELESS_CHRF = 0.5, 20
# The kinds of warning that `notices` gives.
KINDS = NoticeKind.NOT_CONVERGED, NoticeKind.DID_NOT_LEARN


class Symptom(enum.StrEnum):
    """The sign that a run did not learn."""

    FLAT_LOSS = "flat_loss"
    USELESS_OUTPUTS = "useless_outputs"


_ADVICE: dict[Symptom, str] = {
    Symptom.FLAT_LOSS: (
        "its training loss hardly fell, so its scores say nothing about the model. Try a "
        "train.learning_rate ten times higher, or lower if the loss rose, and check that the run "
        "is longer than train.warmup_steps."
    ),
    Symptom.USELESS_OUTPUTS: (
        "its dev perplexity has stopped improving, but its dev outputs share next to nothing with "
        "their references. Check that each source and its target belong together and that there "
        "are enough of them, then try another train.learning_rate."
    ),
}


class Convergence(TypedDict):
    """The verdict on one run, or on all seeds of a row, as result.json and report.json store it."""

    converged: bool | None  # None for a model that takes no update
    gain: float | None  # the share of perplexity that late updates at a high learning rate took off
    did_not_learn: Symptom | None  # None for a run that did learn


def judge(log: Sequence[Line], settings: Any, dev: Mapping[str, Any]) -> Convergence:
    """Return whether a run learned and converged, from its `log` of metrics and its final `dev`
    scores, which may be empty. `settings` is its config, or every setting by its dotted key.

    A run that did not learn has not converged, however flat its curve. A fine-tuned model may be
    good from the start, so a flat loss counts against it only if its outputs are useless too.
    """
    converged, gain = _has_levelled_off(log)
    if converged is None:
        return Convergence(converged=None, gain=None, did_not_learn=None)
    is_new = not (settings["train.init_from"] or settings["model.pretrained"])
    is_useless = settings["decode.metric"] == "bleu" and _is_useless(dev)
    symptom: Symptom | None = None
    if (is_new or is_useless) and _loss_is_flat(log):
        symptom = Symptom.FLAT_LOSS
    elif is_useless and converged:
        symptom = Symptom.USELESS_OUTPUTS
    return Convergence(converged=converged and not symptom, gain=gain, did_not_learn=symptom)


def _is_useless(dev: Mapping[str, Any]) -> bool:
    """Return True if the dev outputs share next to nothing with their references. BLEU alone cannot
    tell, since it is 0 for perfect outputs of fewer than four words."""
    return dev.get("bleu", math.inf) < USELESS_BLEU and dev.get("chrf", math.inf) < USELESS_CHRF


def _loss_is_flat(log: Sequence[Line]) -> bool:
    """Return True if the training loss never fell clearly below that of the first updates."""
    losses = [(line["step"], line["loss"]) for line in log if "loss" in line]
    if len(losses) < 3:
        return False
    # A line has the mean loss since the line before. If the first comes late, quick learning shows
    # only as a small drop to the second.
    (step, first), (_, second) = losses[:2]
    if step > FIRST_UPDATES and second < (1 - MIN_LOSS_FALL * FIRST_UPDATES / step) * first:
        return False
    early = [loss for step, loss in losses[: len(losses) // 10] if step <= FIRST_UPDATES]
    lowest = math.log(min(_training_curve(log).values()))
    return lowest > (1 - MIN_LOSS_FALL) * statistics.fmean(early or [first])


def _has_levelled_off(log: Sequence[Line]) -> tuple[bool | None, float | None]:
    """Return (whether the perplexity has stopped improving, the share by which it fell during the
    last fifth of training at a high learning rate).

    The first is None for a run without updates, and False if too little was logged. With too few
    dev scores, the training loss stands in for them.
    """
    rates = {line["step"]: line["learning_rate"] for line in log if "learning_rate" in line}
    if not rates:
        return None, None
    peak, third = max(rates.values()), max(rates) / 3
    high = [step for step, rate in rates.items() if rate >= (peak / 4 if step <= third else peak)]
    last_high = max(high)
    # The learning rate is logged only now and then, and may have stayed high until the next line.
    end = min((step for step in rates if step > last_high), default=math.inf)
    at_high_rate = [line for line in log if line["step"] < end]
    for curve in dev_curve, _training_curve:
        if (gain := late_gain(curve(at_high_rate))) is not None:
            final_gain = late_gain(curve(log)) or 0
            return gain < MAX_GAIN_AT_HIGH_RATE and final_gain < MAX_GAIN_AT_END, gain
    return False, None


def late_gain(curve: Mapping[int, float]) -> float | None:
    """Return the share by which the best perplexity fell in the last `LATE_SHARE` of the updates,
    or None if there is no earlier value. `curve` maps steps to perplexities."""
    end = max(curve, default=0)
    early = [value for step, value in curve.items() if step <= (1 - LATE_SHARE) * end]
    return 1 - min(curve.values()) / min(early) if early else None


def dev_curve(log: Sequence[Line]) -> dict[int, float]:
    """Return the dev perplexity by step."""
    return {line["step"]: line["dev_perplexity"] for line in log if "dev_perplexity" in line}


def _training_curve(log: Sequence[Line]) -> dict[int, float]:
    """Return the training perplexity by step. Each value covers a tenth of the logged lines, since
    single lines are noisy."""
    losses = [(line["step"], line["loss"]) for line in log if "loss" in line]
    size = max(1, len(losses) // 10)
    parts = [losses[max(0, end - size) : end] for end in range(len(losses), 0, -size)]
    means = {part[-1][0]: statistics.fmean(loss for _, loss in part) for part in parts}
    return {step: math.exp(min(loss, 700)) for step, loss in means.items()}  # exp overflows at 710


def combine_seeds(verdicts: Sequence[Convergence]) -> Convergence:
    """Return a row's convergence from that of its seeds. It has converged, or learned, only if all
    of them have. Its gain is the largest of theirs."""
    known = [x["converged"] for x in verdicts if x["converged"] is not None]
    return Convergence(
        converged=all(known) if known else None,
        gain=max((x["gain"] for x in verdicts if x["gain"] is not None), default=None),
        did_not_learn=next((x["did_not_learn"] for x in verdicts if x["did_not_learn"]), None),
    )


def notices(verdict: Convergence | None, subject: str = "The run") -> list[Notice]:
    """Return a list with one warning if a run did not learn or converge, and else an empty one.
    `subject` begins the sentence "... did not learn"."""
    if not verdict or verdict["converged"] is not False:
        return []
    if symptom := verdict["did_not_learn"]:
        message = f"{subject} did not learn: {_ADVICE[symptom]}"
        return [Notice(kind=NoticeKind.DID_NOT_LEARN, message=message)]
    message = (
        "Training had not converged, so longer training may change the scores. Raise train.epochs, "
        "or train.steps if that is set; once the learning rate has decayed, add train.extra_epochs."
    )
    return [Notice(kind=NoticeKind.NOT_CONVERGED, message=message)]
