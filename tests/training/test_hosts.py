"""Two real processes joined on loopback, with two devices each, against one process."""

import contextlib
import json
import signal

import pytest
from numpy.testing import assert_allclose

import jaxmt
from jaxmt.cli.main import main
from jaxmt.runs.run_folder import RunFolder
from tests.helpers import (
    flags,
    flat_weights,
    free_ports,
    logged,
    plain_config,
    started,
    wait_until,
)

# Past the epoch's batch of 3, which leaves the second process nothing but padding.
SETTINGS = {"train.log_every": 1, "train.devices": 0, "train.checkpoint_every": 10**7}


@contextlib.contextmanager
def two_hosts(*arguments, second_only=()):
    meeting = f"--coordinator=127.0.0.1:{free_ports(1)[0]}", "--processes=2"
    with (
        started(*arguments, *meeting, "--rank=0", cpu_devices=2) as first,
        started(*arguments, *meeting, "--rank=1", *second_only, cpu_devices=2) as second,
    ):
        yield first, second


def test_they_stop_together_resume_as_a_sweep_and_give_one_processs_run(tiny, tmp_path):
    config, run = plain_config(tmp_path), RunFolder(tmp_path / "sweep/default/seed-1")
    settings = tiny | SETTINGS | {"train.learning_rate": 0.001}
    endless = flags(settings | {"train.steps": 10**7})
    with two_hosts("train", config, f"--workdir={run.path}", *endless) as processes:
        wait_until(run.metrics, *processes)
        processes[1].send_signal(signal.SIGTERM)
        errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [143, 143], errors
    (step,) = run.checkpoints.steps()
    written = run.checkpoints.path.glob(f"{step}/weights/ocdbt.process_*")
    assert sorted(path.name for path in written) == ["ocdbt.process_0", "ocdbt.process_1"]

    settings["train.steps"] = step + 26
    arguments = "sweep", "run", config, f"--workdir={tmp_path}/sweep", "--json", *flags(settings)
    with two_hosts(*arguments) as processes:
        outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert f"Resuming from step {step}" in outputs[0][1]
    assert json.loads(outputs[0][0])["rows"][0]["devices"] == ["4 × CPU in 2 processes"]

    alone = jaxmt.train(settings, tmp_path / "alone", {"train.devices": 1})
    assert len(run.metrics()) == len(RunFolder(tmp_path / "alone").metrics())
    for key in "loss", "gradient_norm", "target_tokens", "dev_perplexity":
        assert logged(run.path, key) == pytest.approx(logged(tmp_path / "alone", key), rel=1e-3)
    assert_allclose(flat_weights(run.path), flat_weights(tmp_path / "alone"), atol=2e-3)
    for key in "perplexity", "bleu", "tokens":
        assert run.result()["test"][key] == pytest.approx(alone["test"][key], rel=1e-3)


@pytest.mark.parametrize(
    ("second_only", "message"),
    [((), "was trained with other settings"), (["--config.seed=2"], "but differ in")],
)
def test_what_one_refuses_ends_both(tiny, trained, tmp_path, second_only, message):
    arguments = "train", plain_config(tmp_path), f"--workdir={trained}", *flags(tiny)
    with two_hosts(*arguments, second_only=second_only) as processes:
        for process in processes:
            assert message in process.communicate()[1]
            assert process.returncode == 2


@pytest.mark.parametrize(
    "options", ["--rank=0", "--coordinator=localhost:1 --processes=2 --rank=2"]
)
def test_incomplete_or_impossible_hosts_are_refused(options, tmp_path, capsys):
    assert main(["train", "--config=luong", f"--workdir={tmp_path}", *options.split()]) == 2
    assert "--rank from 0 to N-1" in capsys.readouterr().err
