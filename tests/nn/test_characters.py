import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax

from jaxmt.data.batches import make_batch
from jaxmt.nn import characters
from jaxmt.nn.dropout import Dropout
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.translation.network import TranslationNetwork
from jaxmt.text.tokenizers.words import BOS, EOS, UNK, SpellingTokenizer

TOKENIZER = SpellingTokenizer(["a", "bad"], None, list("abcd"), longest=14)
LINES = ["a cab dabbadabbadabbadab cab", "bad cxb", "d cab a c dd abc ba"]
SIZES = {"hidden_size": 4, "embed_size": 3, "widths": 4, "filters": 2, "num_layers": 2}


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(characters, "CPU_CHUNK", 4)


def build(**options):
    model = {"hidden_size": 6, "embed_size": 5, "num_layers": 1, "dropout": 0, "characters": SIZES}
    config = merge_and_check({"model": model | options, "train.spelling_weight": 0.5})
    task, rng = TranslationNetwork(config, (TOKENIZER, TOKENIZER)), np.random.default_rng(0)
    return task, jax.tree.map(lambda x: rng.normal(0, 0.7, x.shape), task.weight_shapes)


def batch(rows=4, width=9):
    arrays = list(map(TOKENIZER.array, LINES))
    return make_batch(arrays, arrays, rows, (width, width), (TOKENIZER.depth,) * 2)


def spelling(word):
    return [BOS, *("abcd".find(x) + 4 if x in "abcd" else UNK for x in word[:14]), EOS]


def dense(layer, x):
    return x @ layer["kernel"] + layer.get("bias", 0)


def lstm(cell, inputs, h=None):
    c = np.zeros(len(cell["recurrent"]["kernel"]))
    states = [c if h is None else h]
    for x in inputs:
        i, f, o, g = np.split(dense(cell["input"], x) + dense(cell["recurrent"], states[-1]), 4)
        c = expit(f) * c + expit(i) * np.tanh(g)
        states.append(expit(o) * np.tanh(c))
    return np.array(states[1:])


def composed(kind, weights, word):
    own = weights["composer"]
    x = own["letters"]["embedding"][spelling(word)]
    if kind == "char_cnn":
        pooled = []
        for width in range(1, 5):
            padded = np.pad(x, [(0, max(0, width - len(x))), (0, 0)])
            windows = [padded[i : i + width].ravel() for i in range(len(padded) - width + 1)]
            pooled += [np.tanh(dense(own["convolutions"][width - 1], np.array(windows))).max(0)]
        y, highway = np.concatenate(pooled), own["highways"][0]
        g = expit(dense(highway["gate"], y) - 2)
        y = g * np.maximum(dense(highway["transform"], y), 0) + (1 - g) * y
        y = dense(own["project"], y)
        return (y - y.mean()) / y.std() * own["norm"]["scale"] + own["norm"]["bias"]
    if kind == "hybrid" and word in TOKENIZER.words:
        return weights["words"]["embedding"][4 + TOKENIZER.words.index(word)]
    for layer in own["reader"]["layers"].values():
        forward = lstm(layer[0], x)
        backward = lstm(layer[1], x[::-1])[::-1] if kind == "char_lstm" else forward[:, :0]
        x = np.hstack([forward, backward])
    return dense(own["project"], np.concatenate([forward[-1], backward[0]]))


def slope_matches(gradient, function, weights):
    rng = np.random.default_rng(1)
    nudge = jax.tree.map(lambda x: 1e-6 * rng.normal(size=x.shape), weights)
    up, down = (function(jax.tree.map(f, weights, nudge)) for f in (np.add, np.subtract))
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, nudge)))
    return slope == pytest.approx((up - down) / 2, rel=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["char_lstm", "char_cnn", "hybrid"])
def test_word_vectors_and_their_gradient_follow_the_equations(kind):
    task, weights = build(embedder=kind)
    tokens, factors = batch().source, np.random.default_rng(2).normal(size=(4, 9, 5))
    real = tokens[..., 0] != 0

    def fast(weights, tokens):
        vectors = task.model(weights).source_embedder(tokens)
        return jnp.sum((vectors * factors)[real]), vectors

    def plain(weights):
        words = " ".join(LINES).split()
        return np.array([composed(kind, weights["source_embedder"], word) for word in words])

    gradient, vectors = jax.jit(jax.grad(fast, has_aux=True))(weights, tokens)
    assert_allclose(vectors[real], plain(weights), atol=1e-4)
    assert slope_matches(gradient, lambda w: np.sum(plain(w) * factors[real]), weights)


