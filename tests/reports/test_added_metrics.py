"""Metrics that are added to a finished sweep, and the statistics that a run stores for a report."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF, TER

import jaxmt
from jaxmt.metrics import learned, sentence_bleu
from jaxmt.reports import formats, paper
from jaxmt.reports.added_metrics import add_metrics
from jaxmt.reports.checked_rows import read_sweep
from jaxmt.reports.results_file import read_results_file, write_results
from jaxmt.reports.sentences import Breakdown
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.plan import make_plan
from tests.helpers import read_json, write_pair

SOURCES = [f"Satz {line}, bitte." for line in range(30)]
REFERENCES = [
    [f"This is sentence {line}, if you please." for line in range(30)],
    [f"Here is line {line}, please." for line in range(30)],
]
PLUGIN = """
from pathlib import Path
def excess(hypotheses, references, sources):
    with open(Path(__file__).with_name("calls"), "a") as calls:
        calls.write("x")
    return [len(output) - len(source) for output, source in zip(hypotheses, sources)]
"""


def outputs(row, seed):
    random = np.random.default_rng([seed, *row.encode()])
    return [" ".join(x for x in line.split() if random.random() < 0.8) for line in REFERENCES[0]]


def make(path, seeds=(1, 2)):
    """Write a sweep of made-up translations, as runs with Moses and two references store them."""
    folder = SweepFolder(path)
    plan, _ = make_plan("luong", {"model.attention.scale": False}, seeds, "global-[dg]*", {})
    folder.write_plan(plan)
    data = {"name": "made up", "synthetic": True, "lines": 30, "sha256": ["0", "1", "2"]}
    for row, seed in ((row, seed) for row in plan.rows for seed in seeds):
        run, lines = folder.run(row, seed), outputs(row.name, seed)
        tokenised = [
            [x.replace(",", " ,") for x in text] for text in (SOURCES, REFERENCES[0], lines)
        ]
        sentences = dict(zip(("sources", "references", "hypotheses"), tokenised, strict=True))
        sentences["bleu_counts"] = sentence_bleu.bleu_counts(lines, REFERENCES, "13a")
        sentences["example"] = {"line": 1, "log_probs": []}
        sentences["as_scored"] = {"sources": SOURCES, "references": REFERENCES}
        run.write_hypotheses("test", lines)
        files.write_json(run.path / "eval/test.json", sentences)
        manifest = {"format_version": 1, "devices": "CPU", "data": {"train": data}}
        files.write_json(run.path / "manifest.json", manifest)
        bleu = BLEU().corpus_score(lines, REFERENCES).score
        test = {"data": data, "bleu": bleu, "signature": "tok:13a", "bleu_tokenize": "13a"}
        files.write_json(run.path / "result.json", {"status": "done", "dev": {}, "test": test})
    return path


@pytest.fixture
def sweep(tmp_path):
    return make(tmp_path / "sweep")


@pytest.fixture
def plugin(tmp_path):
    (path := tmp_path / "mine.py").write_text(PLUGIN)
    return path


def with_metrics(path, *names, plugin=None, required=True):
    results = read_results_file(path) if path.is_file() else read_sweep(SweepFolder(path))
    return add_metrics(results, names, plugin, None, required)


def added(results):
    return {(x.name, y.number): y.result.test.added for x in results.rows for y in x.finished}


def calls(plugin):
    """Return how often the plugin has been called since this was last asked."""
    path = plugin.with_name("calls")
    count = len(path.read_text()) if path.exists() else 0
    path.unlink(missing_ok=True)
    return count


def test_added_metrics_see_the_text_that_bleu_saw(sweep, plugin):
    before = read_json(sweep / "global-dot/seed-1/result.json")
    found = added(with_metrics(sweep, "chrf++", "plugin:excess", "bleu", plugin=plugin))
    assert len(found) == 4
    for trial, scores in found.items():
        lines = outputs(*trial)
        assert list(scores) == ["chrf++", "excess", "bleu"]
        assert scores["chrf++"].value == CHRF(word_order=2).corpus_score(lines, REFERENCES).score
        gap = (len("".join(lines)) - len("".join(SOURCES))) / 30
        assert scores["excess"].value == pytest.approx(gap)
    assert read_json(sweep / "global-dot/seed-1/result.json") == before


def test_resampled_scores_are_those_of_the_resampled_text(sweep):
    row = with_metrics(sweep, "chrf").rows[0]
    breakdown = Breakdown.read(row.finished, "test", "")
    resampled = breakdown.resampled_scores("chrf")
    assert resampled.shape == (sentence_bleu.RESAMPLES, 2)
    drawn = np.random.default_rng(0).integers(30, size=30)
    for column, seed in enumerate((1, 2)):
        ours, *gold = ([text[n] for n in drawn] for text in (outputs(row.name, seed), *REFERENCES))
        assert resampled[0, column] == pytest.approx(CHRF().corpus_score(ours, gold).score)
    assert breakdown.resampled_scores("ter") is None


def test_scores_are_renewed_for_new_seeds_outputs_and_code_and_for_nothing_else(sweep, plugin):
    def score():
        return added(with_metrics(sweep, "plugin:excess", plugin=plugin)), calls(plugin)

    first, count = score()
    assert count == 4
    assert score() == (first, 0)
    make(sweep, (1, 2, 3))
    assert score()[1] == 2
    (sweep / "global-dot/seed-1/eval/test.txt").write_text("\n".join(SOURCES) + "\n")
    found, count = score()
    assert (found["global-dot", 1]["excess"].value, count) == (0, 1)
    plugin.write_text(PLUGIN.replace("len(output) -", "1 + len(output) -"))
    found, count = score()
    assert (found["global-dot", 1]["excess"].value, count) == (1, 6)
    for path in (sweep / "added_scores").iterdir():
        path.write_text('{"plugin')
    assert score() == (found, 6)


def test_without_the_plugin_stored_scores_serve_all_trials_or_none(sweep, plugin, caplog):
    first = added(with_metrics(sweep, "plugin:excess", plugin=plugin))
    assert added(with_metrics(sweep, "plugin:excess")) == first
    make(sweep, (1, 2, 3))
    with pytest.raises(InputError, match="--plugin=FILE"):
        with_metrics(sweep, "plugin:excess")
    found = added(with_metrics(sweep, "plugin:excess", "ter", required=False))
    assert all(list(scores) == ["ter"] for scores in found.values())
    assert "leaves out the metric plugin:excess" in caplog.text


def test_scores_of_two_versions_are_never_mixed(sweep, plugin, tmp_path):
    with_metrics(make(sweep, (1, 2, 3)), "plugin:excess", plugin=plugin)
    plugin.write_text(PLUGIN.replace("len(output) -", "1 + len(output) -"))
    with_metrics(make(sweep, (1, 2)), "plugin:excess", plugin=plugin)
    with pytest.raises(InputError, match="different versions of plugin:excess"):
        with_metrics(make(sweep, (1, 2, 3)), "plugin:excess")


def test_a_file_of_results_carries_added_scores_and_their_statistics(sweep, plugin, tmp_path):
    results = with_metrics(sweep, "plugin:excess", "chrf", plugin=plugin)
    write_results(results, path := tmp_path / "results.json")
    assert "sentence 1" not in path.read_text()
    again = with_metrics(path, "chrf", "plugin:excess")
    assert added(again) == added(results)
    assert all(list(scores) == ["chrf", "excess"] for scores in added(again).values())
    ours, theirs = (Breakdown.read(x.rows[0].finished, "test", "") for x in (results, again))
    assert ours.resampled_scores("excess").tolist() == theirs.resampled_scores("excess").tolist()
    assert not any(added(with_metrics(path, "none")).values())
    with pytest.raises(InputError, match="a file of results holds no outputs"):
        with_metrics(path, "ter")


def test_outputs_or_references_that_are_lost_are_refused(sweep):
    folder = sweep / "global-dot/seed-1/eval"
    sentences = read_json(folder / "test.json")
    (folder / "test.json").write_text(json.dumps(sentences | {"as_scored": None}))
    with pytest.raises(InputError, match="has not stored its test references"):
        with_metrics(sweep, "chrf")
    (folder / "test.json").write_text(json.dumps(sentences))
    (folder / "test.txt").write_text("one line\n")
    with pytest.raises(InputError, match="have 1 lines instead of 30"):
        with_metrics(sweep, "chrf")
    (folder / "test.txt").unlink()
    with pytest.raises(InputError, match="test outputs are missing"):
        with_metrics(sweep, "chrf")


@pytest.mark.slow
def test_a_real_run_with_moses_and_two_references(tiny, tmp_path, plugin):
    sources = [f"{line} dogs, cats." for line in ("the", "big", "red", "see the", "eat")]
    first, second = [x.upper() for x in sources], [x.upper().replace(",", "") for x in sources]
    test = write_pair(tmp_path / "test", sources, first)
    (tmp_path / "test.de.2").write_text("\n".join(second) + "\n")
    plugin.write_text(f"{PLUGIN}def get_config(): return {{}}\ndef sweep(add): add('row', {{}})\n")
    settings = {"data.test": test, "data.tokenize": "moses", "decode.bleu_tokenize": "13a"}
    settings |= {"decode.metric": "plugin:excess", "train.best_metric": "score", "train.epochs": 3}
    jaxmt.sweep(plugin, sweep := tmp_path / "real", tiny | settings)

    def chrf_and_breakdown():
        (seed,) = with_metrics(sweep, "chrf").rows[0].finished
        assert seed.result.test.added["chrf"].value == seed.result.test.chrf > 0
        assert seed.result.test.added["chrf"].signature.startswith("nrefs:2")
        return Breakdown.read([seed], "test", "")

    stored = read_json(path := sweep / "row/seed-1/eval/test.json")
    gaps = [len(x) - len(y) for x, y in zip(stored["hypotheses"], stored["sources"], strict=True)]
    drawn = np.random.default_rng(0).integers(5, size=5)
    resampled = chrf_and_breakdown().resampled_scores("score")
    assert resampled[0, 0] == pytest.approx(np.array(gaps)[drawn].mean())

    # A run of an earlier release has neither of these, so its references are read again.
    del stored["as_scored"], stored["statistics"]
    path.write_text(json.dumps(stored))
    shutil.rmtree(sweep / "added_scores")
    assert chrf_and_breakdown().resampled_scores("score") is None
    (tmp_path / "test.de.2").write_text("\n".join(first) + "\n")
    chrf_and_breakdown()
    with pytest.raises(InputError, match="the data has changed"):
        with_metrics(sweep, "ter")


def test_the_findings_are_about_the_first_metric_for_outside_systems_too(
    sweep, plugin, tmp_path, printed
):
    (copy := tmp_path / "copy.txt").write_text("\n".join(SOURCES) + "\n")
    plugin.write_text(f"{PLUGIN}excess.lower_is_better = True\n")
    options = f"--system=copy:{copy}", "--metric=plugin:excess", "--metric=ter"
    assert "excess" in printed("sweep", "report", sweep, *options, f"--plugin={plugin}")
    assert calls(plugin) == 5

    # The sweep remembers all of it, and a later report needs neither the plugin nor JAX.
    check = "import sys, jaxmt; r = jaxmt.report(sys.argv[1]); assert 'jax' not in sys.modules"
    code = f"{check}; import json; print(json.dumps(r.data))"
    report = json.loads(subprocess.check_output([sys.executable, "-c", code, sweep]))
    assert report["compared"]["metric"] == "excess" and "sentences" in report["compared"]["over"]
    rows = {row["name"]: row for row in report["rows"]}
    assert rows["copy"]["added"]["excess"]["mean"] == 0
    assert (rows["copy"]["standing"], rows["global-dot"]["standing"]) == ("best", "worse")
    assert rows["copy"]["added"]["ter"]["mean"] == TER().corpus_score(SOURCES, REFERENCES).score

    assert "excess" not in printed("sweep", "report", sweep, "--metric=none")
    assert read_json(sweep / "report.json")["compared"]["metric"] == "bleu"


def test_lower_is_better_is_said_and_a_plugins_later_scores_are_not_ranked(sweep, plugin):
    plugin.write_text(
        "def both(outputs, references):\n"
        "    return {'lost': [-len(x) for x in outputs], 'kept': [len(x) for x in outputs]}\n"
        "both.lower_is_better = True\n"
    )
    table = jaxmt.report(sweep, metrics=["plugin:both"], plugin=plugin).table
    text = paper.paper_table(table, paper.changed_layout(None, [], ["lost", "kept"], bold=True))
    assert {column for _, column in text.bold} == {1}
    for shown in formats.terminal(table), formats.latex(table), formats.paper_latex(text):
        assert "lower is better" in " ".join(shown.split())


def test_a_system_that_cannot_get_a_remembered_metric_is_refused(sweep, plugin, tmp_path, refused):
    jaxmt.report(sweep, metrics=["plugin:excess"], plugin=plugin)
    SweepFolder(sweep).choose(metrics=["plugin:excess"])
    (copy := tmp_path / "copy.txt").write_text("\n".join(SOURCES) + "\n")
    assert "--plugin=FILE" in refused("sweep", "report", sweep, f"--system=copy:{copy}")
    assert not (sweep / "systems.json").exists()


def test_a_model_is_not_taken_for_another_with_the_same_file_name(sweep, tmp_path, monkeypatch):
    def mock_worker(kind, request):
        """Stand in for COMET's package, with the score that the model's file holds."""
        if request["job"] == "version":
            return "1"
        scores = [float(Path(request["model"]).read_text())] * 30
        return [{"scores": scores, "model": "", "settings": []} for _ in request["systems"]]

    for folder, score in ("a", "0.25"), ("b", "0.5"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model.ckpt").write_text(score)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(learned, "_run_worker", mock_worker)
    jaxmt.report(sweep, metrics=["comet:a/model.ckpt"]).store(stored := tmp_path / "stored.json")
    assert "a/model.ckpt" not in stored.read_text()
    with pytest.raises(InputError, match="scored by another model"):
        jaxmt.report(stored, metrics=["comet:b/model.ckpt"])
    monkeypatch.setattr(learned, "_run_worker", lambda kind, request: None)
    with pytest.raises(InputError, match="needs the package"):
        jaxmt.report(sweep, metrics=["comet:b/model.ckpt"])
    assert jaxmt.report(stored).table.rows[0].added["comet"].mean == 25


def test_a_system_that_was_not_tested_against_the_leader_has_no_verdict(tmp_path):
    systems = {"middling": tmp_path / "middling.txt", "copy": tmp_path / "copy.txt"}
    systems["middling"].write_text("".join(f"{x[:22]}\n" for x in outputs("middling", 1)))
    systems["copy"].write_text("\n".join(SOURCES) + "\n")
    table = jaxmt.report(make(tmp_path / "one", [1]), systems=systems, metrics=["chrf"]).table
    assert not table.leaders[0].outside
    assert [row.standing for row in table.rows] == [None, None, None, "worse"]
