"""A whole language model: embedder → decoder → output layer."""

from typing import Any

import jax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.characters import SpellingEmbedder
from jaxmt.nn.decoders import Features
from jaxmt.nn.layers import Embedder
from jaxmt.nn.outputs.hierarchical import HierarchicalSoftmax
from jaxmt.nn.outputs.softmax import Output, Table, chunks
from jaxmt.nn.predictors import NO_DROPOUTS, Predictor

Tokens = Int[Array, "batch position *spelling"]


class DecoderOnly(nnx.Module):
    """A model of the next word. Calling it reads a window of words, and returns the new state and
    the output layer's features."""

    def __init__(
        self,
        embedder: Embedder | SpellingEmbedder,
        decoder: Predictor,
        output: Output | HierarchicalSoftmax,
    ) -> None:
        self.embedder, self.decoder, self.output = embedder, decoder, output

    def __call__(self, state: Any, previous: Tokens) -> tuple[Any, Features]:
        """Read a window of words without dropout. Return the decoder's new state, and its output
        after each word."""
        return self.decoder(state, self.embedder(previous), NO_DROPOUTS)

    def log_probs(self, features: Float[Array, "... size"]) -> Float[Array, "... vocab"]:
        """Return the log-probabilities of all next words, for each of the decoder's outputs."""
        return self.output.log_probs(features, self._table())

    def word_log_probs(
        self, features: Features, words: Int[Array, "batch position"]
    ) -> Float[Array, "batch position"]:
        """Return the log-probability of each of `words`, given the decoder's output at its
        position. It works in chunks, so that the logits of the whole window are never in memory."""

        def one(pair: tuple[Array, Array]) -> Array:
            return self.log_probs(pair[0])[pair[1]]

        pairs = features.reshape(words.size, -1), words.ravel()
        return jax.lax.map(one, pairs, batch_size=chunks()[0]).reshape(words.shape)

    def loss(
        self,
        features: Features,
        targets: Int[Array, "batch position"],
        mask: Bool[Array, "batch position"],
        smoothing: float,
    ) -> tuple[Array, Array]:
        """Return the cross-entropy summed over real tokens: with label smoothing, and without."""
        return self.output.loss(features, targets, mask, smoothing, self._table())

    def _table(self) -> Table:
        """Return the embedding matrix for a tied output layer, or None if words are embedded from
        their characters."""
        return self.embedder.embedding[...] if isinstance(self.embedder, Embedder) else None
