"""Saves by the clock bound the work that a kill loses, and leave no trace in the run."""

import contextlib
import shutil

import pytest

import jaxmt
from experiments.kills import outcome
from jaxmt.store.checkpoints import Checkpoints
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.training import train_state
from jaxmt.training.loop import Trainer
from jaxmt.training.run import train_seeds
from tests.helpers import flags, plain_config
from tests.training.test_hosts import two_hosts

# An hour between checkpoints. train.keep_every would keep the saves by the clock if it saw them.
HOURLY = {
    "train.schedule": "plateau",
    "train.checkpoint_every": 60,
    "train.log_every": 7,
    "train.keep_every": 11,
    "train.steps": 130,
}
NEVER = {"train.checkpoint_minutes": 1e9}
ALWAYS = {"train.checkpoint_minutes": 1e-9}


class Killed(BaseException):
    """Like SIGKILL, it gives training no chance to save."""


@contextlib.contextmanager
def a_minute_per_update(killed_at=None):
    """Yields a list that gets, for each save, its step and the checkpoints that were there."""
    count, save, minutes, saves = Trainer.record_update, Checkpoints.save, [0], []

    def counting(trainer, metrics):
        if trainer.progress.step == killed_at:
            raise Killed
        minutes[0] += 1
        count(trainer, metrics)

    def saving(checkpoints, step, *rest):
        saves.append((step, checkpoints.steps()))
        save(checkpoints, step, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train_state, "monotonic", lambda: 60 * minutes[0])
        patch.setattr(Trainer, "record_update", counting)
        patch.setattr(Checkpoints, "save", saving)
        with pytest.raises(Killed) if killed_at else contextlib.nullcontext():
            yield saves


def everything(run):
    timed = "seconds", "interval"
    progress = {
        step: {
            key: x
            for key, x in run.checkpoints.progress(step).to_json().items()
            if key not in timed
        }
        for step in run.checkpoints.steps()
    }
    return outcome(run), progress


@pytest.fixture(scope="module")
def killed(tiny, tmp_path_factory):
    """With the default train.checkpoint_minutes, 50 minutes into its second hour."""
    run = RunFolder(tmp_path_factory.mktemp("killed"))
    with a_minute_per_update(killed_at=110) as saves:
        jaxmt.train(tiny | HOURLY, run.path)
    return run, saves


def test_a_kill_loses_about_ten_minutes_and_saves_do_not_pile_up(killed):
    run, saves = killed
    # An update is counted once the next has begun, so ten minutes have passed at the eleventh.
    assert [step for step, _ in saves] == [11, 22, 33, 44, 55, 60, 71, 82, 93, 104]
    assert max(len(there) for _, there in saves) == 2
    assert run.checkpoints.steps() == [60, 104]


def test_such_a_save_is_never_the_best_nor_averaged(killed, tmp_path):
    run, _ = killed
    assert [line["step"] for line in run.metrics() if "dev_perplexity" in line] == [60]
    assert (run.checkpoints.find("best"), run.checkpoints.find("latest")) == (60, 104)
    assert jaxmt.average(run.path, tmp_path / "mean") == [60]
    with pytest.raises(jaxmt.InputError, match="cannot average the last 2"):
        jaxmt.average(run.path, tmp_path / "two", 2)


def test_the_resumed_run_is_the_unbroken_one(tiny, killed, tmp_path):
    run = RunFolder(shutil.copytree(killed[0].path, tmp_path / "run"))
    with a_minute_per_update() as saves:
        jaxmt.train(tiny | HOURLY, run.path)
    jaxmt.train(tiny | HOURLY | NEVER, tmp_path / "unbroken")
    assert saves[0][0] == 115
    assert everything(run) == everything(RunFolder(tmp_path / "unbroken"))


@pytest.mark.slow
def test_a_run_that_is_cut_to_end_at_such_a_save_is_still_scored_there(tiny, killed, tmp_path):
    run = RunFolder(shutil.copytree(killed[0].path, tmp_path / "run"))
    for folder in run.path, tmp_path / "unbroken":
        jaxmt.train(tiny | HOURLY | {"train.steps": 104}, folder)
    assert outcome(run) == outcome(RunFolder(tmp_path / "unbroken"))


@pytest.mark.slow
def test_a_language_model_with_no_dev_set_resumes_on_another_machine(tiny, tmp_path):
    settings = {
        "data.train": f"{tiny['data.train']}.en",
        "model": {"decoder": "recurrent", "hidden_size": 16, "embed_size": 8, "num_layers": 1},
        "model.dropout": 0.1,
        "train": {"batch_size": 4, "window": 5, "devices": 1, "steps": 30, "evaluate": False},
        "train.checkpoint_every": 30,
        "train.snapshots": "25",
    }
    with a_minute_per_update(killed_at=20):
        jaxmt.train("lm", tmp_path / "lost", settings, mirror=tmp_path / "mirror")
    with a_minute_per_update() as saves:
        jaxmt.train("lm", tmp_path / "run", settings, mirror=tmp_path / "mirror")
    assert saves == [(22, [11]), (25, [22]), (30, [25])]
    jaxmt.train("lm", tmp_path / "unbroken", settings | NEVER)
    assert everything(RunFolder(tmp_path / "run")) == everything(RunFolder(tmp_path / "unbroken"))


@pytest.mark.slow
def test_seeds_that_train_together_save_together(tiny, tmp_path):
    def together(name, clock):
        runs = {seed: RunFolder(tmp_path / name / f"seed-{seed}") for seed in (1, 2)}
        short = {"train.steps": 16, "train.checkpoint_every": 8, "train.shapes": 2}
        train_seeds(merge_and_check(tiny | short | clock), runs)
        return list(map(everything, runs.values()))

    with a_minute_per_update(killed_at=12):
        together("killed", ALWAYS)
    for seed in 1, 2:
        assert RunFolder(tmp_path / f"killed/seed-{seed}").checkpoints.steps() == [8, 12]
    assert together("killed", ALWAYS) == together("unbroken", NEVER)


@pytest.mark.slow
def test_hosts_save_at_one_step_though_only_one_clock_is_due(tiny, tmp_path):
    """Each host's own rank decides whether its stand-in clock runs."""
    (tmp_path / "clocks.py").write_text(
        "import itertools\n"
        "from jaxmt.store.checkpoints import Checkpoints\n"
        "from jaxmt.runtime import hosts\n"
        "from jaxmt.training import train_state\n"
        "ticks, save = itertools.count(0, 3600), Checkpoints.save\n"
        "train_state.monotonic = lambda: hosts.rank() * next(ticks)\n"
        "def saving(checkpoints, step, *rest):\n"
        f"    with open(f'{tmp_path}/saves-{{hosts.rank()}}', 'a') as log: print(step, file=log)\n"
        "    save(checkpoints, step, *rest)\n"
        "Checkpoints.save = saving\n"
        "def get_config(): return {}\n"
    )
    settings = flags(tiny | {"train.devices": 0, "train.steps": 25, "train.evaluate": False})
    for name, config in (
        ("run", f"--config={tmp_path}/clocks.py"),
        ("plain", plain_config(tmp_path)),
    ):
        with two_hosts("train", config, f"--workdir={tmp_path / name}", *settings) as processes:
            outputs = [process.communicate() for process in processes]
        assert [process.returncode for process in processes] == [0, 0], outputs
    for rank in 0, 1:
        assert (tmp_path / f"saves-{rank}").read_text().split() == ["10", "20", "25"]
    assert everything(RunFolder(tmp_path / "run")) == everything(RunFolder(tmp_path / "plain"))
