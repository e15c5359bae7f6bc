"""Pairs, factors, findings and joining, on stored tables and on rows with made-up scores."""

import gzip
import re
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.metrics.sentence_bleu import bleu_of
from jaxmt.metrics.significance import Verdict
from jaxmt.reports import findings, formats
from jaxmt.reports.table import Standing
from jaxmt.runtime import files
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.plan import make_plan
from tests.helpers import read_json

# The chance that an n-gram is right: the score matters, and the window does not.
QUALITY = {"attention": 0.2, "location": 0.32, "dot": 0.32, "general": 0.36}
FROZEN = Path(__file__).parent / "frozen"
TUNED, TRANSFORMER = (FROZEN / f"{x}.results.json.gz" for x in ("luong_tuned", "transformer"))
SOURCES = [f"secret {'word ' * (line % 20)}" for line in range(300)]


def make(path, seeds=(1, 2, 3), only="*", overrides=None, grid=None):
    folder = SweepFolder(path)
    unscaled = {} if "model.attention.scale" in (grid or {}) else {"model.attention.scale": False}
    overrides = unscaled | (overrides or {})
    plan, _ = make_plan("luong", overrides, seeds, only, grid or {})
    folder.write_plan(plan)
    for row in plan.rows:
        for seed in seeds:
            rng = np.random.default_rng([seed, *row.name.encode()])
            matched = rng.binomial(20, QUALITY[row.group.rpartition("-")[2]], (len(SOURCES), 4))
            counts = np.hstack([np.full((len(SOURCES), 2), 20), matched, 0 * matched + 20])
            bleu, run = bleu_of(counts.sum(axis=0)), folder.run(row, seed)
            data = {"name": "made up", "synthetic": True, "lines": len(SOURCES), "sha256": ["0"]}
            scores = {"data": data, "bleu": bleu, "chrf": bleu + 20, "signature": "tok:none"}
            scores |= {"perplexity": 100 / bleu, "word_perplexity": 300 / bleu}
            dev = scores | {"word_perplexity": 5 + abs(seed - 2)}
            texts = dict.fromkeys(("sources", "references", "hypotheses"), SOURCES)
            example = {"line": 1, "log_probs": [], "attention": None, "centres": None}
            files.write_json(
                run.path / "eval/test.json",
                texts | {"bleu_counts": counts.tolist(), "example": example},
            )
            manifest = {"format_version": 1, "devices": "CPU", "data": {"train": data}}
            files.write_json(run.path / "manifest.json", manifest)
            decode = {"beam_size": 5}
            result = {"status": "done", "dev": dev, "test": scores, "decode": decode}
            files.write_json(run.path / "result.json", result)
    return path


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return make(tmp_path_factory.mktemp("table"))


@pytest.fixture(scope="module")
def report(table):
    return jaxmt.report(table)


@pytest.fixture(scope="module")
def stored():
    """Gives tables of real runs, by name."""
    places = {"tuned": TUNED, "transformer": TRANSFORMER, "joined": [TUNED, TRANSFORMER]}
    return {name: jaxmt.report(place).table for name, place in places.items()}


def figures(estimate):
    return pytest.approx([estimate.difference, estimate.low, estimate.high, estimate.p_adjusted])


@pytest.mark.parametrize("name", ["tuned", "transformer", "joined"])
def test_each_effect_has_one_interval_which_agrees_with_its_verdict(stored, name):
    table = stored[name]
    for x in *table.pairs, *table.factors, *table.pivots:
        assert (x.verdict is Verdict.DIFFER) == (x.low * x.high > 0) == (x.p_adjusted < 0.05)
        assert x.verdict is not Verdict.NO_EFFECT or max(-x.low, x.high) < 0.8
    repeats = [(x.versus_baseline, x.name, x.versus_baseline.row) for x in table.rows[1:]]
    repeats += [(x, x.sides[0][0], x.sides[1][0]) for x in table.factors if not x.crossed_with]
    for x, first, second in repeats:
        assert [x.difference, x.low, x.high, x.p_adjusted] == figures(table.pair(first, second))
    decided = [pair for pair in table.pairs if pair.verdict is Verdict.DIFFER]
    beaten = {pair.rows[pair.difference > 0] for pair in decided}
    assert {row.name for row in table.rows if row.standing is Standing.WORSE} == beaten


