"""A program's matrix products, in the forms that XLA multiplies fastest on a CPU.

Its fast kernel takes only a left operand of [rows, depth], and repacks the right one every time.
A weight's gradient xᵀ g runs at half the speed unless xᵀ is copied first, which costs far less.
And in g Wᵀ, for a few rows of g, W had better be on the left. The barriers keep XLA from undoing
either change.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array

# A product with fewer multiplications than this is left as it is.
SMALL = 2**23
# Operands change sides if the right one is this many times as large as the left.
LOPSIDED = 4


def rearranged(function: Callable) -> Callable:
    """`function` of arrays, with the same results up to rounding."""

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = core.jaxpr_as_fun(_within(traced))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return run


def _within(value: Any) -> Any:
    """Rearranges a traced function, such as a loop's body. Anything else stays the same object."""
    if not isinstance(value, core.ClosedJaxpr):
        return value
    old = value.jaxpr.eqns
    transposed = {id(x.invars[0]) for x in old if x.primitive is core.primitives.transpose_p}
    new = [_equation(x, transposed) for x in old]
    if all(a is b for a, b in zip(new, old, strict=True)):
        return value
    return core.ClosedJaxpr(value.jaxpr.replace(eqns=new), value.consts)


def _equation(equation: core.JaxprEqn, transposed: set[int]) -> core.JaxprEqn:
    if equation.primitive is not core.primitives.dot_general_p:
        params = {name: _within(value) for name, value in equation.params.items()}
        same = all(params[name] is value for name, value in equation.params.items())
        return equation if same else equation.replace(params=params)

    arrays: list[Any] = [x.aval for x in (*equation.invars, *equation.outvars)]
    left, right, result = arrays
    summed, (batch, _) = equation.params["dimension_numbers"]
    depth = math.prod(left.shape[axis] for axis in summed[0])
    is_plain = not batch and all(x.dtype == jnp.float32 for x in arrays)
    if not is_plain or left.size * right.size <= SMALL * depth:
        return equation
    if summed[0] == summed[1] == tuple(range(len(summed[0]))):
        # Whichever copies less. JAX writes xᵀ g as (gᵀ x)ᵀ, and two transpositions cancel.
        entries = left.size * right.size // depth**2
        saved = entries if id(equation.outvars[0]) in transposed else -entries
        form = _mirrored_gradient if right.size < left.size + saved else _gradient
        shape = depth, -1
    elif summed == ((left.ndim - 1,), (right.ndim - 1,)) and LOPSIDED * left.size <= right.size:
        form, shape = _by_transposed, (-1, depth)
    else:
        return equation

    def product(x: Array, y: Array) -> Array:
        dot = functools.partial(jnp.dot, precision=equation.params["precision"])
        return form(dot, x.reshape(shape), y.reshape(shape)).reshape(result.shape)

    (call,) = jax.make_jaxpr(jax.jit(product))(left, right).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _gradient(dot: Callable, x: Array, y: Array) -> Array:
    """xᵀ y."""
    return jax.lax.optimization_barrier(dot(jax.lax.optimization_barrier(x.T), y))


def _mirrored_gradient(dot: Callable, x: Array, y: Array) -> Array:
    """xᵀ y."""
    return _gradient(dot, y, x).T


def _by_transposed(dot: Callable, x: Array, y: Array) -> Array:
    """x yᵀ."""
    return jax.lax.optimization_barrier(dot(y, x.T)).T
