"""Scores against the `sacrebleu` command, and the streams and archives that commands take."""

import importlib.util
import io
import json
import os
import sys
import unicodedata
from collections import Counter

import jiwer
import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF, TER

import jaxmt
from jaxmt.cli.streams import writing
from jaxmt.metrics import sentence_bleu, translation
from jaxmt.text.lines import Text
from tests.helpers import sacrebleu, write_pair

CHINESE = "今天天气很好我们去公园", "今天天气很好我们去学校"
JAPANESE = "今日は天気がいいので公園へ行きます。", "今日は天気がいいので学校へ行きます。"
THAI = "ภาษาไทยง่ายมากสำหรับฉัน", "ภาษาไทยยากมากสำหรับฉัน"
GERMAN = "Zwei Männer sitzen hier auf der Bank.", "Zwei Männer sitzen dort auf der Bank."


@pytest.fixture
def evaluate(tmp_path, printed):
    def run(pair, *options):
        for name, line in zip(("hyp", "ref"), pair, strict=True):
            (tmp_path / name).write_text(f"{line}\n", "utf-8")
        files = f"--hyp={tmp_path / 'hyp'}", f"--ref={tmp_path / 'ref'}"
        found = json.loads(printed("evaluate", *files, *options, "--json"))
        return found, {x["kind"]: x["message"] for x in found.get("warnings", ())}

    return run


@pytest.mark.parametrize(
    ("pair", "options", "theirs", "kinds"),
    [
        (CHINESE, [], ["-tok", "zh"], []),
        (CHINESE, ["--tokenize=13a"], [], ["unspaced_text"]),
        (CHINESE, ["--tokenize=none"], ["-tok", "none"], ["unspaced_text"]),
        (THAI, [], ["-tok", "char"], []),
        (JAPANESE, ["--tokenize=char"], ["-tok", "char"], ["character_bleu"]),
        (GERMAN, ["--language=de"], [], []),
        (("Er sagt @@ und geht heim.", "Er sagt @@ und geht fort."), [], [], []),
        (("Join ##python, and ask there.", "Join ##python, and ask here."), [], [], []),
    ],
)
def test_bleu_is_the_commands_with_a_warning_where_it_misleads(
    pair, options, theirs, kinds, evaluate, tmp_path
):
    found, warnings = evaluate(pair, *options)
    score, signature = sacrebleu(tmp_path / "hyp", tmp_path / "ref", *theirs)
    assert (found["bleu"], found["signature"]) == (pytest.approx(score, abs=1e-4), signature)
    assert list(warnings) == kinds and found["normalization"] == []


@pytest.mark.parametrize(
    ("pair", "name", "theirs"),
    [
        (GERMAN, "chrf++", ["-m", "chrf", "--chrf-word-order", "2"]),
        (GERMAN, "ter", ["-m", "ter"]),
        (CHINESE, "ter", ["-m", "ter", "--ter-normalized", "--ter-asian-support"]),
    ],
)
def test_further_scores_are_the_commands(pair, name, theirs, evaluate, tmp_path):
    found = evaluate(pair, f"--metric={name}")[0]
    score, signature = sacrebleu(tmp_path / "hyp", tmp_path / "ref", *theirs)
    assert (found[name], found[f"{name}_signature"]) == (pytest.approx(score, abs=1e-4), signature)
    assert 0 < score < 100


def test_japanese_is_scored_with_mecab(evaluate, tmp_path):
    if not (importlib.util.find_spec("MeCab") or os.environ.get("JAXMT_REQUIRE_MECAB")):
        pytest.skip("needs the extra ja-mecab")
    found, warnings = evaluate(JAPANESE, "--tokenize=auto", "--language=jpn")
    score, signature = sacrebleu(tmp_path / "hyp", tmp_path / "ref", "-l", "en-ja")
    assert (found["bleu"], found["signature"]) == (pytest.approx(score, abs=1e-4), signature)
    assert (
        not warnings and "Use ja-mecab" in evaluate(JAPANESE, "--tokenize=zh")[1]["unspaced_text"]
    )


