"""`jax.random.bits`, faster on a CPU.

There JAX runs Threefry's rounds as a loop, which reads and writes whole arrays at each turn.
Written out, they are one pass.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def bits(key: Key[Array, ""], shape: tuple[int, ...]) -> Array:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), of each entry's index."""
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
    keys = key[0], key[1], key[0] ^ key[1] ^ jnp.uint32(_PARITY)
    x, y = keys[0], keys[1] + jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    for turn in range(1, 6):
        for rotation in _ROTATIONS[(turn - 1) % 2]:
            x += y
            y = x ^ (y << rotation | y >> 32 - rotation)
        x, y = x + keys[turn % 3], y + keys[(turn + 1) % 3] + turn
    return x ^ y
