"""From a config to a neural language model and its loss, by truncated backpropagation."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike

from jaxmt.config import plugins
from jaxmt.data.streams import Stream, Window
from jaxmt.models import building
from jaxmt.models.network import Network, Totals, Weights, row_keys
from jaxmt.nn import predictors
from jaxmt.nn.dropout import Dropout
from jaxmt.nn.language_model import DecoderOnly
from jaxmt.nn.layers import Embedder, ids_of
from jaxmt.nn.plugged import PluggedPredictor
from jaxmt.nn.predictors import Dropouts
from jaxmt.nn.transformer import causal
from jaxmt.nn.transformer.sublayers import record_attention
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.weights import dotted
from jaxmt.tasks.language import checks
from jaxmt.text.tokenizers.words import PAD


class LanguageNetwork(Network):
    def _build(self, rngs: nnx.Rngs) -> DecoderOnly:
        model, (source, target) = self.config.model, self.tokenizers
        if model.embedder == "words":
            is_transformer, is_tied = model.decoder == "transformer", model.tie_embeddings != "none"
            if is_transformer and model.transformer.positions != "learned":
                embedder = building.embedder(model, len(source), model.decoder, rngs, is_tied)
            else:
                # Only fixed positions need large inputs. A tied table grows, and would saturate a
                # cell.
                scaled = is_transformer or is_tied
                embedder = Embedder(len(source), model.embed_size, scaled=scaled, rngs=rngs)
                embedder.factor = 1.0
        else:
            embedder = building.source_embedder(self.config, source, rngs)
        decoder = self._predictor(rngs)
        return DecoderOnly(embedder, decoder, building.output(model, decoder.size, target, rngs))

    def _predictor(self, rngs: nnx.Rngs) -> predictors.Predictor:
        """Without a source, the recurrent and Transformer decoders are other classes."""
        config, model, own = self.config, self.config.model, self.config.model.transformer
        embed, size, layers = model.embed_size, model.hidden_size, model.num_layers
        if model.decoder == "transformer":
            shape = building.shape(config, size, rngs)
            if own.positions == "relative":
                return causal.Relative(embed, layers, shape, memory=own.memory, rngs=rngs)
            learned = checks.context(config) if own.positions == "learned" else 0
            return causal.Windowed(embed, layers, shape, learned=learned, rngs=rngs)
        if model.decoder == "recurrent":
            return predictors.Recurrent(
                *(embed, size, layers),
                cell=building.cell(config),
                readout=functools.partial(building.readout, config, "linear", rngs),
                residual=model.residual,
                layer_norm=model.layer_norm,
                summed=model.sum_layers,
                rngs=rngs,
            )
        sizes = building.decoder_sizes(model)
        part = plugins.make(config, "model.decoder", **sizes, memory_size=0, rngs=rngs)
        return part if model.decoder == "feed_forward" else PluggedPredictor(part, size)

    def window(self, lines: Sequence[str]) -> Window:
        """Tokenised lines as a batch, each in a row that starts afresh."""
        if not lines:
            raise InputError("a batch needs a line")
        stream = Stream(map(self.tokenizers[0].array, lines), self.tokenizers[0].depth)
        spans = stream.lines()
        if (width := int(np.ptp(spans, axis=1).max())) > (checks.context(self.config) or width):
            raise InputError(f"a line has {width} tokens, which is more than the model's context")
        rows = np.arange(len(spans), dtype=np.int32)
        return Window(*stream.take(spans, 0, width), rows, np.zeros(len(rows), bool))

    def heads(self, weights: Weights, batch: Window) -> dict[str, Array]:
        """[row, head, query, key] by module. Any memory before a row's start is cut off."""
        found = record_attention(model := self.model(weights))
        rows, width = batch.target.shape
        model(model.decoder.start(rows, 0), batch.previous)
        return {name: x[..., -width:] for name, x in found.items()}

    def start(self, rows: int, room: int = 0) -> Any:
        return self.model(self.own_shapes).decoder.start(rows, room)

    def first_carry(self, rows: int = 0) -> Any:
        # An update reuses each array's memory, so none may stand in two places.
        return jax.tree.map(jnp.copy, self.start(rows or self.config.train.batch_size))

    def loss(
        self, weights: Weights, batch: Window, key: Array, carry: Any = ()
    ) -> tuple[Array, Totals]:
        settings = self.config.model
        by_row, by_word, by_weight = jax.random.split(key, 3)
        keys = row_keys(by_row, batch.row)

        def dropout(site: int, rate: float) -> Dropout:
            return Dropout(rate, keys, settings.variational).at(site)

        model, real = self.model(self._disturbed(weights, by_weight)), batch.target != PAD
        x = model.embedder(batch.previous)
        if rate := settings.embedding_dropout:
            kept = _kept(by_word, rate, (len(self.tokenizers[0]), 1))[ids_of(batch.previous)]
            # With no word and no state, each layer norm would get zeros and magnify the gradient.
            x *= kept.at[:, 0].set(jnp.where(batch.goes_on[:, None], kept[:, 0], 1))
        x = dropout(0, settings.input_dropout or settings.dropout)(x)
        state = jax.tree.map(lambda rows: _only(batch.goes_on, rows[batch.row]), carry)
        dropouts = Dropouts(dropout(1, settings.dropout), dropout(2, settings.state_dropout))
        state, features = model.decoder(state, x, dropouts)
        terms = self._terms(real, features=features * real[..., None], model=model, batch=batch)
        features = dropout(3, settings.output_dropout)(features)
        smoothing = self.config.train.label_smoothing
        loss, unsmoothed = model.loss(features, batch.target, real, smoothing)

        def placed(old: Array, new: Array) -> Array:
            return jnp.zeros_like(old).at[batch.row].add(_only(real[:, 0], new))

        totals = unsmoothed, real.sum(), real[:, 0].sum(), jax.tree.map(placed, carry, state), terms
        return loss + sum(terms.values()), Totals(*totals)

    def _disturbed(self, weights: Weights, key: Array) -> Weights:
        """With DropConnect on the recurrent matrices (Merity et al. 2018), and Gaussian noise on
        the decoder's (Pascanu et al. 2014). All rows of an update share them."""
        settings, rngs = self.config.model, nnx.Rngs(key)

        def disturb(path: Any, x: Array) -> Array:
            name = dotted(path)
            if settings.weight_noise and name.endswith("kernel"):
                x += settings.weight_noise * rngs.normal(x.shape)
            if settings.weight_dropout and ".recurrent" in name:
                x *= _kept(rngs(), settings.weight_dropout, x.shape)
            return x

        return weights | {"decoder": jax.tree.map_with_path(disturb, weights.get("decoder", {}))}


def _kept(key: Array, rate: float, shape: tuple[int, ...]) -> Array:
    return jax.random.bernoulli(key, 1 - rate, shape) / (1 - rate)


def _only(rows: ArrayLike, x: Array) -> Array:
    """Zeros in the other rows."""
    return jnp.where(jnp.expand_dims(rows, range(1, x.ndim)), x, 0)
