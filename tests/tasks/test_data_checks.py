"""`jaxmt check`: each fault is named, and sound text raises no alarm."""

import itertools
import json
import os
import random
import re

import pytest
import sentencepiece

from jaxmt.cli.main import main
from jaxmt.data.corpora import toy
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
        own |= {"data.units": "words", "data.holdout": 0, "decode.bleu_tokenize": "none"}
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
    anagram = (TRAIN[3][0][::-1], TRAIN[3][1][::-1])
    test = [*TEST[:97], anagram, *copied]
    warnings, splits = check(test=test, **settings)
    assert (splits["train"]["dropped"]["overlap"], splits["test"]["in_training"]) == (2, 0)
    assert "test_in_train" not in warnings
    warnings, splits = check(test=test, data__keep_overlap=True, **settings)
    assert splits["test"]["in_training"] == 2
    assert warnings["test_in_train"].startswith("2 of the 100 test pairs share their source or")


@pytest.mark.parametrize("word", ["grüne", "don’t", "Привет", "猫"])
def test_text_that_was_encoded_twice_is_named(word, check):
    garbled = word.encode().decode("latin-1" if word == "Привет" else "cp1252")
    warnings = check(changed(TRAIN[:6], lambda line: f"{garbled} {line}") + TRAIN[6:])[0]
    assert (
        f"In 1.0% of the training targets, text was encoded twice: {garbled!r} stands for"
        in (warnings["encoded_twice"])
    )
    assert "encoded_twice" not in check(changed(TRAIN, lambda x: f"{word} NÃO Âme «é» {x}"))[0]


def test_a_sentencepiece_model_that_changes_characters_is_named(check, tmp_path):
    train = changed(TRAIN, lambda line: f"{line}，ja？")
    for rule, is_named in ("nmt_nfkc", True), ("identity", False):
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=itertools.chain(*train),
            model_prefix=tmp_path / rule,
            vocab_size=200,
            character_coverage=1.0,
            normalization_rule_name=rule,
            minloglevel=2,
        )
        own = {"data__units": "sentencepiece", "data__source_codes": tmp_path / f"{rule}.model"}
        message = check(train, **own)[0].get("lost_characters", "")
        assert ("characters ， ？, which 100% of the targets have" in message) == is_named


def test_unknown_words_get_a_warning_and_nearly_all_unknown_a_refusal(check, tmp_path, capsys):
    half = changed(TEST, lambda line: " ".join(f"{x} zz{x}" for x in line.split()))
    assert "% of the test target words" in check(test=half)[0]["unknown_words"]
    own = {"data.train": write(tmp_path / "a", TRAIN)}
    own["data.dev"] = write(tmp_path / "b", changed(TEST, lambda line: line.replace(" ", "")))
    for command in ["check"], ["train", f"--workdir={tmp_path / 'run'}"]:
        assert main([*command, plain_config(tmp_path), *flags(own | {"data.units": "words"})]) == 2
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


@pytest.mark.parametrize("lost", [0, 390])
def test_sides_that_clearly_slip_are_refused_unless_the_user_insists(lost, check, tmp_path, capsys):
    sources, targets = map(list, zip(*TRAIN, strict=True))
    slipped = list(zip(sources, targets[:lost] + targets[lost + 1 :], strict=False)) + TEST[:9]
    own = {"data.train": write(tmp_path / "a", slipped), "data.holdout": 0}
    assert (
        main(["train", plain_config(tmp_path), f"--workdir={tmp_path / 'run'}", *flags(own)]) == 2
    )
    assert "data.check_alignment=False" in capsys.readouterr().err
    message = check(slipped, data__check_alignment=False)[0]["misaligned"]
    first, last = map(int, re.search(r"between pairs (\d+) and (\d+)", message).groups())
    assert first <= lost + 1 <= last


def test_sides_whose_lengths_say_nothing_get_a_warning(check):
    sources, targets = map(list, zip(*TRAIN, strict=True))
    random.Random(0).shuffle(targets)
    assert "says nothing" in check(list(zip(sources, targets, strict=True)))[0]["misaligned"]


@pytest.mark.parametrize(
    "line", ["Ẹ̀kọ́ dára.", "ภาษาไทย ง่าย", "See https://a.b/c?d=1, it’s 5% off."]
)
def test_moses_warns_where_it_would_damage_the_text(line, check):
    pairs = [(f"Hello, world {n}!", line) for n in range(20)]
    message = check(pairs, pairs, data__tokenize="moses", data__keep_overlap=True)[0][
        "moses_damage"
    ]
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
    assert "29,000" in shown and set(re.findall(r"Warning \((\w+)", shown)) <= {"test_in_train"}
