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
        """Return each source as one vector: the summaries of all the ensemble's models,
        concatenated."""
        return jnp.concatenate([member.summary(tokens, mask) for member in self.members], axis=-1)

    def start(self, tokens: Tokens, mask: Mask, capacity: int) -> tuple[Any, Any]:
        """Encode the source with each model. Return a tuple of their encoded sources, and a tuple
        of their first decoder states with space for `capacity` steps."""
        sources, states = zip(
            *(member.start(tokens, mask, capacity) for member in self.members), strict=True
        )
        return sources, states

    def step(self, sources: Any, states: Any, words: Array) -> tuple[Any, Array, Alignment | None]:
        """Let each model read the previous `words`. Return their new states, the next word's
        combined log-probabilities and the mean alignment."""
        members = zip(self.members, sources, states, strict=True)
        steps = (member.step(source, state, words) for member, source, state in members)
        states, log_probs, alignments = zip(*steps, strict=True)
        return states, _geometric_mean(log_probs), self._mean_alignment(alignments)

    def __call__(
        self, tokens: Tokens, mask: Mask, previous: Array, lengths: Array | None = None
    ) -> tuple[Any, Alignment | None]:
        """Decode with teacher forcing, where `previous` has the target word before each position.
        Return a tuple of each model's decoder outputs, and the mean alignment."""
        forced = (member(tokens, mask, previous, lengths=lengths) for member in self.members)
        features, alignments = zip(*forced, strict=True)
        return features, self._mean_alignment(alignments)

    def log_probs(self, features: Any) -> Array:
        """Return the combined log-probabilities of all words, given each model's decoder
        outputs."""
        return _geometric_mean(
            [
                member.log_probs(vectors)
                for member, vectors in zip(self.members, features, strict=True)
            ]
        )

    @property
    def speller(self) -> "Spellers | None":
        """The models' character decoders combined into one, or None if no model spells unknown
        words."""
        spellers = [member.speller for member in self.members if member.speller]
        return Spellers(spellers) if spellers else None

    def _mean_alignment(self, alignments: Sequence[Any]) -> Alignment | None:
        """Return the mean of the models' `alignments` whose indices are in `aligning`, or None if
        there are none.

        The result counts as truncated by an attention window only where all of those alignments do.
        """
        if not self.aligning:
            return None
        weights, _, cut = zip(*(alignments[number] for number in self.aligning), strict=True)
        return Alignment(jnp.stack(weights).mean(axis=0), None, jnp.stack(cut).all(axis=0))


class Spellers(nnx.Module):
    """The character decoders of an ensemble's models, combined by a geometric mean at each
    character."""

    def __init__(self, members: Sequence[Speller]) -> None:
        self.members = nnx.List(members)

    def start(self, features: Any) -> Any:
        """Return each speller's first state, given its model's decoder output at each unknown
        word."""
        return tuple(
            member.start(seeds) for member, seeds in zip(self.members, features, strict=True)
        )

    def step(self, states: Any, previous: Array) -> tuple[Any, Array]:
        """Read the `previous` character. Return each speller's new state, and the next character's
        combined log-probabilities."""
        steps = (
            member.step(state, previous) for member, state in zip(self.members, states, strict=True)
        )
        states, log_probs = zip(*steps, strict=True)
        return states, _geometric_mean(log_probs)

    def log_probs(self, features: Any, spellings: Array) -> Array:
        """Return the next character's combined log-probabilities at each position of the given
        `spellings`. `features` has each model's decoder output at those words."""
        members = zip(self.members, features, strict=True)
        return _geometric_mean([member.log_probs(seeds, spellings) for member, seeds in members])


def _geometric_mean(log_probs: Sequence[Array]) -> Array:
    """Return the normalised geometric mean of several distributions. They and the result are
    log-probabilities."""
    return jax.nn.log_softmax(sum(log_probs[1:], log_probs[0]) / len(log_probs))
