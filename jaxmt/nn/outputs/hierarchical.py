"""The hierarchical softmax (Morin and Bengio 2005): a word is a path of binary choices."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.outputs.groups import Grouper, Groups
from jaxmt.nn.outputs.softmax import Vectors

NODE_DEVIATION = 0.02
# The most words in a branch, which a search scores all at once or not at all.
BRANCH_SIZE = 64


class Branches(NamedTuple):
    """A word tree split into a crown, near the root, and the small branches that hang from it.

    Nodes and edges are numbered as in `Paths`. A branch may be a single word.
    """

    crown: np.ndarray  # [node]
    paths: np.ndarray  # [level, branch]: the edges to it, numbered within the crown, then -1
    words: np.ndarray  # [branch, word]: from left to right, then -1
    inner: np.ndarray  # [branch, node]: the inner nodes of each branch
    spans: np.ndarray  # [branch, node, 3]: where a node's left and right words start, and both end


def _split_tree(to_node: np.ndarray, to_leaf: np.ndarray, size: int) -> Branches:
    """Split a word tree into the fewest subtrees (branches) of at most `size` words, and the nodes
    above them (the crown). `to_node` and `to_leaf` give the edge that leads to each inner node and
    to each word."""
    nodes = len(to_node)
    node_at = dict(zip(to_node.tolist(), range(nodes), strict=True))
    word_at = dict(zip(to_leaf.tolist(), range(nodes + 1), strict=True))
    counts = [1] * (2 * nodes)  # the number of words below each edge
    for node in range(nodes - 1, 0, -1):
        counts[to_node[node]] = counts[2 * node] + counts[2 * node + 1]

    crown, tops = [0], []
    above: list[list[int]] = [[]]  # the path to each node of the crown
    for number, node in enumerate(crown):  # the list grows during the loop
        for side in 0, 1:
            edge, path = 2 * node + side, [*above[number], 2 * number + side]
            if counts[edge] > size:
                crown.append(node_at[edge])
                above.append(path)
            else:
                tops.append((edge, path))

    paths = np.full((max(len(path) for _, path in tops), len(tops)), -1, np.int32)
    words = np.full((len(tops), size), -1, np.int32)
    inner, spans = np.zeros((len(tops), size), np.int32), np.zeros((len(tops), size, 3), np.int8)
    for branch, (top, path) in enumerate(tops):
        paths[: len(path), branch] = path
        waiting = [(top, 0)]
        while waiting:
            edge, first = waiting.pop()
            if edge in word_at:
                words[branch, first] = word_at[edge]
                continue
            node = node_at[edge]
            middle = first + counts[2 * node]  # no two nodes divide the words at the same place
            inner[branch, middle] = node
            spans[branch, middle] = first, middle, first + counts[edge]
            waiting += (2 * node, first), (2 * node + 1, middle)
    return Branches(np.array(crown), paths, words, inner, spans)


class Paths:
    """A binary tree, from its pairs of children: leaves are 0 to V - 1, and pair k is node V + k.

    Here inner nodes are numbered anew, level by level from the root. Edge 2n leads from node n to
    its left child, and edge 2n + 1 to its right.
    """

    def __init__(self, pairs: Sequence[Sequence[int]]) -> None:
        """`pairs` has the left and the right child of each inner node, with the root last."""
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
    def branches(self) -> Branches:
        """The tree split into branches of at most `BRANCH_SIZE` words, for a search."""
        return _split_tree(np.concatenate(self.levels), self.to_leaf, BRANCH_SIZE)

    def edges_to(self, words: Int[Array, " words"]) -> Int[Array, "level words"]:
        """Return the edges of each word's path, from its leaf upwards, padded with -1."""
        to_node = jnp.asarray(np.concatenate(self.levels))

        def climb(edges: Array, _: None) -> tuple[Array, Array]:
            return jnp.where(edges < 0, -1, to_node[edges // 2]), edges

        return jax.lax.scan(climb, jnp.asarray(self.to_leaf)[words], length=len(self.levels))[1]


class HierarchicalSoftmax(nnx.Module):
    """log p(w | x) = Σ_k log σ(± (u_kᵀ x + b_k)) over the nodes k of w's path: + to the right."""

    def __init__(self, size: int, paths: Paths, *, rngs: nnx.Rngs) -> None:
        """`size` is that of the decoder's features, and `paths` is the binary tree whose leaves are
        the words."""
        self.paths, count = paths, len(paths.to_leaf) - 1
        self.nodes = nnx.Param(NODE_DEVIATION * jax.random.normal(rngs.params(), (count, size)))
        self.bias = nnx.Param(jnp.zeros(count))

    def start_from_unigram(self, counts: Float[Array, " vocab"]) -> None:
        """Start at the unigram distribution: each bias is the log-odds of its two subtrees."""
        edges = self.paths.edges_to(jnp.arange(len(counts)))
        weights = jnp.where(edges < 0, 0.0, counts + 1.0)
        sides = jnp.log(jnp.zeros(2 * len(counts) - 2).at[edges].add(weights))
        self.bias[...] = sides[1::2] - sides[::2]

    def log_probs(self, features: Vectors, table: Any = None) -> Float[Array, "... vocab"]:
        """Return the log-probabilities of all words, summed down the tree level by level. `table`
        is unused, since this layer is never tied to the embeddings."""
        x = features.reshape(-1, features.shape[-1])
        logits = self.nodes[...] @ x.T + self.bias[...][:, None]
        choices = _left_and_right(logits, axis=1)  # [node, side, row]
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
        """Return a function from features to next-word log-probabilities as `Groups`, one group for
        each small subtree, so that beam search can skip unlikely ones. Both arguments are
        unused."""
        return self._groups

    def _groups(self, features: Float[Array, "rows size"]) -> Groups:
        """Return each row's next-word log-probabilities, with each small subtree (branch) as a
        group that is scored only on demand.

        A group's bound is the probability of reaching its branch, which needs only the nodes above
        it.
        """
        branches, nodes, bias = self.paths.branches, self.nodes[...], self.bias[...]
        logits = nodes[branches.crown] @ features.T + bias[branches.crown, None]
        choices = jnp.pad(
            _left_and_right(logits, axis=1).reshape(-1, len(features)), [(0, 1), (0, 0)]
        )
        # The sums are written as a loop here and as a matrix multiplication below. In a plain sum,
        # XLA would compute each term again for every word that it counts for.
        start = jnp.zeros((branches.paths.shape[1], len(features)))
        bounds = jax.lax.scan(lambda x, edges: (x + choices[edges], None), start, branches.paths)[
            0
        ].T

        def members(rows: Array, branch: Array) -> tuple[Array, Array]:
            words, inner, spans = (jnp.asarray(x)[branch] for x in branches[2:])
            logits = jnp.einsum("...nd,...d->...n", nodes[inner], features[rows]) + bias[inner]
            places = jnp.arange(words.shape[-1])
            below = (spans[..., :2, None] <= places) & (places < spans[..., 1:, None])
            sums = jnp.einsum(
                "...ns,...nsw->...w", _left_and_right(logits, axis=-1), below, precision="highest"
            )
            log_probs = jnp.where(words < 0, -jnp.inf, bounds[rows, branch, None] + sums)
            return log_probs, jnp.maximum(words, 0)

        def log_prob_of(word: int) -> Array:
            edges = self.paths.edges_to(jnp.array([word]))[:, 0]
            logits = features @ nodes[edges // 2].T + bias[edges // 2]
            signed = jnp.where(edges % 2 == 1, logits, -logits)
            return jnp.sum(jax.nn.log_sigmoid(signed), axis=1, where=edges >= 0)

        return Groups(bounds, members, log_prob_of)

    def loss(
        self,
        features: Float[Array, "batch target size"],
        targets: Int[Array, "batch target"],
        mask: Bool[Array, "batch target"],
        smoothing: float = 0.0,
        table: Any = None,
    ) -> tuple[Array, Array]:
        """Return the summed loss twice, since this layer has no label smoothing. Only the nodes on
        the targets' paths are read."""
        assert not smoothing
        edges = jnp.where(mask.ravel(), self.paths.edges_to(targets.ravel()), -1).T
        nodes, x = jnp.maximum(edges, 0) // 2, features.reshape(-1, features.shape[-1])
        logits = jnp.sum(self.nodes[...][nodes] * x[:, None], axis=-1) + self.bias[...][nodes]
        signed = jnp.where(edges % 2 == 1, logits, -logits)
        loss = -jnp.sum(jax.nn.log_sigmoid(signed), where=edges >= 0)
        return loss, loss


def _left_and_right(logits: Array, axis: int) -> Array:
    """Return the log-probabilities of going left and right at each node, along a new axis."""
    right = jax.nn.log_sigmoid(logits)
    return jnp.stack([right - logits, right], axis=axis)
