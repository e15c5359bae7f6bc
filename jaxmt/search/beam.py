"""Batched beam search with static shapes, for use inside `jit`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.outputs.groups import Grouper, Groups, grouped
from jaxmt.search.selection import UNCONSTRAINED, Constraints, best_extensions

# (context, state, last tokens) -> new state, log-probabilities [rows, vocab], and attention
# [rows, source] or None. The context is what a sentence's hypotheses share, such as the encoder's
# states. Every leaf of both has one row per sentence.
Stepper = Callable[[Any, Any, Array], tuple[Any, Array, Array | None]]

# (context, scratch, state, last tokens) -> new scratch, new state, the next words, and attention.
# All but the first two have the beam as their second axis. The scratch has a row for each sentence
# that is being extended. It is never reordered, nor cleared for the next sentence.
BeamStepper = Callable[[Any, Any, Any, Array], tuple[Any, Any, Groups, Array | None]]

# Local attention gives exact zeros, whose logarithm would rule a hypothesis out.
MIN_COVERAGE = 1e-6


class Hypotheses(NamedTuple):
    """Each sentence's outputs, best first. A score of -inf marks an empty entry, where the search
    found too few. A score of NaN marks a sentence for which the model gave a NaN."""

    tokens: Int[Array, "batch beam step"]
    peaks: Int[Array, "batch beam step"]  # the most attended source word at each step, EOS's too
    lengths: Int[Array, "batch beam"]  # without the end marker
    log_probs: Float[Array, "batch beam"]  # including the end marker's
    scores: Float[Array, "batch beam"]


class _Search(NamedTuple):
    """The state of the search, with one row for each sentence that is being extended."""

    going: Bool[Array, " rows"]  # False for a row that is free for the next sentence
    step: Int[Array, " rows"]
    state: Any
    last: Int[Array, "rows beam"]  # each hypothesis's last word
    coverage: Float[Array, "rows beam source"]
    live: Hypotheses  # the unfinished prefixes
    finished: Hypotheses


def over_beam(stepper: Stepper, grouper: Grouper = grouped) -> BeamStepper:
    """Turn a step function for one hypothesis per sentence into one for a whole beam, by `vmap`.

    `grouper` turns the stepper's second result into `Groups`. By default that result is
    log-probabilities; with an output layer's grouper it is the decoder's features.
    """

    def step(context: Any, scratch: Any, state: Any, last: Array) -> tuple:
        state, output, attention = jax.vmap(stepper, (None, 1, 1), 1)(context, state, last)
        return scratch, state, grouper(output.reshape(last.size, -1)), attention

    return step


def beam_search(
    stepper: BeamStepper,
    context: Any,
    state: Any,
    source_mask: Bool[Array, "batch source"],
    max_lengths: Int[Array, " batch"],
    *,
    width: int,
    beam_size: int,
    nbest: int = 1,
    at_once: int | None = None,
    scratch: Any = (),
    bos: int,
    eos: int,
    banned: Sequence[int] = (),
    constraints: Constraints = UNCONSTRAINED,
    length_penalty: float = 0.0,
    coverage_penalty: float = 0.0,
) -> Hypotheses:
    """Return each sentence's `nbest` outputs.

    A step extends every unfinished prefix by every word and keeps the best `beam_size`. Those that
    end in `eos` move to the finished set, which is ranked by (Wu et al. 2016, eq. 14)

        log p(y|x) / ((5 + T) / 6)^α + β Σ_s log min(Σ_t a_ts, 1),    T counting the end marker.

    A sentence is done once no unfinished prefix can enter its `nbest`, so its result does not
    depend on its batch.

    Args:
        stepper: Takes one decoder step for all hypotheses. See `BeamStepper`.
        context: What a sentence's hypotheses share, such as the encoder's states.
        state: Each sentence's first decoder state.
        max_lengths: The most words that each sentence's output may have.
        width: The length of the token arrays, which must exceed `max_lengths`.
        at_once: How many sentences are extended together, each at its own step. When one is done,
            the longest that is waiting takes its row, so little work is lost to finished rows.
        scratch: The stepper's working memory, such as shared caches. It is never reordered.
        banned: The ids that are never output.
        length_penalty: α.
        coverage_penalty: β.
    """
    batch = len(max_lengths)
    count = min(at_once or batch, batch)
    rows, beams = jnp.arange(count)[:, None], jnp.arange(beam_size)

    def normaliser(length: Array) -> Array:
        return ((5 + length) / 6) ** length_penalty

    def pick(tree: Any, chosen: Array) -> Any:
        """Return the `chosen` hypotheses of each row."""
        return jax.tree.map(lambda x: x[rows, chosen], tree)

    def choose(search: _Search, groups: Groups, limits: Array, prefixes: Array | None) -> tuple:
        """Return the best extensions of each row's unfinished prefixes under the constraints."""
        row_constraints, so_far = constraints._replace(prefixes=prefixes), search.live.log_probs
        forced = row_constraints.forced(search.step, limits, eos)
        if prefixes is None:
            log_probs = groups.log_prob_of(eos).reshape(so_far.shape)
        else:
            for_each_word = jax.vmap(groups.log_prob_of)(jnp.maximum(forced, 0)).reshape(
                count, *so_far.shape
            )
            log_probs = for_each_word[rows[:, 0], rows[:, 0]]
        blocked = row_constraints.blocked(search.live.tokens, search.step, eos)
        return best_extensions(so_far, groups, forced, log_probs, banned, blocked)

    def extend(
        search: _Search, scratch: Any, context: Any, mask: Array, limits: Array, prefixes: Any
    ) -> tuple:
        """Take one step in every row. Return the new state of the search, and the new scratch."""
        step, live, coverage = search.step[:, None], search.live, search.coverage
        scratch, state, groups, attention = stepper(context, scratch, search.state, search.last)
        if attention is not None:
            peak = jnp.argmax(jnp.where(mask[:, None], attention, -1.0), axis=-1)
            live = live._replace(peaks=_set_at_step(live.peaks, step, peak))
            coverage += attention if coverage_penalty else 0

        totals, parents, words = choose(search, groups, limits, prefixes)
        live, coverage, state = pick((live, coverage, state), parents)

        scores = totals / normaliser(step + 1)
        if coverage_penalty and attention is not None:
            covered = jnp.log(jnp.clip(coverage, MIN_COVERAGE, 1.0)) * mask[:, None]
            scores += coverage_penalty * covered.sum(axis=-1)
        ended = words == eos
        extended = Hypotheses(
            _set_at_step(live.tokens, step, words),
            live.peaks,
            jnp.broadcast_to(step, words.shape),
            totals,
            jnp.where(ended, scores, -jnp.inf),
        )
        pool = jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), search.finished, extended)
        finished = pick(pool, jax.lax.top_k(pool.scores, nbest)[1])
        has_nan = jnp.isnan(totals[:, :1])
        finished = finished._replace(scores=jnp.where(has_nan, jnp.nan, finished.scores))
        # Log-probabilities only fall and the coverage term is never positive. So a prefix that
        # cannot win has no descendant that can, nor one that displaces a prefix that can.
        can_win = ~ended & (totals / normaliser(limits + 1)[:, None] > finished.scores[:, -1:])
        live = extended._replace(log_probs=jnp.where(can_win, totals, -jnp.inf))
        going = can_win.any(axis=1)
        return _Search(going, search.step + 1, state, words, coverage, live, finished), scratch

    def begin(sentences: Array) -> _Search:
        """Return the state of a search whose rows are about to start on these sentences."""
        live, going = empty_hypotheses(count, beam_size, width), sentences < batch
        return _Search(
            going,
            jnp.zeros(count, jnp.int32),
            jax.tree.map(
                lambda x: x[:, None].repeat(beam_size, axis=1), _take_rows(state, sentences)
            ),
            jnp.full((count, beam_size), bos, jnp.int32),
            jnp.zeros((count, beam_size, source_mask.shape[1] if coverage_penalty else 0)),
            live._replace(log_probs=jnp.where(going[:, None] & (beams == 0), 0.0, live.log_probs)),
            empty_hypotheses(count, nbest, width),
        )

    # The queue has the sentences' indices, longest first, and then `batch`, which stands for none.
    real = source_mask.any(axis=1)
    order = jax.lax.top_k(jnp.where(real, max_lengths + 1.0, 0.0), batch)[1]
    queue = jnp.append(jnp.where(real[order], order, batch), batch)

    def fill_and_search(carry: tuple) -> tuple:
        """Give the free rows to waiting sentences, and search until one is done."""
        taken, sentences, search, scratch, results = carry
        free = ~search.going
        sentences = jnp.where(free, _take_rows(queue, taken + jnp.cumsum(free) - 1), sentences)
        search = jax.tree.map(
            lambda new, old: _where_rows(free, new, old), begin(sentences), search
        )
        fixed = _take_rows((context, source_mask, max_lengths, constraints.prefixes), sentences)
        search, scratch = jax.lax.while_loop(
            lambda pair: jnp.all(pair[0].going | (sentences == batch)),
            lambda pair: extend(*pair, *fixed),
            (search, scratch),
        )
        results = jax.tree.map(
            lambda x, new: x.at[sentences].set(new, mode="drop"), results, search.finished
        )
        return taken + free.sum(), sentences, search, scratch, results

    def has_work_left(carry: tuple) -> Array:
        taken, _, search, _, _ = carry
        return (taken < real.sum()) | search.going.any()

    no_sentences = jnp.full(count, batch)
    start = (
        jnp.array(0),
        no_sentences,
        begin(no_sentences),
        scratch,
        empty_hypotheses(batch, nbest, width),
    )
    return jax.lax.while_loop(has_work_left, fill_and_search, start)[-1]


def _take_rows(tree: Any, rows: Array) -> Any:
    """Return these rows of each array. An index past the end gives the last row."""
    return jax.tree.map(lambda x: x.at[rows].get(mode="clip"), tree)


def _set_at_step(history: Int[Array, "rows beam step"], step: Array, new: Array) -> Array:
    """Return each hypothesis's `history`, such as its tokens, with the entry at index `step`
    replaced by `new`."""
    return jnp.where(jnp.arange(history.shape[-1]) == step[..., None], new[..., None], history)


def _where_rows(rows: Bool[Array, " rows"], x: Array, y: Array) -> Array:
    """Return x in the rows where `rows` is True, and y in the others."""
    return jnp.where(rows.reshape(-1, *[1] * (x.ndim - 1)), x, y)


def empty_hypotheses(batch: int, count: int, width: int) -> Hypotheses:
    """Return `count` empty hypotheses for each sentence, with space for `width` tokens and a score
    of -inf."""
    history = jnp.zeros((batch, count, width), jnp.int32)
    impossible = jnp.full((batch, count), -jnp.inf, jnp.float32)
    return Hypotheses(history, history, history[:, :, 0], impossible, impossible)
