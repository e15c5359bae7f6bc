"""Distributions over words, split into groups so that a search need score only a few groups."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

GROUP_SIZE = 64


class Groups(NamedTuple):
    """Each row's log-probabilities over the vocabulary, split into groups of words. Each group has
    an upper bound, so beam search can skip the groups that cannot hold a best word."""

    # No word of a group has a greater log-probability.
    bounds: Float[Array, "rows groups"]
    # (rows, a group for each) -> that group's log-probabilities and ids, along a new last axis.
    # A group that is not full is filled with -inf.
    members: Callable[[Array, Array], tuple[Array, Array]]
    # A word's id -> its log-probability in each row.
    log_prob_of: Callable[[Any], Array]


# Features -> the distribution of each row.
Grouper = Callable[[Array], Groups]


def grouped(log_probs: Float[Array, "rows vocab"]) -> Groups:
    """Split the vocabulary into groups of `GROUP_SIZE` consecutive ids, so that beam search can
    skip unlikely groups. A group's bound is its greatest log-probability, which is much cheaper to
    find than the best few words."""
    count, vocab_size = log_probs.shape
    padded = jnp.pad(log_probs, [(0, 0), (0, -vocab_size % GROUP_SIZE)], constant_values=-jnp.inf)
    groups = padded.reshape(count, -1, GROUP_SIZE)
    return Groups(
        groups.max(axis=-1),
        lambda rows, group: (groups[rows, group], _word_ids(group, vocab_size)),
        lambda word: log_probs[:, word],
    )


def softmax_grouper(kernel: Float[Array, "size vocab"], bias: Float[Array, " vocab"]) -> Grouper:
    """Return a function of x that gives `grouped(log_softmax(x @ kernel + bias))`, but normalises
    only the words that are asked for.

    The word vectors are the left operand of the matrix multiplication, since a CPU repacks its
    right operand every time. On a CPU the bias is one more column of them, which spares a pass; an
    accelerator would round it.
    """
    vocab_size, extra = len(bias), -len(bias) % GROUP_SIZE
    bias = jnp.pad(bias, (0, extra), constant_values=-jnp.inf)
    vectors = jnp.pad(kernel.T, [(0, extra), (0, 0)])
    if on_cpu := jax.default_backend() == "cpu":
        vectors = jnp.column_stack([vectors, bias])

    def grouper(x: Float[Array, "rows size"]) -> Groups:
        if on_cpu:
            logits = vectors @ jnp.pad(x, [(0, 0), (0, 1)], constant_values=1).T
        else:
            logits = vectors @ x.T + bias[:, None]
        maxima = logits.reshape(-1, GROUP_SIZE, len(x)).max(axis=1)
        maxima = jax.lax.optimization_barrier(maxima)  # or XLA reads all logits again for `top`
        top = maxima.max(axis=0)
        log_sum = jnp.log(jnp.exp(logits - top).sum(axis=0))

        def members(rows: Array, group: Array) -> tuple[Array, Array]:
            words, rows = _word_ids(group, len(logits)), rows[..., None]
            return logits[words, rows] - top[rows] - log_sum[rows], _word_ids(group, vocab_size)

        return Groups(
            (maxima - top - log_sum).T, members, lambda word: logits[word] - top - log_sum
        )

    return grouper


def _word_ids(group: Array, vocab_size: int) -> Array:
    """Return the word ids in each numbered `group` of `GROUP_SIZE` consecutive ids, along a new
    axis. The last group is padded with the last id."""
    return jnp.minimum(group[..., None] * GROUP_SIZE + jnp.arange(GROUP_SIZE), vocab_size - 1)
