"""From a config to a translation model, as pure functions of its weights."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike
from ml_collections import ConfigDict

from jaxmt import devices
from jaxmt.data.batches import Batch
from jaxmt.nn.attention import Attention
from jaxmt.nn.decoders import RecurrentDecoder
from jaxmt.nn.dropout import Dropout
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.encoders import RecurrentEncoder
from jaxmt.nn.layers import embedding
from jaxmt.nn.outputs import Softmax
from jaxmt.nn.scores import SCORES
from jaxmt.nn.windows import WINDOWS
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.text.words import PAD

Weights = dict[str, Any]


class Totals(NamedTuple):
    """Sums over a batch, which can be summed again over devices or steps."""

    negative_log_prob: Array
    tokens: Array
    sentences: Array


def build_model(
    model: ConfigDict, source_words: int, target_words: int, rngs: nnx.Rngs
) -> EncoderDecoder:
    embed, size, layers = model.embed_size, model.hidden_size, model.num_layers
    attention = None
    if model.attention.window != "none":
        options = {**model.attention, "size": size, "rngs": rngs}
        attention = Attention(
            _construct(SCORES[model.attention.score], options),
            _construct(WINDOWS[model.attention.window], options),
        )
    directions = {"bidirectional": model.bidirectional, "reverse": model.reverse_source}
    return EncoderDecoder(
        embedding(source_words, embed, rngs=rngs),
        RecurrentEncoder(embed, size, layers, **directions, rngs=rngs),
        embedding(target_words, embed, rngs=rngs),
        RecurrentDecoder(
            embed, size, layers, attention=attention, input_feeding=model.input_feeding, rngs=rngs
        ),
        Softmax(size, target_words, rngs=rngs),
    )


def _construct(part: Callable[..., Any], options: dict[str, Any]) -> Any:
    """A part takes only the options that its constructor names."""
    named = inspect.signature(part.__init__).parameters
    return part(**{name: value for name, value in options.items() if name in named})


class TranslationTask:
    def __init__(self, config: ConfigDict, tokenizers: Tokenizers) -> None:
        self.config = config
        self.tokenizers = tokenizers
        self._graph, state = nnx.split(nnx.eval_shape(lambda: self._build(nnx.Rngs(0))))
        self.weight_shapes: Weights = nnx.to_pure_dict(state)

    def _build(self, rngs: nnx.Rngs) -> EncoderDecoder:
        return build_model(
            self.config.model, len(self.tokenizers[0]), len(self.tokenizers[1]), rngs
        )

    def model(self, weights: Weights) -> EncoderDecoder:
        return nnx.merge(self._graph, weights)

    def initial_weights(self, key: Array, target_counts: ArrayLike) -> Weights:
        """Each part's own initialisation or, as in the paper, one uniform range for all."""

        def initialise(key: Array, target_counts: Array) -> Weights:
            rngs = nnx.Rngs(key)
            if self.config.model.init == "glorot":
                model = self._build(rngs)
                model.output.start_from_unigram(target_counts)
                return nnx.to_pure_dict(nnx.state(model))
            limit = self.config.model.init_range
            return jax.tree.map(
                lambda like: rngs.uniform(like.shape, like.dtype, -limit, limit), self.weight_shapes
            )

        return devices.jit(initialise)(key, target_counts)

    def loss(self, weights: Weights, batch: Batch, key: Array) -> tuple[Array, Totals]:
        """The summed training loss. Each row's dropout follows from `key` and its number."""
        model = self.model(weights)
        row_keys = jax.vmap(jax.random.fold_in, (None, 0))(key, batch.row)
        dropout = Dropout(self.config.model.dropout, row_keys)
        real = batch.target != PAD
        steps = real.sum(axis=1).max()
        features, _ = model(batch.source, batch.source != PAD, batch.previous, dropout, steps)
        smoothing = self.config.train.label_smoothing
        loss, unsmoothed = model.output.loss(features, batch.target, real, smoothing)
        return loss, Totals(unsmoothed, jnp.sum(real), jnp.sum(real[:, 0]))
