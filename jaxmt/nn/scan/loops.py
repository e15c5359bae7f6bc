"""Loops whose length is known only at run time, so that padding costs nothing."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

Count = Int[Array, ""] | int
Step = Callable[[Any, Any], tuple[Any, Any]]


def steps(step: Step, carry: Any, inputs: Any, count: Count, reverse: bool) -> tuple[Any, Any]:
    """`lax.scan` over the first `count` inputs. Later outputs are zeros. It has no gradient."""
    length = len(jax.tree.leaves(inputs)[0])
    step = jax.jit(step, inline=True)  # traced once, for the shapes and for the loop
    shapes = jax.eval_shape(step, carry, at(inputs, 0))[1]

    def body(index: Array, state: tuple) -> tuple:
        time = count - 1 - index if reverse else index
        carry, outputs = step(state[0], at(inputs, time))
        put = functools.partial(
            jax.lax.dynamic_update_index_in_dim, index=time, axis=0, allow_negative_indices=False
        )
        return carry, jax.tree.map(put, state[1], outputs)

    stacks = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), shapes)
    return jax.lax.fori_loop(0, count, body, (carry, stacks))


def at(tree: Any, time: Count) -> Any:
    take = jax.lax.dynamic_index_in_dim
    return jax.tree.map(lambda x: take(x, time, keepdims=False, allow_negative_indices=False), tree)


def fold(
    add: Callable[[Any, Array, int], Any], total: Any, count: Count, sizes: Sequence[int]
) -> Any:
    """`total = add(total, start, size)` for pieces that cover `range(count)`: as many of the first
    size as fit, then of the next. Only the very last piece may reach past `count`."""
    done: Count = 0
    for number, size in enumerate(sizes, 1):

        def add_piece(index: Array, total: Any, done: Count = done, size: int = size) -> Any:
            return add(total, done + index * size, size)

        pieces = (count - done + (size - 1 if number == len(sizes) else 0)) // size
        total = jax.lax.fori_loop(0, pieces, add_piece, total)
        done = done + pieces * size
    return total


@jax.custom_batching.custom_vmap
def shared(count: Array) -> Array:
    """`count`; under `vmap`, the largest of them, so that one plain loop serves all."""
    return count


@shared.def_vmap
def _largest(size: int, batched: list[bool], count: Array) -> tuple[Array, bool]:
    return shared(count.max()), False
