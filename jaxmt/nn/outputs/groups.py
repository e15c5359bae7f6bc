"""Distributions over words, in groups, so that a search has to look at only a few of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

GROUP = 64


class Groups(NamedTuple):
    # No word of a group has a greater log-probability.
    bounds: Float[Array, "rows groups"]
    # (rows, a group for each) -> that group's log-probabilities and ids, along a new last axis.
    # A group that is not full is filled with -inf.
    look: Callable[[Array, Array], tuple[Array, Array]]
    # A word's id -> its log-probability in each row.
    of: Callable[[Any], Array]


# Features -> the distribution of each row.
Grouper = Callable[[Array], Groups]


def grouped(log_probs: Float[Array, "rows vocab"]) -> Groups:
    """Consecutive ids make a group. Its bound is its maximum, which is much cheaper than a
    selection."""
    count, vocab_size = log_probs.shape
    padded = jnp.pad(log_probs, [(0, 0), (0, -vocab_size % GROUP)], constant_values=-jnp.inf)
    groups = padded.reshape(count, -1, GROUP)
    return Groups(
        groups.max(axis=-1),
        lambda rows, group: (groups[rows, group], _ids(group, vocab_size)),
        lambda word: log_probs[:, word],
    )


def softmax_grouper(kernel: Float[Array, "size vocab"], bias: Float[Array, " vocab"]) -> Grouper:
    """`grouped(log_softmax(x @ kernel + bias))`, normalising only the words that are looked at.

    The words are the rows of the product, since a CPU repacks its right operand every time. There
    the bias is one more column, which spares a pass; an accelerator would round it.
    """
    vocab_size, extra = len(bias), -len(bias) % GROUP
    bias = jnp.pad(bias, (0, extra), constant_values=-jnp.inf)
    vectors = jnp.pad(kernel.T, [(0, extra), (0, 0)])
    if on_cpu := jax.default_backend() == "cpu":
        vectors = jnp.column_stack([vectors, bias])

    def grouper(x: Float[Array, "rows size"]) -> Groups:
        if on_cpu:
            logits = vectors @ jnp.pad(x, [(0, 0), (0, 1)], constant_values=1).T
        else:
            logits = vectors @ x.T + bias[:, None]
        maxima = logits.reshape(-1, GROUP, len(x)).max(axis=1)
        maxima = jax.lax.optimization_barrier(maxima)  # or XLA reads all logits again for `top`
        top = maxima.max(axis=0)
        rest = jnp.log(jnp.exp(logits - top).sum(axis=0))

        def look(rows: Array, group: Array) -> tuple[Array, Array]:
            words, rows = _ids(group, len(logits)), rows[..., None]
            return logits[words, rows] - top[rows] - rest[rows], _ids(group, vocab_size)

        return Groups((maxima - top - rest).T, look, lambda word: logits[word] - top - rest)

    return grouper


def _ids(group: Array, vocab_size: int) -> Array:
    return jnp.minimum(group[..., None] * GROUP + jnp.arange(GROUP), vocab_size - 1)
