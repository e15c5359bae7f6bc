"""Scheduled sampling in two passes (Mihaylova and Martins 2019): the decoder learns to go on from
its own predictions.

jaxmt sweep run --config=examples/scheduled_sampling.py
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def own_words(
    forward: Callable, batch: Any, step: Array, key: Array, keys: Array, most: float, ramp: int
) -> tuple[Array, dict[str, Array]]:
    """Return each sentence's loss when some of the words that the decoder reads are the model's own
    guesses. Their share rises to `options.most` over `options.ramp` updates.

    The dictionary is only logged: it counts the words that really changed.
    """
    guesses = forward(batch, None).log_probs.argmax(axis=-1)
    # Step t reads the guess of step t - 1, and the first step still reads the start marker.
    guessed = jnp.concatenate([batch.previous[:, :1], guesses[:, :-1]], axis=1)
    # Each row draws from its own key, so its draws are the same on any number of devices.
    draws = jax.vmap(lambda own: jax.random.uniform(own, batch.previous.shape[1:]))(keys)
    is_replaced = (draws < most * jnp.minimum(step / ramp, 1)) & batch.target_mask
    previous = jnp.where(is_replaced, guessed, batch.previous)
    loss = forward(batch._replace(previous=previous), key).loss
    return loss, {"changed_words": jnp.sum(previous != batch.previous, axis=1)}


def get_config() -> dict:
    return {
        "model": {"hidden_size": 64, "embed_size": 64, "num_layers": 1},
        "train": {"epochs": 3, "learning_rate": 0.01},
        "options": {"most": 0.25, "ramp": 300},
    }


def sweep(add: Callable) -> None:
    add("teacher-forcing", {})
    add("scheduled-sampling", {"train.objective": "plugin:own_words"})
