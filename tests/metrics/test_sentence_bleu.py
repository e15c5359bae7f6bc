import random
import sys

import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from jaxmt.metrics import sentence_bleu
from jaxmt.metrics.significance import Sample, ScoreModel

RNG = random.Random(0)
REFERENCES = [" ".join(RNG.choices("abcdefghij", k=RNG.randint(1, 25))) for _ in range(200)]


def noisy(rate, seed):
    rng = random.Random(seed)
    return [" ".join(w for w in line.split() if rng.random() > rate) for line in REFERENCES]


def resampled_bleu(counts):
    return sentence_bleu.resampled_by_seed(counts).mean(axis=1)


@pytest.mark.parametrize("tokenize", ["none", "13a"])
def test_summed_counts_give_sacrebleus_corpus_score(tokenize):
    hypotheses, references = noisy(0.3, 1), [REFERENCES, noisy(0.1, 2)]
    hypotheses[0] += "."
    counts = np.array(sentence_bleu.bleu_counts(hypotheses, references, tokenize))
    for part in slice(None), slice(5, 40):
        expected = BLEU(tokenize=tokenize).corpus_score(
            hypotheses[part], [[line or None for line in each[part]] for each in references]
        )
        assert sentence_bleu.bleu_of(counts[part].sum(axis=0)) == pytest.approx(expected.score)


@pytest.mark.parametrize("rate", [0.2, 0.22, 0.3])
def test_the_bootstrap_agrees_with_sacrebleus_randomisation_test(rate):
    systems = noisy(0.2, 1), noisy(rate, 2)
    counts = [np.array([sentence_bleu.bleu_counts(x, [REFERENCES], "none")]) for x in systems]
    a, b = (sentence_bleu.bleu_of(x[0].sum(axis=0)) for x in counts)
    samples = [
        Sample({0: score}, sentence_bleu.resampled_by_seed(x), is_fixed=True)
        for score, x in zip((a, b), counts, strict=True)
    ]
    ours = ScoreModel(samples, 1, len(REFERENCES)).estimate({1: 1, 0: -1})

    metric = BLEU(tokenize="none", references=[REFERENCES])
    peer = PairedTest(list(enumerate(systems)), {"BLEU": metric}, None, "ar", n_samples=2000)
    assert ours.p_adjusted == pytest.approx(peer()[1]["BLEU"][1].p_value, abs=0.06)
    assert ours.low < b - a < ours.high
    assert (ours.low < 0 < ours.high) == (ours.p_adjusted > 0.05)


def test_systems_get_the_same_resamples_and_seeds_are_averaged():
    a, b = (sentence_bleu.bleu_counts(noisy(0.2, seed), [REFERENCES], "none") for seed in (1, 2))
    first, again, second = (resampled_bleu(np.array([x])) for x in (a, a, b))
    assert first.std() > 0.5
    assert (first == again).all()
    assert resampled_bleu(np.array([a, b])) == pytest.approx((first + second) / 2)


@pytest.mark.parametrize("longest", [1, 7, 40, 185, 1000])
def test_buckets_hold_each_sentence_once_and_within_their_bounds(longest):
    lengths = np.random.default_rng(longest).integers(1, longest + 1, 300)
    buckets = sentence_bleu.length_buckets(lengths)
    assert sorted(np.concatenate([lines for *_, lines in buckets])) == list(range(300))
    assert all(low <= lengths[i] <= high for low, high, lines in buckets for i in lines)
    assert len(buckets) <= 6


# From Python 3.12, the `sum` that sacrebleu uses rounds otherwise.
ROUNDING = 0 if sys.version_info < (3, 12) else 1e-13


def plain_bleu(counts, single=False):
    length, reference, *ngrams = counts.astype(int).tolist()
    return BLEU.compute_bleu(ngrams[:4], ngrams[4:], length, reference, "exp", None, single).score


def some_counts(seeds, lines):
    """With empty lines, lines too short for a 4-gram, and lines that match nothing."""
    rng = np.random.default_rng(lines)

    def text():
        return [" ".join(rng.choice([*"abcd"], rng.integers(9))) for _ in range(lines)]

    references = text()
    return np.array([sentence_bleu.bleu_counts(text(), [references], "none") for _ in range(seeds)])


@pytest.mark.parametrize("single", [False, True])
def test_bleu_of_arrays_is_sacrebleus(single):
    counts = some_counts(3, 300)
    expected = [[plain_bleu(x, single) for x in seed] for seed in counts]
    np.testing.assert_allclose(sentence_bleu.bleu_of_each(counts, single), expected, rtol=ROUNDING)


@pytest.mark.parametrize("seeds, lines", [(1, 1), (3, 4), (2, 300), (1, 4)])
def test_resampling_in_blocks_is_resampling_one_by_one(seeds, lines):
    counts, rng, expected = some_counts(seeds, lines), np.random.default_rng(0), []
    for _ in range(sentence_bleu.RESAMPLES):
        drawn = counts[:, rng.integers(lines, size=lines)].sum(axis=1)
        expected.append(list(map(plain_bleu, drawn)))
    np.testing.assert_allclose(sentence_bleu.resampled_by_seed(counts), expected, rtol=ROUNDING)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([2, 100, 100, 100], [(1, 10, 102), (11, 15, 100), (16, 20, 100)]),
        ([100, 2, 100, 100], [(1, 5, 100), (6, 15, 102), (16, 20, 100)]),
        ([60, 60, 0, 12], [(1, 5, 60), (6, 20, 72)]),
        ([3, 3, 3, 3], [(1, 20, 12)]),
    ],
)
def test_a_bucket_of_a_few_sentences_joins_its_neighbour(sizes, expected):
    buckets = sentence_bleu.length_buckets(np.repeat([5, 10, 15, 20], sizes))
    assert [(low, high, len(lines)) for low, high, lines in buckets] == expected
