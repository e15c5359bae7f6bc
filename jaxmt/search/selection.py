"""One step's choice of words: which may come next, and which of those are best."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxmt.nn.outputs.groups import Groups

NO_WORD = -1

# A forced word, such as the end marker at the length limit, comes even if the model gives it no
# chance.
MIN_FORCED_LOG_PROB = -100.0


class Constraints(NamedTuple):
    """What an output must or must not have: a given beginning, a minimum length, no repeated
    n-gram.

    A prefix overrules the other constraints, and so does the length limit.
    """

    prefixes: Int[Array, "batch place"] | None = None  # each padded with NO_WORD
    min_length: int = 0
    no_repeat_ngram: int = 0

    def forced(
        self, step: Int[Array, " batch"], limits: Int[Array, " batch"], eos: int
    ) -> Int[Array, " batch"]:
        """Return the word that must come next in each sentence, or NO_WORD if the choice is free.
        It is `eos` once `step` reaches the sentence's length limit, and before that the prefix's
        next word."""
        if self.prefixes is None:
            return jnp.where(step >= limits, eos, NO_WORD)
        from_prefix = self.prefixes.at[jnp.arange(len(step)), step].get(
            mode="fill", fill_value=NO_WORD
        )
        return jnp.where(step >= limits, eos, from_prefix)

    def blocked(
        self, tokens: Int[Array, "batch beam place"], step: Int[Array, " batch"], eos: int
    ) -> Int[Array, "batch beam some"] | None:
        """Return the words that may not follow each hypothesis's first `step` tokens: `eos` before
        the minimum length, and any word that would repeat an n-gram.

        Unused entries are NO_WORD. The result is None if no constraint can block a word.
        """
        step, width, before = step[:, None, None], tokens.shape[-1], self.no_repeat_ngram - 1
        found = []
        if self.min_length:
            early = jnp.where(step < self.min_length, eos, NO_WORD)
            found.append(jnp.broadcast_to(early, (*tokens.shape[:2], 1)))
        if 0 <= before < width:
            # A word is blocked if it has come after the very words that now come last.
            repeats = jnp.arange(before, width) < step
            for back in range(1, before + 1):
                last = jnp.take_along_axis(tokens, jnp.maximum(step - back, 0), axis=-1)
                repeats &= tokens[..., before - back : width - back] == last
            found.append(jnp.where(repeats, tokens[..., before:], NO_WORD))
        return jnp.concatenate(found, axis=-1) if found else None


UNCONSTRAINED = Constraints()


class Candidates(NamedTuple):
    """Extensions of a beam: each one's log-probability, the hypothesis that it extends, and its
    word."""

    totals: Float[Array, "batch beam"]  # -inf where there are too few
    parents: Int[Array, "batch beam"]
    words: Int[Array, "batch beam"]


def mask_disallowed(
    log_probs: Float[Array, "batch vocab"],
    forced: Int[Array, " batch"],
    banned: Sequence[int],
    blocked: Int[Array, "batch some"] | None = None,
) -> Float[Array, "batch vocab"]:
    """Return the log-probabilities with -inf for the words that may not come next.

    A row with a `forced` word allows only that, with a log-probability of at least
    `MIN_FORCED_LOG_PROB`. Any other row loses the `banned` ids and its own `blocked` ids.
    """
    words, rows = jnp.arange(log_probs.shape[-1]), jnp.arange(len(log_probs))[:, None]
    free = jnp.where(_is_among(words, banned), -jnp.inf, log_probs)
    if blocked is not None:
        free = free.at[rows, blocked].set(-jnp.inf, mode="drop", wrap_negative_indices=False)
    floored, forced = jnp.maximum(log_probs, MIN_FORCED_LOG_PROB), forced[:, None]
    return jnp.where(forced == NO_WORD, free, jnp.where(words == forced, floored, -jnp.inf))


def best_extensions(
    so_far: Float[Array, "batch beam"],
    groups: Groups,
    forced: Int[Array, " batch"],
    forced_log_probs: Float[Array, "batch beam"],
    banned: Sequence[int],
    blocked: Int[Array, "batch beam some"] | None = None,
) -> Candidates:
    """Return each sentence's `beam` likeliest one-word extensions of its hypotheses, whose
    log-probabilities are `so_far`.

    A sentence with a `forced` word allows only that, at `forced_log_probs`. Otherwise any word is
    allowed that is neither `banned` nor `blocked`. If an unfinished hypothesis meets a NaN, all of
    its sentence's totals are NaN.

    `groups` has the next word's log-probabilities. The groups with the greatest bounds are scored
    first, `beam` at a time, until no other can hold a better word. Where the bounds are tight, once
    is enough.
    """
    batch, beam = so_far.shape
    rows, count = jnp.arange(batch)[:, None], groups.bounds.shape[1]
    live, is_forced = so_far > -jnp.inf, (forced != NO_WORD)[:, None]
    bounds = so_far[:, :, None] + groups.bounds.reshape(batch, beam, count)
    bounds = jnp.where((live & ~is_forced)[..., None], bounds, -jnp.inf).reshape(batch, -1)

    def score_more_groups(
        carry: tuple[Candidates, Array, Array],
    ) -> tuple[Candidates, Array, Array]:
        found, unscored, has_nan = carry
        bound, places = jax.lax.top_k(unscored, beam)
        parents, group = jnp.divmod(places, count)
        log_probs, words = groups.members(rows * beam + parents, group)
        is_new = (bound > -jnp.inf)[..., None] & ~_is_among(words, banned)
        if blocked is not None:
            is_new &= (words[..., None] != blocked[rows, parents, None]).all(axis=-1)
        totals = jnp.where(is_new, so_far[rows, parents, None] + log_probs, -jnp.inf)
        new = Candidates(totals, jnp.broadcast_to(parents[..., None], words.shape), words)
        pool = jax.tree.map(lambda old, x: jnp.hstack([old, x.reshape(batch, -1)]), found, new)
        has_nan |= jnp.isnan(totals).any(axis=(1, 2))
        return _top(pool, beam), unscored.at[rows, places].set(-jnp.inf), has_nan

    def may_improve(carry: tuple[Candidates, Array, Array]) -> Array:
        found, unscored, has_nan = carry
        return jnp.any(~has_nan & (unscored.max(axis=1) > found.totals[:, -1]))

    floored = jnp.maximum(forced_log_probs, MIN_FORCED_LOG_PROB)
    first = Candidates(
        jnp.where(is_forced & live, so_far + floored, -jnp.inf),
        jnp.broadcast_to(jnp.arange(beam), so_far.shape),
        jnp.broadcast_to(jnp.maximum(forced, 0)[:, None], so_far.shape),
    )
    has_nan = jnp.isnan(bounds).any(axis=1) | (live & jnp.isnan(forced_log_probs)).any(axis=1)
    found, _, has_nan = jax.lax.while_loop(may_improve, score_more_groups, (first, bounds, has_nan))
    return found._replace(totals=jnp.where(has_nan[:, None], jnp.nan, found.totals))


def _top(pool: Candidates, count: int) -> Candidates:
    """Return each sentence's `count` likeliest candidates, best first."""
    totals, chosen = jax.lax.top_k(pool.totals, count)
    rows = jnp.arange(len(totals))[:, None]
    return Candidates(totals, pool.parents[rows, chosen], pool.words[rows, chosen])


def _is_among(words: Array, ids: Sequence[int]) -> Array:
    """Return, for each of the `words`, whether it is one of these ids."""
    found = jnp.zeros(words.shape, bool)
    for each in ids:
        found |= words == each
    return found
