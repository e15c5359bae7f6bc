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
from jaxmt.models.network import Network, Weights
from jaxmt.models.passes import Pass, row_keys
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
from jaxmt.tasks.traits import context_length


class LanguageNetwork(Network):
    """A decoder without an encoder, trained to predict each token from those before it.

    Each row of a batch continues its text from the previous update, whose last state it is handed.
    """

    def _build(self, rngs: nnx.Rngs) -> DecoderOnly:
        """Return a newly initialised model: an embedder, a decoder and an output layer."""
        embedder, decoder = self._embedder(rngs), self._decoder(rngs)
        output = building.output_layer(self.config.model, decoder.size, self.tokenizers[1], rngs)
        return DecoderOnly(embedder, decoder, output)

    def _embedder(self, rngs: nnx.Rngs) -> Any:
        """Return the part that turns each token that the model reads into a vector."""
        model, tokenizer = self.config.model, self.tokenizers[0]
        if model.embedder != "words":
            return building.source_embedder(self.config, tokenizer, rngs)
        is_transformer, is_tied = model.decoder == "transformer", model.tie_embeddings != "none"
        if is_transformer and model.transformer.positions != "learned":
            return building.word_embedder(model, len(tokenizer), model.decoder, rngs, is_tied)
        # Embeddings are not multiplied by √size here: only fixed position encodings need that, and
        # a tied table, which grows in training, would then saturate a recurrent cell.
        is_scaled = is_transformer or is_tied
        embedder = Embedder(len(tokenizer), model.embed_size, scaled=is_scaled, rngs=rngs)
        embedder.factor = 1.0
        return embedder

    def _decoder(self, rngs: nnx.Rngs) -> predictors.Predictor:
        """Return the part that model.decoder names. The recurrent and Transformer decoders are not
        the classes that translation uses, since they have no source to attend to."""
        config, model, transformer = self.config, self.config.model, self.config.model.transformer
        embed_size, size, layers = model.embed_size, model.hidden_size, model.num_layers
        if model.decoder == "transformer":
            shape = building.transformer_shape(config, size, rngs)
            if transformer.positions == "relative":
                memory = transformer.memory
                return causal.Relative(embed_size, layers, shape, memory=memory, rngs=rngs)
            learned = context_length(config) if transformer.positions == "learned" else 0
            return causal.Windowed(embed_size, layers, shape, learned=learned, rngs=rngs)
        if model.decoder == "recurrent":
            return predictors.Recurrent(
                embed_size,
                size,
                layers,
                cell=building.cell_maker(config),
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
        """Return tokenised lines as a batch with one row for each line, and no context before it.
        Refuse a line that is longer than the model's context."""
        if not lines:
            raise InputError("a batch needs at least one line")
        stream = Stream(map(self.tokenizers[0].array, lines), self.tokenizers[0].depth)
        spans, context = stream.lines(), context_length(self.config)
        width = int(np.ptp(spans, axis=1).max())
        if 0 < context < width:
            raise InputError(
                f"a line has {width} tokens, which is more than the model's context of {context}; "
                "give shorter lines"
            )
        rows = np.arange(len(spans), dtype=np.int32)
        return Window(*stream.take(spans, 0, width), rows, np.zeros(len(rows), bool))

    def heads(self, weights: Weights, batch: Window) -> dict[str, Array]:
        """Return each attention layer's weights as [row, head, query, key], by its dotted name.

        Attention to Transformer-XL's memory of earlier windows is left out.
        """
        model = self.model(weights)
        recorded = record_attention(model)
        rows, width = batch.target.shape
        model(model.decoder.start(rows, 0), batch.previous)
        return {name: attention[..., -width:] for name, attention in recorded.items()}

    def start(self, rows: int) -> Any:
        """Return the decoder's state before any token, for so many `rows` and without a cache."""
        return self.model(self.module_shapes).decoder.start(rows, 0)

    def first_state(self, rows: int) -> Any:
        """Return the decoder's state before the first update, for a batch of so many `rows`."""
        # An update overwrites its input arrays, so no two leaves of the state may share one.
        return jax.tree.map(jnp.copy, self.start(rows))

    def _run(self, model: Any, batch: Window, key: Array | None, carry: Any) -> Pass:
        """Run the model over a window of text.

        `carry` is the decoder state that the previous update left for every row of the whole batch.
        A row that does not go on from its previous window starts from zeros instead. `key` decides
        all dropout and weight noise.
        """
        settings, is_token, keys = self.config.model, batch.target_mask, None
        inputs = model.embedder(batch.previous)
        if key is not None:
            row_key, word_key, weight_key = jax.random.split(key, 3)
            keys, inputs = row_keys(row_key, batch), self._drop_words(inputs, batch, word_key)
            self._add_weight_noise(model.decoder, weight_key)

        def dropout(site: int, rate: float) -> Dropout:
            return Dropout(rate, keys, settings.variational).at(site)

        def in_whole_batch(old: Array, new: Array) -> Array:
            """Return the whole batch's state: `new` in the rows of `batch`, and zeros elsewhere."""
            return jnp.zeros_like(old).at[batch.row].add(_zero_unless(is_token[:, 0], new))

        inputs = dropout(0, settings.input_dropout or settings.dropout)(inputs)
        state = jax.tree.map(lambda rows: _zero_unless(batch.goes_on, rows[batch.row]), carry)
        dropouts = Dropouts(dropout(1, settings.dropout), dropout(2, settings.state_dropout))
        padding = {"mask": is_token} if settings.decoder == "transformer" else {}
        state, features = model.decoder(state, inputs, dropouts, **padding)
        output_input = dropout(3, settings.output_dropout)(features)
        return Pass(model, features, output_input, carry=jax.tree.map(in_whole_batch, carry, state))

    def _drop_words(self, inputs: Array, batch: Window, key: Array) -> Array:
        """Return the embedded `inputs` with model.embedding_dropout, which drops whole words from
        the table. All rows lose the same words."""
        if not (rate := self.config.model.embedding_dropout):
            return inputs
        kept = _dropout_mask(key, rate, (len(self.tokenizers[0]), 1))[ids_of(batch.previous)]
        # With no word and no state, each layer norm would get zeros and magnify the gradient.
        return inputs * kept.at[:, 0].set(jnp.where(batch.goes_on[:, None], kept[:, 0], 1))

    def _add_weight_noise(self, decoder: nnx.Module, key: Array) -> None:
        """Apply DropConnect to the decoder's recurrent matrices (Merity et al. 2018), and Gaussian
        noise to all its matrices (Pascanu et al. 2014). All rows share the noise."""
        settings, rngs = self.config.model, nnx.Rngs(key)

        def add_noise(path: Any, weight: Array) -> Array:
            name = dotted(path)
            if settings.weight_noise and name.endswith("kernel"):
                weight += settings.weight_noise * rngs.normal(weight.shape)
            if settings.weight_dropout and ".recurrent" in name:
                weight *= _dropout_mask(rngs(), settings.weight_dropout, weight.shape)
            return weight

        if settings.weight_noise or settings.weight_dropout:
            weights = nnx.to_pure_dict(nnx.state(decoder))
            nnx.update(decoder, jax.tree.map_with_path(add_noise, weights))


def _dropout_mask(key: Array, rate: float, shape: tuple[int, ...]) -> Array:
    """Return random factors with a mean of 1, of which a share of about `rate` are zero."""
    return jax.random.bernoulli(key, 1 - rate, shape) / (1 - rate)


def _zero_unless(keep_row: ArrayLike, values: Array) -> Array:
    """Return `values` with zeros in every row for which `keep_row` is False."""
    return jnp.where(jnp.expand_dims(keep_row, range(1, values.ndim)), values, 0)
