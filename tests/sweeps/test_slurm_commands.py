"""What a sweep says to Slurm and makes of its answers, with scripts in place of its programs."""

import json
import os
import re
import subprocess

import huggingface_hub
import pytest
import submitit

import jaxmt
from jaxmt.cli.main import main
from jaxmt.runtime import slurm as scheduler
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps import slurm
from jaxmt.sweeps.trials import make_trials
from jaxmt.tasks.settings_checks import merge_and_check
from tests.helpers import flags, plain_config
from tests.stand_ins import program, remember_missing_names

RESOURCES = {"slurm.cpus": 2, "slurm.gpus": 1, "slurm.memory_gb": 8, "slurm.partition": "ours"}


@pytest.fixture
def programs(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    folder.mkdir()
    keep = f'cp "$1" {folder}/script; env > {folder}/environment'
    program(folder, "sbatch", f"{keep}; echo Submitted batch job 7")
    program(folder, "scancel", f"touch {folder}/cancelled")
    for name in "srun", "squeue":
        program(folder, name, "true")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder


@pytest.fixture
def submit(programs, tiny, tmp_path):
    def run(settings=None):
        folder = SweepFolder(tmp_path / "sweep")
        jaxmt.sweep(tiny | (settings or {}), folder.path, executor="slurm", wait=False)
        return folder

    return run


def first_trial(folder):
    return make_trials(folder, folder.plan().rows[0])[0]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("", {"cpus-per-task": "2", "gpus-per-node": "1", "mem": "8G", "time": "240"}),
        ("--cpus-per-task=6 --gpus-per-node=a100:2", {"cpus-per-task": "6"}),
        ("--cpus_per_task=6 --part=mine", {"cpus-per-task": "6", "partition": "mine"}),
        ("--mem-per-cpu=1G --time=1-0", {"mem": None, "mem-per-cpu": "1G", "time": "1-0"}),
        ("--mem-per-g=1G --cpus-per-gpu=3", {"mem": None, "cpus-per-task": None}),
        ("--gres=tmp:1,gpu:2", {"gpus-per-node": None, "gres": "tmp:1,gpu:2"}),
        ("--gpus=2", {"gpus-per-node": None, "gpus": "2"}),
        ("--gres=tmp:1 --mem-bind=local", {"gpus-per-node": "1", "mem": "8G"}),
        ("--nodes=2 --ntasks=2 --ntasks-per-node=1 --signal=USR2@9", {"signal": "USR2@9"}),
    ],
)
def test_the_users_options_take_the_place_of_ours(submit, programs, options, wanted):
    submit(RESOURCES | {"slurm.options": options})
    script = (programs / "script").read_text()
    sent = re.findall(r"^#SBATCH --([\w-]+)=?(.*)$", script, re.MULTILINE)
    assert len(dict(sent)) == len(sent)
    assert {name: dict(sent).get(name) for name in wanted} == wanted
    of_srun = re.search(r"^srun .*--cpus-per-task=(\d+)", script, re.MULTILINE)
    assert (of_srun and of_srun[1]) == dict(sent).get("cpus-per-task")


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [("90", 90), ("9:30", 9.5), ("2:10:30", 130.5), ("1-2", 1560), ("1-2:3", 1563)],
)
def test_requeues_are_counted_against_the_users_time_limit(limit, minutes):
    settings = merge_and_check({"slurm.options": f"--time={limit}"}).slurm
    assert slurm.submitit_parameters(settings)["time"] == pytest.approx(minutes)


@pytest.mark.parametrize(
    "option",
    ["--job-name=x", "--job_name=x", "--job=x", "--array=0-3", "--signal=TERM@9", "--no-requeue"]
    + ["--ntasks-per-node=4", "--ntasks=2", "--clusters=x", "--wait", "--parsable", "--time=soon"],
)
def test_options_that_the_sweep_relies_on_are_refused(programs, tiny, tmp_path, refused, option):
    command = "sweep", "run", plain_config(tmp_path), f"--workdir={tmp_path}/s", "--executor=slurm"
    line = refused(*command, *flags(tiny | {"slurm.options": option}))
    assert "slurm.options" in line and option[:5] in line
    assert not (programs / "script").exists()


@pytest.mark.parametrize(
    "name", ["JOB_NAME", "ARRAY_INX", "SIGNAL", "NO_REQUEUE", "CLUSTERS", "WAIT"]
)
def test_variables_that_would_override_the_script_are_refused(
    programs, tiny, tmp_path, refused, monkeypatch, name
):
    monkeypatch.setenv(f"SBATCH_{name}", "1")
    command = "sweep", "run", plain_config(tmp_path), f"--workdir={tmp_path}/s", "--executor=slurm"
    assert f"unset SBATCH_{name}: " in refused(*command, *flags(tiny))
    assert not (programs / "script").exists()


