"""What a command does with a folder, and which changes of its inputs it refuses."""

import shutil

import pytest

import jaxmt
from jaxmt.config.merging import merge
from jaxmt.runtime import files
from jaxmt.store.folders import NeedsNewFolder
from jaxmt.store.run_folder import RunFolder, RunState
from jaxmt.tasks.task import open_data
from jaxmt.training.next_action import Action, next_action
from tests.helpers import read_json

PLUGIN = """
from pathlib import Path

FILES = ["power.txt"]

def sharp(logits, visible):
    import jax
    return jax.nn.softmax(logits * float(Path(__file__).with_name("power.txt").read_text()))
"""
LONGER = {"train.steps": 3}


@pytest.fixture(scope="module")
def made(tiny, tmp_path_factory):
    """A folder with a plugin, its file, a parent, and the run that was fine-tuned with them."""
    folder = tmp_path_factory.mktemp("made")
    (folder / "idea.py").write_text(PLUGIN)
    (folder / "power.txt").write_text("2")
    settings = tiny | {"model.attention.normalizer": "plugin:sharp", "train.evaluate": False}
    settings |= {"train.steps": 2, "train.checkpoint_every": 1}
    plugin = {"plugin": folder / "idea.py"}
    jaxmt.train(settings, folder / "parent", plugin)
    jaxmt.train(settings, folder / "run", plugin | {"train.init_from": folder / "parent"})
    return folder, settings


@pytest.fixture
def folder(made, tmp_path):
    return shutil.copytree(made[0], tmp_path / "copy")


@pytest.fixture
def inputs(folder):
    return {"plugin": folder / "idea.py", "train.init_from": folder / "parent"}


@pytest.fixture
def decide(folder, inputs):
    run = RunFolder(folder / "run")
    stored = merge(run.config(), inputs)

    def decision(changes=()):
        config = merge(stored, dict(changes))
        return next_action(run, config, open_data(config, None if run.damage() else run))

    return decision


def assert_refused(made, folder, inputs, words):
    """A finished, a longer and an interrupted run are all refused, and nothing is written."""
    run = folder / "run"
    for changes, is_interrupted in ({}, False), (LONGER, False), ({}, True):
        if is_interrupted:
            (run / "result.json").unlink()
        before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
        with pytest.raises(NeedsNewFolder, match=f"{words} changed since .* or use a new folder"):
            jaxmt.train(made[1], run, inputs | changes)
        assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


def test_an_edit_of_the_plugin_is_refused(made, folder, inputs, decide):
    (folder / "idea.py").write_text(f"# A comment.\n{PLUGIN}\ndef another_part(): ...")
    assert decide().action is Action.NOTHING
    (folder / "idea.py").write_text(PLUGIN.replace("logits *", "logits /"))
    assert_refused(made, folder, inputs, "the code of plugin:sharp")


def test_an_edit_of_a_declared_file_is_refused(made, folder, inputs):
    (folder / "power.txt").write_text("3")
    assert_refused(made, folder, inputs, "the plugin's file power.txt")


def test_another_parent_is_refused_only_if_the_command_names_another(made, folder, inputs, decide):
    shutil.rmtree(folder / "parent")
    shutil.copytree(folder / "run", folder / "parent")
    stored = read_json(path := folder / "run/config.json")
    stored["train"]["init_from"] = str(folder / "parent")
    files.write_json(path, stored)
    assert decide().action is Action.NOTHING
    assert decide({"decode.beam_size": 7}).action is Action.SCORE_AGAIN
    assert decide(LONGER).action is Action.TRAIN_ON

    other = {"train.init_from": (folder / "parent").rename(folder / "other")}
    assert_refused(made, folder, inputs | other, "the weights of train.init_from")


def test_the_parent_may_be_exported_or_gone(made, folder, decide):
    jaxmt.export(folder / "parent", folder / "export")
    assert decide({"train.init_from": folder / "export"}).action is Action.NOTHING
    original = made[0] / "parent"
    away = original.rename(made[0] / "away")
    try:
        assert decide({"train.init_from": original}).action is Action.NOTHING
    finally:
        away.rename(original)


def test_each_state_has_its_action(folder, decide):
    run = RunFolder(folder / "run")
    assert run.state({}) is RunState.DONE
    assert decide({"train.log_every": 1}).action is Action.NOTHING
    assert decide({"decode.beam_size": 7}).action is Action.SCORE_AGAIN
    assert decide(LONGER | {"decode.beam_size": 7}).action is Action.TRAIN_ON

    (run.path / "result.json").unlink()
    assert (run.state({}), decide().action) == (RunState.UNFINISHED, Action.RESUME)
    for listing in run.path.glob("checkpoints/*/checksums.json"):
        listing.unlink()
    assert (decide().action, decide().damage) == (Action.RESTART, "its checkpoints are all damaged")
    (run.path / "manifest.json").unlink()
    assert (run.state({}), decide().damage) == (RunState.DAMAGED, "its manifest.json is missing")
    shutil.rmtree(run.path)
    assert (run.state({}), decide().action) == (RunState.NOT_STARTED, Action.START)
