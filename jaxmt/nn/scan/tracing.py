"""Tracing a loop's step, so that its matrix multiplications by constants can be handled apart."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array


@dataclasses.dataclass(frozen=True, eq=False)
class Matmul:
    """A matrix multiplication with one operand that is the same at every step, such as weights,
    keys or values."""

    equation: core.JaxprEqn
    side: int  # 0 if that operand is on the left, 1 if on the right
    constant: int  # that operand's index among the step's constants

    def __call__(self, varying: Array, constant: Array) -> Array:
        """Multiply this step's `varying` operand and the `constant` one, in the order and with the
        options that were traced."""
        operands = (varying, constant) if self.side else (constant, varying)
        return self.equation.primitive.bind(*operands, **self.equation.params)

    def gradient(self, constant: Array, varying: Array, d_result: Array) -> Array:
        """Return the gradient of the `constant` operand, summed over a loop's steps. `varying` has
        each step's other operand, and `d_result` each step's gradient of the result."""
        options = self.equation.params
        if self.side and options["dimension_numbers"] == (((varying.ndim - 2,), (0,)), ((), ())):
            # x @ W. As one tall matrix, the steps need no transposed copy.
            rows = varying.reshape(-1, len(constant))
            d_rows = d_result.reshape(len(rows), *constant.shape[1:])
            return jnp.tensordot(rows, d_rows, (0, 0), precision=options["precision"])
        every_step = functools.partial(jax.vmap(self, (0, None)), varying)
        return jax.linear_transpose(every_step, constant)(d_result)[0]


class TracedStep:
    """A step as a function of the arrays it closes over, its constants, and then its arguments.

    Both are plain inputs of `jaxpr`: from JAX 0.11 on, `constvars` needs values attached.
    """

    def __init__(self, jaxpr: core.Jaxpr, constants: int, result: Any) -> None:
        """Find the step's matrix multiplications by constants. The first `constants` inputs of
        `jaxpr` are the arrays that it closes over, and `result` has the tree structure of its
        outputs."""
        self._jaxpr, self._structure = jaxpr, jax.tree.structure(result)
        indices = {id(atom): index for index, atom in enumerate(jaxpr.invars[:constants])}
        self.matmuls: list[Matmul] = []
        read_elsewhere = list(jaxpr.outvars)
        for equation in jaxpr.eqns:
            operands = list(equation.invars)
            sides = [side for side, atom in enumerate(operands) if id(atom) in indices]
            is_matmul = equation.primitive is core.primitives.dot_general_p
            if is_matmul and sides and all(map(_is_real, operands)):
                index = indices[id(operands.pop(sides[-1]))]
                self.matmuls.append(Matmul(equation, sides[-1], index))
            read_elsewhere += operands
        # The constants whose gradient does not come through `matmuls` alone, such as a bias.
        self.read_elsewhere = {indices[id(atom)] for atom in read_elsewhere if id(atom) in indices}
        self.sums = _summed_groups(jaxpr, self.matmuls)

    def __call__(
        self, constants: Sequence[Array], arguments: Any, multiply: Callable[[int, Array], Array]
    ) -> Any:
        """Run the step on its `constants` and `arguments`. Each matrix multiplication by a constant
        is replaced by `multiply(index, varying)`, which gets its index in `matmuls` and its other
        operand."""
        jaxpr = self._jaxpr
        indices = {id(matmul.equation): index for index, matmul in enumerate(self.matmuls)}
        given = [*constants, *jax.tree.leaves(arguments)]
        values = dict(zip(jaxpr.invars, given, strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        for equation in jaxpr.eqns:
            if (index := indices.get(id(equation))) is not None:
                results = [multiply(index, read(equation.invars[1 - self.matmuls[index].side]))]
            else:
                used = _variables(equation)
                results = _as_function(jaxpr, [equation], used, equation.outvars)(*map(read, used))
            values.update(zip(equation.outvars, results, strict=True))
        return jax.tree.unflatten(self._structure, map(read, jaxpr.outvars))


def _summed_groups(jaxpr: core.Jaxpr, matmuls: Sequence[Matmul]) -> list[list[int]]:
    """Return the indices of `matmuls`, in groups whose results are only ever added together, as in
    W x + U h + b. The backward pass then needs only each group's sum."""
    readers = collections.defaultdict(list)
    for equation in jaxpr.eqns:
        for atom in equation.invars:
            readers[id(atom)].append(equation)
    groups = collections.defaultdict(list)
    for index, matmul in enumerate(matmuls):
        total = matmul.equation.outvars[0]
        while len(readers[id(total)]) == 1 and not any(total is atom for atom in jaxpr.outvars):
            (reader,) = readers[id(total)]
            adds = reader.primitive is core.primitives.add_p
            if not adds or reader.outvars[0].aval != total.aval:
                break
            total = reader.outvars[0]
        groups[id(total)].append(index)
    return list(groups.values())


def trace(step: Callable, *arguments: Any) -> tuple[TracedStep, list[Array]]:
    """Trace a loop's step on these arguments. Return it, and the constant arrays that it reads."""
    closed, result = jax.make_jaxpr(step, return_shape=True)(*arguments)
    jaxpr, constants = _hoist_constants(closed.jaxpr, list(map(jnp.asarray, closed.consts)))
    return TracedStep(jaxpr, len(constants), result), constants


def _hoist_constants(jaxpr: core.Jaxpr, constants: list[Array]) -> tuple[core.Jaxpr, list[Array]]:
    """Move out of the loop whatever computes a matrix multiplication's operand from constants
    alone, such as the transposition in `h @ W.T`. Return the step, with its constants as its first
    inputs, and their values."""
    fixed, wanted, moved = set(jaxpr.constvars), set(), []
    for equation in jaxpr.eqns:
        if not equation.effects and fixed.issuperset(_variables(equation)):
            fixed.update(equation.outvars)
        elif equation.primitive is core.primitives.dot_general_p:
            wanted.update(fixed.intersection(_variables(equation)))
    for equation in reversed(jaxpr.eqns):
        if wanted.intersection(equation.outvars):
            wanted.update(_variables(equation))
            moved.append(equation)
    made = [atom for equation in moved for atom in equation.outvars]
    rest = [equation for equation in jaxpr.eqns if not wanted.intersection(equation.outvars)]
    values = _as_function(jaxpr, moved[::-1], jaxpr.constvars, made)(*constants)
    inputs = [*jaxpr.constvars, *made, *jaxpr.invars]
    return jaxpr.replace(constvars=[], invars=inputs, eqns=rest), [*constants, *values]


def _variables(equation: core.JaxprEqn) -> list[core.Var]:
    """Return the distinct variables that an operation reads, without its literals."""
    return list({atom: 0 for atom in equation.invars if isinstance(atom, core.Var)})


def _as_function(jaxpr: core.Jaxpr, equations: list, given: Sequence, made: Sequence) -> Callable:
    """Return a function that runs only these `equations` of a jaxpr. It takes the values of the
    variables `given`, and returns those of the variables `made`."""
    part = jaxpr.replace(constvars=[], invars=given, outvars=made, eqns=equations)
    return core.jaxpr_as_fun(core.ClosedJaxpr(part, []))


def _is_real(atom: Any) -> bool:
    """Return True if a jaxpr's variable or literal has a real floating-point type."""
    return jnp.issubdtype(atom.aval.dtype, jnp.floating)


def is_float(x: Any) -> bool:
    """Return True if the array is real or complex, and so can have a gradient."""
    return jnp.issubdtype(x.dtype, jnp.inexact)
