"""Batched beam search with static shapes, for use inside `jit`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

# (context, state, last tokens) -> new state, log-probabilities [rows, vocab], and attention
# [rows, source] or None. The context is what a sentence's hypotheses share, such as the encoder's
# states. Every leaf of both has one row per sentence: the search maps the stepper over the beam.
Stepper = Callable[[Any, Any, Array], tuple[Any, Array, Array | None]]

# Local attention gives exact zeros, whose logarithm would rule a hypothesis out.
MIN_COVERAGE = 1e-6
# A hypothesis must end at the length limit even if the model gives the end marker no chance.
MIN_END_LOG_PROB = -100.0
# Candidates per group, in the first pass of picking the best.
GROUP = 64


class Hypotheses(NamedTuple):
    """Best first. A score of -inf marks a slot that no hypothesis reached."""

    tokens: Int[Array, "batch beam step"]
    peaks: Int[Array, "batch beam step"]  # the most attended source word at each step, EOS's too
    lengths: Int[Array, "batch beam"]  # without the end marker
    log_probs: Float[Array, "batch beam"]  # with it
    scores: Float[Array, "batch beam"]


class _Search(NamedTuple):
    going: Bool[Array, " batch"]
    step: Int[Array, " batch"]
    state: Any
    last: Int[Array, "batch beam"]
    coverage: Float[Array, "batch beam source"]
    live: Hypotheses
    finished: Hypotheses


def beam_search(
    stepper: Stepper,
    context: Any,
    state: Any,
    source_mask: Bool[Array, "batch source"],
    max_lengths: Int[Array, " batch"],
    *,
    width: int,
    beam_size: int,
    nbest: int = 1,
    at_once: int | None = None,
    bos: int,
    eos: int,
    banned: Sequence[int] = (),
    length_penalty: float = 0.0,
    coverage_penalty: float = 0.0,
) -> Hypotheses:
    """Extends every live prefix by every word and keeps the best `beam_size`; those that end
    in `eos` move to the finished set, ranked by (Wu et al. 2016, eq. 14)

        log p(y|x) / ((5 + T) / 6)^α + β Σ_s log min(Σ_t a_ts, 1),    T counting the end marker.

    No output has more than `max_lengths` words, and `width` must be greater than that. A sentence
    is done once no live prefix can enter its `nbest`, so its result does not depend on its batch.

    The first `at_once` sentences that are not done are extended together, each at its own step.
    The place of one that is done goes to the next, so no work is spent waiting for the slowest.
    """
    batch = len(max_lengths)
    rows = min(at_once or batch, batch)
    sentences, beams = jnp.arange(rows)[:, None], jnp.arange(beam_size)

    def normaliser(length: Array) -> Array:
        return ((5 + length) / 6) ** length_penalty

    def pick(tree: Any, chosen: Array) -> Any:
        return jax.tree.map(lambda x: x[sentences, chosen], tree)

    def extend(search: _Search, context: Any, mask: Array, max_lengths: Array) -> _Search:
        step, live = search.step[:, None], search.live
        state, log_probs, attention = jax.vmap(stepper, (None, 1, 1), 1)(
            context, search.state, search.last
        )
        log_probs = allowed(log_probs, search.step >= max_lengths, eos, banned)
        coverage = search.coverage
        if attention is not None:
            peak = jnp.argmax(jnp.where(mask[:, None], attention, -1.0), axis=-1)
            live = live._replace(peaks=live.peaks.at[sentences, beams, step].set(peak))
            coverage += attention

        totals, parents, words = _best(live.log_probs, log_probs)
        live, coverage, state = pick((live, coverage, state), parents)

        scores = totals / normaliser(step + 1)
        if coverage_penalty and attention is not None:
            covered = jnp.log(jnp.clip(coverage, MIN_COVERAGE, 1.0)) * mask[:, None]
            scores += coverage_penalty * covered.sum(axis=-1)
        ended = words == eos
        extended = Hypotheses(
            live.tokens.at[sentences, beams, step].set(words),
            live.peaks,
            jnp.broadcast_to(step, words.shape),
            totals,
            jnp.where(ended, scores, -jnp.inf),
        )
        pool = jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), search.finished, extended)
        finished = pick(pool, jax.lax.top_k(pool.scores, nbest)[1])
        live = extended._replace(log_probs=jnp.where(ended, -jnp.inf, totals))
        # Log-probabilities only fall and the coverage term is never positive.
        bound = live.log_probs.max(axis=1) / normaliser(max_lengths + 1)
        going = bound > finished.scores[:, -1]
        return _Search(going, search.step + 1, state, words, coverage, live, finished)

    def turn(search: _Search) -> _Search:
        (chosen,) = jnp.nonzero(search.going, size=rows, fill_value=batch)
        whole = search, context, source_mask, max_lengths
        part, *fixed = jax.tree.map(lambda x: x.at[chosen].get(mode="clip"), whole)
        # Gathering copies whole sources, so it waits until a sentence is done.
        part = jax.lax.while_loop(
            lambda part: jnp.all(part.going | (chosen == batch)),
            lambda part: extend(part, *fixed),
            part,
        )
        return jax.tree.map(lambda x, new: x.at[chosen].set(new, mode="drop"), search, part)

    live = empty(batch, beam_size, width)
    start = _Search(
        jnp.any(source_mask, axis=1),
        jnp.zeros(batch, jnp.int32),
        jax.tree.map(lambda x: jnp.repeat(x[:, None], beam_size, axis=1), state),
        jnp.full((batch, beam_size), bos, jnp.int32),
        jnp.zeros((batch, beam_size, source_mask.shape[1])),
        live._replace(log_probs=live.log_probs.at[:, 0].set(0.0)),
        empty(batch, nbest, width),
    )
    return jax.lax.while_loop(lambda search: search.going.any(), turn, start).finished


def _best(
    so_far: Float[Array, "batch beam"], log_probs: Float[Array, "batch beam vocab"]
) -> tuple[Array, Array, Array]:
    """The `beam` greatest sums, with the prefix and the word of each.

    They lie in the `beam` groups of words that have the greatest maxima, and a maximum is much
    cheaper than a selection.
    """
    batch, beam, vocab_size = log_probs.shape
    padding = [(0, 0), (0, 0), (0, -vocab_size % GROUP)]
    groups = jnp.pad(log_probs, padding, constant_values=-jnp.inf).reshape(batch, beam, -1, GROUP)
    maxima = so_far[:, :, None] + groups.max(axis=-1)
    parents, group = jnp.divmod(jax.lax.top_k(maxima.reshape(batch, -1), beam)[1], groups.shape[2])
    rows = jnp.arange(batch)[:, None]
    shortlist = so_far[rows, parents, None] + groups[rows, parents, group]
    totals, chosen = jax.lax.top_k(shortlist.reshape(batch, -1), beam)
    place, offset = jnp.divmod(chosen, GROUP)
    words = jnp.minimum(group[rows, place] * GROUP + offset, vocab_size - 1)
    return totals, parents[rows, place], words


def allowed(log_probs: Array, must_end: Array, eos: int, banned: Sequence[int]) -> Array:
    words = jnp.arange(log_probs.shape[-1])
    free = jnp.where(jnp.isin(words, jnp.array(banned, jnp.int32)), -jnp.inf, log_probs)
    forced = jnp.where(words == eos, jnp.maximum(log_probs, MIN_END_LOG_PROB), -jnp.inf)
    return jnp.where(must_end[:, None, None], forced, free)


def empty(batch: int, count: int, width: int) -> Hypotheses:
    history = jnp.zeros((batch, count, width), jnp.int32)
    impossible = jnp.full((batch, count), -jnp.inf, jnp.float32)
    return Hypotheses(history, history, history[:, :, 0], impossible, impossible)
