"""From a config to a translation model and its loss."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jaxmt.data.batches import Batch
from jaxmt.nn.dropout import Dropout
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.layers import ids_of
from jaxmt.tasks.assembly import build_model
from jaxmt.tasks.task import Task, Totals, Weights
from jaxmt.text.words import PAD, UNK


class TranslationTask(Task[EncoderDecoder]):
    @property
    def keeps_history(self) -> bool:
        return self.config.model.decoder == "transformer"

    def _build(self, rngs: nnx.Rngs) -> EncoderDecoder:
        return build_model(self.config.model, self.tokenizers, self._plugins, rngs)

    def loss(
        self, weights: Weights, batch: Batch, key: Array, carry: Any = ()
    ) -> tuple[Array, Totals]:
        model, settings = self.model(weights), self.config.model
        row_keys = jax.vmap(jax.random.fold_in, (None, 0))(key, batch.row)
        dropout = Dropout(settings.dropout, row_keys)
        targets, mask = ids_of(batch.target), ids_of(batch.source) != PAD
        real = targets != PAD
        steps = real.sum(axis=1).max()
        features, _ = model(batch.source, mask, batch.previous, dropout, steps)
        features = model.dropped(features, Dropout(settings.output_dropout, row_keys).at(2))
        smoothing = self.config.train.label_smoothing
        loss, unsmoothed = model.loss(features, targets, real, smoothing)
        if model.speller:
            spellings, unknown = batch.target[..., 1:], targets == UNK
            spelling = model.speller.loss(features, spellings, unknown, dropout.at(3))
            loss += self.config.train.spelling_weight * spelling
            unsmoothed += spelling
        return loss, Totals(unsmoothed, jnp.sum(real), jnp.sum(real[:, 0]))
