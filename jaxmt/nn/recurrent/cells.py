"""Recurrent cells. `project` needs no state, so callers apply it to a whole sequence at once."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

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
    vectors = 1  # the state is this many vectors

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        self.size = size
        self.input = linear(input_size, self.gates * size, bias=True, rngs=rngs)

    @property
    def projected_size(self) -> int:
        """The size of W x + b, the projected input that each step takes: `size` units for each
        gate."""
        return self.gates * self.size

    def zeros(self, batch: int) -> CellState:
        """Return the state before the first step."""
        return (jnp.zeros((batch, self.size)),) * self.vectors

    def project(self, x: Float[Array, "... input"]) -> Float[Array, "... gates"]:
        """Return W x + b, the part of a step that does not depend on the state."""
        return self.input(x)

    def __call__(self, state: CellState, projected: Projected) -> CellState:
        """Return the state after one step. `projected` is the input's W x + b."""
        raise NotImplementedError(f"{type(self).__name__} defines no __call__")

    def dropped(self, state: CellState, projected: Projected, mask: Array) -> CellState:
        """Return the state after one step with recurrent dropout: the recurrent weights read
        mask⊙h. `projected` is the input's W x + b."""
        return self((mask * state[0], *state[1:]), projected)

    def gate_values(self, state: CellState, projected: Projected) -> Array | None:
        """Return the values of this step's sigmoid gates side by side, for inspection, or None if
        the cell does not tell them."""
        return None


class RNN(Cell):
    """h' = tanh(W x + U h)."""

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(input_size, size, rngs=rngs)
        self.recurrent = linear(size, size, rngs=rngs)

    def __call__(self, state: CellState, projected: Projected) -> CellState:
        """Return the next state (h',), with a tanh. `projected` is the input's W x + b."""
        return (jnp.tanh(projected + self.recurrent(state[0])),)


class Elman(RNN):
    """h' = σ(W x + U h)."""

    def __call__(self, state: CellState, projected: Projected) -> CellState:
        """Return the next state (h',), with a sigmoid. `projected` is the input's W x + b."""
        return (jax.nn.sigmoid(projected + self.recurrent(state[0])),)


class DeepTransition(Cell):
    """z = σ(W x + U h);  h' = σ(U_2 z + U_3 h + W_2 x) (Pascanu et al. 2014)."""

    gates = 2

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(input_size, size, rngs=rngs)
        self.recurrent = linear(size, 2 * size, rngs=rngs)
        self.recurrent_deep = linear(size, size, rngs=rngs)

    def __call__(self, state: CellState, projected: Projected) -> CellState:
        """Return the next state (h',), through two sigmoid layers. `projected` is the input's W x +
        b for both."""
        z, shortcut = jnp.split(projected + self.recurrent(state[0]), 2, axis=-1)
        return (jax.nn.sigmoid(self.recurrent_deep(jax.nn.sigmoid(z)) + shortcut),)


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
        """Return the next state (h',). `projected` is the input's W x + b for z, r and n."""
        return self._step(state[0], state[0], projected)

    def dropped(self, state: CellState, projected: Projected, mask: Array) -> CellState:
        """Return the next state with recurrent dropout. The gates and the candidate read mask⊙h,
        but the h that is carried over is not masked."""
        return self._step(state[0], mask * state[0], projected)

    def gate_values(self, state: CellState, projected: Projected) -> Array:
        """Return z and r."""
        return jax.nn.sigmoid(projected[..., : 2 * self.size] + self.recurrent(state[0]))

    def _step(self, h: Array, read: Array, projected: Projected) -> CellState:
        """Return the state that follows `h`. The recurrent weights multiply `read`, which is h
        after any dropout. `projected` is the input's W x + b."""
        gates, n = jnp.split(projected, [2 * self.size], axis=-1)
        z, r = jnp.split(jax.nn.sigmoid(gates + self.recurrent(read)), 2, axis=-1)
        n = jnp.tanh(n + self.recurrent_candidate(r * read))
        return ((1 - z) * h + z * n,)


class Limits(NamedTuple):
    """Limits on an LSTM's state, and on its gradient as in Luong's code. 0 means no limit."""

    capped: bool = False  # i is at most 1 - f, which keeps c within ±1 (Melis et al. 2018)
    clip: float = 0.0  # the largest absolute value in h' and c'
    gradient_clip: float = 0.0  # the same for the gradients that a step hands back to h and c


NO_LIMITS = Limits()


