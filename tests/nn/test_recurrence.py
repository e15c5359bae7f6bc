"""The fast loop against `lax.scan`, on steps that jaxmt has never seen and on its own models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxmt.nn import decoders, encoders
from jaxmt.nn.scan import loops, recurrence
from jaxmt.nn.scan.tracing import trace
from jaxmt.runtime.programs import jit
from tests.nn.models import LOOSE, build, name

LENGTH = 19


def plain_scan(step, carry, inputs, count=None, *, prepare=lambda x: x, reverse=False):
    return jax.lax.scan(step, carry, prepare(inputs), reverse=reverse)


def odd_step(w):
    """A weight used twice and also outside a product, one on the left, a batched product, a
    product of two constants, a gather, an unused weight, and state that is not a float."""

    def step(carry, inputs):
        (h, time), (x, real) = carry, inputs
        new = jnp.tanh(x + jnp.tanh(h @ w["a"]) @ w["a"] + w["a"][0] + (w["b"] @ h.T).T)
        new += jnp.einsum("bs,bsv->bv", jnp.einsum("bq,bsq->bs", new, w["m"]), w["m"]) / 9
        new = jnp.sin(new + w["m"][:, time % 5] + (w["a"] @ w["b"]).mean(axis=0)) / 2
        h = jnp.where(real, new, h)
        return (h, time + real), (h * real, time * real)

    return step


def odd_problem():
    rng = np.random.default_rng(0)
    shapes = {"a": (4, 4), "b": (4, 4), "m": (3, 5, 4), "in": (2, 4), "unused": (2,)}
    shapes |= {"h": (3, 4), "x": (LENGTH, 3, 2)}
    return {key: rng.normal(0, 0.5, shape).astype("f") for key, shape in shapes.items()}


def differentiate(scan, reverse):
    def loss(w, count):
        (final, _), (outputs, times) = scan(
            odd_step(w),
            (w["h"], jnp.int32(0)),
            (w["x"], jnp.arange(LENGTH) < count),
            count,
            prepare=lambda inputs: (inputs[0] @ w["in"], inputs[1]),
            reverse=reverse,
        )
        return jnp.sum(final**2) + jnp.sum(jnp.cos(outputs + 1)), (outputs, times)

    return jax.value_and_grad(loss, has_aux=True)


def assert_close(ours, theirs):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-3, atol=1e-4), ours, theirs)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_any_step_gives_the_values_and_gradients_of_lax_scan(backend, reverse, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    fast, plain = (jax.jit(differentiate(scan, reverse)) for scan in (recurrence.scan, plain_scan))
    for count in 0, 1, 8, 11, LENGTH:
        assert_close(fast(odd_problem(), count), plain(odd_problem(), count))


@pytest.mark.slow
def test_under_vmap_each_member_keeps_its_own_count():
    counts = jnp.array([3, 12])
    fast, plain = (
        jax.jit(jax.vmap(differentiate(scan, True), (None, 0)))(odd_problem(), counts)
        for scan in (recurrence.scan, plain_scan)
    )
    assert_close(fast, plain)


def test_complex_states_and_weights_that_are_transposed_or_sliced():
    def step_of(w):
        turn, mix = 0.9 * jnp.exp(1j * w["a"][0]), w["a"] + 1j * w["b"]

        def step(h, x):
            h = turn * h + h @ mix / 9 + x @ w["in"] + h.real @ w["b"].T + x @ w["a"][:2]
            return h / 2, h.imag

        return step

    def loss(w, scan):
        return jnp.sum(jnp.sin(scan(step_of(w), w["h"] + 0j, w["x"], jnp.int32(LENGTH))[1]))

    w = jax.tree.map(jnp.asarray, odd_problem())
    gradients = jax.jit(jax.grad(loss), static_argnums=1)
    assert_close(gradients(w, recurrence.scan), gradients(w, plain_scan))
    assert len(trace(step_of(w), w["h"] + 0j, w["x"][0])[0].matmuls) == 3


def test_products_written_as_plain_equations_are_found():
    w = jax.tree.map(jnp.asarray, odd_problem())
    step, constants = trace(odd_step(w), (w["h"], 0), (w["h"], True))
    shapes = [constants[product.constant].shape for product in step.matmuls]
    assert sorted(shapes) == [(3, 5, 4)] * 2 + [(4, 4)] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"attention.window": "global", "attention.score": "general", "reverse_source": False},
        {"attention.window": "local_p", "attention.score": "concat", "bidirectional": True},
        {"attention.window": "local_m", "attention.score": "location", "num_layers": 1},
    ],
    ids=name,
)
def test_a_models_loss_and_gradients_are_those_of_lax_scan(options, monkeypatch):
    task, weights = build(options | {"dropout": 0.3})

    def run():
        loss = jax.value_and_grad(lambda *given: task.loss(*given)[0])
        return jit(loss)(weights, LOOSE, jax.random.key(0))

    fast = run()
    for module in encoders, decoders:
        monkeypatch.setattr(module, "scan", plain_scan)
    assert_close(fast, run())


def test_products_share_a_saved_result_only_if_nothing_else_reads_them():
    w, x = jnp.ones((4, 4)), jnp.ones((3, 4))

    def step(h, x):
        returned, squared = h @ w, x @ w
        return jnp.tanh(x @ w + 1.0 + h @ w + returned + squared) + squared**2, returned

    assert trace(step, x, x)[0].sums == [[0], [1], [2, 3]]


def test_pieces_cover_the_range_once_and_only_the_last_overhangs():
    def mark(seen, start, size):
        return seen + size * ((start <= jnp.arange(24)) & (jnp.arange(24) < start + size))

    covered = jax.jit(lambda count: loops.fold(mark, jnp.zeros(24, int), count, (8, 3)))
    assert covered(20).tolist() == [8] * 16 + [3] * 6 + [0] * 2
    assert covered(8).tolist() == [8] * 8 + [0] * 16
    assert not covered(0).any()
