import math

import pytest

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