def test_without_mecab_auto_counts_characters_and_says_so(evaluate, refused, tmp_path, monkeypatch):
    monkeypatch.setitem(translation._MODULES, "ja-mecab", ("not_installed",))
    found, warnings = evaluate(JAPANESE)
    score, signature = sacrebleu(tmp_path / "hyp", tmp_path / "ref", "-tok", "char")
    assert (found["bleu"], found["signature"]) == (pytest.approx(score, abs=1e-4), signature)
    assert found["unit"] == "character" and "jaxmt[ja-mecab]" in warnings["character_bleu"]
    assert "jaxmt[ja-mecab]" in translation.scoring_notices("char", "ja", [])[0].message
    files = f"--hyp={tmp_path / 'hyp'}", f"--ref={tmp_path / 'ref'}"
    assert "jaxmt[ja-mecab]" in refused("evaluate", *files, "--tokenize=ja-mecab")


@pytest.mark.parametrize("pair", [JAPANESE, CHINESE, THAI])
def test_without_spaces_the_other_metrics_count_characters(pair, evaluate):
    errors = 100 * jiwer.cer(pair[1], pair[0])
    found = evaluate(pair, "--metric=wer")[0]
    assert (found["wer"], found["cer"]) == pytest.approx((errors, errors)) and errors < 20
    assert found["unit"] == "character"
    shared = (Counter(pair[0]) & Counter(pair[1])).total()
    lengths = [len(line.rstrip("。")) for line in pair]  # ROUGE leaves punctuation out
    rouge = 200 * (shared - pair[0].count("。")) / sum(lengths)
    assert evaluate(pair, "--metric=rouge")[0]["rouge1"] == pytest.approx(rouge)
    exact = evaluate((" ".join(pair[1]), pair[1]), "--metric=exact_match")[0]
    assert exact["exact_match"] == 100


def test_ter_counts_the_characters_of_thai(evaluate):
    found = evaluate(THAI, "--metric=ter")[0]
    expected = TER().corpus_score([" ".join(THAI[0])], [[" ".join(THAI[1])]]).score
    assert found["ter"] == pytest.approx(expected) and 0 < expected < 20
    assert found["ter_signature"].endswith("|unit:character")


CHANGES = {
    "unicode:NFC": lambda line: unicodedata.normalize("NFD", line),
    "joined:bpe": lambda line: line.replace("ner", "@@ ner").replace("zen", "@@ zen"),
    "joined:sentencepiece": lambda line: "▁" + line.replace(" ", " ▁").replace("zen", " zen"),
}


