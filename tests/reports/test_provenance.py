"""No mean mixes unlike trials, and no join loses one, whatever was copied, edited or renamed."""

import dataclasses
import itertools
import shutil

import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.config.merging import merge
from jaxmt.runtime import files
from jaxmt.store.run_folder import run_settings
from jaxmt.store.sweep_folder import Plan, Row, SweepFolder
from jaxmt.text.tokenizers.words import WordTokenizer
from tests.helpers import read_json
from tests.reports.test_report import DEFAULTS, scores

DIVERGED = {"status": "diverged", "reason": "the loss is nan"}
CRASHED = {"status": "failed", "reason": "out of memory"}
SPEEDS = itertools.count(1)

# Each gives the manifest of a trial that was made from version `x` of one input.
INPUTS = {
    "the weights of train.init_from": lambda x: {"weights": {"train.init_from": x}},
    "the code of plugin:Mine": lambda x: {"parts": {"plugin:Mine": x}},
    "the plugin's file terms.txt": lambda x: {"declared_files": {"terms.txt": x}},
    "the train data": lambda x: {"data": {"train": scores(1)["data"] | {"sha256": [x]}}},
}
each_input = pytest.mark.parametrize("subject", INPUTS)


def sweep(path, rows, manifest=None, settings=None):
    """`rows` maps a name to each seed's BLEU, failure or None. Row number n has a dropout of n/10,
    and `settings` has further ones by row."""
    folder, planned = SweepFolder(path), []
    for place, (name, outcomes) in enumerate(rows.items()):
        overrides = {"model.dropout": place / 10} | (settings or {}).get(name, {})
        config = {key: x for key, x in (DEFAULTS | overrides).items() if key != "seed"}
        planned.append(Row(name, name, overrides, {}, list(outcomes), {}, config))
        for seed, outcome in outcomes.items():
            if outcome:
                write_trial(folder.run(planned[-1], seed).path, config, seed, outcome, manifest)
    folder.write_plan(Plan("table", "", "", planned))
    return path


def write_trial(path, config, seed, outcome, manifest):
    files.write_json(path / "config.json", run_settings(merge(config, {"seed": seed})))
    begun = {"format_version": 2, "devices": "CPU", "data": {"train": scores(1)["data"]}}
    files.write_json(path / "manifest.json", begun | (manifest or {}))
    line = {"step": 1, "target_tokens_per_second": next(SPEEDS)}
    files.write_text(path / "metrics.jsonl", files.json_text(line) + "\n")
    if not isinstance(outcome, dict):
        outcome = {"status": "done", "dev": scores(outcome), "test": scores(outcome)}
    files.write_json(path / "result.json", outcome)


def copy(source, target):
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target)


def stored(path):
    jaxmt.report(path).store(file := path.with_suffix(".json"))
    return file


def edit(path, change):
    change(content := read_json(path))
    files.write_json(path, content)


def bleu(*places):
    """Each row's BLEU by seed."""
    rows = jaxmt.report(list(places)).table.rows
    assert len({row.name for row in rows}) == len(rows)
    return {row.name: dict(zip(row.seeds, row.bleu.values, strict=True)) for row in rows}


def failures(*places):
    rows = jaxmt.report(list(places)).table.rows
    return {(row.name, x.seed): f"{x.status}: {x.reason}" for row in rows for x in row.failures}


def warnings(*places):
    return " ".join(notice.message for notice in jaxmt.report(list(places)).table.warnings)


@pytest.fixture
def two_rows(tmp_path):
    return sweep(tmp_path / "one", {"a": {1: 10, 2: 11}, "b": {1: 20, 2: 21}})


def test_a_trial_copied_into_another_row_is_left_out_and_named(two_rows, printed):
    copy(two_rows / "b/seed-2", two_rows / "a/seed-2")
    for place in two_rows, stored(two_rows):
        assert bleu(place) == {"a": {1: 10}, "b": {1: 20, 2: 21}}
        assert "excluded: it was trained with model.dropout=0.1" in failures(place)["a", 2]
    text = " ".join(printed("sweep", "report", two_rows).split())
    assert "1, 1 excluded" in text and "a, seed 2 excluded" in text and "move any trial" in text


def test_a_trial_copied_under_another_seed_is_not_counted_twice(two_rows):
    copy(two_rows / "a/seed-1", two_rows / "a/seed-2")
    assert bleu(two_rows)["a"] == {1: 10}
    assert "it was trained with seed 1" in failures(two_rows)["a", 2]


