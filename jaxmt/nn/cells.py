"""Recurrent cells. `project` needs no state, so callers apply it to a whole sequence at once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxmt.nn.layers import linear


class CellState(NamedTuple):
    hidden: Float[Array, "batch size"]
    cell: Float[Array, "batch size"]


class LSTM(nnx.Module):
    """i, f, o = σ(W[x; h]);  g = tanh(W_g[x; h]);  c' = f⊙c + i⊙g;  h' = o⊙tanh(c')."""

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        self.size = size
        self.input = linear(input_size, 4 * size, bias=True, rngs=rngs)
        self.recurrent = linear(size, 4 * size, rngs=rngs)

    def zeros(self, batch: int) -> CellState:
        return CellState(jnp.zeros((batch, self.size)), jnp.zeros((batch, self.size)))

    def project(self, x: Float[Array, "... input"]) -> Float[Array, "... gates"]:
        return self.input(x)

    def __call__(self, state: CellState, projected: Float[Array, "batch gates"]) -> CellState:
        i, f, o, g = jnp.split(projected + self.recurrent(state.hidden), 4, axis=-1)
        cell = jax.nn.sigmoid(f) * state.cell + jax.nn.sigmoid(i) * jnp.tanh(g)
        return CellState(jax.nn.sigmoid(o) * jnp.tanh(cell), cell)
