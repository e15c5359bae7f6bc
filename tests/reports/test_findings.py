"""Pairs, factors, findings, joining and tables for papers, on Luong's rows with made-up scores."""

import csv
import gzip
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

import jaxmt
from jaxmt.cli.main import main
from jaxmt.metrics.sentence_bleu import bleu_of
from jaxmt.reports import findings
from jaxmt.reports.report import read_results
from jaxmt.runtime import files
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.plan import make_plan
from tests.helpers import read_json

# The chance that an n-gram is right: the score matters, and the window does not.
QUALITY = {"attention": 0.2, "location": 0.32, "dot": 0.32, "general": 0.36}
SOURCES = [f"secret {'word ' * (line % 20)}" for line in range(300)]


def make(path, seeds=(1, 2, 3), only="*", overrides=None, grid=None):
    folder = SweepFolder(path)
    plan, _ = make_plan("luong", overrides or {}, seeds, only, grid or {})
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


def test_an_exact_tie_is_called_one(tmp_path):
    make(tmp_path, (1,), "global-[dg]*")
    for name in "result.json", "eval/test.json":
        shutil.copy(*(tmp_path / f"global-{x}/seed-1" / name for x in ("dot", "general")))
    assert ", in a tie with global-" in " ".join(jaxmt.report(tmp_path).data["findings"])


@pytest.mark.pages
@pytest.mark.slow
def test_rows_with_one_result_at_every_seed_have_a_page(tmp_path):
    make(tmp_path, (1, 2), "global-[dg]*")
    for run in "general/seed-1", "general/seed-2", "dot/seed-2":
        for name in "result.json", "eval/test.json":
            shutil.copy(tmp_path / "global-dot/seed-1" / name, tmp_path / f"global-{run}" / name)
    page = jaxmt.report(tmp_path).write() / "report.html"
    assert "They score the same at every seed." in page.read_text()


def test_every_pair_is_tested_and_the_rows_near_the_best_are_marked(report):
    rows, pairs = {x["name"]: x for x in report.data["rows"]}, report.data["pairs"]
    assert len({frozenset(x["rows"]) for x in pairs}) == len(pairs) == 28
    for pair in pairs:
        ours, theirs = (rows[name]["bleu"]["mean"] for name in pair["rows"])
        assert pair["difference"] == pytest.approx(ours - theirs)
        assert pair["p"] <= pair["p_adjusted"]
        if len({QUALITY[name.rpartition("-")[2]] for name in pair["rows"]}) == 1:
            assert pair["p_adjusted"] >= 0.05
        else:
            assert pair["p_adjusted"] < 0.05 and pair["seeds_needed"] is None
    near = {name: x["standing"] for name, x in rows.items() if x["standing"] != "worse"}
    assert all(name.endswith("general") for name in near)
    assert sorted(near.values()) == ["best", "may be best", "may be best"]
    assert report.data["compared"]["over"] == ["seeds", "sentences"]


def test_factors_come_from_the_largest_crossed_block(report):
    window, score = report.data["factors"]
    block = [f"{x}-{y}" for x in ("global", "local_m", "local_p") for y in ("dot", "general")]
    assert window["rows"] == score["rows"] == block
    assert (window["key"], window["levels"]) == (
        "model.attention.window",
        ["global", "local_m", "local_p"],
    )
    assert window["share"] < 0.02 and score["share"] > 0.95 and score["p"] < 0.001 < window["p"]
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


def test_the_report_opens_with_its_findings(table, printed):
    text = printed("sweep", "report", table)
    window, score, best = read_json(table / "report.json")["findings"]
    assert window.startswith("No effect of the window was found (within ±0.")
    assert score.startswith("The score matters (+") and score.endswith("general against dot).")
    assert "cannot be told from" in best
    assert text.startswith(window) and (table / "report.md").read_text().startswith(window)
    assert "window × score" in text and "The score matters" in (table / "report.tex").read_text()


def scored(path, by_row):
    """The report of global rows that have these BLEU scores, seed by seed."""
    make(path, only="global-*")
    for row, values in by_row.items():
        for seed, value in enumerate(values, 1):
            result = read_json(file := path / f"global-{row}/seed-{seed}/result.json")
            files.write_json(file, result | {"test": result["test"] | {"bleu": value}})
    return jaxmt.report(path).data


def test_an_effect_that_only_the_pooled_variance_shows_says_so(tmp_path):
    report = scored(tmp_path, {"location": (20, 24, 28), "dot": (30,) * 3, "general": (30,) * 3})
    (factor,) = report["factors"]
    assert factor["p_adjusted"] < 0.05 < factor["p_unpooled_adjusted"]
    assert report["findings"][0].endswith("provided that its rows vary alike between seeds.")


def test_an_effect_that_only_the_correction_hides_is_undecided_and_not_absent(report):
    ends = {"low": 0.1, "high": 0.9, "low_unpooled": None, "high_unpooled": None}
    factor = replace(report.table.factors[1], **ends, p=0.03, p_adjusted=0.06)
    first = findings.state_findings(replace(report.table, factors=[factor]))[0]
    assert first.startswith("The effect of the score is undecided")
    assert first.endswith("+0.1 to +0.9 before any correction).")


