"""Several models with one vocabulary, which decode as one."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jaxmt.nn.attention.attention import Alignment
from jaxmt.nn.encoder_decoder import EncoderDecoder, Tokens
from jaxmt.nn.encoders import Mask, Summary
from jaxmt.nn.outputs.speller import Speller


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """p(y_t) ∝ Π_k p_k(y_t)^(1/K): the mean of the logits, as in Luong et al.'s code.

    Its attention is the mean over the members numbered in `aligning`.
    """

    members: Sequence[EncoderDecoder]
    aligning: Sequence[int]

    def summary(self, tokens: Tokens, mask: Mask) -> Summary:
        return jnp.concatenate([member.summary(tokens, mask) for member in self.members], axis=-1)

    def start(self, tokens: Tokens, mask: Mask, room: int) -> tuple[Any, Any]:
        sources, states = zip(*(x.start(tokens, mask, room) for x in self.members), strict=True)
        return sources, states

    def step(self, sources: Any, states: Any, words: Array) -> tuple[Any, Array, Alignment | None]:
        each = zip(self.members, sources, states, strict=True)
        steps = (member.step(source, state, words) for member, source, state in each)
        states, log_probs, alignments = zip(*steps, strict=True)
        return states, _combined(log_probs), self._alignment(alignments)

    def __call__(
        self, tokens: Tokens, mask: Mask, previous: Array, steps: Array | None = None
    ) -> tuple[Any, Alignment | None]:
        forced = (member(tokens, mask, previous, steps=steps) for member in self.members)
        features, alignments = zip(*forced, strict=True)
        return features, self._alignment(alignments)

    def log_probs(self, features: Any) -> Array:
        return _combined([x.log_probs(own) for x, own in zip(self.members, features, strict=True)])

    @property
    def speller(self) -> "Spellers | None":
        spellers = [member.speller for member in self.members if member.speller]
        return Spellers(spellers) if spellers else None

    def _alignment(self, alignments: Sequence[Any]) -> Alignment | None:
        if not self.aligning:
            return None
        weights, _, cut = zip(*(alignments[number] for number in self.aligning), strict=True)
        return Alignment(jnp.stack(weights).mean(axis=0), None, jnp.stack(cut).all(axis=0))


class Spellers(nnx.Module):
    """The members' spellers, combined in the same way at each character."""

    def __init__(self, members: Sequence[Speller]) -> None:
        self.members = nnx.List(members)

    def start(self, features: Any) -> Any:
        return tuple(x.start(own) for x, own in zip(self.members, features, strict=True))

    def step(self, states: Any, previous: Array) -> tuple[Any, Array]:
        steps = (x.step(own, previous) for x, own in zip(self.members, states, strict=True))
        states, log_probs = zip(*steps, strict=True)
        return states, _combined(log_probs)

    def log_probs(self, features: Any, spellings: Array) -> Array:
        each = zip(self.members, features, strict=True)
        return _combined([member.log_probs(own, spellings) for member, own in each])


def _combined(log_probs: Sequence[Array]) -> Array:
    return jax.nn.log_softmax(sum(log_probs[1:], log_probs[0]) / len(log_probs))
