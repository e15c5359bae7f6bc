"""The Transformer's encoder and decoder (Vaswani et al. 2017)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.attention.attention import Alignment
from jaxmt.nn.attention.normalizers import Normalizer, normalize, softmax
from jaxmt.nn.attention.scores import Score, has_state
from jaxmt.nn.decoders import DecoderState, Embedded, Features
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.encoders import Mask, Memory, mean
from jaxmt.nn.layers import adapter, expect, linear
from jaxmt.nn.transformer.beam_cache import Ancestry, BeamCache, descended
from jaxmt.system.errors import InputError

States = Float[Array, "batch length size"]
Heads = Float[Array, "batch length heads head_size"]
Visible = Bool[Array, "#batch #queries keys"]


class Weighting(NamedTuple):
    """Makers of a user's parts, in place of the scaled dot product and the softmax."""

    score: Callable[[int], Score] | None = None  # given a head's size; a layer's heads share it
    normalizer: Callable[[], Normalizer] | None = None


class Shape(NamedTuple):
    size: int
    heads: int
    feedforward: int
    pre_norm: bool
    activation: str = "relu"
    bias: bool = False  # in attention's projections
    epsilon: float = 1e-6  # of layer norm
    self_weighting: Weighting = Weighting()
    source_weighting: Weighting = Weighting()
    positions: Callable[[], Callable[[Array], Array]] | None = None  # in place of the sinusoids


class KeysAndValues(NamedTuple):
    keys: Heads
    values: Heads

    @property
    def room(self) -> int:
        return self.keys.shape[1]


def sinusoids(positions: Int[Array, "..."], size: int) -> Float[Array, "... size"]:
    """Entry 2i is sin(position / 10000^(2i / size)), and entry 2i + 1 is that angle's cosine."""
    entries = jnp.arange(size)
    angles = positions[..., None] / 10000 ** ((entries - entries % 2) / size)
    return jnp.where(entries % 2, jnp.cos(angles), jnp.sin(angles))


def sinusoid_table(count: int, size: int) -> np.ndarray:
    """The first positions' `sinusoids`, as a constant. XLA would work them out for every reader."""
    entries = np.arange(size)
    angles = np.arange(count)[:, None] / 10000 ** ((entries - entries % 2) / size)
    return np.where(entries % 2, np.cos(angles), np.sin(angles)).astype(np.float32)


class Sublayer(nnx.Module):
    """LayerNorm(x + dropout(f(x))) or, with `pre_norm`, x + dropout(f(LayerNorm(x)))."""

    def __init__(self, shape: Shape, *, rngs: nnx.Rngs) -> None:
        self.pre_norm = shape.pre_norm
        self.norm = nnx.LayerNorm(shape.size, epsilon=shape.epsilon, rngs=rngs)

    def enter(self, x: States) -> States:
        return self.norm(x) if self.pre_norm else x

    def leave(self, x: States, result: States, dropout: Dropout) -> States:
        x += dropout(result)
        return x if self.pre_norm else self.norm(x)


class FeedForward(Sublayer):
    """f(x) = W_2 relu(W_1 x + b_1) + b_2, or the same with GELU in its tanh form."""

    def __init__(self, shape: Shape, *, rngs: nnx.Rngs) -> None:
        super().__init__(shape, rngs=rngs)
        self.activation = {"relu": jax.nn.relu, "gelu": jax.nn.gelu}[shape.activation]
        self.first = linear(shape.size, shape.feedforward, bias=True, rngs=rngs)
        self.second = linear(shape.feedforward, shape.size, bias=True, rngs=rngs)

    def __call__(self, x: States, dropout: Dropout) -> States:
        return self.leave(x, self.second(self.activation(self.first(self.enter(x)))), dropout)


