"""Binary trees over a vocabulary, for a hierarchical softmax: random, Huffman, clustered, or from
an ontology such as WordNet (Morin and Bengio 2005; Miller 1995).

A tree over V leaves is a list of V - 1 pairs. Pair k has the children of node V + k, which come
before it, so the last pair is the root's.
"""

import collections
import heapq
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text

Tree = list[list[int]]

_ROUNDS = 10  # the most iterations of 2-means
_DIMENSIONS = 64  # of a word's vector

# Decoding computes a tree's probabilities level by level, so an ontology's depth is limited.
MAX_LEVELS = 50

log = logging.getLogger(__name__)

PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
# Regular endings, by part of speech: the first pattern that a word matches gives its form.
_PLURAL = [(r"(?<=[^aeiou])y$", "ies"), (r"(?<=[sxz])$|(?<=[cs]h)$", "es"), ("$", "s")]
_ENDINGS = {
    "noun": [_PLURAL],
    "verb": [_PLURAL, [(r"e?$", "ed")], [(r"(?<=[^e])e$|$", "ing")]],
    "adj": [[(r"e?$", "er")], [(r"e?$", "est")]],
    "adv": [],
}


class TreeBuilder:
    """Builds a binary tree from the leaves up. The leaves are the nodes 0 to `leaves - 1`, and
    `pairs` lists the two children of each later node."""

    def __init__(self, leaves: int) -> None:
        self.leaves = leaves
        self.pairs: Tree = []

    def join(self, left: int, right: int) -> int:
        """Add a node with these two children, and return its number."""
        self.pairs.append([int(left), int(right)])
        return self.leaves + len(self.pairs) - 1

    def balanced_subtree(self, nodes: np.ndarray, vectors: np.ndarray | None = None) -> int:
        """Build a balanced subtree over `nodes` and return its root. They are split in half
        recursively: in their given order or, with `vectors`, into two clusters of equal size."""
        if len(nodes) == 1:
            return int(nodes[0])
        order = (
            np.arange(len(nodes))
            if vectors is None or len(nodes) == 2
            else _order_for_split(vectors)
        )
        halves = np.array_split(order, 2)
        return self.join(
            *(
                self.balanced_subtree(nodes[half], None if vectors is None else vectors[half])
                for half in halves
            )
        )


def _order_for_split(vectors: np.ndarray) -> np.ndarray:
    """Return a permutation of the vectors' indices, whose first and second half form two clusters.

    The vectors are ranked by their likelihood ratio under two spherical Gaussians, each fitted to
    one half (Mnih and Hinton's balanced rule). The first guess is the axis of greatest variance.
    """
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
    """Return a random balanced tree, which is the same for every run with this number of leaves."""
    tree = TreeBuilder(leaves)
    tree.balanced_subtree(np.random.default_rng(0).permutation(leaves))
    return tree.pairs


def huffman_tree(counts: Sequence[float] | np.ndarray) -> Tree:
    """Return the Huffman tree for the words' counts. Ties go to the lower node number, and so to a
    leaf, which keeps the tree shallow."""
    tree, heap = (
        TreeBuilder(len(counts)),
        sorted((float(count), node) for node, count in enumerate(counts)),
    )
    while len(heap) > 1:
        (one, left), (other, right) = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, (one + other, tree.join(left, right)))
    return tree.pairs


def cluster_tree(vectors: np.ndarray) -> Tree:
    """Return a balanced tree in which words with similar vectors are near each other."""
    tree = TreeBuilder(len(vectors))
    tree.balanced_subtree(np.arange(len(vectors)), vectors)
    return tree.pairs


def context_vectors(before: np.ndarray, after: np.ndarray, size: int) -> np.ndarray:
    """Return word vectors of unit length, [size, dimension], learned from a text's bigrams.

    Bigram n is the ids `before[n]` and `after[n]`, and `size` is the vocabulary's. The vectors are
    the main axes of the positive pointwise mutual information, so words with the same neighbours
    get similar ones.
    """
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


