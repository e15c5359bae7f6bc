"""Reports of made-up results, so that each figure can be worked out by hand."""

import csv
import io

import pytest
from msgspec.structs import replace
from scipy import stats

import jaxmt
from jaxmt.config.merging import flatten
from jaxmt.reports import formats
from jaxmt.reports.caveats import warning_notes
from jaxmt.reports.flat_records import as_csv
from jaxmt.reports.report import write_report
from jaxmt.reports.table import Table
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.results import Status, TrialResult
from jaxmt.store.run_folder import run_settings
from jaxmt.store.sweep_folder import Plan, Row, SweepFolder
from jaxmt.sweeps.plan import make_plan
from jaxmt.tasks.settings_checks import merge_and_check


def scores(bleu):
    data = {"name": "made up", "synthetic": True, "lines": 9, "sha256": ["0"]}
    return {"data": data, "bleu": bleu, "perplexity": 60 / bleu, "signature": "tok:none"}


DEFAULTS = flatten(run_settings(merge_and_check()))


def make(path, rows, published=None):
    """`rows` maps a name to each seed's (dev BLEU, test BLEU), "diverged" or None."""
    folder, planned = SweepFolder(path), []
    for name, outcomes in rows.items():
        group, _, rate = name.partition(",")
        grid = {"train.learning_rate": {"a": 0.1, "b": 0.2}[rate]} if rate else {}
        seeds = list(range(1, len(outcomes) + 1))
        planned.append(Row(name, group, {}, grid, seeds, published or {}, DEFAULTS | grid))
        for seed, outcome in zip(seeds, outcomes, strict=True):
            run = folder.run(planned[-1], seed)
            if outcome == "diverged":
                run.write_result(TrialResult(status=Status.DIVERGED, reason="the loss is nan"))
            elif outcome:
                manifest = {
                    "format_version": 1,
                    "devices": "CPU",
                    "data": {"train": scores(1)["data"]},
                }
                files.write_json(run.path / "manifest.json", manifest)
                files.write_json(
                    run.path / "result.json",
                    {"status": "done", "dev": scores(outcome[0]), "test": scores(outcome[1])}
                    | {"epochs": 2, "seconds": 3, "alignment": None, "decode": {"beam_size": 5}},
                )
    folder.write_plan(Plan("table", "base", "Someone 2015, on another corpus", planned))
    return folder


def written_table(folder):
    return Table.from_json(write_report(folder))


def test_means_deviations_tests_and_failures(tmp_path):
    rows = {"new": [(1, 20), "diverged", (1, 24), (1, 25), None], "base": [(1, 10), (1, 11)]}
    report = write_report(make(tmp_path, rows, {"bleu": 18.6}))
    new, base = report["rows"]
    assert (new["seeds"], new["failed"], new["pending"]) == ([1, 3, 4], [2], [5])
    assert (new["bleu"]["mean"], new["bleu"]["std"]) == pytest.approx((23, 7**0.5))
    # The new row keeps its own variance, 7, and the baseline's moves toward the pooled one.
    variances = 7 / 3, (3 * (2 * 7 + 0.5) / 3 + 0.5) / 4 / 2
    p = 2 * stats.t.sf(12.5 / sum(variances) ** 0.5, 3)
    assert new["versus_baseline"]["p_adjusted"] == pytest.approx(p)
    assert base["versus_baseline"] is None

    texts = [
        formats.terminal(Table.from_json(report)),
        *((tmp_path / f"report.{x}").read_text("utf-8") for x in ("md", "tex")),
    ]
    for text in texts:
        text = " ".join(text.replace(r"$\pm$", "±").split())
        for part in "23.0 ± 2.6", "+12.5", "3, 1 failed, 1 pending", "synthetic":
            assert part in text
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
        assert report["rows"][1]["versus_baseline"]["difference"] == 16
        assert [row["name"] for row in report["rejected"]] == ["base,b", "new,a"]


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_grid_point_leads_by_its_dev_score_and_no_winner_is_named(tmp_path, seeds):
    rows = {"base,a": [(11, 10.13), (11, 10.6)], "base,b": [(10, 10.16), (10, 10.7)]}
    table = written_table(make(tmp_path, {name: x[:seeds] for name, x in rows.items()}))
    assert [(row.chosen_on_dev, row.leads) for row in table.rows] == [(True, True), (False, False)]
    assert "base,a, chosen from its grid on dev data, has a test BLEU" in table.findings[0]
    assert "behind base,b" in table.findings[0]
    assert "best" not in {row.standing for row in table.rows}


