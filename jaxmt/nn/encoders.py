"""Encoders: an embedded source and its mask become a `Memory`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxmt.nn.cells import LSTM, CellState
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.layers import swap_time
from jaxmt.nn.recurrence import scan

Sequence = Float[Array, "batch source size"]
Mask = Bool[Array, "batch source"]


class Memory(NamedTuple):
    """Encoder states in original word order, and each layer's state after its last word."""

    values: Sequence
    mask: Mask
    final_state: tuple[CellState, ...]


class RecurrentEncoder(nnx.Module):
    """A stack of LSTMs (Luong et al. 2015, §2).

    With `reverse` it reads from the last word to the first (Sutskever et al. 2014). With
    `bidirectional` each layer is two LSTMs of half the size, reading in opposite directions.
    """

    def __init__(
        self,
        input_size: int,
        size: int,
        num_layers: int,
        *,
        bidirectional: bool = False,
        reverse: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        self.backwards = (reverse, not reverse) if bidirectional else (reverse,)
        width = size // len(self.backwards)
        self.layers = nnx.List(
            nnx.List(LSTM(inputs, width, rngs=rngs) for _ in self.backwards)
            for inputs in [input_size] + [size] * (num_layers - 1)
        )

    def __call__(self, x: Sequence, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        final_state = []
        for depth, layer in enumerate(self.layers):
            x = dropout.at(depth)(x)
            passes = [
                _read(cell, x, mask, backward)
                for cell, backward in zip(layer, self.backwards, strict=True)
            ]
            final, x = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), *passes)
            final_state.append(final)
        return Memory(x, mask, tuple(final_state))


def _read(cell: LSTM, x: Sequence, mask: Mask, backward: bool) -> tuple[CellState, Sequence]:
    """Padding leaves the state as it is, so either direction covers exactly the true length."""

    def step(state: CellState, inputs: tuple[Array, Array]) -> tuple[CellState, Array]:
        projected, real = inputs
        stepped = cell(state, projected)
        state = jax.tree.map(lambda new, old: jnp.where(real[:, None], new, old), stepped, state)
        return state, state.hidden

    final, states = scan(
        step,
        cell.zeros(len(x)),
        swap_time((x, mask)),
        mask.sum(axis=1).max(),
        prepare=lambda inputs: (cell.project(inputs[0]), inputs[1]),
        reverse=backward,
    )
    return final, swap_time(states)
