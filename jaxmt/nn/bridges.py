"""Bridges: a recurrent decoder's first state, from the encoder's memory."""

from collections.abc import Sequence
from typing import Protocol

from flax import nnx

from jaxmt.nn.encoders import Memory
from jaxmt.nn.layers import Tanh
from jaxmt.nn.recurrent.cells import CellState

States = Sequence[CellState]


class Bridge(Protocol):
    """Returns the first state of each decoder layer, given those states as `zeros`."""

    def __call__(self, memory: Memory, zeros: States) -> States: ...


class Copy(nnx.Module):
    """Layer l goes on from the encoder's layer l (Sutskever et al. 2014)."""

    def __call__(self, memory: Memory, zeros: States) -> States:
        return memory.final_state


class Zeros(nnx.Module):
    """Every layer starts from zeros."""

    def __call__(self, memory: Memory, zeros: States) -> States:
        return zeros


class FirstLayer(nnx.Module):
    """The summary is the first layer's h, and all else is zero (Luong and Manning 2016)."""

    def __call__(self, memory: Memory, zeros: States) -> States:
        return [(memory.summary, *zeros[0][1:]), *zeros[1:]]


class FromSummary(nnx.Module):
    """h_0 = tanh(W_l v) in each layer l, where v is that `part` of the summary. Any other vector
    of the state is zero."""

    def __init__(self, part: range, size: int, num_layers: int, *, rngs: nnx.Rngs) -> None:
        self.part = part
        self.layers = nnx.List(Tanh(len(part), size, rngs=rngs) for _ in range(num_layers))

    def __call__(self, memory: Memory, zeros: States) -> States:
        v = memory.summary[:, self.part.start : self.part.stop]
        return [(layer(v), *state[1:]) for layer, state in zip(self.layers, zeros, strict=True)]
