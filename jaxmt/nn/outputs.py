"""Output layers: decoder features become a distribution over words."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.layers import linear
from jaxmt.nn.packing import sum_over_tokens

# Tokens per chunk. A small last size wastes little on padding; an accelerator needs large ones.
CPU_CHUNKS = (256, 64)
ACCELERATOR_CHUNKS = (2048,)


class Softmax(nnx.Module):
    """p(y_t) = softmax(W_s h̃_t)."""

    def __init__(self, size: int, vocab_size: int, *, rngs: nnx.Rngs) -> None:
        self.project = linear(size, vocab_size, bias=True, rngs=rngs)

    def start_from_unigram(self, counts: Float[Array, " vocab"]) -> None:
        """Sets the bias to the words' log-frequencies (add-one smoothed).

        From a zero bias, the quickest way to learn those frequencies is to saturate the tanh
        below, and training then stalls for hundreds of updates.
        """
        self.project.bias = nnx.Param(jax.nn.log_softmax(jnp.log1p(counts)))

    def log_probs(self, features: Float[Array, "... size"]) -> Float[Array, "... vocab"]:
        return jax.nn.log_softmax(self.project(features))

    def loss(
        self,
        features: Float[Array, "batch target size"],
        targets: Int[Array, "batch target"],
        mask: Bool[Array, "batch target"],
        smoothing: float = 0.0,
    ) -> tuple[Array, Array]:
        """Cross-entropy summed over real tokens: with label smoothing, and without."""
        graph, weights = nnx.split(self.project)

        def token_loss(weights: Any, features: Array, targets: Array) -> tuple[Array, Array]:
            return _cross_entropy(nnx.merge(graph, weights)(features), targets, smoothing)

        chunks = CPU_CHUNKS if jax.default_backend() == "cpu" else ACCELERATOR_CHUNKS
        rows = features.reshape(-1, features.shape[-1])
        return sum_over_tokens(token_loss, weights, rows, targets.ravel(), mask.ravel(), chunks)


def _cross_entropy(logits: Array, targets: Array, smoothing: float) -> tuple[Array, Array]:
    """Smoothing moves that share of the target's probability to a uniform distribution."""
    normaliser = jax.nn.logsumexp(logits, axis=-1)
    plain = normaliser - jnp.take_along_axis(logits, targets[:, None], axis=-1)[:, 0]
    if not smoothing:
        return plain, plain
    return (1 - smoothing) * plain + smoothing * (normaliser - logits.mean(axis=-1)), plain
