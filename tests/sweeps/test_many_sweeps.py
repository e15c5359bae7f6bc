"""`sweep status` and reports for a folder of many sweeps, and filtering runs by a setting."""

import json
import shutil

import pytest

import jaxmt
from tests.helpers import TINY, read_json, write_corpus, write_pair
from tests.store.ownership.folders import add, state
from tests.sweeps.made_up import Executor, no_report

ROWS = """
def own(logits, visible, power): return logits
def get_config(): return {"options.power": 1.0, "sweep.baseline": "plain"}
def sweep(add):
    add("plain", {"model.attention.window": "none"})
    add("dot", {"model.attention.score": "dot"})
    add("own", {"model.attention.score": "general", "model.attention.normalizer": "plugin:own"})
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two sweeps of translation in runs/, and beside that folder one with another test set and one
    with another metric."""
    root = tmp_path_factory.mktemp("many")
    (config := root / "rows.py").write_text(ROWS)
    settings = TINY | write_corpus(root) | {"train.steps": 100}
    del settings["model.dropout"]
    news = write_pair(root / "news", ["big cats see Anna"], ["BIG CATS SEE Anna"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxmt.sweeps.run.run_trials", Executor())
        patch.setattr("jaxmt.sweeps.run.write_report", no_report)
        patch.setattr("jaxmt.sweeps.resources.find_slots", lambda *_, **__: [])
        jaxmt.sweep(config, root / "runs/lr0.1", settings | {"model.dropout": 0.1}, seeds=[1, 2])
        grid = {"model.dropout": [0.2, 0.3]}
        jaxmt.sweep(
            config, root / "runs/2024/may/b", settings, only="dot", grid=grid, select="bleu"
        )
        jaxmt.sweep(config, root / "other_test", settings | {"data.test": news}, only="dot")
        jaxmt.sweep(settings, root / "other_metric", {"decode.metric": "rouge"})
    return root


@pytest.fixture
def runs(made, tmp_path):
    return shutil.copytree(made / "runs", tmp_path / "runs")


def found(place, where=None):
    return [(x["sweep"], x["row"], x["seed"]) for x in jaxmt.report(place, where=where).records()]


def test_status_has_a_line_for_each_sweep(runs, printed):
    shutil.rmtree(runs / "lr0.1/own/seed-2")
    add(runs, "another_tool/sweep.json", "notes.txt")
    shutil.copytree(runs / "lr0.1", runs / ".trash/old")
    (runs / "latest").symlink_to(runs / "lr0.1")
    (runs / "2024/loop").symlink_to(runs)
    header, _, *lines = printed("sweep", "status", runs).splitlines()
    assert header.split() == ["Sweep", "Config", "Rows", "Trials", "Done", "Pending"]
    assert [line.split() for line in lines] == [
        ["2024/may/b", "rows", "2", "2", "2"],
        ["lr0.1", "rows", "3", "6", "5", "1"],
    ]
    _, second = json.loads(printed("sweep", "status", runs, "--json"))["sweeps"]
    alone = json.loads(printed("sweep", "status", runs / "lr0.1", "--json"))
    assert second["states"] == {"done": 5, "pending": 1} and second["trials"] == alone["trials"]


def test_a_report_reads_every_run_and_writes_nothing(runs, printed):
    before = state(runs)
    records = jaxmt.report(runs).records()
    assert sorted({(x["sweep"], x["model.dropout"]) for x in records}) == [
        ("2024/may/b", 0.2),
        ("2024/may/b", 0.3),
        ("lr0.1", 0.1),
    ]
    assert len(records) == 8 and "dot,dropout=0.3" in printed("sweep", "report", runs)
    assert len(found(runs / "2024")) == 2 and state(runs) == before


def test_sweeps_of_one_name_are_told_apart(made, runs):
    shutil.copytree(made / "other_test", runs / "x/b")
    assert {x for x, *_ in found([runs / "x/b", runs / "2024/may/b"])} == {"may/b", "x/b"}
    assert {x for x, *_ in found([runs / "2024", runs / "x"])} == {"2024/may/b", "x/b"}


def test_a_damaged_sweep_hides_no_other(runs, printed, refused, caplog):
    (runs / "2024/may/b/sweep.json").write_text("{")
    damaged, intact = json.loads(printed("sweep", "status", runs, "--json"))["sweeps"]
    assert "is damaged" in damaged["error"] and intact["states"] == {"done": 6}
    assert "is damaged" in printed("sweep", "status", runs)
    assert "is damaged" in refused("sweep", "report", runs / "2024")
    assert {x for x, *_ in found(runs)} == {"lr0.1"}


def test_a_folder_without_sweeps_is_refused(tmp_path, refused, runs):
    (tmp_path / "empty").mkdir()
    for command in "status", "report":
        assert "is not a sweep folder" in refused("sweep", command, tmp_path / "empty")
    assert "have no order" in refused("sweep", "report", runs, "--replace")


def test_rows_with_another_test_set_are_not_compared(made, runs):
    shutil.copytree(made / "other_test", runs / "news")
    report = jaxmt.report(runs).data
    rows = {row["name"]: row for row in report["rows"]}
    assert rows["news/dot"]["versus_baseline"] is None and rows["dot"]["versus_baseline"]
    assert "not_comparable" in {warning["kind"] for warning in report["warnings"]}


def test_sweeps_of_another_metric_get_a_table_of_their_own(made, runs, printed, refused, tmp_path):
    shutil.copytree(made / "other_metric", runs / "0-rouge")
    report = jaxmt.report(runs)
    assert [len(x.table.rows) for x in (report, *report.others)] == [5, 1]
    metrics = {x["sweep"]: x["decode.metric"] for x in report.records()}
    assert metrics == {"2024/may/b": "bleu", "lr0.1": "bleu", "0-rouge": "rouge"}
    output = tmp_path / "out"
    content = json.loads(printed("sweep", "report", runs, "--json", f"--output={output}"))
    assert content.pop("others") == [read_json(output / "table-2/report.json")]
    assert content == read_json(output / "report.json")
    assert "holds one table" in refused("sweep", "report", runs, f"--store={tmp_path / 'all.json'}")
    assert not jaxmt.report(runs, where={"decode.metric": "rouge"}).others
    assert "one decode.metric" in refused("sweep", "report", runs / "0-rouge", runs / "lr0.1")


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"model.dropout": "3e-1"}, {"dot,dropout=0.3"}),
        ({"model.dropout": [0.2, 0.3]}, {"dot,dropout=0.2", "dot,dropout=0.3"}),
        ({"model.dropout": 0.1, "model.attention.score": "dot"}, {"dot"}),
        ({"model.attention.score": "general"}, {"own"}),  # It has no effect on the row "plain".
        ({"model.attention.window": "none"}, {"plain"}),
        ({"options.power": 1}, {"own"}),
        ({"seed": 2, "data.test": "test", "data.mix": ""}, {"plain", "dot", "own"}),
    ],
)
def test_status_and_report_select_the_same_runs(made, printed, where, expected):
    selected = found(made / "runs", where)
    assert {row for _, row, _ in selected} == expected
    assert all(seed == where.get("seed", seed) for *_, seed in selected)
    values = {key: x if isinstance(x, list) else [x] for key, x in where.items()}
    options = [f"--where={key}={value}" for key in values for value in values[key]]
    sweeps = json.loads(printed("sweep", "status", made / "runs", "--json", *options))["sweeps"]
    assert [(x["sweep"], y["row"], y["seed"]) for x in sweeps for y in x["trials"]] == selected
    assert all(row in printed("sweep", "status", made / "runs", *options) for row in expected)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("model.dropout", "--where takes KEY=A,B"),
        ("=0.1", "--where takes KEY=A,B"),
        ("model.dropuot=0.1", "the nearest known one is model.dropout"),
        ("model.dropout=much", "must be a number"),
        ("model.cell=lsmt", "must be one of"),
        ("sweep.baseline=plain", "which a run does not store"),
        ("options.powr=1", "the runs' options are options.power"),
        ("options.power=high", "options.power must be a number"),
        ("model.dropout=0.5", "no run has model.dropout=0.5; the runs have model.dropout=0."),
        ("model.transformer.heads=4", "has no effect on any run"),
    ],
)
def test_a_filter_that_selects_nothing_says_why(made, refused, option, message):
    for command, place in ("status", "runs"), ("status", "runs/lr0.1"), ("report", "runs"):
        assert message in refused("sweep", command, made / place, f"--where={option}")


