"""AdamW, Adafactor and Muon through the real update, against their equations."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxmt.models.network import Network, Totals
from jaxmt.runtime.programs import jit
from jaxmt.runtime.weights import as_tree, by_name
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.training.step import first_state, make_step

RATE, DECAY = 0.05, 0.3
SHAPES = {"decoder": {"kernel": (130, 140), "bias": (7,)}, "output": {"kernel": (4, 5)}}
SHAPES |= {"target_embedder": {"embedding": (6, 3)}}


class Linear(Network):
    """Its batch is its gradient."""

    def __init__(self, optimizer):
        train = {"optimizer": optimizer, "weight_decay": DECAY, "clip_norm": 0, "adam_beta2": 0.9}
        self.config, self.frozen = merge_and_check({"train": train}), frozenset()

    def loss(self, weights, batch, key, carry, *_):
        return sum(jax.tree.leaves(jax.tree.map(jax.numpy.vdot, weights, batch))), Totals(0.0, 1, 1)


def adamw(name, w, gradients):
    steps = len(gradients)
    shares = 0.1 * 0.9 ** np.arange(steps)[::-1] / (1 - 0.9**steps)
    mean, square = (np.tensordot(shares, np.power(gradients, n), 1) for n in (1, 2))
    return mean / (np.sqrt(square) + 1e-8)


def adafactor(name, w, gradients):
    square = 0
    for t, g in enumerate(gradients, 1):
        square += t**-0.8 * (g**2 - square)
    if min(w.shape) >= 128:
        square = np.outer(square.sum(1), square.sum(0)) / square.sum()
    update = gradients[-1] / np.sqrt(square)
    return update / max(1, np.sqrt(np.mean(update**2))) * np.sqrt(np.mean(w**2))


def muon(name, w, gradients):
    """Five Newton-Schulz steps, on the singular values of Nesterov's momentum."""
    if name != "decoder.kernel":
        return adamw(name, w, gradients)
    t, mean = len(gradients), 0
    for g in gradients:
        mean = 0.95 * mean + 0.05 * g
    ahead = 0.95 * mean / (1 - 0.95 ** (t + 1)) + 0.05 * gradients[-1] / (1 - 0.95**t)
    u, s, v = np.linalg.svd(ahead / np.linalg.norm(ahead), full_matrices=False)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return 0.2 * np.sqrt(max(w.shape)) * (u * s) @ v


@pytest.mark.parametrize("direction", [adamw, adafactor, muon])
def test_three_updates_follow_the_equations_and_only_matrices_decay(direction):
    rng, network = np.random.default_rng(0), Linear(direction.__name__)
    weights, *gradients = (
        jax.tree.map(
            lambda x: rng.normal(size=x).astype("f"), SHAPES, is_leaf=tuple.__instancecheck__
        )
        for _ in range(4)
    )
    state, update = first_state(network, weights), jit(make_step(network, lambda x: x), small=True)
    expected = {name: np.float64(x) for name, x in by_name(weights).items()}
    for step, gradient in enumerate(gradients, 1):
        state, _ = update(state, gradient, 1, step, RATE)
        for name, w in expected.items():
            so_far = [np.float64(by_name(g)[name]) for g in gradients[:step]]
            expected[name] = w - RATE * (direction(name, w, so_far) + DECAY * w * (w.ndim > 1))
    jax.tree.map(
        lambda x, y: assert_allclose(x, y, atol=2e-5), state.weights, as_tree(expected, weights)
    )
