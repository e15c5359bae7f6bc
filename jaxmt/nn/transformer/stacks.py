"""The Transformer's encoder and decoder (Vaswani et al. 2017)."""

from typing import Any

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
from jaxmt.nn.transformer.beam_cache import Ancestry, BeamCache, extend_ancestry
from jaxmt.nn.transformer.plugged import (
    PluggedCache,
    PluggedFeedForward,
    PluggedSelfAttention,
    PluggedSourceAttention,
)
from jaxmt.nn.transformer.positions import Positions
from jaxmt.nn.transformer.sublayers import (
    FeedForward,
    KeysAndValues,
    Masking,
    MultiHead,
    Shape,
    States,
    WordOrder,
    make_norm,
)

Cache = KeysAndValues | BeamCache | PluggedCache


class Layer(nnx.Module):
    """Self-attention, then attention to a source if there is a `memory_size`, then feed-forward.
    Each of the three is the user's block if `shape` makes one for this layer."""

    def __init__(
        self, shape: Shape, memory_size: int | None, causal: bool, depth: int, *, rngs: nnx.Rngs
    ) -> None:
        """`memory_size` is the size of the encoder's states, or None for a layer that attends to no
        source. `depth` is the layer's index in its stack."""
        own = shape.own_self_attention(causal, depth)
        self.self_attention: Any = (
            MultiHead(shape, shape.size, shape.self_weighting, rngs=rngs)
            if own is None
            else PluggedSelfAttention(own, shape, causal, rngs=rngs)
        )
        if memory_size:
            own = shape.own_source_attention(causal, depth)
            self.source_attention: Any = (
                MultiHead(shape, memory_size, shape.source_weighting, rngs=rngs)
                if own is None
                else PluggedSourceAttention(own, shape, rngs=rngs)
            )
            self.window = shape.source_window() if shape.source_window else None
        own = shape.own_feedforward(causal, depth)
        self.feed_forward = (
            FeedForward(shape, rngs=rngs)
            if own is None
            else PluggedFeedForward(own, shape, rngs=rngs)
        )

    def attend_to_self(
        self, x: States, order: WordOrder, cache: Any, dropout: Dropout, mask: Mask | None = None
    ) -> tuple[States, Cache | None]:
        """Apply the self-attention sublayer to x, over the earlier words in any `cache` too. Return
        the result, and the cache of all words so far. `order` has the words' positions, visibility
        and rotation, and `mask` is False where x is padding."""
        attention, rows = self.self_attention, jnp.arange(len(x))[:, None]
        if isinstance(attention, PluggedSelfAttention):
            return attention(x, order, cache, dropout, mask)
        attended = attention.self_keys_and_values(x)
        queries = order.rotate(attention.queries(x), order.positions)
        attended = attended._replace(keys=order.rotate(attended.keys, order.positions))
        if isinstance(cache, BeamCache):
            scaled, step = queries / attention.divisor, order.positions[:, 0]
            context, cache = cache.attend(
                scaled, attended.keys, attended.values, step, order.masking
            )
            return attention.finish(x, context, dropout), cache
        if cache:
            places = rows, order.positions
            attended = jax.tree.map(lambda old, new: old.at[places].set(new), cache, attended)
        return attention(x, queries, attended, order.masking, dropout), attended

    def attend_to_source(
        self,
        x: States,
        attended: Any,
        masking: Masking,
        dropout: Dropout,
        mask: Mask | None,
        with_weights: bool,
    ) -> tuple[States, Float[Array, "batch heads queries keys"] | None]:
        """Apply the sublayer that attends to the source's keys and values in `attended`. Return the
        result, and the attention weights at least if `with_weights` asks for them."""
        attention = self.source_attention
        if isinstance(attention, PluggedSourceAttention):
            return attention(x, attended, masking, dropout, mask)
        queries = attention.queries(x)
        x = attention(x, queries, attended, masking, dropout)
        return x, attention.weights(queries, attended, masking) if with_weights else None

    def source_masking(
        self, x: States, positions: Positions, mask: Mask
    ) -> tuple[Masking, Float[Array, "batch queries"] | None]:
        """Return which source words each target position may attend to, and the centres of a local
        attention window, or None without one.

        x has the decoder states at the target `positions`, and `mask` is False at the source's
        padding. The window is called with one row for each target position.
        """
        if not self.window:
            return Masking(mask[:, None]), None
        batch_and_length, width = x.shape[:2], mask.shape[1]
        queries = self.source_attention.enter(x).reshape(-1, x.shape[-1])
        steps = jnp.broadcast_to(positions, batch_and_length).ravel()
        focus = Focus(
            *self.window(queries, steps, mask.sum(axis=1).repeat(batch_and_length[1]), width)
        )
        focus = focus.spread(len(queries), width)
        visible = focus.visible.reshape(*batch_and_length, width) & mask[:, None]
        prior = None if isinstance(focus.prior, float) else focus.prior.reshape(visible.shape)
        centres = None if focus.centre is None else focus.centre.reshape(batch_and_length)
        return Masking(visible, None, prior), centres


