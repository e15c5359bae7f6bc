import re

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from jaxmt.models.network import Totals
from jaxmt.runtime.programs import jit
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.training.step import TrainState, make_optimizer, make_step
from tests.nn.models import LOOSE, build


class Linear:
    """A task of 10 tokens in 2 sentences whose summed loss has the gradient (30, 40)."""

    def __init__(self, **train):
        self.config = merge_and_check({"train": train})

    def trained(self, weights):
        return weights

    def loss(self, weights, batch, key, carry, *_):
        return weights @ np.float32([30, 40]), Totals(0.0, 10, 2)


@pytest.mark.parametrize(
    ("train", "norm", "direction"),
    [
        ({"optimizer": "sgd", "normalize": "tokens", "clip_norm": 0}, 5, [3, 4]),
        ({"optimizer": "sgd", "normalize": "sentences", "clip_norm": 0}, 25, [15, 20]),
        ({"optimizer": "sgd", "normalize": "sentences", "clip_norm": 10}, 25, [6, 8]),
        ({"optimizer": "adam"}, 5, [1, 1]),
        ({"optimizer": "adam", "adam_epsilon": 1}, 5, [3 / 4, 4 / 5]),
        ({"optimizer": "adadelta"}, 5, [(1e-6 / 0.05) ** 0.5] * 2),
    ],
)
def test_an_update_divides_then_clips_then_scales(train, norm, direction):
    task, weights = Linear(**train), np.zeros(2, "f")
    state = TrainState(weights, make_optimizer(task.config).init(weights))
    state, metrics = jax.device_get(jit(make_step(task, lambda x: x))(state, None, 1, 1, 0.5))
    assert metrics.gradient_norm == pytest.approx(norm)
    assert_allclose(state.weights, -0.5 * np.array(direction), rtol=1e-4)


def sgd(**train):
    """A real model's SGD update at rate 1, and its arguments."""
    task, weights = build({"dropout": 0.3, "num_layers": 1})
    task.config = merge_and_check(
        task.config, {"train": {"optimizer": "sgd", "clip_norm": 0, **train}}
    )
    state = TrainState(weights, make_optimizer(task.config).init(weights))
    return jit(make_step(task, lambda x: x)), (state, LOOSE, 1, 1, 1.0)


def gradient_step(**train):
    update, arguments = sgd(**train)
    state, metrics = update(*arguments)
    gradient = ravel_pytree(arguments[0].weights)[0] - ravel_pytree(state.weights)[0]
    return jax.device_get((metrics.totals, gradient))


@pytest.fixture(scope="module")
def whole():
    return gradient_step()


@pytest.mark.slow
def test_accumulating_over_uneven_parts_equals_the_whole_batch(whole):
    totals, gradient = gradient_step(accumulate=3)
    assert_allclose(ravel_pytree(totals)[0], ravel_pytree(whole[0])[0], rtol=1e-5)
    assert_allclose(gradient, whole[1], atol=1e-5)


@pytest.mark.slow
def test_bfloat16_is_asked_of_every_product_and_keeps_float32_weights_and_loss(whole):
    update, arguments = sgd(precision="bfloat16")
    products = re.findall(r"stablehlo.dot_general.*", update.lower(*arguments).as_text())
    algorithm = "lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32"
    assert len(products) > 10
    assert [product for product in products if algorithm not in product] == []

    totals, gradient = gradient_step(precision="bfloat16")
    assert totals.negative_log_prob.dtype == gradient.dtype == np.float32
    assert totals.negative_log_prob == pytest.approx(whole[0].negative_log_prob, rel=1e-2)
    assert np.linalg.norm(gradient - whole[1]) < 0.05 * np.linalg.norm(whole[1])
