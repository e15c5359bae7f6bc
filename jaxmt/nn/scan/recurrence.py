"""The one loop over time. A part writes its step as the plain equation and gets its speed here.

`lax.scan` takes a weight's gradient at every step, as a thin matrix multiplication that is added to
a large sum. Here the backward loop only collects each step's input x_t and output gradient g_t, and
Σ_t x_tᵀ g_t is one large matrix multiplication after it. The forward loop keeps just the states and
the results of its matrix multiplications; the backward loop recomputes the cheap rest.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxmt.nn.scan import kernels, loops
from jaxmt.nn.scan.loops import Count, Step
from jaxmt.nn.scan.tracing import Matmul, TracedStep, is_float, trace

# With a run-time count, one matrix multiplication takes the gradient of this many steps. The steps
# that are left over go one by one.
STEPS_PER_MATMUL = 8


def scan(
    step: Step,
    carry: Any,
    inputs: Any,
    count: Array | None = None,
    *,
    prepare: Callable[[Any], Any] = lambda inputs: inputs,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Return `lax.scan(step, carry, prepare(inputs), reverse=reverse)`, but faster.

    Steps from `count` on are padding, which may or may not be run. `prepare` is the work that needs
    no state, such as projecting the inputs. It must accept one step's inputs as well as all of
    them.

    An accelerator prepares all inputs at once and runs every step, since a loop of unknown length
    waits for the host on each iteration. A CPU prepares them step by step, and stops at `count`.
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
    """Scan a traced step over the first `count` inputs, or all if that is None, and return the
    final carry and the outputs. `constants` has the arrays that the step closes over, such as
    weights. `_forward` and `_backward` define its gradient."""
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
    """The forward pass of the scan. Return (final carry, outputs), and the residuals for the
    backward pass.

    If `keep`, the residuals include each step's incoming carry and the results of its matrix
    multiplications, with those that the step only adds together stored as one sum.
    """

    def advance(carry: Any, inputs: Any) -> tuple[Any, tuple]:
        results = []

        def multiply(index: int, varying: Array) -> Array:
            matmul = step.matmuls[index]
            results.append(matmul(varying, constants[matmul.constant]))
            return results[-1]

        new, outputs = step(constants, (carry, inputs), multiply)
        sums = [functools.reduce(jnp.add, (results[i] for i in group)) for group in step.sums]
        return new, (outputs, (carry, sums) if keep else None)

    final, (outputs, kept) = _loop(advance, carry, inputs, count, reverse)
    return (final, outputs), (constants, inputs, kept, count)


def _backward(step: TracedStep, reverse: bool, saved: tuple, cotangents: tuple) -> tuple:
    """The backward pass of the scan. Return the gradients of the step's constants (such as
    weights), the first carry and the inputs. `saved` has the residuals of `_forward`.

    The loop runs backwards, replaying each step. The constants' gradients through the matrix
    multiplications are summed over all steps afterwards.
    """
    constants, inputs, (carries, sums), count = saved
    direct = [
        x if position in step.read_elsewhere else None for position, x in enumerate(constants)
    ]

    def retreat(totals: tuple, at_step: tuple) -> tuple[tuple, tuple]:
        (d_constants, d_carry), (*arguments, d_outputs) = totals, at_step
        replay = functools.partial(_replay, step, (constants, *arguments))
        _, pull_back, operands = jax.vjp(replay, _floats((direct, *arguments)), has_aux=True)
        d_direct, d_carry, d_inputs, d_sums = pull_back((d_carry, d_outputs))[0]
        d_constants = jax.tree.map(jnp.add, d_constants, d_direct)
        return (d_constants, d_carry), (d_inputs, operands, d_sums)

    d_final, d_outputs = _floats(cotangents)
    totals = jax.tree.map(jnp.zeros_like, _floats(direct)), d_final
    (d_constants, d_carry), (d_inputs, operands, d_sums) = _loop(
        retreat, totals, (carries, inputs, sums, d_outputs), count, not reverse
    )
    for group, d_sum in zip(step.sums, d_sums, strict=True):
        for index in group:
            matmul = step.matmuls[index]
            position = matmul.constant
            gradient = _sum_over_steps(matmul, constants[position], [operands[index], d_sum], count)
            so_far = d_constants[position]
            d_constants[position] = gradient if so_far is None else so_far + gradient
    return d_constants, d_carry, d_inputs, None


_scan.defvjp(_forward, _backward)


def _loop(step: Step, carry: Any, inputs: Any, count: Array | None, reverse: bool) -> tuple:
    """Scan `step` over the first `count` inputs, or over all of them if that is None. Return the
    final carry and the stacked outputs."""
    if count is None:
        unroll = 1 if jax.default_backend() == "cpu" else kernels.chosen().unroll
        return jax.lax.scan(step, carry, inputs, reverse=reverse, unroll=unroll)
    return loops.steps(step, carry, inputs, count, reverse)


def _replay(step: TracedStep, given: tuple, floats: tuple) -> tuple[Any, list[Array]]:
    """Run one step again for the backward pass, reusing the saved results (`sums`) of its matrix
    multiplications.

    `given` is (constants, carry, inputs, sums). `floats` has the same structure, with the arrays to
    differentiate by and None for the others. Return the step's results, and each matrix
    multiplication's non-constant operand.
    """
    constants, carry, inputs, sums = jax.tree.map(
        lambda new, old: old if new is None else new, floats, given, is_leaf=lambda x: x is None
    )
    # A group's first result stands for its whole sum, and the others for zero.
    results = {group[0]: total for group, total in zip(step.sums, sums, strict=True)}
    operands = []

    def multiply(index: int, varying: Array) -> Array:
        operands.append(varying)
        matmul = step.matmuls[index]
        shape: Any = matmul.equation.outvars[0].aval
        result = results[index] if index in results else jnp.zeros(shape.shape, shape.dtype)
        return _known_matmul(matmul, result, varying, constants[matmul.constant])

    return _floats(step(constants, (carry, inputs), multiply)), operands


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _known_matmul(matmul: Matmul, result: Array, varying: Array, constant: Array) -> Array:
    """Return `result`, the saved value of `matmul(varying, constant)`, without multiplying again.
    Gradients reach `result` and `varying`, but not the constant, whose gradient is taken after the
    loop."""
    return result


@_known_matmul.defjvp
def _known_matmul_tangent(matmul: Matmul, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiate `_known_matmul` with respect to `result` and `varying` only."""
    return primals[0], tangents[0] + matmul(tangents[1], primals[2])


def _sum_over_steps(
    matmul: Matmul, constant: Array, stacks: list[Array], count: Count | None
) -> Array:
    """Return a constant's gradient through one matrix multiplication, summed over the first `count`
    steps. `stacks` has every step's varying operand, and every step's gradient of the result."""
    if count is None:
        return matmul.gradient(constant, *stacks).astype(constant.dtype)

    def add(total: Array, start: Array, size: int) -> Array:
        piece = (jax.lax.dynamic_slice_in_dim(stack, start, size) for stack in stacks)
        return total + matmul.gradient(constant, *piece).astype(total.dtype)

    sizes = min(STEPS_PER_MATMUL, len(stacks[0])), 1
    return loops.fold(add, jnp.zeros_like(constant), count, sizes)


def _floats(tree: Any) -> Any:
    """Return `tree` with None in place of each array that can have no gradient."""
    return jax.tree.map(lambda x: x if is_float(x) else None, tree)
