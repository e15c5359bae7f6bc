"""Linear attention (Katharopoulos et al. 2020). In a search the decoder carries two running sums,
whose size does not grow with the output.

jaxmt sweep run --config=examples/linear_attention.py
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array


class LinearAttention(nnx.Module):
    """y_i = φ(q_i)ᵀ Σ_j φ(k_j) v_jᵀ / φ(q_i)ᵀ Σ_j φ(k_j), where φ(x) = elu(x) + 1."""

    def __init__(self, size: int, heads: int, head_size: int, rngs: nnx.Rngs) -> None:
        self.shape = heads, head_size
        self.project = nnx.LinearGeneral(size, (3, *self.shape), use_bias=False, rngs=rngs)
        self.output = nnx.LinearGeneral(self.shape, size, axis=(-2, -1), use_bias=False, rngs=rngs)

    def start(self, batch: int, capacity: int) -> tuple[Array, Array]:
        """Return the sums over no words: Σ φ(k) vᵀ and Σ φ(k)."""
        return jnp.zeros((batch, *self.shape, self.shape[1])), jnp.zeros((batch, *self.shape))

    def __call__(self, x: Array, visible: Array, state: Any) -> tuple[Array, Any]:
        """Attend to the visible words of x, and to the earlier ones that `state` sums up. Training
        gives a whole sentence and a search one word. An encoder's state is None."""
        queries, keys, values = jnp.unstack(self.project(x), axis=2)
        queries, keys = jax.nn.elu(queries) + 1, jax.nn.elu(keys) + 1
        products, key_sums = state or self.start(len(x), 0)
        weights = jnp.einsum("bqhd,bkhd->bqhk", queries, keys) * visible[:, :, None]
        context = jnp.einsum("bqhk,bkhv->bqhv", weights, values)
        context += jnp.einsum("bqhd,bhdv->bqhv", queries, products)
        total = weights.sum(axis=-1) + jnp.einsum("bqhd,bhd->bqh", queries, key_sums)
        state = products + jnp.einsum("bkhd,bkhv->bhdv", keys, values), key_sums + keys.sum(axis=1)
        return self.output(context / (total[..., None] + 1e-6)), state


def get_config() -> dict:
    model = {"encoder": "transformer", "decoder": "transformer", "transformer.pre_norm": True}
    return {
        "model": model | {"hidden_size": 64, "embed_size": 64, "num_layers": 2},
        "train": {"epochs": 3, "learning_rate": 0.003},
    }


def sweep(add: Callable) -> None:
    add("softmax", {})
    add("linear", {"model.transformer.self_attention": "plugin:LinearAttention"})
