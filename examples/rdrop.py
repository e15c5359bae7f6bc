"""R-Drop (Liang et al. 2021): two passes with different dropout are made to agree.

jaxmt sweep run --config=examples/rdrop.py
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def rdrop(forward: Callable, batch: Any, key: Array, alpha: float) -> dict[str, Array]:
    """Return each sentence's two terms, which jaxmt adds up and logs under these names.

    The first is the mean of both passes' usual losses. The second is α / 4 times the sum of the two
    Kullback-Leibler divergences. Together they are half of the paper's loss.
    """
    one, other = (forward(batch, own_key) for own_key in jax.random.split(key))
    p, q = one.log_probs, other.log_probs
    both_ways = jnp.sum((jnp.exp(p) - jnp.exp(q)) * (p - q), axis=-1)
    return {
        "cross_entropy": (one.loss + other.loss) / 2,
        "disagreement": alpha / 4 * jnp.sum(both_ways * batch.target_mask, axis=1),
    }


def get_config() -> dict:
    model = {"hidden_size": 64, "embed_size": 64, "num_layers": 1, "dropout": 0.2}
    return {"model": model, "train": {"epochs": 3, "learning_rate": 0.01}, "options.alpha": 5.0}


def sweep(add: Callable) -> None:
    add("dropout", {})
    add("r-drop", {"train.objective": "plugin:rdrop"})