def test_a_leader_whose_other_seeds_diverged_says_so_first(tmp_path):
    rows = {"base": [(1, 10), (1, 11), (1, 10)], "new": [(1, 30), "diverged", "diverged"]}
    first, second = written_table(make(tmp_path, rows)).findings
    assert first.startswith("Seeds diverged in new (2 of 3). Only the remaining seeds are scored")
    assert second.startswith("new has the best test BLEU, 30.0")


def test_another_baseline_and_a_sweep_with_nothing_finished(tmp_path):
    folder = make(tmp_path / "a", {"base": [(1, 10)], "new": [(1, 14)]})
    assert write_report(folder, baseline="new")["rows"][0]["versus_baseline"]["difference"] == -4
    with pytest.raises(InputError, match="not a row"):
        write_report(folder, baseline="other")
    unfinished = written_table(make(tmp_path / "b", {"base": [None]}))
    assert "0, 1 pending" in formats.terminal(unfinished)


def test_names_stay_text_in_every_format(tmp_path):
    report = written_table(make(tmp_path, {"base": [(1, 10)]}))
    report = replace(report, rows=[replace(report.rows[0], name="=a_b|<i>$5&_c")])
    assert r"| =a_b\|\<i>\$5\&\_c " in formats.markdown(report)
    assert r"=a\_b\textbar{}$<$i$>$\$5\&\_c &" in formats.latex(report)
    assert as_csv(report).splitlines()[1].startswith("'=a_b")


def test_a_row_without_a_grid_point_meets_the_baseline_without_one(tmp_path):
    folder = make(tmp_path, {"base,a": [(1, 5)], "base": [(1, 10)], "new": [(1, 14)]})
    assert write_report(folder)["rows"][2]["versus_baseline"]["row"] == "base"


def test_rows_scored_on_different_test_sets_are_not_compared(tmp_path):
    folder = make(tmp_path, {"base": [(1, 10)], "new": [(1, 14)]})
    result = files.read_json(tmp_path / "new/seed-1/result.json")
    result["test"]["data"]["sha256"] = ["1"]
    files.write_json(tmp_path / "new/seed-1/result.json", result)
    report = written_table(folder)
    assert report.rows[1].versus_baseline is None
    assert "the rows also differ in data.test" in formats.markdown(report)


def test_departures_from_the_paper_stand_beside_the_table(tmp_path):
    folder = SweepFolder(tmp_path)
    plan, _ = make_plan("luong:multi30k", {}, None, "*", {"model.attention.radius": [3, 10]})
    folder.write_plan(plan)
    text = formats.markdown(written_table(folder))
    assert "radius 3 or 10 (10), scale_centre True (False), scale True (False), " in text
    assert "learn_scale True (False), optimizer adam (sgd)" in text
    assert "dropout 0.2" not in text


def test_rows_whose_bleu_was_counted_differently_are_compared_nowhere(tmp_path):
    folder = make(tmp_path, {"base": [(1, 10)], "new": [(1, 14)]})
    result = files.read_json(tmp_path / "new/seed-1/result.json")
    result["test"]["signature"] = "tok:char"
    files.write_json(tmp_path / "new/seed-1/result.json", result)
    table = written_table(folder)
    assert table.rows[1].versus_baseline is None and not table.pairs


def test_the_json_has_a_tasks_keys_only_for_that_task_and_can_be_read_back(tmp_path):
    table = written_table(make(tmp_path, {"base": [(1, 10), (2, 11)], "new": ["diverged"]}))
    stored = files.read_json(tmp_path / "report.json")
    assert Table.from_json(stored) == table == jaxmt.report(tmp_path).table
    assert not stored["rows"][0].keys() & {"score", "rule", "agreement", "late_gain", "chrf++"}


@pytest.fixture
def notes(tmp_path):
    """Gives the notes of a table whose rows have these settings and precisions."""
    table = written_table(make(tmp_path, {"base": [None]}))

    def of_rows(*rows):
        rows = [replace(table.rows[0], settings=x, products=[used]) for x, used in rows]
        return warning_notes(replace(table, rows=rows))

    return of_rows


def test_precisions_that_are_mixed_or_not_what_was_asked_for_are_noted(notes):
    assert "float32 and tf32" in notes(({}, "tf32"), ({}, "float32"))[0]
    assert notes(({}, "tf32"), ({}, "tf32")) == []
    assert notes(*(({"train.precision": x}, x) for x in ("tf32", "bfloat16"))) == []
    assert notes(({}, "float32"), ({"train.precision": "bfloat16"}, "float32")) == [
        "With train.precision=bfloat16, the matrix multiplications were in float32."
    ]


def test_rows_that_count_other_tokens_are_noted(notes):
    (note,) = notes(*(({"data.split_hyphens": x}, "float32") for x in (False, True)))
    assert "data.split_hyphens" in note and "cannot be compared" in note
