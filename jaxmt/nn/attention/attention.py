"""Attention: any score inside any window."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxmt.nn.attention.normalizers import Normalizer, normalize, softmax
from jaxmt.nn.attention.scores import Keys, Query, Score, States, has_state
from jaxmt.nn.attention.windows import Counts, Focus, Window
from jaxmt.nn.encoders import Memory
from jaxmt.nn.layers import expect, expect_state


class Source(NamedTuple):
    """What attention needs of a sentence. It is computed once and never changes."""

    values: States
    keys: Keys
    lengths: Counts


class Alignment(NamedTuple):
    """Where one decoder step attended in the source."""

    weights: Float[Array, "batch source"]  # a_t, in original word order
    centre: Float[Array, " batch"] | None  # p_t of a local window
    cut: Bool[Array, " batch"]  # whether the window truncates the source, leaving out a word


class Attention(nnx.Module):
    """a_t = softmax_window(score(h_t, m_s)) · prior;  c_t = Σ_s a_ts m_s.

    The weights are not normalised again after the prior, so local-p's sum to less than 1.
    """

    def __init__(self, score: Score, window: Window, normalizer: Normalizer = softmax) -> None:
        self.score: Any = score
        self.window = window
        self.normalizer = normalizer

    def prepare(self, memory: Memory) -> tuple[Source, Any]:
        """Return the source's values, keys and lengths, which every decoder step reads, and the
        score's first state, which is () if it has none."""
        keys = self.score.keys(memory.keys)
        state = self.score.start(keys) if has_state(self.score) else ()
        return Source(memory.values, keys, memory.mask.sum(axis=1)), state

    def __call__(
        self, query: Query, step: Counts, source: Source, state: Any
    ) -> tuple[Float[Array, "batch size"], Alignment, Any]:
        """Attend to the source from the decoder state `query`, at target position `step`.

        Return the context c_t, the alignment a_t, and the next `state`, which only a score such as
        coverage uses.
        """
        values, keys, lengths = source
        batch, width = values.shape[:2]
        rows = jnp.arange(batch)[:, None]
        focus = Focus(*self.window(query, step, lengths, width))

        def in_window(x: Array) -> Array:
            return x if focus.positions is None else x[rows, focus.positions]

        values, stateful = in_window(values), has_state(self.score)
        expect(focus.visible, "a window's `visible`", batch=batch, window=values.shape[1])
        logits = self.score(query, keys, state) if stateful else self.score(query, in_window(keys))
        expect(logits, "a score", batch=batch, source=width if stateful else values.shape[1])
        logits = in_window(logits) if stateful else logits
        weights = normalize(self.normalizer, logits, focus.visible) * focus.prior
        context = jnp.einsum("bs,bsv->bv", weights, values)

        if focus.positions is not None:
            weights = (
                jnp.zeros((batch, width), weights.dtype).at[rows, focus.positions].add(weights)
            )
        if stateful:
            old, state = state, self.score.update(state, weights)
            expect_state(state, old, "a score's state", batch)
        return context, Alignment(weights, focus.centre, focus.visible.sum(axis=1) < lengths), state