def test_a_trial_of_another_grid_point_is_not_taken_for_an_earlier_result(tmp_path):
    beams = {"a": {"decode.beam_size": 2}, "b": {"decode.beam_size": 3, "model.dropout": 0.0}}
    path = sweep(tmp_path / "one", {"a": {1: 10}, "b": {1: 20}}, settings=beams)
    plan = SweepFolder(path).plan()
    rows = [dataclasses.replace(row, grid=beams[row.name]) for row in plan.rows]
    SweepFolder(path).write_plan(dataclasses.replace(plan, rows=rows))
    copy(path / "b/seed-1", path / "a/seed-1")
    assert bleu(path) == {"a": {}, "b": {1: 20}}


@each_input
def test_a_seed_with_another_input_than_the_majority_is_left_out(tmp_path, subject):
    ours = sweep(tmp_path / "ours", {"a": {1: 10, 2: 11, 3: 12}}, INPUTS[subject]("x"))
    theirs = sweep(tmp_path / "theirs", {"a": {1: 50}}, INPUTS[subject]("y"))
    copy(theirs / "a/seed-1", ours / "a/seed-1")
    assert bleu(ours) == {"a": {2: 11, 3: 12}}
    assert f"differs from seed-2, seed-3 in {subject}" in failures(ours)["a", 1]


@each_input
def test_without_a_majority_the_row_is_refused(tmp_path, subject, refused):
    ours = sweep(tmp_path / "ours", {"a": {1: 10, 2: 11}}, INPUTS[subject]("x"))
    theirs = sweep(tmp_path / "theirs", {"a": {2: 50}}, INPUTS[subject]("y"))
    copy(theirs / "a/seed-2", ours / "a/seed-2")
    line = refused("sweep", "report", ours)
    assert f"seed-1 and seed-2 of the row a differ in {subject}" in line and "move any" in line
    shutil.rmtree(ours / "a/seed-2")
    assert bleu(ours) == {"a": {1: 10}}


def test_a_seed_that_was_scored_on_other_sentences_is_not_averaged(two_rows, refused):
    edit(two_rows / "a/seed-2/result.json", lambda x: x["test"]["data"].update(sha256=["1"]))
    line = refused("sweep", "report", two_rows)
    assert "differ in the test data" in line and "jaxmt sweep run" in line


def move_to_first_row(content):
    content["rows"][0]["seeds"][1] = content["rows"][1]["seeds"][1]


def renumber(content):
    seeds = content["rows"][0]["seeds"]
    seeds[1] = seeds[0] | {"seed": 2}


def change_data(content):
    content["rows"][0]["seeds"][1]["manifest"]["data"]["train"]["sha256"] = ["1"]


def move_without_provenance(content):
    content["rows"][0]["seeds"][1] = content["rows"][1]["seeds"][1] | {"provenance": None}


@pytest.mark.parametrize(
    "change", [move_to_first_row, move_without_provenance, renumber, change_data]
)
def test_an_edited_file_of_results_mixes_nothing(two_rows, change):
    edit(file := stored(two_rows), change)
    assert bleu(file) == {"a": {1: 10}, "b": {1: 20, 2: 21}}
    assert failures(file)["a", 2].startswith("excluded")


def test_a_file_that_lists_a_seed_or_a_row_twice_is_refused(two_rows, refused):
    edit(file := stored(two_rows), lambda x: x["rows"][0]["seeds"].append(x["rows"][0]["seeds"][0]))
    assert "has one seed twice" in refused("sweep", "report", file)
    edit(file, lambda x: x["rows"].append(x["rows"][1]))
    assert "the same name" in refused("sweep", "report", file)


def test_a_file_has_each_seeds_provenance_and_no_path(tmp_path):
    parent = {"a": {"train.init_from": "/home/someone/base/seed-1"}}
    manifest = {"weights": {"train.init_from": "x"}}
    file = stored(sweep(tmp_path / "one", {"a": {1: 10, 2: DIVERGED}}, manifest, parent))
    for seed in read_json(file)["rows"][0]["seeds"]:
        weights = {"kind": "weights", "name": "train.init_from", "digests": ["x"]}
        assert weights in seed["provenance"]["inputs"]
    assert "someone" not in file.read_text() and bleu(file) == {"a": {1: 10}}


@each_input
def test_a_file_is_not_replaced_by_trials_with_other_inputs(tmp_path, subject):
    file = stored(path := sweep(tmp_path / "one", {"a": {1: 10}}, INPUTS[subject]("x")))
    edit(path / "a/seed-1/manifest.json", lambda x: x.update(INPUTS[subject]("y")))
    with pytest.raises(jaxmt.InputError, match="holds a/seed-1 of another sweep"):
        jaxmt.report(path).store(file)


@each_input
@pytest.mark.parametrize("form", [lambda path: path, stored], ids=["folders", "files"])
def test_joined_sweeps_with_other_inputs_give_separate_rows(tmp_path, subject, form):
    def made(name, seeds, version):
        return form(sweep(tmp_path / name / "tuned", {"a": seeds}, INPUTS[subject](version)))

    places = made("1", {1: 10}, "x"), made("2", {2: 20}, "y"), made("3", {3: 30}, "z")
    assert bleu(*places) == {"a": {1: 10}, "tuned/a": {2: 20}, "tuned-2/a": {3: 30}}
    assert f"not pooled with those of a: they differ in {subject}" in warnings(*places)
    assert bleu(*places, made("4", {1: 21}, "y"))["tuned/a"] == {1: 21, 2: 20}


