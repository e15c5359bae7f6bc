"""The Slurm executor, on a real Slurm that these tests start on loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import jaxmt
from experiments.kills import outcome
from jaxmt.cli.main import main
from jaxmt.runtime import slurm as scheduler
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.slurm import outside_allocation
from jaxmt.sweeps.status import trial_statuses
from tests.helpers import free_ports, logged, wait_until

ENDLESS = {"train.steps": 10**7, "train.checkpoint_every": 10**7, "train.evaluate": False}
SHORT = ENDLESS | {"train.steps": 20, "train.log_every": 1}


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture(scope="module")
def cluster():
    places = f"{os.environ['PATH']}:/usr/sbin"
    if not all(shutil.which(x, path=places) for x in ("slurmctld", "slurmd", "sbatch", "munged")):
        assert not os.environ.get("JAXMT_REQUIRE_SLURM"), "Slurm is not installed"
        pytest.skip("needs Slurm: install slurmctld, slurmd, slurm-client and munge")
    if os.geteuid() and socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        pytest.skip("Slurm needs root to stay on loopback, unless the host's name is 127.0.0.1")
    script = Path(__file__).with_name("slurm_cluster.sh")
    # A socket's path must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        patch.setenv("JAX_PLATFORMS", "cpu")
        line = [script, folder, *map(str, free_ports(3))]
        with subprocess.Popen(line, stdin=subprocess.PIPE) as daemons:
            wait_until(Path(folder, "localhost.log").exists, daemons)
            wait_until(lambda: slurm("sinfo", "-h", "-p", "normal", "-o", "%t %D") == "idle 2")
            yield
            if jobs := slurm("squeue", "-h", "-o", "%A").split():
                slurm("scancel", *jobs)
            wait_until(lambda: not slurm("squeue", "-h"))


@pytest.mark.slow
def test_an_array_gets_its_resources_and_records_a_trial_that_fails(cluster, tiny, tmp_path):
    settings = tiny | SHORT | {"slurm.minutes": 17, "slurm.options": "--comment=mine"}
    grid = {"model.hidden_size": [32, 3_000_000]}
    arguments = settings, tmp_path
    jaxmt.sweep(*arguments, grid=grid, executor="slurm", wait=False)
    assert slurm("squeue", "-hr", "-o", "%K %l %k").splitlines() in (
        ["0 17:00 mine", "1 17:00 mine"],
        ["1 17:00 mine", "0 17:00 mine"],
    )
    submitted = (tmp_path / "slurm/jobs.json").read_text()
    small, huge = jaxmt.sweep(*arguments, grid=grid, executor="slurm")["rows"]
    assert (tmp_path / "slurm/jobs.json").read_text() == submitted
    assert (small["seeds"], huge["failed"]) == ([1], [1])
    assert "memory" in huge["failures"][0]["reason"]
    assert not list(tmp_path.rglob("*.pkl"))


@pytest.mark.slow
def test_a_trial_survives_its_time_limit_and_preemption_and_is_cancelled(cluster, tiny, tmp_path):
    folder, settings = SweepFolder(tmp_path / "sweep"), tiny | ENDLESS
    run = RunFolder(folder.path / "default/seed-1")
    jaxmt.sweep(settings, folder.path, executor="slurm", wait=False)
    (job,) = [trial.job for trial in trial_statuses(folder)]
    with pytest.raises(jaxmt.InputError, match="Slurm still has jobs"):
        jaxmt.sweep(settings, folder.path)
    with pytest.raises(jaxmt.InputError, match="with another train.steps"):
        jaxmt.sweep(settings | {"train.steps": 10**8}, folder.path, executor="slurm")

    urgent = "sbatch", "--partition=urgent", "--nodes=2", "--output=/dev/null", "--wrap=true"
    stops = [
        lambda: slurm("scancel", "--signal=USR2", job),  # the warning before the time limit
        lambda: slurm(*urgent),
        lambda: main(["sweep", "cancel", str(folder.path)]),
    ]
    saved = 0
    for stop in stops:
        wait_until(lambda saved=saved: max(logged(run.path, "loss"), default=0) > saved)
        assert trial_statuses(folder)[0].status == "running"
        stop()
        wait_until(lambda saved=saved: max([0, *run.checkpoints.steps()]) > saved)
        saved = max(run.checkpoints.steps())
    wait_until(lambda: trial_statuses(folder)[0].status == "stopped")
    assert run.log_path.read_text("utf-8").count("Resuming from step") == 2

    straight = RunFolder(tmp_path / "straight")
    for each in run, straight:
        jaxmt.train(settings | {"train.steps": saved + 1}, each.path)
    assert outcome(run) == outcome(straight)


@pytest.mark.slow
def test_a_search_goes_wave_by_wave_and_then_trains_its_winner(cluster, tiny, tmp_path):
    tune = {"train.learning_rate": (1e-4, 0.1)}
    settings = tiny | {"train.steps": 12, "train.checkpoint_every": 4}
    (row,) = jaxmt.sweep(settings, tmp_path, tune=tune, budget=4, executor="slurm")["rows"]
    jobs = json.loads((tmp_path / "slurm/jobs.json").read_text())
    assert list(jobs) == [*(f"default/search-{x}" for x in (1, 2, 3, 4)), "default/seed-1"]
    assert len({job.partition("_")[0] for job in jobs.values()}) == 3
    rate = RunFolder(tmp_path / "default/seed-1").config().train.learning_rate
    assert row["seeds"] == [1] and row["search"]["best"] == {"train.learning_rate": rate}


@pytest.mark.slow
def test_a_trial_spans_two_nodes(cluster, tiny, tmp_path):
    jaxmt.sweep(tiny | SHORT | {"slurm.nodes": 2}, tmp_path / "sweep", executor="slurm")
    run = RunFolder(tmp_path / "sweep/default/seed-1")
    assert run.read_manifest().devices == "2 × CPU in 2 processes"
    jaxmt.train(tiny | SHORT, tmp_path / "alone")
    assert logged(run.path, "loss") == pytest.approx(logged(tmp_path / "alone", "loss"), rel=1e-4)


@pytest.mark.slow
def test_a_sweep_from_inside_an_allocation_gets_the_users_options(
    cluster, tiny, tmp_path, monkeypatch
):
    # Only one task prints, since srun interleaves the output of several in the middle of a name.
    script = '[ "$SLURM_PROCID" != 0 ] || env -0'
    printed = slurm("srun", "--nodes=2", "--mem=1M", "--job-name=outer", "sh", "-c", script)
    inside = printed.split("\0")
    before = {name for name in os.environ if name.startswith(("SLURM", "SRUN"))}
    for name, _, value in (entry.partition("=") for entry in inside):
        if name.startswith(("SLURM", "SRUN")):
            monkeypatch.setenv(name, value)
    assert os.environ["SLURM_NTASKS"] == "2"
    with outside_allocation():
        assert {name for name in os.environ if name.startswith(("SLURM", "SRUN"))} == before

    # The nodes have one core and one megabyte, so these settings alone would be refused.
    settings = {"slurm.cpus": 64, "slurm.memory_gb": 64}
    settings |= {"slurm.options": "--cpus-per-task=1 --mem-per-cpu=1M"}
    (row,) = jaxmt.sweep(tiny | SHORT | settings, tmp_path, executor="slurm")["rows"]
    assert (row["seeds"], row["failures"]) == ([1], [])


@pytest.mark.slow
def test_slurm_says_when_a_locks_holder_has_been_requeued_or_has_ended(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr(scheduler, "_REMEMBERED_SECONDS", 1e-6)
    output, code = tmp_path / "out", "from jaxmt.runtime.slurm import *; print(*current_attempt())"
    script = f"--wrap={sys.executable} -c '{code}'; exec sleep 600"
    job = slurm("sbatch", "--parsable", f"--output={output}", "--open-mode=append", script)

    def attempt(number):
        wait_until(lambda: output.exists() and output.read_text().count("loopback") > number)
        name, user, id_, restarts = re.findall("loopback .*", output.read_text())[number].split()
        return scheduler.Attempt(name, int(user), id_, int(restarts))

    assert not scheduler.has_ended(attempt(0))
    slurm("scontrol", "requeue", job)
    assert [scheduler.has_ended(each) for each in (attempt(1), attempt(0))] == [False, True]
    slurm("scancel", job)
    wait_until(lambda: scheduler.has_ended(attempt(1)))


@pytest.mark.slow
def test_what_slurm_refuses_is_one_message_and_leaves_the_trials_pending(
    cluster, tiny, tmp_path, capsys
):
    with pytest.raises(jaxmt.InputError, match="Slurm refused.*[Ii]nvalid partition"):
        jaxmt.sweep(tiny | {"slurm.partition": "absent"}, tmp_path, executor="slurm")
    capsys.readouterr()
    assert main(["sweep", "status", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["trials"][0]["status"] == "pending"


def test_without_slurm_the_executor_is_refused(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(jaxmt.InputError, match="no sbatch"):
        jaxmt.sweep(tiny, tmp_path / "sweep", executor="slurm")
    assert not (tmp_path / "sweep").exists()
