"""Output layers that choose a class or a source position.

Each still gives a distribution over the target's ids at every step, so the usual search, sampling
and scoring serve them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.attention.attention import Alignment
from jaxmt.nn.decoders import DecoderState
from jaxmt.nn.dropout import Dropout
from jaxmt.nn.encoder_decoder import EncoderDecoder, Tokens
from jaxmt.nn.encoders import Mask, Memory
from jaxmt.nn.layers import ids_of, linear

# The probability of a word that is not in the source, which keeps a log and its gradient finite.
FLOOR = 1e-20


class Steps(NamedTuple):
    """The input of a class or pointer output layer, at one step or at all steps."""

    state: Float[Array, "... size"]  # the decoder's output
    number: Int[Array, "..."]  # the decoder step's index, from 0
    attention: Float[Array, "... source"] | None
    source: Int[Array, "... source"]  # the source's ids


class ClassOutput(nnx.Module):
    """softmax(W h̃ + b) over the ids in `classes`, at the last of `hops` steps.

    The steps before that one give the last id with certainty, and the step after it gives `end`.
    """

    def __init__(
        self,
        size: int,
        count: int,
        classes: tuple[int, ...],
        hops: int,
        end: int,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        """`count` is the size of the target vocabulary, `classes` has the labels' ids in it, and
        `end` is the end marker's id. The decoder takes `hops` steps, and chooses the label at the
        last."""
        self.count, self.classes, self.hops, self.end = count, classes, hops, end
        self.project = linear(size, len(classes), bias=True, rngs=rngs)

    def start_from_unigram(self, counts: Float[Array, " vocab"]) -> None:
        """Set the bias to the classes' log-frequencies, add-one smoothed."""
        assert self.project.bias is not None
        self.project.bias[...] = jax.nn.log_softmax(jnp.log1p(counts[jnp.array(self.classes)]))

    def log_probs(self, steps: Steps) -> Float[Array, "... vocab"]:
        """Return log-probabilities over the target vocabulary. At the last hop they are those of
        the classes. Before it the vocabulary's last id is certain, and after it the end marker."""
        number = steps.number[..., None]
        fixed = jnp.arange(self.count) == jnp.where(number < self.hops, self.count - 1, self.end)
        chosen = jnp.full(fixed.shape, -jnp.inf).at[..., jnp.array(self.classes)]
        log_probs = chosen.set(jax.nn.log_softmax(self.project(steps.state)))
        return jnp.where(number == self.hops - 1, log_probs, jnp.where(fixed, 0.0, -jnp.inf))

    def losses(self, steps: Steps, targets: Array, smoothing: float) -> tuple[Array, Array]:
        """Return each decoder step's cross-entropy with label smoothing, and without. Both are 0
        except at the step that chooses the class."""
        log_probs = jax.nn.log_softmax(self.project(steps.state))
        log_probs *= steps.number[..., None] == self.hops - 1
        unsmoothed = -jnp.sum(log_probs * (targets[..., None] == jnp.array(self.classes)), axis=-1)
        return (1 - smoothing) * unsmoothed - smoothing * log_probs.mean(axis=-1), unsmoothed


