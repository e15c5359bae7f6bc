import json
import math
import shutil

import pytest

import jaxmt
from jaxmt.inference.results import TokenHypothesis
from tests.helpers import WORDS

LINES = [" ".join((WORDS * 2)[n : 2 * n]) for n in (1, 2, 4, 6, 9)] + [
    "milk",
    " ".join(WORDS + WORDS[:5]),
]


@pytest.fixture(scope="module")
def translator(trained, tmp_path_factory):
    return jaxmt.load(shutil.copytree(trained, tmp_path_factory.mktemp("moved") / "run"))


def test_blank_lines_stay_blank_and_spacing_does_not_matter(translator):
    lines = ["cats drink milk", "", "   ", " cats  drink\tmilk\r"]
    assert translator.translate(lines) == ["CATS DRINK MILK", "", "", "CATS DRINK MILK"]
    assert translator.translate([]) == []


def test_batch_size_and_order_change_no_nbest_list(translator):
    def lists(lines, batch_size):
        return translator.nbest(lines, 4, beam=4, batch_size=batch_size, length_penalty=0.6)

    expected = lists(LINES, 1)
    assert all(len({h.text for h in hypotheses}) == 4 for hypotheses in expected)
    for found in lists(LINES, 3), lists(LINES, 7), lists(LINES[::-1], 3)[::-1]:
        assert [[(h.text, h.score) for h in hs] for hs in found] == [
            [(h.text, pytest.approx(h.score, abs=1e-4)) for h in hs] for hs in expected
        ]


def test_search_and_forced_scoring_agree(translator):
    (hypotheses,) = translator.nbest(["dogs eat fish"], 4, beam=4, length_penalty=0.6)
    scores = translator.score(["dogs eat fish"] * 4, [h.text for h in hypotheses])
    lengths = [len(h.text.split()) + 1 for h in hypotheses]
    assert scores.log_probs == pytest.approx([h.log_prob for h in hypotheses], abs=1e-4)
    assert [h.score for h in hypotheses] == pytest.approx(
        [p / ((5 + n) / 6) ** 0.6 for p, n in zip(scores.log_probs, lengths, strict=True)], abs=1e-4
    )
    assert scores.tokens == sum(lengths)
    assert scores.perplexity == pytest.approx(math.exp(-sum(scores.log_probs) / sum(lengths)))


def test_a_blank_pair_counts_for_nothing_but_a_half_blank_one_is_scored(translator):
    scores = translator.score(["cats", "", "", "cats"], ["CATS", " ", "CATS", ""])
    assert scores.tokens == 2 + 0 + 2 + 1
    assert scores.log_probs[1] == 0 and all(-math.inf < scores.log_probs[i] < 0 for i in (0, 2, 3))


def test_an_unknown_word_is_copied_from_its_own_line(translator):
    lines = ["Zorblat", " ".join(WORDS), "the Zorblat see Quux"]
    assert translator.translate(lines)[::2] == ["<unk>", "THE <unk> SEE <unk>"]
    assert translator.translate(lines, replace_unk=True)[::2] == ["Zorblat", "THE Zorblat SEE Quux"]


def test_the_alignment_is_the_emitting_steps_or_the_next(translator):
    found = TokenHypothesis(ids=[1, 1], peaks=[2, 0, 1], score=0, log_prob=0)
    assert translator._postprocessor.text(found, "a b c", "emit") == "c a"
    assert translator._postprocessor.text(found, "a b c", "read") == "a b"


def test_a_very_long_line_keeps_its_neighbours_in_place(translator):
    first, long, last = translator.translate(
        ["cats drink milk", "red fish " * 150, "dogs eat fish"]
    )
    assert (first, last) == ("CATS DRINK MILK", "DOGS EAT FISH")
    assert long


def test_bad_arguments_are_refused(translator):
    with pytest.raises(jaxmt.InputError, match="not one string"):
        translator.translate("cats drink milk")
    with pytest.raises(jaxmt.InputError, match="beam size"):
        translator.nbest(["cats"], 3, beam=2)
    with pytest.raises(jaxmt.InputError, match="2 sources but 1 targets"):
        translator.score(["a", "b"], ["A"])


def test_checkpoints_are_chosen_by_name_or_step(trained):
    assert (jaxmt.load(trained, "latest").step, jaxmt.load(trained, 800).step) == (1200, 800)
    with pytest.raises(jaxmt.InputError, match="no checkpoint 7: use best, latest, .*800, 1200"):
        jaxmt.load(trained, 7)


def test_a_damaged_or_newer_run_is_named(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    for path in (run / "checkpoints" / "1200" / "weights").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:10])
    with pytest.raises(jaxmt.InputError, match="1200/weights/.* is damaged"):
        jaxmt.load(run, 1200)
    assert jaxmt.load(run, "latest").step == 800
    (run / "manifest.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(jaxmt.InputError, match="format version 3"):
        jaxmt.load(run)
