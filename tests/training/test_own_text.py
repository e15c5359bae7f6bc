"""From raw text to a report, whose figures are the `sacrebleu` command's."""

import csv
import hashlib
import json
import logging
import random
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest

import jaxmt
from jaxmt.reports import formats
from jaxmt.reports.table import Table
from jaxmt.tasks import scoring
from jaxmt.tasks.settings_checks import merge_and_check
from tests.helpers import (
    TINY,
    flags,
    flat_weights,
    logged,
    read_json,
    sacrebleu,
    write_pair,
)

PARTS = [
    {"Die": "The", "Annas": "Ann's", "Keine": "No"},
    {"alte": "old", "grüne": "green", "müde": "worn-out", "böse": "bad"},
    {"Katze": "cat", "Ziege": "goat", "Eule": "owl", "Kröte": "toad"},
    {"weiß": "doesn't", "hört": "hears", "grüßt": "greets"},
    {"sie": "them", "uns": "us", "(etwas)": "(something)"},
]
LEARNS = TINY | {"train.steps": 150, "train.batch_size": 16, "train.learning_rate": 0.02}
LEARNS |= {"data.source_lang": "de", "data.target_lang": "en", "decode.beam_size": 2}


def pairs(count, seed):
    """German and English. A fifth of the references take a word that no model can guess."""
    chance, found = random.Random(seed), []
    for _ in range(count):
        words = [chance.choice(list(part.items())) for part in PARTS]
        german, english = (" ".join(side) for side in zip(*words, strict=True))
        found.append((f"{german}.", english + chance.choice([", too.", *"...."])))
    return found


def write(prefix, count, seed, form="NFC"):
    german, english = zip(*pairs(count, seed), strict=True)
    return write_pair(prefix, english, [unicodedata.normalize(form, x) for x in german])


def translated(run, source, printed):
    printed("translate", run, f"--input={source}", f"--output={source}.out")
    return f"{source}.out"


@pytest.fixture(scope="module")
def moses(tmp_path_factory):
    """Its training sources have decomposed accents."""
    folder = tmp_path_factory.mktemp("moses")
    settings = {"data.train": write(folder / "train", 300, 0, "NFD")}
    settings |= {
        "data.dev": write(folder / "dev", 20, 1),
        "data.test": write(folder / "test", 20, 2),
    }
    settings |= {"data.tokenize": "moses", "data.split_hyphens": True, "data.case": "truecase"}
    settings |= {"decode.bleu_tokenize": "13a", "train.best_metric": "ter"}
    settings |= {"train.checkpoint_every": 30, "decode.scores": "chrf++"}
    return folder, jaxmt.train(LEARNS | settings, folder / "run")


def test_a_moses_run_is_scored_after_detokenising(moses, printed):
    folder, result = moses
    files, test = (
        (translated(folder / "run", folder / "test.de", printed), folder / "test.en"),
        result["test"],
    )
    assert 30 < test["bleu"] < 99
    for key, signature, options in [
        ("bleu", "signature", []),
        ("ter", "ter_signature", ["-m", "ter"]),
        ("chrf++", "chrf++_signature", ["-m", "chrf", "--chrf-word-order", "2"]),
    ]:
        theirs = sacrebleu(*files, *options)
        assert (test[key], test[signature]) == (pytest.approx(theirs[0], abs=1e-4), theirs[1])
    assert (folder / "run/eval/test.txt").read_bytes() == (folder / "test.de.out").read_bytes()


def test_the_lowest_ter_picks_the_checkpoint(moses):
    folder, result = moses
    scores = logged(folder / "run", "dev_ter")
    assert len(set(scores.values())) > 1 and result["best_step"] == min(scores, key=scores.get)


def test_accents_are_composed_before_moses_can_tear_them_off(moses):
    folder, _ = moses
    translator, line = jaxmt.load(folder / "run"), "Die müde Kröte grüßt uns."
    both = translator.translate([line, unicodedata.normalize("NFD", line)])
    assert both[0] == both[1] and "worn-out toad" in both[0]


def test_a_paragraph_is_translated_sentence_by_sentence(moses, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("jaxmt"), "propagate", True)
    translator, lines = jaxmt.load(moses[0] / "run"), [x for x, _ in pairs(3, 5)]
    each = translator.translate(lines)
    whole = translator.translate([" ".join(lines), " ", lines[1]])
    assert whole == [" ".join(each), "", each[1]] and not caplog.text
    assert translator.translate([" ".join(lines)], split_sentences=False) != whole[:1]
    assert "unknown" not in caplog.text
    translator.translate(["Quelle belle journée aujourd'hui"])
    assert "of the input is unknown" in caplog.text


def test_fine_tuning_on_words_that_the_vocabulary_lacks_is_refused(moses, tmp_path):
    settings = read_json(moses[0] / "run/config.json")
    changes = {"data.train": write_pair(tmp_path / "new", ["un deux trois"], ["uno dos tres"])}
    with pytest.raises(jaxmt.InputError, match="100% of the training source words.*init_from"):
        jaxmt.train(settings, tmp_path / "run", changes | {"train.init_from": moses[0] / "run"})


