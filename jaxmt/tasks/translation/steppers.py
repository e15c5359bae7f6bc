"""A model as the step function that a search calls, in the fastest form that the model has."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxmt.nn.encoder_decoder import EncoderDecoder, Tokens
from jaxmt.nn.encoders import Mask
from jaxmt.nn.ensemble import Ensemble
from jaxmt.nn.transformer.beam_cache import MAX_SHARED_BEAM
from jaxmt.nn.transformer.stacks import TransformerDecoder
from jaxmt.search.beam import BeamStepper, Stepper, over_beam


class Start(NamedTuple):
    stepper: BeamStepper
    context: Any
    state: Any
    scratch: Any = ()


def plain(model: EncoderDecoder | Ensemble) -> Stepper:
    def stepper(source: Any, state: Any, previous: Array) -> tuple[Any, Array, Array | None]:
        state, log_probs, alignment = model.step(source, state, previous)
        return state, log_probs, alignment.weights if alignment else None

    return stepper


def for_beam(
    model: EncoderDecoder | Ensemble, tokens: Tokens, mask: Mask, room: int, beam: int, rows: int
) -> Start:
    """For a search that extends `rows` sentences at a time, by at most `room` steps."""
    if type(model) is not EncoderDecoder:  # its output layer needs more than the features
        return Start(over_beam(plain(model)), *model.start(tokens, mask, room))
    decoder, embed, grouper = model.decoder, model.target_embedder, model.grouper()

    def step(source: Any, state: Any, previous: Array) -> tuple[Any, Array, Array | None]:
        state, alignment = decoder.step(source, state, embed(previous))
        return state, state.output, alignment.weights if alignment else None

    shares = isinstance(decoder, TransformerDecoder) and decoder.can_share_caches
    if not shares or beam > MAX_SHARED_BEAM:
        return Start(over_beam(step, grouper), *model.start(tokens, mask, room))
    assert isinstance(decoder, TransformerDecoder)

    def step_beam(source: Any, caches: Any, state: tuple, previous: Array) -> tuple:
        ancestry, steps = state
        caches, ancestry, features, alignment = decoder.step_beam(
            source, caches, ancestry, steps[:, 0], embed(previous)
        )
        words = grouper(features.reshape(previous.size, -1))
        return caches, (ancestry, steps + 1), words, alignment.weights

    source, first = model.start(tokens, mask, 0)
    ancestry = jnp.zeros((len(tokens), room * beam), bool)
    return Start(step_beam, source, (ancestry, first.step), decoder.beam_caches(rows, beam, room))
