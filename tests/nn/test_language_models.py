"""Every neural language model against its equations: in scoring, sampling and training."""

import functools

import jax
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from jaxmt.data.streams import Windows
from jaxmt.nn.recurrent.cells import GRU
from jaxmt.runtime.devices import Devices
from jaxmt.tasks import traits
from jaxmt.tasks.language import engine as language_engine
from jaxmt.tasks.language.engine import SamplingOptions, StreamEngine
from jaxmt.tasks.language.network import LanguageNetwork
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.text.tokenizers.words import EOS, WordTokenizer
from tests.nn import language_oracle

WORDS = WordTokenizer(list("abcdefg"))
LINES = ["a b c", "g", "d e f g a b z c c d e a", "b a", "c c d e"]
FORWARD, TRANSFORMER = {"decoder": "feed_forward"}, {"decoder": "transformer"}
MODELS = {
    "linear": FORWARD | {"order": 3, "feed_forward.activation": "none"},
    "bengio": FORWARD | {"order": 4, "feed_forward.direct": True},
    "sigmoid": FORWARD | {"order": 2, "feed_forward.activation": "sigmoid"},
    "relu": FORWARD | {"order": 9, "feed_forward.activation": "relu"},
    "elman": {"cell": "elman"},
    "deep": {"cell": "deep_rnn", "readout": "relu"},
    "gru": {"cell": "gru"},
    "lstm": {},
    "nas": {"cell": "nas", "tie_embeddings": "target"},
    "mogrifier": {"cell": "mogrifier", "mogrifier": {"rounds": 3, "rank": 2}}
    | {"cap_input_gate": True, "sum_layers": True},
    "sinusoids": TRANSFORMER,
    "gpt": TRANSFORMER
    | {"transformer": {"positions": "learned", "pre_norm": True, "activation": "gelu"}}
    | {"transformer.bias": True, "transformer.norm_epsilon": 0.01, "tie_embeddings": "target"},
    "xl": TRANSFORMER | {"transformer": {"positions": "relative", "memory": 7}},
    "rotary": TRANSFORMER
    | {"transformer": {"positions": "rotary", "head_size": 4, "key_value_heads": 1, "norm": "rms"}}
    | {"transformer.activation": "swiglu", "transformer.sliding_window": 2},
    "buckets": TRANSFORMER | {"transformer": {"positions": "buckets", "query_key_norm": True}},
    "grouped xl": TRANSFORMER
    | {"transformer": {"positions": "relative", "memory": 3, "head_size": 2, "key_value_heads": 1}},
}
WINDOW = 6


def build(model):
    base = {"encoder": "none", "hidden_size": 6, "embed_size": 4, "transformer.heads": 2}
    train = {"batch_size": 2, "window": WINDOW}
    task = LanguageNetwork(
        merge_and_check({"model": base | {"dropout": 0} | model, "train": train}), (WORDS,) * 2
    )
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda x: rng.normal(0, 0.6, x.shape).astype("f"), task.weight_shapes)
    return StreamEngine(task, Devices(1)), weights


@functools.cache
def built(name):
    return build(MODELS[name])


def expected(engine, weights, ids, first=EOS):
    """With a limited context, each word after the first window's is new to a window that begins
    at a multiple of half the context."""
    config, read = engine.network.config, [first, *ids[:-1]]
    if not traits.context_length(config):
        return language_oracle.log_probs(config.model, weights, read)[range(len(ids)), ids]
    starts = [max(0, (t - WINDOW) // 3 * 3 + 3) for t in range(len(ids))]
    each = (
        language_oracle.log_probs(config.model, weights, read[a : t + 1])
        for t, a in enumerate(starts)
    )
    return np.array([x[-1, word] for x, word in zip(each, ids, strict=True)])


@pytest.mark.parametrize("name", MODELS)
def test_a_text_is_scored_by_the_equations_across_windows(name, monkeypatch):
    monkeypatch.setattr(language_engine, "MAX_WIDTH", 8)
    engine, weights = built(name)
    stream = engine.stream(LINES)
    assert_allclose(
        engine.force_decode(weights, stream), expected(engine, weights, stream.ids), atol=2e-4
    )


@pytest.mark.parametrize("name", ["bengio", "lstm", "gpt", "xl"])
def test_independent_lines_each_start_afresh(name, monkeypatch):
    monkeypatch.setattr(language_engine, "MAX_WIDTH", 8)
    engine, weights = built(name)
    each = [expected(engine, weights, [*WORDS.encode(line), EOS]) for line in LINES]
    found = engine.force_decode(weights, engine.stream(LINES), independent=True)
    assert_allclose(found, np.concatenate(each), atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["bengio", "mogrifier", "sinusoids", "gpt", "xl", "rotary", "buckets"]
)
def test_a_sample_has_the_probability_that_the_equations_give_it(name):
    engine, weights = built(name)
    draws = np.array([(1, 0, number) for number in range(6)])
    found = engine.sample(weights, "b z", draws, SamplingOptions(2.0, 0, 1.0, 3))
    assert len({tuple(row) for row in found.tokens[:, 0].tolist()}) > 2
    for ids, length, log_prob in zip(found.tokens, found.lengths, found.log_probs, strict=True):
        line = [*WORDS.encode("b z"), *ids[0, : length[0]], EOS]
        assert_allclose(log_prob[0], expected(engine, weights, line)[2:].sum(), atol=2e-4)


@pytest.mark.parametrize("name", ["bengio", "nas", "xl"])
def test_an_epoch_of_windows_carries_each_rows_state_and_the_next_starts_afresh(name, monkeypatch):
    monkeypatch.setattr(language_engine, "MIN_QUICK_ROW", 10)
    engine, weights = built(name)
    stream, loss = engine.stream(LINES), jax.jit(engine.network.loss)
    windows, carry, losses = Windows(stream, 2, WINDOW), engine.network.first_carry(), []
    assert (len(stream), windows.steps_per_epoch) == (27, 3)
    for step in range(4):
        total, totals = loss(weights, windows.share(step), jax.random.key(0), carry)
        carry, losses = totals.carry, [*losses, total]
    ids = stream.ids
    rows = expected(engine, weights, ids[:14]), expected(engine, weights, ids[14:], ids[13])
    assert_allclose(sum(losses[:3]), -np.concatenate(rows).sum(), rtol=1e-5)
    assert_allclose(losses[3], losses[0], rtol=1e-6)
    assert_allclose(engine.force_decode_quickly(weights, stream), np.concatenate(rows), atol=2e-4)


@pytest.mark.parametrize("name", ["deep", "nas", "mogrifier", "xl"])
def test_the_gradient_is_the_slope_of_the_equations(name):
    engine, weights = built(name)
    task, stream, rng = engine.network, engine.stream(LINES), np.random.default_rng(1)
    window = Windows(stream, 2, WINDOW).share(0)
    gradients = jax.jit(jax.grad(task.loss, has_aux=True))(
        weights, window, jax.random.key(0), task.first_carry()
    )[0]
    direction = jax.tree.map(lambda x: rng.normal(size=x.shape), weights)

    def loss(distance):
        moved = jax.tree.map(lambda w, d: w + distance * d, weights, direction)
        rows = zip(window.target, window.previous[:, 0], strict=True)
        return -sum(expected(engine, moved, *row).sum() for row in rows)

    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradients, direction)))
    assert_allclose(slope, (loss(1e-6) - loss(-1e-6)) / 2e-6, rtol=2e-3)


