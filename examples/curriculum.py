"""A curriculum by competence (Platanios et al. 2019): training begins with the shortest pairs.

jaxmt sweep run --config=examples/curriculum.py --grid=options.ramp=1,2
"""

from collections.abc import Callable

import numpy as np


def short_first(epoch: int, source_lengths: np.ndarray, first: float, ramp: int) -> np.ndarray:
    """Return a weight of 1 for each pair that the model is ready for in this epoch, and 0 for the
    others.

    The competence is the share of the pairs that it is ready for. It starts at `options.first`, and
    grows as a square root, to reach 1 after `options.ramp` epochs.
    """
    competence = min(1.0, np.sqrt(first**2 + (1 - first**2) * epoch / ramp))
    return source_lengths <= np.quantile(source_lengths, competence)


def get_config() -> dict:
    return {
        "model": {"hidden_size": 64, "embed_size": 64, "num_layers": 1},
        "train": {"epochs": 4, "learning_rate": 0.01},
        "options": {"first": 0.3, "ramp": 2},
    }


def sweep(add: Callable) -> None:
    add("shuffled", {})
    add("short-first", {"train.pair_weights": "plugin:short_first"})
