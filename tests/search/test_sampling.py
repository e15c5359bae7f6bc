import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chisquare

from jaxmt.search.sampling import narrowed, sample

BOS, EOS, DRAWS = 0, 1, 20_000
TABLE = np.random.default_rng(0).dirichlet(np.ones(5) * 2, 5)


def narrow(p, temperature, top_k, top_p):
    p = p ** (1 / temperature)
    ranked = sorted(range(len(p)), key=lambda word: -p[word])[: top_k or None]
    kept = []
    while ranked[len(kept) :] and p[kept].sum() < top_p * p[ranked].sum():
        kept.append(ranked[len(kept)])
    return np.array([p[word] * (word in kept) for word in range(len(p))]) / p[kept].sum()


@pytest.mark.parametrize("options", [*itertools.product([0.5, 2], [0, 1, 3, 9], [0.01, 0.7, 1])])
def test_narrowing_against_a_plain_loop(options):
    ours = jax.nn.softmax(narrowed(jnp.log(TABLE), *options))
    assert np.asarray(ours) == pytest.approx(
        np.array([narrow(p, *options) for p in TABLE]), abs=1e-6
    )


def test_outputs_come_as_often_as_a_bigram_model_says():
    options = {"temperature": 0.8, "top_k": 3, "top_p": 0.95}
    drawn = sample(
        lambda _, state, last: (state, jnp.log(TABLE)[last], None),
        None,
        None,
        jnp.ones((DRAWS, 1), bool),
        jnp.full(DRAWS, 2),
        jax.random.split(jax.random.key(0), DRAWS),
        width=3,
        bos=BOS,
        eos=EOS,
        banned=[BOS],
        **options,
    )
    tokens, _, lengths, log_probs, _ = (np.asarray(x)[:, 0] for x in drawn)
    outputs = [tuple(row[:length]) for row, length in zip(tokens.tolist(), lengths, strict=True)]

    def chance(table, words, steps):
        return np.prod([table[pair] for pair in itertools.pairwise([BOS, *words, EOS])][:steps])

    table = np.array([narrow(p * (np.arange(5) != BOS), **options) for p in TABLE])
    counts = collections.Counter(outputs)
    expected = [DRAWS * chance(table, words, 2) for words in counts]
    assert len(counts) > 5 and sum(expected) == pytest.approx(DRAWS)
    assert chisquare(list(counts.values()), expected).pvalue > 0.001
    assert np.exp(log_probs[:50]) == pytest.approx(
        [chance(TABLE, x, 3) for x in outputs[:50]], 1e-4
    )
