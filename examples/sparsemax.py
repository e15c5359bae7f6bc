"""Sparsemax (Martins and Astudillo 2016) in place of the softmax: most weights are exactly zero.

jaxmt sweep run --config=examples/sparsemax.py
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array


def sparsemax(logits: Array, visible: Array) -> Array:
    """Return max(z − τ, 0) for the logits z, with the threshold τ that makes each row sum to 1.

    `visible` is not needed here, because jaxmt has set the logits of hidden positions to −1e9.
    """
    ordered = -jnp.sort(-logits, axis=-1)
    ranks = jnp.arange(1, logits.shape[-1] + 1)
    threshold = jnp.max((jnp.cumsum(ordered, axis=-1) - 1) / ranks, axis=-1, keepdims=True)
    return jnp.maximum(logits - threshold, 0)


def get_config() -> dict:
    model = {"hidden_size": 64, "embed_size": 64, "num_layers": 1}
    return {"model": model, "train": {"epochs": 3, "learning_rate": 0.01}}


def sweep(add: Callable) -> None:
    add("softmax", {})
    add("sparsemax", {"model.attention.normalizer": "plugin:sparsemax"})
