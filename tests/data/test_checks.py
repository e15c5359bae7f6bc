"""`jaxmt check`: each fault is named, and sound text raises no alarm."""

import json
import os
import random
import subprocess
import unicodedata

import pytest

from jaxmt.cli.main import main
from jaxmt.data.synthetic import toy
from jaxmt.text import scripts
from tests.helpers import flags, plain_config, write_pair

PAIRS = [(x.english, x.german) for x in toy.generate()["train"][:700]]
TRAIN, TEST = PAIRS[:600], PAIRS[600:]


def write(prefix, pairs):
    return write_pair(prefix, *zip(*pairs, strict=True))


@pytest.fixture
def check(tmp_path, printed):
    def run(train=TRAIN, test=TEST, **settings):
        own = {
            "data.train": write(tmp_path / "train", train),
            "data.test": write(tmp_path / "test", test),
        }
        own |= {key.replace("__", "."): value for key, value in settings.items()}
        found = json.loads(printed("check", plain_config(tmp_path), *flags(own), "--json"))
        return {x["kind"]: x["message"] for x in found["warnings"]}, found["data"][0]["splits"]

    return run


def changed(pairs, change):
    return [(source, change(target)) for source, target in pairs]


def test_sound_text_has_its_figures_and_no_warning(check):
    warnings, splits = check()
    known = {word for source, _ in TRAIN for word in source.split()}
    words = [word for source, _ in TEST for word in source.split()]
    assert warnings == {}
    assert (splits["train"]["lines"], splits["test"]["in_training"]) == (600, 0)
    assert splits["test"]["mean_words"]["source"] == pytest.approx(len(words) / 100)
    unknown = sum(word not in known for word in words) / len(words)
    assert splits["test"]["unknown_share"]["source"] == pytest.approx(unknown)


@pytest.mark.parametrize("settings", [{}, {"data__tags": "<x>"}, {"data__tokenize": "moses"}])
def test_test_sentences_in_training_are_counted_whatever_their_form(settings, check):
    copied = [(x.upper().replace(" .", "!"), y) for x, y in TRAIN[:2]]
    anagram = (TRAIN[3][0][::-1], TRAIN[3][1])
    warnings, splits = check(test=[*TEST[:97], anagram, *copied], **settings)
    assert splits["test"]["in_training"] == 2
    assert warnings["test_in_train"].startswith("2 of the 100 test sources (2.0%)")
    assert "test_in_train" not in check(test=[*TEST[:99], copied[0]], **settings)[0]


@pytest.mark.parametrize("cut", ["w@@ or@@ t und", "▁w or t ▁und", "w ##or ##t und"])
def test_segmented_text_is_given_a_command_that_joins_it(cut, check):
    message = check(changed(TRAIN, lambda line: f"{cut} {line}"))[0]["segmented_text"]
    script = message.split("'")[1]
    assert subprocess.check_output(["sed", "-E", script], input=cut, text=True) == "wort und"


def test_unknown_words_get_a_warning_and_nearly_all_unknown_a_refusal(check, tmp_path, capsys):
    half = changed(TEST, lambda line: " ".join(f"{x} zz{x}" for x in line.split()))
    assert "% of the test target words" in check(test=half)[0]["unknown_words"]
    own = {"data.train": write(tmp_path / "a", TRAIN)}
    own["data.dev"] = write(tmp_path / "b", changed(TEST, lambda line: line.replace(" ", "")))
    for command in ["check"], ["train", f"--workdir={tmp_path / 'run'}"]:
        assert main([*command, plain_config(tmp_path), *flags(own)]) == 2
        assert "nearly every word is unknown" in capsys.readouterr().err
    assert not (tmp_path / "run/config.json").exists()


def test_unspaced_text_is_named_for_a_model_of_words_and_for_bleu(check):
    lines = ["今天天气很好我们去公园", "今天天气很好我们去学校"]
    train, test = ([(x, lines[n % 2]) for n, (x, _) in enumerate(y[:40])] for y in (TRAIN, TEST))
    assert "Use zh" in check(train, test)[0]["unspaced_text"]
    assert (
        "data.units=unigram" in check(train, test, decode__bleu_tokenize="auto")[0]["unspaced_text"]
    )
    subwords = {"data__units": "unigram", "decode__bleu_tokenize": "auto"}
    assert "unspaced_text" not in check(train, test, **subwords)[0]


@pytest.mark.parametrize(
    ("line", "script"),
    [
        ("猫がソファで眠っている。", "ja"),
        ("猫 が ソファ で 眠 っ て い る 。", None),
        ("今天天气很好", "zh"),
        ("ภาษาไทยง่ายมากสำหรับฉัน", "th"),
        ("고양이가 소파에서 잔다", None),
        ("The sign says 東京 in red.", None),
    ],
)
def test_a_script_without_spaces_is_recognised(line, script):
    assert scripts.unspaced_script([line]) == script


def test_mixed_unicode_forms_are_named(check):
    mixed = changed(TEST[:50], lambda line: unicodedata.normalize("NFD", f"Männer {line}"))
    assert "50.0% of the test targets" in check(test=mixed + TEST[50:])[0]["unicode_forms"]


def test_sides_that_slip_or_are_shuffled_look_misaligned(check):
    sources, targets = map(list, zip(*TRAIN, strict=True))
    slipped = list(zip(sources, targets[:390] + targets[391:], strict=False))
    assert "by pair 600" in check(slipped + TEST[:9])[0]["misaligned"]
    random.Random(0).shuffle(targets)
    assert "says nothing" in check(list(zip(sources, targets, strict=True)))[0]["misaligned"]


@pytest.mark.parametrize(
    "line", ["Ẹ̀kọ́ dára.", "ภาษาไทย ง่าย", "See https://a.b/c?d=1, it’s 5% off."]
)
def test_moses_warns_where_it_would_damage_the_text(line, check):
    pairs = [(f"Hello, world {n}!", line) for n in range(20)]
    message = check(pairs, pairs, data__tokenize="moses")[0]["moses_damage"]
    assert "100% of the training targets" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, {"data.corpus": "multi30k_raw", "data.tokenize": "moses"}, {"data.units": "unigram"}],
)
def test_multi30k_raises_no_alarm(settings, printed):
    if not os.environ.get("JAXMT_DATA_DIR"):
        pytest.skip("needs Multi30k in $JAXMT_DATA_DIR")
    shown = printed("check", "--config=luong:multi30k", *flags(settings))
    assert "29,000" in shown and shown.endswith("No warnings.\n")
