import functools
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize

from jaxmt.models.ngrams.backoff import BackoffModel
from jaxmt.models.ngrams.estimation import Smoothing, estimate
from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers.words import BOS, EOS, PAD, WordTokenizer
from tests.models.ngrams.streams import SIZE, random_lines, stream

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

V = SIZE - 2
TRAIN, DEV = random_lines(0, 150), random_lines(1, 60)
TEST = [*random_lines(2, 25), *TRAIN[:5], list(range(4, SIZE))]
CORPORA = {"random": TRAIN, "one line": [[4, 5, 4]], "empty line": [[]], "repeats": [[4, 5]] * 9}


def events(lines, order):
    """Each (context, word). A context stops at the line's BOS."""
    for line in lines:
        ids = (BOS, *line, EOS)
        for place in range(1, len(ids)):
            yield ids[max(0, place - order + 1) : place], ids[place]


def followers(lines, order):
    """c[u][w], for contexts of every length."""
    c = {}
    for u, w in events(lines, order):
        for start in range(len(u) + 1):
            c.setdefault(u[start:], Counter())[w] += 1
    return c


def kneser_ney(lines, order):
    """p(u, w), and the orders that took the fallback."""
    c = followers(lines, order)
    a = {u: c[u] if len(u) == order - 1 or u[:1] == (BOS,) else Counter() for u in c}
    for u in filter(None, c):
        a[u[1:]].update(c[u].keys())
    discounts, fallbacks = {}, []
    for length in range(order):
        n = Counter(x for u in a if len(u) == length for x in a[u].values())
        d = [0]
        if n[1] and n[2] and n[3] and n[4]:
            d = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)]
        if min(d) <= 0:
            d = [0.5, 1, 1.5]
            fallbacks.append(length + 1)
        discounts[length] = [0, *d]

    def p(u, w):
        lower = p(u[1:], w) if u else 1 / V
        if u not in a:
            return lower
        d = discounts[len(u)]
        gamma = sum(d[min(x, 3)] for x in a[u].values())
        return (a[u][w] - d[min(a[u][w], 3)] + gamma * lower) / a[u].total()

    return p, fallbacks


def probs(model, lines):
    return np.exp(model.log_probs(stream(lines)))


@pytest.mark.parametrize("order", [1, 2, 3, 5, 20])
@pytest.mark.parametrize("corpus", CORPORA)
class TestEquations:
    def test_mle(self, corpus, order):
        c = followers(CORPORA[corpus], order)
        expected = [c[u][w] / c[u].total() if u in c else 0 for u, w in events(TEST, order)]
        model = estimate(stream(CORPORA[corpus]), SIZE, order, "mle")
        np.testing.assert_allclose(probs(model, TEST), expected, rtol=1e-12)
        assert 0 in expected

    def test_add_k(self, corpus, order):
        c = followers(CORPORA[corpus], order)
        seen = [(c.get(u, Counter()), w) for u, w in events(TEST, order)]
        expected = [(after[w] + 0.3) / (after.total() + 0.3 * V) for after, w in seen]
        model = estimate(stream(CORPORA[corpus]), SIZE, order, "add_k", k=0.3)
        np.testing.assert_allclose(probs(model, TEST), expected, rtol=1e-12)

    def test_kneser_ney(self, corpus, order):
        p, _ = kneser_ney(CORPORA[corpus], order)
        model = estimate(stream(CORPORA[corpus]), SIZE, order, "kneser_ney")
        expected = [p(u, w) for u, w in events(TEST, order)]
        np.testing.assert_allclose(probs(model, TEST), expected, rtol=1e-12)

    @pytest.mark.parametrize("smoothing", list(Smoothing))
    def test_distributions_sum_to_one_and_match_the_scores(self, corpus, order, smoothing):
        model = estimate(stream(CORPORA[corpus]), SIZE, order, smoothing, dev=stream(DEV))
        contexts = [u for u, _ in events(TEST, order)]
        histories = np.array([(PAD,) * (order - 1 - len(u)) + u for u in contexts], np.int32)
        table, ids = model.next_log_probs(histories), stream(TEST)
        np.testing.assert_array_equal(table[np.arange(len(ids)), ids], model.log_probs(ids))
        assert np.isneginf(table[:, [PAD, BOS]]).all()
        seen = followers(CORPORA[corpus], order)
        totals = [smoothing != "mle" or u in seen for u in contexts]
        np.testing.assert_allclose(np.exp(table).sum(axis=1), totals, rtol=1e-12)


def test_the_random_corpus_has_orders_with_and_without_the_fallback():
    assert kneser_ney(TRAIN, 5)[1] == [] and 0 < len(kneser_ney(TRAIN, 20)[1]) < 20


