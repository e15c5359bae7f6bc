"""Scores against the `sacrebleu` command, and the streams and archives that commands take."""

import importlib.util
import io
import json
import os
import sys
import unicodedata

import pytest

from jaxmt.cli.streams import writing
from jaxmt.metrics import translation
from jaxmt.text import paragraphs
from jaxmt.text.lines import Text
from tests.helpers import sacrebleu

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
        return found, {x["kind"]: x["message"] for x in found["warnings"]}

    return run


@pytest.mark.parametrize(
    ("pair", "options", "theirs", "kinds"),
    [
        (CHINESE, ["--tokenize=auto"], ["-tok", "zh"], []),
        (CHINESE, [], [], ["unspaced_text"]),
        (THAI, ["--tokenize=auto", "--language=th"], ["-tok", "char"], ["character_bleu"]),
        (GERMAN, ["--tokenize=auto", "--language=de"], [], []),
        ((unicodedata.normalize("NFD", GERMAN[0]), GERMAN[1]), [], [], ["unicode_forms"]),
        (("a w@@ or@@ t b", "a w@@ or@@ t c"), [], [], ["segmented_text"]),
    ],
)
def test_bleu_is_the_commands_with_a_warning_where_it_misleads(
    pair, options, theirs, kinds, evaluate, tmp_path
):
    found, warnings = evaluate(pair, *options)
    score, signature = sacrebleu(tmp_path / "hyp", tmp_path / "ref", *theirs)
    assert (found["bleu"], found["signature"]) == (pytest.approx(score, abs=1e-4), signature)
    assert list(warnings) == kinds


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
    found, warnings = evaluate(JAPANESE, "--tokenize=auto")
    assert "tok:char" in found["signature"] and "jaxmt[ja-mecab]" in warnings["character_bleu"]
    files = f"--hyp={tmp_path / 'hyp'}", f"--ref={tmp_path / 'ref'}"
    assert "jaxmt[ja-mecab]" in refused("evaluate", *files, "--tokenize=ja-mecab")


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


def test_sentences_are_split_and_joined_as_their_script_has_it():
    line = "Dr. Smith paid 3.5 dollars. Why?"
    assert paragraphs.sentences(line, "eng") == ["Dr. Smith paid 3.5 dollars.", "Why?"]
    assert paragraphs.joined(paragraphs.sentences(line, "xx")).split() == line.split()
    assert paragraphs.joined(
        parts := paragraphs.sentences("猫が眠る。犬が走る！", "ja")
    ) == "".join(parts)
    assert len(parts) == 2 and not paragraphs.has_several("Dr. Smith paid 3.5 dollars.", "en")
