"""Dropout whose masks belong to a sentence, whichever device or padded shape it lands in."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key


@dataclasses.dataclass(frozen=True)
class Dropout:
    """One random key per row of the batch; without keys it does nothing."""

    rate: float = 0.0
    keys: Key[Array, " batch"] | None = None

    def at(self, site: int) -> "Dropout":
        """Independent dropout for the given place in a model."""
        if self.keys is None or self.rate == 0:
            return self
        return Dropout(self.rate, jax.vmap(jax.random.fold_in, (0, None))(self.keys, site))

    def mask(self, length: int, *sizes: int) -> Float[Array, "batch length ..."] | None:
        """Factors of 0 or 1 / (1 - rate). A longer mask begins with the shorter one."""
        if self.keys is None or self.rate == 0:
            return None
        keep = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - self.rate, (length, *sizes)))
        return jnp.where(keep(self.keys), 1 / (1 - self.rate), 0.0)

    def __call__(self, x: Float[Array, "batch length size"]) -> Float[Array, "batch length size"]:
        mask = self.mask(*x.shape[1:])
        return x if mask is None else x * mask


NO_DROPOUT = Dropout()
