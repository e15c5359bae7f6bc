"""The Transformer's encoder and decoder (Vaswani et al. 2017)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxmt.nn.attention.attention import Alignment
from jaxmt.nn.attention.windows import Focus
from jaxmt.nn.decoders import DecoderState, Embedded, Features
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.encoders import Mask, Memory, mean
from jaxmt.nn.layers import adapter, expect
from jaxmt.nn.transformer.beam_cache import Ancestry, BeamCache, descended
from jaxmt.nn.transformer.positions import Heads, Positions
from jaxmt.nn.transformer.shape import Shape
from jaxmt.nn.transformer.sublayers import (
    FeedForward,
    KeysAndValues,
    MultiHead,
    Sight,
    States,
    make_norm,
)

Cache = KeysAndValues | BeamCache


class Order(NamedTuple):
    """The words' order, as every layer's self-attention gets it."""

    positions: Positions  # of the queries
    sight: Sight
    rotate: Callable[[Heads], Heads]


class Layer(nnx.Module):
    def __init__(self, shape: Shape, memory_size: int | None, *, rngs: nnx.Rngs) -> None:
        self.self_attention = MultiHead(shape, shape.size, shape.self_weighting, rngs=rngs)
        if memory_size:
            self.source_attention = MultiHead(shape, memory_size, shape.source_weighting, rngs=rngs)
            self.window = shape.source_window() if shape.source_window else None
        self.feed_forward = FeedForward(shape, rngs=rngs)

    def attend_to_self(
        self, x: States, order: Order, cache: Cache | None, dropout: Dropout
    ) -> tuple[States, Cache]:
        """The words join the earlier ones in any `cache`."""
        attention, rows = self.self_attention, jnp.arange(len(x))[:, None]
        own = attention.own(x)
        queries = order.rotate(attention.queries(x))
        own = own._replace(keys=order.rotate(own.keys))
        if isinstance(cache, BeamCache):
            step = order.positions[:, 0]
            context, cache = cache.attend(queries / attention.divisor, *own, step, order.sight)
            return attention.finish(x, context, dropout), cache
        if cache:
            own = jax.tree.map(lambda old, new: old.at[rows, order.positions].set(new), cache, own)
        return attention(x, queries, own, order.sight, dropout), own

    def sight_of_source(
        self, x: States, positions: Positions, mask: Mask
    ) -> tuple[Sight, Float[Array, "batch queries"] | None]:
        """And the window's centres. To a window, each query is a row of the batch."""
        if not self.window:
            return Sight(mask[:, None]), None
        both, width = x.shape[:2], mask.shape[1]
        queries = self.source_attention.enter(x).reshape(-1, x.shape[-1])
        steps = jnp.broadcast_to(positions, both).ravel()
        focus = Focus(*self.window(queries, steps, mask.sum(axis=1).repeat(both[1]), width))
        focus = focus.spread(len(queries), width)
        visible = focus.visible.reshape(*both, width) & mask[:, None]
        prior = None if isinstance(focus.prior, float) else focus.prior.reshape(visible.shape)
        centres = None if focus.centre is None else focus.centre.reshape(both)
        return Sight(visible, None, prior), centres


