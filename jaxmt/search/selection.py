"""One step's choice of words, and the rules that beam search and sampling share."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxmt.nn.outputs.groups import Groups
from jaxmt.search.constraints import NO_WORD

# A forced word, such as the end marker at the length limit, comes even if the model gives it no
# chance.
MIN_FORCED_LOG_PROB = -100.0


class Candidates(NamedTuple):
    totals: Float[Array, "batch beam"]  # -inf where there are too few
    parents: Int[Array, "batch beam"]
    words: Int[Array, "batch beam"]


def allowed(
    log_probs: Float[Array, "batch vocab"],
    forced: Int[Array, " batch"],
    banned: Sequence[int],
    blocked: Int[Array, "batch some"] | None = None,
) -> Float[Array, "batch vocab"]:
    """With -inf for the words that may not come next."""
    words, rows = jnp.arange(log_probs.shape[-1]), jnp.arange(len(log_probs))[:, None]
    free = jnp.where(_among(words, banned), -jnp.inf, log_probs)
    if blocked is not None:
        free = free.at[rows, blocked].set(-jnp.inf, mode="drop", wrap_negative_indices=False)
    floored, forced = jnp.maximum(log_probs, MIN_FORCED_LOG_PROB), forced[:, None]
    return jnp.where(forced == NO_WORD, free, jnp.where(words == forced, floored, -jnp.inf))


def best(
    so_far: Float[Array, "batch beam"],
    groups: Groups,
    forced: Int[Array, " batch"],
    forced_log_probs: Float[Array, "batch beam"],
    banned: Sequence[int],
    blocked: Int[Array, "batch beam some"] | None = None,
) -> Candidates:
    """The `beam` greatest sums of a prefix's log-probability and an `allowed` word's.

    It looks into the groups with the greatest bounds, `beam` at a time, until no other group can
    hold a better word. Where the bounds are tight, once is enough. If a live prefix meets a NaN,
    all of its sentence's totals are NaN.
    """
    batch, beam = so_far.shape
    rows, count = jnp.arange(batch)[:, None], groups.bounds.shape[1]
    live, is_forced = so_far > -jnp.inf, (forced != NO_WORD)[:, None]
    bounds = so_far[:, :, None] + groups.bounds.reshape(batch, beam, count)
    bounds = jnp.where((live & ~is_forced)[..., None], bounds, -jnp.inf).reshape(batch, -1)

    def look_further(carry: tuple[Candidates, Array, Array]) -> tuple[Candidates, Array, Array]:
        found, unseen, broken = carry
        bound, places = jax.lax.top_k(unseen, beam)
        parents, group = jnp.divmod(places, count)
        log_probs, words = groups.look(rows * beam + parents, group)
        is_new = (bound > -jnp.inf)[..., None] & ~_among(words, banned)
        if blocked is not None:
            is_new &= (words[..., None] != blocked[rows, parents, None]).all(axis=-1)
        totals = jnp.where(is_new, so_far[rows, parents, None] + log_probs, -jnp.inf)
        new = Candidates(totals, jnp.broadcast_to(parents[..., None], words.shape), words)
        pool = jax.tree.map(lambda old, x: jnp.hstack([old, x.reshape(batch, -1)]), found, new)
        broken |= jnp.isnan(totals).any(axis=(1, 2))
        return _top(pool, beam), unseen.at[rows, places].set(-jnp.inf), broken

    def may_improve(carry: tuple[Candidates, Array, Array]) -> Array:
        found, unseen, broken = carry
        return jnp.any(~broken & (unseen.max(axis=1) > found.totals[:, -1]))

    floored = jnp.maximum(forced_log_probs, MIN_FORCED_LOG_PROB)
    first = Candidates(
        jnp.where(is_forced & live, so_far + floored, -jnp.inf),
        jnp.broadcast_to(jnp.arange(beam), so_far.shape),
        jnp.broadcast_to(jnp.maximum(forced, 0)[:, None], so_far.shape),
    )
    broken = jnp.isnan(bounds).any(axis=1) | (live & jnp.isnan(forced_log_probs)).any(axis=1)
    found, _, broken = jax.lax.while_loop(may_improve, look_further, (first, bounds, broken))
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
