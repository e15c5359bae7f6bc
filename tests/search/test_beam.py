import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmt.metrics.translation import bleu
from jaxmt.search.beam import beam_search, over_beam
from jaxmt.text.tokenizers.words import BOS, EOS, PAD, UNK, WordTokenizer

A, B = 4, 5
VOCAB = 6
WORDS = (UNK, A, B)


def code(prefix):
    """A number for each prefix, which the stub keeps as its state."""
    return sum(word * VOCAB**place for place, word in enumerate(reversed([BOS, *prefix])))


def search(log_probs, limits, attention=None, mask=None, **options):
    """Beam search over a stub whose outputs are looked up by sentence and whole prefix."""
    batch = len(limits)
    mask = np.ones((batch, 1), bool) if mask is None else mask

    def stepper(sentence, state, words):
        state = (state * VOCAB + words) % log_probs.shape[1]
        weights = None if attention is None else jnp.asarray(attention)[sentence, state]
        return state, jnp.asarray(log_probs)[sentence, state], weights

    fixed = {"width": max(limits) + 1, "bos": BOS, "eos": EOS, "banned": (PAD, BOS)}
    start = jnp.arange(batch), jnp.zeros(batch, jnp.int32), jnp.array(mask), jnp.array(limits)
    run = jax.jit(lambda: beam_search(over_beam(stepper), *start, **fixed, **options))
    found = jax.device_get(run())
    return [
        [
            (tuple(tokens[:length]), score, list(peaks[: length + 1]))
            for tokens, peaks, length, _, score in zip(*(x[row] for x in found), strict=True)
            if score > -np.inf
        ]
        for row in range(batch)
    ]


def random_model(batch, longest):
    rng = np.random.default_rng(longest)
    prefixes = VOCAB ** (longest + 1)
    log_probs = np.log(rng.dirichlet(np.ones(VOCAB), (batch, prefixes))).astype("f")
    return log_probs, rng.dirichlet(np.ones(3) / 2, (batch, prefixes)).astype("f")


def stub(table, longest):
    """`table` maps a prefix to its next words' probabilities; everything else has none."""
    log_probs = np.full((1, VOCAB ** (longest + 1), VOCAB), -np.inf, "f")
    for prefix, words in table.items():
        for word, probability in words.items():
            log_probs[0, code(prefix), word] = math.log(probability)
    return log_probs


@pytest.mark.parametrize(("alpha", "beta"), [(0, 0), (0.6, 0), (3, 0), (1, 0.4)])
def test_a_beam_wide_enough_equals_brute_force(alpha, beta):
    limits = [4, 2, 3, 4]
    log_probs, attention = random_model(4, 4)
    mask = np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0], [1, 1, 1]], bool)
    penalties = {"length_penalty": alpha, "coverage_penalty": beta}
    found = search(log_probs, limits, attention, mask, beam_size=108, nbest=6, **penalties)
    for row, limit in enumerate(limits):
        ranked = []
        for length in range(limit + 1):
            for output in itertools.product(WORDS, repeat=length):
                states = [code(output[:t]) for t in range(length + 1)]
                weights = attention[row, states][:, mask[row]]
                score = log_probs[row, states, [*output, EOS]].sum() / ((6 + length) / 6) ** alpha
                score += beta * np.log(np.clip(weights.sum(0), 1e-6, 1)).sum()
                ranked.append((output, pytest.approx(score, abs=1e-4), list(weights.argmax(1))))
        assert found[row] == sorted(ranked, key=lambda item: -item[1].expected)[:6]


@pytest.mark.parametrize("beam", [1, 2, 3])
def test_a_narrow_beam_equals_a_plain_python_one(beam):
    log_probs, _ = random_model(8, 5)
    found = search(log_probs, [5] * 8, beam_size=beam, nbest=beam, length_penalty=1.0)
    for row in range(8):
        live, finished = [(0.0, ())], []
        for t in range(6):
            candidates = [
                (total + log_probs[row, code(prefix), word], (*prefix, word))
                for total, prefix in live
                for word in ([EOS] if t == 5 else [*WORDS, EOS])
            ]
            kept = sorted(candidates, reverse=True)[:beam]
            finished += [(total / ((6 + t) / 6), p[:-1]) for total, p in kept if p[-1] == EOS]
            live = [item for item in kept if item[1][-1] != EOS]
        assert [x[0] for x in found[row]] == [p for _, p in sorted(finished, reverse=True)[:beam]]


