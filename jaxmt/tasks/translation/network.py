"""From a config to a translation model and its loss."""

from typing import Any

from flax import nnx
from jaxtyping import Array

from jaxmt.data.batches import Batch
from jaxmt.models import architecture, building
from jaxmt.models.network import Network, Totals, Weights, row_keys
from jaxmt.nn.dropout import Dropout
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.layers import ids_of
from jaxmt.nn.outputs.softmax import Output
from jaxmt.tasks.translation import assembly
from jaxmt.text.tokenizers.words import PAD, UNK


class TranslationNetwork(Network):
    @property
    def keeps_history(self) -> bool:
        return self.config.model.decoder == "transformer"

    def _build(self, rngs: nnx.Rngs) -> EncoderDecoder:
        """The parts draw their weights in turn, so their order is part of a seed's result."""
        model, attention = self.config.model, assembly.attention(self.config, rngs)
        source, encoder = self._source_embedder(rngs), self._encoder(rngs)
        count, is_tied = len(self.tokenizers[1]), architecture.ties_output(model)
        target = building.embedder(model, count, model.decoder, rngs, is_tied)
        decoder = assembly.decoder(self.config, attention, rngs)
        return self._with_output((source, encoder, target, decoder), rngs)

    def _source_embedder(self, rngs: nnx.Rngs) -> Any:
        is_shared = architecture.shares_inputs(self.config.model.tie_embeddings)
        return (
            None if is_shared else building.source_embedder(self.config, self.tokenizers[0], rngs)
        )

    def _encoder(self, rngs: nnx.Rngs) -> Any:
        return building.encoder(self.config, rngs)

    def _with_output(self, parts: tuple, rngs: nnx.Rngs) -> EncoderDecoder:
        size, target = parts[-1].size, self.tokenizers[1]
        output = building.output(self.config.model, size, target, rngs)
        if self.config.model.pretrained and isinstance(output, Output):
            output.lacks_padding = True
        parts += output, assembly.speller(self.config, target, size, rngs)
        return EncoderDecoder(*parts)

    def loss(
        self, weights: Weights, batch: Batch, key: Array, carry: Any = ()
    ) -> tuple[Array, Totals]:
        model, settings = self.model(weights), self.config.model
        keys = row_keys(key, batch.row)
        dropout = Dropout(settings.dropout, keys)
        targets, mask = ids_of(batch.target), ids_of(batch.source) != PAD
        real = targets != PAD
        steps = real.sum(axis=1).max()
        features, alignment = model(batch.source, mask, batch.previous, dropout, steps)
        offered = {"features": getattr(features, "state", features)}
        offered |= {"attention": alignment.weights} if alignment else {}
        offered = {name: x * real[..., None] for name, x in offered.items()}
        terms = self._terms(real, **offered, source_mask=mask, model=model, batch=batch)
        features = model.dropped(features, Dropout(settings.output_dropout, keys).at(2))
        smoothing = self.config.train.label_smoothing
        loss, unsmoothed = model.loss(features, targets, real, smoothing)
        if model.speller:
            spellings, unknown = batch.target[..., 1:], targets == UNK
            spelling = model.speller.loss(features, spellings, unknown, dropout.at(3))
            loss += self.config.train.spelling_weight * spelling
            unsmoothed += spelling
        return loss + sum(terms.values()), Totals(
            unsmoothed, real.sum(), real[:, 0].sum(), (), terms
        )