def test_each_distinct_word_is_composed_once(monkeypatch):
    monkeypatch.setattr(characters, "chunk_size", lambda: 4)  # a chunk is composed whole
    seen = []

    class Counting(nnx.Module):
        def __call__(self, spellings):
            jax.debug.callback(lambda rows: seen.extend(map(tuple, rows.tolist())), spellings)
            return spellings.astype(float)

    rng = np.random.default_rng(0)
    words = rng.integers(1, 300, (8, 5))
    spellings = words[rng.integers(8, size=200)]
    vectors = jax.jit(characters.compose_distinct)(Counting(), spellings, np.ones(200, bool))
    jax.effects_barrier()
    assert (vectors == spellings).all() and sorted(seen) == sorted(map(tuple, words.tolist()))


@pytest.mark.slow
@pytest.mark.parametrize("path", ["same_path", "separate_path"])
def test_the_hybrid_loss_adds_each_unknown_words_spelling(path):
    task, weights = build(speller=path, **{"attention.window": "none", "readout": "tanh"})

    def parts(weights):
        words = spelled = 0
        decoder, speller = weights["decoder"], weights["speller"]
        for line in LINES:
            ids, cell = TOKENIZER.encode(line), weights["encoder"]["layers"][0][0]
            # The decoder goes on from the reversed source's h and c, so the two are one run.
            h, c = np.zeros(6), np.zeros(6)
            inputs = [(cell, x) for x in weights["source_embedder"]["embedding"][ids[::-1]]]
            table = weights["target_embedder"]["embedding"]
            inputs += [(decoder["layers"][0], x) for x in table[[BOS, *ids]]]
            for step, (cell, x) in enumerate(inputs, -len(ids)):
                i, f, o, g = np.split(dense(cell["input"], x) + dense(cell["recurrent"], h), 4)
                c = expit(f) * c + expit(i) * np.tanh(g)
                h = expit(o) * np.tanh(c)
                if step < 0:
                    continue
                out, wanted = np.tanh(dense(decoder["combine"], h)), [*ids, EOS][step]
                words -= log_softmax(dense(weights["output"]["project"], out))[wanted]
                if wanted != UNK:
                    continue
                if path == "same_path":
                    first = dense(speller["adapter"], out)
                else:
                    first = np.tanh(dense(decoder["counterpart"], h))
                letters, cells = spelling(line.split()[step]), speller["decoder"]["layers"]
                x = lstm(cells[1], lstm(cells[0], speller["letters"]["embedding"][letters], first))
                log_probs = log_softmax(dense(speller["output"]["project"], x), axis=1)
                spelled -= log_probs[range(len(letters) - 1), letters[1:]].sum()
        return np.array([words, spelled])

    differentiate = jax.jit(jax.value_and_grad(task.loss, has_aux=True))
    (loss, totals), gradient = differentiate(weights, batch(), jax.random.key(0))
    assert loss == pytest.approx(parts(weights) @ [1, 0.5], rel=1e-5)
    assert totals.negative_log_prob == pytest.approx(parts(weights).sum(), rel=1e-5)
    assert slope_matches(gradient, lambda w: parts(w) @ [1, 0.5], weights)


@pytest.mark.slow
def test_padding_changes_no_dropout_mask_of_the_speller():
    task, weights = build(speller="same_path")
    seeds = np.random.default_rng(0).normal(size=(5, 11, 6)).astype(np.float32)

    @jax.jit
    def loss(targets, key):
        rows, width = targets.shape[:2]
        dropout = Dropout(0.3, jax.random.split(key, 5)[:rows])
        given = jnp.array(seeds[:rows, :width]), targets[..., 1:], targets[..., 0] == UNK
        return task.model(jax.tree.map(jnp.array, weights)).speller.loss(*given, dropout)

    each = (batch(3, 8), 0), (batch(5, 11), 0), (batch(5, 11), 1)
    snug, loose, other = (float(loss(x.target, jax.random.key(seed))) for x, seed in each)
    assert snug == pytest.approx(loose, rel=1e-5) and abs(snug - other) > 0.01
