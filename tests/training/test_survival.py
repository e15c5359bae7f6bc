"""Kills, signals, a full disk and damaged checkpoints, each against an unbroken run."""

import logging
import random
import shutil
import signal
import subprocess
import sys

import pytest

import jaxmt
from experiments.kills import kill_once, outcome
from jaxmt.cli.main import main
from jaxmt.store.run_folder import RunFolder
from tests.helpers import command, flags, logged, plain_config, started, wait_until

# At a rate so high that the dev score gets worse, and the schedule and best checkpoint show it.
BUMPY = {
    "train.learning_rate": 0.2,
    "train.schedule": "plateau",
    "train.decay_factor": 0.9,
    "train.checkpoint_every": 10,
    "train.log_every": 4,
    "train.steps": 120,
}


@pytest.fixture(scope="module")
def straight(tiny, tmp_path_factory):
    run = RunFolder(tmp_path_factory.mktemp("straight"))
    jaxmt.train(tiny | BUMPY, run.path)
    assert run.checkpoints.progress(120).plateaus > 0
    return run


@pytest.fixture(scope="module")
def half(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("half")
    jaxmt.train(tiny | BUMPY | {"train.steps": 20}, folder)
    assert RunFolder(folder).checkpoints.steps() == [10, 20]
    return folder


@pytest.fixture
def copy(half, tmp_path):
    return RunFolder(shutil.copytree(half, tmp_path / "run"))


def largest(folder):
    return max((x for x in folder.rglob("*") if x.is_file()), key=lambda x: x.stat().st_size)


@pytest.mark.slow
def test_sigkill_at_random_moments_changes_no_bit(tiny, straight, tmp_path):
    options, run = [plain_config(tmp_path), *flags(tiny | BUMPY)], RunFolder(tmp_path / "run")
    chance = random.Random(0)
    for sign, most in ("a save begins", 0), ("a line of metrics", 0.2), ("a save begins", 0.2):
        kill = kill_once(options, run, sign, chance.uniform(0, most))
        assert kill["exit_code"] == -signal.SIGKILL
    jaxmt.train(tiny | BUMPY, run.path)
    assert outcome(run) == outcome(straight)
    assert all(path.name.isdecimal() for path in run.checkpoints.path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_saves_first_and_leaves_no_trace(tiny, tmp_path, number):
    settings = tiny | {"train.steps": 10**7, "train.checkpoint_every": 10**7}
    run, unbroken = RunFolder(tmp_path / "run"), RunFolder(tmp_path / "unbroken")
    arguments = "train", plain_config(tmp_path), f"--workdir={run.path}", *flags(settings)
    with started(*arguments) as process:
        wait_until(run.metrics)
        with pytest.raises(jaxmt.InputError, match="another jaxmt command"):
            jaxmt.train(settings, run.path)
        process.send_signal(number)
        errors = process.communicate()[1]
    (step,) = run.checkpoints.steps()
    assert (process.returncode, run.read_result()) == (128 + number, None)
    assert f"goes on from step {step}." in errors and "Traceback" not in errors
    assert jaxmt.load(run.path).step == step
    for each in run, unbroken:
        jaxmt.train(settings | {"train.steps": step + 5}, each.path)
    assert outcome(run) == outcome(unbroken)


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_last_checkpoint_stays(tiny, straight, copy, tmp_path):
    """A limit on a file's size stands in for the disk: a write fails in the same place."""
    limit = largest(copy.checkpoints.path).stat().st_size // 2
    arguments = "train", plain_config(tmp_path), f"--workdir={copy.path}", *flags(tiny | BUMPY)
    confine = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({limit}, {limit})); "
    with started(*arguments, prelude=confine) as process:
        errors = process.communicate()[1]
    assert process.returncode == 1 and "Traceback" not in errors, errors
    assert "cannot save step 30" in errors and copy.read_result().steps == 20
    assert "File too large" in copy.outcome_for(tiny | BUMPY).reason
    assert copy.checkpoints.steps() == [10, 20]
    jaxmt.train(tiny | BUMPY, copy.path)
    assert outcome(copy) == outcome(straight)


def test_writes_that_fail_beside_the_first_add_no_traceback():
    """Whether a full disk leaves such a task behind is a race, so this makes one."""
    script = """
import asyncio, gc, logging
from jaxmt.runtime import process
process.set_up()
async def write(): raise ValueError("File too large")
async def save():
    asyncio.ensure_future(write())
    await asyncio.sleep(0.01)
asyncio.run(save())
gc.collect()
logging.getLogger("jax").warning("news")
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "Warning: news\n")


@pytest.mark.slow
def test_a_truncated_newest_checkpoint_is_named_and_the_one_before_used(
    tiny, straight, copy, tmp_path
):
    victim = largest(copy.checkpoints.path / "20")
    victim.write_bytes(victim.read_bytes()[:100])
    _, errors = command(
        "train", plain_config(tmp_path), f"--workdir={copy.path}", *flags(tiny | BUMPY)
    )
    assert errors.count(f"{victim} is damaged") == 1 and "Resuming from step 10" in errors
    assert outcome(copy) == outcome(straight)
    assert (copy.checkpoints.path / "20.damaged").is_dir()


def test_damage_to_any_file_of_a_checkpoint_is_noticed(copy):
    victims = [path for path in (copy.checkpoints.path / "20").rglob("*") if path.is_file()]
    assert len(victims) > 10
    for victim in victims:
        content = bytearray(victim.read_bytes())
        changed = content.copy() or bytearray(1)
        changed[len(changed) // 2] ^= 1
        victim.write_bytes(changed)
        assert (copy.checkpoints.find("latest"), copy.checkpoints.find("best")) == (10, 10)
        victim.unlink()
        with pytest.raises(jaxmt.InputError, match=f"{victim.name} is missing"):
            copy.checkpoints.find(20)
        victim.write_bytes(content)
    assert copy.checkpoints.find("latest") == 20


@pytest.mark.slow
def test_a_damaged_best_checkpoint_gives_way_to_the_next_best(tiny, straight, tmp_path, capsys):
    run = RunFolder(shutil.copytree(straight.path, tmp_path / "run"))
    dev = logged(run.path, "dev_perplexity")
    best, second, *_ = sorted(run.checkpoints.steps(), key=dev.get)
    largest(run.checkpoints.path / str(best) / "weights").write_bytes(b"")
    source = f"--input={tiny['data.test']}.en"
    assert main(["translate", str(run.path), source]) == 0
    assert f"Using the checkpoint of step {second} instead" in capsys.readouterr().err
    result = jaxmt.train(tiny | BUMPY | {"train.steps": 121}, run.path)
    assert result["best_was_damaged"] and not straight.read_result().best_was_damaged
    assert result["dev"]["perplexity"] == pytest.approx(
        logged(run.path, "dev_perplexity")[result["best_step"]]
    )


def test_training_never_silently_starts_from_zero(tiny, copy, tmp_path, capsys):
    result = copy.read_result().to_json()
    for step in "10", "20":
        largest(copy.checkpoints.path / step).unlink()
    with pytest.raises(jaxmt.InputError, match="no intact checkpoint.*is missing"):
        jaxmt.train(tiny | BUMPY, copy.path)
    shutil.rmtree(copy.checkpoints.path)
    with pytest.raises(jaxmt.InputError, match="has no checkpoint"):
        jaxmt.train(tiny | BUMPY, copy.path)
    assert copy.read_result().to_json() == result

    (copy.path / "result.json").unlink()
    settings = flags(tiny | BUMPY | {"train.steps": 1})
    assert main(["train", plain_config(tmp_path), f"--workdir={copy.path}", *settings]) == 0
    assert "reached step 20 but has no checkpoint" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["config.json", "manifest.json", "result.json", "tokenizers/source.json"]
)
@pytest.mark.parametrize("content", ["", "{}", "[]"])
def test_a_damaged_file_of_the_run_is_named(tiny, copy, name, content):
    (copy.path / name).write_text(content)
    with pytest.raises(jaxmt.InputError, match=f"{name} is damaged"):
        jaxmt.load(copy.path)


def test_a_damaged_line_of_metrics_is_named_and_left_out(copy, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("jaxmt"), "propagate", True)
    lines = copy.metrics()
    copy.metrics_path.write_bytes(b"\r\n\0\0\n" + copy.metrics_path.read_bytes())
    assert copy.metrics() == lines and "metrics.jsonl, line 2" in caplog.text


def test_a_bucket_is_not_taken_for_a_local_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--config=luong", "--workdir=gs://bucket/run"]) == 2
    assert "gs://" in capsys.readouterr().err and not list(tmp_path.iterdir())
