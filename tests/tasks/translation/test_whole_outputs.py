"""Lines of several sentences, outputs that reach the length limit, and distinct n-best lists."""

import itertools
import json
import random
import shutil

import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.data.splits import Split
from jaxmt.inference import length_limit, nbest
from jaxmt.inference.results import Hypothesis
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.translation.evaluation import dev_scores, evaluate
from tests.helpers import TINY, WORDS, write_pair

SENTENCES = ["cats drink milk .", "dogs eat fish .", "see the big cats ."]
PARAGRAPH = " ".join(SENTENCES)
SHORT = {"max_length_ratio": 0.0, "max_length_extra": 3}


@pytest.fixture(scope="module")
def translator(trained):
    return jaxmt.load(trained)


def changed(trained, folder, **decode):
    """A copy of the run with other decoding settings."""
    shutil.copytree(trained, folder)
    settings = json.loads((folder / "config.json").read_bytes())
    settings["decode"] |= decode
    (folder / "config.json").write_text(json.dumps(settings))
    return folder


def scored(translator, folder, sources, **decode):
    """The result and the outputs of a run whose test set has these sources."""
    split = Split("test", True, ["", ""], sources, [[line.upper() for line in sources]])
    config = merge_and_check(translator._config, {"decode": decode})
    model = translator._engine, translator._weights
    result = evaluate(*model, config, {"test": split}, RunFolder(folder))
    return result, (folder / "eval/test.txt").read_text().splitlines()


def test_a_line_is_translated_sentence_by_sentence(translator):
    each = translator.translate(SENTENCES, split_sentences=False)
    assert [x.split()[:3] for x in each] == [x.upper().split()[:3] for x in SENTENCES]
    assert translator.translate([PARAGRAPH, "", SENTENCES[1]]) == [" ".join(each), "", each[1]]
    assert translator.translate([PARAGRAPH], split_sentences=False) != [" ".join(each)]
    assert translator.sample([PARAGRAPH], 2, top_k=1)[0][1].text == " ".join(each)


def test_a_lines_sentences_have_draws_of_their_own(translator):
    alone, twice = (
        translator.sample([x], 8, temperature=5)[0] for x in ("cats .", "cats . cats .")
    )
    assert all(both.text.startswith(one.text) for one, both in zip(alone, twice, strict=True))
    assert [x.log_prob for x in twice] != pytest.approx([2 * x.log_prob for x in alone])


def test_the_runs_setting_is_the_default_and_the_flags_overrule_it(trained, tmp_path, printed):
    (tmp_path / "input").write_text(PARAGRAPH)
    unsplit = changed(trained, tmp_path / "run", split_sentences=False)

    def output(run, *flags):
        return printed("translate", run, f"--input={tmp_path / 'input'}", *flags)

    assert output(unsplit, "--split-sentences") == output(trained) != output(unsplit)
    assert output(trained, "--no-split-sentences") == output(unsplit)


def test_a_line_with_a_prefix_is_not_split(translator):
    whole = translator.translate([PARAGRAPH], prefixes=["RED"], split_sentences=False)
    found = translator.translate([PARAGRAPH] * 2, prefixes=["RED", ""])
    assert found == whole + translator.translate([PARAGRAPH])
    with pytest.raises(jaxmt.InputError, match="cannot be given a prefix"):
        translator.translate([PARAGRAPH], prefixes=["RED"], split_sentences=True)


def test_only_a_model_that_translates_splits(translator, trained, tmp_path):
    other = jaxmt.load(changed(trained, tmp_path / "run", metric="rouge"))
    assert other.translate([PARAGRAPH]) == translator.translate([PARAGRAPH], split_sentences=False)
    with pytest.raises(jaxmt.InputError, match="does not translate"):
        other.translate([PARAGRAPH], split_sentences=True)


