"""A custom encoder, and a custom attention score in every head of a Transformer.

jaxmt sweep run --config=examples/encoder.py
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array


class Neighbours(nnx.Module):
    """An encoder in which each layer adds a convolution over three words to its input."""

    def __init__(self, input_size: int, size: int, num_layers: int, rngs: nnx.Rngs) -> None:
        self.input = nnx.Linear(input_size, size, rngs=rngs)
        self.layers = nnx.List(nnx.Conv(size, size, 3, rngs=rngs) for _ in range(num_layers))

    def __call__(self, x: Array, mask: Array, dropout: Callable) -> Array:
        x = self.input(dropout(x))
        for layer in self.layers:
            x += jax.nn.gelu(layer(x * mask[..., None]))  # the mask hides the padding
        return x


class Distance(nnx.Module):
    """score(q, k) = −γ ‖q − k‖², with a learned γ. In a Transformer, `size` is that of one head."""

    def __init__(self, size: int) -> None:
        self.gain = nnx.Param(jnp.array(0.5 * size**-0.5))

    def keys(self, memory: Array) -> Array:
        return memory

    def __call__(self, query: Array, keys: Array) -> Array:
        return -self.gain[...] * jnp.sum((query[:, None] - keys) ** 2, axis=-1)


def get_config() -> dict:
    model = {"hidden_size": 64, "embed_size": 64, "num_layers": 1}
    return {"model": model, "train": {"epochs": 3, "learning_rate": 0.003}}


def sweep(add: Callable) -> None:
    add("recurrent", {})
    add("neighbours", {"model.encoder": "plugin:Neighbours"})
    transformer = {"model.encoder": "transformer", "model.decoder": "transformer"}
    add("transformer", transformer)
    # The first setting is for attention to the source, and the second is for self-attention.
    scores = dict.fromkeys(["model.attention.score", "model.transformer.score"], "plugin:Distance")
    add("distance", transformer | scores)