def test_a_filters_path_may_start_at_home(made, monkeypatch):
    monkeypatch.setenv("HOME", str(made))
    places = [made / "runs", made / "other_test"]
    assert {x for x, *_ in found(places, {"data.test": "~/news"})} == {"other_test"}


def test_a_filtered_report_leaves_the_sweeps_own_alone(runs, printed, refused, tmp_path):
    sweep, where = runs / "lr0.1", "--where=model.attention.score=dot,general"
    printed("sweep", "report", sweep, f"--store={tmp_path / 'all.json'}", "--row=plain")
    before = state(sweep)
    printed("sweep", "report", sweep, where, "--baseline=own")
    assert "whose own report" in refused("sweep", "report", sweep, where, f"--output={sweep}")
    assert "holds plain/seed-1" in refused(
        "sweep", "report", sweep, where, f"--store={tmp_path / 'all.json'}"
    )
    with pytest.raises(jaxmt.InputError, match="give an output"):
        jaxmt.report(sweep, where={"seed": 1}).write()
    assert state(sweep) == before

    printed("sweep", "report", sweep, where, f"--output={tmp_path / 'some'}")
    report = read_json(tmp_path / "some/report.json")
    assert report["name"] == "rows where model.attention.score=dot,general"
    assert report["baseline"] == "dot" and [x["name"] for x in report["rows"]] == ["dot", "own"]


def test_a_file_of_results_is_filtered_too_and_shows_no_path(made, tmp_path):
    where = {"data.test": made / "test", "seed": 1}
    jaxmt.report(made / "runs", where=where).store(path := tmp_path / "some.json")
    assert str(made) not in path.read_text()
    assert found(path, where | {"model.attention.window": "none"}) == [("some.json", "plain", 1)]
