"""Bridges: a recurrent decoder's first state, from the encoder's memory."""

from collections.abc import Sequence
from typing import Protocol

from flax import nnx

from jaxmt.nn.encoders import Memory
from jaxmt.nn.layers import Tanh
from jaxmt.nn.recurrent.cells import CellState

States = Sequence[CellState]


class Bridge(Protocol):
    """Computes a recurrent decoder's first state from the encoder's output."""

    def __call__(self, memory: Memory, zeros: States) -> States:
        """Return each decoder layer's first state. `zeros` has an all-zero state for each layer,
        which shows the shapes."""
        ...


class Copy(nnx.Module):
    """Layer l goes on from the encoder's layer l (Sutskever et al. 2014)."""

    def __call__(self, memory: Memory, zeros: States) -> States:
        """Start each decoder layer from the last state of the same encoder layer."""
        return memory.final_state


class Zeros(nnx.Module):
    """Every layer starts from zeros."""

    def __call__(self, memory: Memory, zeros: States) -> States:
        """Start each decoder layer from zeros, ignoring the source."""
        return zeros


class FirstLayer(nnx.Module):
    """The summary is the first layer's h, and all else is zero (Luong and Manning 2016)."""

    def __call__(self, memory: Memory, zeros: States) -> States:
        """Return each decoder layer's first state: zeros, except that the first layer's h is the
        source's summary vector."""
        return [(memory.summary, *zeros[0][1:]), *zeros[1:]]


class FromSummary(nnx.Module):
    """h_0 = tanh(W_l v) in each layer l, where v is that `part` of the summary. Any other vector
    of the state is zero."""

    def __init__(self, part: range, size: int, num_layers: int, *, rngs: nnx.Rngs) -> None:
        """`part` is the range of the summary vector's units that every layer reads."""
        self.part = part
        self.layers = nnx.List(Tanh(len(part), size, rngs=rngs) for _ in range(num_layers))

    def __call__(self, memory: Memory, zeros: States) -> States:
        """Return each decoder layer's first state, whose h is computed from the source's summary
        vector."""
        v = memory.summary[:, self.part.start : self.part.stop]
        return [(layer(v), *state[1:]) for layer, state in zip(self.layers, zeros, strict=True)]
