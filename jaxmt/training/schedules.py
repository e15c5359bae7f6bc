"""The learning rate as a plain function of the step, so that a restart cannot change it."""

import itertools
import math

from jaxmt.config.schema import TrainConfig
from jaxmt.config.settings import listed


def total_steps(train: TrainConfig, steps_per_epoch: int) -> int:
    """Return the number of updates in the whole run, with any train.extra_epochs."""
    return _pass_ends(train, steps_per_epoch)[-1]


def horizon(train: TrainConfig, steps_per_epoch: int) -> int:
    """Return the step at which a linear or cosine schedule reaches zero. A train.steps that comes
    before the end of train.epochs only stops the run early."""
    return max(train.steps, math.ceil(train.epochs * steps_per_epoch))


def learning_rate(train: TrainConfig, step: int, steps_per_epoch: int, plateaus: int = 0) -> float:
    """Return the learning rate of update number `step`, counting from 1. `plateaus` is how often
    the plateau schedule has cut the rate because the dev score stalled. The schedule starts over
    for each item of train.extra_epochs."""
    begun, end = 0, horizon(train, steps_per_epoch)
    for start, stop in itertools.pairwise(_pass_ends(train, steps_per_epoch)):
        if step > start:
            begun, end = start, stop - start
    step -= begun
    factor = min(1.0, step / train.warmup_steps) if train.warmup_steps else 1.0
    if train.schedule == "linear":
        factor *= min(1.0, (end - step + 1) / (end * train.decay_share))
    elif train.schedule == "cosine" and step > train.warmup_steps:
        done = (step - 1 - train.warmup_steps) / max(1, end - train.warmup_steps)
        factor *= (1 + math.cos(math.pi * min(done, 1))) / 2
    elif train.schedule == "halving":
        late = (step - train.decay_after * steps_per_epoch) / (train.decay_every * steps_per_epoch)
        factor *= train.decay_factor ** max(0, math.ceil(late))
    elif train.schedule == "inverse_sqrt":
        factor *= min(1.0, math.sqrt(train.warmup_steps / step))
    elif train.schedule == "plateau":
        factor *= train.decay_factor**plateaus
    return train.learning_rate * factor


def rates_agree(old: TrainConfig, new: TrainConfig, reached: int, steps_per_epoch: int) -> bool:
    """Return True if `old` and `new`, which differ in training length, give the same learning rates
    up to step `reached`. It is enough to compare that step and those where either schedule ends or
    starts over."""
    ends = *_pass_ends(old, steps_per_epoch), *_pass_ends(new, steps_per_epoch)
    steps = {reached, *(step for end in ends for step in (end, end + 1) if step <= reached)} - {0}
    return all(
        learning_rate(old, step, steps_per_epoch) == learning_rate(new, step, steps_per_epoch)
        for step in steps
    )


def _pass_ends(train: TrainConfig, steps_per_epoch: int) -> list[int]:
    """Return the step at which the main training ends, and then that of each item of
    train.extra_epochs, for which the schedule starts over."""
    first = train.steps or math.ceil(train.epochs * steps_per_epoch)
    extra = (math.ceil(float(x) * steps_per_epoch) for x in listed(train.extra_epochs))
    return list(itertools.accumulate([first, *extra]))
