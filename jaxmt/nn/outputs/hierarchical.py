"""The hierarchical softmax (Morin and Bengio 2005): a word is a path of binary choices."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.outputs.branches import Cut, cut
from jaxmt.nn.outputs.groups import Grouper, Groups
from jaxmt.nn.outputs.softmax import Vectors

NODE_DEVIATION = 0.02
# The most words in a branch, which a search works out all at once or not at all.
BRANCH = 64


class Paths:
    """A binary tree, from its pairs of children: leaves are 0 to V - 1, and pair k is node V + k.

    Here inner nodes are numbered anew, level by level from the root. Edge 2n leads from node n to
    its left child, and edge 2n + 1 to its right.
    """

    def __init__(self, pairs: Sequence[Sequence[int]]) -> None:
        children, leaves = np.array(pairs), len(pairs) + 1
        self.to_leaf = np.zeros(leaves, np.int32)
        self.levels: list[np.ndarray] = []  # the edge to each node of a level; -1 to the root
        nodes, edges, done = np.array([len(pairs) - 1]), np.array([-1]), 0
        while len(nodes):
            self.levels.append(edges.astype(np.int32))
            below = children[nodes].ravel()
            edges, is_leaf = 2 * done + np.arange(len(below)), below < leaves
            self.to_leaf[below[is_leaf]] = edges[is_leaf]
            done, nodes, edges = done + len(nodes), below[~is_leaf] - leaves, edges[~is_leaf]

    @functools.cached_property
    def cut(self) -> Cut:
        return cut(np.concatenate(self.levels), self.to_leaf, BRANCH)

    def of(self, words: Int[Array, " words"]) -> Int[Array, "level words"]:
        """Each word's edges from its leaf upwards, then -1."""
        to_node = jnp.asarray(np.concatenate(self.levels))

        def climb(edges: Array, _: None) -> tuple[Array, Array]:
            return jnp.where(edges < 0, -1, to_node[edges // 2]), edges

        return jax.lax.scan(climb, jnp.asarray(self.to_leaf)[words], length=len(self.levels))[1]


class HierarchicalSoftmax(nnx.Module):
    """log p(w | x) = Σ_k log σ(± (u_kᵀ x + b_k)) over the nodes k of w's path: + to the right."""

    def __init__(self, size: int, paths: Paths, *, rngs: nnx.Rngs) -> None:
        self.paths, count = paths, len(paths.to_leaf) - 1
        self.nodes = nnx.Param(NODE_DEVIATION * jax.random.normal(rngs.params(), (count, size)))
        self.bias = nnx.Param(jnp.zeros(count))

    def start_from_unigram(self, counts: Float[Array, " vocab"]) -> None:
        """Start at the unigram distribution: each bias is the log-odds of its two subtrees."""
        edges = self.paths.of(jnp.arange(len(counts)))
        weights = jnp.where(edges < 0, 0.0, counts + 1.0)
        sides = jnp.log(jnp.zeros(2 * len(counts) - 2).at[edges].add(weights))
        self.bias[...] = sides[1::2] - sides[::2]

    def log_probs(self, features: Vectors, table: Any = None) -> Float[Array, "... vocab"]:
        """Log-probabilities of all words, summed down the tree by level."""
        x = features.reshape(-1, features.shape[-1])
        logits = self.nodes[...] @ x.T + self.bias[...][:, None]
        choices = _sides(logits, axis=1)  # [node, side, row]
        sums: list[Array] = []
        start = above = 0
        for edges in self.paths.levels:
            level = choices[start : start + len(edges)]
            if sums:
                level += sums[-1][edges - 2 * above][:, None]
            sums.append(level.reshape(-1, len(x)))
            start, above = start + len(edges), start
        return jnp.concatenate(sums)[self.paths.to_leaf].T.reshape(*features.shape[:-1], -1)

    def grouper(self, size: int, table: Any = None) -> Grouper:
        return self._groups

    def _groups(self, features: Float[Array, "rows size"]) -> Groups:
        """A group is a branch of the tree. No word in it is likelier than the branch as a whole,
        whose probability needs only the nodes above it."""
        parts, nodes, bias = self.paths.cut, self.nodes[...], self.bias[...]
        logits = nodes[parts.crown] @ features.T + bias[parts.crown, None]
        choices = jnp.pad(_sides(logits, axis=1).reshape(-1, len(features)), [(0, 1), (0, 0)])
        # Here a loop, and below a product: in a plain sum, XLA works out each term anew for
        # every word that it counts for.
        start = jnp.zeros((parts.paths.shape[1], len(features)))
        bounds = jax.lax.scan(lambda x, edges: (x + choices[edges], None), start, parts.paths)[0].T

        def look(rows: Array, branch: Array) -> tuple[Array, Array]:
            words, inner, spans = (jnp.asarray(x)[branch] for x in parts[2:])
            logits = jnp.einsum("...nd,...d->...n", nodes[inner], features[rows]) + bias[inner]
            places = jnp.arange(words.shape[-1])
            below = (spans[..., :2, None] <= places) & (places < spans[..., 1:, None])
            sums = jnp.einsum(
                "...ns,...nsw->...w", _sides(logits, axis=-1), below, precision="highest"
            )
            log_probs = jnp.where(words < 0, -jnp.inf, bounds[rows, branch, None] + sums)
            return log_probs, jnp.maximum(words, 0)

        def of(word: int) -> Array:
            edges = self.paths.of(jnp.array([word]))[:, 0]
            logits = features @ nodes[edges // 2].T + bias[edges // 2]
            signed = jnp.where(edges % 2 == 1, logits, -logits)
            return jnp.sum(jax.nn.log_sigmoid(signed), axis=1, where=edges >= 0)

        return Groups(bounds, look, of)

    def loss(
        self,
        features: Float[Array, "batch target size"],
        targets: Int[Array, "batch target"],
        mask: Bool[Array, "batch target"],
        smoothing: float = 0.0,
        table: Any = None,
    ) -> tuple[Array, Array]:
        """The summed loss, twice, since there is no smoothing. Reads only the targets' paths."""
        assert not smoothing
        edges = jnp.where(mask.ravel(), self.paths.of(targets.ravel()), -1).T
        nodes, x = jnp.maximum(edges, 0) // 2, features.reshape(-1, features.shape[-1])
        logits = jnp.sum(self.nodes[...][nodes] * x[:, None], axis=-1) + self.bias[...][nodes]
        signed = jnp.where(edges % 2 == 1, logits, -logits)
        loss = -jnp.sum(jax.nn.log_sigmoid(signed), where=edges >= 0)
        return loss, loss


def _sides(logits: Array, axis: int) -> Array:
    """The log-probabilities of going left and right, along a new axis."""
    right = jax.nn.log_sigmoid(logits)
    return jnp.stack([right - logits, right], axis=axis)
