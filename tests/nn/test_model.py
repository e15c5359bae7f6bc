import itertools

import jax
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from jaxmt.config import plugins
from jaxmt.config.parts import SLOTS
from jaxmt.config.settings import SETTINGS
from jaxmt.nn.attention.windows import Predictive
from jaxmt.nn.dropout import Dropout
from jaxmt.runtime import devices
from jaxmt.runtime.programs import jit
from jaxmt.tasks.translation.engine import Engine
from jaxmt.text.tokenizers.words import BOS, EOS, PAD
from tests.nn import oracle
from tests.nn.models import LOOSE, SNUG, SOURCES, TARGETS, build, check_against_the_equations, name

WINDOWS = [x for x in SLOTS["model.attention.window"].parts if x != "none"]
SCORES = [x for x in SLOTS["model.attention.score"].parts if x != "mult"]
PAIRS = [
    {"attention.window": w, "attention.score": s} for w, s in itertools.product(WINDOWS, SCORES)
]
VARIANTS = [
    {"attention.window": "none"},
    {"bidirectional": True, "attention.score": "dot", "attention.scale": True},
    {"bidirectional": True, "reverse_source": False, "attention.window": "local_m"},
    {"reverse_source": False, "input_feeding": False, "num_layers": 1, "attention.scale": True},
    {"attention.window": "local_p", "attention.gaussian": False, "attention.scale_centre": False},
    {"attention.score": "dot", "attention.scale": True, "attention.learn_scale": True},
]


def test_every_part_can_be_chosen_in_a_config():
    for key, slot in SLOTS.items():
        assert SETTINGS[key].choices == tuple(slot.parts)
        homed = [name for name, part in slot.parts.items() if part.home]
        assert all(callable(plugins.find({key: name}, key)) for name in homed)


@pytest.mark.parametrize("options", PAIRS + VARIANTS, ids=name)
def test_teacher_forcing_and_stepping_follow_the_equations_at_any_padding(options):
    check_against_the_equations(*build(options))


def test_loss_and_gradient_match_the_oracle_and_its_finite_differences():
    """local-p, whose position learns only through the Gaussian."""
    task, weights = build({"attention.window": "local_p", "dropout": 0.0})

    def expected(w):
        total = 0
        for source, target in zip(SOURCES, TARGETS, strict=True):
            log_probs = oracle.run(w, task.config.model, source, [BOS, *target])[0]
            total -= sum(step[word] for step, word in zip(log_probs, [*target, EOS], strict=True))
        return total

    differentiate = jit(jax.value_and_grad(task.loss, has_aux=True))
    (loss, totals), gradients = differentiate(weights, LOOSE, jax.random.key(0))
    leaves, structure = jax.tree.flatten(jax.tree.map(lambda x: x.astype(np.float64), weights))
    assert loss == pytest.approx(expected(structure.unflatten(leaves)), rel=1e-5)
    assert (totals.tokens, totals.sentences) == (20, 3)

    rng = np.random.default_rng(1)
    for index, gradient in enumerate(jax.tree.leaves(gradients)):
        nudge = 1e-6 * rng.normal(size=gradient.shape)
        up, down = (
            expected(structure.unflatten([*leaves[:index], moved, *leaves[index + 1 :]]))
            for moved in (leaves[index] + nudge, leaves[index] - nudge)
        )
        assert up != down
        assert np.sum(np.asarray(gradient) * nudge) == pytest.approx((up - down) / 2, rel=5e-3)


@pytest.mark.slow
def test_padding_changes_neither_loss_nor_gradient_under_dropout():
    options = {"attention.window": "local_p", "attention.score": "concat", "bidirectional": True}
    task, weights = build(options | {"dropout": 0.3})
    differentiate = jit(jax.value_and_grad(lambda *given: task.loss(*given)[0]))
    snug, loose = (differentiate(weights, batch, jax.random.key(1)) for batch in (SNUG, LOOSE))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-3, atol=1e-4), snug, loose)
    assert abs(differentiate(weights, SNUG, jax.random.key(2))[0] - snug[0]) > 0.01


def test_dropout_falls_on_every_layers_input_and_nowhere_else():
    task, weights = build({"embed_size": 6})
    dropout = Dropout(0.5, jax.random.split(jax.random.key(0), 3))
    sites = {("encoder", 0): (0, 0), ("encoder", 1): (0, 1)}
    sites |= {("decoder", 0): (1, 0), ("decoder", -1): (1, 1), ("decoder", 1): (1, 2)}

    def forward(weights):
        model = task.model(weights)
        features, _ = model(SNUG.source, SNUG.source != PAD, SNUG.previous, dropout)
        masks = {place: dropout.at(a).at(b).mask(9, 6)[1] for place, (a, b) in sites.items()}
        return model.log_probs(features)[1], masks

    log_probs, masks = jax.device_get(jit(forward)(weights))
    sentence = SOURCES[1], [BOS, *TARGETS[1]]
    expected = oracle.run(weights, task.config.model, *sentence, lambda *place: masks[place])[0]
    assert_allclose(log_probs, expected, atol=1e-4)


def test_the_share_of_sentences_cut_by_a_window():
    """With D = 2, local-m sees all of a source of up to 3 words, and never all of a longer one."""
    task, weights = build({"attention.window": "local_m", "num_layers": 1})
    sources = ["a", "a b c", "a b c d", "a b", ""]
    targets = ["a b c d e f", "a b c d e f", "a", "a", ""]
    pairs = Engine(task, devices.Devices(1)).force_decode(weights, sources, targets, 8)
    assert np.mean([pair.window_truncates for pair in pairs]) == 1 / 4


def test_the_papers_initialisation_puts_every_weight_in_one_range():
    task, _ = build({"init": "uniform", "init_range": 0.08, "num_layers": 1})
    for leaf in jax.tree.leaves(task.initial_weights(jax.random.key(0), np.ones(10))):
        assert 0.04 < np.abs(leaf).max() <= 0.08


@pytest.mark.parametrize("init", ["glorot", "uniform"])
def test_a_learned_scale_starts_at_the_stated_one_and_gets_a_gradient(init):
    options = {"attention.score": "dot", "attention.scale": True, "init": init, "num_layers": 1}
    task, _ = build(options | {"attention.learn_scale": True})
    weights = task.initial_weights(jax.random.key(0), np.ones(10))
    assert_allclose(task.model(weights).decoder.attention.score.keys(np.ones(1)), 6**-0.5)
    if init == "glorot":
        gradients = jit(jax.grad(task.loss, has_aux=True))(weights, SNUG, jax.random.key(0))[0]
        assert gradients["decoder"]["attention"]["score"]["scale_offset"] != 0


def test_local_p_starts_in_the_middle_of_every_source():
    window = Predictive(6, radius=2, gaussian=True, scale_centre=True, rngs=nnx.Rngs(0))
    queries, lengths = np.random.default_rng(0).normal(size=(3, 6)), np.array([1, 9, 80])
    assert_allclose(window(queries, np.zeros(3, int), lengths, 80).centre, lengths / 2)
