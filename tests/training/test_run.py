import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxmt
from jaxmt.store.folders import exclusive
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.training.loop import Trainer
from jaxmt.training.new_run import check_parent
from tests.helpers import flat_weights, logged, read_json, write_corpus, write_pair

# Warm-up, then decay on plateaus, at a rate so high that the dev score does get worse.
BUMPY = {
    "train.learning_rate": 0.3,
    "train.warmup_steps": 5,
    "train.schedule": "plateau",
    "train.checkpoint_every": 3,
    "train.keep_every": 12,
    "train.log_every": 1,
    "train.steps": 20,
}


@pytest.fixture(scope="module")
def straight(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("straight")
    jaxmt.train(tiny, folder, BUMPY)
    return folder


def assert_same_training(folder, other):
    for key in "learning_rate", "loss":
        assert logged(folder, key) == logged(other, key)
    assert np.array_equal(flat_weights(folder), flat_weights(other))


def test_snapshots_are_kept_and_change_nothing(tiny, straight, tmp_path):
    folder, early = tmp_path / "run", {"train.snapshots": "2:18:19:500"}
    jaxmt.train(tiny, folder, BUMPY | early)
    jaxmt.train(tiny, folder, BUMPY | {"decode.length_penalty": 1.0})  # the setting is gone
    assert_same_training(folder, straight)
    assert logged(folder, "dev_perplexity") == logged(straight, "dev_perplexity")
    kept, usual = ({int(x.name) for x in y.glob("checkpoints/*")} for y in (folder, straight))
    assert kept == usual | {2, 19}
    assert jaxmt.average(folder, tmp_path / "mean") == [18, 20]


@pytest.mark.slow
def test_a_run_goes_on_from_a_snapshot(tiny, straight, tmp_path):
    jaxmt.train(tiny, tmp_path, BUMPY | {"train.snapshots": "19"})
    shutil.rmtree(tmp_path / "checkpoints/20")
    (tmp_path / "result.json").unlink()
    jaxmt.train(tiny, tmp_path, BUMPY)
    assert_same_training(tmp_path, straight)
    assert RunFolder(tmp_path).checkpoints.unscored() == {19}


def test_a_run_learns_and_its_folder_describes_it(trained):
    result, manifest = read_json(trained / "result.json"), read_json(trained / "manifest.json")
    assert result["test"]["perplexity"] < 1.5
    assert result["test"]["bleu_replaced"] > max(80, result["test"]["bleu"])
    dev = logged(trained, "dev_perplexity")
    assert result["best_step"] == min(dev, key=dev.get)
    assert result["dev"]["perplexity"] == pytest.approx(min(dev.values()))
    assert (manifest["format_version"], manifest["device_count"]) == (2, 1)
    assert read_json(trained / "config.json")["model"]["hidden_size"] == 32
    assert min(logged(trained, "target_tokens_per_second").values()) > 0
    assert (trained / "eval" / "test.txt").read_text().count("\n") == 9


def test_stopping_and_going_on_equals_a_straight_run(tiny, straight, tmp_path):
    rates = list(logged(straight, "learning_rate").values())
    assert rates[0] == pytest.approx(0.06) and rates[-1] < max(rates)
    assert jaxmt.train(tiny, tmp_path, BUMPY | {"train.steps": 8})["steps"] == 8
    assert jaxmt.train(tiny, tmp_path, BUMPY)["steps"] == 20
    assert_same_training(tmp_path, straight)


def test_a_crash_is_recorded_and_the_same_call_carries_on(tiny, straight, tmp_path, monkeypatch):
    checkpoint = Trainer.checkpoint_if_due

    def crash(trainer):
        if trainer.progress.step == 12:
            raise MemoryError("simulated")
        checkpoint(trainer)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Trainer, "checkpoint_if_due", crash)
        jaxmt.train(tiny, tmp_path, BUMPY)
    assert read_json(tmp_path / "result.json")["status"] == "failed"
    with (tmp_path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 13, "lo')

    result = jaxmt.train(tiny, tmp_path, BUMPY)
    assert_same_training(tmp_path, straight)
    assert len(RunFolder(tmp_path).metrics()) == len(RunFolder(straight).metrics())
    assert result["test"] == read_json(straight / "result.json")["test"]


def test_the_last_the_best_and_the_interval_checkpoints_stay(straight):
    dev = logged(straight, "dev_perplexity")
    best = [min((step for step in dev if step <= last), key=dev.get) for last in (18, 20)]
    assert RunFolder(straight).checkpoints.steps() == sorted({*best, 12, 18, 20})


def test_early_stopping_ends_at_the_first_worse_score(tiny, straight, tmp_path):
    dev = logged(straight, "dev_perplexity")
    worse = next(step for step in dev if step > 3 and dev[step] >= dev[step - 3])
    result = jaxmt.train(tiny, tmp_path, BUMPY | {"train.patience": 1})
    assert (result["steps"], result["best_step"]) == (worse, worse - 3)
    assert result["dev"]["perplexity"] == pytest.approx(dev[worse - 3])


def test_fine_tuning_starts_from_the_parents_weights_and_words(tiny, trained, tmp_path):
    prefix = write_pair(tmp_path / "new", ["cats see the red fish zebra"] * 8, ["CATS SEE"] * 8)
    tuning = {"train.init_from": trained, "data.train": prefix, "train.learning_rate": 1e-6}
    tuning |= {"train.steps": 1, "train.optimizer": "sgd", "train.evaluate": False}
    for tuning["train.steps"] in 1, 2:  # SGD has no state to save, and must resume all the same
        result = jaxmt.train(tiny, tmp_path / "run", tuning)
    assert (result["steps"], result["dev"], result["test"]) == (2, {}, {})
    assert 0 < np.abs(flat_weights(tmp_path / "run") - flat_weights(trained, "best")).max() < 1e-4
    words = "tokenizers/source.json"
    assert read_json(tmp_path / "run" / words) == read_json(trained / words)
    with pytest.raises(jaxmt.InputError, match="train.init_from was"):
        jaxmt.train(tiny, tmp_path / "run", tuning | {"train.init_from": tmp_path})
    with pytest.raises(jaxmt.InputError, match="model.hidden_size is 32, not 8"):
        jaxmt.train(tiny, tmp_path / "other", tuning | {"model.hidden_size": 8})
    # The general score does not read this setting, so it need not match.
    check_parent(merge_and_check(tiny, tuning | {"model.attention.learn_scale": True}))


@pytest.mark.slow
def test_dev_lines_past_the_training_limit_are_scored_whole(tiny, tmp_path):
    lines = ["cats drink milk", "cats drink milk " * 100, "dogs eat fish"]
    dev = write_pair(tmp_path / "dev", lines, [line.upper() for line in lines])
    settings = {"data.dev": dev, "data.test": "", "data.max_length": 20, "train.steps": 2}
    settings |= {"decode.beam_size": 1, "train.best_metric": "bleu"}
    result = jaxmt.train(tiny, tmp_path / "run", settings)
    assert result["dev"]["tokens"] == 306 + 3
    assert logged(tmp_path / "run", "dev_bleu") == {2: result["dev"]["bleu"]}
    assert (tmp_path / "run" / "eval" / "dev.txt").read_text().count("\n") == 3


def test_divergence_is_a_result(tiny, tmp_path):
    result = jaxmt.train(tiny, tmp_path, {"train.learning_rate": 1e30, "train.steps": 10})
    assert (result["status"], result["steps"]) == ("diverged", 2)
    assert RunFolder(tmp_path).checkpoints.steps() == []


def test_a_finished_run_is_left_alone_and_other_settings_or_data_are_refused(
    tiny, straight, tmp_path
):
    run = shutil.copytree(straight, tmp_path / "moved")
    settings = tiny | BUMPY | write_corpus(tmp_path)
    assert jaxmt.train(settings, run) == read_json(straight / "result.json")
    with pytest.raises(jaxmt.InputError, match="model.dropout was 0.1, now 0.5"):
        jaxmt.train(settings, run, {"model.dropout": 0.5})
    with pytest.raises(jaxmt.InputError, match="already at step 20"):
        jaxmt.train(settings, run, {"train.steps": 10})
    with exclusive(run), pytest.raises(jaxmt.InputError, match="another jaxmt command"):
        jaxmt.train(settings, run)
    changed = Path(settings["data.train"] + ".de")
    changed.write_text("NEW " + changed.read_text())
    with pytest.raises(jaxmt.InputError, match="train.de changed"):
        jaxmt.train(settings, run)
    assert read_json(run / "result.json") == read_json(straight / "result.json")


def test_a_falling_linear_schedule_cannot_be_stretched(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    with pytest.raises(jaxmt.InputError, match="falling towards step 1200"):
        jaxmt.train(RunFolder(run).config(), run, {"train.steps": 2000})