class PointerOutput(nnx.Module):
    """The attention is the distribution over source positions (Vinyals et al. 2015), and a word has
    the probability of the positions that hold it:

        p(end) = σ(wᵀ h̃ + b);  p(y) = (1 − p(end)) Σ_{s: x_s = y} a_s / Σ a
    """

    def __init__(self, size: int, count: int, end: int, *, rngs: nnx.Rngs) -> None:
        """`count` is the size of the vocabulary, and `end` is the end marker's id."""
        self.count, self.end = count, end
        self.project = linear(size, 1, bias=True, rngs=rngs)

    def start_from_unigram(self, counts: Float[Array, " vocab"]) -> None:
        """Set the bias so that p(end) starts at the end marker's relative frequency."""
        assert self.project.bias is not None
        self.project.bias[...] = jax.scipy.special.logit(counts[self.end, None] / counts.sum())

    def log_probs(self, steps: Steps) -> Float[Array, "batch vocab"]:
        """Return log-probabilities over the vocabulary at one decoder step. A gate gives the end
        marker's probability, and the source words share the rest by their attention weights."""
        rows = jnp.arange(len(steps.state))[:, None]
        shares = (
            jnp.zeros((len(rows), self.count)).at[rows, steps.source].add(_position_probs(steps))
        )
        return self._log_probs_with_end(self.project(steps.state), jnp.arange(self.count), shares)

    def losses(self, steps: Steps, targets: Array, smoothing: float) -> tuple[Array, Array]:
        """Return each step's cross-entropy twice, since this layer has no label smoothing."""
        shares = jnp.sum(_position_probs(steps) * (steps.source == targets[..., None]), axis=-1)
        unsmoothed = -self._log_probs_with_end(self.project(steps.state)[..., 0], targets, shares)
        return unsmoothed, unsmoothed

    def _log_probs_with_end(self, gate: Array, ids: Array, shares: Array) -> Array:
        """Return log p of each of `ids`: σ(gate) for the end marker, and (1 − σ(gate)) · share for
        any other word. `shares` has the attention weight on each word."""
        going_on = jax.nn.log_sigmoid(-gate) + jnp.log(shares + FLOOR)
        return jnp.where(ids == self.end, jax.nn.log_sigmoid(gate), going_on)


def _position_probs(steps: Steps) -> Array:
    """Return the attention weights, normalised again because local-p's sum to less than 1."""
    assert steps.attention is not None
    return steps.attention / jnp.maximum(steps.attention.sum(axis=-1, keepdims=True), 1e-9)


class ClassifierOrPointer(EncoderDecoder):
    """An encoder-decoder with a `ClassOutput` or a `PointerOutput`. Its features are `Steps`, since
    those layers also need the step's number, the attention and the source."""

    output: Any

    def start(self, tokens: Tokens, mask: Mask, capacity: int) -> tuple[Any, DecoderState]:
        """Encode the source and start the decoder. The first result also carries the source's ids,
        for a pointer to choose among."""
        source, state = super().start(tokens, mask, capacity)
        return (source, ids_of(tokens)), state

    def step(
        self, source: Any, state: DecoderState, previous: Int[Array, " batch"]
    ) -> tuple[DecoderState, Float[Array, "batch vocab"], Alignment | None]:
        """Read the `previous` word. Return the new state, the class or pointer layer's
        log-probabilities and the alignment."""
        new, alignment = self.decoder.step(source[0], state, self.target_embedder(previous))
        steps = Steps(new.output, state.step, alignment.weights if alignment else None, source[1])
        return new, self.log_probs(steps), alignment

    def decode(
        self,
        tokens: Tokens,
        memory: Memory,
        previous: Int[Array, "batch target"],
        dropout: Dropout,
        lengths: Int[Array, " batch"] | None,
    ) -> tuple[Any, Alignment | None]:
        """Decode with teacher forcing. Return a `Steps` and the alignment. The `Steps` has each
        position's decoder output, index, attention weights and source ids."""
        states, alignment = super().decode(tokens, memory, previous, dropout, lengths)
        numbers = jnp.broadcast_to(jnp.arange(previous.shape[1]), previous.shape)
        source = ids_of(tokens)[:, None].repeat(previous.shape[1], axis=1)
        return Steps(states, numbers, alignment.weights if alignment else None, source), alignment

    def dropped(self, features: Any, dropout: Dropout) -> Steps:
        """Apply dropout to the decoder outputs within `features`, which is a `Steps`."""
        return features._replace(state=dropout(features.state))

    def log_probs(self, features: Any) -> Float[Array, "batch vocab"]:
        """Return the class or pointer layer's log-probabilities for `features`, which is a
        `Steps`."""
        return self.output.log_probs(features)

    def loss(
        self, features: Any, targets: Array, mask: Bool[Array, "batch target"], smoothing: float
    ) -> tuple[Array, Array]:
        """Return the class or pointer layer's cross-entropy summed over real tokens: with label
        smoothing, and without. `features` is a `Steps`."""
        smoothed, unsmoothed = self.output.losses(features, targets, smoothing)
        return jnp.sum(smoothed * mask), jnp.sum(unsmoothed * mask)
