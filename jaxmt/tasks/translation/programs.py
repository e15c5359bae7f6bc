"""The pure functions that the engine compiles: search, sampling, forced decoding and encoding.

Each takes a model and a batch of arrays. This module needs Flax, so the engine imports it only when
a program has to be traced.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmt.data.batches import Batch
from jaxmt.inference.decoding import BASE_WIDTH, SamplingOptions, SearchOptions
from jaxmt.inference.length_limit import longest_output
from jaxmt.nn.attention.attention import Alignment
from jaxmt.nn.characters import chunk_size
from jaxmt.nn.encoder_decoder import EncoderDecoder, Tokens
from jaxmt.nn.encoders import Mask
from jaxmt.nn.ensemble import Ensemble, Spellers
from jaxmt.nn.layers import ids_of, swap_time
from jaxmt.nn.outputs.speller import Speller, word_log_probs
from jaxmt.nn.scan import loops
from jaxmt.nn.scan.packing import map_where
from jaxmt.nn.transformer.beam_cache import MAX_SHARED_BEAM
from jaxmt.nn.transformer.stacks import TransformerDecoder
from jaxmt.nn.transformer.sublayers import record_attention
from jaxmt.search import sampling
from jaxmt.search.beam import BeamStepper, Hypotheses, Stepper, beam_search, over_beam
from jaxmt.search.selection import NO_WORD, Constraints
from jaxmt.text.tokenizers.words import BOS, EOS, PAD, UNK

Model = EncoderDecoder | Ensemble
# What the output layer reads: an array, or a tree of them for an ensemble or a speller.
Features = Any

SPELLING_BEAM_SIZE = 5


# Search and sampling


def search(model: Model, batch: tuple, options: SearchOptions, at_once: int) -> Hypotheses:
    """Return the best translations of each source, by beam search.

    `batch` is `(sources, prefixes)`: the padded source ids, and the ids that each output must begin
    with, or None. The search extends `at_once` sentences at a time, or fewer if the batch is wider
    than usual, and takes up the next sentence whenever one is finished.
    """
    tokens, prefixes = batch
    limits = _output_limits(tokens, prefixes, options)
    at_once = max(1, min(at_once, len(tokens), at_once * BASE_WIDTH // tokens.shape[1]))
    mask = ids_of(tokens) != PAD
    start = start_beam(model, tokens, mask, limits.width, options.beam_size, at_once)

    def stepper(*arguments: Any) -> tuple:
        """Take one step, and drop the attention if nothing reads it, to save computing it."""
        *results, attention = start.stepper(*arguments)
        return *results, attention if options.peaks or options.coverage_penalty else None

    return beam_search(
        stepper,
        start.context,
        start.state,
        limits.text_mask,
        limits.lengths,
        width=limits.width,
        bos=BOS,
        eos=EOS,
        banned=(PAD, BOS),
        constraints=limits.constraints,
        beam_size=options.beam_size,
        nbest=options.nbest,
        at_once=at_once,
        scratch=start.scratch,
        length_penalty=options.length_penalty,
        coverage_penalty=options.coverage_penalty,
    )


def sample(model: Model, batch: tuple, options: SamplingOptions) -> Hypotheses:
    """Return one random translation of each source.

    `batch` is `(sources, prefixes, seeds)`. The first two are as for `search`. `seeds` has three
    numbers for each row, which alone decide its random draws.
    """
    tokens, prefixes, seeds = batch
    limits = _output_limits(tokens, prefixes, options)
    source, state = model.start(tokens, ids_of(tokens) != PAD, limits.width)
    return sampling.sample(
        plain_stepper(model),
        source,
        state,
        limits.text_mask,
        limits.lengths,
        jax.vmap(sampling.key_of)(seeds),
        width=limits.width,
        bos=BOS,
        eos=EOS,
        banned=(PAD, BOS),
        constraints=limits.constraints,
        temperature=options.temperature,
        top_k=options.top_k,
        top_p=options.top_p,
        epsilon=options.epsilon,
    )


class _OutputLimits(NamedTuple):
    """The limits on the outputs of one batch of sources, as search and sampling take them."""

    text_mask: Bool[Array, "batch source"]  # the source's text, without padding, prefix or end
    lengths: Int[Array, " batch"]  # the most tokens that each output may have
    width: int  # enough steps for the longest output and its end marker
    constraints: Constraints


def _output_limits(
    tokens: Tokens, prefixes: Array | None, options: SearchOptions | SamplingOptions
) -> _OutputLimits:
    """Return the length limits and the constraints on the outputs for a batch of sources."""
    before, after = options.frame
    text_mask = ids_of(tokens) != PAD
    if before or after:
        positions, ends = jnp.arange(tokens.shape[1]), text_mask.sum(axis=1, keepdims=True)
        text_mask &= (positions >= before) & (positions < ends - after)
    rule = options.max_length_ratio, options.max_length_extra, options.min_length
    by_source_length = [0] + [longest_output(n, *rule) for n in range(1, tokens.shape[1] + 1)]
    lengths = jnp.array(by_source_length)[text_mask.sum(axis=1)]
    width = by_source_length[-1] + 1
    if prefixes is not None:  # the limit applies to what follows a prefix
        lengths += (prefixes != PAD).sum(axis=1)
        width += prefixes.shape[1]
        prefixes = jnp.where(prefixes == PAD, NO_WORD, prefixes)
    constraints = Constraints(prefixes, options.min_length, options.no_repeat_ngram)
    return _OutputLimits(text_mask, lengths, width, constraints)


# A model as the step function that a search calls


class BeamStart(NamedTuple):
    """A model's step function, and the arguments that beam search first calls it with."""

    stepper: BeamStepper
    context: Any  # the encoded source, which a sentence's hypotheses share
    state: Any
    scratch: Any = ()  # a Transformer's caches, if a beam's hypotheses share them


