"""Decoders of a target given a source. `step` serves search, and `unroll` known targets."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxmt.nn.attention.attention import Alignment, Attention
from jaxmt.nn.bridges import Bridge
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.encoders import Memory
from jaxmt.nn.layers import Tanh, expect_state, linear, links, swap_time
from jaxmt.nn.recurrent.cells import CellMaker, CellState
from jaxmt.nn.recurrent.readouts import Readout
from jaxmt.nn.scan.recurrence import scan

Embedded = Float[Array, "batch target input"]
Features = Float[Array, "batch target size"]


class DecoderState(NamedTuple):
    """The state that a decoder carries between steps. Every array is batch-first."""

    layers: tuple[Any, ...]
    output: Float[Array, "batch size"]  # h̃_t, for the output layer
    step: Int[Array, " batch"]
    attention: Any = ()  # the attention score's state, if it has one


class Decoder(Protocol):
    """The interface of a decoder that is conditioned on a source."""

    size: int  # of h̃_t

    def start(self, memory: Memory, capacity: int) -> tuple[Any, DecoderState]:
        """Return the `source` that every `step` reads, and the state before the first step.

        The source is fixed for a sentence, whereas a beam search reorders the state. The state must
        have space for `capacity` steps.
        """
        ...

    def step(
        self, source: Any, state: DecoderState, embedded: Float[Array, "batch input"]
    ) -> tuple[DecoderState, Alignment | None]:
        """Read the previous word's embedding. Return the new state, and the step's alignment."""
        ...

    def unroll(
        self, memory: Memory, embedded: Embedded, dropout: Dropout, lengths: Array | None
    ) -> tuple[Features, Alignment | None]:
        """Decode a known target, given the embedding of the word before each position. Return every
        position's output and alignment. A row's positions from its entry in `lengths` on are
        padding, and may be skipped."""
        ...


class Context(enum.StrEnum):
    """Where a recurrent decoder's context c_t comes from. `RecurrentDecoder` explains each."""

    AFTER = "after"
    BEFORE = "before"
    EVERY_STEP = "every_step"
    READOUT = "readout"
    NONE = "none"


