"""Training a finished run on, scoring it again, and starting over where nothing can be lost."""

import shutil
import signal

import numpy as np
import pytest

import jaxmt
from jaxmt.store.run_folder import RunFolder
from jaxmt.training.loop import Trainer
from tests.helpers import flags, flat_weights, logged, plain_config, read_json, started, wait_until


@pytest.fixture(scope="module")
def settings(tiny):
    return tiny | {"train.steps": 20, "train.checkpoint_every": 10, "train.log_every": 5}


@pytest.fixture(scope="module")
def finished(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    jaxmt.train(settings, folder)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def scores(folder):
    paths = [folder / "result.json", folder / "config.json", *folder.glob("eval/*.*[nt]")]
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def stop_at(monkeypatch, step):
    checkpoint = Trainer.checkpoint_if_due

    def then_stop(trainer):
        checkpoint(trainer)
        if trainer.progress.step == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "checkpoint_if_due", then_stop)


@pytest.mark.slow
def test_a_mistaken_length_costs_nothing(settings, finished, run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 80)
        jaxmt.train(settings | {"train.steps": 100_000}, run)
    assert scores(run) == scores(finished)
    assert jaxmt.load(run).step == read_json(run / "result.json")["best_step"] == 20
    assert np.array_equal(flat_weights(run, "best"), flat_weights(finished, "best"))
    assert jaxmt.average(run, tmp_path / "mean") == [10, 20]
    assert jaxmt.train(settings, run) == read_json(finished / "result.json")

    # The length that was meant lies behind the mistaken run.
    meant = jaxmt.train(settings | {"train.steps": 40}, run)
    straight = jaxmt.train(settings | {"train.steps": 40}, tmp_path / "straight")
    assert meant["test"] == straight["test"]
    assert logged(run, "loss") == logged(tmp_path / "straight", "loss")
    assert (
        RunFolder(run).checkpoints.steps() == RunFolder(tmp_path / "straight").checkpoints.steps()
    )
    assert (run / "checkpoints/80.abandoned").is_dir() and not (run / "replacement.json").exists()
    assert read_json(run / "config.json")["train"]["steps"] == 40


@pytest.mark.slow
def test_a_damaged_result_is_not_remade_from_a_longer_run(settings, finished, run, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 80)
        jaxmt.train(settings | {"train.steps": 100_000}, run)
    (run / "result.json").write_text("{")
    assert jaxmt.train(settings, run)["test"] == read_json(finished / "result.json")["test"]


@pytest.mark.slow
def test_a_stop_while_scoring_leaves_the_earlier_outputs(settings, finished, run, monkeypatch):
    write = RunFolder.write_sentences

    def stop(self, name, *rest):
        write(self, name, *rest)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "write_sentences", stop)
        jaxmt.train(settings | {"train.steps": 60}, run)
    assert scores(run) == scores(finished)
    assert jaxmt.train(settings | {"train.steps": 60}, run)["steps"] == 60
    assert scores(run)["dev.json"] != scores(finished)["dev.json"]


@pytest.mark.slow
def test_a_longer_run_that_diverges_leaves_the_result(settings, finished, run, monkeypatch):
    monkeypatch.setattr(Trainer, "learning_rate", lambda *_: 1e30)
    for _ in range(2):
        assert jaxmt.train(settings | {"train.steps": 30}, run)["status"] == "diverged"
    assert scores(run) == scores(finished)
    assert jaxmt.train(settings, run)["status"] == "done"


@pytest.mark.slow
def test_ctrl_c_in_a_mistaken_sweep_leaves_the_table(settings, tmp_path):
    folder = tmp_path / "work"
    first = jaxmt.sweep(settings, folder, seeds=[1, 2])["rows"][0]
    options = plain_config(tmp_path), f"--workdir={folder}", "--seeds=1,2", "--jobs=1"
    with started("sweep", "run", *options, *flags(settings | {"train.steps": 100_000})) as sweep:
        wait_until(
            lambda: max(RunFolder(folder / "default/seed-1").checkpoints.steps()) > 60, sweep
        )
        sweep.send_signal(signal.SIGINT)
        assert sweep.wait() == 130
    assert jaxmt.report(folder).data["rows"][0]["perplexity"] == first["perplexity"]
    assert jaxmt.load(folder / "default/seed-1").step == 20
    assert jaxmt.sweep(settings, folder, seeds=[1, 2])["rows"][0] == first


def test_other_decoding_scores_a_finished_run_again(settings, finished, run):
    result = jaxmt.train(settings | {"decode.bleu_tokenize": "char"}, run)
    earlier = read_json(finished / "result.json")
    assert "tok:char" in result["test"]["signature"] and result["seconds"] == earlier["seconds"]
    assert result["test"]["bleu"] > earlier["test"]["bleu"]
    assert result["warnings"] == earlier["warnings"]
    assert jaxmt.train(settings, run)["test"] == earlier["test"]


@pytest.mark.slow
def test_decoding_that_picked_the_checkpoint_changes_with_a_warning(settings, tmp_path):
    settings = settings | {"train.best_metric": "bleu"}
    jaxmt.train(settings, tmp_path)
    other = settings | {"decode.bleu_tokenize": "char"}
    with pytest.raises(jaxmt.InputError, match="decode.bleu_tokenize was"):
        jaxmt.train(other | {"train.steps": 30}, tmp_path)
    assert "decode.bleu_tokenize=none" in jaxmt.train(other, tmp_path)["warnings"][-1]["message"]
    assert "picked_otherwise" not in str(jaxmt.train(settings, tmp_path)["warnings"])


@pytest.mark.slow
@pytest.mark.parametrize("typo", [{"train.learning_rate": 1e30}, {"data.min_count": 20}])
def test_a_run_without_a_checkpoint_starts_again_with_other_settings(
    settings, finished, tmp_path, monkeypatch, typo
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "record_update", lambda *_: 1 / 0)
        jaxmt.train(settings | typo, tmp_path)
    assert read_json(tmp_path / "result.json")["status"] == "failed"
    assert jaxmt.train(settings, tmp_path)["test"] == read_json(finished / "result.json")["test"]


@pytest.mark.slow
def test_extra_epochs_go_on_after_the_rate_has_decayed(tiny, tmp_path):
    settings = tiny | {"train.epochs": 1, "train.schedule": "linear", "train.log_every": 1}
    jaxmt.train(settings, tmp_path / "later")
    with pytest.raises(jaxmt.InputError, match="train.extra_epochs=N"):
        jaxmt.train(settings | {"train.epochs": 2}, tmp_path / "later")
    for name in "later", "straight":
        assert jaxmt.train(settings | {"train.extra_epochs": "1"}, tmp_path / name)["steps"] == 52
    assert np.array_equal(flat_weights(tmp_path / "later"), flat_weights(tmp_path / "straight"))
    rates = list(logged(tmp_path / "later", "learning_rate").values())
    assert rates[:26] == rates[26:] and rates[25] < rates[26] / 10
    with pytest.raises(jaxmt.InputError, match="train.extra_epochs=1:N"):
        jaxmt.train(settings | {"train.extra_epochs": "3"}, tmp_path / "later")
