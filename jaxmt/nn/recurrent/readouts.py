"""Readouts: a recurrent decoder's [c_t; h_t] becomes h̃_t, which the output layer sees.

Without a context the input is h_t alone. Maxout also reads the last word's embedding.
"""

from typing import Protocol

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxmt.nn.layers import Tanh, linear

Vector = Float[Array, "batch _"]


class Readout(Protocol):
    """Maps x, and the previous word's embedding, to h̃_t of `size` units."""

    size: int

    def __call__(self, x: Vector, embedded: Vector) -> Vector:
        """Return the output layer's input. x is the decoder's [c_t; h_t], and `embedded` is the
        previous word's embedding."""
        ...


class Linear(nnx.Module):
    """h̃ = x, so that the output layer is the only map."""

    def __init__(self, input_size: int) -> None:
        self.size = input_size

    def __call__(self, x: Vector, embedded: Vector) -> Vector:
        """Return x unchanged. `embedded` is unused."""
        return x


class TanhReadout(Tanh):
    """h̃ = tanh(W_c x) (Luong et al. 2015, eq. 5)."""

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(input_size, size, rngs=rngs)
        self.size = size

    def __call__(self, x: Vector, embedded: Vector) -> Vector:  # type: ignore[override]
        """Return tanh(W_c x). `embedded` is unused."""
        return super().__call__(x)


class Rectified(nnx.Module):
    """h̃ = relu(W x + b): the deep output of Pascanu et al. (2014)."""

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        self.size = size
        self.project = linear(input_size, size, bias=True, rngs=rngs)

    def __call__(self, x: Vector, embedded: Vector) -> Vector:
        """Return relu(W x + b). `embedded` is unused."""
        return jax.nn.relu(self.project(x))


class MLP(nnx.Module):
    """h̃ = tanh(W_2 relu(W_1 x + b_1) + b_2)."""

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        self.size = size
        self.first = linear(input_size, size, bias=True, rngs=rngs)
        self.second = linear(size, size, bias=True, rngs=rngs)

    def __call__(self, x: Vector, embedded: Vector) -> Vector:
        """Return x after a ReLU layer and a tanh layer. `embedded` is unused."""
        return jnp.tanh(self.second(jax.nn.relu(self.first(x))))


class Maxout(nnx.Module):
    """h̃ = the larger of each adjacent pair in W_r [x; E y_{t-1}] (Cho et al. 2014)."""

    def __init__(self, input_size: int, embed_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        """`size` counts the units before pooling, so the output has half as many."""
        self.size = -(-size // 2)
        self.project = linear(input_size + embed_size, 2 * self.size, bias=True, rngs=rngs)

    def __call__(self, x: Vector, embedded: Vector) -> Vector:
        """Project x together with the previous word's embedding, and return the larger of each pair
        of units."""
        units = self.project(jnp.concatenate([x, embedded], axis=-1))
        return units.reshape(-1, self.size, 2).max(axis=-1)
