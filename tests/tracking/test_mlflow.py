"""MLflow's real client, with a local store and with MLflow's server on loopback."""

import pickle
import shutil
import subprocess
import sys
import time

import pytest

import jaxmt
from jaxmt.runtime import locks
from jaxmt.store.results import Status
from jaxmt.sweeps import slurm
from jaxmt.sweeps.trials import PackedTrial
from jaxmt.tracking.sending import tracked_runs, tracked_sweep
from tests.helpers import free_ports, logged, read_json, wait_until
from tests.tracking.folders import change_setting, end, send, tracker, train_to, warnings
from tests.tracking.servers import Server

pytestmark = pytest.mark.slow

SHORT = {"train.steps": 20, "train.log_every": 5, "train.checkpoint_every": 10}


def entries(store, project):
    experiment = store.get_experiment_by_name(project)
    return store.search_runs([experiment.experiment_id]) if experiment else []


def curve(store, entry, name):
    return sorted((x.step, x.value) for x in store.get_metric_history(entry.info.run_id, name))


@pytest.fixture
def mlflow_server(mlflow_store, mlflow_database, tmp_path, monkeypatch):
    """MLflow's server in front of `mlflow_store`, at a URL that holds a password."""
    monkeypatch.setenv("_MLFLOW_SERVER_FILE_STORE", mlflow_database)
    monkeypatch.setenv("_MLFLOW_SERVER_ARTIFACT_ROOT", str(tmp_path / "artifacts"))
    from mlflow.server import app

    with Server(app).running() as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url.replace("//", "//me:hunter2@"))
        yield server


def test_a_run_is_sent_late_trained_on_and_restored_as_one_entry(mlflow_store, tiny, tmp_path):
    run, mirror = tmp_path / "one", tmp_path / "mirror"
    settings, tracking = tiny | SHORT, {"tracker": {"service": "mlflow", "project": "single"}}
    result = jaxmt.train(settings, run)
    assert not (run / "tracker.json").exists()
    assert jaxmt.train(settings, run, tracking, mirror=mirror) == result
    (entry,) = entries(mlflow_store, "single")
    assert (entry.info.run_name, entry.info.status) == ("one", "FINISHED")
    assert entry.data.params["data.train"] == "train"
    assert "tracker" not in read_json(run / "config.json")

    shutil.rmtree(run)
    result = jaxmt.train(settings | {"train.steps": 30}, run, tracking, mirror=mirror)
    (entry,) = entries(mlflow_store, "single")
    assert curve(mlflow_store, entry, "train/loss") == list(logged(run, "loss").items())
    assert [step for step, _ in curve(mlflow_store, entry, "dev/perplexity")] == [10, 20, 30]
    assert entry.data.metrics["final/test/perplexity"] == result["test"]["perplexity"]
    assert (entry.data.params["train.steps"], entry.data.tags["latest.train.steps"]) == ("20", "30")


def test_seeds_that_train_together_get_an_entry_each(mlflow_store, tiny, tmp_path):
    settings = tiny | SHORT | {"train.evaluate": False}
    tracking = {"tracker": {"service": "mlflow", "project": "together"}}
    jaxmt.sweep(settings, tmp_path / "table", tracking, seeds=[1, 2], together=2)
    found = {entry.info.run_name: entry for entry in entries(mlflow_store, "together")}
    assert sorted(found) == ["table/default/seed-1", "table/default/seed-2"]
    for name, entry in found.items():
        assert (entry.data.tags["group"], entry.data.tags["row"]) == ("table", "default")
        assert (entry.info.status, entry.data.params["seed"]) == ("FINISHED", name[-1])
        assert dict(curve(mlflow_store, entry, "train/loss")) == logged(tmp_path / name, "loss")
    assert "tracker" not in (tmp_path / "table/sweep.json").read_text()


