"""The parts joined: embedder → encoder → decoder → output layer."""

from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.attention import Alignment, Source
from jaxmt.nn.decoders import DecoderState, RecurrentDecoder
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.encoders import RecurrentEncoder
from jaxmt.nn.outputs import Softmax


class EncoderDecoder(nnx.Module):
    def __init__(
        self,
        source_embedder: nnx.Embed,
        encoder: RecurrentEncoder,
        target_embedder: nnx.Embed,
        decoder: RecurrentDecoder,
        output: Softmax,
    ) -> None:
        self.source_embedder = source_embedder
        self.encoder = encoder
        self.target_embedder = target_embedder
        self.decoder = decoder
        self.output = output

    def start(
        self,
        tokens: Int[Array, "batch source"],
        mask: Bool[Array, "batch source"],
        dropout: Dropout = NO_DROPOUT,
    ) -> tuple[Source | None, DecoderState]:
        return self.decoder.start(self.encoder(self.source_embedder(tokens), mask, dropout))

    def step(
        self, source: Source | None, state: DecoderState, previous: Int[Array, " batch"]
    ) -> tuple[DecoderState, Float[Array, "batch vocab"], Alignment | None]:
        state, alignment = self.decoder.step(source, state, self.target_embedder(previous))
        return state, self.output.log_probs(state.output), alignment

    def __call__(
        self,
        tokens: Int[Array, "batch source"],
        mask: Bool[Array, "batch source"],
        previous: Int[Array, "batch target"],
        dropout: Dropout = NO_DROPOUT,
        steps: Int[Array, ""] | None = None,
    ) -> tuple[Float[Array, "batch target size"], Alignment | None]:
        """Teacher forcing: the output layer's features, and the alignment, at every step, or at
        the first `steps` if the rest is padding."""
        source, state = self.start(tokens, mask, dropout.at(0))
        embedded = self.target_embedder(previous)
        return self.decoder.unroll(source, state, embedded, dropout.at(1), steps)