def test_a_negative_discount_takes_the_fallback():
    # n_1 to n_4 are 1 (EOS), 1, 5 and 1, so D(2) = 2 − 3·(1/3)·5.
    line = np.repeat(np.arange(4, 11), [2, 3, 3, 3, 3, 3, 4]).tolist()
    model = estimate(stream([line]), SIZE, 1, "kneser_ney")
    assert probs(model, [[4]])[0] == pytest.approx((2 - 1 + (0.5 + 1 + 6 * 1.5) / V) / 22)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_interpolation_has_the_weights_that_an_optimiser_finds(order):
    train = TRAIN[:40]
    c = followers(train, order)

    def components(lines):
        """p_n for n from 0, and NaN for an order whose context is unseen or too long."""
        table = np.full((len(stream(lines)), order + 1), np.nan)
        table[:, 0] = 1 / V
        for row, (u, w) in enumerate(events(lines, order)):
            for length in range(len(u) + 1):
                if after := c.get(u[len(u) - length :]):
                    table[row, length + 1] = after[w] / after.total()
        return table

    def mix(table, logits):
        return np.nan_to_num(table) @ np.exp(logits) / (~np.isnan(table) @ np.exp(logits))

    dev = components(DEV)
    best = scipy.optimize.minimize(lambda x: -np.log(mix(dev, x)).mean(), np.zeros(order + 1))
    model = estimate(stream(train), SIZE, order, "interpolation", dev=stream(DEV))
    assert -model.log_probs(stream(DEV)).mean() == pytest.approx(best.fun, abs=1e-6)
    np.testing.assert_allclose(probs(model, TEST), mix(components(TEST), best.x), rtol=0.01)


def test_interpolation_fitted_on_the_training_text_rules_nothing_out():
    ids = stream([[4, 5, 6]])
    assert probs(estimate(ids, SIZE, 20, "interpolation", dev=ids), TEST).min() > 0


@pytest.mark.parametrize("order", [1, 3, 20])
@pytest.mark.parametrize("smoothing", ["mle", "kneser_ney"])
def test_arrays_survive_a_trip_through_floats(order, smoothing):
    model = estimate(stream(TRAIN), SIZE, order, smoothing)
    arrays = model.arrays()
    assert all(name.isidentifier() and array.size for name, array in arrays.items())
    copy = BackoffModel.from_arrays({name: x.astype(np.float64) for name, x in arrays.items()})
    np.testing.assert_array_equal(probs(copy, TEST), probs(model, TEST))
    longer = sum(len(after) for u, after in followers(TRAIN, order).items() if u)
    assert (copy.order, copy.size, copy.ngrams) == (order, SIZE, SIZE - 1 + longer)


def test_keys_do_not_overflow_with_a_large_vocabulary():
    size = 200_000
    ids = stream([[size - 1, size - 2], [size - 1, size - 3]])
    model = BackoffModel.from_arrays(estimate(ids, size, 3, "mle").arrays())
    np.testing.assert_allclose(np.exp(model.log_probs(ids)), [1, 0.5, 1, 1, 0.5, 1])


def test_scoring_takes_no_ids_or_an_open_line_but_refuses_impossible_ids():
    model, ids = estimate(stream(TRAIN), SIZE, 3, "kneser_ney"), stream([[4, 5, 6]])
    assert model.log_probs(ids[:0]).shape == (0,)
    assert model.next_log_probs(np.zeros((0, 2), int)).shape == (0, SIZE)
    np.testing.assert_array_equal(model.log_probs(ids[:2]), model.log_probs(ids)[:2])
    for index in -1, PAD, BOS, SIZE:
        with pytest.raises(ValueError, match="without PAD or BOS"):
            model.log_probs(stream([[index]]))
    with pytest.raises(ValueError, match=r"must be \[rows, 2\]"):
        model.next_log_probs(np.array([[BOS]]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"smoothing": "katz"}, "one of mle, add_k, interpolation, kneser_ney, not 'katz'"),
        ({"order": 0}, "at least 1"),
        ({"smoothing": "add_k", "k": 0}, "k above 0"),
        ({"smoothing": "interpolation"}, "needs dev text"),
        ({"stream": stream([])}, "no training text"),
    ],
)
def test_bad_settings_are_refused(changes, message):
    usual = {"stream": stream(TRAIN), "size": SIZE, "order": 2, "smoothing": "mle"}
    with pytest.raises(InputError, match=message):
        estimate(**usual | changes)


@functools.cache
def penn_treebank():
    folder = Path(os.environ.get("JAXMT_DATA_DIR", ""), "ptb")
    if not (os.environ.get("JAXMT_DATA_DIR") and folder.is_dir()):
        pytest.skip("needs the Penn Treebank in $JAXMT_DATA_DIR/ptb")
    texts = [Text.file(folder / f"ptb.{split}.txt.gz") for split in ("train", "valid", "test")]
    tokenizer = WordTokenizer.learn(Counter(" ".join(texts[0]).split()))
    return len(tokenizer), [stream(map(tokenizer.encode, text)) for text in texts]


@pytest.mark.parametrize(("order", "expected"), [(3, [157.77, 148.28]), (5, [148.01, 141.19])])
def test_kneser_ney_has_the_known_perplexities_on_the_penn_treebank(order, expected):
    size, (train, *held_out) = penn_treebank()
    assert (size - 2, *map(len, held_out)) == (10_000, 73_760, 82_430)
    model = estimate(train, size, order, "kneser_ney")
    found = [np.exp(-model.log_probs(ids).mean()) for ids in held_out]
    assert found == pytest.approx(expected, abs=0.005)