class Stack(nnx.Module):
    causal = True

    def __init__(
        self,
        input_size: int,
        num_layers: int,
        shape: Shape,
        memory_size: int | None = None,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.size, self.heads, self.sliding_window = shape.size, shape.heads, shape.sliding_window
        self.cached_heads = shape.key_value_heads, shape.head_size
        self.input = adapter(input_size, shape.size, rngs=rngs)
        self.layers = nnx.List(Layer(shape, memory_size, rngs=rngs) for _ in range(num_layers))
        self.norm = make_norm(shape, shape.size, rngs=rngs) if shape.pre_norm else None
        made = shape.positions(self.causal) if shape.positions else None
        self.own_positions = made if shape.own_positions else None
        if made and not shape.own_positions:
            self.positions = made

    def _of_positions(self, method: str) -> Any:
        return getattr(self.own_positions or getattr(self, "positions", None), method, None)

    def placed(self, x: States, positions: Positions, room: int) -> States:
        """At the stack's size, and with any vectors of those positions, which are below `room`."""
        x = self.input(x) if self.input else x
        if callable(self.own_positions):
            own, (batch, length) = self.own_positions(positions), positions.shape
            expect(own, "the positions' vectors", batch=batch, length=length, size=self.size)
            return x + own
        vectors = None if self.own_positions else self._of_positions("vectors")
        return x + vectors(positions, room) if vectors else x

    def order(self, positions: Positions, keys: Int[Array, " keys"]) -> Order:
        """For queries and keys at those positions."""
        offsets, bias = keys - positions[..., None], None
        visible = offsets <= 0 if self.causal else jnp.ones((1, 1, len(keys)), bool)
        if self.sliding_window:
            visible &= abs(offsets) <= self.sliding_window
        if biased := self._of_positions("attention_bias"):
            bias, (batch, queries) = biased(offsets, self.heads), positions.shape
            axes = {"batch": batch, "heads": self.heads, "queries": queries, "keys": len(keys)}
            expect(bias, "the positions' attention_bias", **axes)
        rotate = self._of_positions("rotate_heads") or (lambda x, _: x)
        return Order(positions, Sight(visible, bias), lambda x: rotate(x, positions))

    def caches(self, batch: int, room: int) -> tuple[KeysAndValues, ...]:
        empty = jnp.zeros((batch, room, *self.cached_heads))
        return (KeysAndValues(empty, empty),) * len(self.layers)

    def leave(self, x: States) -> States:
        return self.norm(x) if self.norm else x


class TransformerEncoder(Stack):
    """Its summary is the mean of its states."""

    causal = False

    def __call__(self, x: States, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        places = jnp.arange(x.shape[1])
        x = dropout.at(0)(self.placed(x, places[None], len(places)))
        order = self.order(places[None], places)
        order = order._replace(sight=Sight(order.sight.visible & mask[:, None], order.sight.bias))
        for depth, layer in enumerate(self.layers):
            x, _ = layer.attend_to_self(x, order, None, dropout.at(1 + 2 * depth))
            x = layer.feed_forward(x, dropout.at(2 + 2 * depth))
        x = self.leave(x)
        return Memory(x, x, mask, mean(x, mask))


class TransformerDecoder(Stack):
    """Its state is each layer's keys and values of the words so far. Its alignment is the last
    layer's attention to the source, as the mean of its heads."""

    def start(self, memory: Memory, room: int) -> tuple[tuple, DecoderState]:
        batch = len(memory.mask)
        seen = [x.source_attention.remember(memory.keys, memory.values) for x in self.layers]
        caches = self.caches(batch, room)
        state = DecoderState(caches, jnp.zeros((batch, self.size)), jnp.zeros(batch, jnp.int32))
        return (seen, memory.mask), state

    def step(
        self, source: tuple, state: DecoderState, embedded: Float[Array, "batch input"]
    ) -> tuple[DecoderState, Alignment]:
        x, caches, alignment = self._run(
            source, embedded[:, None], state.step[:, None], state.layers, NO_DROPOUT
        )
        only = jax.tree.map(lambda x: x[:, 0], alignment)
        return DecoderState(caches, x[:, 0], state.step + 1), only

    @property
    def can_share_caches(self) -> bool:
        """A user's score or normalizer may count on the keys being in the words' order, and a
        rotation on a position for each query."""
        attention = self.layers[0].self_attention
        rotates = hasattr(self.own_positions, "rotate_heads")
        return not (attention.score or attention.normalizer or rotates)

    def beam_caches(self, batch: int, beam: int, room: int) -> tuple[BeamCache, ...]:
        return (BeamCache.empty(batch, beam, room, *self.cached_heads),) * len(self.layers)

    def step_beam(
        self,
        source: tuple,
        caches: tuple[BeamCache, ...],
        ancestry: Ancestry,
        step: Int[Array, " batch"],
        embedded: Float[Array, "batch beam input"],
    ) -> tuple[tuple[BeamCache, ...], Ancestry, Float[Array, "batch beam size"], Alignment]:
        """`step` for all of a sentence's hypotheses, as so many queries at one position."""
        ancestry = descended(ancestry, step)
        x, caches, alignment = self._run(
            source, embedded, step[:, None], caches, NO_DROPOUT, ancestry
        )
        return caches, ancestry, x, alignment

    def unroll(
        self,
        memory: Memory,
        embedded: Embedded,
        dropout: Dropout = NO_DROPOUT,
        steps: Array | None = None,
    ) -> tuple[Features, Alignment]:
        positions = jnp.arange(embedded.shape[1])[None]
        x, _, alignment = self._run(self.start(memory, 0)[0], embedded, positions, (), dropout)
        return x, alignment

    def _run(
        self,
        source: tuple,
        x: States,
        positions: Positions,
        caches: tuple,
        dropout: Dropout,
        ancestry: Ancestry | None = None,
    ) -> tuple[States, tuple, Alignment]:
        """The words at those positions. With `caches`, they join the earlier words there."""
        if ancestry is None:
            room = caches[0].room if caches else x.shape[1]
            order = self.order(positions, jnp.arange(room))
        else:
            _, beam, places = ancestry.shape
            room, order = places // beam, self.order(positions, jnp.arange(places) // beam)
            visible = ancestry & order.sight.visible if self.sliding_window else ancestry
            order = order._replace(sight=Sight(visible, order.sight.bias))
        (sources, mask), kept, cut = source, [], jnp.zeros(x.shape[:2], bool)
        x = dropout.at(0)(self.placed(x, positions, room))
        for depth, (layer, seen) in enumerate(zip(self.layers, sources, strict=True)):
            cache, attention = caches[depth] if caches else None, layer.source_attention
            x, own = layer.attend_to_self(x, order, cache, dropout.at(1 + 3 * depth))
            kept.append(own)
            queries, (sight, centres) = (
                attention.queries(x),
                layer.sight_of_source(x, positions, mask),
            )
            cut |= (sight.visible != mask[:, None]).any(axis=-1)
            x = attention(x, queries, seen, sight, dropout.at(2 + 3 * depth))
            x = layer.feed_forward(x, dropout.at(3 + 3 * depth))
        weights = attention.weights(queries, seen, sight).mean(axis=1)
        return self.leave(x), tuple(kept), Alignment(weights, centres, cut)
