"""An LSTM layer over a whole sequence, as one call of cuDNN. It needs an NVIDIA GPU, and does not
work under `vmap`."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxmt.nn.recurrent.cells import LSTM, Cell, CellState


def can_run(cell: Cell) -> bool:
    """Return True if the cell is a plain LSTM without gate capping or clipping, as cuDNN
    requires."""
    return type(cell) is LSTM and not (cell.capped or cell.clip or cell.gradient_clip)


def read(
    cell: Cell,
    x: Float[Array, "batch source input"],
    mask: Bool[Array, "batch source"],
    backward: bool,
) -> tuple[CellState, Float[Array, "batch source size"]]:
    """Run an LSTM cell over a sequence with cuDNN, from the last word to the first if `backward`.
    Return its last state, and its h at each word, which is zero at padding."""
    from jax.experimental import rnn

    lengths, places = mask.sum(axis=1, dtype=jnp.int32), jnp.arange(x.shape[1])
    mirrored = jnp.where(mask, lengths[:, None] - 1 - places, places)

    def in_order(sequence: Array) -> Array:
        return jnp.take_along_axis(sequence, mirrored[..., None], axis=1) if backward else sequence

    zeros = jnp.zeros((1, len(x), cell.size))
    # cuDNN fails on an empty sequence, so a row of padding reads one position and is then masked.
    given = in_order(x), zeros, zeros, _packed(cell), jnp.maximum(lengths, 1)
    states, h, c = rnn.lstm(*given, x.shape[2], cell.size, 1, 0.0, False)
    final = tuple(jnp.where(mask[:, :1], vector[0], 0) for vector in (h, c))
    return final, jnp.where(mask[..., None], in_order(states), 0)


def _packed(cell: Cell) -> Float[Array, " weights"]:
    """Return the cell's weights in cuDNN's layout: W, U and two biases, each with its gates in the
    order i, f, g, o."""
    assert isinstance(cell, LSTM) and cell.input.bias is not None
    bias = cell.input.bias[...]
    parts = cell.input.kernel[...].T, cell.recurrent.kernel[...].T, bias, jnp.zeros_like(bias)
    return jnp.concatenate([part.reshape(4, -1)[(0, 1, 3, 2), :].ravel() for part in parts])
