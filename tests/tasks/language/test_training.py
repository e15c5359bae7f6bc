"""Training on a stream: resuming, devices, the optimiser's extras, and other embedders."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmt
from jaxmt.config.merging import flatten
from jaxmt.store.run_folder import RunFolder
from jaxmt.sweeps.plan import make_plan
from jaxmt.training.run import train_seeds
from tests.helpers import command, flags

NOISY = {
    "model": {"variational": True, "state_dropout": 0.2, "weight_dropout": 0.2},
    "model.embedding_dropout": 0.1,
    "train": {"optimizer": "rmsprop", "average_after": 0.2, "weight_decay": 1e-3, "steps": 36},
    "train.evaluate": False,
}


@pytest.fixture(scope="module")
def noisy(small):
    return flatten(small) | flatten(NOISY)


@pytest.fixture(scope="module")
def straight(noisy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("straight")
    assert jaxmt.train("lm", folder, noisy)["epochs"] == 36 / 30
    return folder


def losses(folder):
    return [line["loss"] for line in RunFolder(folder).metrics()]


def test_a_checkpoint_keeps_the_carried_state_and_the_average(noisy, straight, tmp_path):
    jaxmt.train("lm", tmp_path, noisy | {"train.steps": 12})
    jaxmt.train("lm", tmp_path, noisy)
    assert losses(tmp_path) == losses(straight)
    jax.tree.map(assert_array_equal, *(jaxmt.inspect(x).weights() for x in (tmp_path, straight)))


@pytest.mark.slow
def test_devices_and_accumulation_change_nothing(noisy, straight, tmp_path):
    """Six rows on four devices leave one with nothing but padding."""
    settings = noisy | {"train.devices": 4, "train.accumulate": 2}
    command("train", "--config=lm", f"--workdir={tmp_path}", *flags(settings), cpu_devices=4)
    assert_allclose(losses(tmp_path), losses(straight), rtol=2e-3)


@pytest.mark.slow
def test_seeds_together_train_as_they_do_apart(noisy, straight, tmp_path):
    config = make_plan("lm", noisy, None, "kneser-ney", {})[1]
    train_seeds(config, {seed: RunFolder(tmp_path / str(seed)) for seed in (2, 1)})
    assert_allclose(losses(tmp_path / "1"), losses(straight), rtol=2e-3)
    assert losses(tmp_path / "2") != pytest.approx(losses(straight), rel=2e-3)


@pytest.mark.slow
def test_the_stored_weights_are_the_mean_since_average_after(noisy, tmp_path):
    every = {"train.steps": 9, "train.checkpoint_every": 1, "train.keep_last": 3}
    jaxmt.train("lm", tmp_path / "plain", noisy | every | {"train.average_after": 0})
    jaxmt.train("lm", tmp_path / "mean", noisy | {"train.steps": 9})
    assert jaxmt.average(tmp_path / "plain", tmp_path / "by hand") == [7, 8, 9]
    both = (jaxmt.inspect(tmp_path / name).weights() for name in ("mean", "by hand"))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), *both)


def test_weight_decay_and_rmsprop_follow_their_equations(noisy, tmp_path):
    """No text has BOS, so decay is all the gradient that its embedding gets."""
    every = {"train.steps": 3, "train.checkpoint_every": 1, "train.keep_last": 3}
    jaxmt.train("lm", tmp_path, noisy | every | {"train.average_after": 0})
    w1, w2, w3 = (jaxmt.inspect(tmp_path, k).weights()["embedder.embedding"][2] for k in (1, 2, 3))
    far = abs(w3) > 0.1
    w0 = w1 + 0.03 * np.sign(w1)
    squares = [(1e-3 * w) ** 2 for w in (w2, w1, w0)]
    mean = np.average(squares, axis=0, weights=0.999 ** np.arange(3))
    assert far.sum() > 3
    assert_allclose((w2 - w3)[far], (0.03 * 1e-3 * w2 / np.sqrt(mean))[far], rtol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"model.embedder": "char_cnn", "model.output": "hierarchical"}
        | {"model.characters.widths": 3, "model.characters.filters": 4},
        {"data.units": "characters", "model.hidden_size": 32},
    ],
    ids=["spelled-tree", "characters"],
)
def test_the_open_vocabulary_parts_learn_score_and_sample(settings, small, tmp_path):
    result = jaxmt.train("lm", tmp_path, small | settings | {"train.epochs": 4})
    assert result["test"]["word_perplexity"] < 2.5
    model = jaxmt.load(tmp_path)
    ((drawn,),) = model.sample(["two three"], top_k=1, max_length=20)
    assert drawn.text.startswith("two three four after-")
    (tokens,) = model.token_log_probs([drawn.text])
    assert drawn.log_prob == pytest.approx(
        sum(x for _, x in tokens[2 if len(tokens) < 9 else 9 :]), abs=1e-3
    )
