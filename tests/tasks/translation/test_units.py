"""Runs on text without spaces, and on text that was cut into subwords beforehand."""

import math
import random

import pytest

import jaxmt
from jaxmt.reports import formats
from jaxmt.reports.table import Table
from jaxmt.tasks import scoring
from jaxmt.tasks.settings_checks import merge_and_check
from tests.helpers import TINY, WORDS, flags, plain_config, read_json, sacrebleu, write_pair

CHINESE = ["小猫", "小狗", "喝下", "吃掉", "牛奶", "鲤鱼", "看见", "那个", "红色", "很大"]
SPLITS = "train", "dev", "test"


def corpus(folder, words, separator):
    """Write pairs whose targets have `words` in place of the source's. Return the test targets."""
    chance = random.Random(0)
    rows = list(dict.fromkeys(tuple(chance.sample(range(10), 5)) for _ in range(330)))
    for name, own in zip(SPLITS, (rows[20:], rows[10:20], rows[:10]), strict=True):
        targets = [separator.join(words[n] for n in row) for row in own]
        write_pair(folder / name, (" ".join(WORDS[n] for n in row) for row in own), targets)
    return targets


def per_unit(scores, units):
    return pytest.approx(math.exp(math.log(scores["perplexity"]) * scores["tokens"] / units))


def test_a_language_model_without_spaces_has_a_perplexity_per_character(tmp_path, printed):
    corpus(tmp_path, CHINESE, "")
    settings = {f"data.{name}": tmp_path / f"{name}.de" for name in SPLITS}
    settings |= {"model.encoder": "none", "model.decoder": "counts", "model.order": 2}
    settings |= {"data.units": "bpe", "data.merges": 12}
    report = jaxmt.sweep(settings, tmp_path / "sweep", seeds=[1])
    run = tmp_path / "sweep/default/seed-1"
    test = read_json(run / "result.json")["test"]
    assert (test["unit"], test["word_perplexity"]) == ("character", per_unit(test, 10 * 11))
    assert (
        jaxmt.load(run).score((tmp_path / "test.de").read_text("utf-8").split()).unit == "character"
    )
    line = printed("train", plain_config(tmp_path), *flags(settings), f"--workdir={run}")
    for shown in (
        line,
        formats.terminal(Table.from_json(report)),
        jaxmt.report(tmp_path / "sweep").latex(),
    ):
        assert "per character" in shown and "per word" not in shown


def test_a_plugin_metric_is_given_whole_composed_words(tmp_path):
    (plugin := tmp_path / "own.py").write_text(
        "def same(hypotheses, references):\n    return float(hypotheses == references == ['Bären'])"
    )
    config = merge_and_check({"plugin": str(plugin), "decode.metric": "plugin:same"})
    assert scoring.scores(config, ["Ba\u0308@@ ren"], ["Bären"]) == {"same": 1}


@pytest.mark.slow
def test_a_run_without_spaces_is_scored_and_reported_by_characters(tmp_path):
    corpus(tmp_path, CHINESE, "")
    settings = TINY | {f"data.{name}": tmp_path / name for name in SPLITS} | {"train.steps": 150}
    settings |= {"decode.bleu_tokenize": "auto"}
    grid = {"data.units": ["characters", "bpe"]}
    report = jaxmt.sweep(settings, tmp_path / "sweep", grid=grid, seeds=[1], jobs=1)
    for path in (paths := list(tmp_path.glob("sweep/*/seed-1/result.json"))):
        test = read_json(path)["test"]
        score, signature = sacrebleu(
            path.parent / "eval/test.txt", tmp_path / "test.de", "-tok", "zh"
        )
        assert (test["bleu"], test["signature"]) == (pytest.approx(score, abs=1e-4), signature)
        assert (test["unit"], test["word_perplexity"]) == ("character", per_unit(test, 10 * 11))
        assert [(x["from"], x["words"]) for x in test["by_frequency"]] == [(100, 10 * 10)]
    shown = formats.markdown(Table.from_json(report))
    assert len(paths) == 2 and "per word" not in shown
    assert "Perplexity per character" in shown and "F1 by character frequency" in shown


@pytest.mark.slow
def test_a_run_on_marked_subwords_is_scored_on_the_joined_words(tmp_path):
    targets = corpus(tmp_path, [f"{x[:2]}@@ {x[2:]}".upper() for x in WORDS], " ")
    settings = TINY | {f"data.{name}": tmp_path / name for name in SPLITS} | {"train.steps": 150}
    settings |= {"data.units": "words", "decode.bleu_tokenize": "13a"}
    test = jaxmt.train(settings, tmp_path / "run")["test"]
    outputs = (tmp_path / "run/eval/test.txt").read_text().splitlines()
    sides = ([f"{x} ".replace("@@ ", "") for x in side] for side in (outputs, targets))
    write_pair(tmp_path / "joined", *sides)
    score, signature = sacrebleu(tmp_path / "joined.en", tmp_path / "joined.de")
    assert test["bleu"] == pytest.approx(score, abs=1e-4) and score > 1
    assert (test["signature"], test["normalization"]) == (f"{signature}|joined:bpe", ["joined:bpe"])
    assert (test["unit"], test["word_perplexity"]) == ("word", per_unit(test, 10 * 6))