def plain_stepper(model: Model) -> Stepper:
    """Return a step function that gives the log-probability of every word in the vocabulary."""

    def stepper(source: Any, state: Any, previous: Array) -> tuple[Any, Array, Array | None]:
        state, log_probs, alignment = model.step(source, state, previous)
        return state, log_probs, alignment.weights if alignment else None

    return stepper


def start_beam(
    model: Model, tokens: Tokens, mask: Mask, max_steps: int, beam_size: int, at_once: int
) -> BeamStart:
    """Encode the sources, and return the model's fastest step function with its first state.

    It is for a beam search that extends `at_once` sentences at a time, by at most `max_steps`
    steps. An `EncoderDecoder` scores the vocabulary in groups of words, so that the search can skip
    the hopeless groups. Where it can, a Transformer keeps one cache for a sentence's whole beam,
    which saves reordering caches at every step.
    """
    if type(model) is not EncoderDecoder:  # its output layer needs more than the decoder's output
        return BeamStart(over_beam(plain_stepper(model)), *model.start(tokens, mask, max_steps))
    decoder, embed, grouper = model.decoder, model.target_embedder, model.grouper()

    def step(source: Any, state: Any, previous: Array) -> tuple[Any, Array, Array | None]:
        state, alignment = decoder.step(source, state, embed(previous))
        return state, state.output, alignment.weights if alignment else None

    can_share = isinstance(decoder, TransformerDecoder) and decoder.can_share_caches
    if not can_share or beam_size > MAX_SHARED_BEAM:
        return BeamStart(over_beam(step, grouper), *model.start(tokens, mask, max_steps))
    assert isinstance(decoder, TransformerDecoder)

    def step_beam(source: Any, caches: Any, state: tuple, previous: Array) -> tuple:
        ancestry, steps = state
        caches, ancestry, features, alignment = decoder.step_beam(
            source, caches, ancestry, steps[:, 0], embed(previous)
        )
        groups = grouper(features.reshape(previous.size, -1))
        return caches, (ancestry, steps + 1), groups, alignment.weights

    source, first = model.start(tokens, mask, 0)
    ancestry = jnp.zeros((len(tokens), max_steps * beam_size), bool)
    caches = decoder.beam_caches(at_once, beam_size, max_steps)
    return BeamStart(step_beam, source, (ancestry, first.step), caches)


# Forced decoding


class ForcedBatch(NamedTuple):
    """The probabilities and the attention at each step of a batch's given targets."""

    log_probs: Float[Array, "batch target"]  # 0 at padding
    window_truncates: Bool[Array, " batch"]  # whether a local window ever left out a source word
    attention: Float[Array, "batch target source"] | None
    centres: Float[Array, "batch target"] | None


def force(model: Model, batch: Batch, unmarked: Sequence[int] = ()) -> ForcedBatch:
    """Return each target token's log-probability and attention, given the tokens before it.

    `unmarked` is for a target vocabulary with alignment marks (data.annotation). It maps each id to
    the id that stands in its place in a text without marks.
    """
    target_mask = batch.target_mask
    if unmarked:
        log_probs, alignment = _summed_over_marks(model, batch, np.array(unmarked))
    else:
        log_probs, alignment = _teacher_forced(model, batch)
    log_probs = jnp.where(target_mask, log_probs, 0.0)
    if not alignment:
        return ForcedBatch(log_probs, jnp.zeros(len(target_mask), bool), None, None)
    truncates = jnp.any(alignment.cut & target_mask, axis=1)
    return ForcedBatch(log_probs, truncates, alignment.weights, alignment.centre)


def _unroll(model: Model, batch: Batch) -> tuple[Features, Alignment | None]:
    """Run the model along the batch's targets with teacher forcing. Return the vectors that the
    output layer reads, and the attention or None."""
    lengths = batch.target_mask.sum(axis=1)
    return model(batch.source, batch.source_mask, batch.previous, lengths=lengths)


