"""Seeds trained at once under `vmap`, against each trained alone."""

import shutil

import pytest
from numpy.testing import assert_allclose

import jaxmt
from jaxmt.config.config_files import load_experiment
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.resolution import resolve_for_run
from jaxmt.training.loop import Trainer
from jaxmt.training.run import train_seeds
from tests.helpers import command, flags, flat_weights, logged, plain_config, read_json

# Two shapes, so that the seeds' batches differ in width.
SHORT = {"train.steps": 12, "train.checkpoint_every": 4, "train.log_every": 1, "train.shapes": 2}


@pytest.fixture(scope="module")
def alone(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for seed in 1, 2:
        jaxmt.train(tiny | SHORT, folder / f"seed-{seed}", {"seed": seed})
    return folder


def together(settings, folder):
    runs = {seed: RunFolder(folder / f"seed-{seed}") for seed in (1, 2)}
    train_seeds(resolve_for_run(load_experiment(settings).config, (), runs[1]), runs)


def assert_same(folder, other, seeds=(1, 2)):
    for seed in seeds:
        ours, theirs = folder / f"seed-{seed}", other / f"seed-{seed}"
        for key in "loss", "gradient_norm", "learning_rate", "target_tokens", "dev_perplexity":
            assert logged(ours, key) == pytest.approx(logged(theirs, key), rel=1e-4)
        assert_allclose(flat_weights(ours), flat_weights(theirs), atol=1e-3)
        scores = [read_json(run / "result.json")["test"]["perplexity"] for run in (ours, theirs)]
        assert scores[0] == pytest.approx(scores[1], rel=1e-4)


@pytest.mark.slow
def test_a_sweep_on_two_devices_gives_each_seed_the_run_it_has_alone(tiny, alone, tmp_path):
    options = plain_config(tmp_path), f"--workdir={tmp_path}/sweep", "--seeds=1,2", "--together=2"
    command("sweep", "run", *options, *flags(tiny | SHORT | {"train.devices": 2}), cpu_devices=2)
    (first,) = tmp_path.glob("sweep/*/seed-1")
    assert "Seed 2: Step 12 of 12" in (first / "log.txt").read_text("utf-8")
    assert logged(alone / "seed-1", "loss") != logged(alone / "seed-2", "loss")
    assert_same(first.parent, alone)


@pytest.mark.slow
def test_seeds_may_begin_and_end_at_different_steps(tiny, alone, tmp_path):
    jaxmt.train(tiny | SHORT, tmp_path / "seed-2", {"seed": 2, "train.steps": 6})
    together(tiny | SHORT, tmp_path)
    assert logged(tmp_path / "seed-2", "loss") == pytest.approx(
        logged(alone / "seed-2", "loss"), rel=1e-4
    )
    assert_same(tmp_path, alone, [1])


@pytest.mark.slow
def test_one_seeds_divergence_leaves_the_other_untouched(tiny, alone, tmp_path, monkeypatch):
    rate = Trainer.learning_rate
    monkeypatch.setattr(
        Trainer, "learning_rate", lambda t, step: 1e30 if t.config.seed == 1 else rate(t, step)
    )
    together(tiny | SHORT, tmp_path)
    assert read_json(tmp_path / "seed-1/result.json")["status"] == "diverged"
    assert_same(tmp_path, alone, [2])


@pytest.mark.slow
def test_a_finished_seed_is_left_alone(tiny, alone, tmp_path):
    finished = shutil.copytree(alone / "seed-1", tmp_path / "seed-1") / "result.json"
    written = finished.stat().st_mtime_ns
    together(tiny | SHORT, tmp_path)
    assert finished.stat().st_mtime_ns == written
    assert_same(tmp_path, alone)
