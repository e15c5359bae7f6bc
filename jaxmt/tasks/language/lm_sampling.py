"""Drawing the rest of a line from any language model that is a stepper."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from jaxmt.search import sampling
from jaxmt.search.beam import Hypotheses, Stepper
from jaxmt.text.tokenizers.words import BOS, EOS, PAD


@dataclasses.dataclass(frozen=True)
class SamplingOptions:
    temperature: float
    top_k: int
    top_p: float
    max_length: int


def draw(
    stepper: Stepper,
    state: Any,
    last: Any,
    limit: ArrayLike,
    draws: Int[Array, "batch 3"],
    options: SamplingOptions,
) -> Hypotheses:
    rows = len(draws)
    return sampling.sample(
        stepper,
        None,
        state,
        jnp.ones((rows, 1), bool),
        jnp.full(rows, limit),
        jax.vmap(sampling.key_of)(draws),
        width=options.max_length + 1,
        bos=last,
        eos=EOS,
        banned=(PAD, BOS),
        temperature=options.temperature,
        top_k=options.top_k,
        top_p=options.top_p,
    )