class Ontology:
    """A hierarchy from a file of is-a links, in which each line names a parent and its child. If a
    child has several parents, the first counts."""

    def __init__(self, text: Text) -> None:
        self._origin = text.origin
        self._parents: dict[str, str] = {}
        lines: dict[str, int] = {}
        for number, line in enumerate(text, 1):
            if not (names := line.split()):
                continue
            if len(names) != 2:
                raise InputError(
                    f"{text.origin}, line {number}: {line[:60]!r} is not a parent and its child"
                )
            self._parents.setdefault(names[1], names[0])
            lines.setdefault(names[1], number)
        if not lines:
            raise InputError(f"{text.origin} has no links; each line needs a parent and its child")
        self._levels = self._find_levels(lines)

    def _find_levels(self, lines: dict[str, int]) -> dict[str, int]:
        """Return each name's depth below the top, refusing a cycle or too deep a hierarchy. `lines`
        gives the line on which each child is named, for messages."""
        levels = dict.fromkeys(set(self._parents.values()) - self._parents.keys(), 0)
        for name in self._parents:
            path: dict[str, None] = {}
            while name not in levels:
                if name in path:
                    raise InputError(
                        f"{self._origin}, line {lines[name]}: {name} is under itself; remove a "
                        "link of the cycle"
                    )
                path[name], name = None, self._parents[name]
            for level, below in enumerate(reversed(path), levels[name] + 1):
                if level > MAX_LEVELS:
                    raise InputError(
                        f"{self._origin}, line {lines[below]}: more than {MAX_LEVELS} levels deep; "
                        "flatten the hierarchy"
                    )
                levels[below] = level
        return levels

    def places(self, words: Sequence[str]) -> dict[int, str]:
        """Return the words that the hierarchy has, as a map from their index in `words` to their
        name in it. A word is looked up as it is, and then in lower case. If none is found, the file
        is refused."""
        found = {
            number: name
            for number, word in enumerate(words)
            for name in (word.lower(), word)
            if name in self._levels
        }
        if not found:
            raise InputError(
                f"{self._origin} has no word of the target vocabulary; check that it is in the "
                "target language"
            )
        return found

    def tree(self, words: Sequence[str], vectors: np.ndarray) -> Tree:
        """Return a binary tree over the words that follows the hierarchy. A node with many children
        is made binary by clustering their mean `vectors`. The words that the file lacks are
        clustered too, under one side of the root."""
        tree, places = TreeBuilder(len(words)), self.places(words)
        log.info("%s has %d of the %d target symbols", self._origin, len(places), len(words))
        # Under each name, or under None for the top: nodes, with their words' count and vector sum.
        under: dict[str | None, list[tuple[int, int, np.ndarray]]] = collections.defaultdict(list)
        for number, name in places.items():
            under[name].append((number, 1, vectors[number]))

        def gather(name: str | None) -> tuple[int, int, np.ndarray]:
            """Join all that is under a name into a subtree. Return its root, word count and vector
            sum."""
            nodes, counts, sums = map(np.array, zip(*under.pop(name), strict=True))
            return (
                tree.balanced_subtree(nodes, sums / counts[:, None]),
                counts.sum(),
                sums.sum(axis=0),
            )

        for level in range(MAX_LEVELS, -1, -1):
            for name in [
                name for name in under if name is not None and self._levels[name] == level
            ]:
                under[self._parents.get(name)].append(gather(name))
        known = gather(None)[0]
        if len(missing := np.setdiff1d(np.arange(len(words)), list(places))):
            tree.join(known, tree.balanced_subtree(missing, vectors[missing]))
        return tree.pairs


def wordnet_links(folder: Path) -> Iterator[tuple[str, str]]:
    """Yield the (parent, child) links of the WordNet database in `folder`. Each synset goes under
    its first hypernym, and each word and inflected form under its commonest synset."""
    senses: dict[str, dict[str, tuple[int, str]]] = {}
    for part in PARTS_OF_SPEECH:
        yield from _synsets(folder, part)
        senses[part] = dict(_first_senses(folder, part))

    readings = [(word, *sense) for part in PARTS_OF_SPEECH for word, sense in senses[part].items()]
    for part in PARTS_OF_SPEECH:
        for _, (form, *bases) in _wordnet_records(folder / f"{part}.exc"):
            readings += [(form, *senses[part][base]) for base in bases if base in senses[part]]
        for word, (evidence, synset) in senses[part].items():
            for rules in _ENDINGS[part]:
                pattern, ending = next(rule for rule in rules if re.search(rule[0], word))
                # A rule also makes forms that are other words: "news" is no plural of "new".
                readings.append((re.sub(pattern, ending, word, count=1), evidence // 2, synset))
    chosen: dict[str, str] = {}
    for word, _, synset in sorted(readings, key=lambda reading: -reading[1]):
        chosen.setdefault(word, synset)
    yield from ((synset, word) for word, synset in sorted(chosen.items()) if "_" not in word)


def _wordnet_records(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each record of a WordNet file as its "FILE, line N" for messages, and its fields
    without the gloss. The licence's lines are skipped."""
    for number, line in enumerate(Text.file(path), 1):
        if line.strip() and not line.startswith(" "):
            yield f"{path}, line {number}", line.partition("|")[0].split()


def _synsets(folder: Path, part: str) -> Iterator[tuple[str, str]]:
    """Yield (parent, synset) for each synset of a part of speech. The parent is its first hypernym
    or, for a satellite adjective, the head that it is similar to."""
    for where, fields in _wordnet_records(folder / f"data.{part}"):
        try:
            pointers = fields[5 + 2 * int(fields[3], 16) :]
            upwards = ("&",) if fields[2] == "s" else ("@", "@i")
            above = [pointers[i + 1] for i in range(0, len(pointers), 4) if pointers[i] in upwards]
        except (IndexError, ValueError):
            raise InputError(f"{where}: not a synset of WordNet") from None
        yield f"{part}:{above[0] if above else 'all'}", f"{part}:{fields[0]}"


def _first_senses(folder: Path, part: str) -> Iterator[tuple[str, tuple[int, str]]]:
    """Yield (word, (count, synset)) for each WordNet word of the part of speech `part`. The synset
    is its commonest sense. The count is how many of its senses occur in WordNet's tagged corpus."""
    for where, fields in _wordnet_records(folder / f"index.{part}"):
        try:
            tagged, first, *_ = fields[5 + int(fields[3]) :]
            yield fields[0], (int(tagged), f"{part}:{first}")
        except (IndexError, ValueError):
            raise InputError(f"{where}: not an entry of WordNet's index") from None
