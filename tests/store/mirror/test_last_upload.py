"""The exit code says whether the mirror has everything, so `train && shutdown` is safe."""

import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.store.run_folder import RunFolder
from jaxmt.training.loop import Trainer
from tests.helpers import flags, plain_config
from tests.store.mirror.folders import offered, tree
from tests.sweeps.made_up import Executor


class Disk:
    """A mirror's folder, which can be unplugged."""

    def __init__(self, path):
        self.path, self._away = path, path.with_name("away")

    def unplug(self, *_):
        if not self._away.exists():
            self.path.rename(self._away)
            self.path.write_text("no folder")

    def plug_in(self):
        self.path.unlink()
        self._away.rename(self.path)


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path / "mirror")


def test_train_fails_until_the_mirror_has_its_result(tiny, disk, tmp_path, capsys, monkeypatch):
    settings, run = tiny | {"train.steps": 2, "train.evaluate": False}, tmp_path / "run"
    line = ["train", plain_config(tmp_path), f"--workdir={run}", f"--mirror={disk.path}"]
    line += flags(settings)
    monkeypatch.setattr(Trainer, "_log", disk.unplug)
    assert main(line) == 1
    errors = capsys.readouterr().err.splitlines()
    assert [x for x in errors if "NOT up to date" in x] == errors[-1:]
    assert errors[-1].startswith("jaxmt: the mirror") and f"Keep {run}" in errors[-1]
    assert RunFolder(run).finished_result().steps == 2
    finished = tree(run)

    with pytest.raises(OSError, match="NOT up to date"):
        jaxmt.train(settings, run, mirror=disk.path)
    disk.plug_in()
    assert main(line) == 0
    assert offered(disk.path) == tree(run) == finished


def test_a_sweep_fails_too_and_has_its_report(tiny, disk, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxmt.sweeps.run.run_trials", executor := Executor())
    executor.before = disk.unplug
    line = ["sweep", "run", plain_config(tmp_path), f"--workdir={tmp_path}/sweep", "--seeds=1"]
    line += [f"--mirror={disk.path}", *flags(tiny | {"train.steps": 1})]
    assert main(line) == 1 and (tmp_path / "sweep/report.md").exists()
    disk.plug_in()
    assert main(line) == 0 and executor.ran == ["default/seed-1"]
    assert "default/seed-1/result.json" in offered(disk.path, "plain")
