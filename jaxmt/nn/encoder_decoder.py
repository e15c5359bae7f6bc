"""A whole translation model: embedder → encoder → decoder → output layer."""

from typing import Any

from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.attention.attention import Alignment
from jaxmt.nn.characters import SpellingEmbedder
from jaxmt.nn.decoders import Decoder, DecoderState, Features
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.encoders import Encoder, Mask, Memory, Summary
from jaxmt.nn.layers import Embedder, ids_of
from jaxmt.nn.outputs.groups import Grouper
from jaxmt.nn.outputs.hierarchical import HierarchicalSoftmax
from jaxmt.nn.outputs.softmax import Output
from jaxmt.nn.outputs.speller import Speller
from jaxmt.nn.speech_and_images import PatchEmbedder

Tokens = Int[Array, "batch source *spelling"]


class EncoderDecoder(nnx.Module):
    """A model of a target given a source. Without a source embedder, the target's serves both
    languages."""

    def __init__(
        self,
        source_embedder: Embedder | SpellingEmbedder | PatchEmbedder | None,
        encoder: Encoder,
        target_embedder: Embedder,
        decoder: Decoder,
        output: Output | HierarchicalSoftmax,
        speller: Speller | None = None,
    ) -> None:
        """With no `source_embedder`, the target's embeds the source too. A `speller` writes unknown
        target words character by character."""
        self.source_embedder = source_embedder
        self.encoder = encoder
        self.target_embedder = target_embedder
        self.decoder = decoder
        self.output = output
        self.speller = speller

    def encode(self, tokens: Tokens, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        """Embed and encode a batch of sources. `mask` is False at padding."""
        embedder = self.source_embedder or self.target_embedder
        return self.encoder(embedder(tokens if embedder.spells else ids_of(tokens)), mask, dropout)

    def summary(self, tokens: Tokens, mask: Mask) -> Summary:
        """Return each source as one vector."""
        return self.encode(tokens, mask).summary

    def start(self, tokens: Tokens, mask: Mask, capacity: int) -> tuple[Any, DecoderState]:
        """Encode the source. Return the `source` that every `step` reads, and the decoder's first
        state, with space for `capacity` steps."""
        return self.decoder.start(self.encode(tokens, mask), capacity)

    def step(
        self, source: Any, state: DecoderState, previous: Int[Array, " batch"]
    ) -> tuple[DecoderState, Float[Array, "batch vocab"], Alignment | None]:
        """Read the `previous` word. Return the new state, the next word's log-probabilities and the
        alignment."""
        state, alignment = self.decoder.step(source, state, self.target_embedder(previous))
        return state, self.log_probs(state.output), alignment

    def __call__(
        self,
        tokens: Tokens,
        mask: Mask,
        previous: Int[Array, "batch target"],
        dropout: Dropout = NO_DROPOUT,
        lengths: Int[Array, " batch"] | None = None,
    ) -> tuple[Features, Alignment | None]:
        """Decode with teacher forcing, and return the output layer's input and the alignment at
        each target position.

        `tokens` and `mask` are the source, and `previous` has the target word before each position.
        A row's positions from its entry in `lengths` on are padding, and may be skipped.
        """
        memory = self.encode(tokens, mask, dropout.at(0))
        return self.decode(tokens, memory, previous, dropout.at(1), lengths)

    def decode(
        self,
        tokens: Tokens,
        memory: Memory,
        previous: Int[Array, "batch target"],
        dropout: Dropout,
        lengths: Int[Array, " batch"] | None,
    ) -> tuple[Features, Alignment | None]:
        """Return what calling the model does, given the `memory` of the source `tokens`."""
        return self.decoder.unroll(memory, self.target_embedder(previous), dropout, lengths)

    def dropped(self, features: Features, dropout: Dropout) -> Any:
        """Apply dropout to the decoder's outputs, before the output layer reads them."""
        return dropout(features)

    def log_probs(self, features: Float[Array, "... size"]) -> Float[Array, "... vocab"]:
        """Return the log-probabilities of all target words, for each of the decoder's outputs."""
        table = self.target_embedder.embedding[...]
        return self.output.log_probs(features[..., : self.decoder.size], table)

    def grouper(self) -> Grouper:
        """Return a function from decoder outputs to next-word log-probabilities as `Groups`, which
        let beam search score only the promising parts of the vocabulary."""
        size = self.decoder.size
        grouper = self.output.grouper(size, self.target_embedder.embedding[...])
        return lambda features: grouper(features[:, :size])

    def loss(
        self,
        features: Features,
        targets: Int[Array, "batch target"],
        mask: Bool[Array, "batch target"],
        smoothing: float,
    ) -> tuple[Array, Array]:
        """Return the cross-entropy summed over real tokens: with label smoothing, and without."""
        table = self.target_embedder.embedding[...]
        return self.output.loss(features[..., : self.decoder.size], targets, mask, smoothing, table)
