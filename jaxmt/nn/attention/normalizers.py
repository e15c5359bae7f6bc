"""Normalizers: from a row of logits to attention weights."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxmt.nn.layers import expect

# (logits, visible) -> weights, each [batch, source]
Normalizer = Callable[[Array, Array], Array]

# The logit of a hidden position. It is finite, so that sums of logits are too.
HIDDEN = -1e9


def softmax(logits: Array, visible: Array) -> Array:
    """Return the usual softmax. It needs no `visible`, since hidden logits are already `HIDDEN`."""
    return jax.nn.softmax(logits)


def normalize(normalizer: Normalizer, logits: Array, visible: Array) -> Array:
    """Return attention weights: the `normalizer` applied to the logits, with 0 wherever a position
    is not `visible` or its logit is -inf. A row with every position hidden, such as a padding row,
    gets zeros and no NaN."""
    visible &= ~jnp.isneginf(logits)
    weights = normalizer(jnp.where(visible, logits, HIDDEN), visible)
    expect(weights, "a normalizer's weights", batch=len(logits), source=logits.shape[1])
    return jnp.where(visible, weights, 0)
