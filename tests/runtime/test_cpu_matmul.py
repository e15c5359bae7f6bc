import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxmt.runtime import cpu_matmul
from jaxmt.runtime.programs import jit
from jaxmt.training.step import first_state, make_step
from tests.nn.models import LOOSE, build


@pytest.fixture(autouse=True)
def every_product(monkeypatch):
    monkeypatch.setattr(cpu_matmul, "MIN_MULTIPLICATIONS", 0)


def barriers(function, *arguments):
    return str(jax.make_jaxpr(function)(*arguments)).count("optimization_barrier")


@pytest.mark.parametrize(
    ("left", "right", "summed", "batch", "changes"),
    [
        ((7, 3), (7, 5), ((0,), (0,)), ((), ()), True),
        ((2, 4, 30), (2, 4, 2), ((0, 1), (0, 1)), ((), ()), True),
        ((7, 3, 2), (7, 4, 5), ((0,), (0,)), ((), ()), True),
        ((7,), (7, 5), ((0,), (0,)), ((), ()), True),
        ((2, 3), (9, 3), ((1,), (1,)), ((), ()), True),
        ((2, 1, 3), (4, 5, 3), ((2,), (2,)), ((), ()), True),
        ((3,), (4,), ((), ()), ((), ()), True),
        ((4, 4, 3), (4, 4, 5), ((0, 1), (1, 0)), ((), ()), False),
        ((2, 3), (3, 9), ((1,), (0,)), ((), ()), False),
        ((7, 2, 3), (7, 2, 5), ((0,), (0,)), ((1,), (1,)), False),
    ],
)
def test_a_product_keeps_its_value_transposed_or_not(left, right, summed, batch, changes):
    x, y = (np.random.default_rng(0).normal(size=shape).astype("f") for shape in (left, right))

    def both(x, y):
        first, second = (jax.lax.dot_general(x, y, (summed, batch)) for _ in range(2))
        return first, second.T

    rearranged = cpu_matmul.with_fast_matmuls(both)
    assert bool(barriers(rearranged, x, y)) == changes
    for ours, theirs in zip(jit(rearranged)(x, y), jit(both)(x, y), strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


def test_other_types_are_left_alone():
    x = np.ones((4, 4), np.complex64)
    assert not barriers(cpu_matmul.with_fast_matmuls(lambda x: jnp.tensordot(x, x, (0, 0))), x)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["recurrent", "transformer"])
def test_an_update_keeps_its_gradients_in_loops_too(kind):
    network, weights = build({"encoder": kind, "decoder": kind}, **{"train.optimizer": "sgd"})
    update = make_step(network, lambda sums: sums)
    arguments = first_state(network, weights), LOOSE, 1, 1, np.float32(1)
    assert barriers(cpu_matmul.with_fast_matmuls(update), *arguments) > 4
    results = (jit(x)(*arguments) for x in (cpu_matmul.with_fast_matmuls(update), update))
    for ours, theirs in zip(*map(jax.tree.leaves, results), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
