"""The pure functions that inference compiles: search, forced decoding and encoding."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmt.data.batches import Batch
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.layers import swap_time
from jaxmt.search.beam import Hypotheses, beam_search
from jaxmt.text.words import BOS, EOS, PAD


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    beam_size: int
    nbest: int
    length_penalty: float
    coverage_penalty: float
    max_length_ratio: float
    max_length_extra: int


class Forced(NamedTuple):
    log_probs: Float[Array, "batch target"]  # 0 at padding
    cut: Bool[Array, " batch"]  # whether a local window left out a word at any step
    attention: Float[Array, "batch target source"] | None
    centres: Float[Array, "batch target"] | None


def search(
    model: EncoderDecoder, tokens: Int[Array, "batch source"], options: SearchOptions, at_once: int
) -> Hypotheses:
    mask = tokens != PAD

    def stepper(source: Any, state: Any, previous: Array) -> tuple[Any, Array, Array | None]:
        state, log_probs, alignment = model.step(source, state, previous)
        return state, log_probs, alignment.weights if alignment else None

    limits = [0] + [
        math.floor(options.max_length_ratio * length) + options.max_length_extra
        for length in range(1, tokens.shape[1] + 1)
    ]
    return beam_search(
        stepper,
        *model.start(tokens, mask),
        mask,
        jnp.array(limits)[mask.sum(axis=1)],
        width=limits[-1] + 1,
        beam_size=options.beam_size,
        nbest=options.nbest,
        at_once=at_once,
        bos=BOS,
        eos=EOS,
        banned=(PAD, BOS),
        length_penalty=options.length_penalty,
        coverage_penalty=options.coverage_penalty,
    )


def force(model: EncoderDecoder, batch: Batch) -> Forced:
    real = batch.target != PAD
    steps = real.sum(axis=1).max()
    features, alignment = model(batch.source, batch.source != PAD, batch.previous, steps=steps)

    def at_step(inputs: tuple[Array, Array]) -> Array:
        features, words = inputs
        return jax.lax.cond(
            jnp.any(words != PAD),
            lambda: model.output.log_probs(features)[jnp.arange(len(words)), words],
            lambda: jnp.zeros(len(words)),
        )

    log_probs = jax.lax.map(at_step, swap_time((features, batch.target))).T
    log_probs = jnp.where(real, log_probs, 0.0)
    if not alignment:
        return Forced(log_probs, jnp.zeros(len(real), bool), None, None)
    cut = jnp.any(alignment.cut & real, axis=1)
    return Forced(log_probs, cut, alignment.weights, alignment.centre)


def encode(model: EncoderDecoder, tokens: Int[Array, "batch source"]) -> Float[Array, "batch size"]:
    """The top layer's h after the whole source, which the decoder starts from."""
    return model.start(tokens, tokens != PAD)[1].layers[-1].hidden
