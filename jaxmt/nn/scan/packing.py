"""Doing costly work on only the rows that need it, such as real tokens, in one compiled shape."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxmt.nn.scan import loops

# (weights, features, targets) -> the loss to minimise and a figure to report, both per token
TokenLoss = Callable[[Any, Array, Any], tuple[Array, Array]]


def sum_over_tokens(
    token_loss: TokenLoss,
    weights: Any,
    features: Float[Array, "tokens size"],
    targets: Any,  # arrays with a row for each token
    real: Bool[Array, " tokens"],
    chunks: Sequence[int],
) -> tuple[Array, Array]:
    """Return the sums of both results of `token_loss(weights, features, targets)` over the `real`
    tokens: a loss, and a figure to report that has no gradient.

    The real tokens move to the front, and a loop takes them in chunks of the sizes `chunks`,
    largest first. Its length is known only at run time, so it cannot be differentiated afterwards.
    It therefore takes each chunk's gradient as it goes, and only one chunk of logits ever exists.
    """
    chunks = tuple(dict.fromkeys(min(chunk, len(real)) for chunk in chunks))
    (order,) = jnp.nonzero(real, size=len(real) + chunks[-1] - 1, fill_value=0)
    features, targets = jax.tree.map(lambda x: x[order], (features, targets))
    loss, figure = _sums(token_loss, chunks, weights, features, targets, real.sum())
    return loss, jax.lax.stop_gradient(figure)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _sums(token_loss: TokenLoss, chunks: Sequence[int], *arguments: Any) -> tuple[Array, Array]:
    """Return the sums of both results of `token_loss` over the first `count` tokens, with a custom
    gradient. `arguments` is (weights, features, targets, count)."""
    return _sums_forward(token_loss, chunks, *arguments)[0]


def _sums_forward(
    token_loss: TokenLoss,
    chunks: Sequence[int],
    weights: Any,
    features: Array,
    targets: Any,
    count: Array,
) -> tuple[tuple[Array, Array], tuple[Any, Array]]:
    """Sum both results of `token_loss` over the first `count` tokens, in chunks of the sizes
    `chunks`. Return the two sums, and the first one's gradients with respect to the weights and the
    features."""

    def chunk_sums(weights: Any, rows: Array, start: Array) -> tuple[Array, Array]:
        loss, figure = token_loss(weights, rows, _chunk(targets, start, len(rows)))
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


def _sums_backward(_: TokenLoss, __: Sequence[int], gradients: tuple, cotangents: tuple) -> tuple:
    """The backward pass of the summed token loss: scale the `gradients` that the forward pass has
    already taken by the loss's cotangent."""
    return *jax.tree.map(lambda gradient: gradient * cotangents[0], gradients), None, None


_sums.defvjp(_sums_forward, _sums_backward)


def _chunk(tree: Any, start: Array, size: int) -> Any:
    """Return `size` rows of each array, from row `start` on."""
    return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), tree)


def map_where(
    function: Callable[[Any, Any], Array],
    weights: Any,
    rows: Any,
    wanted: Bool[Array, " rows"],
    chunk: int,
) -> Array:
    """Return `function(weights, rows)`, computed for the `wanted` rows only, `chunk` rows at a
    time.

    Any other row gets the result of the last wanted row before it, and is arbitrary if there is
    none. Only `weights` have a gradient.
    """
    chunk = min(chunk, len(wanted))
    (order,) = jnp.nonzero(wanted, size=len(wanted) + chunk, fill_value=0)
    packed = jax.tree.map(lambda x: x[order], rows)
    results = _mapped(function, chunk, weights, packed, loops.shared(wanted.sum()))
    return results[jnp.maximum(jnp.cumsum(wanted) - 1, 0)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _mapped(function: Callable, chunk: int, weights: Any, rows: Any, count: Array) -> Array:
    """Return `function(weights, rows)` for the first `count` rows, computed `chunk` rows at a time.
    The rows of later chunks are zero."""
    function = jax.jit(function, inline=True)  # traced once, for the shape and for the loop
    like = jax.eval_shape(function, weights, _chunk(rows, jnp.array(0), chunk))
    zeros = jnp.zeros((len(jax.tree.leaves(rows)[0]), *like.shape[1:]), like.dtype)

    def fill(results: Array, start: Array, size: int) -> Array:
        chunk_results = function(weights, _chunk(rows, start, size))
        return jax.lax.dynamic_update_slice_in_dim(results, chunk_results, start, axis=0)

    return loops.fold(fill, zeros, count, [chunk])


def _mapped_backward(function: Callable, chunk: int, given: tuple, d_results: Array) -> tuple:
    """The backward pass of `_mapped`: return the weights' gradient, and None for the rows and the
    count. `given` is (weights, rows, count).

    Each chunk is computed again, since a loop of run-time length cannot be differentiated.
    """
    weights, rows, count = given

    def add(total: Any, start: Array, size: int) -> Any:
        pull_back = jax.vjp(lambda w: function(w, _chunk(rows, start, size)), weights)[1]
        return jax.tree.map(jnp.add, total, *pull_back(_chunk(d_results, start, size)))

    return loops.fold(add, jax.tree.map(jnp.zeros_like, weights), count, [chunk]), None, None


_mapped.defvjp(lambda *arguments: (_mapped(*arguments), arguments[2:]), _mapped_backward)
