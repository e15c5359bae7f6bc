"""A row's seeds, and a sweep's rows, are made from the same files, code and parent."""

import shutil

import numpy as np
import pytest

from jaxmt.cli.main import main
from jaxmt.runtime import files
from jaxmt.store.progress import Progress
from jaxmt.store.provenance import Input, Kind
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.task import open_data
from jaxmt.training.next_action import Action, next_action
from tests.helpers import read_json
from tests.sweeps.made_up import ROWS
from tests.sweeps.test_results_stay import edit

PLUGIN = """
FILES = ["scales.txt"]
class Mine:
    def __init__(self, size): pass
    def keys(self, memory): return memory
    def __call__(self, query, keys): return (query[:, None] * keys).sum(-1)
def get_config(): return {"model.attention.score": "plugin:Mine"}
def sweep(add):
    add("first", {})
    add("second", {"train.clip_norm": 3})
    add("beam", {"decode.beam_size": 2}, reuses="first")
"""


@pytest.fixture(params=["parent", "declared file"])
def changing(request, made_up, tmp_path):
    """A function that gives an input a version, and what the refusal calls that input."""
    if request.param == "declared file":
        made_up.config.write_text(PLUGIN)
        change, name = (tmp_path / "scales.txt").write_text, "the plugin's file scales.txt"
    else:
        made_up.run("--only=attends")
        parent = (made_up.path / "attends/seed-1").rename(tmp_path / "parent")
        shutil.rmtree(made_up.path)
        made_up.config.write_text("get_config = dict\n" + PLUGIN[PLUGIN.index("def sweep") :])
        made_up.settings["train.init_from"] = str(parent)
        name = "the weights of train.init_from"

        def change(version):  # Another model, whose best checkpoint has the same step.
            shutil.rmtree(parent / "checkpoints")
            weights = {"w": np.array(list(version.encode()), np.float32)}
            progress = Progress(step=100, best_step=100, cost=1, best_cost=1)
            RunFolder(parent).checkpoints.save(100, weights, [], progress)

    change("one")
    return change, name


def test_a_later_seed_or_row_refuses_an_input_that_has_changed(made_up, changing, refused):
    change, name = changing
    made_up.run("--only=first", "--seeds=1")
    change("two")
    assert f"{name} changed" in refused(*made_up.command("--only=first", "--seeds=2"))
    assert f"{name} changed since the row first" in refused(*made_up.command("--only=second"))
    change("one")
    assert made_up.run("--only=first", "--seeds=1,2") == ["first/seed-2"]


def test_a_waiting_seed_refuses_an_input_that_changes_during_the_sweep(made_up, changing, capsys):
    change, name = changing
    made_up.executor.before = lambda trial: trial.config.seed == 2 and change("two")
    assert main(made_up.command("--only=first", "--seeds=1,2")) == 2
    assert f"{name} changed" in capsys.readouterr().err
    assert made_up.rows()["first"]["seeds"] == [1]


def test_a_row_does_not_decode_with_runs_whose_declared_file_has_changed(
    made_up, tmp_path, refused
):
    made_up.config.write_text(PLUGIN)
    (tmp_path / "scales.txt").write_text("one")
    made_up.run("--only=beam")
    shutil.rmtree(made_up.path / "beam")
    (tmp_path / "scales.txt").write_text("two")
    assert "cannot decode with it" in refused(*made_up.command("--only=second"))


def test_a_row_is_scored_afresh_when_its_member_is_another_experiment(made_up):
    made_up.config.write_text(ROWS + '    add("beam", {"decode.beam_size": 2}, reuses="plain")\n')
    made_up.run("--only=beam")
    shutil.rmtree(made_up.path / "plain")
    ran = made_up.run("--only=beam", "--config.train.learning_rate=0.1")
    assert ran == ["plain/seed-1", "beam/seed-1"]
    rows = made_up.rows()
    assert rows["beam"]["bleu"] == rows["plain"]["bleu"]
    assert (made_up.path / ".removed/beam/seed-1/result.json").exists()
    assert not list(made_up.path.glob("*/*.damaged"))


def test_finished_seeds_do_not_mind_a_new_parent(made_up, changing):
    change, name = changing
    made_up.run("--only=first")
    change("two")
    if "train.init_from" in name:
        assert made_up.run("--only=first") == []
        assert made_up.run("--only=first", "--config.decode.beam_size=3") == ["first/seed-1"]


def test_a_new_seed_refuses_new_weights_on_the_hub(made_up):
    """Only the worker fetches them, so it must be told what the row began with."""
    made_up.run("--only=plain")
    edit(made_up.path / "plain/seed-1/manifest.json", pretrained_sha256=["old"])
    expected = []
    made_up.executor.before = lambda trial: expected.extend(trial.expected.inputs)
    made_up.run("--only=plain", "--seeds=2")
    assert Input(Kind.WEIGHTS, "model.pretrained", ("old",)) in expected


def as_scored_by_the_first_release(run):
    result = read_json(run / "result.json")
    del result["decode"]["split_sentences"]
    files.write_json(run / "result.json", result)


def test_old_scores_stand_until_their_row_gets_a_seed(made_up):
    made_up.run("--seeds=1,2")
    for run in made_up.path.glob("*/seed-*"):
        as_scored_by_the_first_release(run)
    assert made_up.run("--seeds=1,2") == []
    assert made_up.run("--seeds=3", "--only=plain") == [f"plain/seed-{n}" for n in (1, 2, 3)]
    assert made_up.run("--seeds=1,2") == []


def test_seeds_that_were_scored_differently_are_mended_as_the_report_says(made_up, refused):
    made_up.run("--seeds=1,2")
    as_scored_by_the_first_release(made_up.path / "plain/seed-1")
    path = made_up.path / "plain/seed-2/result.json"
    edit(path, test=read_json(path)["test"] | {"split_lines": 1})
    assert "repeat `jaxmt sweep run`" in refused("sweep", "report", made_up.path)

    def ask_as_a_worker_does(trial):
        decision = next_action(trial.run, trial.config, open_data(trial.config, trial.run))
        assert decision.action is Action.SCORE_AGAIN

    made_up.executor.before = ask_as_a_worker_does
    assert made_up.run("--seeds=1,2") == ["plain/seed-1"]
    assert made_up.rows()["plain"]["seeds"] == [1, 2]


def test_a_new_seed_whose_parent_is_gone_names_the_setting(made_up, tmp_path, refused):
    line = refused(*made_up.command(f"--config.train.init_from={tmp_path}/gone"))
    assert "train.init_from" in line
