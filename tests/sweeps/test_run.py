"""Real sweeps, with worker processes."""

import json
import shutil
import statistics
from pathlib import Path

import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.metrics.translation import bleu
from tests.helpers import read_json, write_pair

CONFIG = """
def get_config(): return {"train.learning_rate": 0.01}
def sweep(add):
    add("explodes", {"train.learning_rate": 1e30})
    add("plain", {"model.attention.window": "none"})
    add("attends", {})
"""


@pytest.fixture(scope="module")
def swept(tiny, tmp_path_factory):
    """The arguments of a finished sweep: every row with seed 1, then one row with seed 2 too."""
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "rows.py").write_text(CONFIG)
    settings = tiny | {"train.steps": 100, "train.checkpoint_every": 100, "sweep.baseline": "plain"}
    del settings["train.learning_rate"]
    arguments = folder / "rows.py", folder / "work", settings
    jaxmt.sweep(*arguments)
    jaxmt.sweep(*arguments, seeds=[1, 2], only="att*")
    return arguments


@pytest.mark.slow
def test_a_diverged_trial_is_counted_and_the_rest_are_reported(swept, tiny):
    folder = swept[1]
    explodes, plain, attends = read_json(folder / "report.json")["rows"]
    assert (explodes["seeds"], explodes["failed"], explodes["bleu"]["mean"]) == ([], [1], None)
    assert (plain["seeds"], plain["bleu_replaced"]["mean"]) == ([1], None)
    references = Path(tiny["data.test"] + ".de").read_text().splitlines()
    scores = [
        bleu(path.read_text().splitlines(), [references], "none")[0]
        for path in sorted(folder.glob("attends/seed-*/eval/test.txt"))
    ]
    assert attends["bleu"]["mean"] == pytest.approx(statistics.mean(scores))
    assert attends["perplexity"]["std"] > 0
    assert "seed 1 diverged" in (folder / "report.md").read_text("utf-8")


@pytest.mark.slow
def test_finished_trials_are_skipped_and_other_settings_refused(swept):
    config, folder, settings = swept

    def written():
        return {path: path.stat().st_mtime_ns for path in folder.glob("*/seed-*/*.*[nlt]")}

    before, report = written(), read_json(folder / "report.json")
    assert jaxmt.sweep(*swept) == report
    with pytest.raises(jaxmt.InputError, match="model.dropout was"):
        jaxmt.sweep(config, folder, settings | {"model.dropout": 0.3}, seeds=[5])
    assert written() == before != {}


@pytest.mark.slow
def test_a_crashed_trial_is_recorded_with_its_reason(swept, tmp_path, capsys):
    folder = shutil.copytree(swept[1], tmp_path / "copy")
    (folder / "plain/seed-1/result.json").unlink()
    (folder / "plain/seed-1/tokenizers/source.json").write_text("{")
    assert jaxmt.sweep(swept[0], folder, swept[2])["rows"][1]["failed"] == [1]
    assert main(["sweep", "status", str(folder), "--json"]) == 0
    trials = json.loads(capsys.readouterr().out)["trials"]
    assert [trial["status"] for trial in trials] == ["diverged", "failed", "done", "done"]
    assert "source.json is damaged" in trials[1]["reason"]


@pytest.mark.slow
def test_finished_runs_are_scored_again_on_another_test_set(swept, tmp_path, capsys):
    folder = shutil.copytree(swept[1], tmp_path / "copy")
    shutil.rmtree(folder / "attends/seed-2")
    result = folder / "plain/seed-1/result.json"  # as if its best checkpoint were lost
    result.write_text(json.dumps(read_json(result) | {"best_step": 50}))
    other = write_pair(tmp_path / "other", ["cats drink milk"], ["CATS DRINK MILK"])
    assert main(["sweep", "evaluate", str(folder), f"--test={other}", "--beam=2", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report == read_json(folder / "report-test=other,beam_size=2" / "report.json")
    assert [row["best_was_damaged"] for row in report["rows"]] == [[], [1], []]
    attends = report["rows"][2]
    assert (attends["test_set"], attends["decode"]["beam_size"]) == ("other", 2)
    expected = jaxmt.load(folder / "attends/seed-1").score(["cats drink milk"], ["CATS DRINK MILK"])
    assert attends["perplexity"]["mean"] == pytest.approx(expected.perplexity)
    for name in "report.json", "attends/seed-1/result.json":
        assert read_json(folder / name) == read_json(swept[1] / name)
    assert main(["sweep", "evaluate", str(folder), "--config.model.dropout=0"]) == 2
    write_pair(tmp_path / "other", ["dogs drink cats milk"], ["DOGS DRINK CATS MILK"])
    assert main(["sweep", "evaluate", str(folder), f"--test={other}", "--beam=2"]) == 2
    assert "other test data" in capsys.readouterr().err


@pytest.mark.slow
def test_replacement_is_refused_without_attention(swept):
    with pytest.raises(jaxmt.InputError, match="this model has none"):
        jaxmt.load(swept[1] / "plain/seed-1").translate(["cats"], replace_unk=True)


@pytest.mark.parametrize("name", ["a/b", "report.html", "Report.figures", "slurm", "sweep.json"])
def test_a_row_needs_a_folder_of_its_own(name, tmp_path):
    config = f"def get_config(): return {{}}\ndef sweep(add): add({name!r}, {{}})"
    (tmp_path / "rows.py").write_text(config)
    with pytest.raises(jaxmt.InputError, match=f"the row name '{name}'"):
        jaxmt.sweep(tmp_path / "rows.py", tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()