class Stack(nnx.Module):
    """The layers and the positions that all of the Transformer's encoders and decoders have."""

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
        """`shape` has the layers' hyperparameters. `memory_size` is the size of the encoder's
        states, if the layers attend to a source."""
        self.size, self.heads, self.sliding_window = shape.size, shape.heads, shape.sliding_window
        self.cached_heads = shape.key_value_heads, shape.head_size
        self.input = adapter(input_size, shape.size, rngs=rngs)
        self.layers = nnx.List(
            Layer(shape, memory_size, self.causal, depth, rngs=rngs) for depth in range(num_layers)
        )
        self.norm = make_norm(shape, shape.size, rngs=rngs) if shape.pre_norm else None
        made = shape.positions(self.causal) if shape.positions else None
        # A user's part and a built-in one have different names in checkpoints.
        self.own_positions = made if shape.own_positions else None
        if made and not shape.own_positions:
            self.positions = made
        rotates, has_bias = hasattr(made, "rotate_heads"), hasattr(made, "attention_bias")
        for layer in self.layers:
            if isinstance(layer.self_attention, PluggedSelfAttention):
                layer.self_attention.check_positions(rotates, has_bias, shape.sliding_window)

    def _positions_method(self, method: str) -> Any:
        """Return the named method of the position encoding, such as "rotate_heads", or None if it
        has no such method."""
        return getattr(self.own_positions or getattr(self, "positions", None), method, None)

    def add_positions(self, x: States, positions: Positions, capacity: int) -> States:
        """Map embeddings to the stack's size, and add the vectors of their positions if the stack
        has such vectors. All positions must be below `capacity`."""
        x = self.input(x) if self.input else x
        if callable(self.own_positions):
            added, (batch, length) = self.own_positions(positions), positions.shape
            expect(added, "the positions' vectors", batch=batch, length=length, size=self.size)
            return x + added
        vectors = None if self.own_positions else self._positions_method("vectors")
        return x + vectors(positions, capacity) if vectors else x

    def order(self, positions: Positions, keys: Int[Array, " keys"]) -> WordOrder:
        """Return self-attention's mask, position bias and rotary function, for queries at
        `positions` and keys at the positions `keys`."""
        offsets, bias = keys - positions[..., None], None
        visible = offsets <= 0 if self.causal else jnp.ones((1, 1, len(keys)), bool)
        if self.sliding_window:
            visible &= abs(offsets) <= self.sliding_window
        if biased := self._positions_method("attention_bias"):
            bias, (batch, queries) = biased(offsets, self.heads), positions.shape
            axes = {"batch": batch, "heads": self.heads, "queries": queries, "keys": len(keys)}
            expect(bias, "the positions' attention_bias", **axes)
        rotate = self._positions_method("rotate_heads") or (lambda x, _: x)
        return WordOrder(positions, Masking(visible, bias), rotate)

    def caches(self, batch: int, capacity: int) -> tuple[Cache, ...]:
        """Return an empty cache for each layer's self-attention."""
        empty = jnp.zeros((batch, capacity, *self.cached_heads))
        return tuple(
            layer.self_attention.cache(batch, capacity)
            if isinstance(layer.self_attention, PluggedSelfAttention)
            else KeysAndValues(empty, empty)
            for layer in self.layers
        )

    def leave(self, x: States) -> States:
        """Apply the final norm, which only a stack with `pre_norm` has."""
        return self.norm(x) if self.norm else x


