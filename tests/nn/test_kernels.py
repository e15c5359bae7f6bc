"""The other ways to run a loop over time give the plain loop's loss and gradients."""

import jax
import numpy as np
import pytest
from jax.experimental import rnn
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from jaxmt.nn.dropout import random_bits
from jaxmt.training.step import TrainState, make_optimizer, make_step
from tests.nn.models import LOOSE, build, name

SGD = {"optimizer": "sgd", "clip_norm": 0}


def update(options, cudnn_lstm=False, **train):
    task, weights = build({"dropout": 0.2} | options, train=SGD | train)
    state = TrainState(weights, make_optimizer(task.config).init(weights))
    step = jax.jit(make_step(task, lambda sums: sums, cudnn_lstm=cudnn_lstm))
    return step, (state, LOOSE, 1, 1, 1.0)


def outcome(step, arguments):
    state, metrics = step(*arguments)
    return np.append(ravel_pytree(state.weights)[0], metrics.totals.negative_log_prob)


@pytest.fixture
def cudnn_calls(monkeypatch):
    """Without an NVIDIA GPU, JAX's own reference for cuDNN's LSTM stands in for it."""
    calls, real, on_gpu = [], rnn.lstm, jax.default_backend() == "gpu"

    def lstm(x, h, c, weights, lengths, inputs, size, layers, dropout, both):
        calls.append(size)
        if on_gpu:
            return real(x, h, c, weights, lengths, inputs, size, layers, dropout, both)
        parts = rnn.unpack_lstm_weights(weights, inputs, size, layers, both)
        return rnn.lstm_ref(x, h, c, *parts, lengths, inputs, size, layers, dropout, both)

    monkeypatch.setattr(rnn, "lstm", lstm)
    return calls


@pytest.mark.parametrize(
    "options",
    [{}, {"bidirectional": True, "residual": True, "layer_norm": True, "bridge": "backward"}],
    ids=name,
)
@pytest.mark.slow
def test_cudnns_lstm_gives_the_same_update(options, cudnn_calls):
    expected = outcome(*update(options))
    assert not cudnn_calls
    assert_allclose(outcome(*update(options, cudnn_lstm=True)), expected, atol=2e-4, rtol=1e-4)
    assert len(cudnn_calls) == (4 if options else 2)


@pytest.mark.parametrize(
    "options",
    [{"cell": "mogrifier"}, {"cap_input_gate": True}, {"clip_state_gradient": 1}],
    ids=name,
)
def test_cudnn_is_not_given_another_equation(options, cudnn_calls):
    step, arguments = update(options | {"num_layers": 1}, cudnn_lstm=True)
    step.trace(*arguments)
    assert not cudnn_calls


@pytest.mark.slow
def test_unrolling_reaches_every_loop_and_gives_the_same_update(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    one, three = (update({"num_layers": 1}, unroll=steps) for steps in (1, 3))
    program = str(three[0].trace(*three[1]).jaxpr)
    assert program.count("unroll=3") == 4 and "unroll=7" not in program
    assert_allclose(outcome(*three), outcome(*one), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (7, 33)])
def test_random_bits_written_out_are_jaxs_own(shape):
    keys = jax.random.split(jax.random.key(3), 4)
    ours, theirs = (
        jax.vmap(lambda key, draw=draw: draw(key, shape))(keys)
        for draw in (random_bits, jax.random.bits)
    )
    assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