def test_a_row_nine_bleu_behind_is_worse(stored):
    table = stored["transformer"]
    standings = {row.name: row.standing for row in table.rows}
    assert standings["no-positions"] is Standing.WORSE and Standing.BEST not in standings.values()
    assert "buckets is 9.2 BLEU ahead of none" in table.findings[0]
    assert not any("No effect" in line for line in table.findings)


def test_the_first_two_findings_say_which_row_won_by_how_much_and_if_that_is_real(stored):
    attention, leader, score, *_ = lines = stored["tuned"].findings
    assert attention.startswith("The leading row is 13.6 BLEU ahead of the baseline, no-attention")
    assert attention.endswith("That is significant.")
    assert leader.startswith("There is no clear winner: global-general, local_m-general and local")
    assert "less than 0.1 BLEU ahead of global-general" in leader and "seeds per row" in leader
    assert score.startswith("Attention score: general is 3.5 BLEU ahead of location")
    for each in lines, stored["transformer"].findings:
        assert sum(len(textwrap.wrap(line, 100)) for line in each) <= 12


def test_a_setting_that_is_on_or_off_is_put_in_words(stored):
    text = " ".join(stored["transformer"].findings)
    assert "pre norm (using it is 0.2 BLEU ahead of not using it" in text and "True" not in text


@pytest.mark.parametrize("name", ["tuned", "joined"])
def test_the_scaled_dot_score_is_not_ranked_against_other_scores(stored, name):
    table = stored[name]
    (about_dot,) = (line for line in table.findings if "dot" in line)
    assert about_dot.startswith("This table cannot rank global-dot, local_m-dot and local_p-dot")
    assert "model.attention.scale=True handicaps" in about_dot and "BLEU" not in about_dot
    assert sum(notice.kind == "handicap" for notice in table.warnings) == 1
    assert not any("dot" in factor.levels for factor in table.factors)
    assert {row.standing for row in table.rows if row.handicap} == {Standing.NOT_RANKED}
    assert not table.pair("global-dot", "local_p-general")
    assert not re.search("general is [^.]*[.]?[^.]* ahead of [^ ]*dot", formats.markdown(table))
    pairs = findings.describe_pairs(table, ["global-dot", "global-general", "no-attention"])
    assert len(pairs) == 6 and "12.2 BLEU ahead" in pairs["global-dot", "no-attention"]
    assert {frozenset(names) for names, text in pairs.items() if "cannot be ranked" in text} == {
        frozenset(["global-dot", "global-general"])
    }


FIXED = {"model.attention.learn_scale": False}
SCALED = FIXED | {"model.attention.scale": True}


def test_a_row_far_behind_only_an_unfair_rival_is_not_worse(tmp_path):
    by_row = {"location": (20, 20.5, 21), "dot": (5, 5.5, 6), "general": (35, 35.5, 36)}
    report = scored(tmp_path, by_row, overrides=SCALED)
    assert [row["standing"] for row in report["rows"]] == ["worse", "not ranked", "may be best"]
    assert "15.0 BLEU ahead of global-location" in report["findings"][0]
    assert report["findings"][0].endswith("it alone may be best.")


def test_two_rows_that_cannot_be_compared_fairly_have_no_leader(tmp_path):
    report = jaxmt.report(make(tmp_path, only="global-[dg]*", overrides=SCALED))
    (finding,) = report.table.findings
    assert finding.startswith("This table cannot rank global-dot")
    assert not (report.table.pairs or report.table.factors or report.table.leaders)
    assert "cannot rank global-dot" in report.latex(bold=True).partition(r"\caption")[2]


def test_the_effect_of_scaling_itself_is_tested(tmp_path):
    grid = {"model.attention.scale": [False, True]}
    table = jaxmt.report(make(tmp_path, only="global-[dg]*", grid=grid, overrides=FIXED)).table
    unscaled, scaled = (row.name for row in table.rows if row.group == "global-dot")
    assert table.pair(unscaled, scaled).p_adjusted
    score, scale = table.factors
    assert len(scale.rows) == 4 and unscaled in score.rows and scaled not in score.rows


def test_a_finding_explains_why_an_average_decides_what_a_pair_cannot(tmp_path):
    make(tmp_path, only="*-[dg]*")
    for file in tmp_path.glob("*/seed-*/result.json"):
        bleu = 30 + 2.5 * ("general" in file.parts[-3]) + int(file.parts[-2][-1])
        result = read_json(file)
        files.write_json(file, result | {"test": result["test"] | {"bleu": bleu}})
    table = jaxmt.report(tmp_path).table
    assert table.pair("global-general", "global-dot").verdict is Verdict.UNDECIDED
    assert table.findings[0].endswith(findings.WHY_POOLING_DECIDES)


