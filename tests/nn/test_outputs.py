import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from jaxmt.nn.dropout import Dropout
from jaxmt.nn.outputs import softmax


@pytest.mark.slow
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_packed_loss_equals_plain_cross_entropy_gradients_included(smoothing, monkeypatch):
    monkeypatch.setattr(softmax, "CPU_CHUNKS", (8, 3))
    monkeypatch.setattr(softmax, "ACCELERATOR_CHUNKS", (8,))
    rng = np.random.default_rng(0)
    graph, state = nnx.split(nnx.eval_shape(lambda: softmax.Softmax(4, 7, rngs=nnx.Rngs(0))))
    weights = jax.tree.map(lambda x: rng.normal(size=x.shape).astype("f"), nnx.to_pure_dict(state))
    features, targets = (
        rng.normal(size=(5, 6, 4)).astype("f"),
        jnp.array(rng.integers(7, size=(5, 6))),
    )

    def packed(weights, features, mask):
        loss, unsmoothed = nnx.merge(graph, weights).loss(features, targets, mask, smoothing)
        return 3 * loss, unsmoothed

    def plain(weights, features, mask):
        logits = features @ weights["project"]["kernel"] + weights["project"]["bias"]
        labels = jax.nn.one_hot(targets, 7)
        smoothed = optax.softmax_cross_entropy(logits, optax.smooth_labels(labels, smoothing))
        return 3 * jnp.sum(smoothed * mask), jnp.sum(
            optax.softmax_cross_entropy(logits, labels) * mask
        )

    fast, slow = (jax.jit(jax.value_and_grad(f, (0, 1), has_aux=True)) for f in (packed, plain))
    for real in 0, 1, 8, 9, 23, 30:
        mask = (rng.permutation(30) < real).reshape(5, 6)
        jax.tree.map(
            lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-5),
            fast(weights, features, mask),
            slow(weights, features, mask),
        )


def test_the_output_bias_starts_at_the_unigram_distribution():
    layer = softmax.Softmax(2, 3, rngs=nnx.Rngs(0))
    layer.start_from_unigram(jnp.array([0.0, 2.0, 5.0]))
    assert_allclose(np.exp(layer.log_probs(jnp.zeros(2))), [0.1, 0.3, 0.6], rtol=1e-5)


def test_dropout_keeps_the_mean_and_differs_between_rows_and_places():
    dropout = Dropout(0.25, jax.random.split(jax.random.key(0), 2))
    first, second = (np.asarray(dropout.at(site)(jnp.ones((2, 100, 50)))) for site in (0, 1))
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.02)
    assert first.mean() == pytest.approx(1, abs=0.03)
    for a, b in (first[0], first[1]), (first, second):
        assert np.mean((a == 0) & (b == 0)) == pytest.approx(0.25**2, abs=0.02)


def test_the_logits_of_50000_words_never_exist_for_a_whole_batch():
    graph, weights = nnx.split(nnx.eval_shape(lambda: softmax.Softmax(8, 50_000, rngs=nnx.Rngs(0))))
    shape = 512, 100
    batch = jnp.zeros((*shape, 8)), jnp.zeros(shape, int), jnp.ones(shape, bool)
    gradient = jax.jit(jax.grad(lambda w, *batch: nnx.merge(graph, w).loss(*batch)[0]))
    scratch = gradient.lower(weights, *batch).compile().memory_analysis().temp_size_in_bytes
    assert scratch < 512 * 100 * 50_000 * 4 / 5
