"""Keys and values that a sentence's hypotheses share, so that a search never copies them.

At step t, hypothesis k writes to place t · beam + k. It sees the places that it and its ancestors
wrote, so reordering a beam reorders only these masks. Each query meets `beam` times as many keys
as it can see, which for a small beam is cheaper than the copies.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.attention.normalizers import HIDDEN
from jaxmt.nn.transformer.sublayers import Sight

MAX_SHARED_BEAM = 12
# Few outputs come near their length limit. So the room is cut at these shares, and the later parts
# are read only while some sentence has reached them.
PARTS = (0, 1 / 3, 1 / 2, 1)

Heads = Float[Array, "batch beam heads head_size"]
Ancestry = Bool[Array, "batch beam places"]


class Part(NamedTuple):
    keys: Float[Array, "batch heads head_size places"]
    values: Float[Array, "batch heads places head_size"]

    def joined(self, keys: Heads, values: Heads, first: Int[Array, " batch"]) -> "Part":
        """From each row's `first` place on, if that lies in this part."""
        return Part(
            _put(self.keys, keys.transpose(0, 2, 3, 1), first, 3),
            _put(self.values, values.swapaxes(1, 2), first, 2),
        )


class BeamCache(NamedTuple):
    parts: tuple[Part, ...]

    @classmethod
    def empty(cls, batch: int, beam: int, room: int, heads: int, head_size: int) -> "BeamCache":
        cuts = sorted({round(share * room) * beam for share in PARTS})
        shapes = ((batch, heads, end - start, head_size) for start, end in itertools.pairwise(cuts))
        return cls(tuple(Part(x.swapaxes(2, 3), x) for x in map(jnp.zeros, shapes)))

    def attend(
        self, queries: Heads, keys: Heads, values: Heads, step: Int[Array, " batch"], sight: Sight
    ) -> tuple[Heads, "BeamCache"]:
        """softmax(Q Kᵀ) V, once this step's keys and values have joined the cache."""
        starts = [0, *itertools.accumulate(part.values.shape[2] for part in self.parts)]
        first, (batch, beam, heads, _) = step * keys.shape[1], queries.shape
        parts = [
            x.joined(keys, values, first - at) for x, at in zip(self.parts, starts, strict=False)
        ]
        # The heads that share their keys are so many more queries.
        grouped, apart = (batch, keys.shape[2], -1), (batch, heads, beam, -1)
        queries = queries.swapaxes(1, 2).reshape(*grouped, queries.shape[-1])

        def over(count: int) -> Array:
            end = starts[count]
            logits = jnp.concatenate([queries @ part.keys for part in parts[:count]], axis=-1)
            logits = logits.reshape(apart)
            logits = logits if sight.bias is None else logits + sight.bias[..., :end]
            weights = jax.nn.softmax(jnp.where(sight.visible[:, None, :, :end], logits, HIDDEN))
            shares = jnp.split(weights.reshape(*grouped, end), starts[1:count], axis=-1)
            each = zip(shares, parts, strict=False)
            return functools.reduce(jnp.add, (own @ part.values for own, part in each))

        reached = jnp.sum(first.max() >= jnp.array(starts[1:-1]))
        context = jax.lax.switch(
            reached, [functools.partial(over, n + 1) for n in range(len(parts))]
        )
        return context.reshape(apart).swapaxes(1, 2), BeamCache(tuple(parts))


def descended(ancestry: Ancestry, step: Int[Array, " batch"]) -> Ancestry:
    """With each hypothesis's place at this step."""
    _, beam, places = ancestry.shape
    own = step[:, None] * beam + jnp.arange(beam)
    return ancestry | (jnp.arange(places) == own[..., None])


def _put(cache: Array, new: Array, first: Int[Array, " batch"], axis: int) -> Array:
    """Writes a block into each row. One that does not fit is dropped."""
    layout = jax.lax.ScatterDimensionNumbers((1, 2, 3), (0,), (0, axis))
    starts = jnp.stack([jnp.arange(len(cache)), first], axis=1)
    return jax.lax.scatter(cache, starts, new, layout, mode="drop")
