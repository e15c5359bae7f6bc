"""Score functions: how well a decoder state matches a source position (Luong et al. 2015, §3.1).

`keys` runs once per sentence and `__call__` at every step, on all keys or on a window of them.
A logit of -inf takes its position out of the attention.

A score with a state of its own also has `start(keys)` and `update(state, weights)`. It is called as
`(query, keys, state)`, always on all keys.
"""

from typing import Protocol

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Shaped

from jaxmt.nn.layers import linear

States = Float[Array, "batch source size"]
Query = Float[Array, "batch size"]
Keys = Shaped[Array, "batch source ..."]
Logits = Float[Array, "batch source"]


class Score(Protocol):
    """The interface of an attention score: how well a decoder state matches each source
    position."""

    def keys(self, memory: States) -> Keys:
        """Return what the score needs of each source position, which is the same at every step."""
        ...

    def __call__(self, query: Query, keys: Keys) -> Logits:
        """Return each source position's attention logit for the decoder state `query`."""
        ...


def has_state(score: object) -> bool:
    """Return True if a score carries a state from step to step, as coverage does."""
    return hasattr(score, "start") and hasattr(score, "update")


class Dot(nnx.Module):
    """score(h, m) = g hᵀ m. The factor g is 1/√size if `scale`, and otherwise 1. With
    `learn_scale`, that is only where g starts, and training adds `scale_offset` to it."""

    def __init__(self, size: int, *, scale: bool, learn_scale: bool = False) -> None:
        self.factor = size**-0.5 if scale else 1.0
        self.scale_offset = nnx.Param(jnp.zeros(1)) if learn_scale else None

    def keys(self, memory: States) -> Keys:
        """Return the source states times g as attention keys."""
        if self.scale_offset is None:
            return memory * self.factor
        return memory * (self.factor + self.scale_offset[...])

    def __call__(self, query: Query, keys: Keys) -> Logits:
        """Return the dot product of the query with each source position's key."""
        return jnp.einsum("bq,bsq->bs", query, keys)


class General(Dot):
    """score(h, m) = hᵀ W_a m, divided by √size if `scale`. W_a can learn any other factor."""

    def __init__(self, size: int, memory_size: int, *, scale: bool, rngs: nnx.Rngs) -> None:
        super().__init__(size, scale=scale)
        self.project = linear(memory_size, size, rngs=rngs)

    def keys(self, memory: States) -> Keys:
        """Return W_a m for each source state m, divided by √size if the score is scaled."""
        return self.project(memory) * self.factor


class Concat(nnx.Module):
    """score(h, m) = vᵀ tanh(W_a [h; m]), with W_a kept as its two blocks."""

    def __init__(self, size: int, memory_size: int, *, rngs: nnx.Rngs) -> None:
        self.query = linear(size, size, rngs=rngs)
        self.project = linear(memory_size, size, rngs=rngs)
        self.vector = linear(size, 1, rngs=rngs)

    def keys(self, memory: States) -> Keys:
        """Return the source's half of W_a [h; m], for each source state m."""
        return self.project(memory)

    def __call__(self, query: Query, keys: Keys) -> Logits:
        """Return vᵀ tanh(W_a [h; m]) at each source position. `keys` has the half that depends on
        m."""
        return self.vector(jnp.tanh(self.query(query)[:, None] + keys))[..., 0]


class Location(nnx.Module):
    """score(h, s) = (W_a h)_s: one logit per slot.

    The paper ignores the words past the last slot. With `share_last_slot`, they take its logit.
    """

    def __init__(
        self, size: int, *, slots: int, share_last_slot: bool = False, rngs: nnx.Rngs
    ) -> None:
        """`slots` is the number of source positions that get a logit. Later positions are hidden
        or, with `share_last_slot`, take the last logit."""
        self.project = linear(size, slots, rngs=rngs)
        self.last_slot = slots - 1 if share_last_slot else None

    def keys(self, memory: States) -> Keys:
        """Return each source position's index as its key, since this score ignores the words."""
        places = jnp.arange(memory.shape[1])
        if self.last_slot is not None:
            places = jnp.minimum(places, self.last_slot)
        return jnp.broadcast_to(places, memory.shape[:2])

    def __call__(self, query: Query, keys: Keys) -> Logits:
        """Predict a logit for each source index from the query alone, and return those at the
        indices `keys`. An index too large to have one gets -inf."""
        logits = self.project(query)
        return jnp.take_along_axis(logits, keys, axis=1, mode="fill", fill_value=-jnp.inf)
