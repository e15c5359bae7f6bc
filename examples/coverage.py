"""Coverage (See et al. 2017): an attention score that knows how much attention each source word has
received so far.

jaxmt sweep run --config=examples/coverage.py
"""

from collections.abc import Callable

import jax.numpy as jnp
from flax import nnx
from jax import Array


class Coverage(nnx.Module):
    """score(h, m_s) = vᵀ tanh(W h + U m_s + w c_s), where the coverage c_s is the sum of the
    weights that earlier steps gave to source position s.

    The methods `start` and `update` make the coverage a state. jaxmt carries it from step to step,
    and reorders it along with the hypotheses in beam search.
    """

    def __init__(self, size: int, memory_size: int, rngs: nnx.Rngs) -> None:
        self.query = nnx.Linear(size, size, use_bias=False, rngs=rngs)
        self.project = nnx.Linear(memory_size, size, rngs=rngs)
        self.covered = nnx.Param(jnp.zeros(size))
        self.vector = nnx.Linear(size, 1, use_bias=False, rngs=rngs)

    def keys(self, memory: Array) -> Array:
        """Return U m, which jaxmt computes once for each sentence."""
        return self.project(memory)

    def start(self, keys: Array) -> Array:
        """Return the coverage before the first step, [batch, source]."""
        return jnp.zeros(keys.shape[:2])

    def __call__(self, query: Array, keys: Array, coverage: Array) -> Array:
        hidden = self.query(query)[:, None] + keys + coverage[..., None] * self.covered[...]
        return self.vector(jnp.tanh(hidden))[..., 0]

    def update(self, coverage: Array, weights: Array) -> Array:
        """Return the coverage after a step that had these attention weights."""
        return coverage + weights


def get_config() -> dict:
    model = {"hidden_size": 64, "embed_size": 64, "num_layers": 1}
    return {"model": model, "train": {"epochs": 3, "learning_rate": 0.01}}


def sweep(add: Callable) -> None:
    add("concat", {"model.attention.score": "concat"})
    add("coverage", {"model.attention.score": "plugin:Coverage"})
