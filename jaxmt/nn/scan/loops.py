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
    """Return the final carry and the outputs of a `lax.scan` over only the first `count` inputs,
    where `count` may be traced. Later outputs are zeros. It cannot be differentiated."""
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
    """Return each array's entry at index `time` of its first axis."""
    take = jax.lax.dynamic_index_in_dim
    return jax.tree.map(lambda x: take(x, time, keepdims=False, allow_negative_indices=False), tree)


def fold(
    add: Callable[[Any, Array, int], Any], total: Any, count: Count, sizes: Sequence[int]
) -> Any:
    """Repeat `total = add(total, start, size)` over chunks that cover `range(count)`, and return
    the total. It takes as many chunks of the first size as fit, then of the next size, and so on.
    Only the very last chunk may reach past `count`."""
    done: Count = 0
    for number, size in enumerate(sizes, 1):

        def add_chunk(index: Array, total: Any, done: Count = done, size: int = size) -> Any:
            return add(total, done + index * size, size)

        chunks = (count - done + (size - 1 if number == len(sizes) else 0)) // size
        total = jax.lax.fori_loop(0, chunks, add_chunk, total)
        done = done + chunks * size
    return total


@jax.custom_batching.custom_vmap
def shared(count: Array) -> Array:
    """Return a loop's `count` unchanged or, under `vmap`, the largest count in the batch, so that
    one unbatched loop serves all."""
    return count


@shared.def_vmap
def _largest(size: int, batched: list[bool], count: Array) -> tuple[Array, bool]:
    """The `vmap` rule of `shared`: return the largest of the batched loop counts, and False to say
    that this result is not batched."""
    return shared(count.max()), False
