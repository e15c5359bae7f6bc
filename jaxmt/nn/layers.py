"""Small pieces that every part uses, with jaxmt's default initialisation."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

Tree = TypeVar("Tree")

EMBEDDING_DEVIATION = 0.5


def linear(inputs: int, outputs: int, *, bias: bool = False, rngs: nnx.Rngs) -> nnx.Linear:
    glorot = nnx.initializers.glorot_uniform()
    return nnx.Linear(
        inputs, outputs, use_bias=bias, kernel_init=glorot, dot_general=_dot, rngs=rngs
    )


def embedding(count: int, size: int, *, rngs: nnx.Rngs) -> nnx.Embed:
    normal = nnx.initializers.normal(EMBEDDING_DEVIATION)
    return nnx.Embed(count, size, embedding_init=normal, rngs=rngs)


def swap_time(tree: Tree) -> Tree:
    """[batch, time, ...] ↔ [time, batch, ...]: interfaces use the first, `lax.scan` the second."""
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), tree)


def _dot(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    if jax.default_backend() != "cpu":
        return x @ kernel
    return _matmul(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _matmul(x: Array, kernel: Array) -> Array:
    """`x @ kernel`, whose kernel gradient xᵀg takes a transposed copy of x. Left to fold the
    transpose into the product, XLA picks a CPU routine that is up to three times slower."""
    return x @ kernel


def _matmul_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, kernel = saved
    return g @ kernel.T, jax.lax.optimization_barrier(x.T) @ g


_matmul.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _matmul_backward)
