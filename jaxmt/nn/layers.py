"""Small pieces that every part uses, with jaxmt's default initialisation."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

Tree = TypeVar("Tree")

EMBEDDING_DEVIATION = 0.5


def linear(inputs: int, outputs: int, *, bias: bool = False, rngs: nnx.Rngs) -> nnx.Linear:
    glorot = nnx.initializers.glorot_uniform()
    return nnx.Linear(inputs, outputs, use_bias=bias, kernel_init=glorot, rngs=rngs)


def embedding(count: int, size: int, *, rngs: nnx.Rngs) -> nnx.Embed:
    normal = nnx.initializers.normal(EMBEDDING_DEVIATION)
    return nnx.Embed(count, size, embedding_init=normal, rngs=rngs)


def swap_time(tree: Tree) -> Tree:
    """[batch, time, ...] ↔ [time, batch, ...]: interfaces use the first, `lax.scan` the second."""
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), tree)
