"""Recurrent cells. `project` needs no state, so callers apply it to a whole sequence at once."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxmt.nn.layers import linear

# The first vector is h, which the cell passes on.
CellState = tuple[Float[Array, "batch size"], ...]
Projected = Float[Array, "batch gates"]


class Cell(nnx.Module):
    """A subclass adds its recurrent weights, and `__call__(state, W x + b) -> state`."""

    gates = 1  # W x + b is this many vectors, side by side
    vectors = 1  # in the state

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        self.size = size
        self.input = linear(input_size, self.gates * size, bias=True, rngs=rngs)

    def zeros(self, batch: int) -> CellState:
        return (jnp.zeros((batch, self.size)),) * self.vectors

    def project(self, x: Float[Array, "... input"]) -> Float[Array, "... gates"]:
        return self.input(x)

    def __call__(self, state: CellState, projected: Projected) -> CellState:
        raise NotImplementedError(f"{type(self).__name__} defines no __call__")


class RNN(Cell):
    """h' = tanh(W x + U h)."""

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(input_size, size, rngs=rngs)
        self.recurrent = linear(size, size, rngs=rngs)

    def __call__(self, state: CellState, projected: Projected) -> CellState:
        return (jnp.tanh(projected + self.recurrent(state[0])),)


class GRU(Cell):
    """z, r = σ(W x + U h);  n = tanh(W_n x + U_n (r⊙h));  h' = (1 - z)⊙h + z⊙n.

    This is Bahdanau et al.'s form. Flax's and cuDNN's apply r after U_n.
    """

    gates = 3

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(input_size, size, rngs=rngs)
        self.recurrent = linear(size, 2 * size, rngs=rngs)
        self.recurrent_candidate = linear(size, size, rngs=rngs)

    def __call__(self, state: CellState, projected: Projected) -> CellState:
        (h,), (gates, n) = state, jnp.split(projected, [2 * self.size], axis=-1)
        z, r = jnp.split(jax.nn.sigmoid(gates + self.recurrent(h)), 2, axis=-1)
        n = jnp.tanh(n + self.recurrent_candidate(r * h))
        return ((1 - z) * h + z * n,)


class LSTM(Cell):
    """i, f, o = σ(W[x; h]);  g = tanh(W_g[x; h]);  c' = f⊙c + i⊙g;  h' = o⊙tanh(c')."""

    gates, vectors = 4, 2

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(input_size, size, rngs=rngs)
        self.recurrent = linear(size, 4 * size, rngs=rngs)

    def __call__(self, state: CellState, projected: Projected) -> CellState:
        h, c = state
        i, f, o, g = jnp.split(projected + self.recurrent(h), 4, axis=-1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        return jax.nn.sigmoid(o) * jnp.tanh(c), c


CELLS: dict[str, type[Cell]] = {"lstm": LSTM, "gru": GRU, "rnn": RNN}
