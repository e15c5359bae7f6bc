"""A plugin as a user of the first release wrote one. A stored run has these parts' weights."""

import jax
import jax.numpy as jnp
from flax import nnx

import jaxmt


class Cosine(nnx.Module):
    def __init__(self, size, memory_size, rngs):
        self.project = nnx.Linear(memory_size, size, use_bias=False, rngs=rngs)
        self.gain = nnx.Param(jnp.array(5.0))

    def keys(self, memory):
        return unit(self.project(memory))

    def __call__(self, query, keys):
        return self.gain * jnp.einsum("bq,bsq->bs", unit(query), keys)


def unit(x):
    return x / jnp.sqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-6)


class Fading(nnx.Module):
    """Sees the whole source, and weighs a word less the further it is from the step."""

    def __init__(self, radius):
        self.radius = radius

    def __call__(self, query, step, lengths, width):
        places = jnp.arange(width)
        visible = places < lengths[:, None]
        distance = abs(places - jnp.reshape(step, (-1, 1)))
        return None, visible, visible * jnp.exp(-distance / self.radius), None


class Gated(jaxmt.Cell):
    gates = 2

    def __init__(self, input_size, size, *, rngs):
        super().__init__(input_size, size, rngs=rngs)
        self.recurrent = nnx.Linear(self.size, self.projected_size, use_bias=False, rngs=rngs)

    def __call__(self, state, projected):
        gate, candidate = jnp.split(projected + self.recurrent(state[0]), 2, axis=-1)
        return (state[0] + jax.nn.sigmoid(gate) * (jnp.tanh(candidate) - state[0]),)
