"""A sweep's status, stopping it, and trying its trials again."""

import io
import json
import os
import signal

import psutil
import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.store.folders import exclusive
from jaxmt.store.manifest import Manifest
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.plan import make_plan
from jaxmt.sweeps.status import trial_statuses
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.text.tokenizers.words import WordTokenizer
from jaxmt.training.loop import Trainer
from tests.helpers import flags, plain_config, started, wait_until

ENDLESS = {"train.steps": 10**7, "train.checkpoint_every": 10**7, "train.evaluate": False}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["ctrl-c", "sigterm", "cancel", "sigkill"])
def test_a_stopped_sweep_saves_first_and_leaves_no_child(tiny, tmp_path, way):
    folder = SweepFolder(tmp_path / "sweep")
    run = RunFolder(folder.path / "default/seed-1")
    options = f"--workdir={folder.path}", "--seeds=1,2", "--jobs=1", *flags(tiny | ENDLESS)
    with started("sweep", "run", plain_config(tmp_path), *options) as sweep:
        wait_until(run.metrics, sweep)
        assert [trial.status for trial in trial_statuses(folder)] == ["running", "pending"]
        (worker,) = psutil.Process(sweep.pid).children(recursive=True)
        if way == "ctrl-c":  # it also ends whatever reads the output, such as `tee`
            sweep.stderr.close()
            sweep.stderr = io.StringIO()
        {
            "ctrl-c": lambda: os.killpg(sweep.pid, signal.SIGINT),
            "sigterm": sweep.terminate,
            "cancel": lambda: main(["sweep", "cancel", str(folder.path)]),
            "sigkill": sweep.kill,
        }[way]()
        assert "Traceback" not in sweep.stderr.read()
        sweep.wait()
    if way == "sigkill":
        wait_until(lambda: trial_statuses(folder)[0].status != "running")
    else:
        assert sweep.returncode == (130 if way == "ctrl-c" else 143)
        assert not worker.is_running()
        assert run.checkpoints.steps() == [trial_statuses(folder)[0].step]
    assert [trial.status for trial in trial_statuses(folder)] == ["stopped", "pending"]


@pytest.mark.slow
def test_a_killed_worker_is_recorded_and_the_same_command_retries_it(tiny, tmp_path):
    folder = SweepFolder(tmp_path / "sweep")
    run = RunFolder(folder.path / "default/seed-1")
    options = f"--workdir={folder.path}", *flags(tiny | ENDLESS)
    with started("sweep", "run", plain_config(tmp_path), *options) as sweep:
        wait_until(run.metrics, sweep)
        psutil.Process(sweep.pid).children()[0].kill()
        assert str(run.log_path) in sweep.communicate()[1] and sweep.returncode == 1
    assert "SIGKILL" in trial_statuses(folder)[0].reason
    folder.cancel_path.touch()  # a request that came too late is not held against the next command
    assert jaxmt.sweep(tiny | ENDLESS | {"train.steps": 3}, folder.path)["rows"][0]["seeds"] == [1]


def test_running_out_of_memory_is_recorded_with_a_remedy(tiny, tmp_path):
    with pytest.raises(MemoryError, match="train.accumulate"):
        jaxmt.train(tiny | {"model.hidden_size": 3_000_000, "train.check_memory": False}, tmp_path)
    assert RunFolder(tmp_path).read_result().reason.startswith("out of memory")


@pytest.mark.slow
def test_a_diverged_run_is_retried_only_on_request(tiny, tmp_path, monkeypatch):
    settings = tiny | {"train.steps": 8, "train.checkpoint_every": 4, "train.evaluate": False}
    path, rate = tmp_path / "default/seed-1", Trainer.learning_rate
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "learning_rate", lambda t, n: 1e30 if n > 4 else rate(t, n))
        assert jaxmt.train(settings, path)["status"] == "diverged"
    assert jaxmt.sweep(settings, tmp_path)["rows"][0]["failed"] == [1]
    with exclusive(path), pytest.raises(jaxmt.InputError, match="another jaxmt command"):
        jaxmt.sweep(settings, tmp_path, retry=True)
    assert jaxmt.sweep(settings, tmp_path, retry=True)["rows"][0]["seeds"] == [1]
    assert "Resuming from step 4" in (path / "log.txt").read_text("utf-8")


def test_status_gives_the_step_the_best_score_and_the_time_left(tmp_path, capsys):
    folder, settings = SweepFolder(tmp_path), {"train.epochs": 4, "sweep.seeds": [1]}
    folder.write_plan(make_plan(settings, {}, None, "*", {})[0])
    run = RunFolder(tmp_path / "default/seed-1")
    run.create(merge_and_check(settings), Manifest(), (WordTokenizer([]),) * 2)
    # 100 updates an epoch, at 2 seconds each once compiled
    lines = [
        {"step": step, "epoch": step / 100, "loss": 1, "target_tokens": 1000}
        | {"target_tokens_per_second": speed}
        for step, speed in ((50, 1), (100, 10), (150, 10))
    ]
    lines += [{"step": 100, "dev_perplexity": 7.5}, {"step": 150, "dev_perplexity": 9.0}]
    run.metrics_path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert main(["sweep", "status", str(tmp_path)]) == 0
    shown = capsys.readouterr().out.splitlines()[-1].split()
    assert shown == ["default", "1", "stopped", "150", "400", "7.50", "08:20"]
    assert main(["sweep", "cancel", str(tmp_path)]) == 0
    assert "Nothing is running" in capsys.readouterr().err
