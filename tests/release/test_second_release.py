"""What users stored with the second release opens whole, and its commands carry it on."""

import json
import re
import shutil

import pytest

import jaxmt
from jaxmt.config.settings import DATA_PATHS
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.plan import make_plan
from jaxmt.tasks import leaks
from jaxmt.tasks.splits import load_held_out_again
from jaxmt.tasks.task import seen_by
from tests.release import outputs
from tests.release.outputs import DATA, FOLDERS
from tests.release.surface import command, read_json
from tests.release.test_folders import assert_answers, assert_kept, assert_reports, contents, unpack


@pytest.fixture
def stored(tmp_path):
    """A copy of a folder, and what the release gave for it. Its input files have moved."""
    for name in "inputs", "table":
        unpack(name, tmp_path)

    def opened(name):
        text = (FOLDERS / f"{name}.json").read_text("utf-8")
        moved = re.sub(f"={DATA}/(inputs|table)/", rf"={tmp_path}/\1/", text)
        return unpack(name, tmp_path), json.loads(moved)

    return opened


@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("subwords", ""),
        pytest.param("lora", "", marks=pytest.mark.slow),
        pytest.param("tuned", "location/seed-1", marks=pytest.mark.slow),
    ],
)
def test_a_run_has_the_weights_and_the_answers_that_it_had(name, run, stored):
    folder, case = stored(name)
    assert_kept(case["weights"], outputs.weights(folder / run))
    assert_answers(jaxmt.load(folder / run), case)


@pytest.mark.parametrize("name", ["subwords", "lora"])
def test_the_command_that_made_a_run_finds_it_finished(name, stored):
    folder, case = stored(name)
    before = contents(folder, "**/[!.]*")
    assert "test: perplexity" in command(*case["command"], f"--workdir={folder}")
    assert contents(folder, "**/[!.]*") == before


def test_a_setting_that_is_given_now_is_not_taken_for_an_old_default(stored, refused):
    folder, case = stored("subwords")
    line = refused(*case["command"], f"--workdir={folder}", "--config.data.keep_overlap=False")
    assert "data.keep_overlap was True, now False" in line


@pytest.mark.slow
def test_a_stopped_run_is_finished_with_the_defaults_that_it_began_with(stored):
    folder, case = stored("stopped")
    before = read_json(folder / "config.json")
    for _ in range(2):  # the second time, its config.json is of today's format
        command(*case["command"], f"--workdir={folder}")
    result, config = read_json(folder / "result.json"), read_json(folder / "config.json")
    assert result["steps"] == case["result"]["steps"]
    assert result["test"]["perplexity"] == pytest.approx(case["result"]["test"]["perplexity"], 1e-3)
    assert_kept(before["model"], config["model"])
    assert (config["data"]["keep_overlap"], config["train"]["precision"]) == (True, "float32")


def test_the_overlap_of_an_old_holdout_is_found_from_its_training_files(stored, tmp_path):
    folder, _ = stored("subwords")
    assert not seen_by(RunFolder(folder)).is_complete
    settings = (folder / "config.json").read_text().replace(f'"{DATA}/', f'"{tmp_path}/')
    (folder / "config.json").write_text(settings)

    run = RunFolder(folder)
    splits = load_held_out_again(run.config(), run)
    held = {source for split in splits.values() for source in split.sources}
    rows = [x.split("\t") for x in (tmp_path / "table/pairs.tsv").read_text("utf-8").splitlines()]
    targets = {german for german, english in rows[1:] if english not in held}
    wanted = sum(target in targets for target in splits["test"].targets)
    assert leaks.count_seen(run.config(), splits, seen_by(run))["test"] == wanted > 0


def test_a_tuned_sweep_and_its_results_file_report_all_that_they_did(stored):
    folder, case = stored("tuned")
    assert_reports(read_json(folder / "report.json"), jaxmt.report(folder).data)
    assert_kept(case["trials"], json.loads(command("sweep", "status", folder, "--json"))["trials"])
    folder, case = stored("results")
    assert_reports(case["report"], jaxmt.report(folder / "tuned.results.json.gz").data)


def test_the_command_that_made_a_tuned_sweep_finds_it_finished(stored):
    folder, case = stored("tuned")
    before = contents(folder, "*/s*-[0-9]/**/*")
    for _ in range(2):  # the second time, its sweep.json is of today's format
        report = json.loads(command(*case["command"], f"--workdir={folder}", "--json"))
    assert before and contents(folder, "*/s*-[0-9]/**/*") == before
    assert [row["seeds"] for row in report["rows"]] == [[1], [1]]


def test_a_row_that_an_old_sweep_had_not_begun_keeps_its_settings_and_its_precision(stored):
    folder, case = stored("tuned")
    plan = read_json(folder / "sweep.json")
    for row in plan["rows"]:  # as if its command had had a grid, in which one row named a dropout
        row["grid"] = {"train.precision": "float32"}
    plan["rows"][0]["overrides"]["model.dropout"] = 0.2
    plan["rows"][1] |= {"search": [], "tuned": {}}
    (folder / "sweep.json").write_text(json.dumps(plan))
    shutil.rmtree(folder / "shifted")
    given = dict(x[9:].split("=") for x in case["command"] if x.startswith("--config."))
    given |= {"sweep.tune": "train.learning_rate=0.02:0.05", "sweep.budget": 2}
    config, sweep = folder.parent / "table/own_config.py", SweepFolder(folder)
    rows = make_plan(config, given, None, "*", {"train.precision": ["float32"]}, sweep)[0].rows
    assert [row.name for row in rows] == ["location", "shifted"]
    old, new = sweep.plan().rows[1].config, rows[1].config
    assert {key for key in old if old[key] != new[key]} <= {*DATA_PATHS, "train.learning_rate"}


@pytest.mark.slow
def test_a_seed_that_is_added_to_an_old_sweep_has_its_settings(stored):
    folder, case = stored("tuned")
    command(*case["command"], f"--workdir={folder}", "--only=shifted", "--seeds=1,2")
    old, new = (RunFolder(folder / "shifted" / f"seed-{seed}") for seed in (1, 2))
    assert new.finished_result()
    assert not old.provenance().conflicts(new.provenance())
    stored = old.config().flat
    assert {key for key, value in new.config().flat.items() if stored[key] != value} <= {
        "seed",
        *DATA_PATHS,
    }
    assert old.read_manifest().parts == new.read_manifest().parts


@pytest.mark.parametrize("answers", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_command_that_made_a_mirror_restores_it_finished(answers, stored, tmp_path):
    mirror, case = stored("mirror")
    options = f"--workdir={tmp_path / 'restored'}", f"--mirror=file://{mirror}", "--json"
    for _ in range(2):  # the second time, from what today's code has uploaded
        shutil.rmtree(tmp_path / "restored", ignore_errors=True)
        report = json.loads(command(*case["command"], *options))
    assert_kept(case["report"]["rows"], report["rows"], 1e-9)
    if answers:
        assert_answers(jaxmt.load(tmp_path / "restored/global-general/seed-1"), case)
