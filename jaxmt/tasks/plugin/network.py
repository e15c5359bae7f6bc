"""The model and the loss of a user's `PluginTask`, as a network that jaxmt can train."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike

from jaxmt.config import plugins
from jaxmt.config.schema import Config
from jaxmt.data.batches import Batch
from jaxmt.models import architecture, building
from jaxmt.models.network import Network, Totals, Weights
from jaxmt.models.passes import row_keys
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.layers import expect, ids_of
from jaxmt.nn.transformer.plugged import collect_losses
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks.plugin_base import PluginTask
from jaxmt.text.tokenizers.words import EOS, PAD


class PluginNetwork(Network):
    """Calls the user's `build`, `loss` and `predict`, and checks the shapes of what they return.

    `predict` is traced when the network is made, so that a mistake in it costs no training.
    """

    def __init__(self, config: Config, tokenizers: Tokenizers) -> None:
        plugins.check(config, ["task"])
        super().__init__(config, tokenizers)
        batch = self.batch(["a"], ["a"])
        ids = jax.eval_shape(
            lambda weights: self.predict(self.model(weights), batch), self.weight_shapes
        )
        if ids.ndim != 2 or ids.dtype.kind not in "iu":
            raise InputError(
                "a task's predict must give [batch, length] whole numbers, not "
                f"{ids.dtype}{list(ids.shape)}"
            )

    @property
    def _user_task(self) -> PluginTask:
        """An instance of the user's `PluginTask` subclass, which the setting `task` names."""
        return plugins.make(self.config, "task")

    def batch(
        self, sources: Sequence[str], targets: Sequence[str], tokenizers: Tokenizers | None = None
    ) -> Batch:
        """Return tokenised pairs as the user's methods are given them, padded to one width."""
        batch = super().batch(sources, targets, tokenizers)
        source, target = _padded_to_one_width(batch)
        return batch._replace(source=source, target=target)

    def _build(self, rngs: nnx.Rngs) -> Any:
        """Build the embedder and the encoder that the settings choose, and return the model that
        the user's `build` makes from them."""
        config, (source, target) = self.config, self.tokenizers
        embedder = building.source_embedder(config, source, rngs)
        encoder = building.encoder(config, rngs)
        size = architecture.memory_size(config.model)
        return self._user_task.build(embedder, encoder, size, len(target), rngs)

    def _start_output(self, model: Any, target_counts: Array) -> None:
        """Do nothing. Other networks initialise their output layer from the target words' counts
        here, but a user's model keeps its own initial weights."""

    def row_losses(self, model: Any, batch: Batch, dropout: Dropout = NO_DROPOUT) -> Array:
        """Return the user's loss for each row of the batch, and 0 for a row of padding."""
        source, target = _padded_to_one_width(batch)
        losses = self._user_task.loss(model, source, ids_of(source) != PAD, target, dropout)
        expect(losses, "a task's loss", batch=len(target))
        return jnp.where(target[:, 0] != PAD, losses, 0)

    def predict(self, model: Any, batch: Batch) -> Array:
        """Return the ids that the user's model predicts for each source, as [batch, length]."""
        mask = ids_of(batch.source) != PAD
        return self._user_task.predict(model, batch.source, mask, NO_DROPOUT)

    def loss(
        self,
        weights: Weights,
        batch: Batch,
        key: Array,
        carry: Any = (),
        step: ArrayLike = 1,
        teacher_weights: Any = (),
    ) -> tuple[Array, Totals]:
        """Return the user's loss and any loss terms, summed over the batch, and the totals that are
        logged. `key` decides the dropout. A plugin task has neither a `carry` nor a teacher."""
        model, (source, target) = self.model(weights), _padded_to_one_width(batch)
        keys = row_keys(key, batch) if self.has_noise else None
        dropout = Dropout(self.config.model.dropout, keys)
        layer_terms = collect_losses(model)
        loss, is_token = self.row_losses(model, batch, dropout).sum(), target != PAD
        offered = {"source_mask": ids_of(source) != PAD}
        terms = self._added_terms(model, batch, is_token, step, layer_terms, lambda: offered)
        totals = Totals(loss, is_token.sum(), is_token[:, 0].sum(), terms=terms)
        return loss + sum(terms.values()), totals


def _padded_to_one_width(batch: Batch) -> tuple[Array, Array]:
    """Return a batch's sources and targets padded to one width, without the end marker."""
    sides = batch.source, jnp.where(batch.target == EOS, PAD, batch.target)
    width = max(side.shape[1] for side in sides)
    source, target = (
        jnp.pad(side, [(0, 0), (0, width - side.shape[1]), (0, 0)][: side.ndim]) for side in sides
    )
    return source, target
