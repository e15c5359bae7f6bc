"""The one loop over time. A part writes its step as the plain equation and gets its speed here.

`lax.scan` takes a weight's gradient at every step, as a thin product added to a large sum. Here the
backward loop only collects each step's input x_t and output gradient g_t, and Σ_t x_tᵀ g_t is one
tall product after it. The forward loop keeps just the states and the results of those products;
the backward loop works out the cheap rest again.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxmt.nn.scan import kernels, loops
from jaxmt.nn.scan.loops import Count, Step
from jaxmt.nn.scan.tracing import Product, TracedStep, is_float, trace

# With a run-time count, a tall product covers this many steps, and those left over go one by one.
STEPS_PER_PRODUCT = 8


def scan(
    step: Step,
    carry: Any,
    inputs: Any,
    count: Array | None = None,
    *,
    prepare: Callable[[Any], Any] = lambda inputs: inputs,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """`lax.scan(step, carry, prepare(inputs), reverse=reverse)`, faster.

    Steps from `count` on are padding, which may or may not be run. `prepare` is the work that needs
    no state, and must suit one step's inputs as well as all of them. An accelerator does it in one
    go and runs every step, since a loop of unknown length waits for the host on each turn. A CPU
    does it step by step, and stops at `count`.
    """
    if kernels.chosen().plain:
        return jax.lax.scan(step, carry, prepare(inputs), reverse=reverse)
    if count is None or jax.default_backend() != "cpu":
        inputs = prepare(inputs)
        traced, constants = trace(step, carry, loops.at(inputs, 0))
        return _scan(traced, reverse, constants, carry, inputs, None)
    traced, constants = trace(lambda c, x: step(c, prepare(x)), carry, loops.at(inputs, 0))
    return _scan(traced, reverse, constants, carry, inputs, loops.shared(count))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _scan(
    step: TracedStep, reverse: bool, constants: list[Array], carry: Any, inputs: Any, count: Any
) -> tuple[Any, Any]:
    return _forward(step, reverse, constants, carry, inputs, count, keep=False)[0]


def _forward(
    step: TracedStep,
    reverse: bool,
    constants: list[Array],
    carry: Any,
    inputs: Any,
    count: Array | None,
    keep: bool = True,
) -> tuple[tuple[Any, Any], tuple]:
    def advance(carry: Any, inputs: Any) -> tuple[Any, tuple]:
        results = []

        def multiply(index: int, varying: Array) -> Array:
            product = step.products[index]
            results.append(product(varying, constants[product.constant]))
            return results[-1]

        new, outputs = step(constants, (carry, inputs), multiply)
        sums = [functools.reduce(jnp.add, (results[i] for i in group)) for group in step.sums]
        return new, (outputs, (carry, sums) if keep else None)

    final, (outputs, kept) = _run(advance, carry, inputs, count, reverse)
    return (final, outputs), (constants, inputs, kept, count)


def _backward(step: TracedStep, reverse: bool, saved: tuple, cotangents: tuple) -> tuple:
    constants, inputs, (carries, sums), count = saved
    direct = [x if place in step.read_elsewhere else None for place, x in enumerate(constants)]

    def retreat(totals: tuple, at_step: tuple) -> tuple[tuple, tuple]:
        (d_constants, d_carry), (*arguments, d_outputs) = totals, at_step
        replay = functools.partial(_replay, step, (constants, *arguments))
        _, pull_back, operands = jax.vjp(replay, _floats((direct, *arguments)), has_aux=True)
        d_direct, d_carry, d_inputs, d_sums = pull_back((d_carry, d_outputs))[0]
        d_constants = jax.tree.map(jnp.add, d_constants, d_direct)
        return (d_constants, d_carry), (d_inputs, operands, d_sums)

    d_final, d_outputs = _floats(cotangents)
    totals = jax.tree.map(jnp.zeros_like, _floats(direct)), d_final
    (d_constants, d_carry), (d_inputs, operands, d_sums) = _run(
        retreat, totals, (carries, inputs, sums, d_outputs), count, not reverse
    )
    for group, d_sum in zip(step.sums, d_sums, strict=True):
        for index in group:
            product = step.products[index]
            place = product.constant
            gradient = _sum_over_steps(product, constants[place], [operands[index], d_sum], count)
            so_far = d_constants[place]
            d_constants[place] = gradient if so_far is None else so_far + gradient
    return d_constants, d_carry, d_inputs, None


_scan.defvjp(_forward, _backward)


def _run(step: Step, carry: Any, inputs: Any, count: Array | None, reverse: bool) -> tuple:
    if count is None:
        unroll = 1 if jax.default_backend() == "cpu" else kernels.chosen().unroll
        return jax.lax.scan(step, carry, inputs, reverse=reverse, unroll=unroll)
    return loops.steps(step, carry, inputs, count, reverse)


def _replay(step: TracedStep, given: tuple, floats: tuple) -> tuple[Any, list[Array]]:
    """The step again, as a function of the `floats` among what it was `given`, with its products
    already known. Also returns each product's varying operand."""
    constants, carry, inputs, sums = jax.tree.map(
        lambda new, old: old if new is None else new, floats, given, is_leaf=lambda x: x is None
    )
    # A group's first product stands for its whole sum, and the others for zero.
    results = {group[0]: total for group, total in zip(step.sums, sums, strict=True)}
    operands = []

    def multiply(index: int, varying: Array) -> Array:
        operands.append(varying)
        product = step.products[index]
        shape: Any = product.equation.outvars[0].aval
        result = results[index] if index in results else jnp.zeros(shape.shape, shape.dtype)
        return _known(product, result, varying, constants[product.constant])

    return _floats(step(constants, (carry, inputs), multiply)), operands


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _known(product: Product, result: Array, varying: Array, constant: Array) -> Array:
    """`result`, which is `product(varying, constant)`. Gradients reach all but the constant."""
    return result


@_known.defjvp
def _known_tangent(product: Product, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return primals[0], tangents[0] + product(tangents[1], primals[2])


def _sum_over_steps(
    product: Product, constant: Array, stacks: list[Array], count: Count | None
) -> Array:
    if count is None:
        return product.gradient(constant, *stacks).astype(constant.dtype)

    def add(total: Array, start: Array, size: int) -> Array:
        piece = (jax.lax.dynamic_slice_in_dim(stack, start, size) for stack in stacks)
        return total + product.gradient(constant, *piece).astype(total.dtype)

    sizes = min(STEPS_PER_PRODUCT, len(stacks[0])), 1
    return loops.fold(add, jnp.zeros_like(constant), count, sizes)


def _floats(tree: Any) -> Any:
    """`tree` with None for each array that can have no gradient."""
    return jax.tree.map(lambda x: x if is_float(x) else None, tree)
