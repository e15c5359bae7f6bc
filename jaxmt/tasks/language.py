"""From a config to a neural language model and its loss, by truncated backpropagation."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike

from jaxmt.data.streams import Window
from jaxmt.nn.dropout import Dropout
from jaxmt.nn.language_model import DecoderOnly
from jaxmt.nn.layers import ids_of
from jaxmt.nn.predictors import Dropouts
from jaxmt.tasks.assembly import build_language_model
from jaxmt.tasks.task import Task, Totals, Weights
from jaxmt.text.words import PAD


class LanguageTask(Task[DecoderOnly]):
    def _build(self, rngs: nnx.Rngs) -> DecoderOnly:
        return build_language_model(self.config, self.tokenizers, self._plugins, rngs)

    def start(self, rows: int, room: int = 0) -> Any:
        return self.model(self.weight_shapes).decoder.start(rows, room)

    def first_carry(self) -> Any:
        # An update reuses each array's memory, so none may stand in two places.
        return jax.tree.map(jnp.copy, self.start(self.config.train.batch_size))

    def loss(
        self, weights: Weights, batch: Window, key: Array, carry: Any = ()
    ) -> tuple[Array, Totals]:
        settings = self.config.model
        by_row, by_word, by_weight = jax.random.split(key, 3)
        row_keys = jax.vmap(jax.random.fold_in, (None, 0))(by_row, batch.row)

        def dropout(site: int, rate: float) -> Dropout:
            return Dropout(rate, row_keys, settings.variational).at(site)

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
        features = dropout(3, settings.output_dropout)(features)
        loss, plain = model.loss(features, batch.target, real, self.config.train.label_smoothing)

        def placed(old: Array, new: Array) -> Array:
            return jnp.zeros_like(old).at[batch.row].add(_only(real[:, 0], new))

        return loss, Totals(plain, real.sum(), real[:, 0].sum(), jax.tree.map(placed, carry, state))

    def _disturbed(self, weights: Weights, key: Array) -> Weights:
        """With DropConnect on the recurrent matrices (Merity et al. 2018), and Gaussian noise on
        the decoder's (Pascanu et al. 2014). All rows of an update share them."""
        settings, rngs = self.config.model, nnx.Rngs(key)

        def disturb(path: Any, x: Array) -> Array:
            name = jax.tree_util.keystr(path, simple=True, separator=".")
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
