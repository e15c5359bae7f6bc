"""Wrappers that give a user's encoder or decoder the interface of the built-in ones."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jaxmt.nn.attention.attention import Alignment
from jaxmt.nn.decoders import DecoderState, Embedded, Features
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.encoders import Mask, Memory, mean
from jaxmt.nn.layers import expect, expect_state, swap_time
from jaxmt.nn.scan.recurrence import scan
from jaxmt.runtime.errors import InputError


class Plugged(nnx.Module):
    """Wraps a user's module, whose outputs must have `size` units."""

    def __init__(self, module: Any, size: int, attends: bool = False) -> None:
        """`attends` is True if the module is a decoder that must return attention weights."""
        self.own = module  # this attribute's name is part of the weights' names in checkpoints
        self.size, self.attends = size, attends

    def _step(self, state: Any, x: Array, memory: Memory | None) -> tuple[Any, Array, Any]:
        """Run the user's decoder on one embedded word x. Return its new state, its features and its
        attention weights, after checking the shapes of the first two."""
        new, features, weights = self.own(state, x, memory)
        expect(features, "a decoder's features", batch=len(x), size=self.size)
        expect_state(new, state, "a decoder's state", len(x))
        return new, features, weights


class PluggedEncoder(Plugged):
    """A user's encoder. It returns the states, and may return a summary too; if it does not, the
    summary is their mean."""

    def __call__(self, x: Embedded, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        """Run the user's encoder on the embeddings x, check its results' shapes, and return them as
        a `Memory`."""
        result = self.own(x, mask, dropout)
        states, summary = result if isinstance(result, tuple) else (result, None)
        expect(states, "an encoder's states", batch=len(x), source=x.shape[1], size=self.size)
        summary = mean(states, mask) if summary is None else summary
        expect(summary, "an encoder's summary", batch=len(x), size=self.size)
        return Memory(states, states, mask, summary)


class PluggedDecoder(Plugged):
    """A user's decoder in a translation model. If it `attends`, it must return attention
    weights."""

    def start(self, memory: Memory, capacity: int = 0) -> tuple[Memory, DecoderState]:
        """Return the `memory` unchanged, for every step to read, and the user's decoder's first
        state. `capacity` is unused."""
        batch = len(memory.mask)
        output, step = jnp.zeros((batch, self.size)), jnp.zeros(batch, jnp.int32)
        return memory, DecoderState(self.own.start(batch, memory), output, step)

    def step(self, memory: Memory, state: DecoderState, x: Array) -> tuple[DecoderState, Any]:
        """Run the user's decoder on the previous word's embedding x. Return the new state, and the
        alignment or, without attention, None."""
        layers, features, weights = self._step(state.layers, x, memory)
        state = DecoderState(layers, features, state.step + 1)
        if not self.attends:
            return state, None
        what = "unless model.attention.window=none, a decoder's attention weights"
        expect(weights, what, batch=len(x), source=memory.mask.shape[1])
        return state, Alignment(weights, None, jnp.zeros(len(x), bool))

    def unroll(
        self, memory: Memory, embedded: Embedded, dropout: Dropout, lengths: Array | None
    ) -> tuple[Features, Alignment | None]:
        """Run the user's decoder along a known target, with dropout on its input. Return every
        position's output and alignment. Positions beyond the longest of the rows' `lengths` are
        padding, and may be skipped."""

        def step(state: DecoderState, x: Array) -> tuple[DecoderState, tuple]:
            state, alignment = self.step(memory, state, x)
            return state, (state.output, alignment)

        steps = None if lengths is None else lengths.max()
        return swap_time(scan(step, self.start(memory)[1], swap_time(dropout(embedded)), steps)[1])


class PluggedPredictor(Plugged):
    """A user's decoder in a language model, where it is given no memory."""

    def start(self, batch: int, capacity: int = 0) -> Any:
        """Return the user's decoder's first state, and refuse one that is not all zeros. `capacity`
        is unused."""
        with jax.ensure_compile_time_eval():
            state = self.own.start(batch, None)
            if any(map(jnp.any, jax.tree.leaves(state))):
                raise InputError("in a language model, a decoder's first state must be zeros")
        return state

    def __call__(self, state: Any, x: Embedded, dropouts: Any) -> tuple[Any, Features]:
        """Run the user's decoder word by word over the embeddings x. Return its last state, and its
        features at each position. `dropouts` is unused."""
        state, features = scan(lambda old, x: self._step(old, x, None)[:2], state, swap_time(x))
        return state, swap_time(features)
