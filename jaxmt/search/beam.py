"""Batched beam search with static shapes, for use inside `jit`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

# (state, last tokens) -> new state, log-probabilities [rows, vocab], attention [rows, source] or
# None. There are batch × beam rows, each sentence's together, and every leaf of the state has them
# as its first axis.
Stepper = Callable[[Any, Array], tuple[Any, Array, Array | None]]

# Local attention gives exact zeros, whose logarithm would rule a hypothesis out.
MIN_COVERAGE = 1e-6
# A hypothesis must end at the length limit even if the model gives the end marker no chance.
MIN_END_LOG_PROB = -100.0


class Hypotheses(NamedTuple):
    """Best first. A score of -inf marks a slot that no hypothesis reached."""

    tokens: Int[Array, "batch beam step"]
    peaks: Int[Array, "batch beam step"]  # the most attended source word at each step, EOS's too
    lengths: Int[Array, "batch beam"]  # without the end marker
    log_probs: Float[Array, "batch beam"]  # with it
    scores: Float[Array, "batch beam"]


class _Search(NamedTuple):
    step: Array
    state: Any
    last: Int[Array, "batch beam"]
    coverage: Float[Array, "batch beam source"]
    live: Hypotheses
    finished: Hypotheses


def beam_search(
    stepper: Stepper,
    state: Any,
    source_mask: Bool[Array, "batch source"],
    max_lengths: Int[Array, " batch"],
    *,
    width: int,
    beam_size: int,
    nbest: int = 1,
    bos: int,
    eos: int,
    banned: Sequence[int] = (),
    length_penalty: float = 0.0,
    coverage_penalty: float = 0.0,
) -> Hypotheses:
    """Extends every live prefix by every word and keeps the best `beam_size`; those that end
    in `eos` move to the finished set, ranked by (Wu et al. 2016, eq. 14)

        log p(y|x) / ((5 + T) / 6)^α + β Σ_s log min(Σ_t a_ts, 1),    T counting the end marker.

    No output has more than `max_lengths` words, and `width` must be greater than that. Search stops
    once no live prefix can enter the `nbest`, so a sentence's result does not depend on its batch.
    """
    batch = len(max_lengths)
    sentences = jnp.arange(batch)[:, None]

    def normaliser(length: Array) -> Array:
        return ((5 + length) / 6) ** length_penalty

    def pick(tree: Any, beams: Array) -> Any:
        return jax.tree.map(lambda x: x[sentences, beams], tree)

    def can_improve(search: _Search) -> Array:
        # Log-probabilities only fall and the coverage term is never positive.
        bound = search.live.log_probs.max(axis=1) / normaliser(max_lengths + 1)
        return jnp.any(bound > search.finished.scores[:, -1])

    def extend(search: _Search) -> _Search:
        step, live = search.step, search.live
        state, log_probs, attention = stepper(search.state, search.last.ravel())
        vocab_size = log_probs.shape[-1]
        log_probs = _allowed(
            log_probs.reshape(batch, beam_size, vocab_size), step >= max_lengths, eos, banned
        )
        coverage = search.coverage
        if attention is not None:
            attention = attention.reshape(coverage.shape)
            peak = jnp.argmax(jnp.where(source_mask[:, None], attention, -1.0), axis=-1)
            live = live._replace(peaks=live.peaks.at[:, :, step].set(peak))
            coverage += attention

        candidates = (live.log_probs[:, :, None] + log_probs).reshape(batch, -1)
        totals, chosen = jax.lax.top_k(candidates, beam_size)
        parents, words = jnp.divmod(chosen, vocab_size)
        live, coverage = pick((live, coverage), parents)
        state = jax.tree.map(lambda x: x[(sentences * beam_size + parents).ravel()], state)

        scores = totals / normaliser(step + 1)
        if coverage_penalty and attention is not None:
            covered = jnp.log(jnp.clip(coverage, MIN_COVERAGE, 1.0)) * source_mask[:, None]
            scores += coverage_penalty * covered.sum(axis=-1)
        ended = words == eos
        extended = Hypotheses(
            live.tokens.at[:, :, step].set(words),
            live.peaks,
            jnp.full_like(words, step),
            totals,
            jnp.where(ended, scores, -jnp.inf),
        )
        pool = jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), search.finished, extended)
        finished = pick(pool, jax.lax.top_k(pool.scores, nbest)[1])
        live = extended._replace(log_probs=jnp.where(ended, -jnp.inf, totals))
        return _Search(step + 1, state, words, coverage, live, finished)

    live = _empty(batch, beam_size, width)
    start = _Search(
        jnp.int32(0),
        state,
        jnp.full((batch, beam_size), bos, jnp.int32),
        jnp.zeros((batch, beam_size, source_mask.shape[1])),
        live._replace(log_probs=live.log_probs.at[:, 0].set(0.0)),
        _empty(batch, nbest, width),
    )
    return jax.lax.while_loop(can_improve, extend, start).finished


def _allowed(log_probs: Array, must_end: Array, eos: int, banned: Sequence[int]) -> Array:
    words = jnp.arange(log_probs.shape[-1])
    free = jnp.where(jnp.isin(words, jnp.array(banned, jnp.int32)), -jnp.inf, log_probs)
    forced = jnp.where(words == eos, jnp.maximum(log_probs, MIN_END_LOG_PROB), -jnp.inf)
    return jnp.where(must_end[:, None, None], forced, free)


def _empty(batch: int, count: int, width: int) -> Hypotheses:
    history = jnp.zeros((batch, count, width), jnp.int32)
    impossible = jnp.full((batch, count), -jnp.inf, jnp.float32)
    return Hypotheses(history, history, history[:, :, 0], impossible, impossible)
