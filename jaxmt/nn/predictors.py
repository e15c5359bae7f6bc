"""Decoders of a language model. They read a text one window at a time, and pass their state on."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxmt.nn.decoders import Embedded, Features
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.layers import linear, links, swap_time
from jaxmt.nn.recurrent.cells import Cell, CellMaker, CellState
from jaxmt.nn.recurrent.readouts import Readout
from jaxmt.nn.scan.recurrence import scan

ACTIVATIONS = {"tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid, "relu": jax.nn.relu}


class Dropouts(NamedTuple):
    """The two kinds of dropout within a language model's decoder."""

    between: Dropout = NO_DROPOUT  # between layers
    state: Dropout = NO_DROPOUT  # on the h that a cell reads, with one mask for a window


NO_DROPOUTS = Dropouts()


class Predictor(Protocol):
    """The interface of a language model's decoder. A call maps a state and a window of embedded
    words to the next state and each position's features."""

    size: int  # of the features

    def start(self, batch: int, capacity: int = 0) -> Any:
        """Return the state before any word, which is all zeros. A state that grows with the text
        has space for `capacity` words, and remembers nothing if that is 0."""
        ...

    def __call__(self, state: Any, x: Embedded, dropouts: Dropouts) -> tuple[Any, Features]:
        """Read the embeddings x of a window of words. Return the new state, and each position's
        features for predicting the next word."""
        ...


class FeedForward(nnx.Module):
    """x = [E w_{t-n+1}; …; E w_{t-1}]. The features are f(H x + d), with x beside it if `direct`
    (Bengio et al. 2003). With no f they are x alone. Before the first word, E w is zero."""

    def __init__(
        self,
        input_size: int,
        size: int,
        num_layers: int,
        *,
        order: int,
        activation: str,
        direct: bool,
        rngs: nnx.Rngs,
    ) -> None:
        """The model reads the last `order` - 1 words. An `activation` that is not in `ACTIVATIONS`
        leaves out the hidden layers. With `direct`, the output layer also reads the embeddings."""
        self.words, self.input_size = order - 1, input_size
        self.activation, self.direct = ACTIVATIONS.get(activation), direct
        width = self.words * input_size
        inputs = [width] + [size] * (num_layers - 1) if self.activation else []
        self.layers = nnx.List(linear(n, size, bias=True, rngs=rngs) for n in inputs)
        self.size = size + width * direct if self.activation else width

    def start(self, batch: int, capacity: int = 0) -> Embedded:
        """Return the first state: zeros in place of the last `order` - 1 words' embeddings."""
        return jnp.zeros((batch, self.words, self.input_size))

    def __call__(self, state: Embedded, x: Embedded, dropouts: Dropouts) -> tuple[Any, Features]:
        """Return the new state, which is the last `order` - 1 embeddings, and each position's
        features, computed from the `order` - 1 words that end there."""
        length, joined = x.shape[1], jnp.concatenate([state, x], axis=1)
        h = x = jnp.concatenate([joined[:, 1 + i :][:, :length] for i in range(self.words)], -1)
        for depth, layer in enumerate(self.layers):
            assert self.activation
            h = self.activation(layer(dropouts.between.at(depth)(h) if depth else h))
        has_shortcut = self.activation and self.direct
        return joined[:, length:], jnp.concatenate([h, x], axis=-1) if has_shortcut else h


class Recurrent(nnx.Module):
    """A stack of cells, and a readout of the top one's output or, if `summed`, of the sum of all
    layers' outputs (Melis et al. 2018). With no attention to wait for, it goes layer by layer."""

    def __init__(
        self,
        input_size: int,
        size: int,
        num_layers: int,
        *,
        cell: CellMaker,
        readout: Callable[[int], Readout],
        residual: bool,
        layer_norm: bool,
        summed: bool,
        rngs: nnx.Rngs,
    ) -> None:
        """`cell` builds each layer's cell, and `readout` builds the readout for a given input size.
        If `summed`, the readout gets the sum of all layers' outputs instead of the top one's."""
        self.layers = nnx.List(
            cell(inputs, size, rngs=rngs) for inputs in [input_size] + [size] * (num_layers - 1)
        )
        self.links = links(size, num_layers, residual=residual, layer_norm=layer_norm, rngs=rngs)
        self.combine, self.summed = readout(size), summed
        self.size = self.combine.size

    def start(self, batch: int, capacity: int = 0) -> tuple[CellState, ...]:
        """Return a zero state for each layer. `capacity` is unused, since the state does not
        grow."""
        return tuple(cell.zeros(batch) for cell in self.layers)

    def __call__(self, state: tuple, x: Embedded, dropouts: Dropouts) -> tuple[tuple, Features]:
        """Run the layers over the embeddings x. Return each layer's last state, and each position's
        features for predicting the next word."""
        outputs, finals = [x], []
        for depth, (cell, link) in enumerate(zip(self.layers, self.links, strict=True)):
            read = dropouts.between.at(depth)(outputs[-1]) if depth else x
            mask = dropouts.state.at(depth).mask(1, cell.size)
            final, h = _run_cell(cell, state[depth], read, None if mask is None else mask[:, 0])
            outputs.append(link(h, outputs[-1]))
            finals.append(final)
        top = sum(outputs[2:], outputs[1]) if self.summed else outputs[-1]
        features = self.combine(*(array.reshape(-1, array.shape[-1]) for array in (top, x)))
        return tuple(finals), features.reshape(*x.shape[:2], -1)


def _run_cell(
    cell: Cell, state: CellState, x: Embedded, mask: Float[Array, "batch size"] | None
) -> tuple[CellState, Features]:
    """Run a cell over the words x from `state`, and return its last state and its h at each word.
    `mask` is the dropout mask on the previous h, and is the same at every step."""

    def step(state: CellState, projected: Array) -> tuple[CellState, Array]:
        state = cell(state, projected) if mask is None else cell.dropped(state, projected, mask)
        return state, state[0]

    final, states = scan(step, state, swap_time(x), prepare=cell.project)
    return final, swap_time(states)
