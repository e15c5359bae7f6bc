"""Dropout whose masks belong to a sentence, whichever device or padded shape it lands in."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from jaxmt.nn import random_bits


@dataclasses.dataclass(frozen=True)
class Dropout:
    """One random key per row of the batch; without keys it does nothing."""

    rate: float = 0.0
    keys: Key[Array, " batch"] | None = None
    variational: bool = False  # one mask for all of a row's positions (Gal and Ghahramani 2016)

    @property
    def is_active(self) -> bool:
        return self.keys is not None and self.rate > 0

    def at(self, site: int) -> "Dropout":
        """Independent dropout for the given place in a model."""
        if self.keys is None:
            return self
        keys = jax.vmap(jax.random.fold_in, (0, None))(self.keys, site)
        return dataclasses.replace(self, keys=keys)

    def within(self, rate: float) -> "Dropout":
        """For a place inside this one, with a rate of its own."""
        return dataclasses.replace(self.at(0), rate=rate) if rate else NO_DROPOUT

    def mask(self, length: int, size: int) -> Float[Array, "batch length size"] | None:
        """Factors of 0 or 1 / (1 - rate). A longer mask begins with the shorter one."""
        if not self.is_active:
            return None
        # Random bits are costly on a CPU, so each 32 serve two units.
        bits = jax.vmap(lambda key: random_bits.bits(key, (length, -(-size // 2))))(self.keys)
        draws = jnp.concatenate([bits >> 16, bits & 0xFFFF], axis=-1)[..., :size]
        return jnp.where(draws >= round(self.rate * 2**16), 1 / (1 - self.rate), 0.0)

    def __call__(self, x: Float[Array, "batch length size"]) -> Float[Array, "batch length size"]:
        mask = self.mask(1 if self.variational else x.shape[1], x.shape[2])
        return x if mask is None else x * mask

    def over_pairs(self, weights: Float[Array, "batch heads queries keys"]) -> Array:
        """For attention. Each query has its own key, so that padding on neither axis matters."""
        if self.keys is None or not self.rate:
            return weights
        batch, heads, queries, keys = weights.shape
        by_query = jax.vmap(jax.random.fold_in, (None, 0))
        own = jax.vmap(by_query, (0, None))(self.keys, jnp.arange(queries))
        mask = Dropout(self.rate, own.ravel())(jnp.ones((own.size, keys, heads)))
        return weights * jnp.moveaxis(mask.reshape(batch, queries, keys, heads), -1, 1)


NO_DROPOUT = Dropout()
