"""Dropout whose masks belong to a sentence, whichever device or padded shape it lands in."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

# Threefry's constants.
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


@dataclasses.dataclass(frozen=True)
class Dropout:
    """Dropout with one random key for each row of the batch. Without keys it does nothing."""

    rate: float = 0.0
    keys: Key[Array, " batch"] | None = None
    variational: bool = False  # one mask for all of a row's positions (Gal and Ghahramani 2016)

    @property
    def is_active(self) -> bool:
        return self.keys is not None and self.rate > 0

    def at(self, site: int) -> "Dropout":
        """Return a dropout with the same rate and independent masks. Each use within a model passes
        a different `site`, which is folded into the keys."""
        if self.keys is None:
            return self
        keys = jax.vmap(jax.random.fold_in, (0, None))(self.keys, site)
        return dataclasses.replace(self, keys=keys)

    def within(self, rate: float) -> "Dropout":
        """Return a dropout at this `rate` with independent masks, for use inside a sublayer whose
        output has this dropout."""
        return dataclasses.replace(self.at(0), rate=rate) if rate else NO_DROPOUT

    def mask(self, length: int, size: int) -> Float[Array, "batch length size"] | None:
        """Return factors of 0 or 1 / (1 - rate), or None if dropout is off. A longer mask begins
        with the shorter one, so padding changes nothing."""
        if not self.is_active:
            return None
        # Random bits are costly on a CPU, so each 32 serve two units.
        bits = jax.vmap(lambda key: random_bits(key, (length, -(-size // 2))))(self.keys)
        draws = jnp.concatenate([bits >> 16, bits & 0xFFFF], axis=-1)[..., :size]
        return jnp.where(draws >= round(self.rate * 2**16), 1 / (1 - self.rate), 0.0)

    def __call__(self, x: Float[Array, "batch length size"]) -> Float[Array, "batch length size"]:
        """Return x with random units zeroed and the others scaled up, or x itself if dropout is
        off."""
        mask = self.mask(1 if self.variational else x.shape[1], x.shape[2])
        return x if mask is None else x * mask

    def over_pairs(self, weights: Float[Array, "batch heads queries keys"]) -> Array:
        """Apply dropout to attention weights. Each query has its own random key, so that padding on
        neither axis changes the mask."""
        if self.keys is None or not self.rate:
            return weights
        batch, heads, queries, keys = weights.shape
        by_query = jax.vmap(jax.random.fold_in, (None, 0))
        query_keys = jax.vmap(by_query, (0, None))(self.keys, jnp.arange(queries))
        mask = Dropout(self.rate, query_keys.ravel())(jnp.ones((query_keys.size, keys, heads)))
        return weights * jnp.moveaxis(mask.reshape(batch, queries, keys, heads), -1, 1)


NO_DROPOUT = Dropout()


def random_bits(key: Key[Array, ""], shape: tuple[int, ...]) -> Array:
    """Return exactly `jax.random.bits(key, shape)`, but faster on a CPU.

    There JAX runs Threefry's rounds as a loop, which reads and writes whole arrays in each round.
    Written out, the rounds take one pass.
    """
    is_usual = (
        jax.random.key_impl(key) == "threefry2x32"
        and jax.config.values["jax_threefry_partitionable"]
        and not jax.config.values["jax_enable_x64"]
    )
    if jax.default_backend() != "cpu" or not is_usual:
        return jax.random.bits(key, shape)
    return _threefry(jax.random.key_data(key), shape)


@functools.partial(jax.jit, static_argnums=1)
def _threefry(key: Array, shape: tuple[int, ...]) -> Array:
    """Return random 32-bit integers of this shape: the Threefry-2x32 hash with 20 rounds (Salmon et
    al. 2011) of each entry's flat index. `key` is a random key's raw data."""
    keys = key[0], key[1], key[0] ^ key[1] ^ jnp.uint32(_PARITY)
    x, y = keys[0], keys[1] + jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    for turn in range(1, 6):
        for rotation in _ROTATIONS[(turn - 1) % 2]:
            x += y
            y = x ^ (y << rotation | y >> 32 - rotation)
        x, y = x + keys[turn % 3], y + keys[(turn + 1) % 3] + turn
    return x ^ y
