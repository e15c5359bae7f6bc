"""One step's choice of words, and the rules that beam search and sampling share."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.outputs.groups import Groups

# A hypothesis must end at the length limit even if the model gives the end marker no chance.
MIN_END_LOG_PROB = -100.0


class Candidates(NamedTuple):
    totals: Float[Array, "batch beam"]  # -inf where there are too few
    parents: Int[Array, "batch beam"]
    words: Int[Array, "batch beam"]


def allowed(log_probs: Array, must_end: Array, eos: int, banned: Sequence[int]) -> Array:
    """[batch, vocab], with -inf for the words that may not come next."""
    words = jnp.arange(log_probs.shape[-1])
    free = jnp.where(_among(words, banned), -jnp.inf, log_probs)
    forced = jnp.where(words == eos, jnp.maximum(log_probs, MIN_END_LOG_PROB), -jnp.inf)
    return jnp.where(must_end[:, None], forced, free)


def best(
    so_far: Float[Array, "batch beam"],
    groups: Groups,
    must_end: Bool[Array, " batch"],
    eos: int,
    banned: Sequence[int],
) -> Candidates:
    """The `beam` greatest sums of a prefix's log-probability and an `allowed` word's.

    It looks into the groups with the greatest bounds, `beam` at a time, until no other group can
    hold a better word. Where the bounds are tight, once is enough. If a live prefix meets a NaN,
    all of its sentence's totals are NaN.
    """
    batch, beam = so_far.shape
    rows, count = jnp.arange(batch)[:, None], groups.bounds.shape[1]
    live, ends = so_far > -jnp.inf, groups.of(eos).reshape(batch, beam)
    bounds = so_far[:, :, None] + groups.bounds.reshape(batch, beam, count)
    bounds = jnp.where((live & ~must_end[:, None])[..., None], bounds, -jnp.inf).reshape(batch, -1)

    def look_further(carry: tuple[Candidates, Array, Array]) -> tuple[Candidates, Array, Array]:
        found, unseen, broken = carry
        bound, places = jax.lax.top_k(unseen, beam)
        parents, group = jnp.divmod(places, count)
        log_probs, words = groups.look(rows * beam + parents, group)
        is_new = (bound > -jnp.inf)[..., None] & ~_among(words, banned)
        totals = jnp.where(is_new, so_far[rows, parents, None] + log_probs, -jnp.inf)
        new = Candidates(totals, jnp.broadcast_to(parents[..., None], words.shape), words)
        pool = jax.tree.map(lambda old, x: jnp.hstack([old, x.reshape(batch, -1)]), found, new)
        broken |= jnp.isnan(totals).any(axis=(1, 2))
        return _top(pool, beam), unseen.at[rows, places].set(-jnp.inf), broken

    def may_improve(carry: tuple[Candidates, Array, Array]) -> Array:
        found, unseen, broken = carry
        return jnp.any(~broken & (unseen.max(axis=1) > found.totals[:, -1]))

    forced = Candidates(
        jnp.where(must_end[:, None] & live, so_far + jnp.maximum(ends, MIN_END_LOG_PROB), -jnp.inf),
        jnp.broadcast_to(jnp.arange(beam), so_far.shape),
        jnp.full(so_far.shape, eos, jnp.int32),
    )
    broken = jnp.isnan(bounds).any(axis=1) | (live & jnp.isnan(ends)).any(axis=1)
    found, _, broken = jax.lax.while_loop(may_improve, look_further, (forced, bounds, broken))
    return found._replace(totals=jnp.where(broken[:, None], jnp.nan, found.totals))


def _top(pool: Candidates, count: int) -> Candidates:
    totals, chosen = jax.lax.top_k(pool.totals, count)
    rows = jnp.arange(len(totals))[:, None]
    return Candidates(totals, pool.parents[rows, chosen], pool.words[rows, chosen])


def _among(words: Array, ids: Sequence[int]) -> Array:
    found = jnp.zeros(words.shape, bool)
    for each in ids:
        found |= words == each
    return found
