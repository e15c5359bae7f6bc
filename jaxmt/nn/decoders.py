"""Decoders: `step` for search and `unroll` for known targets, built from the same pieces."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxmt.nn.attention import Alignment, Attention, Source
from jaxmt.nn.cells import LSTM, CellState
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.encoders import Memory
from jaxmt.nn.layers import linear, swap_time
from jaxmt.nn.recurrence import scan


class DecoderState(NamedTuple):
    layers: tuple[CellState, ...]
    output: Float[Array, "batch size"]  # h̃_t, or h_t without attention
    step: Int[Array, " batch"]


class RecurrentDecoder(nnx.Module):
    """A stack of LSTMs that attends after its recurrent step (Luong et al. 2015, §3).

    h̃_t = tanh(W_c [c_t; h_t]) is the output and, with input feeding, joins the next step's
    input. Without attention the output is h_t and there is nothing to feed.
    """

    def __init__(
        self,
        input_size: int,
        size: int,
        num_layers: int,
        *,
        attention: Attention | None,
        input_feeding: bool,
        rngs: nnx.Rngs,
    ) -> None:
        self.size = size
        self.layers = nnx.List(
            LSTM(inputs, size, rngs=rngs) for inputs in [input_size] + [size] * (num_layers - 1)
        )
        self.attention = attention
        self.combine = linear(2 * size, size, rngs=rngs) if attention else None
        self.feed = linear(size, 4 * size, rngs=rngs) if attention and input_feeding else None

    def start(self, memory: Memory) -> tuple[Source | None, DecoderState]:
        """What stays fixed for a sentence, and the state that changes (and a beam reorders)."""
        batch = len(memory.mask)
        state = DecoderState(
            memory.final_state, jnp.zeros((batch, self.size)), jnp.zeros(batch, jnp.int32)
        )
        return self.attention.prepare(memory) if self.attention else None, state

    def step(
        self, source: Source | None, state: DecoderState, embedded: Float[Array, "batch input"]
    ) -> tuple[DecoderState, Alignment | None]:
        return self._advance(source, state, self.layers[0].project(embedded), {})

    def unroll(
        self,
        source: Source | None,
        state: DecoderState,
        embedded: Float[Array, "batch target input"],
        dropout: Dropout = NO_DROPOUT,
        steps: Int[Array, ""] | None = None,
    ) -> tuple[Float[Array, "batch target size"], Alignment | None]:
        """Every step's output and alignment. From step number `steps` on, they are padding."""
        masks = {
            depth: dropout.at(1 + depth).mask(embedded.shape[1], self.size)
            for depth in range(0 if self.feed else 1, len(self.layers))
        }

        def step(state: DecoderState, inputs: tuple) -> tuple[DecoderState, tuple]:
            state, alignment = self._advance(source, state, *inputs)
            return state, (state.output, alignment)

        def prepare(inputs: tuple) -> tuple:
            return self.layers[0].project(inputs[0]), inputs[1]

        inputs = swap_time((dropout.at(0)(embedded), masks))
        return swap_time(scan(step, state, inputs, steps, prepare=prepare)[1])

    def _advance(
        self,
        source: Source | None,
        state: DecoderState,
        projected: Float[Array, "batch gates"],
        masks: dict[int, Array | None],
    ) -> tuple[DecoderState, Alignment | None]:
        """One step. `masks[depth]` is the dropout on what that layer reads from within the loop."""

        def drop(x: Array, depth: int) -> Array:
            mask = masks.get(depth)
            return x if mask is None else x * mask

        if self.feed:
            projected += self.feed(drop(state.output, 0))
        layers: list[CellState] = []
        for depth, cell in enumerate(self.layers):
            if layers:
                projected = cell.project(drop(layers[-1].hidden, depth))
            layers.append(cell(state.layers[depth], projected))

        output, alignment = layers[-1].hidden, None
        if self.attention and self.combine and source:
            context, alignment = self.attention(output, state.step, source)
            output = jnp.tanh(self.combine(jnp.concatenate([context, output], axis=-1)))
        return DecoderState(tuple(layers), output, state.step + 1), alignment