def _teacher_forced(model: Model, batch: Batch) -> tuple[Array, Alignment | None]:
    """Return the targets' log-probabilities, [batch, target], and the attention.

    The output layer runs one step at a time, which bounds its memory, and skips the steps at which
    every row is padding.
    """
    all_features, alignment = _unroll(model, batch)

    def at_step(inputs: tuple[Features, Array]) -> Array:
        step_features, words = inputs
        return jax.lax.cond(
            jnp.any(words != PAD),
            lambda: model.log_probs(step_features)[jnp.arange(len(words)), words],
            lambda: jnp.zeros(len(words)),
        )

    log_probs = jax.lax.map(at_step, swap_time((all_features, ids_of(batch.target)))).T
    if speller := model.speller:
        log_probs += _spelling_log_probs(speller, all_features, batch.target)
    return log_probs, alignment


def _summed_over_marks(
    model: Model, batch: Batch, unmarked: np.ndarray
) -> tuple[Array, Alignment | None]:
    """Return the targets' log-probabilities and the attention, for a model whose output tokens
    carry alignment marks (data.annotation).

    A given target has no marks. So a token's probability is the sum over all ids that `unmarked`
    maps to it, and the next decoder step reads the likeliest of those ids.
    """
    source, state = model.start(batch.source, batch.source_mask, batch.target.shape[1])

    def step(carry: tuple, wanted: Array) -> tuple[tuple, tuple]:
        state, log_probs, alignment = model.step(source, *carry)
        fitting = jnp.where(wanted[:, None] == unmarked, log_probs, -jnp.inf)
        return (state, fitting.argmax(axis=1)), (jax.nn.logsumexp(fitting, axis=1), alignment)

    first, longest = (state, batch.previous[:, 0]), batch.target_mask.sum(axis=1).max()
    _, outputs = loops.steps(step, first, batch.target.T, longest, reverse=False)
    return swap_time(outputs)


# Spelling unknown words (Luong and Manning 2016)


def _spelling_log_probs(
    speller: Speller | Spellers, features: Features, targets: Int[Array, "batch target spelling"]
) -> Float[Array, "batch target"]:
    """Return the log-probability of each unknown word's spelling, and 0 for any other word."""

    def score(speller: Speller | Spellers, rows: tuple) -> Array:
        return word_log_probs(speller.log_probs(*rows), rows[1])

    unknown = targets[..., 0] == UNK
    rows = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), (features, targets[..., 1:]))
    scores = map_where(score, speller, rows, unknown.ravel(), chunk_size())
    return jnp.where(unknown, scores.reshape(unknown.shape), 0.0)


def spell(model: Model, features: Features, max_letters: int) -> Hypotheses:
    """Spell unknown words letter by letter with beam search, and return the two best spellings of
    each.

    `features` has one row for each word: the decoder's output at that `<unk>`. No spelling is empty
    or contains an unknown character.
    """
    speller, rows = model.speller, len(jax.tree.leaves(features)[0])
    assert speller

    def stepper(_: None, state: Any, previous: Array) -> tuple[Any, Array, None]:
        state, log_probs = speller.step(state, previous)
        ends_at_once = (previous == BOS)[:, None] & (jnp.arange(log_probs.shape[1]) == EOS)
        return state, jnp.where(ends_at_once, -jnp.inf, log_probs), None

    return beam_search(
        over_beam(stepper),
        None,
        speller.start(features),
        jnp.ones((rows, 1), bool),
        jnp.full(rows, max_letters),
        width=max_letters + 1,
        bos=BOS,
        eos=EOS,
        banned=(PAD, UNK, BOS),
        beam_size=SPELLING_BEAM_SIZE,
        nbest=2,
    )


# Looking inside


def heads(model: Model, batch: Batch) -> dict[str, Float[Array, "batch heads queries keys"]]:
    """Return every attention module's weights along the targets, by the module's dotted name.

    In an ensemble, each name begins with the member's number.
    """
    if isinstance(model, Ensemble):
        return {
            f"{number}.{name}": weights
            for number, member in enumerate(model.members)
            for name, weights in heads(member, batch).items()
        }
    recorded = record_attention(model)
    _, alignment = _unroll(model, batch)
    if alignment and not any(name.startswith("decoder.") for name in recorded):
        recorded["decoder.attention"] = alignment.weights[:, None]
    return recorded


def output_features(model: Model, batch: Batch) -> Features:
    """Return what the output layer reads at each step of the targets: [batch, target, size]."""
    return _unroll(model, batch)[0]


def encode(model: Model, tokens: Tokens) -> Float[Array, "batch size"]:
    """Return the encoder's summary of each source."""
    return model.summary(tokens, ids_of(tokens) != PAD)
