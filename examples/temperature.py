"""An attention score with a temperature, which this config adds as the setting `options.tau`.

jaxmt sweep run --config=examples/temperature.py --grid=options.tau=1,8
"""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array

import jaxmt


class Tempered(nnx.Module):
    """score(h, m) = hᵀ W m / τ. jaxmt passes `options.tau` to the parameter of that name."""

    def __init__(self, size: int, memory_size: int, tau: float, rngs: nnx.Rngs) -> None:
        self.project = nnx.Linear(memory_size, size, use_bias=False, rngs=rngs)
        self.tau = tau

    def keys(self, memory: Array) -> Array:
        return self.project(memory)

    def __call__(self, query: Array, keys: Array) -> Array:
        return jnp.einsum("bq,bsq->bs", query, keys) / self.tau


def get_config() -> Any:
    config = jaxmt.default_config()
    config.options.tau = 1.0
    config.model.attention.score = "plugin:Tempered"
    config.model.update(hidden_size=64, embed_size=64, num_layers=1)
    config.train.update(epochs=3, learning_rate=0.01)
    return config