class RecurrentDecoder(nnx.Module):
    """h_t = cells([E y_{t-1}; fed], h_{t-1});  h̃_t = readout([c_t; h_t]).

    `context` says what c_t is, and with it what is fed:

        after       attention from h_t (Luong et al. 2015)           h̃_{t-1}, with `input_feeding`
        before      attention from h_{t-1} (Bahdanau et al. 2015)    c_t
        every_step  v = tanh(W summary) (Cho et al. 2014)            v, which the bridge gets too
        readout     the summary
        none        there is none (Sutskever et al. 2014)

    With a `counterpart` size, the output is [h̃_t; tanh(W' [c_t; h_t])]: a speller's separate path.
    """

    def __init__(
        self,
        input_size: int,
        size: int,
        num_layers: int,
        *,
        cell: CellMaker,
        context: str,
        context_size: int,
        attention: Attention | None,
        input_feeding: bool,
        bridge: Bridge,
        readout: Callable[[int], Readout],
        residual: bool,
        layer_norm: bool,
        counterpart: int = 0,
        rngs: nnx.Rngs,
    ) -> None:
        """`cell` builds each layer's cell, and `readout` builds the readout for a given input size.
        `context` is a value of `Context`, and `context_size` is the size of c_t. `counterpart` is
        the number of extra output units for a character speller."""
        context = Context(context)
        self.context, self.attention, self.bridge = context, attention, bridge
        self.layers = nnx.List(
            cell(inputs, size, rngs=rngs) for inputs in [input_size] + [size] * (num_layers - 1)
        )
        self.links = links(size, num_layers, residual=residual, layer_norm=layer_norm, rngs=rngs)
        self.summarise = (
            Tanh(context_size, context_size, rngs=rngs) if context is Context.EVERY_STEP else None
        )
        combined = size + context_size * (context is not Context.NONE)
        self.combine = readout(combined)
        self.size = self.combine.size
        fed_sizes = {Context.AFTER: self.size * input_feeding, Context.BEFORE: context_size}
        fed = context_size if self.summarise else fed_sizes.get(context)
        self.feed = linear(fed, self.layers[0].projected_size, rngs=rngs) if fed else None
        self.counterpart = Tanh(combined, counterpart, rngs=rngs) if counterpart else None

    def start(self, memory: Memory, capacity: int = 0) -> tuple[Any, DecoderState]:
        """Return the `source` that every `step` reads, and the first state, which the bridge
        computes.

        The source is attention's keys and values, or else the summary vector, or else None.
        `capacity` is unused, since the state does not grow.
        """
        batch = len(memory.mask)
        if self.summarise:
            memory = memory._replace(summary=self.summarise(memory.summary))
        layers = tuple(self.bridge(memory, [cell.zeros(batch) for cell in self.layers]))
        width = self.size + (self.counterpart.out_features if self.counterpart else 0)
        state = DecoderState(layers, jnp.zeros((batch, width)), jnp.zeros(batch, jnp.int32))
        if self.attention:
            source, score_state = self.attention.prepare(memory)
            return source, state._replace(attention=score_state)
        return None if self.context is Context.NONE else memory.summary, state

    def step(
        self, source: Any, state: DecoderState, embedded: Float[Array, "batch input"]
    ) -> tuple[DecoderState, Alignment | None]:
        """Read the previous word's embedding. Return the new state, and the alignment if the
        decoder has attention."""
        return self._advance(source, state, self.layers[0].project(embedded), embedded, {})

    def unroll(
        self,
        memory: Memory,
        embedded: Embedded,
        dropout: Dropout = NO_DROPOUT,
        lengths: Array | None = None,
    ) -> tuple[Features, Alignment | None]:
        """Run the decoder along a known target, given the embedding of the word before each
        position. Return every position's output and alignment. Positions beyond the longest of
        the rows' `lengths` are padding, and may be skipped."""
        source, first = self.start(memory)
        sizes = {0: self.feed.in_features} if self.feed else {}
        sizes |= {depth: cell.size for depth, cell in enumerate(self.layers) if depth}
        masks = {k: dropout.at(1 + k).mask(embedded.shape[1], size) for k, size in sizes.items()}

        def step(state: DecoderState, inputs: tuple) -> tuple[DecoderState, tuple]:
            state, alignment = self._advance(source, state, *inputs)
            return state, (state.output, alignment)

        def prepare(inputs: tuple) -> tuple:
            return self.layers[0].project(inputs[0]), *inputs

        inputs = swap_time((dropout.at(0)(embedded), masks))
        steps = None if lengths is None else lengths.max()
        return swap_time(scan(step, first, inputs, steps, prepare=prepare)[1])

    def _advance(
        self,
        source: Any,
        state: DecoderState,
        projected: Float[Array, "batch gates"],
        embedded: Float[Array, "batch input"],
        masks: dict[int, Array | None],
    ) -> tuple[DecoderState, Alignment | None]:
        """Take one decoder step, and return the new state and the alignment.

        `embedded` is the previous word's embedding, and `projected` is the first cell's W x + b of
        it. `masks[depth]` is the dropout mask on that layer's input. For layer 0, it covers only
        the vector that is fed in beside the embedding.
        """

        def drop(x: Array, depth: int) -> Array:
            mask = masks.get(depth)
            return x if mask is None else x * mask

        context, alignment, score_state = source, None, state.attention
        if self.attention and self.context is Context.BEFORE:
            context, alignment, score_state = self.attention(
                state.layers[-1][0], state.step, source, score_state
            )
        if self.feed:
            fed = state.output[:, : self.size] if self.context is Context.AFTER else context
            projected += self.feed(drop(fed, 0))

        x = embedded
        layers: list[CellState] = []
        for depth, (cell, link) in enumerate(zip(self.layers, self.links, strict=True)):
            if depth:
                projected = cell.project(drop(x, depth))
            layers.append(cell(state.layers[depth], projected))
            expect_state(layers[-1], state.layers[depth], "a cell's state", len(x))
            x = link(layers[-1][0], x)

        if self.attention and self.context is Context.AFTER:
            context, alignment, score_state = self.attention(x, state.step, source, score_state)
        if context is not None:
            x = jnp.concatenate([context, x], axis=-1)
        output = self.combine(x, embedded)
        if self.counterpart:
            output = jnp.concatenate([output, self.counterpart(x)], axis=-1)
        return DecoderState(tuple(layers), output, state.step + 1, score_state), alignment