def test_an_unscaled_dot_score_has_no_handicap(tmp_path):
    table = jaxmt.report(make(tmp_path, [1])).table
    assert not any(row.handicap for row in table.rows)


def test_a_dot_score_that_learns_its_scale_is_ranked(tmp_path):
    by_row = {"location": (20, 20.5, 21), "dot": (5, 5.5, 6), "general": (35, 35.5, 36)}
    report = scored(tmp_path, by_row, overrides=SCALED | {"model.attention.learn_scale": True})
    assert [row["standing"] for row in report["rows"]] == ["worse", "worse", "best"]


def test_a_finding_names_the_levels_that_it_compares(stored):
    (window,) = (x for x in stored["joined"].factors if x.key == "model.attention.window")
    assert window.levels == ["local_m", "local_p"]
    assert f"attention window ({window.best} is" in " ".join(stored["joined"].findings)
    assert "attention window (global, local_m and local_p" in " ".join(stored["tuned"].findings)


def test_an_exact_tie_is_called_one(tmp_path):
    make(tmp_path, (1, 2), "global-[dg]*")
    for run in "general/seed-1", "general/seed-2", "dot/seed-2":
        for name in "result.json", "eval/test.json":
            shutil.copy(tmp_path / "global-dot/seed-1" / name, tmp_path / f"global-{run}" / name)
    table = jaxmt.report(tmp_path).table
    assert "is level with global-" in table.findings[0] and "no clear winner" in table.findings[0]
    assert table.pairs[0].verdict is Verdict.NO_EFFECT


def test_every_pair_is_tested_and_the_rows_near_the_best_are_marked(report):
    rows, pairs = {x["name"]: x for x in report.data["rows"]}, report.data["pairs"]
    assert len({frozenset(x["rows"]) for x in pairs}) == len(pairs) == 28
    for pair in pairs:
        ours, theirs = (rows[name]["bleu"]["mean"] for name in pair["rows"])
        assert pair["difference"] == pytest.approx(ours - theirs)
        if len({QUALITY[name.rpartition("-")[2]] for name in pair["rows"]}) == 1:
            assert pair["p_adjusted"] >= 0.05
        else:
            assert pair["p_adjusted"] < 0.05 and pair["seeds_needed"] is None
    near = {name: x["standing"] for name, x in rows.items() if x["standing"] != "worse"}
    assert all(name.endswith("general") for name in near)
    assert list(near.values()) == ["may be best"] * 3
    assert report.data["compared"]["over"] == ["seeds", "sentences"]
    # These are the pairs of rows, of windows and of scores, and the pairs of windows by score.
    assert report.data["compared"]["comparisons"] == 28 + 3 + 1 + 3


def test_factors_come_from_the_largest_crossed_block(report):
    window, score = report.data["factors"]
    block = [f"{x}-{y}" for x in ("global", "local_m", "local_p") for y in ("dot", "general")]
    assert window["rows"] == score["rows"] == block
    assert (window["key"], window["levels"]) == (
        "model.attention.window",
        ["global", "local_m", "local_p"],
    )
    assert window["share"] < 0.02 and score["share"] > 0.95
    assert score["p_adjusted"] < 0.001 and window["p_adjusted"] > 0.05
    means = [x["bleu"]["mean"] for x in report.data["rows"] if x["name"] in block]
    assert np.ravel(report.data["pivots"][0]["means"]) == pytest.approx(means)
    assert score["difference"] == pytest.approx(np.mean(means[1::2]) - np.mean(means[::2]))


def test_a_row_is_left_out_where_a_key_has_no_effect(tmp_path):
    found = jaxmt.report(make(tmp_path, grid={"model.attention.radius": [2, 5]})).data["factors"]
    assert [(x["key"].rpartition(".")[2], len(x["rows"])) for x in found] == [
        ("window", 8),
        ("score", 8),
        ("radius", 8),
    ]
    assert all(name.startswith("local") for name in found[2]["rows"])


