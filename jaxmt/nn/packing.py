"""Summing a costly per-token loss over real tokens only, in one compiled shape."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

# (weights, features, targets) -> the loss to minimise and a figure to report, both per token
TokenLoss = Callable[[Any, Array, Array], tuple[Array, Array]]


def sum_over_tokens(
    token_loss: TokenLoss,
    weights: Any,
    features: Float[Array, "tokens size"],
    targets: Int[Array, " tokens"],
    real: Bool[Array, " tokens"],
    chunk: int,
) -> tuple[Array, Array]:
    """Both sums of `token_loss` where `real`. Only the first has a gradient.

    Real tokens move to the front, and a loop whose length is known only at run time takes them
    a chunk at a time. Such a loop cannot be differentiated afterwards, so it takes each chunk's
    gradient as it goes, which also means that no more than a chunk of logits ever exists.
    """
    chunk = min(chunk, len(real))
    size = -(-len(real) // chunk) * chunk
    (order,) = jnp.nonzero(real, size=size, fill_value=0)
    loss, figure = _sums(token_loss, chunk, weights, features[order], targets[order], real.sum())
    return loss, jax.lax.stop_gradient(figure)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _sums(token_loss: TokenLoss, chunk: int, *arguments: Any) -> tuple[Array, Array]:
    return _forward(token_loss, chunk, *arguments)[0]


def _forward(
    token_loss: TokenLoss, chunk: int, weights: Any, features: Array, targets: Array, count: Array
) -> tuple[tuple[Array, Array], tuple[Any, Array]]:
    def chunk_sums(weights: Any, rows: Array, start: Array) -> tuple[Array, Array]:
        loss, figure = token_loss(
            weights, rows, jax.lax.dynamic_slice_in_dim(targets, start, chunk)
        )
        real = start + jnp.arange(chunk) < count
        return jnp.sum(loss * real), jnp.sum(figure * real)

    def add_chunk(index: Array, carry: tuple) -> tuple:
        totals, d_features = carry
        start = index * chunk
        rows = jax.lax.dynamic_slice_in_dim(features, start, chunk)
        differentiate = jax.value_and_grad(chunk_sums, argnums=(0, 1), has_aux=True)
        sums, (d_weights, d_rows) = differentiate(weights, rows, start)
        totals = jax.tree.map(jnp.add, totals, (sums, d_weights))
        return totals, jax.lax.dynamic_update_slice_in_dim(d_features, d_rows, start, axis=0)

    zeros = jax.tree.map(jnp.zeros_like, (((0.0, 0.0), weights), features))
    (sums, d_weights), d_features = jax.lax.fori_loop(0, -(-count // chunk), add_chunk, zeros)
    return sums, (d_weights, d_features)


def _backward(token_loss: TokenLoss, chunk: int, gradients: tuple, cotangents: tuple) -> tuple:
    return *jax.tree.map(lambda gradient: gradient * cotangents[0], gradients), None, None


_sums.defvjp(_forward, _backward)