def gradients_under(settings):
    engine, weights = build({"num_layers": 1, "hidden_size": 20, "embed_size": 20} | settings)
    task, stream = engine.network, engine.stream(["a b c d e f g"] * 2)
    window = jax.tree.map(lambda x: x[:1], Windows(stream, 2, WINDOW).share(0))
    return jax.jit(jax.grad(task.loss, has_aux=True))(
        weights, window, jax.random.key(3), task.first_carry()
    )[0]


def dead(gradient, axis):
    """The share of rows or columns that took no part in the window."""
    return np.mean(np.all(np.asarray(gradient) == 0, axis=axis))


@pytest.mark.slow
def test_each_dropout_removes_its_own_unit_for_a_whole_window():
    def cell(settings):
        return gradients_under(settings)["decoder"]["layers"][0]

    assert dead(cell({"input_dropout": 0.4})["input"]["kernel"], 1) < 0.1
    locked = cell({"input_dropout": 0.4, "variational": True, "state_dropout": 0.5})
    assert 0.1 < dead(locked["input"]["kernel"], 1) < 0.8
    assert 0.2 < dead(locked["recurrent"]["kernel"], 1) < 0.8

    both = gradients_under({"weight_dropout": 0.5, "embedding_dropout": 0.5})
    weights = both["decoder"]["layers"][0]
    assert 0.45 < np.mean(weights["recurrent"]["kernel"] == 0) < 0.55
    assert not dead(weights["recurrent"]["kernel"], 1) and np.all(weights["input"]["kernel"] != 0)
    read = both["embedder"]["embedding"][EOS : EOS + WINDOW]
    assert 0 < dead(read, 1) == np.mean(read == 0) < 1


@pytest.mark.slow
def test_dropping_words_leaves_a_deep_models_first_gradient_small():
    """Its biases are still zero, so only a word keeps layer norm's input from being zero."""
    deep = {"num_layers": 4, "transformer.pre_norm": True, "embedding_dropout": 0.9}
    engine, weights = build(MODELS["xl"] | deep)
    task, window = engine.network, Windows(engine.stream(LINES), 2, WINDOW).share(0)
    fresh = jax.tree.map_with_path(
        lambda path, x: x * ("bias" not in jax.tree_util.keystr(path)), weights
    )
    gradients = jax.jit(jax.grad(task.loss, has_aux=True))(
        fresh, window, jax.random.key(0), task.first_carry()
    )[0]
    assert max(abs(x).max() for x in jax.tree.leaves(gradients)) < 1e4


@pytest.mark.slow
def test_weight_noise_scatters_the_loss_in_proportion():
    def deviation(noise):
        engine, weights = build({"num_layers": 1, "weight_noise": noise})
        task, window = engine.network, Windows(engine.stream(LINES), 2, WINDOW).share(0)
        keys = jax.random.split(jax.random.key(0), 8)
        losses = jax.vmap(task.loss, (None, None, 0, None))
        return jax.jit(losses)(weights, window, keys, task.first_carry())[0].std()

    assert deviation(0.02) / deviation(0.01) == pytest.approx(2, rel=0.1)


def test_state_dropout_spares_what_a_gru_carries_over():
    cell, h = GRU(3, 3, rngs=nnx.Rngs(0)), np.array([[0.3, -0.2, 0.9]], "f")
    closed = np.concatenate([np.full((1, 3), -30, "f"), np.zeros((1, 6), "f")], axis=1)
    assert_allclose(cell.dropped((h,), closed, np.array([[0.0, 2.0, 0.0]]))[0], h, atol=1e-6)
