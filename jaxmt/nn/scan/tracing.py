"""A loop's step, traced so that its products with unchanging arrays can be handled apart."""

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
class Product:
    """A matrix product of which one side is the same at every step: weights, keys or values."""

    equation: core.JaxprEqn
    side: int  # 0 if that operand is on the left, 1 if on the right
    constant: int  # its place among the step's constants

    def __call__(self, varying: Array, constant: Array) -> Array:
        operands = (varying, constant) if self.side else (constant, varying)
        return self.equation.primitive.bind(*operands, **self.equation.params)

    def gradient(self, constant: Array, varying: Array, d_result: Array) -> Array:
        """The constant's gradient, summed over the steps on the first axis of the other two."""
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
        self._jaxpr, self._structure = jaxpr, jax.tree.structure(result)
        places = {id(atom): place for place, atom in enumerate(jaxpr.invars[:constants])}
        self.products: list[Product] = []
        read_elsewhere = list(jaxpr.outvars)
        for equation in jaxpr.eqns:
            operands = list(equation.invars)
            sides = [side for side, atom in enumerate(operands) if id(atom) in places]
            is_product = equation.primitive is core.primitives.dot_general_p
            if is_product and sides and all(map(_is_real, operands)):
                place = places[id(operands.pop(sides[-1]))]
                self.products.append(Product(equation, sides[-1], place))
            read_elsewhere += operands
        # The constants whose gradient does not come through `products` alone, such as a bias.
        self.read_elsewhere = {places[id(atom)] for atom in read_elsewhere if id(atom) in places}
        self.sums = _sums(jaxpr, self.products)

    def __call__(
        self, constants: Sequence[Array], arguments: Any, multiply: Callable[[int, Array], Array]
    ) -> Any:
        """Runs the step, with `multiply(index, varying)` in place of each of `products`."""
        jaxpr = self._jaxpr
        indices = {id(product.equation): index for index, product in enumerate(self.products)}
        given = [*constants, *jax.tree.leaves(arguments)]
        values = dict(zip(jaxpr.invars, given, strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        for equation in jaxpr.eqns:
            if (index := indices.get(id(equation))) is not None:
                results = [multiply(index, read(equation.invars[1 - self.products[index].side]))]
            else:
                used = _variables(equation)
                results = _evaluate(jaxpr, [equation], used, equation.outvars)(*map(read, used))
            values.update(zip(equation.outvars, results, strict=True))
        return jax.tree.unflatten(self._structure, map(read, jaxpr.outvars))


def _sums(jaxpr: core.Jaxpr, products: Sequence[Product]) -> list[list[int]]:
    """The products, in groups whose results are only ever added together, as in W x + U h + b."""
    readers = collections.defaultdict(list)
    for equation in jaxpr.eqns:
        for atom in equation.invars:
            readers[id(atom)].append(equation)
    groups = collections.defaultdict(list)
    for index, product in enumerate(products):
        total = product.equation.outvars[0]
        while len(readers[id(total)]) == 1 and not any(total is atom for atom in jaxpr.outvars):
            (reader,) = readers[id(total)]
            adds = reader.primitive is core.primitives.add_p
            if not adds or reader.outvars[0].aval != total.aval:
                break
            total = reader.outvars[0]
        groups[id(total)].append(index)
    return list(groups.values())


def trace(step: Callable, *arguments: Any) -> tuple[TracedStep, list[Array]]:
    closed, result = jax.make_jaxpr(step, return_shape=True)(*arguments)
    jaxpr, constants = _hoist(closed.jaxpr, list(map(jnp.asarray, closed.consts)))
    return TracedStep(jaxpr, len(constants), result), constants


def _hoist(jaxpr: core.Jaxpr, constants: list[Array]) -> tuple[core.Jaxpr, list[Array]]:
    """A product's operand that is made of constants, as in `h @ W.T`, becomes a constant too."""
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
    values = _evaluate(jaxpr, moved[::-1], jaxpr.constvars, made)(*constants)
    inputs = [*jaxpr.constvars, *made, *jaxpr.invars]
    return jaxpr.replace(constvars=[], invars=inputs, eqns=rest), [*constants, *values]


def _variables(equation: core.JaxprEqn) -> list[core.Var]:
    return list({atom: 0 for atom in equation.invars if isinstance(atom, core.Var)})


def _evaluate(jaxpr: core.Jaxpr, equations: list, given: Sequence, made: Sequence) -> Callable:
    part = jaxpr.replace(constvars=[], invars=given, outvars=made, eqns=equations)
    return core.jaxpr_as_fun(core.ClosedJaxpr(part, []))


def _is_real(atom: Any) -> bool:
    return jnp.issubdtype(atom.aval.dtype, jnp.floating)


def is_float(x: Any) -> bool:
    """Real or complex."""
    return jnp.issubdtype(x.dtype, jnp.inexact)
