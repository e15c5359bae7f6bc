"""Attention: any score inside any window."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxmt.nn.encoders import Memory
from jaxmt.nn.scores import Keys, Query, Score, States
from jaxmt.nn.windows import Counts, Focus, Window


class Source(NamedTuple):
    """What attention needs of a sentence. It is computed once and never changes."""

    values: States
    keys: Keys
    lengths: Counts


class Alignment(NamedTuple):
    weights: Float[Array, "batch source"]  # a_t, in original word order
    centre: Float[Array, " batch"] | None  # p_t of a local window
    cut: Bool[Array, " batch"]  # whether the window left out a word


class Attention(nnx.Module):
    """a_t = softmax_window(score(h_t, m_s)) · prior;  c_t = Σ_s a_ts m_s.

    The weights are not normalised again after the prior, so local-p's sum to less than 1.
    """

    def __init__(self, score: Score, window: Window) -> None:
        self.score = score
        self.window = window

    def prepare(self, memory: Memory) -> Source:
        return Source(memory.values, self.score.keys(memory.keys), memory.mask.sum(axis=1))

    def __call__(
        self, query: Query, step: Counts, source: Source
    ) -> tuple[Float[Array, "batch size"], Alignment]:
        values, keys, lengths = source
        batch, width = values.shape[:2]
        rows = jnp.arange(batch)[:, None]
        focus = Focus(*self.window(query, step, lengths, width))
        if focus.positions is not None:
            values, keys = values[rows, focus.positions], keys[rows, focus.positions]

        weights = _softmax(self.score(query, keys), focus.visible) * focus.prior
        context = jnp.einsum("bs,bsv->bv", weights, values)

        if focus.positions is not None:
            weights = (
                jnp.zeros((batch, width), weights.dtype).at[rows, focus.positions].add(weights)
            )
        return context, Alignment(weights, focus.centre, focus.visible.sum(axis=1) < lengths)


def _softmax(logits: Array, visible: Array) -> Array:
    """A row with nothing to see, such as a padding row, gets zeros and no NaN."""
    visible &= ~jnp.isneginf(logits)
    return jax.nn.softmax(jnp.where(visible, logits, jnp.finfo(logits.dtype).min)) * visible
