import random

import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from jaxmt.metrics import sentences
from jaxmt.metrics.comparisons import Sample

RNG = random.Random(0)
REFERENCES = [" ".join(RNG.choices("abcdefghij", k=RNG.randint(1, 25))) for _ in range(200)]


def noisy(rate, seed):
    rng = random.Random(seed)
    return [" ".join(w for w in line.split() if rng.random() > rate) for line in REFERENCES]


def resampled_bleu(counts):
    scores = sentences.bleu_of_each(counts.sum(axis=1)).tolist()
    return Sample(scores, sentences.resampled_by_seed(counts)).resampled_mean


@pytest.mark.parametrize("tokenize", ["none", "13a"])
def test_summed_counts_give_sacrebleus_corpus_score(tokenize):
    hypotheses, references = noisy(0.3, 1), [REFERENCES, noisy(0.1, 2)]
    hypotheses[0] += "."
    counts = np.array(sentences.bleu_counts(hypotheses, references, tokenize))
    for part in slice(None), slice(5, 40):
        expected = BLEU(tokenize=tokenize).corpus_score(
            hypotheses[part], [[line or None for line in each[part]] for each in references]
        )
        assert sentences.bleu_of(counts[part].sum(axis=0)) == pytest.approx(expected.score)


@pytest.mark.parametrize("rate", [0.2, 0.22, 0.3])
def test_the_bootstrap_agrees_with_sacrebleus_randomisation_test(rate):
    systems = noisy(0.2, 1), noisy(rate, 2)
    counts = [np.array([sentences.bleu_counts(x, [REFERENCES], "none")]) for x in systems]
    a, b = (sentences.bleu_of(x[0].sum(axis=0)) for x in counts)
    first, second = map(resampled_bleu, counts)
    ours = sentences.paired_bootstrap(b - a, second - first)

    metric = BLEU(tokenize="none", references=[REFERENCES])
    peer = PairedTest(list(enumerate(systems)), {"BLEU": metric}, None, "ar", n_samples=2000)
    assert ours["p"] == pytest.approx(peer()[1]["BLEU"][1].p_value, abs=0.06)
    assert ours["low"] < b - a < ours["high"]
    assert (ours["low"] < 0 < ours["high"]) == (ours["p"] > 0.05)


def test_systems_get_the_same_resamples_and_seeds_are_averaged():
    a, b = (sentences.bleu_counts(noisy(0.2, seed), [REFERENCES], "none") for seed in (1, 2))
    first, again, second = (resampled_bleu(np.array([x])) for x in (a, a, b))
    assert first.std() > 0.5
    assert sentences.paired_bootstrap(0, first - again) == {"low": 0, "high": 0, "p": 1}
    assert resampled_bleu(np.array([a, b])) == pytest.approx((first + second) / 2)


@pytest.mark.parametrize("longest", [1, 7, 40, 185, 1000])
def test_buckets_hold_each_sentence_once_and_within_their_bounds(longest):
    lengths = np.random.default_rng(longest).integers(1, longest + 1, 300)
    buckets = sentences.length_buckets(lengths)
    assert sorted(np.concatenate([lines for *_, lines in buckets])) == list(range(300))
    assert all(low <= lengths[i] <= high for low, high, lines in buckets for i in lines)
    assert len(buckets) <= 6