def scored(path, by_row, overrides=None):
    """The report of global rows that have these BLEU scores, seed by seed."""
    make(path, only="global-*", overrides=overrides)
    for row, values in by_row.items():
        for seed, value in enumerate(values, 1):
            result = read_json(file := path / f"global-{row}/seed-{seed}/result.json")
            files.write_json(file, result | {"test": result["test"] | {"bleu": value}})
    return jaxmt.report(path).data


def test_a_row_that_beats_every_other_is_the_best(tmp_path):
    by_row = {"location": (20, 20.5, 21), "dot": (30, 30.5, 31), "general": (35, 35.5, 36)}
    report = scored(tmp_path, by_row)
    assert [row["standing"] for row in report["rows"]] == ["worse", "worse", "best"]
    assert "general is 15.0 BLEU ahead of location" in report["findings"][0]
    assert "35.5, and is 5.0 BLEU ahead of global-dot" in report["findings"][1]


def test_no_effect_takes_a_narrow_interval_for_every_two_levels(tmp_path):
    steady = {"location": (50, 50.1, 50.2), "dot": (50.1, 50.2, 50.3)}
    report = scored(tmp_path / "a", steady | {"general": (50, 50.2, 50.2)})
    assert report["findings"][1].startswith("No effect: attention score (location, dot and general")
    report = scored(tmp_path / "b", steady | {"general": (45, 50.4, 55)})
    assert report["findings"][1].startswith("Undecided: attention score (location, dot and general")


def test_near_100_bleu_the_same_narrow_gaps_are_undecided(tmp_path):
    by_row = {"location": (97, 97.1, 97.2), "dot": (97.1, 97.2, 97.3), "general": (97, 97.2, 97.2)}
    assert scored(tmp_path, by_row)["factors"][0]["verdict"] == "undecided"


def test_a_noisy_row_behind_a_beaten_one_is_not_said_to_be_possibly_best(tmp_path):
    by_row = {"location": (1, 2, 70), "dot": (40, 40.5, 41), "general": (45, 45.5, 46)}
    report = scored(tmp_path, by_row)
    assert [row["standing"] for row in report["rows"]] == ["too noisy", "worse", "may be best"]
    assert any(x.startswith("The scores of global-location vary too") for x in report["findings"])
    (line,) = (x for x in jaxmt.report(tmp_path).latex(bold=True).splitlines() if "n & " in x)
    assert "dagger" not in line


def test_an_added_bleu_does_not_compare_rows_that_counted_it_differently(tmp_path):
    general = make(tmp_path / "general", only="*-general")
    changed(general, "result.json", lambda x: x["test"].update(signature="tok:char"))
    table = jaxmt.report([make(tmp_path / "dot", only="*-dot"), general], metrics=["bleu"]).table
    assert table.rows[0].added and len(table.pairs) == 6


def test_a_noisy_leader_does_not_hide_a_difference_between_other_rows(tmp_path):
    by_row = {"location": (9, 9.1, 9.2), "dot": (50, 51, 52), "general": (5, 60, 99)}
    report = scored(tmp_path, by_row)
    assert [row["standing"] for row in report["rows"]] == ["worse", "may be best", "may be best"]
    assert "dot is 41.9 BLEU ahead of location" in report["findings"][0]


def test_one_seed_names_no_winner(tmp_path):
    made = jaxmt.report(make(tmp_path, [1]))
    report = made.data
    assert {x["verdict"] for x in report["pairs"] + report["factors"]} == {"not tested"}
    assert {row["standing"] for row in report["rows"]} == {None}
    gain, leader, limit = report["findings"]
    assert gain.endswith("BLEU ahead of the baseline, no-attention. That is not tested.")
    assert leader.endswith("no winner is named.") and limit == findings.ONE_SEED
    assert "vs baseline" in (text := formats.markdown(made.table)) and "95% CI" not in text


def test_a_large_table_compares_each_row_with_the_leader_and_the_baseline(
    table, report, monkeypatch
):
    monkeypatch.setattr("jaxmt.reports.significance.MOST_ROWS", 2)
    large = jaxmt.report(table).table
    assert len(large.pairs) == 7 + 6 and all(pair in report.table.pairs for pair in large.pairs)
    assert large.rows == report.table.rows


def test_a_stored_file_reports_the_same_without_the_folder_or_its_text(table, report, tmp_path):
    copy = shutil.copytree(table, tmp_path / "copy")
    assert main(["sweep", "report", str(copy), f"--store={tmp_path}/small.json.gz"]) == 0
    shutil.rmtree(copy)
    stored = jaxmt.report(tmp_path / "small.json.gz")
    assert stored.data == report.data
    assert [x | {"sweep": ""} for x in stored.records()] == [
        x | {"sweep": ""} for x in report.records()
    ]
    assert b"secret" not in gzip.decompress((tmp_path / "small.json.gz").read_bytes())


