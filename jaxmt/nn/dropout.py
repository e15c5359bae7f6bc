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

    def at(self, site: int) -> "Dropout":
        """Independent dropout for the given place in a model."""
        if self.keys is None or self.rate == 0:
            return self
        keys = jax.vmap(jax.random.fold_in, (0, None))(self.keys, site)
        return dataclasses.replace(self, keys=keys)

    def mask(self, length: int, size: int) -> Float[Array, "batch length size"] | None:
        """Factors of 0 or 1 / (1 - rate). A longer mask begins with the shorter one."""
        if self.keys is None or self.rate == 0:
            return None
        # Random bits are costly on a CPU, so each 32 serve two units.
        bits = jax.vmap(lambda key: random_bits.bits(key, (length, -(-size // 2))))(self.keys)
        draws = jnp.concatenate([bits >> 16, bits & 0xFFFF], axis=-1)[..., :size]
        return jnp.where(draws >= round(self.rate * 2**16), 1 / (1 - self.rate), 0.0)

    def __call__(self, x: Float[Array, "batch length size"]) -> Float[Array, "batch length size"]:
        mask = self.mask(1 if self.variational else x.shape[1], x.shape[2])
        return x if mask is None else x * mask


NO_DROPOUT = Dropout()
