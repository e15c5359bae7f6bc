"""Rewriting a program's matrix multiplications into the forms that XLA runs fastest on a CPU.

XLA's fast kernel takes only a left operand of [rows, depth], and repacks the right one every time.
So a weight's gradient xᵀ g runs at half the speed unless xᵀ is copied first, which costs far less.
And in g Wᵀ, if g has few rows, it is faster to have W on the left. Optimisation barriers keep XLA
from undoing either change.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array

# A matrix multiplication with fewer scalar multiplications than this is left as it is.
MIN_MULTIPLICATIONS = 2**23
# Operands change sides if the right one is this many times as large as the left.
SWAP_RATIO = 4


def with_fast_matmuls(function: Callable) -> Callable:
    """Return `function` with its large matrix multiplications rewritten to run faster on a CPU. Its
    arguments must be trees of arrays, and its results change only by rounding."""

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = core.jaxpr_as_fun(_rewrite_function(traced))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return run


def _rewrite_function(value: Any) -> Any:
    """Return a jaxpr, such as a loop's body, with its matrix multiplications in their faster CPU
    forms. Return `value` itself if it has none to rewrite, or is not a jaxpr."""
    if not isinstance(value, core.ClosedJaxpr):
        return value
    old = value.jaxpr.eqns
    transposed = {id(x.invars[0]) for x in old if x.primitive is core.primitives.transpose_p}
    new = [_rewrite_equation(x, transposed) for x in old]
    if all(a is b for a, b in zip(new, old, strict=True)):
        return value
    return core.ClosedJaxpr(value.jaxpr.replace(eqns=new), value.consts)


def _rewrite_equation(equation: core.JaxprEqn, transposed: set[int]) -> core.JaxprEqn:
    """Return one operation of a jaxpr with its matrix multiplications in their faster CPU forms, or
    the operation itself if there are none to rewrite.

    `transposed` has the `id` of each variable that the jaxpr goes on to transpose.
    """
    if equation.primitive is not core.primitives.dot_general_p:
        params = {name: _rewrite_function(value) for name, value in equation.params.items()}
        same = all(params[name] is value for name, value in equation.params.items())
        return equation if same else equation.replace(params=params)

    arrays: list[Any] = [x.aval for x in (*equation.invars, *equation.outvars)]
    left, right, result = arrays
    summed, (batch, _) = equation.params["dimension_numbers"]
    depth = math.prod(left.shape[axis] for axis in summed[0])
    is_plain = not batch and all(x.dtype == jnp.float32 for x in arrays)
    if not is_plain or left.size * right.size <= MIN_MULTIPLICATIONS * depth:
        return equation
    if summed[0] == summed[1] == tuple(range(len(summed[0]))):
        # Take the form that copies less. JAX writes xᵀ g as (gᵀ x)ᵀ, and two transpositions cancel.
        entries = left.size * right.size // depth**2
        saved = entries if id(equation.outvars[0]) in transposed else -entries
        form = _copy_right_transposed if right.size < left.size + saved else _copy_left_transposed
        shape = depth, -1
    elif summed == ((left.ndim - 1,), (right.ndim - 1,)) and SWAP_RATIO * left.size <= right.size:
        form, shape = _swap_operands, (-1, depth)
    else:
        return equation

    def multiply(x: Array, y: Array) -> Array:
        dot = functools.partial(jnp.dot, precision=equation.params["precision"])
        return form(dot, x.reshape(shape), y.reshape(shape)).reshape(result.shape)

    (call,) = jax.make_jaxpr(jax.jit(multiply))(left, right).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _copy_left_transposed(dot: Callable, x: Array, y: Array) -> Array:
    """Return xᵀ y, by way of a copy of xᵀ."""
    return jax.lax.optimization_barrier(dot(jax.lax.optimization_barrier(x.T), y))


def _copy_right_transposed(dot: Callable, x: Array, y: Array) -> Array:
    """Return xᵀ y as (yᵀ x)ᵀ, by way of a copy of yᵀ."""
    return _copy_left_transposed(dot, y, x).T


def _swap_operands(dot: Callable, x: Array, y: Array) -> Array:
    """Return x yᵀ as (y xᵀ)ᵀ, so that the large y is on the left."""
    return jax.lax.optimization_barrier(dot(y, x.T)).T
