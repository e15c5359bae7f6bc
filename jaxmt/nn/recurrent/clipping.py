"""Limits on each number of a recurrent state, and of its gradient, as in Luong's code."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array


def clip_value(x: Array, limit: float) -> Array:
    """x within ±limit. The gradient passes as if nothing had been cut."""
    return x + jax.lax.stop_gradient(jnp.clip(x, -limit, limit) - x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def clip_gradient(x: Array, limit: float) -> Array:
    """x itself. The gradient that comes back through it is kept within ±limit."""
    return x


clip_gradient.defvjp(
    lambda x, limit: (x, None), lambda limit, _, gradient: (jnp.clip(gradient, -limit, limit),)
)