def test_a_long_history_that_falls_back_has_no_step_twice(mlflow_store, run, tmp_path):
    train_to(run, 6000, saved=5000)
    send(run, "mlflow", project="back")
    assert entries(mlflow_store, "back")[0].info.status == "KILLED"
    train_to(run, 6040, saved=6040)
    change_setting(run, "train", "steps", 77)
    end(run, Status.FAILED, f"cannot write to {tmp_path}")
    send(run, "mlflow", project="back")
    (entry,) = entries(mlflow_store, "back")
    assert curve(mlflow_store, entry, "train/loss") == list(logged(run, "loss").items())
    assert curve(mlflow_store, entry, "dev/chrfpp")[-1] == (6040, 3020)
    assert (entry.info.status, entry.data.tags["status"]) == ("FAILED", "failed")
    assert str(tmp_path) not in repr(entry.data.to_dictionary())


def test_an_outage_gives_one_warning_and_the_next_command_catches_up(
    mlflow_server, mlflow_store, run, monkeypatch, caplog
):
    with monkeypatch.context() as refusing:
        refusing.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_ports(1)[0]}")
        send(run, "mlflow", project="outage")
    mlflow_server.answers.clear()
    started = time.monotonic()
    send(run, "mlflow", project="outage", timeout_seconds=2)
    assert time.monotonic() - started < 60
    refused, hung = warnings(caplog)
    assert "Connection refused" in refused and "did not answer" in hung

    mlflow_server.answers.set()
    send(run, "mlflow", project="outage")
    (entry,) = entries(mlflow_store, "outage")
    assert curve(mlflow_store, entry, "train/loss") == list(logged(run, "loss").items())
    assert entry.info.status == "FINISHED" and len(warnings(caplog)) == 2
    assert "hunter2" not in caplog.text + (run / "tracker.json").read_text()


def test_the_sender_of_a_killed_command_marks_its_run_and_exits(mlflow_store, run):
    train_to(run, 20, saved=20)
    code = (
        "import sys; from pathlib import Path; from jaxmt.config.schema import TrackerConfig\n"
        "from jaxmt.tracking.sending import tracked_runs\n"
        "given = TrackerConfig(service='mlflow', project='killed', group='', timeout_seconds=60)\n"
        "with tracked_runs(given, [Path(sys.argv[1])]): sys.stdin.read()"
    )

    def statuses():
        time.sleep(0.5)
        return [entry.info.status for entry in entries(mlflow_store, "killed")]

    with subprocess.Popen([sys.executable, "-c", code, run], stdin=subprocess.PIPE) as command:
        wait_until(lambda: (run / "metrics.jsonl").touch() or statuses() == ["RUNNING"], command)
        command.kill()
    wait_until(lambda: not locks.is_held(run / ".tracker.lock"))
    assert statuses() == ["KILLED"]


def test_on_slurm_a_job_sends_its_trial_and_the_sweep_only_those_that_have_ended(
    mlflow_store, stored_sweep, monkeypatch
):
    (trial,) = stored_sweep.glob("*/seed-1")
    settings = tracker("mlflow", project="slurm", group="paper")
    train_to(trial, 20, saved=20)
    with tracked_sweep(settings, stored_sweep, ended_only=True):
        pass
    assert not entries(mlflow_store, "slurm")

    job = {"SUBMITIT_EXECUTOR": "slurm", "SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "node"}
    for name, value in job.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(slurm, "run_trials", lambda *_: end(trial, Status.PRUNED, "at step 20"))
    task = pickle.loads(pickle.dumps(slurm._NodeTask(settings)))
    task([PackedTrial("name", str(trial), {}, "", (), None, None)])
    (entry,) = entries(mlflow_store, "slurm")
    assert entry.info.run_name == f"paper/{trial.parent.name}/seed-1"
    assert (entry.data.tags["status"], entry.data.tags["reason"]) == ("pruned", "at step 20")


def test_a_damaged_record_is_kept_and_holds_up_no_other_run(
    mlflow_store, run, stored_sweep, caplog
):
    (run / "tracker.json").write_text("mine")
    runs = [run, *stored_sweep.glob("*/seed-1")]
    with tracked_runs(tracker("mlflow", project="damaged"), runs):
        pass
    (warning,) = warnings(caplog)
    assert "tracker.json is damaged; delete it" in warning
    assert (run / "tracker.json").read_text() == "mine"
    assert [entry.data.tags["group"] for entry in entries(mlflow_store, "damaged")] == ["table"]
