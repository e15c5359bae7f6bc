"""W&B's real client, offline and against a server on loopback."""

import socket
import subprocess
import sys
import time

import pytest

from jaxmt.store.results import Status
from jaxmt.tracking.sending import tracked_runs, tracked_sweep
from tests.helpers import command, flags, logged, plain_config, read_json, started, wait_until
from tests.tracking.folders import change_setting, end, send, tracker, train_to, warnings

pytestmark = pytest.mark.slow


def curve(entry, name):
    return [(row["_step"], row[name]) for row in entry.history if name in row]


def test_a_finished_sweep_is_sent_whole_and_once(wandb_server, stored_sweep, tmp_path, caplog):
    trials = sorted(stored_sweep.glob("*/seed-*"))
    change_setting(trials[0], "data", "train", f"{tmp_path}/corpus/train")
    with tracked_sweep(tracker("wandb", project="mine"), stored_sweep):
        pass
    entries = {x.fields["displayName"]: x for x in wandb_server.content.runs.values()}
    assert not warnings(caplog) and len(entries) == len(trials)
    for trial in trials:
        entry = entries[f"table/{trial.parent.name}/{trial.name}"]
        labels = [entry.fields[key] for key in ("project", "groupName", "jobType")]
        assert labels == ["mine", "table", trial.parent.name]
        assert entry.config["seed"] == read_json(trial / "config.json")["seed"]
        assert curve(entry, "train/loss") == list(logged(trial, "loss").items()) != []
        assert entry.summary["final/test/bleu"] == read_json(trial / "result.json")["test"]["bleu"]
        assert (entry.summary["status"], entry.exit_code) == ("done", 0)
    traffic = "\n".join(wandb_server.content.traffic)
    for private in tmp_path, sys.prefix, f'"{socket.gethostname()}"', "sender.py":
        assert str(private) not in traffic

    wandb_server.content.traffic.clear()
    with tracked_sweep(tracker("wandb", project="mine"), stored_sweep):
        pass
    assert not wandb_server.content.traffic and not warnings(caplog)


def test_a_run_that_falls_back_continues_its_entry_without_repeating_a_step(wandb_server, run):
    train_to(run, 40, saved=20)  # It was killed while it scored step 40.
    send(run, "wandb")
    (entry,) = wandb_server.content.runs.values()
    assert [row["_step"] for row in entry.history] == [10, 20, 30]
    assert (entry.summary["status"], entry.exit_code) == ("stopped", 255)

    train_to(run, 60, saved=60)
    change_setting(run, "train", "steps", 77)
    end(run, Status.DIVERGED, "at step 61 the loss per token is nan")
    send(run, "wandb")
    assert len(wandb_server.content.runs) == 1 and entry.config["train.steps"] == 77
    assert curve(entry, "train/loss") == [(step, 100 / step) for step in range(10, 61, 10)]
    assert curve(entry, "dev/chrf++") == [(20, 10), (40, 20), (60, 30)]
    assert (entry.summary["status"], entry.exit_code) == ("diverged", 1)
    assert entry.summary["reason"] == "at step 61 the loss per token is nan"


def test_a_command_that_is_stopped_and_repeated_has_one_entry(wandb_server, tiny, tmp_path):
    run, runs = tmp_path / "live", wandb_server.content.runs
    settings = tiny | {"train.evaluate": False, "train.log_every": 50, "tracker.service": "wandb"}
    settings |= {"train.checkpoint_every": 10**7}
    line = "train", plain_config(tmp_path), f"--workdir={run}", *flags(settings)
    with started(*line, f"--config.train.steps={10**7}") as training:
        wait_until(lambda: runs and logged(run, "loss"), training)
        training.terminate()
        assert "Warning: Sending" not in training.communicate()[1]
    (entry,) = runs.values()
    assert (entry.fields["displayName"], entry.summary["status"]) == ("live", "stopped")

    steps = max(logged(run, "loss")) + 100
    output, _ = command(*line, f"--config.train.steps={steps}")
    assert len(runs) == 1 and "wandb" not in output
    assert curve(entry, "train/loss") == list(logged(run, "loss").items())
    assert (entry.summary["final/steps"], entry.exit_code) == (steps, 0)


def test_offline_parts_of_a_run_sync_into_one_entry(wandb_server, run, tmp_path, monkeypatch):
    with monkeypatch.context() as offline:
        offline.setenv("WANDB_MODE", "offline")
        for step in 20, 40:
            train_to(run, step, saved=step)
            send(run, "wandb")
    parts = sorted(tmp_path.glob("wandb/offline-run-*"))
    assert len(parts) == 2 and not wandb_server.content.traffic
    subprocess.run([sys.executable, "-m", "wandb", "sync", *parts], check=True, timeout=120)
    (entry,) = wandb_server.content.runs.values()
    assert [row["_step"] for row in entry.history] == [10, 20, 30, 40]


def test_a_server_that_hangs_midway_is_given_up_and_caught_up_later(wandb_server, run, caplog):
    train_to(run, 20, saved=20)
    with tracked_runs(tracker("wandb", timeout_seconds=8), [run]):
        # The sender takes a run for running once it sees the metrics change.
        wait_until(lambda: (run / "metrics.jsonl").touch() or wandb_server.content.runs)
        (entry,) = wandb_server.content.runs.values()
        wait_until(lambda: entry.history)
        assert entry.exit_code is None
        wandb_server.answers.clear()
        train_to(run, 40, saved=40)
        ended = time.monotonic()
    assert time.monotonic() - ended < 30
    (warning,) = warnings(caplog)
    assert "did not answer within tracker.timeout_seconds=8" in warning

    wandb_server.answers.set()
    send(run, "wandb")
    assert [row["_step"] for row in entry.history] == [10, 20, 30, 40]
    assert len(warnings(caplog)) == len(wandb_server.content.runs) == 1


def test_a_missing_login_gives_one_warning(wandb_server, run, monkeypatch, caplog):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("NETRC", str(run / "none"))
    send(run, "wandb")
    (warning,) = warnings(caplog)
    assert "login" in warning and not wandb_server.content.runs
