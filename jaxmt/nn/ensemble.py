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
        """Return the members' summaries of each source, side by side."""
        return jnp.concatenate([member.summary(tokens, mask) for member in self.members], axis=-1)

    def start(self, tokens: Tokens, mask: Mask, capacity: int) -> tuple[Any, Any]:
        sources, states = zip(
            *(member.start(tokens, mask, capacity) for member in self.members), strict=True
        )
        return sources, states

    def step(self, sources: Any, states: Any, words: Array) -> tuple[Any, Array, Alignment | None]:
        members = zip(self.members, sources, states, strict=True)
        steps = (member.step(source, state, words) for member, source, state in members)
        states, log_probs, alignments = zip(*steps, strict=True)
        return states, _geometric_mean(log_probs), self._mean_alignment(alignments)

    def __call__(
        self, tokens: Tokens, mask: Mask, previous: Array, steps: Array | None = None
    ) -> tuple[Any, Alignment | None]:
        forced = (member(tokens, mask, previous, steps=steps) for member in self.members)
        features, alignments = zip(*forced, strict=True)
        return features, self._mean_alignment(alignments)

    def log_probs(self, features: Any) -> Array:
        return _geometric_mean(
            [
                member.log_probs(vectors)
                for member, vectors in zip(self.members, features, strict=True)
            ]
        )

    @property
    def speller(self) -> "Spellers | None":
        """The members' spellers as one, or None if no member spells unknown words."""
        spellers = [member.speller for member in self.members if member.speller]
        return Spellers(spellers) if spellers else None

    def _mean_alignment(self, alignments: Sequence[Any]) -> Alignment | None:
        """Return the mean attention of the `aligning` members. Its window truncates the source only
        where all of theirs do."""
        if not self.aligning:
            return None
        weights, _, cut = zip(*(alignments[number] for number in self.aligning), strict=True)
        return Alignment(jnp.stack(weights).mean(axis=0), None, jnp.stack(cut).all(axis=0))


class Spellers(nnx.Module):
    """The members' spellers, combined in the same way at each character."""

    def __init__(self, members: Sequence[Speller]) -> None:
        self.members = nnx.List(members)

    def start(self, features: Any) -> Any:
        return tuple(
            member.start(seeds) for member, seeds in zip(self.members, features, strict=True)
        )

    def step(self, states: Any, previous: Array) -> tuple[Any, Array]:
        steps = (
            member.step(state, previous) for member, state in zip(self.members, states, strict=True)
        )
        states, log_probs = zip(*steps, strict=True)
        return states, _geometric_mean(log_probs)

    def log_probs(self, features: Any, spellings: Array) -> Array:
        members = zip(self.members, features, strict=True)
        return _geometric_mean([member.log_probs(seeds, spellings) for member, seeds in members])


def _geometric_mean(log_probs: Sequence[Array]) -> Array:
    """Return the log of the members' geometric mean distribution, normalised again."""
    return jax.nn.log_softmax(sum(log_probs[1:], log_probs[0]) / len(log_probs))
