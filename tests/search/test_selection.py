"""Looking into a few groups of words equals sorting every candidate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from jaxmt.nn.outputs.groups import grouped
from jaxmt.nn.outputs.hierarchical import HierarchicalSoftmax, Paths
from jaxmt.nn.outputs.softmax import Softmax, TiedSoftmax
from jaxmt.search.selection import NO_WORD, best_extensions
from jaxmt.text import word_trees
from jaxmt.text.tokenizers.words import BOS, EOS, PAD

BATCH, SIZE = 6, 5
MUST_END = np.arange(BATCH) == 1


def chosen(so_far, groups):
    forced, ends = jnp.where(MUST_END, EOS, NO_WORD), groups.log_prob_of(EOS).reshape(so_far.shape)
    return best_extensions(jnp.asarray(so_far), groups, forced, ends, (PAD, BOS))


def check(so_far, log_probs, found):
    totals, parents, words = found
    vocab = log_probs.shape[-1]
    candidates = so_far[:, :, None] + np.reshape(log_probs, (*so_far.shape, vocab))
    candidates[:, :, [PAD, BOS]] = -np.inf
    candidates[np.ix_(MUST_END, range(so_far.shape[1]), np.arange(vocab) != EOS)] = -np.inf
    candidates = candidates.reshape(BATCH, -1)
    for row in range(BATCH):
        order = np.argsort(-candidates[row])[: so_far.shape[1]]
        order = order[candidates[row, order] > -np.inf]
        ours = np.argsort(-totals[row])[: np.sum(totals[row] > -np.inf)]
        assert (parents[row] * vocab + words[row])[ours].tolist() == order.tolist()
        assert_allclose(totals[row, ours], candidates[row, order], atol=1e-4)


@pytest.mark.parametrize(("beam", "vocab"), [(1, 130), (5, 64), (5, 1001), (70, 200), (9, 6)])
def test_of_given_log_probabilities(beam, vocab):
    rng = np.random.default_rng(beam)
    so_far = rng.normal(size=(BATCH, beam)).astype("f")
    log_probs = rng.normal(size=(BATCH * beam, vocab)).astype("f")
    log_probs[0, -beam:] += 10  # all of the best in a prefix's last group
    log_probs[2 * beam : 3 * beam, PAD] += 10  # every first group promises more than it holds
    so_far[3, 1:] = so_far[4] = -np.inf  # a first step, and a row that is done
    found = jax.jit(lambda x: chosen(so_far, grouped(x)))(log_probs)
    check(so_far, log_probs, jax.device_get(found))


def hierarchical(tree):
    return lambda rngs: HierarchicalSoftmax(SIZE, Paths(tree), rngs=rngs)


LAYERS = {
    "softmax": lambda rngs: Softmax(SIZE, 300, rngs=rngs),
    "tied": lambda rngs: TiedSoftmax(SIZE, 3, 300, rngs=rngs),
    "balanced tree": hierarchical(word_trees.random_tree(1500)),
    "deep tree": hierarchical(word_trees.huffman_tree(1.05 ** np.arange(400))),
    "tree of one branch": hierarchical(word_trees.random_tree(7)),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_of_an_output_layer(kind):
    """With small weights, a tree's bounds tell little, and most branches must be looked into."""
    rng, beam = np.random.default_rng(0), 4
    so_far, table = rng.normal(size=(BATCH, beam)).astype("f"), rng.normal(size=(300, 3))
    features = jnp.asarray(rng.normal(size=(BATCH * beam, SIZE)))
    shapes = nnx.eval_shape(lambda: LAYERS[kind](nnx.Rngs(0)))

    @jax.jit
    def both(layer):
        groups = layer.grouper(SIZE, table)(features)
        return layer.log_probs(features, table), chosen(so_far, groups)

    for scale in 0.05, 1.0:
        layer = jax.tree.map(lambda x, s=scale: rng.normal(0, s, x.shape).astype("f"), shapes)
        check(so_far, *jax.device_get(both(layer)))
