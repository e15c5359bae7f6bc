"""The pure functions that inference compiles: search, sampling, forced decoding and encoding."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmt.data.batches import Batch
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.ensemble import Ensemble
from jaxmt.nn.layers import swap_time
from jaxmt.search import sampling
from jaxmt.search.beam import Hypotheses, Stepper, beam_search
from jaxmt.text.words import BOS, EOS, PAD

Model = EncoderDecoder | Ensemble
Tokens = Int[Array, "batch source"]


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    beam_size: int
    nbest: int
    length_penalty: float
    coverage_penalty: float
    max_length_ratio: float
    max_length_extra: int


@dataclasses.dataclass(frozen=True)
class SamplingOptions:
    temperature: float
    top_k: int
    top_p: float
    max_length_ratio: float
    max_length_extra: int


class Forced(NamedTuple):
    log_probs: Float[Array, "batch target"]  # 0 at padding
    cut: Bool[Array, " batch"]  # whether a local window left out a word at any step
    attention: Float[Array, "batch target source"] | None
    centres: Float[Array, "batch target"] | None


def search(model: Model, tokens: Tokens, options: SearchOptions, at_once: int) -> Hypotheses:
    given, shared = _problem(model, tokens, options)
    return beam_search(
        *given,
        beam_size=options.beam_size,
        nbest=options.nbest,
        at_once=at_once,
        length_penalty=options.length_penalty,
        coverage_penalty=options.coverage_penalty,
        **shared,
    )


def sample(
    model: Model, tokens: Tokens, draws: Int[Array, "batch 3"], options: SamplingOptions
) -> Hypotheses:
    """A row's randomness follows from its three numbers: the seed, the line and which sample."""

    def key(numbers: Array) -> Array:
        return functools.reduce(jax.random.fold_in, numbers[1:], jax.random.key(numbers[0]))

    (stepper, source, state, mask, limits), shared = _problem(model, tokens, options)
    narrowing = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p")}
    return sampling.sample(
        stepper, source, state, mask, limits, jax.vmap(key)(draws), **narrowing, **shared
    )


def _problem(
    model: Model, tokens: Tokens, options: SearchOptions | SamplingOptions
) -> tuple[tuple[Stepper, Any, Any, Array, Array], dict[str, Any]]:
    """The arguments that search and sampling have in common."""

    def stepper(source: Any, state: Any, previous: Array) -> tuple[Any, Array, Array | None]:
        state, log_probs, alignment = model.step(source, state, previous)
        return state, log_probs, alignment.weights if alignment else None

    limits = [0] + [
        math.floor(options.max_length_ratio * length) + options.max_length_extra
        for length in range(1, tokens.shape[1] + 1)
    ]
    mask, width = tokens != PAD, limits[-1] + 1
    source, state = model.start(tokens, mask, width)
    given = stepper, source, state, mask, jnp.array(limits)[mask.sum(axis=1)]
    return given, {"width": width, "bos": BOS, "eos": EOS, "banned": (PAD, BOS)}


def force(model: Model, batch: Batch) -> Forced:
    real = batch.target != PAD
    steps = real.sum(axis=1).max()
    features, alignment = model(batch.source, batch.source != PAD, batch.previous, steps=steps)

    def at_step(inputs: tuple[Any, Array]) -> Array:
        features, words = inputs
        return jax.lax.cond(
            jnp.any(words != PAD),
            lambda: model.log_probs(features)[jnp.arange(len(words)), words],
            lambda: jnp.zeros(len(words)),
        )

    log_probs = jax.lax.map(at_step, swap_time((features, batch.target))).T
    log_probs = jnp.where(real, log_probs, 0.0)
    if not alignment:
        return Forced(log_probs, jnp.zeros(len(real), bool), None, None)
    cut = jnp.any(alignment.cut & real, axis=1)
    return Forced(log_probs, cut, alignment.weights, alignment.centre)


def encode(model: Model, tokens: Tokens) -> Float[Array, "batch size"]:
    return model.summary(tokens, tokens != PAD)
