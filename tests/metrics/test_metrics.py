import math

import pytest

from jaxmt.metrics.seeds import spread, welch
from jaxmt.metrics.translation import perplexity, translation_scores


def test_bleu_with_two_references_by_hand():
    references = [["a b c d x y z"], ["q b c d e f"]]
    scores = translation_scores(["a b c d e"], references, "none")
    assert scores["bleu"] == pytest.approx(100 * math.exp(1 - 6 / 5))  # every n-gram matches
    assert "nrefs:2" in scores["signature"] and "tok:none" in scores["signature"]
    single = translation_scores(["a b c d e"], references[:1], "none")["bleu"]
    assert single == pytest.approx(100 * math.exp(1 - 7 / 5) * (4 / 5 * 3 / 4 * 2 / 3 / 2) ** 0.25)


def test_the_tokenizer_decides_what_a_word_is():
    hypotheses, references = ["the cat sat down ."], [["the cat sat down."]]
    assert translation_scores(hypotheses, references, "13a")["bleu"] == pytest.approx(100)
    assert translation_scores(hypotheses, references, "none")["bleu"] < 60


def test_perplexity():
    assert perplexity(3 * math.log(1 / 8), 3) == pytest.approx(8)
    assert perplexity(-1e9, 3) == perplexity(math.nan, 3) == math.inf


def test_spread_uses_the_sample_deviation():
    assert spread([1, 2, 6]) == {"mean": 3, "std": pytest.approx(math.sqrt(7))}
    assert spread([4]) == {"mean": 4, "std": None}
    assert spread([]) == {"mean": None, "std": None}


def test_welch_against_a_closed_form():
    """Against a constant baseline, three seeds leave 2 degrees of freedom."""
    t = 2 / math.sqrt(7 / 3)
    expected = {"difference": 2, "t": t, "p": 1 - t / math.sqrt(2 + t * t)}
    assert welch([1, 2, 6], [1, 1, 1, 1]) == pytest.approx(expected)


@pytest.mark.parametrize(("row", "baseline"), [([3], [1, 1]), ([3, 3], [1, 1])])
def test_welch_gives_no_p_without_variance_to_go_by(row, baseline):
    assert welch(row, baseline) == {"difference": 2, "t": None, "p": None}
