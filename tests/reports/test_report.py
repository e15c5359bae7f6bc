"""Reports of made-up results, so that each figure can be worked out by hand."""

import csv
import io

import pytest
from scipy import stats

from jaxmt.config.merging import flatten
from jaxmt.reports import formats
from jaxmt.reports.explanation import write_report
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import run_settings
from jaxmt.store.sweep_folder import Plan, Row, SweepFolder
from jaxmt.sweeps.planning import make_plan
from jaxmt.tasks.checks import resolve


def scores(bleu):
    data = {"name": "made up", "synthetic": True, "lines": 9, "sha256": ["0"]}
    return {"data": data, "bleu": bleu, "perplexity": 60 / bleu, "signature": "tok:none"}


DEFAULTS = flatten(run_settings(resolve()))


def make(path, rows, published=None):
    """`rows` maps a name to each seed's (dev BLEU, test BLEU), "diverged" or None."""
    folder, planned = SweepFolder(path), []
    for name, outcomes in rows.items():
        group, _, rate = name.partition(",")
        grid = {"train.learning_rate": rate} if rate else {}
        seeds = list(range(1, len(outcomes) + 1))
        planned.append(Row(name, group, {}, grid, seeds, published or {}, DEFAULTS | grid))
        for seed, outcome in zip(seeds, outcomes, strict=True):
            run = folder.run(planned[-1], seed)
            if outcome == "diverged":
                run.write_result({"status": "diverged", "reason": "the loss is nan"})
            elif outcome:
                manifest = {
                    "format_version": 1,
                    "devices": "CPU",
                    "data": {"train": scores(1)["data"]},
                }
                files.write_json(run.path / "manifest.json", manifest)
                run.write_result(
                    {"status": "done", "dev": scores(outcome[0]), "test": scores(outcome[1])}
                    | {"epochs": 2, "seconds": 3, "alignment": None, "decode": {"beam_size": 5}}
                )
    folder.write_plan(Plan("table", "base", "Someone 2015, on another corpus", planned))
    return folder


def test_means_deviations_tests_and_failures(tmp_path):
    rows = {"new": [(1, 20), "diverged", (1, 24), (1, 25), None], "base": [(1, 10), (1, 11)]}
    report = write_report(make(tmp_path, rows, {"bleu": 18.6}))
    new, base = report["rows"]
    assert (new["seeds"], new["failed"], new["pending"]) == ([1, 3, 4], [2], [5])
    assert (new["bleu"]["mean"], new["bleu"]["std"]) == pytest.approx((23, 7**0.5))
    p = stats.ttest_ind([20, 24, 25], [10, 11], equal_var=False).pvalue
    assert new["versus_baseline"]["bleu"]["p"] == pytest.approx(p)
    assert base["versus_baseline"] is None

    texts = [
        formats.terminal(report),
        *((tmp_path / f"report.{x}").read_text("utf-8") for x in ("md", "tex")),
    ]
    for text in texts:
        text = " ".join(text.replace(r"$\pm$", "±").split())
        for part in "23.0 ± 2.6", f"+12.5, p = {p:.3f}", "3, 1 failed, 1 pending", "synthetic":
            assert part in text
        assert "18.6" in text and "another corpus" in text
    record = next(csv.DictReader(io.StringIO((tmp_path / "report.csv").read_text())))
    assert (record["bleu_mean"], record["failed"], record["synthetic"]) == ("23.0", "1", "True")


def test_selection_looks_at_dev_scores_and_failures_never_at_test_scores(tmp_path):
    rows = {
        "base,a": [(10, 5), (10, 5)],
        "base,b": [(9, 50), (9, 50)],
        "new,a": [(40, 40), "diverged"],
        "new,b": [(20, 21), (22, 21)],
    }
    folder = make(tmp_path, rows)
    assert [row["versus_baseline"]["row"] for row in write_report(folder)["rows"][2:]] == [
        "base,a",
        "base,b",
    ]
    for metric in "bleu", "perplexity":
        report = write_report(folder, select=metric)
        assert [row["name"] for row in report["rows"]] == ["base,a", "new,b"]
        assert report["rows"][1]["versus_baseline"]["bleu"]["difference"] == 16
        assert [row["name"] for row in report["rejected"]] == ["base,b", "new,a"]


def test_another_baseline_and_a_sweep_with_nothing_finished(tmp_path):
    folder = make(tmp_path / "a", {"base": [(1, 10)], "new": [(1, 14)]})
    assert (
        write_report(folder, baseline="new")["rows"][0]["versus_baseline"]["bleu"]["difference"]
        == -4
    )
    with pytest.raises(InputError, match="not a row"):
        write_report(folder, baseline="other")
    assert "0, 1 pending" in formats.terminal(write_report(make(tmp_path / "b", {"base": [None]})))


def test_names_stay_text_in_every_format(tmp_path):
    report = write_report(make(tmp_path, {"base": [(1, 10)]}))
    report["rows"][0]["name"] = "=a_b|<i>$5&_c"
    assert r"| =a_b\|\<i>\$5\&\_c " in formats.markdown(report)
    assert r"=a\_b\textbar{}$<$i$>$\$5\&\_c &" in formats.latex(report)
    assert formats.csv(report).splitlines()[1].startswith("'=a_b")


def test_a_row_without_a_grid_point_meets_the_baseline_without_one(tmp_path):
    folder = make(tmp_path, {"base,a": [(1, 5)], "base": [(1, 10)], "new": [(1, 14)]})
    assert write_report(folder)["rows"][2]["versus_baseline"]["row"] == "base"


def test_rows_scored_on_different_test_sets_are_not_compared(tmp_path):
    folder = make(tmp_path, {"base": [(1, 10)], "new": [(1, 14)]})
    result = files.read_json(tmp_path / "new/seed-1/result.json")
    result["test"]["data"]["sha256"] = ["1"]
    files.write_json(tmp_path / "new/seed-1/result.json", result)
    report = write_report(folder)
    assert report["rows"][1]["versus_baseline"] is None
    assert "the rows also differ in data.test" in formats.markdown(report)


def test_departures_from_the_paper_stand_beside_the_table(tmp_path):
    folder = SweepFolder(tmp_path)
    plan, _ = make_plan("luong:multi30k", {}, None, "*", {"model.attention.radius": [3, 10]})
    folder.write_plan(plan)
    text = formats.markdown(write_report(folder))
    assert "radius 3 or 10 (10), scale True (False), optimizer adam (sgd)" in text
    assert "dropout 0.2" not in text