class TransformerEncoder(Stack):
    """Layers of self-attention over the whole source. The summary is the mean of the states."""

    causal = False

    def __call__(self, x: States, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        """Add positions to the embeddings x and run the layers. `mask` is False at padding, which
        no word attends to."""
        places = jnp.arange(x.shape[1])
        x = dropout.at(0)(self.add_positions(x, places[None], len(places)))
        order = self.order(places[None], places)
        order = order._replace(
            masking=Masking(order.masking.visible & mask[:, None], order.masking.bias)
        )
        for depth, layer in enumerate(self.layers):
            x, _ = layer.attend_to_self(x, order, None, dropout.at(1 + 2 * depth), mask)
            x = layer.feed_forward(x, dropout.at(2 + 2 * depth), mask)
        x = self.leave(x)
        return Memory(x, x, mask, mean(x, mask))


class TransformerDecoder(Stack):
    """Layers of causal self-attention and attention to the source.

    The state is each layer's keys and values of the words so far. The alignment is the last layer's
    attention to the source, as the mean of its heads.
    """

    def start(self, memory: Memory, capacity: int) -> tuple[tuple, DecoderState]:
        """Return the `source` that every `step` reads, and the first state. The source is each
        layer's keys and values of the `memory`, and its mask. The state has empty caches for
        `capacity` words."""
        batch, caches = len(memory.mask), self.caches(len(memory.mask), capacity)
        state = DecoderState(caches, jnp.zeros((batch, self.size)), jnp.zeros(batch, jnp.int32))
        return self._source(memory), state

    def _source(self, memory: Memory) -> tuple:
        """Return each layer's keys and values of the `memory`, and its mask."""
        attended = [
            layer.source_attention.keys_and_values(memory.keys, memory.values)
            for layer in self.layers
        ]
        return attended, memory.mask

    def step(
        self, source: tuple, state: DecoderState, embedded: Float[Array, "batch input"]
    ) -> tuple[DecoderState, Alignment]:
        """Read the previous word's embedding, and add its keys and values to the caches. Return the
        new state and the alignment."""
        x, caches, alignment = self._run(
            source, embedded[:, None], state.step[:, None], state.layers, NO_DROPOUT
        )
        at_this_step = jax.tree.map(lambda x: x[:, 0], alignment)
        return DecoderState(caches, x[:, 0], state.step + 1), at_this_step

    @property
    def can_share_caches(self) -> bool:
        """Whether a sentence's hypotheses can share one `BeamCache` instead of having a cache each.

        They cannot with a user's layer, score or normalizer, which may rely on the keys being in
        the words' order. Nor can they with a user's rotation, which may need a position for each
        query.
        """
        attentions = (layer.self_attention for layer in self.layers)
        are_plain = all(
            isinstance(x, MultiHead) and not (x.score or x.normalizer) for x in attentions
        )
        return are_plain and not hasattr(self.own_positions, "rotate_heads")

    def beam_caches(self, batch: int, beam: int, capacity: int) -> tuple[BeamCache, ...]:
        """Return an empty `BeamCache` for each layer."""
        return (BeamCache.empty(batch, beam, capacity, *self.cached_heads),) * len(self.layers)

    def step_beam(
        self,
        source: tuple,
        caches: tuple[BeamCache, ...],
        ancestry: Ancestry,
        step: Int[Array, " batch"],
        embedded: Float[Array, "batch beam input"],
    ) -> tuple[tuple[BeamCache, ...], Ancestry, Float[Array, "batch beam size"], Alignment]:
        """Take decoder step number `step` for all of a sentence's hypotheses at once, sharing their
        caches.

        `ancestry` marks the cache entries that each hypothesis may attend to. Return the new
        caches, the new ancestry, the outputs and the alignment.
        """
        ancestry = extend_ancestry(ancestry, step)
        x, caches, alignment = self._run(
            source, embedded, step[:, None], caches, NO_DROPOUT, ancestry=ancestry
        )
        return caches, ancestry, x, alignment

    def unroll(
        self,
        memory: Memory,
        embedded: Embedded,
        dropout: Dropout = NO_DROPOUT,
        lengths: Array | None = None,
    ) -> tuple[Features, Alignment]:
        """Decode all positions of a known target in parallel, given the embedding of the word
        before each. Return their outputs and alignments. A row's positions from its entry in
        `lengths` on are padding."""
        positions = jnp.arange(embedded.shape[1])[None]
        mask = None if lengths is None else positions < lengths[:, None]
        x, _, alignment = self._run(self._source(memory), embedded, positions, (), dropout, mask)
        return x, alignment

    def _run(
        self,
        source: tuple,
        x: States,
        positions: Positions,
        caches: tuple,
        dropout: Dropout,
        target_mask: Mask | None = None,
        ancestry: Ancestry | None = None,
    ) -> tuple[States, tuple, Alignment]:
        """Run all layers on the embeddings x at these positions, which attend to the earlier words
        in any `caches` too. Return the outputs, the new caches and the alignment.

        `ancestry` comes only with a beam's shared caches, and marks the entries that each
        hypothesis may attend to.
        """
        if ancestry is None:
            capacity = caches[0].capacity if caches else x.shape[1]
            order = self.order(positions, jnp.arange(capacity))
        else:
            _, beam, places = ancestry.shape
            capacity, order = places // beam, self.order(positions, jnp.arange(places) // beam)
            visible = ancestry & order.masking.visible if self.sliding_window else ancestry
            order = order._replace(masking=Masking(visible, order.masking.bias))
        sources, mask = source
        new_caches, truncates = [], jnp.zeros(x.shape[:2], bool)
        x = dropout.at(0)(self.add_positions(x, positions, capacity))
        for depth, (layer, attended) in enumerate(zip(self.layers, sources, strict=True)):
            cache, is_last = caches[depth] if caches else None, depth + 1 == len(self.layers)
            x, cache = layer.attend_to_self(x, order, cache, dropout.at(1 + 3 * depth), target_mask)
            new_caches.append(cache)
            masking, centres = layer.source_masking(x, positions, mask)
            truncates |= (masking.visible != mask[:, None]).any(axis=-1)
            x, weights = layer.attend_to_source(
                x, attended, masking, dropout.at(2 + 3 * depth), target_mask, with_weights=is_last
            )
            x = layer.feed_forward(x, dropout.at(3 + 3 * depth), target_mask)
        assert weights is not None
        return self.leave(x), tuple(new_caches), Alignment(weights.mean(axis=1), centres, truncates)
