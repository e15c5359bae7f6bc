"""The statistics that are worked out on arrays, against sacrebleu's and SciPy's own."""

import sys

import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from scipy.stats import ttest_ind

from jaxmt.metrics import sentences
from jaxmt.metrics.seeds import welch

# From Python 3.12, the `sum` that sacrebleu uses rounds otherwise.
ROUNDING = 0 if sys.version_info < (3, 12) else 1e-13


def plain_bleu(counts, single=False):
    length, reference, *ngrams = counts.astype(int).tolist()
    return BLEU.compute_bleu(ngrams[:4], ngrams[4:], length, reference, "exp", None, single).score


def some_counts(seeds, lines):
    """With empty lines, lines too short for a 4-gram, and lines that match nothing."""
    random = np.random.default_rng(lines)

    def text():
        return [" ".join(random.choice([*"abcd"], random.integers(9))) for _ in range(lines)]

    references = text()
    return np.array([sentences.bleu_counts(text(), [references], "none") for _ in range(seeds)])


@pytest.mark.parametrize("single", [False, True])
def test_bleu_of_arrays_is_sacrebleus(single):
    counts = some_counts(3, 300)
    expected = [[plain_bleu(x, single) for x in seed] for seed in counts]
    np.testing.assert_allclose(sentences.bleu_of_each(counts, single), expected, rtol=ROUNDING)


@pytest.mark.parametrize("seeds, lines", [(1, 1), (3, 4), (2, 300), (1, 4)])
def test_resampling_in_blocks_is_resampling_one_by_one(seeds, lines):
    counts, random, expected = some_counts(seeds, lines), np.random.default_rng(0), []
    for _ in range(sentences.RESAMPLES):
        drawn = counts[:, random.integers(lines, size=lines)].sum(axis=1)
        expected.append(list(map(plain_bleu, drawn)))
    np.testing.assert_allclose(sentences.resampled_by_seed(counts), expected, rtol=ROUNDING)


@pytest.mark.filterwarnings("ignore:Precision loss")
def test_welchs_test_is_scipys():
    random = np.random.default_rng(0)
    pairs = [
        [random.normal(20, 2, n).tolist() for n in random.integers(2, 7, 2)] for _ in range(50)
    ]
    for row, baseline in *pairs, ([1.0, 1.0], [2.0, 3.0]), ([1.0, 2.0], [2.0, 1.0]):
        found, expected = welch(row, baseline), ttest_ind(row, baseline, equal_var=False)
        assert (found["t"], found["p"]) == pytest.approx(tuple(expected), rel=1e-10)
