"""Every system of the architectures table, and the parts in other combinations."""

import jax
import numpy as np
import pytest

import jaxmt
from jaxmt.config.config_files import load_experiment
from jaxmt.runtime.programs import jit
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.text.tokenizers.words import BOS, EOS
from jaxmt.training.step import TrainState, make_optimizer, make_step
from tests.nn import oracle
from tests.nn.models import LOOSE, SNUG, SOURCES, TARGETS, build, check_against_the_equations, name

SIZES = "hidden_size", "embed_size", "num_layers", "encoder_size", "feedforward_size", "dropout"
SYSTEMS = {
    row.name: {
        key.removeprefix("model."): value
        for key, value in row.overrides.items()
        if key.startswith("model.") and not key.endswith(SIZES)
    }
    for row in load_experiment("architectures").rows
}
MIXTURES = [
    {"cell": "rnn", "encoder_cell": "gru", "residual": True, "layer_norm": True, "num_layers": 3},
    {"encoder_cell": "rnn", "encoder_size": 8, "bidirectional": True, "bridge": "backward"},
    {"cell": "mogrifier", "encoder_cell": "nas", "readout": "relu"},
    {"attention.window": "none", "summary": "readout", "readout": "mlp", "bridge": "zeros"},
    {"attention.order": "before", "attention.window": "local_p", "readout": "linear"},
    {"encoder": "bag", "readout": "maxout", "tie_embeddings": "all", "hidden_size": 7},
    {"encoder": "transformer", "transformer.pre_norm": True, "attention.score": "dot"},
    {"encoder": "convolutional", "convolution.width": 5, "decoder": "transformer"},
    {"decoder": "transformer", "transformer.pre_norm": True, "encoder_size": 4, "embed_size": 6},
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [*SYSTEMS.values(), *MIXTURES], ids=[*SYSTEMS, *map(name, MIXTURES)]
)
def test_teacher_forcing_and_stepping_follow_the_equations_at_any_padding(options):
    check_against_the_equations(*build(options))


@pytest.mark.slow
@pytest.mark.parametrize("system", SYSTEMS)
def test_a_system_has_the_oracles_gradient_and_memorises_a_tiny_corpus(system):
    sizes = {"hidden_size": 16, "embed_size": 12, "num_layers": 1, "dropout": 0}
    task, weights = build(SYSTEMS[system] | sizes, train={"clip_norm": 0})
    weights = jax.tree.map(lambda x: x / 3, weights)
    update = jit(make_step(task, lambda sums: sums))

    def loss(weights):
        total = 0
        for source, target in zip(SOURCES, TARGETS, strict=True):
            log_probs = oracle.run(weights, task.config.model, source, [BOS, *target])[0]
            total -= sum(step[word] for step, word in zip(log_probs, [*target, EOS], strict=True))
        return total / 20

    def train(state):
        return update(state, LOOSE, 1, 1, np.float32(0.01))

    state = train(TrainState(weights, make_optimizer(task.config).init(weights)))[0]
    gradient = jax.tree.map(lambda mean: 10 * np.float64(mean), state.optimizer[0].mu)
    rng = np.random.default_rng(1)
    nudge = jax.tree.map(lambda x: 1e-6 * rng.normal(size=x.shape), weights)
    up, down = (loss(jax.tree.map(f, weights, nudge)) for f in (np.add, np.subtract))
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, nudge)))
    assert slope == pytest.approx((up - down) / 2, rel=5e-3)

    for _ in range(300):
        state = train(state)[0]
    # No token can then have a probability below a half, so greedy decoding gives every target.
    assert 20 * loss(jax.tree.map(np.float64, state.weights)) < np.log(2)


@pytest.mark.slow
@pytest.mark.parametrize("system", ["bahdanau", "mlp-encoder", "cnn-encoder", "transformer"])
def test_padding_changes_no_dropout_mask(system):
    task, weights = build(
        SYSTEMS[system] | {"dropout": 0.3, "output_dropout": 0.2, "num_layers": 1}
    )
    losses = jit(lambda w, batches, key: [task.loss(w, x, key)[0] for x in batches])
    each = [losses(weights, (SNUG, LOOSE), jax.random.key(seed)) for seed in (1, 2)]
    (snug, loose), (other, _) = jax.device_get(each)
    assert snug == pytest.approx(loose, rel=1e-5) and abs(snug - other) > 0.01


@pytest.mark.slow
def test_bahdanaus_initialisation():
    options = {"init": "orthogonal", "init_range": 0.01, "hidden_size": 20, "layer_norm": True}
    task, _ = build(SYSTEMS["bahdanau"] | options | {"num_layers": 1})
    decoder = task.initial_weights(jax.random.key(0), np.ones(10))["decoder"]
    cell = decoder["layers"][0]
    for block in *np.hsplit(cell["recurrent"]["kernel"], 2), cell["recurrent_candidate"]["kernel"]:
        assert np.asarray(block.T @ block) == pytest.approx(np.eye(20), abs=1e-5)
    assert np.std(decoder["feed"]["kernel"]) == pytest.approx(0.01, rel=0.1)
    assert not cell["input"]["bias"].any() and (decoder["links"][0]["norm"]["scale"] == 1).all()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ({"decoder": "transformer", "attention.window": "none"}, "own multi-head attention"),
        ({"encoder": "transformer", "transformer.heads": 3}, "multiple of"),
        ({"encoder": "bag", "bridge": "copy"}, "needs a recurrent encoder"),
        ({"bridge": "backward"}, "needs a bidirectional"),
        ({"bridge": "zeros", "attention.window": "none"}, "never see the source"),
        ({"summary": "every_step"}, "takes attention's place"),
        ({"encoder_size": 64, "attention.score": "dot"}, "states of one size"),
        ({"encoder": "convolutional", "convolution.width": 2}, "must be odd"),
    ],
)
def test_parts_that_do_not_fit_are_refused_with_the_reason(model, reason):
    with pytest.raises(jaxmt.InputError, match=reason):
        merge_and_check({"model": model})
