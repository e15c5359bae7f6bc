"""A mixture of experts in every second feed-forward block, with the Switch Transformer's routing
and its balancing loss (Fedus et al. 2022), here taken over each sentence.

jaxmt sweep run --config=examples/experts.py --grid=options.balance=0,0.01
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array


class Experts(nnx.Module):
    """Each token takes the output of its likeliest expert, times that expert's probability. For
    brevity every expert is computed for every token, so this block saves no time."""

    def __init__(self, size: int, inner: int, count: int, balance: float, rngs: nnx.Rngs) -> None:
        glorot = nnx.initializers.glorot_uniform(batch_axis=0)
        self.router, self.balance = nnx.Linear(size, count, rngs=rngs), balance
        self.first = nnx.Param(glorot(rngs.params(), (count, size, inner)))
        self.second = nnx.Param(glorot(rngs.params(), (count, inner, size)))

    def __call__(self, x: Array, mask: Array, add_loss: Callable) -> Array:
        probabilities = jax.nn.softmax(self.router(x)) * mask[..., None]
        count = probabilities.shape[-1]
        chosen = jax.nn.one_hot(probabilities.argmax(axis=-1), count) * mask[..., None]
        # Per token, this is N Σ_i f_i P_i. Expert i gets the share f_i of the sentence's tokens,
        # and has the mean probability P_i. It is 1 if the experts are used equally.
        shares = chosen.sum(axis=1) / jnp.maximum(mask.sum(axis=1, keepdims=True), 1)
        add_loss("balance", self.balance * count * jnp.sum(shares * probabilities.sum(1), axis=-1))
        inner = jax.nn.relu(jnp.einsum("bts,esi->btei", x, self.first[...]))
        gated = inner * (chosen * probabilities)[..., None]
        return jnp.einsum("btei,eis->bts", gated, self.second[...])


def every_second(
    size: int, feedforward_size: int, depth: int, experts: int, balance: float, rngs: nnx.Rngs
) -> Experts | None:
    """Return the block of the layer at this `depth`. None leaves jaxmt's own block there."""
    return Experts(size, feedforward_size, experts, balance, rngs) if depth % 2 else None


def get_config() -> dict:
    model = {"encoder": "transformer", "decoder": "transformer", "transformer.pre_norm": True}
    return {
        "model": model | {"hidden_size": 64, "embed_size": 64, "num_layers": 2},
        "train": {"epochs": 3, "learning_rate": 0.003},
        "options": {"experts": 4, "balance": 0.01},
    }


def sweep(add: Callable) -> None:
    add("dense", {})
    add("experts", {"model.transformer.feedforward": "plugin:every_second"})
