"""A pass of a model over a training batch, and the view of it that a user's loss gets."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, Bool, Float

from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.layers import expect
from jaxmt.runtime.errors import InputError
from jaxmt.store.metrics_log import KEYS

_NOTHING: Mapping[str, Array] = MappingProxyType({})
# A row that a batch holds for the n-th time draws its dropout as if its number were n times this
# much higher.
_REPEAT = 2**20


class Pass(NamedTuple):
    """What running a model along a batch's targets gives, before the output layer."""

    model: Any
    features: Float[Array, "batch target size"]
    output_input: Any  # the features after model.output_dropout, as the output layer reads them
    dropout: Dropout = NO_DROPOUT  # for a part that runs after the decoder, such as a speller
    attention: Float[Array, "batch target source"] | None = None
    encoded: Float[Array, "batch source size"] | None = None
    carry: Any = ()  # a language model's new state
    heads: Mapping[str, Array] = _NOTHING
    layer_terms: Mapping[str, Array] = _NOTHING  # the loss terms that the user's layers added


class Forward(NamedTuple):
    """What `forward(batch, key)` returns to an objective.

    Attributes:
        log_probs: `[batch, target, vocabulary]`: the log-probability of every id at each step.
        loss: `[batch]`: each sentence's cross-entropy with train.label_smoothing, summed over its
            tokens. This is what jaxmt minimises without an objective.
        features: `[batch, target, size]`: the decoder's outputs, which are zero at padding.
        attention: `[batch, target, source]`, zero at padding. A Transformer's is its last layer's
            mean over the heads. It is None for a model without attention to a source.
        heads: Each Transformer attention layer's `[batch, head, query, key]`, by its dotted name.
        encoded: `[batch, source, size]`: the encoder's states, which are zero at padding. It is
            None for a language model.
    """

    log_probs: Array
    loss: Array
    features: Array
    attention: Array | None = None
    heads: Mapping[str, Array] = _NOTHING
    encoded: Array | None = None


def row_keys(key: Array, batch: Any) -> Array:
    """Return a random key for each row, which follows from the row's number. A row's dropout then
    does not depend on how the batch is divided among devices.

    An objective may stack a batch on itself, so each further copy of a row gets another key.
    """
    is_same = (batch.row[:, None] == batch.row) & batch.target_mask[:, 0]
    copies_before = jnp.tril(is_same, -1).sum(axis=1)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, batch.row + _REPEAT * copies_before)


def views(done: Pass, batch: Any) -> dict[str, Any]:
    """Return those of a pass's arrays that the model has, under the names that users know them by,
    and with zeros at padding."""
    is_token = batch.target_mask[..., None]
    found = {"features": done.features * is_token, "heads": dict(done.heads)}
    if done.attention is not None:
        found["attention"] = done.attention * is_token
    if done.encoded is not None:
        found["encoded"] = done.encoded * batch.source_mask[..., None]
        found["source_mask"] = batch.source_mask
    return found


class Passes:
    """The `forward` of an objective, which runs one model on any batch.

    Training logs the plain cross-entropy, whatever the objective is. So the first pass over the
    unchanged batch is remembered, and `plain` makes another only if there was none.
    """

    def __init__(
        self,
        run: Callable[[Any, Any, Array | None], Pass],
        model: Any,
        batch: Any,
        smoothing: float,
    ) -> None:
        """`run(model, batch, key)` makes one pass, and `smoothing` is the label smoothing."""
        self._run, self._model, self._batch, self._smoothing = run, model, batch, smoothing
        self._trace = get_opaque_trace_state()
        self._plain: tuple[Pass, Array] | None = None

    def __call__(self, batch: Any, key: Array | None = None, model: Any = None) -> Forward:
        """Run the model, or else the changed copy `model`, along the targets of `batch`. Dropout is
        drawn from `key`, and there is none if that is None."""
        if not isinstance(batch, type(self._batch)):
            raise InputError(
                "forward takes the batch, or a changed copy such as batch._replace(previous=ids)"
            )
        done = self._run(nnx.clone(self._model if model is None else model), batch, key)
        log_probs = done.model.log_probs(done.output_input)
        loss, unsmoothed = self._cross_entropy(done.model, log_probs, batch)
        is_unchanged = all(new is old for new, old in zip(batch, self._batch, strict=True))
        # Arrays from inside the objective's own vmap, scan or grad cannot be used outside it.
        can_keep = get_opaque_trace_state() == self._trace
        if is_unchanged and model is None and can_keep and not self._plain:
            self._plain = done, unsmoothed.sum()
        found = views(done, batch)
        found.pop("source_mask", None)
        return Forward(log_probs, loss, **found)

    def plain(self, key: Array | None) -> tuple[Pass, Array]:
        """Return the first pass over the unchanged batch, and its summed cross-entropy without
        label smoothing. If there was no such pass, make one with `key`."""
        if not self._plain:
            self(self._batch, key)
        assert self._plain
        return self._plain

    def _cross_entropy(self, model: Any, log_probs: Array, batch: Any) -> tuple[Array, Array]:
        """Return each sentence's summed cross-entropy: with label smoothing, and without."""
        unsmoothed = -jnp.take_along_axis(log_probs, batch.target[..., None], axis=-1)[..., 0]
        loss = unsmoothed
        if self._smoothing:
            # A pretrained model gives the padding id no probability, so it must get no share.
            uniform = -log_probs[..., int(model.output.lacks_padding) :].mean(axis=-1)
            loss = (1 - self._smoothing) * unsmoothed + self._smoothing * uniform
        return loss.sum(1, where=batch.target_mask), unsmoothed.sum(1, where=batch.target_mask)


def summed_terms(result: Any, name: str, is_token: Bool[Array, "batch target"]) -> dict[str, Array]:
    """Return what a user's function gave as named sums over the batch's real sentences.

    `result` is a `[batch]` array, which gets this `name`, or a dictionary of such arrays.
    """
    terms = result if isinstance(result, dict) else {name: result}
    for name, values in terms.items():
        expect(values, f"the loss term {name}", batch=len(is_token))
        if name in KEYS:
            raise InputError(f"jaxmt logs a figure called {name}: rename the loss term")
    return {name: jnp.sum(jnp.where(is_token[:, 0], values, 0)) for name, values in terms.items()}


def joined(terms: Mapping[str, Array], others: Mapping[str, Array]) -> dict[str, Array]:
    """Return two sets of loss terms as one, and refuse a name that is in both."""
    if shared := terms.keys() & others.keys():
        raise InputError(f"two loss terms are called {min(shared)}: rename one of them")
    return {**terms, **others}
