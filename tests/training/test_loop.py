"""What goes on beside the updates: writing checkpoints and tracing."""

import threading

import pytest

import jaxmt
from jaxmt.store.checkpoints import Checkpoints
from jaxmt.training.loop import Trainer
from tests.helpers import flat_weights, logged, read_json

SHORT = {
    "train.steps": 16,
    "train.checkpoint_every": 8,
    "train.log_every": 1,
    "train.evaluate": False,
}


@pytest.fixture(scope="module")
def plain(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    jaxmt.train(tiny, folder, SHORT)
    return folder


def test_updates_go_on_during_a_save_and_do_not_reach_it(tiny, plain, tmp_path, monkeypatch):
    save, count, last_update = Checkpoints.save, Trainer.record_update, threading.Event()

    def slow_save(*arguments):
        assert last_update.wait(120), "training waited for the checkpoint"
        save(*arguments)

    def watch(trainer, metrics):
        count(trainer, metrics)
        if trainer.progress.step == 16:
            last_update.set()

    monkeypatch.setattr(Checkpoints, "save", slow_save)
    monkeypatch.setattr(Trainer, "record_update", watch)
    assert jaxmt.train(tiny, tmp_path, SHORT)["status"] == "done"
    assert (flat_weights(tmp_path, 8) == flat_weights(plain, 8)).all()


@pytest.mark.parametrize("failing", [8, 16])
def test_a_failed_save_fails_the_run(tiny, tmp_path, monkeypatch, failing):
    save = Checkpoints.save

    def full_disk(checkpoints, step, *items):
        if step == failing:
            raise OSError("No space left on device")
        save(checkpoints, step, *items)

    monkeypatch.setattr(Checkpoints, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        jaxmt.train(tiny, tmp_path, SHORT)
    assert read_json(tmp_path / "result.json")["status"] == "failed"


def test_a_trace_is_written_on_request_and_changes_nothing(tiny, plain, tmp_path):
    jaxmt.train(tiny, tmp_path, SHORT | {"train.profile": 3})
    (trace,) = tmp_path.glob("profile/**/*.xplane.pb")
    assert b"jit_update" in trace.read_bytes()
    assert logged(tmp_path, "loss") == logged(plain, "loss")
    assert not (plain / "profile").exists()
