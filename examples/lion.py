"""A custom optimizer: Lion (Chen et al. 2023). Any Optax optimizer works, including one whose
update depends on the weights, as Lion's weight decay does.

jaxmt sweep run --config=examples/lion.py
"""

from collections.abc import Callable

import optax


def lion(learning_rate: float, decay: float) -> optax.GradientTransformation:
    """Return the optimizer. jaxmt passes each update's learning rate, which follows
    train.learning_rate and the schedule, and passes `options.decay` as `decay`."""
    return optax.lion(learning_rate, weight_decay=decay)


def get_config() -> dict:
    model = {"hidden_size": 64, "embed_size": 64, "num_layers": 1}
    return {"model": model, "train": {"epochs": 3, "schedule": "linear"}, "options.decay": 0.1}


def sweep(add: Callable) -> None:
    add("adam", {"train.learning_rate": 0.01})
    add("lion", {"train.optimizer": "plugin:lion", "train.learning_rate": 0.003})