@pytest.mark.parametrize("metric", ["ter", "rouge", "wer"])
@pytest.mark.parametrize("sides", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("name", CHANGES)
def test_changed_text_scores_as_the_clean_text_does(name, sides, metric, evaluate):
    clean = evaluate(GERMAN, f"--metric={metric}")[0]
    pair = [CHANGES[name](x) if side in sides else x for side, x in enumerate(GERMAN)]
    signatures = {key: f"{x}|{name}" for key, x in clean.items() if key.endswith("signature")}
    assert evaluate(pair, f"--metric={metric}")[0] == clean | signatures | {"normalization": [name]}


def test_wordpieces_are_joined_and_the_script_is_that_of_the_joined_text(evaluate):
    found = evaluate(("the un ##happy cat ##s sleep .", "the unhappy cats sleep ."))[0]
    assert found["bleu"] == pytest.approx(100) and found["normalization"] == ["joined:wordpiece"]
    pieces = ["▁ " + " ".join(line) for line in CHINESE]
    assert evaluate(pieces)[0]["bleu"] == evaluate(CHINESE)[0]["bleu"] > 50


@pytest.mark.parametrize("stray", ["Er ru@@ ft laut .", "die Kurve ▁ steigt an ."])
def test_a_mark_in_one_line_of_many_is_text(stray, evaluate, tmp_path):
    found = evaluate(["\n".join([stray, *[line] * 60]) for line in GERMAN])[0]
    score, signature = sacrebleu(tmp_path / "hyp", tmp_path / "ref")
    assert (found["bleu"], found["signature"]) == (pytest.approx(score, abs=1e-4), signature)


def test_the_printed_scores_name_the_unit_and_the_changes(evaluate, printed, tmp_path):
    files = f"--hyp={tmp_path / 'hyp'}", f"--ref={tmp_path / 'ref'}"
    evaluate(GERMAN)
    assert len(printed("evaluate", *files).splitlines()) == 2
    evaluate((CHANGES["unicode:NFC"](GERMAN[0]), GERMAN[0]))
    assert (shown := printed("evaluate", *files)).startswith("BLEU 100.00") and "form, NFC" in shown
    evaluate(CHINESE)
    for metric in "bleu", "wer":
        assert "unit is the character" in printed("evaluate", *files, f"--metric={metric}")


OUTPUTS = ["the cat sat down", "a dog ran off", "we like you a lot"]
FIRST = ["the cat sat down on the old red mat", "a dog ran off into the dark wood", "we love you"]
SECOND = [None, None, "we like you a great deal"]


@pytest.mark.parametrize("layout", ["files", "swapped files", "tabs"])
def test_a_blank_is_no_reference(layout, evaluate, tmp_path):
    texts = [FIRST, [line or " " for line in SECOND]][:: -1 if "swapped" in layout else 1]
    (tmp_path / "second").write_text("\n".join(texts[1]) + "\n")
    first, option = texts[0], f"--ref={tmp_path / 'second'}"
    if layout == "tabs":
        first, option = map("\t".join, zip(*texts, strict=True)), "--num-refs=2"
    found = evaluate(("\n".join(OUTPUTS), "\n".join(first)), option, "--metric=ter")[0]
    for name, metric in ("bleu", BLEU()), ("chrf", CHRF()), ("ter", TER()):
        assert found[name] == pytest.approx(metric.corpus_score(OUTPUTS, [FIRST, SECOND]).score)
        assert found[translation.signature_key(name)] == str(metric.get_signature())
    counts = np.sum(sentence_bleu.bleu_counts(OUTPUTS, texts, "13a"), axis=0)
    assert sentence_bleu.bleu_of(counts) == pytest.approx(found["bleu"])


def test_tabs_are_read_as_sacrebleu_reads_them_or_refused(evaluate, refused, tmp_path):
    pair = "\n".join(OUTPUTS), "\n".join(map("\t".join, zip(FIRST, OUTPUTS, strict=True)))
    for count in "1", "2":
        found = evaluate(pair, f"--num-refs={count}")[0]
        score, signature = sacrebleu(tmp_path / "hyp", tmp_path / "ref", "--num-refs", count)
        assert (found["bleu"], found["signature"]) == (pytest.approx(score, abs=1e-4), signature)
    files = f"--hyp={tmp_path / 'hyp'}", f"--ref={tmp_path / 'ref'}"
    assert "3 of its 3 lines" in (line := refused("evaluate", *files)) and "--num-refs=N" in line
    assert "must be from 1" in refused("evaluate", *files, "--num-refs=0")
    assert evaluate((pair[0], pair[0].replace(" ", "\t", 1)))[0]["bleu"] == pytest.approx(100)


def test_a_run_refuses_references_that_tabs_separate(tiny, tmp_path):
    test = write_pair(tmp_path / "test", ["cats eat", "big dogs"], ["A B\tC D", "E F\tG"])
    with pytest.raises(jaxmt.InputError, match="test.de has a tab in 2 of its 2 lines.*with .2"):
        jaxmt.train(tiny | {"data.test": test}, tmp_path / "run")


def test_a_dash_is_standard_input_or_output(trained, tmp_path, monkeypatch, printed, refused):
    def typed(text):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))

    monkeypatch.chdir(tmp_path)
    typed("cats drink milk\n")
    assert printed("translate", trained, "--input=-", "--output=-") == "CATS DRINK MILK\n"
    assert os.listdir() == []
    (tmp_path / "ref").write_text("a b c d\n")
    typed("a b c d\n")
    assert printed("evaluate", "--hyp=-", "--ref=ref").startswith("BLEU 100.00")
    assert "only one input" in refused("evaluate", "--hyp=-", "--ref=-")


@pytest.mark.parametrize(
    ("suffix", "magic"), [("gz", b"\x1f\x8b"), ("bz2", b"BZh"), ("xz", b"\xfd7z"), ("zip", b"PK")]
)
def test_an_output_is_compressed_as_it_is_named(suffix, magic, tmp_path):
    with writing(path := tmp_path / f"out.de.{suffix}") as output:
        output.write("Männer\n".encode())
        output.flush()
    assert path.read_bytes().startswith(magic) and list(Text.file(path)) == ["Männer"]


def test_output_without_spaces_is_scored_against_a_reference_that_has_them(tmp_path, printed):
    words = "猫 が ソファ で 眠っ て いる 。"
    (reference := tmp_path / "reference").write_text(f"{words}\n", "utf-8")
    (output := tmp_path / "output").write_text(f"{words.replace(' ', '')}\n", "utf-8")
    command = "evaluate", f"--hyp={output}", f"--ref={reference}", "--json"
    assert json.loads(printed(*command))["bleu"] == pytest.approx(100)
    assert json.loads(printed(*command, "--metric=wer"))["cer"] == 0
