"""Lion (Chen et al. 2023), whose weight decay needs the weights. Any Optax optimizer will do.

jaxmt sweep run --config=examples/lion.py
"""

from collections.abc import Callable

import optax


def lion(learning_rate: float, decay: float) -> optax.GradientTransformation:
    """jaxmt gives it each update's rate, from train.learning_rate and the schedule."""
    return optax.lion(learning_rate, weight_decay=decay)


def get_config() -> dict:
    model = {"hidden_size": 64, "embed_size": 64, "num_layers": 1}
    return {"model": model, "train": {"epochs": 3, "schedule": "linear"}, "options.decay": 0.1}


def sweep(add: Callable) -> None:
    add("adam", {"train.learning_rate": 0.01})
    add("lion", {"train.optimizer": "plugin:lion", "train.learning_rate": 0.003})
