"""A config as a user of the second release wrote one. It leaves most settings at their defaults."""

import jax.numpy as jnp
from flax import nnx

import jaxmt


class Shifted(nnx.Module):
    """The dot score with a learned shift of the query."""

    def __init__(self, size):
        self.shift = nnx.Param(jnp.zeros(size))

    def keys(self, memory):
        return memory

    def __call__(self, query, keys):
        return jnp.einsum("bq,bsq->bs", query + self.shift, keys)


def get_config():
    config = jaxmt.default_config()
    config.model.update(hidden_size=8, embed_size=8)
    config.train.update(shapes=1, devices=1)
    return config


def sweep(add):
    add("location", {"model.attention.score": "location", "model.attention.slots": 3})
    add("shifted", {"model.attention.score": "plugin:Shifted"})
