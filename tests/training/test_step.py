import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxmt import devices
from jaxmt.config.resolve import resolve
from jaxmt.tasks.translation import Totals
from jaxmt.training.step import TrainState, make_optimizer, make_step


class Linear:
    """A task of 10 tokens in 2 sentences whose summed loss has the gradient (30, 40)."""

    def __init__(self, **train):
        self.config = resolve({"train": train})

    def loss(self, weights, batch, key):
        return weights @ np.float32([30, 40]), Totals(0.0, 10, 2)


@pytest.mark.parametrize(
    ("train", "norm", "direction"),
    [
        ({"optimizer": "sgd", "normalize": "tokens", "clip_norm": 0}, 5, [3, 4]),
        ({"optimizer": "sgd", "normalize": "sentences", "clip_norm": 0}, 25, [15, 20]),
        ({"optimizer": "sgd", "normalize": "sentences", "clip_norm": 10}, 25, [6, 8]),
        ({"optimizer": "adam"}, 5, [1, 1]),
    ],
)
def test_an_update_divides_then_clips_then_scales(train, norm, direction):
    task, weights = Linear(**train), np.zeros(2, "f")
    state = TrainState(weights, make_optimizer(task.config.train).init(weights))
    state, metrics = jax.device_get(
        devices.jit(make_step(task, lambda x: x))(state, None, 1, 1, 0.5)
    )
    assert metrics.gradient_norm == pytest.approx(norm)
    assert_allclose(state.weights, -0.5 * np.array(direction), rtol=1e-4)
