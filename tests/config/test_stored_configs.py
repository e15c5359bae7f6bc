"""A run's config.json is a config."""

import json

import pytest

import jaxmt
from jaxmt.cli.train import default_folder
from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import flatten, merge
from jaxmt.store.run_folder import RunFolder, run_settings
from jaxmt.tasks.resolution import resolve_for_run
from tests.helpers import flat_weights, read_json
from tests.release.test_folders import unpack
from tests.store.test_format_1 import RUN, STORED


def written(folder, content):
    (folder / "config.json").write_text(json.dumps(content))
    return folder / "config.json"


@pytest.mark.parametrize("name", ["first", "recurrent", "lm_counts", "speech", "plugin"])
def test_an_earlier_releases_config_gives_the_settings_of_its_run(name, tmp_path):
    run = RunFolder(STORED / "sweep" / RUN if name == "first" else unpack(name, tmp_path))
    settings = flatten(load_experiment(run.path / "config.json").config)
    resolved = resolve_for_run(settings, (), RunFolder(tmp_path / "new"))
    assert run_settings(resolved) == run_settings(run.config())
    assert resolved.plugin == ""


def test_settings_written_by_hand_are_not_taken_for_an_earlier_format(tmp_path):
    content = {"seed": 2, "data": {"train": "a"}, "model": {}, "train.precision": "float32"}
    found = flatten(load_experiment(written(tmp_path, content)).config)
    assert found == flatten(load_experiment(content).config)
    assert found["train.precision"] == "float32" and not found["data.keep_overlap"]


def test_an_edited_config_keeps_the_meaning_of_its_format(tiny, tmp_path):
    today = flatten(run_settings(merge(tiny | {"train.precision": "float32"})))
    del today["data.keep_overlap"], today["train.profile"]
    found = load_experiment(written(tmp_path, today)).config
    assert (found.data.keep_overlap, found.train.precision) == (False, "float32")

    first = flatten(read_json(STORED / "sweep" / RUN / "config.json")) | {"data.keep_overlap": True}
    del first["train.profile"]
    found = load_experiment(written(tmp_path, first)).config
    assert (found.data.keep_overlap, found.train.precision, found.data.holdout) == (True, "auto", 0)


def test_a_part_of_the_users_needs_its_file(refused, tiny, tmp_path):
    own = {"options.power": 2.0, "model.attention.normalizer": "plugin:sharp"}
    stored = run_settings(merge(tiny | own))
    train = "train", f"--config={written(tmp_path, stored)}", f"--workdir={tmp_path / 'run'}"
    assert "uses plugin:sharp" in (error := refused(*train)) and "--plugin=FILE" in error

    (tmp_path / "parts.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    written(tmp_path, stored | {"plugin": str(tmp_path / "parts.py")})
    assert "names a plugin, which JSON may not" in refused(*train)
    assert not (tmp_path / "ran").exists() and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"seed": 1,,\n}', "line 2"),
        ("[1]", "not a JSON object"),
        ('{"d_model": 512}', "unknown setting d_model"),
        ('{"options": {"sizes": [1]}}', "options.sizes must be a number"),
        ('{"format_version": 2, "rows": []}', "describes a whole sweep"),
    ],
)
def test_another_file_is_refused_by_name(refused, tmp_path, text, message):
    (path := tmp_path / "config.json").write_text(text)
    error = refused("train", f"--config={path}", f"--workdir={tmp_path / 'run'}")
    assert message in error and str(path) in error


def test_the_default_folder_is_named_after_the_run():
    assert default_folder("runs/one/config.json:single").as_posix() == "runs/one-again-single"
    assert default_folder("runs/table/sweep.copies/").as_posix() == "runs/table-again"


@pytest.mark.slow
def test_it_trains_the_same_run_again(tiny, tmp_path):
    first, again = tmp_path / "first", tmp_path / "again"
    result = jaxmt.train(tiny, first, {"train.steps": 6, "seed": 5})
    assert jaxmt.train(first / "config.json", again)["test"] == result["test"]
    assert read_json(again / "config.json") == read_json(first / "config.json")
    assert (flat_weights(again) == flat_weights(first)).all()