def clip_value(x: Array, limit: float) -> Array:
    """Return x clipped to ±limit. The gradient passes as if nothing had been clipped."""
    return x + jax.lax.stop_gradient(jnp.clip(x, -limit, limit) - x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def clip_gradient(x: Array, limit: float) -> Array:
    """Return x unchanged, but clip the gradient that comes back through it to ±limit."""
    return x


clip_gradient.defvjp(
    lambda x, limit: (x, None), lambda limit, _, gradient: (jnp.clip(gradient, -limit, limit),)
)


class LSTM(Cell):
    """i, f, o = σ(W[x; h]);  g = tanh(W_g[x; h]);  c' = f⊙c + i⊙g;  h' = o⊙tanh(c')."""

    gates, vectors = 4, 2

    def __init__(
        self, input_size: int, size: int, *, limits: Limits = NO_LIMITS, rngs: nnx.Rngs
    ) -> None:
        super().__init__(input_size, size, rngs=rngs)
        self.capped, self.clip, self.gradient_clip = limits
        self.recurrent = linear(size, 4 * size, rngs=rngs)

    def __call__(self, state: CellState, projected: Projected) -> CellState:
        """Return the next state (h', c'), within any `Limits`. `projected` is the input's W x + b
        for i, f, o and g."""
        if self.gradient_clip:
            state = tuple(clip_gradient(x, self.gradient_clip) for x in state)
        h, c = state
        i, f, o, g = jnp.split(projected + self.recurrent(h), 4, axis=-1)
        i, f = jax.nn.sigmoid(i), jax.nn.sigmoid(f)
        c = f * c + (jnp.minimum(i, 1 - f) if self.capped else i) * jnp.tanh(g)
        state = jax.nn.sigmoid(o) * jnp.tanh(c), c
        return tuple(clip_value(x, self.clip) for x in state) if self.clip else state

    def gate_values(self, state: CellState, projected: Projected) -> Array | None:
        """Return i, f and o."""
        return jax.nn.sigmoid((projected + self.recurrent(state[0]))[..., : 3 * self.size])


class Mogrifier(LSTM):
    """In turn x ← 2σ(Q_i h)⊙x and h ← 2σ(R_i x)⊙h, then an LSTM step (Melis et al. 2020).

    Q_i and R_i have that `rank`, unless it is 0. Nothing can be projected ahead of the state.
    """

    def __init__(
        self,
        input_size: int,
        size: int,
        *,
        rounds: int,
        rank: int,
        limits: Limits = NO_LIMITS,
        rngs: nnx.Rngs,
    ) -> None:
        """x and h gate each other in turn, `rounds` times in all. Each round's matrix has this
        `rank`, or full rank if it is 0."""
        super().__init__(input_size, size, limits=limits, rngs=rngs)
        sizes = [size, rank, input_size] if rank else [size, input_size]
        self.rounds = nnx.List(
            nnx.Sequential(*(linear(*pair, rngs=rngs) for pair in itertools.pairwise(sizes[::way])))
            for way in ((-1) ** number for number in range(rounds))
        )

    @property
    def projected_size(self) -> int:
        """The size of the input x itself, since this cell's steps take it unprojected."""
        return self.input.in_features

    def project(self, x: Float[Array, "... input"]) -> Float[Array, "... input"]:
        """Return x unchanged. W x + b cannot be computed in advance, since h gates x first."""
        return x

    def __call__(self, state: CellState, projected: Projected) -> CellState:
        """Let x and h gate each other, and return the (h', c') of an LSTM step from the results.
        Unlike in other cells, `projected` is the raw input x."""
        return super().__call__(*self._gated_by_each_other(state, projected))

    def gate_values(self, state: CellState, projected: Projected) -> Array | None:
        """Return i, f and o of the LSTM step."""
        return super().gate_values(*self._gated_by_each_other(state, projected))

    def _gated_by_each_other(self, state: CellState, x: Array) -> tuple[CellState, Projected]:
        """Return the state and the W x + b that the LSTM step reads."""
        h, c = state
        for number, gate in enumerate(self.rounds):
            if number % 2:
                h *= 2 * jax.nn.sigmoid(gate(x))
            else:
                x *= 2 * jax.nn.sigmoid(gate(h))
        return (h, c), self.input(x)


class NAS(Cell):
    """The cell that Zoph and Le's (2017) search found: a tree over k_j = W_j x + U_j h."""

    gates, vectors = 8, 2

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(input_size, size, rngs=rngs)
        self.recurrent = linear(size, 8 * size, rngs=rngs)

    def __call__(self, state: CellState, projected: Projected) -> CellState:
        """Return the next state (h', c'). `projected` is the input's W x + b for all eight
        gates."""
        sigmoid, relu, tanh = jax.nn.sigmoid, jax.nn.relu, jnp.tanh
        (h, c), wx = state, jnp.split(projected, 8, axis=-1)
        uh = jnp.split(self.recurrent(h), 8, axis=-1)
        k = [wx[j] * uh[j] if j == 3 else wx[j] + uh[j] for j in range(8)]
        c = tanh(tanh(sigmoid(k[0]) * relu(k[1])) + c) * tanh(sigmoid(k[2]) + relu(k[3]))
        gate = tanh(tanh(k[4]) * sigmoid(k[5])) + sigmoid(tanh(k[6]) + sigmoid(k[7]))
        return tanh(c * tanh(gate)), c


# (input_size, size, rngs=...) -> a cell
CellMaker = Callable[..., Cell]
