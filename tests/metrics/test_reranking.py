import random

import numpy as np
import pytest
from sacrebleu import sentence_chrf

from jaxmt.metrics import reranking
from jaxmt.metrics.reranking import expected_chrf, pairwise_chrf
from jaxmt.metrics.sentence_bleu import bleu_counts


def lists(seed):
    """The first feature is noise, the second counts right words, and the third never varies."""
    rng, features, counts = random.Random(seed), [], []
    for _ in range(12):
        reference = rng.choices("abcdefgh", k=9)
        candidates = [[w if rng.random() < 0.7 else "x" for w in reference] for _ in range(6)]
        features.append(np.array([[rng.gauss(0, 9), -x.count("x"), 1] for x in candidates]))
        texts = list(map(" ".join, candidates))
        counts.append(np.array(bleu_counts(texts, [[" ".join(reference)] * 6], "none")))
    return features, counts


@pytest.mark.parametrize("seed", range(3))
def test_the_line_search_is_at_least_as_good_as_a_fine_scan(seed):
    given, (weights, direction) = lists(seed), np.random.default_rng(seed).normal(size=(2, 3))
    scan = [
        reranking.bleu_under(weights + x * direction, *given) for x in np.linspace(-20, 20, 801)
    ]
    step = reranking.line_search(weights, direction, *given)
    assert reranking.bleu_under(weights + step * direction, *given) >= max(scan) > min(scan)


def test_tuning_finds_the_feature_that_matters_and_it_holds_on_other_lists():
    start = np.array([1.0, 0, 0])
    tuned = reranking.tune_weights(start, *lists(0))
    assert tuned[1] > 0.8 and tuned[2] == 0
    assert reranking.bleu_under(tuned, *lists(1)) > reranking.bleu_under(start, *lists(1)) + 10


def test_every_pairs_chrf_is_sacrebleus():
    chance, words = random.Random(0), ["a", "aa", "der", "die", "Straße", "猫", "."]
    texts = ["", "a", "a a a a", *(" ".join(chance.choices(words, k=n)) for n in range(1, 12))]
    expected = np.array([[sentence_chrf(x, [y]).score for y in texts] for x in texts])
    np.testing.assert_allclose(pairwise_chrf(texts), expected, atol=1e-4)
    twice = [*range(len(texts)), 5, 5]  # a candidate counts as often as it was drawn
    means = expected[np.ix_(twice, twice)].mean(axis=1)
    np.testing.assert_allclose(expected_chrf([texts[i] for i in twice]), means, atol=1e-4)
