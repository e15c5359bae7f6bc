"""When a run is sent, and with what, whichever the tracker is."""

import json
import shutil

import pytest

from jaxmt.config.merging import merge
from jaxmt.store.results import Status
from jaxmt.store.run_folder import RunFolder
from jaxmt.tracking.entries import Labels
from jaxmt.tracking.follower import Follower
from tests.helpers import read_json
from tests.tracking.folders import end, train_to


class Recorder:
    """A client that keeps what it is sent."""

    def __init__(self, destination="here"):
        self.destination, self.is_down = destination, False
        self.ids, self.entries = [], []

    def send(self, entry_id, entry, last_step_sent, on_progress):
        if self.is_down:
            raise ConnectionError
        self.ids.append(entry_id)
        self.entries.append(entry)

    @property
    def states(self):
        return [(entry.state, entry.last_step) for entry in self.entries]


def follow(run, client):
    return Follower(run, Labels(run.name, ""), client, False, lambda: None)


def test_a_run_is_running_from_its_first_new_metrics_until_its_result(run):
    train_to(run, 20, saved=20)
    follower = follow(run, client := Recorder())
    follower.update(is_last=False)
    assert not client.entries
    for step, saved in (40, 20), (40, 40):
        train_to(run, step, saved)
        follower.update(is_last=False)
        follower.update(is_last=False)
    end(run, Status.PRUNED, "at step 40")
    follower.update(is_last=False)
    follower.update(is_last=True)
    assert client.states == [("running", 30), ("running", 40), ("pruned", 40)]
    assert client.entries[-1].history[40] == {"train/loss": 2.5, "dev/chrf++": 20}
    assert len(set(client.ids)) == 1


def test_each_destination_gets_a_finished_run_once_even_after_an_error(run):
    first, second = Recorder("first"), Recorder("second")
    first.is_down = True
    with pytest.raises(ConnectionError):
        follow(run, first).update(is_last=True)
    first.is_down = False
    for client in first, second, first, second:
        follow(run, client).update(is_last=True)
    assert len(first.ids) == 1 and first.ids == second.ids


def test_a_longer_run_that_fails_keeps_its_scores(run):
    folder = RunFolder(run)
    folder.reopen(merge(folder.config(), {"train.steps": 999}))
    follow(run, client := Recorder()).update(is_last=True)
    end(run, Status.FAILED, f"cannot write to {run}")
    follow(run, client).update(is_last=True)
    assert [(x.state, x.reason) for x in client.entries] == [("stopped", ""), ("failed", "")]
    bleu = read_json(run / "result.json")["test"]["bleu"]
    assert client.entries[-1].scores["final/test/bleu"] == bleu


def test_a_run_that_starts_again_with_other_settings_gets_a_new_entry(run):
    client, manifest = Recorder(), read_json(run / "manifest.json")
    for step, trial_id in (10, None), (20, "first"), (30, "first"), (40, "second"):
        train_to(run, step, saved=step)
        (run / "manifest.json").write_text(json.dumps(manifest | {"trial_id": trial_id}))
        follow(run, client).update(is_last=True)
    assert client.ids[0] == client.ids[1] == client.ids[2] != client.ids[3]


def test_a_trial_that_fails_before_it_is_set_up_is_marked(tmp_path):
    end(tmp_path, Status.FAILED, "killed by signal 9")
    follow(tmp_path, client := Recorder()).update(is_last=False)
    assert client.states == [("failed", -1)]


def test_only_one_sender_has_a_run_at_a_time(run):
    first, second = follow(run, Recorder()), follow(run, client := Recorder())
    train_to(run, 20, saved=20)
    first.update(is_last=False)
    second.update(is_last=False)
    assert not client.entries
    first.update(is_last=True)
    second.update(is_last=False)
    assert client.states == [("running", 20)]


def test_a_deleted_run_is_marked_as_stopped_and_its_folder_stays_deleted(run):
    follower = follow(run, client := Recorder())
    train_to(run, 20, saved=20)
    follower.update(is_last=False)
    shutil.rmtree(run)
    follower.update(is_last=True)
    assert client.states == [("running", 20), ("stopped", 20)] and not run.exists()