class MultiHead(Sublayer):
    """f(x) = W_o [softmax(Q Kᵀ / √head_size) V, for each head]."""

    def __init__(self, shape: Shape, memory_size: int, own: Weighting, *, rngs: nnx.Rngs) -> None:
        super().__init__(shape, rngs=rngs)
        self.heads = shape.heads
        self.query = linear(shape.size, shape.size, bias=shape.bias, rngs=rngs)
        self.key = linear(memory_size, shape.size, bias=shape.bias, rngs=rngs)
        self.value = linear(memory_size, shape.size, bias=shape.bias, rngs=rngs)
        self.output = linear(shape.size, shape.size, bias=shape.bias, rngs=rngs)
        self.score = own.score(shape.size // shape.heads) if own.score else None
        self.normalizer = own.normalizer() if own.normalizer else None
        self.record: Callable[[Array], None] | None = None  # if set, it is shown the weights
        if has_state(self.score):
            raise InputError("a score with a state needs a recurrent decoder, not a Transformer")

    def remember(self, keys: States, values: States) -> KeysAndValues:
        return KeysAndValues(self._split(self.key(keys)), self._split(self.value(values)))

    def own(self, x: States) -> KeysAndValues:
        """For self-attention."""
        x = self.enter(x)
        return self.remember(x, x)

    def queries(self, x: States) -> Heads:
        return self._split(self.query(self.enter(x)))

    def __call__(self, x: States, seen: KeysAndValues, mask: Visible, dropout: Dropout) -> States:
        return self.attend(x, self.queries(x), seen, mask, dropout)

    def attend(
        self,
        x: States,
        queries: Heads,
        seen: KeysAndValues,
        mask: Visible,
        dropout: Dropout,
        bias: Float[Array, "batch heads queries keys"] | None = None,
    ) -> States:
        if self.record:
            self.record(self.weights(queries, seen, mask, bias))
        if self.score or self.normalizer:
            weights = self.weights(queries, seen, mask, bias)
            context = jnp.einsum("bhqk,bkhd->bqhd", weights, seen.values)
        else:
            context = jax.nn.dot_product_attention(queries, *seen, bias, mask[:, None])
        # With nothing to see, the softmax would spread over the padding.
        context = context.reshape(x.shape) * mask.any(axis=-1, keepdims=True)
        return self.leave(x, self.output(context), dropout)

    def weights(
        self, queries: Heads, seen: KeysAndValues, mask: Visible, bias: Array | None = None
    ) -> Float[Array, "batch heads queries keys"]:
        """Which the fused attention does not give."""
        if self.score:
            logits = _own_logits(self.score, queries, seen.keys)
        else:
            logits = jnp.einsum("bqhd,bkhd->bhqk", queries, seen.keys) / queries.shape[-1] ** 0.5
        logits = logits if bias is None else logits + bias
        visible = jnp.broadcast_to(mask[:, None], logits.shape)
        rows = (x.reshape(-1, logits.shape[-1]) for x in (logits, visible))
        return normalize(self.normalizer or softmax, *rows).reshape(logits.shape)

    def _split(self, x: States) -> Heads:
        return x.reshape(*x.shape[:2], self.heads, -1)


def _own_logits(score: Score, queries: Heads, keys: Heads) -> Array:
    """To the score, each head of each sentence is a row of the batch."""
    batch, _, heads, size = queries.shape
    queries, keys = (x.swapaxes(1, 2).reshape(batch * heads, -1, size) for x in (queries, keys))
    prepared = score.keys(keys)

    def at_step(query: Array) -> Array:
        logits = score(query, prepared)
        expect(logits, "a score", batch=len(query), source=keys.shape[1])
        return logits

    return jax.vmap(at_step, 1, 1)(queries).reshape(batch, heads, -1, keys.shape[1])


class Layer(nnx.Module):
    def __init__(self, shape: Shape, memory_size: int | None, *, rngs: nnx.Rngs) -> None:
        self.self_attention = MultiHead(shape, shape.size, shape.self_weighting, rngs=rngs)
        if memory_size:
            self.source_attention = MultiHead(shape, memory_size, shape.source_weighting, rngs=rngs)
        self.feed_forward = FeedForward(shape, rngs=rngs)

    def look_back(
        self, x: States, positions: Array, cache: KeysAndValues | BeamCache | None, dropout: Dropout
    ) -> tuple[States, KeysAndValues | BeamCache]:
        """Self-attention from the words at those positions, which join the earlier ones in any
        `cache`."""
        attention, rows = self.self_attention, jnp.arange(len(x))[:, None]
        own = attention.own(x)
        if isinstance(cache, BeamCache):
            context, cache = cache.attend(attention.queries(x), *own, positions[:, 0])
            return attention.leave(x, attention.output(context.reshape(x.shape)), dropout), cache
        if cache:
            own = jax.tree.map(lambda old, new: old.at[rows, positions].set(new), cache, own)
        earlier = jnp.arange(own.keys.shape[1]) <= positions[..., None]
        return attention(x, own, earlier, dropout), own


class Stack(nnx.Module):
    def __init__(
        self,
        input_size: int,
        num_layers: int,
        shape: Shape,
        memory_size: int | None = None,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.size, self.heads = shape.size, shape.heads
        self.input = adapter(input_size, shape.size, rngs=rngs)
        self.layers = nnx.List(Layer(shape, memory_size, rngs=rngs) for _ in range(num_layers))
        last = shape.pre_norm
        self.norm = nnx.LayerNorm(shape.size, epsilon=shape.epsilon, rngs=rngs) if last else None
        self.own_positions = shape.positions() if shape.positions else None

    def encoded(self, positions: Int[Array, "batch length"]) -> States:
        if not self.own_positions:
            return sinusoids(positions, self.size)
        x, (batch, length) = self.own_positions(positions), positions.shape
        expect(x, "the positions' vectors", batch=batch, length=length, size=self.size)
        return x

    def caches(self, batch: int, room: int) -> tuple[KeysAndValues, ...]:
        empty = jnp.zeros((batch, room, self.heads, self.size // self.heads))
        return (KeysAndValues(empty, empty),) * len(self.layers)

    def enter(self, x: States, positions: Array, room: int, dropout: Dropout) -> States:
        """A position past the `room` gives NaN."""
        x = self.input(x) if self.input else x
        if self.own_positions:
            return dropout.at(0)(x + self.encoded(positions))
        return dropout.at(0)(x + jnp.take(sinusoid_table(room, self.size), positions, axis=0))

    def leave(self, x: States) -> States:
        return self.norm(x) if self.norm else x


class TransformerEncoder(Stack):
    """Its summary is the mean of its states."""

    def __call__(self, x: States, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        x = self.enter(x, jnp.arange(x.shape[1])[None], x.shape[1], dropout)
        for depth, layer in enumerate(self.layers):
            attention = layer.self_attention
            x = attention(x, attention.own(x), mask[:, None], dropout.at(1 + 2 * depth))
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
        """A user's score or normalizer may count on the keys being in the words' order."""
        attention = self.layers[0].self_attention
        return not (attention.score or attention.normalizer)

    def beam_caches(self, batch: int, beam: int, room: int) -> tuple[BeamCache, ...]:
        empty = BeamCache.empty(batch, beam, room, self.heads, self.size // self.heads)
        return (empty,) * len(self.layers)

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
        caches = tuple(cache._replace(ancestry=ancestry) for cache in caches)
        x, caches, alignment = self._run(source, embedded, step[:, None], caches, NO_DROPOUT)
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
        self, source: tuple, x: States, positions: Array, caches: tuple, dropout: Dropout
    ) -> tuple[States, tuple, Alignment]:
        """The words at those positions. With `caches`, they join the earlier words there."""
        sources, mask = source
        x, kept = self.enter(x, positions, caches[0].room if caches else x.shape[1], dropout), []
        for depth, (layer, seen) in enumerate(zip(self.layers, sources, strict=True)):
            cache = caches[depth] if caches else None
            queries, own = layer.look_back(x, positions, cache, dropout.at(1 + 3 * depth))
            kept.append(own)
            x = layer.source_attention(queries, seen, mask[:, None], dropout.at(2 + 3 * depth))
            x = layer.feed_forward(x, dropout.at(3 + 3 * depth))
        last = layer.source_attention
        weights = last.weights(last.queries(queries), seen, mask[:, None]).mean(axis=1)
        return self.leave(x), tuple(kept), Alignment(weights, None, jnp.zeros(x.shape[:2], bool))
