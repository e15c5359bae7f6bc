"""Encoders: an embedded source and its mask become a `Memory`. See also `transformer/`."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.layers import Embedder, expect_state, linear, links, swap_time
from jaxmt.nn.recurrent import cudnn
from jaxmt.nn.recurrent.cells import LSTM, Cell, CellMaker, CellState
from jaxmt.nn.scan import kernels
from jaxmt.nn.scan.recurrence import scan

Sequence = Float[Array, "batch source size"]
Mask = Bool[Array, "batch source"]
Summary = Float[Array, "batch size"]


class Memory(NamedTuple):
    """An encoded source, in original word order."""

    values: Sequence  # m_s, which attention averages
    keys: Sequence  # what attention scores, which in most encoders is the same as the values
    mask: Mask
    summary: Summary  # the whole sentence as one vector
    final_state: tuple[CellState, ...] = ()  # of each recurrent layer, after its last word


class Encoder(Protocol):
    """Maps an embedded source to the `Memory` that a decoder reads."""

    def __call__(self, x: Sequence, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        """Encode the source embeddings x. `mask` is False at padding."""
        ...


def mean(x: Sequence, mask: Mask) -> Summary:
    """Return the mean of each sentence's vectors, without its padding."""
    return jnp.sum(x * mask[..., None], axis=1) / jnp.maximum(mask.sum(axis=1, keepdims=True), 1)


class RecurrentEncoder(nnx.Module):
    """A stack of cells (Luong et al. 2015, §2). Its summary is the top layer's last h.

    With `reverse_source` it reads from the last word to the first (Sutskever et al. 2014). With
    `bidirectional` each layer is two cells of half the size, reading in opposite directions.
    """

    def __init__(
        self,
        input_size: int,
        size: int,
        num_layers: int,
        *,
        cell: CellMaker = LSTM,
        bidirectional: bool = False,
        reverse_source: bool = False,
        residual: bool = False,
        layer_norm: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        """`cell` builds each cell. With `bidirectional`, `size` counts both directions together."""
        self.backwards = (reverse_source, not reverse_source)[: 1 + bidirectional]
        width = size // len(self.backwards)
        self.layers = nnx.List(
            nnx.List(cell(inputs, width, rngs=rngs) for _ in self.backwards)
            for inputs in [input_size] + [size] * (num_layers - 1)
        )
        self.links = links(size, num_layers, residual=residual, layer_norm=layer_norm, rngs=rngs)

    def __call__(self, x: Sequence, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        """Run the layers over the embeddings x. Return the top layer's output at each word, and
        each layer's last state."""
        final_state = []
        for depth, (layer, link) in enumerate(zip(self.layers, self.links, strict=True)):
            dropped = dropout.at(depth)(x)
            passes = [
                _run_cell(cell, dropped, mask, backward)
                for cell, backward in zip(layer, self.backwards, strict=True)
            ]
            final, h = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), *passes)
            x = link(h, x)
            final_state.append(final)
        return Memory(x, x, mask, final_state[-1][0], tuple(final_state))


def _run_cell(cell: Cell, x: Sequence, mask: Mask, backward: bool) -> tuple[CellState, Sequence]:
    """Run a cell over a sequence, and return its last state and its h at each word. Padding leaves
    the state as it is, so either direction covers exactly the true length."""
    if kernels.chosen().cudnn_lstm and cudnn.can_run(cell):
        return cudnn.read(cell, x, mask, backward)

    def step(state: CellState, inputs: tuple[Array, Array]) -> tuple[CellState, Array]:
        projected, real = inputs
        stepped = cell(state, projected)
        expect_state(stepped, state, "a cell's state", len(x))
        state = jax.tree.map(lambda new, old: jnp.where(real[:, None], new, old), stepped, state)
        return state, state[0]

    final, states = scan(
        step,
        cell.zeros(len(x)),
        swap_time((x, mask)),
        mask.sum(axis=1).max(),
        prepare=lambda inputs: (cell.project(inputs[0]), inputs[1]),
        reverse=backward,
    )
    return final, swap_time(states)


class BagEncoder(nnx.Module):
    """The summary is MLP(mean_s E x_s), and m_s = MLP(E x_s). Neither knows the word order."""

    def __init__(self, input_size: int, size: int, num_layers: int, *, rngs: nnx.Rngs) -> None:
        sizes = [input_size] + [size] * (num_layers - 1)
        self.layers = nnx.List(linear(inputs, size, bias=True, rngs=rngs) for inputs in sizes)

    def __call__(self, x: Sequence, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        """Apply the MLP to each word's embedding, and to their mean for the summary."""
        x = dropout.at(0)(x)
        summary = mean(x, mask)
        for layer in self.layers:
            x, summary = jnp.tanh(layer(x)), jnp.tanh(layer(summary))
        return Memory(x, x, mask, summary)


class ConvolutionalEncoder(nnx.Module):
    """Gated convolutions (Gehring et al. 2017), from and back to the embeddings' size.

        e_s = E x_s + P_s;  x = W e;  each block: [A; B] = conv(x),  x ← √½ (x + A⊙σ(B));  z = W' x

    The keys are z and the values √½ (z + e). Words past the last slot share its P.
    """

    def __init__(
        self, input_size: int, size: int, num_layers: int, *, width: int, slots: int, rngs: nnx.Rngs
    ) -> None:
        """`width` is the number of words that a convolution covers, and `slots` the number of
        learned position vectors."""
        self.width, self.slots = width, slots
        self.positions = Embedder(slots, input_size, rngs=rngs)
        self.input = linear(input_size, size, bias=True, rngs=rngs)
        self.layers = nnx.List(
            linear(width * size, 2 * size, bias=True, rngs=rngs) for _ in range(num_layers)
        )
        self.output = linear(size, input_size, bias=True, rngs=rngs)

    def __call__(self, x: Sequence, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        """Add position vectors to the embeddings x and convolve them. The result has separate keys
        and values for attention, and the values' mean as its summary."""
        length, reach = x.shape[1], self.width // 2
        e = dropout.at(0)(x + self.positions(jnp.minimum(jnp.arange(length), self.slots - 1)))
        x = self.input(e)
        for depth, layer in enumerate(self.layers, 1):
            dropped = dropout.at(depth)(x) * mask[..., None]
            padded = jnp.pad(dropped, [(0, 0), (reach, reach), (0, 0)])
            around = jnp.concatenate([padded[:, i : i + length] for i in range(self.width)], -1)
            x = 0.5**0.5 * (x + jax.nn.glu(layer(around)))
        z = self.output(x)
        values = 0.5**0.5 * (z + e)
        return Memory(values, z, mask, mean(values, mask))
