"""Frozen weights and LoRA, starting from a run."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmt
from jaxmt.runtime.programs import jit
from jaxmt.runtime.weights import as_tree, by_name
from jaxmt.store.run_folder import RunFolder
from jaxmt.training.step import first_state, make_step
from tests.helpers import flags, plain_config
from tests.nn.models import SNUG, build

FROM_A_RUN = {"init_from": "a run", "optimizer": "sgd", "clip_norm": 0}
SMALL = {"encoder": "bag", "num_layers": 1, "dropout": 0, "attention.window": "none"}


def updated(network, weights):
    update = jit(make_step(network, lambda x: x), small=True)
    return by_name(
        jax.device_get(update(first_state(network, weights), SNUG, 1, 1, 1.0)[0].weights)
    )


def test_frozen_weights_stay_and_the_others_move_as_they_would_have():
    train = FROM_A_RUN | {"weight_decay": 0.1}
    network, weights = build(SMALL, train=train | {"freeze": "*coder.*:*embed*:-*.bias"})
    before, free = by_name(weights), updated(build(SMALL, train=train)[0], weights)
    for name, x in updated(network, weights).items():
        trains = name.startswith("output.") or name.endswith(".bias")
        assert_allclose(x, (free if trains else before)[name], atol=1e-6 * trains, rtol=0)
        assert (free[name] != before[name]).any()


def test_loras_update_is_the_chain_rule_through_the_merged_matrix():
    lora = {"lora": {"rank": 2, "alpha": 3.0, "targets": "*.recurrent"}}
    network, weights = build(SMALL, train=FROM_A_RUN | lora)
    name, before = "decoder.layers.0.recurrent.kernel", by_name(weights)
    a, b = before[f"lora.{name}.down"], before[f"lora.{name}.up"]
    plain, like = build(SMALL, train=FROM_A_RUN)
    merged = before | {name: before[name] + 1.5 * a @ b}
    gradient = merged[name] - updated(plain, as_tree(merged, like))[name]
    after = updated(network, weights)
    assert_allclose(a - after.pop(f"lora.{name}.down"), 1.5 * gradient @ b.T, atol=1e-5)
    assert_allclose(b - after.pop(f"lora.{name}.up"), 1.5 * a.T @ gradient, atol=1e-5)
    assert all((x == before[key]).all() for key, x in after.items())


def stored(folder, which="latest"):
    checkpoints = RunFolder(folder).checkpoints
    return {k: x.read() for k, x in checkpoints.weights(checkpoints.find(which)).items()}


@pytest.mark.slow
def test_a_lora_run_resumes_and_is_merged_in_an_export_a_mean_and_a_child(trained, tmp_path):
    own = RunFolder(trained).config()
    settings = {"init_from": trained, "schedule": "constant", "steps": 4, "checkpoint_every": 2}
    settings |= {"lora": {"rank": 2, "targets": "*.recurrent:*.project"}, "evaluate": False}
    result = jaxmt.train(own, whole := tmp_path / "whole", {"train": settings})
    for steps in 2, 4:
        jaxmt.train(own, tmp_path / "parts", {"train": settings | {"steps": steps}})
    found, parent = stored(whole), stored(trained, "best")
    assert all((x == stored(tmp_path / "parts")[name]).all() for name, x in found.items())
    assert all((x == found[name]).all() for name, x in parent.items())
    assert result["trained_parameters"] == sum(found[x].size for x in found.keys() - parent.keys())

    name = "output.project.kernel"
    changes = [8 * x[f"lora.{name}.down"] @ x[f"lora.{name}.up"] for x in (stored(whole, 2), found)]
    jaxmt.export(whole, tmp_path / "export")
    jaxmt.average(whole, tmp_path / "mean", 2)
    child = {"init_from": whole, "steps": 1, "learning_rate": 1e-12, "evaluate": False}
    jaxmt.train(own, tmp_path / "child", {"train": child})
    for folder, change in (
        ("export", changes[1]),
        ("mean", np.mean(changes, 0)),
        ("child", changes[1]),
    ):
        assert stored(tmp_path / folder).keys() == parent.keys() and abs(change).max() > 1e-3
        assert_allclose(stored(tmp_path / folder)[name], parent[name] + change, atol=1e-6)
    pair = ["cats drink milk"], ["CATS EAT MILK"]
    ours, exported = (jaxmt.load(x).score(*pair).perplexity for x in (whole, tmp_path / "export"))
    assert ours == pytest.approx(exported, rel=1e-4)


@pytest.mark.parametrize(
    ("train", "reason"),
    [
        ({"freeze": "encoder"}, "train.freeze: encoder names no weight of this model, which has"),
        ({"freeze": "*"}, "leaves no weight to train"),
        ({"lora.rank": 2}, "train.lora.targets: \\*.query names no layer"),
        ({"lora.rank": 2, "init_from": ""}, "adapts a trained model"),
    ],
)
def test_a_pattern_that_would_do_nothing_is_refused(train, reason):
    with pytest.raises(jaxmt.InputError, match=reason):
        build(SMALL, train=FROM_A_RUN | train)


def test_a_folder_is_free_again_after_a_mistaken_pattern(tiny, tmp_path, refused):
    settings = tiny | {"train.steps": 1, "train.evaluate": False}
    line = "train", plain_config(tmp_path), f"--workdir={tmp_path / 'run'}"
    assert "names no weight" in refused(*line, *flags(settings | {"train.freeze": "encoder"}))
    assert not RunFolder(tmp_path / "run").has_begun()
