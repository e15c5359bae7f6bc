import jax
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from jaxmt.nn.outputs.hierarchical import HierarchicalSoftmax, Paths
from jaxmt.text import word_trees

WORDS = 37
TREES = {
    "random": word_trees.random_tree(WORDS),
    "huffman": word_trees.huffman_tree(1.4 ** np.arange(WORDS)),
    "cluster": word_trees.cluster_tree(np.random.default_rng(0).normal(size=(WORDS, 3))),
}


def walk(tree):
    """Each word's path as (node, +1 for right or -1), with nodes numbered level by level."""
    paths, queue = {}, [(2 * len(tree), [])]
    for number, (node, path) in enumerate(queue):
        for child, sign in zip(tree[node - WORDS], (-1, 1), strict=True):
            if child < WORDS:
                paths[child] = [*path, (number, sign)]
            else:
                queue.append((child, [*path, (number, sign)]))
    return [paths[word] for word in range(WORDS)]


@pytest.mark.parametrize("kind", TREES)
def test_probabilities_follow_the_paths_and_only_their_nodes_learn(kind):
    layer, paths = HierarchicalSoftmax(5, Paths(TREES[kind]), rngs=nnx.Rngs(0)), walk(TREES[kind])
    rng = np.random.default_rng(0)
    layer = jax.tree.map(lambda x: rng.normal(size=x.shape).astype(np.float32), layer)
    x = rng.normal(size=(2, 3, 5)).astype(np.float32)
    targets, mask = np.array([[0, 36, 5], [7, 7, 20]]), np.array([[1, 1, 1], [1, 1, 0]], bool)

    def by_path(layer, x):
        return layer.loss(x, targets, mask)[0]

    def by_all(layer, x):
        picked = jax.numpy.take_along_axis(layer.log_probs(x), targets[..., None], -1)[..., 0]
        return -(picked * mask).sum()

    def everything(layer, x):
        both = [jax.value_and_grad(loss, (0, 1))(layer, x) for loss in (by_path, by_all)]
        return layer.log_probs(x), *both

    log_probs, fast, plain = jax.jit(everything)(layer, x)
    logits = x @ layer.nodes[...].T + layer.bias[...]
    expected = [sum(-np.logaddexp(0, -sign * logits[..., n]) for n, sign in p) for p in paths]
    assert_allclose(log_probs, np.stack(expected, axis=-1), rtol=1e-5, atol=1e-5)
    assert_allclose(np.exp(log_probs).sum(axis=-1), 1, atol=1e-5)
    for ours, theirs in zip(*map(jax.tree.leaves, (fast, plain)), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    touched = np.flatnonzero(np.any(fast[1][0].nodes[...], axis=1))
    assert set(touched) == {node for word in targets[mask] for node, _ in paths[word]}


def test_it_starts_from_the_words_frequencies():
    layer = HierarchicalSoftmax(5, Paths(TREES["huffman"]), rngs=nnx.Rngs(0))
    counts = np.random.default_rng(0).integers(0, 99, WORDS).astype(np.float32)
    layer.start_from_unigram(counts)
    probabilities = np.exp(jax.jit(type(layer).log_probs)(layer, np.zeros(5)))
    assert_allclose(probabilities, (counts + 1) / (counts + 1).sum(), rtol=1e-4)