def test_a_model_that_ends_at_once_gives_empty_lines_and_no_bleu():
    (found,) = search(stub({(): {EOS: 1.0}}, 3), [3], beam_size=4, nbest=4)
    assert [(tokens, score) for tokens, score, _ in found] == [((), 0.0)]
    assert (
        bleu([WordTokenizer([]).decode(found[0][0])], [["cats drink milk today"]], "none")[0] == 0
    )


def test_a_model_that_never_ends_gives_the_maximum_length_without_reserved_symbols():
    log_probs = np.full((2, VOCAB, VOCAB), -np.inf, "f")
    log_probs[..., [PAD, BOS, A, B]] = np.log([0.4, 0.4, 0.15, 0.05])
    found = search(log_probs, [7, 3], beam_size=4)
    assert [hypotheses[0][0] for hypotheses in found] == [(A,) * 7, (A,) * 3]


@pytest.mark.parametrize("nbest", [1, 4])
def test_search_goes_on_while_a_longer_output_can_still_win(nbest):
    table = {(): {A: 0.5, B: 0.45, EOS: 0.05}, (A,): {A: 0.9, EOS: 0.1}, (A, A): {EOS: 1.0}}
    table |= {(B,) * n: {B: 0.99} for n in range(1, 5)} | {(B,) * 5: {EOS: 1.0}}
    options = {"beam_size": 4, "nbest": nbest}
    assert search(stub(table, 6), [6], **options)[0][0][0] == (A, A)
    (found,) = search(stub(table, 6), [6], length_penalty=1.0, **options)
    assert [tokens for tokens, _, _ in found] == [(B,) * 5, (A, A), (A,), ()][:nbest]
    scores = [score for _, score, _ in found]
    assert scores == sorted(scores, reverse=True)


def test_attention_on_padding_or_exact_zeros_breaks_nothing():
    log_probs = np.repeat(stub({(): {UNK: 1.0}, (UNK,): {EOS: 1.0}}, 2), 2, axis=0)
    attention = np.zeros((*log_probs.shape[:2], 10), "f")
    attention[..., 7] = 1
    mask = np.arange(10) < np.array([[1], [10]])
    short, long = search(log_probs, [2, 2], attention, mask, beam_size=2, coverage_penalty=0.2)
    assert (short[0][2], long[0][2]) == ([0, 0], [7, 7])


@pytest.mark.parametrize("at_once", [1, 3])
def test_sentences_that_wait_their_turn_get_the_same_hypotheses(at_once):
    log_probs, attention = random_model(7, 4)
    mask = np.arange(3) < np.array([3, 1, 0, 2, 3, 3, 2])[:, None]
    given = log_probs, [4, 1, 0, 3, 4, 2, 4], attention, mask
    options = {"beam_size": 3, "nbest": 2, "length_penalty": 1.0, "coverage_penalty": 0.2}
    expected = [
        [(tokens, pytest.approx(score), peaks) for tokens, score, peaks in hypotheses]
        for hypotheses in search(*given, **options)
    ]
    assert search(*given, at_once=at_once, **options) == expected
    assert [len(hypotheses) for hypotheses in expected] == [2, 2, 0, 2, 2, 2, 2]


@pytest.mark.parametrize("prefix", [(), (B,), (A, A)])
def test_a_nan_after_any_live_prefix_leaves_only_its_own_sentence_without_a_result(prefix):
    table = {(): {A: 0.5, B: 0.4, EOS: 0.1}, (A,): {A: 1.0}, (B,): {EOS: 1.0}, (A, A): {EOS: 1.0}}
    log_probs = np.repeat(stub(table, 2), 2, axis=0)
    log_probs[0, code(prefix)] = np.nan
    broken, sound = search(log_probs, [2, 2], beam_size=3, at_once=1)
    assert not broken and sound[0][0] == (A, A)