@pytest.mark.parametrize("form", [lambda path: path, stored], ids=["folders", "files"])
def test_only_a_row_that_was_retrained_with_a_change_replaces_its_namesake(tmp_path, form, capsys):
    old = form(sweep(tmp_path / "old", {name: {1: 10} for name in "abcd"}))
    rows = {"a": {1: 20, 2: 21}, "b": {2: 11}, "c": {1: CRASHED}}
    new = sweep(tmp_path / "new", rows, None, {name: {"train.epochs": 99.0} for name in "ac"})
    file = tmp_path / "joined.json"
    assert main(["sweep", "report", str(old), str(new), "--replace", f"--store={file}"]) == 0
    table = jaxmt.report(file).table
    assert {row.name: list(row.bleu.values) for row in table.rows if row.seeds} == {
        "a": [20, 21],
        "b": [10, 11],
        "c": [10],
        "d": [10],
    }
    assert [row.name for row in table.rows if not row.seeds] == ["new/c"]
    messages = capsys.readouterr().err
    assert "new replaces a of old: train.epochs was 10.0, now 99.0." in messages
    assert "new does not replace c of old: it has finished too few seeds." in messages
    with pytest.raises(jaxmt.InputError, match="give the earlier results"):
        jaxmt.report(new, replace=True)


def test_a_row_with_other_data_or_fewer_seeds_replaces_nothing(tmp_path):
    old, longer = sweep(tmp_path / "old", {"a": {1: 10, 2: 11}}), {"a": {"train.epochs": 99.0}}
    fewer = sweep(tmp_path / "fewer", {"a": {1: 20, 2: None}}, None, longer)
    other = sweep(tmp_path / "other", {"a": {1: 20, 2: 21}}, INPUTS["the train data"]("y"), longer)
    for new in fewer, other:
        rows = jaxmt.report([old, new], replace=True).table.rows
        assert [row.name for row in rows] == ["a", f"{new.name}/a"]


def test_a_setting_that_only_the_retrained_rows_read_is_not_uncontrolled(tmp_path):
    dot, learned = {"model.attention.score": "dot"}, {"model.attention.learn_scale": True}
    old = sweep(tmp_path / "old", {"a": {1: 10}, "b": {1: 11}}, None, {"a": dot})
    new = sweep(tmp_path / "new", {"a": {1: 20}}, None, {"a": dot | learned})
    edit(new / "sweep.json", lambda plan: plan["rows"][0]["overrides"].pop(*learned))
    table = jaxmt.report([old, new], replace=True).table
    assert len(table.rows) == 2 and table.uncontrolled_settings == []


@pytest.mark.parametrize("failure", [DIVERGED, CRASHED], ids=["diverged", "crashed"])
@pytest.mark.parametrize("form", [lambda path: path, stored], ids=["folders", "files"])
def test_a_row_without_any_score_keeps_its_failures_in_a_join(tmp_path, failure, form):
    good = sweep(tmp_path / "good", {"a": {1: 10}})
    rate = {"a": {"train.learning_rate": 99.0}}
    bad = form(sweep(tmp_path / "bad", {"a": {1: failure, 2: failure}}, settings=rate))
    assert bleu(good, bad) == {"a": {1: 10}, "bad/a": {}}
    assert list(failures(good, bad)) == [("bad/a", 1), ("bad/a", 2)]
    assert bleu(bad, good) == {"a": {}, "good/a": {1: 10}}


def test_diverged_seeds_count_against_the_row_that_they_belong_to(tmp_path):
    code = INPUTS["the code of plugin:Mine"]
    good = sweep(tmp_path / "good", {"a": {1: 10}}, code("x"))
    same = sweep(tmp_path / "same", {"a": {2: DIVERGED, 3: None}}, code("x"))
    other = stored(sweep(tmp_path / "other", {"a": {4: DIVERGED}}, code("y")))
    rows = jaxmt.report([good, same, other]).table.rows
    found = {row.name: (row.seeds, row.failed, row.pending) for row in rows}
    assert found == {"a": ([1], [2], [3]), "other/a": ([], [4], [])}


