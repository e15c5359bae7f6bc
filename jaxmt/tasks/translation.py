"""From a config to a translation model, as pure functions of its weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike
from ml_collections import ConfigDict

from jaxmt import devices
from jaxmt.config.plugins import load_parts
from jaxmt.data.batches import Batch
from jaxmt.nn.dropout import Dropout
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.layers import ids_of
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.tasks.assembly import build_model
from jaxmt.text.words import PAD, UNK

Weights = dict[str, Any]


class Totals(NamedTuple):
    """Sums over a batch, which can be summed again over devices or steps."""

    negative_log_prob: Array
    tokens: Array
    sentences: Array


class TranslationTask:
    def __init__(self, config: ConfigDict, tokenizers: Tokenizers) -> None:
        self.config = config
        self.tokenizers = tokenizers
        self.keeps_history = config.model.decoder == "transformer"
        self._plugins = load_parts(config)
        self._graph, state = nnx.split(nnx.eval_shape(lambda: self._build(nnx.Rngs(0))))
        self.weight_shapes: Weights = nnx.to_pure_dict(state)

    def _build(self, rngs: nnx.Rngs) -> EncoderDecoder:
        return build_model(self.config.model, self.tokenizers, self._plugins, rngs)

    def model(self, weights: Weights) -> EncoderDecoder:
        return nnx.merge(self._graph, weights)

    def initial_weights(self, key: Array, target_counts: ArrayLike) -> Weights:
        """Each part's own initialisation or, as in the papers, one rule for all."""
        rule, limit = self.config.model.init, self.config.model.init_range

        def initialise(key: Array, target_counts: Array) -> Weights:
            rngs = nnx.Rngs(key)
            if rule == "glorot":
                model = self._build(rngs)
                model.output.start_from_unigram(target_counts)
                return nnx.to_pure_dict(nnx.state(model))

            def draw(path: Any, like: Any) -> Array:
                *_, module, name = (str(part.key) for part in path)
                if module == "norm":
                    return jnp.full(like.shape, float(name == "scale"))
                if rule == "uniform":
                    return rngs.uniform(like.shape, like.dtype, -limit, limit)
                if name == "bias":
                    return jnp.zeros(like.shape)
                if module.startswith("recurrent"):
                    size, gates = like.shape[0], like.shape[1] // like.shape[0]
                    return jnp.hstack(list(rngs.orthogonal(size, (gates,))))
                return limit * rngs.normal(like.shape)

            return jax.tree.map_with_path(draw, self.weight_shapes)

        return devices.jit(initialise)(key, target_counts)

    def loss(self, weights: Weights, batch: Batch, key: Array) -> tuple[Array, Totals]:
        """The summed training loss. Each row's dropout follows from `key` and its number."""
        model, settings = self.model(weights), self.config.model
        row_keys = jax.vmap(jax.random.fold_in, (None, 0))(key, batch.row)
        dropout = Dropout(settings.dropout, row_keys)
        targets, mask = ids_of(batch.target), ids_of(batch.source) != PAD
        real = targets != PAD
        steps = real.sum(axis=1).max()
        features, _ = model(batch.source, mask, batch.previous, dropout, steps)
        features = Dropout(settings.output_dropout, row_keys).at(2)(features)
        smoothing = self.config.train.label_smoothing
        loss, unsmoothed = model.loss(features, targets, real, smoothing)
        if model.speller:
            spellings, unknown = batch.target[..., 1:], targets == UNK
            spelling = model.speller.loss(features, spellings, unknown, dropout.at(3))
            loss += self.config.train.spelling_weight * spelling
            unsmoothed += spelling
        return loss, Totals(unsmoothed, jnp.sum(real), jnp.sum(real[:, 0]))
