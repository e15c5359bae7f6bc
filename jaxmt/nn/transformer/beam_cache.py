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
from jaxmt.nn.transformer.sublayers import Masking

MAX_SHARED_BEAM = 12
# Few outputs come near their length limit. So the cache is split at these shares of its capacity,
# and the later parts are read only while some sentence has reached them.
PARTS = (0, 1 / 3, 1 / 2, 1)

Heads = Float[Array, "batch beam heads head_size"]
Ancestry = Bool[Array, "batch beam places"]


class Part(NamedTuple):
    """A range of consecutive entries (places) in a `BeamCache`. Each holds the keys and values of
    one hypothesis at one step."""

    keys: Float[Array, "batch heads head_size places"]
    values: Float[Array, "batch heads places head_size"]

    def written(self, keys: Heads, values: Heads, first: Int[Array, " batch"]) -> "Part":
        """Return this segment of the cache with one step's keys and values of a whole beam written
        in. `first` is the index in the segment at which each sentence's entries begin. A sentence
        whose index lies outside it is unchanged."""
        return Part(
            _write_blocks(self.keys, keys.transpose(0, 2, 3, 1), first, 3),
            _write_blocks(self.values, values.swapaxes(1, 2), first, 2),
        )


class BeamCache(NamedTuple):
    """One layer's keys and values for all hypotheses of each sentence."""

    parts: tuple[Part, ...]

    @classmethod
    def empty(cls, batch: int, beam: int, capacity: int, heads: int, head_size: int) -> "BeamCache":
        """Return a cache of zeros with space for `capacity` steps of `beam` hypotheses for each
        sentence."""
        cuts = sorted({round(share * capacity) * beam for share in PARTS})
        shapes = ((batch, heads, end - start, head_size) for start, end in itertools.pairwise(cuts))
        return cls(tuple(Part(x.swapaxes(2, 3), x) for x in map(jnp.zeros, shapes)))

    def attend(
        self,
        queries: Heads,
        keys: Heads,
        values: Heads,
        step: Int[Array, " batch"],
        masking: Masking,
    ) -> tuple[Heads, "BeamCache"]:
        """Store the keys and values of decoder step `step`, and attend to the entries that
        `masking` lets each hypothesis see. Return softmax(Q Kᵀ) V, and the new cache. The queries
        must already be scaled."""
        starts = [0, *itertools.accumulate(part.values.shape[2] for part in self.parts)]
        first, (batch, beam, heads, _) = step * keys.shape[1], queries.shape
        parts = [
            part.written(keys, values, first - start)
            for part, start in zip(self.parts, starts, strict=False)
        ]
        # Heads that share their keys are treated as further queries of one head.
        grouped, apart = (batch, keys.shape[2], -1), (batch, heads, beam, -1)
        queries = queries.swapaxes(1, 2).reshape(*grouped, queries.shape[-1])

        def attend_to_parts(count: int) -> Array:
            end = starts[count]
            logits = jnp.concatenate([queries @ part.keys for part in parts[:count]], axis=-1)
            logits = logits.reshape(apart)
            logits = logits if masking.bias is None else logits + masking.bias[..., :end]
            weights = jax.nn.softmax(jnp.where(masking.visible[:, None, :, :end], logits, HIDDEN))
            shares = jnp.split(weights.reshape(*grouped, end), starts[1:count], axis=-1)
            pairs = zip(shares, parts, strict=False)
            return functools.reduce(jnp.add, (share @ part.values for share, part in pairs))

        reached = jnp.sum(first.max() >= jnp.array(starts[1:-1]))
        context = jax.lax.switch(
            reached, [functools.partial(attend_to_parts, n + 1) for n in range(len(parts))]
        )
        return context.reshape(apart).swapaxes(1, 2), BeamCache(tuple(parts))


def extend_ancestry(ancestry: Ancestry, step: Int[Array, " batch"]) -> Ancestry:
    """Return `ancestry`, the mask of the cache entries that each hypothesis may attend to, with the
    entry added that it writes at this step. Hypothesis k writes entry step · beam + k."""
    _, beam, places = ancestry.shape
    new_places = step[:, None] * beam + jnp.arange(beam)
    return ancestry | (jnp.arange(places) == new_places[..., None])


def _write_blocks(cache: Array, new: Array, first: Int[Array, " batch"], axis: int) -> Array:
    """Return `cache` with each row of `new` written into the same row, from index `first` on along
    `axis`. A row's block is left out if it does not fit."""
    layout = jax.lax.ScatterDimensionNumbers((1, 2, 3), (0,), (0, axis))
    starts = jnp.stack([jnp.arange(len(cache)), first], axis=1)
    return jax.lax.scatter(cache, starts, new, layout, mode="drop")