@pytest.mark.parametrize("sbatch", ["echo no >&2; echo never >&2; exit 1", "echo never"])
def test_a_failing_sbatch_is_one_line(programs, tiny, tmp_path, refused, sbatch):
    program(programs, "sbatch", sbatch)
    command = "sweep", "run", plain_config(tmp_path), f"--workdir={tmp_path}/s", "--executor=slurm"
    assert "never" in refused(*command, *flags(tiny))


@pytest.mark.parametrize("is_inside", [True, False])
def test_only_an_allocations_own_variables_are_held_back(submit, programs, monkeypatch, is_inside):
    jobs = {"SLURM_MEM_PER_CPU", "SLURM_CPU_BIND", "SLURM_ARRAY_TASK_ID", "CUDA_VISIBLE_DEVICES"}
    users = {"SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_MPI_TYPE", "SBATCH_ACCOUNT"}
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    for name in jobs | users | ({"SLURM_JOB_ID"} if is_inside else set()):
        monkeypatch.setenv(name, "1")
    before = dict(os.environ)
    submit()
    passed = set(re.findall(r"^(\w+)=1$", (programs / "environment").read_text(), re.MULTILINE))
    assert passed & (jobs | users) == (users if is_inside else jobs | users)
    assert os.environ == before


@pytest.mark.parametrize("squeue", ["echo down >&2; exit 1", "exec sleep 600"])
def test_status_and_cancel_do_without_squeue_but_nothing_is_submitted_twice(
    submit, programs, capsys, monkeypatch, squeue
):
    folder = submit()
    (programs / "script").unlink()
    program(programs, "squeue", squeue)
    monkeypatch.setattr(scheduler, "BRIEF_SECONDS", 0.2)
    capsys.readouterr()
    assert main(["sweep", "status", str(folder.path), "--json"]) == 0
    out, err = capsys.readouterr()
    assert [(x["status"], x["job"]) for x in json.loads(out)["trials"]] == [("unknown", "7")]
    assert err.startswith("Warning: squeue") and err.count("\n") == 1
    assert main(["sweep", "cancel", str(folder.path)]) == 0
    assert (programs / "cancelled").exists()

    program(programs, "squeue", "exit 1")
    with pytest.raises(OSError, match="squeue failed"):
        submit()
    assert not (programs / "script").exists()


def test_a_result_that_a_node_has_just_written_is_not_taken_for_lost(submit, tmp_path, monkeypatch):
    trial = first_trial(folder := submit())
    result = {"status": "done", "dev": {}}
    (tmp_path / "result.json").write_text(json.dumps(result))
    with monkeypatch.context() as patch:
        remember_missing_names(folder.path, patch.setattr)
        assert trial.run.read_result() is None
        subprocess.run(["cp", tmp_path / "result.json", trial.run.path], check=True)
        slurm.wait(folder, [trial])
    assert trial.run.read_result().is_done


def test_pretrained_files_are_fetched_first_and_a_node_that_has_them_asks_for_none(
    programs, tiny, tmp_path, monkeypatch
):
    sizes = {"n_embd": 8, "n_head": 2, "n_layer": 1, "n_positions": 48, "layer_norm_epsilon": 1e-5}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"} | sizes))
    (tmp_path / "tokenizer.json").write_text('{"model": {"vocab": {"\\u010a": 0}, "merges": []}}')
    fetched, slots = {}, []

    def download(_, name):
        assert not (programs / "script").exists()
        return fetched.setdefault(name, str(tmp_path / name))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda _, x: fetched.get(x))
    model = {"encoder": "none", "decoder": "transformer", "pretrained": "someone/tiny"}
    settings = {"model": model, "data.target_lang": "en", "train.epochs": 0, "sweep.seeds": [1]}
    settings |= {"data.train": f"{tiny['data.train']}.en", "data.test": f"{tiny['data.test']}.en"}
    jaxmt.sweep(settings, tmp_path / "sweep", executor="slurm", wait=False)
    assert sorted(fetched) == ["config.json", "model.safetensors", "tokenizer.json"]

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setattr(slurm, "run_trials", lambda _, given, __: slots.extend(given))
    (call,) = (tmp_path / "sweep/slurm").glob("7_submitted.pkl")
    submitit.core.utils.DelayedSubmission.load(call).result()
    del fetched["model.safetensors"]  # a node with a cache of its own has to download
    submitit.core.utils.DelayedSubmission.load(call).result()
    assert [slot.environment for slot in slots] == [{"HF_HUB_OFFLINE": "1"}, {}]
