"""Clipped LSTM states and gradients, against backpropagation through time written out in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose
from scipy.special import expit

from jaxmt.nn.recurrent.cells import LSTM, Limits
from jaxmt.nn.scan.recurrence import scan
from tests.nn.models import build

STEPS, ROWS, SIZE = 9, 2, 3


def by_hand(recurrent, projected, d_outputs, clip, gradient_clip):
    """Each h, and the gradients of Σ h · d_outputs."""
    h = c = np.zeros((ROWS, SIZE))
    outputs, kept = [], []
    for x in projected:
        i, f, o, g = np.split(x + h @ recurrent, 4, axis=1)
        i, f, o, g = expit(i), expit(f), expit(o), np.tanh(g)
        squashed = np.tanh(f * c + i * g)
        kept.append((h, c, i, f, o, g, squashed))
        h, c = (np.clip(x, -clip, clip) for x in (o * squashed, f * c + i * g))
        outputs.append(h)
    dh = dc = 0
    d_recurrent, d_projected = 0, []
    for (h, c, i, f, o, g, squashed), d_output in zip(kept[::-1], d_outputs[::-1], strict=True):
        dh = dh + d_output
        dc = dc + dh * o * (1 - squashed**2)
        gates = dc * g * i * (1 - i), dc * c * f * (1 - f), dh * squashed * o * (1 - o)
        d_projected.append(np.hstack([*gates, dc * i * (1 - g**2)]))
        d_recurrent = d_recurrent + h.T @ d_projected[-1]
        dh, dc = (
            np.clip(x, -gradient_clip, gradient_clip)
            for x in (d_projected[-1] @ recurrent.T, dc * f)
        )
    return np.array(outputs), (d_recurrent, np.array(d_projected[::-1]))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(("clip", "gradient_clip"), [(0.3, 0), (0, 0.2), (0.3, 0.2)])
def test_states_and_their_gradients_are_clipped(clip, gradient_clip, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    shapes = (SIZE, 4 * SIZE), (STEPS, ROWS, 4 * SIZE), (STEPS, ROWS, SIZE)
    random = np.random.default_rng(0)
    given = [random.normal(0, 1.5, shape).astype("f") for shape in shapes]

    def loss(recurrent, projected, d_outputs):
        cell = LSTM(1, SIZE, limits=Limits(False, clip, gradient_clip), rngs=nnx.Rngs(0))
        cell.recurrent.kernel[...] = recurrent

        def step(state, x):
            state = cell(state, x)
            return state, state[0]

        outputs = scan(step, cell.zeros(ROWS), projected, jnp.int32(STEPS))[1]
        return jnp.sum(outputs * d_outputs), outputs

    gradients, outputs = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(*given)
    expected = by_hand(*given, clip or np.inf, gradient_clip or np.inf)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), (outputs, gradients), expected)
    assert np.abs(gradients[0] - by_hand(*given, np.inf, np.inf)[1][0]).max() > 0.1


@pytest.mark.parametrize("cell", ["lstm", "mogrifier"])
def test_the_settings_reach_every_layer_and_add_no_weight(cell):
    task, weights = build({"cell": cell, "clip_state": 50, "clip_state_gradient": 1000})
    cells = [x for _, x in nnx.iter_graph(task.model(weights)) if isinstance(x, LSTM)]
    assert [(x.clip, x.gradient_clip) for x in cells] == [(50, 1000)] * 4
    assert task.weight_shapes == build({"cell": cell})[0].weight_shapes
