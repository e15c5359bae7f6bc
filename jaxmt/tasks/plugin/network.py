"""A user's model and loss, as a network."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jaxmt.config import plugins
from jaxmt.config.schema import Config
from jaxmt.data.batches import Batch
from jaxmt.models import architecture, building
from jaxmt.models.network import Network, Totals, Weights, row_keys
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.layers import expect, ids_of
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import Tokenizers
from jaxmt.text.tokenizers.words import EOS, PAD


class PluginNetwork(Network):
    def __init__(self, config: Config, tokenizers: Tokenizers) -> None:
        """`predict` is tried now, so that a mistake in it costs no training."""
        plugins.check(config, ["task"])
        super().__init__(config, tokenizers)
        batch = self.batch(["a"], ["a"])
        ids = jax.eval_shape(lambda w: self.predict(self.model(w), batch), self.weight_shapes)
        if ids.ndim != 2 or ids.dtype.kind not in "iu":
            found = f"{ids.dtype}{list(ids.shape)}"
            raise InputError(
                f"a task's predict must give [batch, length] whole numbers, not {found}"
            )

    def batch(self, sources: Sequence[str], targets: Sequence[str]) -> Batch:
        source, target = _sides(batch := super().batch(sources, targets))
        return batch._replace(source=source, target=target)

    def _build(self, rngs: nnx.Rngs) -> Any:
        config, (source, target) = self.config, self.tokenizers
        parts = building.source_embedder(config, source, rngs), building.encoder(config, rngs)
        return self.own.build(*parts, architecture.memory_size(config.model), len(target), rngs)

    def _start_output(self, model: Any, target_counts: Array) -> None:
        """The user's model keeps the weights that it drew."""

    @property
    def own(self) -> Any:
        return plugins.make(self.config, "task")

    def row_losses(self, model: Any, batch: Batch, dropout: Dropout = NO_DROPOUT) -> Array:
        source, target = _sides(batch)
        losses = self.own.loss(model, source, ids_of(source) != PAD, target, dropout)
        expect(losses, "a task's loss", batch=len(target))
        return jnp.where(target[:, 0] != PAD, losses, 0)

    def predict(self, model: Any, batch: Batch) -> Array:
        return self.own.predict(model, batch.source, ids_of(batch.source) != PAD, NO_DROPOUT)

    def loss(
        self, weights: Weights, batch: Batch, key: Array, carry: Any = ()
    ) -> tuple[Array, Totals]:
        model, (source, target) = self.model(weights), _sides(batch)
        dropout = Dropout(self.config.model.dropout, row_keys(key, batch.row))
        loss, real = self.row_losses(model, batch, dropout).sum(), target != PAD
        terms = self._terms(real, model=model, batch=batch, source_mask=ids_of(source) != PAD)
        return loss + sum(terms.values()), Totals(loss, real.sum(), real[:, 0].sum(), (), terms)


def _sides(batch: Batch) -> tuple[Array, Array]:
    """Of one width, and with no end marker."""
    sides = batch.source, jnp.where(batch.target == EOS, PAD, batch.target)
    width = max(x.shape[1] for x in sides)
    source, target = (
        jnp.pad(x, [(0, 0), (0, width - x.shape[1]), (0, 0)][: x.ndim]) for x in sides
    )
    return source, target