@pytest.mark.slow
@pytest.mark.pages
def test_one_command_goes_from_an_archive_to_a_report(tmp_path, printed):
    with zipfile.ZipFile(archive := tmp_path / "deu-eng.zip", "w") as opened:
        opened.writestr("_about.txt", "Synthetic.")
        opened.writestr("deu.txt", "".join(f"{x}\t{y}\tcredit\n" for x, y in pairs(900, 0)))
    seen, folder = write(tmp_path / "seen", 20, 0), tmp_path / "sweep"
    settings = LEARNS | {"data.train": archive, "data.holdout": 20, "data.tests": f"seen={seen}"}
    settings |= {"train.steps": 300, "data.keep_overlap": True, "decode.bleu_tokenize": "auto"}
    command = "sweep", "run", "--config=luong", "--only=global-general", *flags(settings)
    report = json.loads(printed(*command, f"--workdir={folder}", "--json"))
    (row,), run = report["rows"], folder / "global-general/seed-1"

    held = shutil.copy(run / "holdout/test.de", tmp_path)
    for figures, source, reference in [
        (row, held, run / "holdout/test.en"),
        (row["tests"]["seen"], f"{seen}.de", f"{seen}.en"),
    ]:
        score, signature = sacrebleu(translated(run, source, printed), reference)
        assert figures["bleu"]["mean"] == pytest.approx(score, abs=1e-4) and score > 20
        assert figures["signatures"] == [signature]

    (warning,) = report["warnings"]
    assert warning["kind"] == "test_in_train" and "test.seen pairs" in warning["message"]
    assert read_json(run / "result.json")["warnings"] == [warning]
    for suffix in "md", "csv", "tex", "html":
        text = (folder / f"report.{suffix}").read_text("utf-8")
        assert "with the training data" in text and str(tmp_path) not in text
        assert ("test.seen_bleu_mean" if suffix == "csv" else "Further test sets") in text

    archive.unlink()
    again = json.loads(printed("sweep", "evaluate", folder, "--config.decode.scores=ter", "--json"))
    assert again["rows"][0]["bleu"] == row["bleu"] and again["warnings"] == [warning]
    assert "TER signature: nrefs:1" in formats.markdown(Table.from_json(again))


@pytest.mark.slow
def test_only_sacrebleus_figure_has_a_signature(moses, tmp_path):
    settings = read_json(moses[0] / "run/config.json")
    changes = {"decode.bleu_tokenize": "none", "train.best_metric": "perplexity"}
    report = jaxmt.sweep(settings, tmp_path, changes, seeds=[1])
    assert report["rows"][0]["signature"] == "tokenised"
    assert (
        "Tokenised BLEU" in (shown := formats.markdown(Table.from_json(report)))
        and "nrefs" not in shown
    )
    assert next(csv.DictReader((tmp_path / "report.csv").open()))["signature"] == "tokenised"

    # A second seed is scored now, beside one that the first release signed wrongly.
    result = read_json(path := tmp_path / "default/seed-1/result.json")
    del result["test"]["bleu_tokenize"]
    result["test"]["signature"] = moses[1]["test"]["signature"]
    path.write_text(json.dumps(result))
    assert jaxmt.report(tmp_path).data["rows"][0]["signature"] == "tokenised"
    plan = read_json(tmp_path / "sweep.json")
    plan["rows"][0]["seeds"] = [1, 2]
    (tmp_path / "sweep.json").write_text(json.dumps(plan))
    shutil.copytree(moses[0] / "run", tmp_path / "default/seed-2")
    assert jaxmt.report(tmp_path).data["rows"][0]["seeds"] == [1]
    # The way it was scored keeps it out of the mean even if its config.json is made to fit.
    settings = read_json(tmp_path / "default/seed-1/config.json") | {"seed": 2}
    (tmp_path / "default/seed-2/config.json").write_text(json.dumps(settings))
    with pytest.raises(jaxmt.InputError, match="differ in decode.bleu_tokenize"):
        jaxmt.report(tmp_path)


@pytest.mark.slow
def test_a_run_with_sampled_subwords_resumes_to_the_same_weights(tmp_path):
    settings = LEARNS | {"data.train": write(tmp_path / "train", 60, 0), "train.steps": 12}
    settings |= {"data.units": "unigram", "data.sampling_alpha": 0.2}
    jaxmt.train(settings, tmp_path / "straight")
    jaxmt.train(settings, tmp_path / "resumed", {"train.steps": 5})
    jaxmt.train(settings, tmp_path / "resumed")
    np.testing.assert_array_equal(*(flat_weights(tmp_path / x) for x in ("straight", "resumed")))


def test_checksums_are_of_the_untouched_text(moses):
    data = read_json(moses[0] / "run/manifest.json")["data"]
    for split in "train", "dev", "test":
        files = (moses[0] / f"{split}.{language}" for language in ("de", "en"))
        assert data[split]["sha256"] == [hashlib.sha256(x.read_bytes()).hexdigest() for x in files]


def test_a_decomposed_label_is_the_composed_one():
    config, labels = merge_and_check({"decode.metric": "accuracy"}), ["génial", "nul"]
    decomposed = [unicodedata.normalize("NFD", x) for x in labels]
    assert scoring.scores(config, labels, decomposed) == {"accuracy": 100}
