"""The learning rate as a plain function of the step, so that a restart cannot change it."""

import math

from ml_collections import ConfigDict


def total_steps(train: ConfigDict, steps_per_epoch: int) -> int:
    return train.steps or math.ceil(train.epochs * steps_per_epoch)


def horizon(train: ConfigDict, steps_per_epoch: int) -> int:
    """Where the linear schedule reaches zero. A smaller `train.steps` is only an early stop."""
    return max(train.steps, math.ceil(train.epochs * steps_per_epoch))


def learning_rate(train: ConfigDict, step: int, steps_per_epoch: int, plateaus: int = 0) -> float:
    """The rate of update number `step`, counting from 1, after that many dev `plateaus`."""
    factor = min(1.0, step / train.warmup_steps) if train.warmup_steps else 1.0
    if train.schedule == "linear":
        end = horizon(train, steps_per_epoch)
        factor *= min(1.0, (end - step + 1) / (end * train.decay_share))
    elif train.schedule == "halving":
        late = (step - train.decay_after * steps_per_epoch) / (train.decay_every * steps_per_epoch)
        factor *= train.decay_factor ** max(0, math.ceil(late))
    elif train.schedule == "inverse_sqrt":
        factor *= min(1.0, math.sqrt(train.warmup_steps / step))
    elif train.schedule == "plateau":
        factor *= train.decay_factor**plateaus
    return train.learning_rate * factor