def test_a_split_lines_nbest_list_has_the_best_combinations(translator):
    every = itertools.product(*translator.nbest(SENTENCES, 4))
    ranked = sorted((-sum(x.score for x in own), " ".join(x.text for x in own)) for own in every)
    (found,) = translator.nbest([PARAGRAPH], 4)
    assert [(x.text, x.score) for x in found] == [(x, pytest.approx(-y)) for y, x in ranked[:4]]
    assert [found[0].text] == translator.translate([PARAGRAPH])


@pytest.mark.parametrize("splits", [True, False])
def test_a_run_scores_what_translate_gives(splits, translator, tmp_path):
    lines = [PARAGRAPH, "red fish"]
    result, outputs = scored(translator, tmp_path, lines, split_sentences=splits)
    assert outputs == translator.translate(lines, split_sentences=splits)
    assert result.splits["test"].split_lines == splits


def test_dev_scores_are_of_split_lines_too(translator, tmp_path, monkeypatch):
    config = merge_and_check(translator._config, {"train.dev_beam_size": 4})
    monkeypatch.setattr(translator._engine.network, "config", config)
    dev = Split("dev", True, ["", ""], [PARAGRAPH], [translator.translate([PARAGRAPH])])
    assert dev_scores(translator._engine, translator._weights, dev, {})["bleu"] == pytest.approx(
        100
    )


def test_outputs_that_reach_the_length_limit_are_counted(translator, trained, tmp_path, capsys):
    lines = ["cats eat", "the big dogs eat red fish", "", "milk"]
    result, _ = scored(translator, tmp_path, lines)
    assert result.splits["test"].reached_limit == 0 and not length_limit.notices(result)
    result, outputs = scored(translator, tmp_path, lines, **SHORT)
    assert [len(x.split()) for x in outputs] == [2, 3, 0, 1] and result.splits[
        "test"
    ].reached_limit == 1
    assert "decode.max_length_ratio" in length_limit.notices(result)[0].message

    run = changed(trained, tmp_path / "run", **SHORT)
    (tmp_path / "input").write_text("\n".join(lines))
    assert main(["translate", str(run), f"--input={tmp_path / 'input'}", "--format=jsonl"]) == 0
    written, said = capsys.readouterr()
    flags = [json.loads(x)["hypotheses"][0]["reached_limit"] for x in written.splitlines()]
    assert flags == [False, True, False, False]
    assert "1 of 4 outputs reached the length limit" in said and "decode.max_length_ratio" in said


def test_repeated_texts_are_replaced_from_a_wider_beam():
    def listed(*pairs):
        return [Hypothesis(text, score, score) for text, score in pairs]

    def search(lines, width):
        asked.append((lines, width))
        return [listed(("", -0.5), ("ab", -1), ("c", -4), *[("d", -5), ("e", -6)] * (width > 12))]

    asked, sound = [], listed(("x", -1), ("y", -2))
    lists = [sound, listed(("a@@ b", -1), ("ab", -2), ("ab", -3))]
    found = nbest.replace_repeats(lists, 3, 3, 1000, search)
    assert found == [sound, listed(("a@@ b", -1), ("c", -4), ("d", -5))]
    assert asked == [([1], 12), ([1], 48)]


@pytest.mark.slow
def test_a_model_of_sampled_subwords_gives_distinct_texts(tmp_path):
    chance = random.Random(0)
    lines = [" ".join(chance.sample(WORDS, chance.randint(2, 4))) for _ in range(600)]
    settings = {"data.train": write_pair(tmp_path / "train", lines, map(str.upper, lines))}
    settings |= {"data.units": "unigram", "data.sampling_alpha": 0.1, "train.steps": 600}
    jaxmt.train(TINY | settings | {"decode.beam_size": 5}, tmp_path / "run")
    model, lines = jaxmt.load(tmp_path / "run"), lines[:5]
    beams = model._engine.search(model._weights, lines, model._config.decode, 5)
    assert any(len(set(map(model._engine._text, own))) < 5 for own in beams)
    lists = model.nbest(lines, 5)
    assert [len({x.text for x in own}) for own in lists] == [5] * 5
    assert [own[0].text for own in lists] == model.translate(lines)
    assert all(own == sorted(own, key=lambda x: -x.score) for own in lists)
