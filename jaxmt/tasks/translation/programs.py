"""The pure functions that inference compiles: search, sampling, forced decoding and encoding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxmt.data.batches import Batch
from jaxmt.inference.grouping import BASE_WIDTH
from jaxmt.inference.length_limit import longest_output
from jaxmt.nn.attention.attention import Alignment
from jaxmt.nn.encoder_decoder import EncoderDecoder, Tokens
from jaxmt.nn.ensemble import Ensemble
from jaxmt.nn.layers import ids_of, swap_time
from jaxmt.nn.scan import loops
from jaxmt.nn.transformer.sublayers import record_attention
from jaxmt.search import sampling
from jaxmt.search.beam import Hypotheses, beam_search
from jaxmt.search.constraints import NO_WORD, Constraints
from jaxmt.tasks.translation import spelling, steppers
from jaxmt.tasks.translation.options import SamplingOptions, SearchOptions
from jaxmt.text.tokenizers.words import BOS, EOS, PAD

Model = EncoderDecoder | Ensemble


class Forced(NamedTuple):
    log_probs: Float[Array, "batch target"]  # 0 at padding
    cut: Bool[Array, " batch"]  # whether a local window left out a word at any step
    attention: Float[Array, "batch target source"] | None
    centres: Float[Array, "batch target"] | None


def search(model: Model, batch: tuple, options: SearchOptions, at_once: int) -> Hypotheses:
    """Extends `at_once` sentences at a time, or fewer if they are wider than usual. The batch has
    the sources, and the targets' prefixes or None."""
    tokens, prefixes = batch
    mask, limits, shared = _rules(tokens, prefixes, options)
    at_once = max(1, min(at_once, len(tokens), at_once * BASE_WIDTH // tokens.shape[1]))
    sizes = shared["width"], options.beam_size, at_once
    start = steppers.for_beam(model, tokens, ids_of(tokens) != PAD, *sizes)

    def stepper(*arguments: Any) -> tuple:
        *results, attention = start.stepper(*arguments)
        return *results, attention if options.peaks or options.coverage_penalty else None

    return beam_search(
        stepper,
        start.context,
        start.state,
        mask,
        limits,
        beam_size=options.beam_size,
        nbest=options.nbest,
        at_once=at_once,
        scratch=start.scratch,
        length_penalty=options.length_penalty,
        coverage_penalty=options.coverage_penalty,
        **shared,
    )


def sample(model: Model, batch: tuple, options: SamplingOptions) -> Hypotheses:
    """The batch also has three numbers for each row, which its randomness follows from."""
    tokens, prefixes, draws = batch
    mask, limits, shared = _rules(tokens, prefixes, options)
    source, state = model.start(tokens, ids_of(tokens) != PAD, shared["width"])
    shared |= {x: getattr(options, x) for x in ("temperature", "top_k", "top_p", "epsilon")}
    keys = jax.vmap(sampling.key_of)(draws)
    return sampling.sample(steppers.plain(model), source, state, mask, limits, keys, **shared)


def _rules(
    tokens: Tokens, prefixes: Array | None, options: SearchOptions | SamplingOptions
) -> tuple[Array, Array, dict[str, Any]]:
    """What search and sampling have in common: the mask of a source's own words, the length
    limits, and the rest."""
    before, after = options.frame
    places, real = jnp.arange(tokens.shape[1]), ids_of(tokens) != PAD
    mask = real & (places >= before) & (places < real.sum(axis=1, keepdims=True) - after)
    mask = mask if before or after else real
    rule = options.max_length_ratio, options.max_length_extra, options.min_length
    by_length = [0] + [longest_output(n, *rule) for n in range(1, tokens.shape[1] + 1)]
    limits, width = jnp.array(by_length)[mask.sum(axis=1)], by_length[-1] + 1
    if prefixes is not None:  # the limit is on what follows them
        limits, width = limits + (prefixes != PAD).sum(axis=1), width + prefixes.shape[1]
        prefixes = jnp.where(prefixes == PAD, NO_WORD, prefixes)
    constraints = Constraints(prefixes, options.min_length, options.no_repeat_ngram)
    shared = {"width": width, "bos": BOS, "eos": EOS, "banned": (PAD, BOS)}
    return mask, limits, shared | {"constraints": constraints}


def force(model: Model, batch: Batch, unmarked: Sequence[int] = ()) -> Forced:
    """`unmarked` has, for a target with marks, the id that the text has in place of each."""
    targets = ids_of(batch.target)
    real = targets != PAD
    if not unmarked:
        log_probs, alignment = _teacher_forced(model, batch)
    else:
        log_probs, alignment = _summed_over_marks(model, batch, np.array(unmarked))
    log_probs = jnp.where(real, log_probs, 0.0)
    if not alignment:
        return Forced(log_probs, jnp.zeros(len(real), bool), None, None)
    cut = jnp.any(alignment.cut & real, axis=1)
    return Forced(log_probs, cut, alignment.weights, alignment.centre)


def _steps(batch: Batch) -> Array:
    return jnp.sum(ids_of(batch.target) != PAD, axis=1).max()


def _unrolled(model: Model, batch: Batch) -> tuple[Any, Alignment | None]:
    return model(batch.source, ids_of(batch.source) != PAD, batch.previous, steps=_steps(batch))


def _teacher_forced(model: Model, batch: Batch) -> tuple[Array, Alignment | None]:
    features, alignment = _unrolled(model, batch)

    def at_step(inputs: tuple[Any, Array]) -> Array:
        features, words = inputs
        return jax.lax.cond(
            jnp.any(words != PAD),
            lambda: model.log_probs(features)[jnp.arange(len(words)), words],
            lambda: jnp.zeros(len(words)),
        )

    log_probs = jax.lax.map(at_step, swap_time((features, ids_of(batch.target)))).T
    if speller := model.speller:
        log_probs += spelling.log_probs(speller, features, batch.target)
    return log_probs, alignment


def _summed_over_marks(model: Model, batch: Batch, unmarked: np.ndarray) -> tuple[Array, Any]:
    """A given target has no alignment. So a step's probability is the sum over the marks that it
    could have, and the next step reads the likeliest of them."""
    source, state = model.start(batch.source, ids_of(batch.source) != PAD, batch.target.shape[1])

    def step(carry: tuple, wanted: Array) -> tuple[tuple, tuple]:
        state, log_probs, alignment = model.step(source, *carry)
        fitting = jnp.where(wanted[:, None] == unmarked, log_probs, -jnp.inf)
        return (state, fitting.argmax(axis=1)), (jax.nn.logsumexp(fitting, axis=1), alignment)

    first = state, batch.previous[:, 0]
    return swap_time(loops.steps(step, first, batch.target.T, _steps(batch), reverse=False)[1])


def heads(model: Model, batch: Batch) -> dict[str, Float[Array, "batch heads queries keys"]]:
    """By each attention module's dotted name. An ensemble's names begin with a member's number."""
    if isinstance(model, Ensemble):
        each = enumerate(heads(member, batch) for member in model.members)
        return {f"{number}.{name}": x for number, own in each for name, x in own.items()}
    found = record_attention(model)
    alignment = _unrolled(model, batch)[1]
    if alignment and not any(name.startswith("decoder.") for name in found):
        found["decoder.attention"] = alignment.weights[:, None]
    return found


def spell(model: Model, seeds: Any, longest: int) -> Hypotheses:
    return spelling.search(model, seeds, longest)


def features(model: Model, batch: Batch) -> Any:
    return _unrolled(model, batch)[0]


def encode(model: Model, tokens: Tokens) -> Float[Array, "batch size"]:
    return model.summary(tokens, ids_of(tokens) != PAD)
