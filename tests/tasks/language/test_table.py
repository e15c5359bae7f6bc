"""`configs/lm.py`, and the report of a table of language models."""

import csv
import json

import pytest

import jaxmt
from jaxmt.config.config_files import load_experiment
from jaxmt.metrics import convergence
from jaxmt.tasks.costs import cost_for_vocabulary
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import task_of
from jaxmt.text.tokenizers.words import WordTokenizer
from tests.helpers import flags

ROWS = ["kneser-ney", "feed-forward", "rnn", "deep-rnn", "gru", "lstm", "nas", "lstm-tuned"]
ROWS += ["mogrifier", "transformer", "gpt2"]
MILLIONS = {"rnn": 6, "deep-rnn": 6, "lstm": 66, "nas": 25, "medium": 20, "large": 66}
MILLIONS |= dict.fromkeys(("lstm-tuned", "mogrifier", "transformer"), 24)


@pytest.mark.parametrize("variant", ["toy", "ptb", "paper"])
def test_every_variant_has_the_rows_and_is_kneser_ney_by_itself(variant):
    experiment = load_experiment(f"lm:{variant}")
    assert [row.name for row in experiment.rows] == (ROWS[:-1] if variant == "toy" else ROWS)
    model = experiment.config.model
    assert (model.decoder, model.smoothing, model.order) == ("counts", "kneser_ney", 5)
    assert all(merge_and_check(experiment.config, row.overrides) for row in experiment.rows)


@pytest.mark.parametrize("name", MILLIONS)
def test_a_published_recipe_has_the_published_parameters(name):
    experiment = load_experiment("lm:paper" if name in ROWS else "lm:zaremba")
    (row,) = (row for row in experiment.rows if row.name == name)
    words = WordTokenizer(list(map(str, range(9998))))
    config = merge_and_check(experiment.config, row.overrides)
    cost = cost_for_vocabulary(config, (words, words), task_of(config).model.network)
    assert round(cost.parameters / 1e6) == MILLIONS[name] == row.published["parameters"] / 1e6


def test_a_row_stopped_short_if_its_last_fifth_still_gained():
    def late_gain(*scores):
        log = [{"step": 10 * n, "dev_perplexity": x} for n, x in enumerate(scores, 1)]
        return convergence.late_gain(convergence.dev_curve(log))

    assert late_gain(200, 150, 120, 100, 90) == pytest.approx(0.1)
    assert late_gain(200, 100, 120, 130, 140) == 0
    assert late_gain(200) is late_gain() is None


@pytest.mark.slow
@pytest.mark.pages
def test_a_table_shows_sizes_convergence_and_the_probe(tmp_path, printed):
    config = tmp_path / "mine.py"
    config.write_text(
        "from jaxmt.config.config_files import load_experiment\n"
        "def get_config(): return load_experiment('lm').config\n"
        "def sweep(add):\n"
        "    size = {'perplexity': 5.5, 'settings': {'model.order': 5}}\n"
        "    add('kneser-ney', {}, published=size)\n"
        "    add('bigram', {'model.order': 2}, published=size)\n"
        "    small = {'decoder': 'feed_forward', 'order': 6, 'hidden_size': 24, 'embed_size': 8}\n"
        "    add('neural', {'model': small}, published={'perplexity': 4, 'parameters': 1e6})\n"
    )
    settings = {"train.epochs": 2, "model.dropout": 0, "model.num_layers": 1}
    given = f"--config={config}", f"--workdir={tmp_path}", *flags(settings)
    planned = json.loads(printed("sweep", "run", *given, "--dry-run", "--json"))["trials"]
    shown = printed("sweep", "run", *given)
    report = jaxmt.report(tmp_path)
    rows = {row["name"]: row for row in report.data["rows"]}
    assert [row["at_published_size"] for row in rows.values()] == [True, False, False]
    assert [x["parameters"] for x in planned] == [None, None, rows["neural"]["parameters"]]
    assert rows["neural"]["late_gain"] > 0.01 and rows["bigram"]["late_gain"] is None
    accuracy = {name: [x["accuracy"]["mean"] for x in rows[name]["agreement"]] for name in rows}
    assert accuracy["bigram"][1:] == [0.5] * 5
    assert accuracy["kneser-ney"][1] > 0.6 and accuracy["kneser-ney"][3:] == [0.5] * 3
    assert accuracy["neural"][3:] == [0.5] * 3

    assert "Converged" in shown and "(synthetic data)" in shown and "BLEU" not in shown
    (_, *lines) = report.plot_agreement().axes[0].lines
    assert [[y / 100 for y in line.get_ydata()] for line in lines] == [
        pytest.approx(x) for x in accuracy.values()
    ]
    assert 'id="agreement"' in (tmp_path / "report.html").read_text()
    records = list(csv.DictReader((tmp_path / "report.csv").read_text().splitlines()))
    assert records[1]["agreement_at_4"] == "0.5" and "bleu_mean" not in records[1]

    (tmp_path / "other").write_text("the bank is in trouble\n")
    again = printed("sweep", "evaluate", tmp_path, f"--test={tmp_path / 'other'}", "--json")
    expected = jaxmt.load(tmp_path / "neural" / "seed-1").score(["the bank is in trouble"])
    assert json.loads(again)["rows"][2]["perplexity"]["mean"] == pytest.approx(expected.perplexity)


@pytest.mark.slow
def test_a_smaller_vocabulary_does_not_win_by_predicting_unknown_words(tmp_path):
    for name in "train", "test":
        lines = (f"a b c d e f g h i j w{number % 9}\n" for number in range(60))
        (tmp_path / name).write_text("".join(lines))
    settings = {"model.encoder": "none", "model.decoder": "counts", "model.order": 2}
    settings |= {f"data.{name}": str(tmp_path / name) for name in ("train", "test")}
    report = jaxmt.sweep(settings, tmp_path / "work", grid={"data.vocab_size": [10, 50]}, jobs=1)
    small, whole = (row["word_perplexity"]["mean"] for row in report["rows"])
    assert small < whole and not report["pairs"]
    assert "not_comparable" in [warning["kind"] for warning in report["warnings"]]
