"""A prefix, a least length and blocked n-grams, against brute force."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmt.search import sampling
from jaxmt.search.selection import NO_WORD, Constraints
from jaxmt.text.tokenizers.words import BOS, EOS, PAD
from tests.search.test_beam import VOCAB, WORDS, A, B, code, random_model, search

LIMIT = 4
PREFIXES = [(), (B,), (A, A, A)]
RULES = [(0, 0, True), (3, 0, False), (0, 1, False), (2, 2, True), (4, 3, False)]


def constraints(min_length, ngram, has_prefixes):
    padded = jnp.array([[*x, *[NO_WORD] * (3 - len(x))] for x in PREFIXES])
    return Constraints(padded if has_prefixes else None, min_length, ngram)


def outputs(prefix, min_length, ngram):
    """A prefix may itself repeat an n-gram."""
    for length in range(max(min_length, len(prefix)), LIMIT + 1):
        for x in itertools.product(WORDS, repeat=length):
            grams = [x[end - ngram : end] if end >= ngram else end for end in range(length + 1)]
            free = range(len(prefix) + 1, length + 1) if ngram else ()
            if x[: len(prefix)] == prefix and not any(grams[t] in grams[:t] for t in free):
                yield x


@pytest.mark.parametrize("rules", RULES)
def test_a_wide_beam_finds_the_best_of_all_that_are_allowed(rules):
    log_probs, _ = random_model(3, LIMIT)
    options = {"beam_size": 108, "nbest": 8, "at_once": 2, "constraints": constraints(*rules)}
    for row, found in enumerate(search(log_probs, [LIMIT] * 3, **options)):
        scores = {
            x: log_probs[row, [code(x[:t]) for t in range(len(x) + 1)], [*x, EOS]].sum()
            for x in outputs(PREFIXES[row] if rules[2] else (), *rules[:2])
        }
        best = sorted(scores, key=scores.get, reverse=True)[:8]
        assert [(x, score) for x, score, _ in found] == [
            (x, pytest.approx(scores[x], abs=1e-4)) for x in best
        ]


@pytest.mark.parametrize("rules", [(2, 2, True), (2, 1, False)])
def test_sampling_draws_all_that_are_allowed_and_no_other(rules):
    count, own = 3000, constraints(*rules)
    own = jax.tree.map(lambda x: x.repeat(count // 3, 0) if np.ndim(x) else x, own)
    drawn = sampling.sample(
        lambda _, state, words: (state, jnp.zeros((count, VOCAB)), None),
        *(None, (), jnp.ones((count, 1), bool), jnp.full(count, LIMIT)),
        jax.random.split(jax.random.key(0), count),
        width=LIMIT + 1,
        bos=BOS,
        eos=EOS,
        banned=(PAD, BOS),
        constraints=own,
    )
    each = zip(drawn.tokens[:, 0].tolist(), drawn.lengths[:, 0].tolist(), strict=True)
    found = [tuple(tokens[:length]) for tokens, length in each]
    for row, prefix in enumerate(PREFIXES if rules[2] else [()]):
        assert set(found[1000 * row :][:1000]) == set(outputs(prefix, *rules[:2]))


def test_epsilon_sampling_keeps_the_likely_words_and_always_the_best():
    log_probs = np.log([[0.5, 0.3, 0.15, 0.05], [0.19, 0.28, 0.27, 0.26]])
    kept = np.isfinite(sampling.narrowed(log_probs, 1.0, 0, 1.0, 0.29))
    assert kept.tolist() == [[True, True, False, False], [False, True, False, False]]
