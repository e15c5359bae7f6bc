"""A word tree cut into a crown, near the root, and the small branches that hang from it."""

from typing import NamedTuple

import numpy as np


class Cut(NamedTuple):
    """Nodes and edges are numbered as in `Paths`. A branch may be a single word."""

    crown: np.ndarray  # [node]
    paths: np.ndarray  # [level, branch]: the edges to it, numbered within the crown, then -1
    words: np.ndarray  # [branch, word]: from left to right, then -1
    inner: np.ndarray  # [branch, node]
    spans: np.ndarray  # [branch, node, 3]: where its left words begin, its right ones, and both end


def cut(to_node: np.ndarray, to_leaf: np.ndarray, size: int) -> Cut:
    """Into the fewest branches of at most `size` words. The root stays in the crown."""
    nodes = len(to_node)
    node_at = dict(zip(to_node.tolist(), range(nodes), strict=True))
    word_at = dict(zip(to_leaf.tolist(), range(nodes + 1), strict=True))
    counts = [1] * (2 * nodes)  # of the words below each edge
    for node in range(nodes - 1, 0, -1):
        counts[to_node[node]] = counts[2 * node] + counts[2 * node + 1]

    crown, tops = [0], []
    above: list[list[int]] = [[]]  # the path to each node of the crown
    for number, node in enumerate(crown):  # which grows meanwhile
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
            inner[branch, middle], spans[branch, middle] = (
                node,
                (first, middle, first + counts[edge]),
            )
            waiting += (2 * node, first), (2 * node + 1, middle)
    return Cut(np.array(crown), paths, words, inner, spans)
