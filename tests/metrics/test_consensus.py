import random

import numpy as np
from sacrebleu import sentence_chrf

from jaxmt.metrics.consensus import expected_chrf, pairwise_chrf


def test_every_pairs_chrf_is_sacrebleus():
    chance, words = random.Random(0), ["a", "aa", "der", "die", "Straße", "猫", "."]
    texts = ["", "a", "a a a a", *(" ".join(chance.choices(words, k=n)) for n in range(1, 12))]
    expected = np.array([[sentence_chrf(x, [y]).score for y in texts] for x in texts])
    np.testing.assert_allclose(pairwise_chrf(texts), expected, atol=1e-4)
    twice = [*range(len(texts)), 5, 5]  # a candidate counts as often as it was drawn
    means = expected[np.ix_(twice, twice)].mean(axis=1)
    np.testing.assert_allclose(expected_chrf([texts[i] for i in twice]), means, atol=1e-4)
