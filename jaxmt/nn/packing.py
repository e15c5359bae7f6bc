"""Summing a costly per-token loss over real tokens only, in one compiled shape."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn import loops

# (weights, features, targets) -> the loss to minimise and a figure to report, both per token
TokenLoss = Callable[[Any, Array, Array], tuple[Array, Array]]


def sum_over_tokens(
    token_loss: TokenLoss,
    weights: Any,
    features: Float[Array, "tokens size"],
    targets: Int[Array, " tokens"],
    real: Bool[Array, " tokens"],
    chunks: Sequence[int],
) -> tuple[Array, Array]:
    """Both sums of `token_loss` where `real`. Only the first has a gradient.

    Real tokens move to the front, and a loop whose length is known only at run time takes them
    a chunk at a time, in the sizes given, largest first. Such a loop cannot be differentiated
    afterwards, so it takes each chunk's gradient as it goes, which also means that no more than a
    chunk of logits ever exists.
    """
    chunks = tuple(dict.fromkeys(min(chunk, len(real)) for chunk in chunks))
    (order,) = jnp.nonzero(real, size=len(real) + chunks[-1] - 1, fill_value=0)
    loss, figure = _sums(token_loss, chunks, weights, features[order], targets[order], real.sum())
    return loss, jax.lax.stop_gradient(figure)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _sums(token_loss: TokenLoss, chunks: Sequence[int], *arguments: Any) -> tuple[Array, Array]:
    return _forward(token_loss, chunks, *arguments)[0]


def _forward(
    token_loss: TokenLoss,
    chunks: Sequence[int],
    weights: Any,
    features: Array,
    targets: Array,
    count: Array,
) -> tuple[tuple[Array, Array], tuple[Any, Array]]:
    def chunk_sums(weights: Any, rows: Array, start: Array) -> tuple[Array, Array]:
        loss, figure = token_loss(
            weights, rows, jax.lax.dynamic_slice_in_dim(targets, start, len(rows))
        )
        real = start + jnp.arange(len(rows)) < count
        return jnp.sum(loss * real), jnp.sum(figure * real)

    def add_chunk(carry: tuple, start: Array, size: int) -> tuple:
        totals, d_features = carry
        rows = jax.lax.dynamic_slice_in_dim(features, start, size)
        differentiate = jax.value_and_grad(chunk_sums, argnums=(0, 1), has_aux=True)
        sums, (d_weights, d_rows) = differentiate(weights, rows, start)
        totals = jax.tree.map(jnp.add, totals, (sums, d_weights))
        return totals, jax.lax.dynamic_update_slice_in_dim(d_features, d_rows, start, axis=0)

    zeros = jax.tree.map(jnp.zeros_like, (((0.0, 0.0), weights), features))
    (sums, d_weights), d_features = loops.fold(add_chunk, zeros, loops.shared(count), chunks)
    return sums, (d_weights, d_features)


def _backward(_: TokenLoss, __: Sequence[int], gradients: tuple, cotangents: tuple) -> tuple:
    return *jax.tree.map(lambda gradient: gradient * cotangents[0], gradients), None, None


_sums.defvjp(_forward, _backward)