@pytest.mark.pages
@pytest.mark.slow
def test_a_stored_file_has_a_page(report, tmp_path):
    report.store(tmp_path / "small.json")
    page = jaxmt.report(tmp_path / "small.json").write(output=tmp_path / "out") / "report.html"
    for part in 'id="findings"', 'id="pairs"', 'id="pivot-1"', "has no sentences":
        assert part in page.read_text()


def test_sweeps_and_files_join_into_the_whole_table(report, tmp_path):
    jaxmt.report(make(tmp_path / "a", only="local*")).store(tmp_path / "a.json")
    parts = [
        tmp_path / "a.json",
        make(tmp_path / "b", [1, 3]),
        make(tmp_path / "c", [2, 3], "[ng]*"),
    ]
    assert jaxmt.report(parts).data == report.data


def test_joined_rows_with_other_settings_stay_apart(table, tmp_path):
    other = make(tmp_path / "wide", only="global-[dg]*", overrides={"model.hidden_size": 99})
    joined = jaxmt.report([table, other]).data
    assert [x["name"] for x in joined["rows"][-2:]] == ["wide/global-dot", "wide/global-general"]
    assert joined["uncontrolled_settings"] == ["model.hidden_size"]
    assert len(joined["factors"][2]["rows"]) == 4


def changed(folder, name, change):
    for path in folder.glob(f"*/seed-*/{name}"):
        change(content := read_json(path))
        files.write_json(path, content)
    return folder


def test_other_training_data_is_not_taken_for_an_effect_of_the_score(tmp_path):
    general = make(tmp_path / "general", only="*-general")
    changed(general, "manifest.json", lambda x: x["data"]["train"].update(sha256=["1"]))
    found = jaxmt.report([make(tmp_path / "dot", only="*-dot"), general]).data["findings"]
    assert found[0].startswith("The rows also differ in data.train")
    assert any(line.startswith("Attention score and train, averaged") for line in found)


def test_rows_with_other_test_sets_have_no_common_best(tmp_path):
    general = make(tmp_path / "general", only="*-general")
    changed(general, "result.json", lambda x: x["test"]["data"].update(sha256=["1"]))
    report = jaxmt.report([make(tmp_path / "dot", only="*-dot"), general])
    assert len(report.data["pairs"]) == 6
    assert sum(x.startswith("Of the 3 rows that were") for x in report.data["findings"]) == 2
    assert "cannot be compared" in report.table.warnings[-1].message


def test_files_that_are_not_results_are_refused_and_never_replaced(table, tmp_path, refused):
    jaxmt.report(table).write()
    (tmp_path / "cut.json.gz").write_bytes(gzip.compress(b'{"jaxmt_results": 1}')[:20])
    (tmp_path / "empty.json").write_text('{"jaxmt_results": 1}')
    assert "is not a file of results" in refused("sweep", "report", table / "report.json")
    for name in "cut.json.gz", "empty.json":
        assert "is damaged" in refused("sweep", "report", tmp_path / name)
    jaxmt.report(table).store(edited := tmp_path / "edited.json")
    edited.write_text(edited.read_text().replace('"general"', '"General"'))
    assert "model.attention.score must be one of" in refused("sweep", "report", edited)
    assert "exists" in refused("sweep", "report", table, f"--store={tmp_path}/empty.json")
    other = make(tmp_path / "other", [1], "no*")
    assert "another sweep" in refused("sweep", "report", table, f"--output={other}")


@pytest.mark.slow
def test_exporting_a_row_takes_its_best_seed_on_dev_data(table, trained, tmp_path):
    folder = shutil.copytree(table, tmp_path / "copy")
    for seed in 1, 2, 3:
        run = folder / f"global-dot/seed-{seed}"
        result = (run / "result.json").read_bytes()
        shutil.copytree(trained, run, dirs_exist_ok=True)
        (run / "result.json").write_bytes(result)
        files.write_json(run / "manifest.json", read_json(run / "manifest.json") | {"was": seed})
    jaxmt.export(folder / "global-dot", tmp_path / "best")
    assert read_json(tmp_path / "best/manifest.json")["was"] == 2
