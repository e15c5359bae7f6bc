"""The Transformer's decoder without a source: a window at a time, or as Transformer-XL."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxmt.nn.decoders import Embedded, Features
from jaxmt.nn.encoders import Mask
from jaxmt.nn.layers import linear
from jaxmt.nn.predictors import Dropouts
from jaxmt.nn.transformer.positions import sinusoids
from jaxmt.nn.transformer.stacks import Stack
from jaxmt.nn.transformer.sublayers import Masking, Shape


class Windowed(Stack):
    """A Transformer language model whose positions count from the start of each window.

    If `learned` is not 0, it has that many learned position vectors, as GPT-2 does. Its state is
    the layers' keys and values, and how many words they hold.
    """

    def __init__(
        self, input_size: int, num_layers: int, shape: Shape, *, learned: int, rngs: nnx.Rngs
    ) -> None:
        """`learned` is the number of learned position vectors. If it is 0, `shape` gives the kind
        of positions."""
        shape = shape._replace(positions=None) if learned else shape
        super().__init__(input_size, num_layers, shape, rngs=rngs)
        # It is drawn even if it is empty, since the later draws are part of a seed's result.
        table = shape.size**-0.5 * rngs.normal((learned, shape.size))
        self.learned = bool(learned)
        if learned:
            self.positions = nnx.Param(table)

    def start(self, batch: int, capacity: int = 0) -> tuple:
        """Return empty key-value caches for `capacity` words, and a count of 0 words for each row.
        If `capacity` is 0 the state is (), and each call reads its window alone."""
        return (self.caches(batch, capacity), jnp.zeros(batch, jnp.int32)) if capacity else ()

    def __call__(
        self, state: tuple, x: Embedded, dropouts: Dropouts, mask: Mask | None = None
    ) -> tuple[tuple, Features]:
        """Run the layers over the embeddings x, which follow any words cached in `state`. Return
        the new state, and each position's features for predicting the next word. `mask` is False
        at padding."""
        caches, count = state or ([None] * len(self.layers), jnp.zeros(1, jnp.int32))
        places = count[:, None] + jnp.arange(x.shape[1])
        capacity, new_caches = caches[0].capacity if state else x.shape[1], []
        x, order = self.add_positions(x, places, capacity), self.order(places, jnp.arange(capacity))
        x = x + self.positions[...][places] if self.learned else x
        for depth, (layer, cache) in enumerate(zip(self.layers, caches, strict=True)):
            x, cache = layer.attend_to_self(x, order, cache, dropouts.between.at(2 * depth), mask)
            x = layer.feed_forward(x, dropouts.between.at(2 * depth + 1), mask)
            new_caches.append(cache)
        return state and (tuple(new_caches), count + x.shape[1]), self.leave(x)


class Relative(Stack):
    """e_ij = (q_i + u)ᵀ k_j + (q_i + v)ᵀ W_R sinusoid(i - j) (Dai et al. 2019).

    In every layer a word sees itself and the `memory` words before it, however the stream is cut
    into windows. The state is each layer's last inputs, and how many of them are real.
    """

    def __init__(
        self, input_size: int, num_layers: int, shape: Shape, *, memory: int, rngs: nnx.Rngs
    ) -> None:
        """`memory` is the number of earlier words that a word attends to in each layer."""
        super().__init__(input_size, num_layers, shape, rngs=rngs)
        self.memory, heads = memory, (shape.heads, shape.head_size)
        inner = shape.heads * shape.head_size
        self.distances = nnx.List(linear(shape.size, inner, rngs=rngs) for _ in self.layers)
        self.content_bias = nnx.Param(jnp.zeros(heads))
        self.position_bias = nnx.Param(jnp.zeros(heads))

    def start(self, batch: int, capacity: int = 0) -> tuple:
        """Return each layer's memory of earlier inputs as zeros, and a count of 0 real words for
        each row. `capacity` is unused."""
        zeros = jnp.zeros((batch, self.memory, self.size))
        return (zeros,) * len(self.layers), jnp.zeros(batch, jnp.int32)

    def __call__(
        self, state: tuple, x: Embedded, dropouts: Dropouts, mask: Mask | None = None
    ) -> tuple[Any, Features]:
        """Run Transformer-XL's layers over the embeddings x, attending to the earlier inputs in
        `state` too. Return the new state, and each position's features. No gradient flows into the
        old state."""
        (memories, count), length = state, x.shape[1]
        places = jnp.arange(-self.memory, length)
        distance = jnp.arange(length)[:, None] - places
        visible = (distance >= 0) & (distance <= self.memory) & (places >= -count[:, None, None])
        sinusoid_table = jnp.array(sinusoids(self.memory + 1, self.size)[::-1])
        x, new_memories = self.input(x) if self.input else x, []
        for depth, (layer, project) in enumerate(zip(self.layers, self.distances, strict=True)):
            attention, drop = layer.self_attention, dropouts.between.at(2 * depth)
            joined = jnp.concatenate([jax.lax.stop_gradient(memories[depth]), x], axis=1)
            q, r = (
                attention.queries(x),
                project(sinusoid_table).reshape(len(sinusoid_table), self.heads, -1),
            )
            by_distance = jnp.einsum("bqhd,rhd->bhqr", q + self.position_bias[...], r)
            masking = Masking(visible, _along_diagonal(by_distance) / attention.divisor)
            content_queries = q + self.content_bias[...]
            attended = attention.self_keys_and_values(joined)
            x = attention(x, content_queries, attended, masking, drop)
            x = layer.feed_forward(x, dropouts.between.at(2 * depth + 1), mask)
            new_memories.append(joined[:, length:])
        return (tuple(new_memories), jnp.minimum(count + length, self.memory)), self.leave(x)


def _along_diagonal(band: Float[Array, "batch heads rows band"]) -> Array:
    """Shift row i to the right by i, padding with zeros. This turns scores by distance into scores
    by position."""
    *others, rows, _ = band.shape
    flat = jnp.pad(band, [(0, 0)] * 3 + [(0, rows)]).reshape(*others, -1)
    return flat[..., :-rows].reshape(*others, rows, -1)
