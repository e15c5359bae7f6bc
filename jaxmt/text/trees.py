"""Binary trees over a vocabulary, for a hierarchical softmax.

A tree over V leaves is a list of V - 1 pairs. Pair k has the children of node V + k, which come
before it, so the last pair is the root's.
"""

import heapq
from collections.abc import Sequence

import numpy as np

Tree = list[list[int]]

_ROUNDS = 10  # of 2-means, at most
_DIMENSIONS = 64  # of a word's vector


class Growing:
    """A tree that is built from the leaves up."""

    def __init__(self, leaves: int) -> None:
        self.leaves = leaves
        self.pairs: Tree = []

    def join(self, left: int, right: int) -> int:
        self.pairs.append([int(left), int(right)])
        return self.leaves + len(self.pairs) - 1

    def halve(self, nodes: np.ndarray, vectors: np.ndarray | None = None) -> int:
        """Build a balanced subtree over `nodes` and return its root. They are split in half
        recursively: in their given order or, with `vectors`, into two clusters of equal size."""
        if len(nodes) == 1:
            return int(nodes[0])
        order = np.arange(len(nodes)) if vectors is None or len(nodes) == 2 else _ranked(vectors)
        halves = np.array_split(order, 2)
        return self.join(
            *(self.halve(nodes[x], None if vectors is None else vectors[x]) for x in halves)
        )


def _ranked(vectors: np.ndarray) -> np.ndarray:
    """Order the vectors by their likelihood ratio under two spherical Gaussians, each fitted to one
    half (Mnih and Hinton's balanced rule). The first guess is the axis of greatest variance."""
    centred, half = vectors - vectors.mean(axis=0), (len(vectors) + 1) // 2
    axis = centred[np.square(centred).sum(axis=1).argmax()]
    for _ in range(3):
        axis = centred @ axis @ centred
        axis /= np.linalg.norm(axis) or 1
    for _ in range(_ROUNDS):
        order = np.argsort(centred @ axis, kind="stable")
        axis, before = centred[np.sort(order[half:])].sum(axis=0), axis
        if np.array_equal(axis, before):
            break
    return order


def random_tree(leaves: int) -> Tree:
    """A random balanced tree, the same for every run with this number of leaves."""
    tree = Growing(leaves)
    tree.halve(np.random.default_rng(0).permutation(leaves))
    return tree.pairs


def huffman_tree(counts: Sequence[float] | np.ndarray) -> Tree:
    """Ties go to the lower number, and so to a leaf, which keeps the tree shallow."""
    tree, heap = Growing(len(counts)), sorted((float(x), node) for node, x in enumerate(counts))
    while len(heap) > 1:
        (one, left), (other, right) = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, (one + other, tree.join(left, right)))
    return tree.pairs


def cluster_tree(vectors: np.ndarray) -> Tree:
    tree = Growing(len(vectors))
    tree.halve(np.arange(len(vectors)), vectors)
    return tree.pairs


def context_vectors(before: np.ndarray, after: np.ndarray, size: int) -> np.ndarray:
    """[id, dimension], from the bigrams `before[n] after[n]`. Words are near each other if they
    have the same neighbours: the vectors are the main axes of their positive mutual information."""
    from scipy import sparse
    from scipy.sparse.linalg import svds

    bigrams = sparse.csr_array((np.ones(len(before)), (before, after)), (size, size)).tocoo()
    expected = bigrams.sum(axis=1)[bigrams.row] * bigrams.sum(axis=0)[bigrams.col] / len(before)
    bigrams.data = np.maximum(np.log(bigrams.data / expected), 0)
    contexts = sparse.hstack([bigrams, bigrams.T]).tocsr()
    if size <= 4 * _DIMENSIONS:
        vectors = contexts.toarray()
    else:
        start = np.random.default_rng(0).normal(size=size)
        left, weights, _ = svds(contexts, _DIMENSIONS, v0=start, return_singular_vectors="u")
        vectors = left * weights
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
