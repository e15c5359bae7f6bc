"""How a Transformer knows the words' order. A part has any of three methods:

- `vectors(positions, capacity)` are added to the embeddings. A user's part has
  `__call__(positions)` instead.
- `rotate_heads(x, positions)` changes the queries and keys of self-attention.
- `attention_bias(offsets, heads)` is added to its scores. An offset is a key's position minus the
  query's.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

Positions = Int[Array, "#batch length"]
Offsets = Int[Array, "#batch queries keys"]
Bias = Float[Array, "#batch heads queries keys"]
Heads = Float[Array, "batch length heads head_size"]


def sinusoids(count: int, size: int) -> Float[np.ndarray, "count size"]:
    """Return the sinusoids of the first `count` positions. Entry 2i is sin(position / 10000^(2i /
    size)), and entry 2i + 1 is that angle's cosine.

    The table is a NumPy constant, since XLA would compute it again for every operation that reads
    it.
    """
    entries = np.arange(size)
    angles = np.arange(count)[:, None] / 10000 ** ((entries - entries % 2) / size)
    return np.where(entries % 2, np.cos(angles), np.sin(angles)).astype(np.float32)


def split_sinusoids(count: int, size: int) -> Float[np.ndarray, "count size"]:
    """Return the sinusoids of the first `count` positions, with all sines before the cosines."""
    table = sinusoids(count, size)
    return np.hstack([table[:, ::2], table[:, 1::2]])


class Sinusoids(nnx.Module):
    """The fixed position vectors of Vaswani et al. (2017). A position past `capacity` gives NaN."""

    def __init__(self, size: int) -> None:
        self.size = size

    def vectors(self, positions: Positions, capacity: int) -> Array:
        """Return each position's vector of alternating sines and cosines. Positions must be below
        `capacity`."""
        return jnp.take(sinusoids(capacity, self.size), positions, axis=0)


class SplitSinusoids(Sinusoids):
    """All the sines and then all the cosines, as in Marian."""

    def vectors(self, positions: Positions, capacity: int) -> Array:
        """Return each position's vector, with all its sines before its cosines. Positions must be
        below `capacity`."""
        return jnp.take(split_sinusoids(capacity, self.size), positions, axis=0)


class Learned(nnx.Module):
    """A vector for each of the first `slots` positions. Later ones share the last."""

    def __init__(self, size: int, slots: int, *, rngs: nnx.Rngs) -> None:
        """`slots` is the number of positions that get a vector of their own."""
        self.embedding = nnx.Param(size**-0.5 * rngs.normal((slots, size)))

    def vectors(self, positions: Positions, capacity: int) -> Array:
        """Return each position's learned vector, or the last one for a position past the table's
        end. `capacity` is unused."""
        return jnp.take(self.embedding[...], positions, axis=0, mode="clip")


class Rotary(nnx.Module):
    """Entries i and i + d/2 of a head of size d turn by the angle position / base^(2i / d), so a
    query's dot product with a key depends only on their offset (Su et al. 2021)."""

    def __init__(self, rotary_base: float) -> None:
        self.base = rotary_base

    def rotate_heads(self, x: Heads, positions: Positions) -> Heads:
        """Return the queries or keys x, with each pair of entries rotated by an angle proportional
        to the word's position."""
        half = x.shape[-1] // 2
        angles = positions[..., None, None] * self.base ** (-np.arange(half) / half)
        # Without the barrier, XLA computes these again for every row and head.
        cos, sin = jax.lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles)))
        first, second = x[..., :half], x[..., half:]
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Alibi(nnx.Module):
    """-m |offset|, where head h of H has the slope m = 2^(-8h / H) (Press et al. 2022). Heads past
    a power of two take every other slope of the next power."""

    def attention_bias(self, offsets: Offsets, heads: int) -> Bias:
        """Return each head's linear penalty on distance, to add to the attention scores. An offset
        is a key's position minus the query's."""
        whole = 1 << (heads.bit_length() - 1)
        numbers = np.concatenate([np.arange(whole) + 1, np.arange(heads - whole) + 0.5])
        return -abs(offsets)[:, None] * 2 ** (-8 * numbers / whole)[:, None, None]


class Buckets(nnx.Module):
    """A learned number for each head and bucket of offsets, which all layers share (Raffel et al.
    2020). An encoder has half of its buckets for each direction."""

    def __init__(
        self, heads: int, causal: bool, buckets: int, max_distance: int, *, rngs: nnx.Rngs
    ) -> None:
        """Distances up to `max_distance` are divided among the `buckets`, and longer ones share the
        last. Unless `causal`, each direction gets half of them."""
        self.causal, self.max_distance = causal, max_distance
        self.embedding = nnx.Param(rngs.normal((buckets, heads)))

    def attention_bias(self, offsets: Offsets, heads: int) -> Bias:
        """Return each head's learned bias for the bucket of each offset, to add to the attention
        scores. An offset is a key's position minus the query's."""
        count = len(self.embedding) // (1 if self.causal else 2)
        by_distance = _buckets(count, self.max_distance)
        bucket = jnp.take(by_distance, abs(offsets), mode="clip")
        bucket = bucket if self.causal else bucket + count * (offsets > 0)
        return jnp.moveaxis(self.embedding[...][bucket], -1, 1)


def _buckets(count: int, max_distance: int) -> Int[np.ndarray, " distance"]:
    """Return the bucket of each distance up to `max_distance`. Half of the `count` buckets hold one
    distance each, and the rest widen geometrically."""
    exact = count // 2
    far = np.arange(exact, max_distance + 1) / exact
    # Some distances lie on a boundary, where rounding must not put them in the bucket before.
    steps = np.log(far) / math.log(max_distance / exact) * (count - exact) + 1e-9
    return np.concatenate([np.arange(exact), np.minimum(exact + steps.astype(int), count - 1)])