def test_an_effect_is_bounded_by_the_wider_of_its_intervals(tmp_path):
    by_row = {"location": (29, 30, 31), "dot": (30.05,) * 3, "general": (30.1,) * 3}
    report = scored(tmp_path, by_row)
    (factor,) = report["factors"]
    assert factor["high_unpooled"] > factor["high"] + 0.5
    assert report["findings"][0].endswith(f"(within ±{factor['high_unpooled']:.1f} BLEU).")


def test_a_gap_that_no_seed_changes_does_not_ask_for_two_seeds(report):
    pair = replace(report.table.pairs[0], p=None, low=None, high=None)
    sentences = findings.describe_pairs(replace(report.table, pairs=[pair]), pair.rows)
    assert "does not vary between seeds" in sentences[tuple(pair.rows)]


def test_a_wide_interval_is_undecided_and_a_beaten_row_cannot_be_best(tmp_path):
    by_row = {"location": (9, 9.1, 9.2), "dot": (50, 51, 52), "general": (5, 60, 99)}
    report = scored(tmp_path, by_row)
    assert [row["standing"] for row in report["rows"]] == ["worse", "may be best", "best"]
    assert report["findings"][0].startswith("The effect of the score is undecided (+45.6 BLEU")
    assert report["findings"][1].endswith(
        "Over 100 seeds per row would be needed to settle this pair."
    )


def test_one_seed_cannot_rank_close_rows(tmp_path, printed):
    assert "cannot rank close rows" in printed("sweep", "report", make(tmp_path, [1]))
    report = read_json(tmp_path / "report.json")
    assert {x["p"] for x in report["pairs"] + report["factors"]} == {None}
    for suffix in "md", "tex":
        assert "cannot rank close rows" in (tmp_path / f"report.{suffix}").read_text()


def test_each_difference_in_the_csv_is_of_the_column_with_its_name(table, report):
    report.write()
    base, *others = csv.DictReader((table / "report.csv").read_text().splitlines())
    for name in "perplexity", "word_perplexity", "bleu":
        expected = float(others[0][f"{name}_mean"]) - float(base[f"{name}_mean"])
        assert float(others[0][f"{name}_difference"]) == pytest.approx(expected)


def test_a_stored_file_reports_the_same_without_the_folder_or_its_text(table, report, tmp_path):
    copy = shutil.copytree(table, tmp_path / "copy")
    assert main(["sweep", "report", str(copy), f"--store={tmp_path}/small.json.gz"]) == 0
    shutil.rmtree(copy)
    stored = jaxmt.report(tmp_path / "small.json.gz")
    assert stored.data == report.data and stored.records() == report.records()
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
    assert any(line.startswith("The choice of score and train matters") for line in found)


def test_rows_with_other_test_sets_have_no_common_best(tmp_path):
    general = make(tmp_path / "general", only="*-general")
    changed(general, "result.json", lambda x: x["test"]["data"].update(sha256=["1"]))
    report = jaxmt.report([make(tmp_path / "dot", only="*-dot"), general])
    assert len(report.data["pairs"]) == 6
    assert sum(x.startswith("Of the 3 rows that were") for x in report.data["findings"]) == 2
    text = report.latex(bold=True)
    assert "cannot be compared" in text and "bfseries" not in text and "dagger" not in text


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


def test_a_table_for_a_paper(table, report, tmp_path, printed, refused):
    folder = shutil.copytree(table, tmp_path / "copy")
    options = (
        "--row=*-general",
        "--row=no-attention:No α",
        "--columns=chrf,bleu:Test BLEU",
        "--bold",
    )
    printed("sweep", "report", folder, *options)
    text = (folder / "table.tex").read_text()
    assert text == report.latex(
        ["*-general", "no-attention:No α"], ["chrf", "bleu:Test BLEU"], bold=True
    )
    header, *lines = (x[:-3].split(" & ") for x in text.splitlines() if x.endswith(r"\\"))
    assert header == ["Row", "chrF", "Test BLEU"]
    assert [x[0] for x in lines][2:] == [r"local\_p-general", r"No {\ensuremath{\alpha}}"]
    best = next(x for x in report.data["rows"] if x["standing"] == "best")["bleu"]
    assert rf"{{\bfseries\boldmath {best['mean']:.1f} $\pm$ {best['std']:.1f}}}" in text
    assert sum("dagger" in x[2] for x in lines) == 2
    half = 4.3027 * best["std"] / 3**0.5
    assert f"{best['mean'] - half:.1f}, {best['mean'] + half:.1f}]" in report.latex(
        spread="interval"
    )

    printed("sweep", "rename", folder, "no-attention", "none")
    assert (folder / "table.tex").read_text() == text
    printed("sweep", "report", folder, "--no-bold")
    changed = (folder / "table.tex").read_text()
    assert "bfseries" not in changed and "Test BLEU" in changed and "alpha" in changed
    assert read_results([folder, table])[0].choices.layout is None
    assert "nearest are none" in refused("sweep", "report", folder, "--row=nome")
    assert "there are bleu" in refused("sweep", "report", folder, "--columns=blue")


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
