"""A loss term that makes attention sharper. It is logged in metrics.jsonl as "entropy", which is
the name of its function.

jaxmt sweep run --config=examples/entropy.py --grid=options.strength=0.1,1
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array


def entropy(attention: Array, strength: float) -> Array:
    """Return each sentence's penalty, −λ Σ_t Σ_s a_ts log a_ts, where λ is `options.strength`.

    `attention` is [batch, target, source]. Its weights are zero at padding, so no mask is needed.
    """
    return -strength * jnp.sum(attention * jnp.log(attention + 1e-9), axis=(1, 2))


def get_config() -> dict:
    model = {"hidden_size": 64, "embed_size": 64, "num_layers": 1}
    return {"model": model, "train": {"epochs": 3, "learning_rate": 0.01}, "options.strength": 0.1}


def sweep(add: Callable) -> None:
    add("likelihood", {})
    add("entropy", {"train.loss_term": "plugin:entropy"})