def test_a_seed_with_two_outcomes_keeps_both(tmp_path):
    def joined(outcome):
        shutil.rmtree(tmp_path / "again", ignore_errors=True)
        return first, sweep(tmp_path / "again", {"a": {1: outcome, 2: 12}})

    first = sweep(tmp_path / "first", {"a": {1: 10}})
    assert bleu(*joined(10)) == {"a": {1: 10, 2: 12}}
    assert bleu(*joined(11)) == {"a": {1: 10}, "again/a": {1: 11, 2: 12}}
    assert "seed 1 has a different result in each" in warnings(*joined(11))
    assert list(failures(*joined(DIVERGED))) == [("again/a", 1)]
    assert bleu(*joined(CRASHED)) == {"a": {1: 10, 2: 12}}
    assert failures(*joined(CRASHED)) == {("a", 1): "failed: out of memory"}


def test_a_file_joins_its_own_sweep_after_renames(tmp_path):
    path = sweep(tmp_path / "one", {"a": {1: 10}, "b": {1: 20}, "c": {1: DIVERGED}})
    file = stored(path)
    for old, new in ("a", "new"), ("b", "a"), ("c", "d"):
        assert main(["sweep", "rename", str(path), old, new]) == 0
    for places in (file, path), (path, file):
        assert bleu(*places) == {"new": {1: 10}, "a": {1: 20}, "d": {}}
        assert "new: This row includes a, which is the same experiment" in warnings(*places)
    assert jaxmt.report([file, path]).table.baseline == "new"


def test_a_joined_table_can_be_stored_and_joined_again(two_rows, tmp_path):
    other = sweep(tmp_path / "other", {"a": {1: 30}})
    jaxmt.report([two_rows, other]).store(file := tmp_path / "both.json")
    assert jaxmt.report(file).data == jaxmt.report([two_rows, other]).data
    assert bleu(file, other, two_rows).keys() == {"a", "b", "other/a"}
    another = sweep(tmp_path / "more" / "other", {"a": {1: 40}})
    assert bleu(file, another)["other-2/a"] == {1: 40}


@pytest.mark.slow
def test_sweeps_that_were_fine_tuned_from_other_parents_stay_apart(tiny, tmp_path):
    settings = tiny | {"train.steps": 2}
    for seed, name in enumerate("ab", 1):
        jaxmt.train(settings, parent := tmp_path / "base" / name / "seed-1", {"seed": seed})
        jaxmt.sweep(settings, tmp_path / name, {"train.init_from": str(parent)}, seeds=[seed])
    for places in [tmp_path / "a", tmp_path / "b"], [stored(tmp_path / x) for x in "ab"]:
        assert [list(seeds) for seeds in bleu(*places).values()] == [[1], [2]]
        assert "they differ in the weights of train.init_from" in warnings(*places)


def test_a_result_copied_alone_from_another_seed_or_row_is_left_out(tmp_path):
    folder = SweepFolder(sweep(tmp_path / "one", {"a": {1: 10, 2: 11}, "b": {1: 20, 2: 21}}))
    words = WordTokenizer(["word"])
    for row in folder.plan().rows:
        for run in folder.runs(row):  # Write each trial again, as training does.
            config, result = run.config(), run.read_result()
            run.create(config, run.read_manifest(), (words, words))
            run.write_result(result)
    assert bleu(folder.path) == {"a": {1: 10, 2: 11}, "b": {1: 20, 2: 21}}
    for target in "a/seed-2", "b/seed-1":
        shutil.copy(folder.path / "a/seed-1/result.json", folder.path / target)
    assert bleu(folder.path) == {"a": {1: 10}, "b": {2: 21}}
    assert "copied from another trial" in failures(folder.path)["b", 1]


@pytest.mark.parametrize("subject", list(INPUTS)[:3])
@pytest.mark.parametrize("form", [lambda path: path, stored], ids=["folders", "files"])
def test_rows_with_other_inputs_are_no_controlled_comparison(tmp_path, subject, form):
    parent = {name: {"train.init_from": "/base/parent"} for name in "ab"}
    rows = {"a": {1: 10, 2: 11}, "b": {1: 20, 2: 21}}
    ours = sweep(tmp_path / "ours", rows, INPUTS[subject]("x"), parent)
    assert jaxmt.report(ours).table.uncontrolled_settings == []
    for path in ours.glob("b/*/manifest.json"):
        edit(path, lambda x: x.update(INPUTS[subject]("y")))
    table, name = jaxmt.report(form(ours)).table, subject.removeprefix("the weights of ")
    assert table.uncontrolled_settings == [name]
    assert [factor.key for factor in table.factors] == [f"model.dropout + {name}"]


def test_a_parent_that_has_moved_is_no_factor(tmp_path):
    parents = {"a": {"train.init_from": "/p/parent"}, "b": {"train.init_from": "/q/parent"}}
    rows = {"a": {1: 10, 2: 11}, "b": {1: 20, 2: 21}}
    path = sweep(tmp_path / "one", rows, {"weights": {"train.init_from": "x"}}, parents)
    assert [factor.key for factor in jaxmt.report(path).table.factors] == ["model.dropout"]
    assert "/parent" not in stored(path).read_text()
