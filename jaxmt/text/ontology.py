"""A tree from a file of is-a links (Morin and Bengio 2005)."""

import collections
import logging
from collections.abc import Sequence

import numpy as np

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text
from jaxmt.text.trees import Growing, Tree

# Search works out a tree level by level.
MAX_LEVELS = 50

log = logging.getLogger(__name__)


class Ontology:
    """Each line names a parent and its child. If a child has several parents, the first counts."""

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
            raise InputError(f"{text.origin} has no links")
        self._levels = self._find_levels(lines)

    def _find_levels(self, lines: dict[str, int]) -> dict[str, int]:
        levels = dict.fromkeys(set(self._parents.values()) - self._parents.keys(), 0)
        for name in self._parents:
            path: dict[str, None] = {}
            while name not in levels:
                if name in path:
                    raise InputError(f"{self._origin}, line {lines[name]}: {name} is under itself")
                path[name], name = None, self._parents[name]
            for level, below in enumerate(reversed(path), levels[name] + 1):
                if level > MAX_LEVELS:
                    raise InputError(
                        f"{self._origin}, line {lines[below]}: more than {MAX_LEVELS} levels deep"
                    )
                levels[below] = level
        return levels

    def places(self, words: Sequence[str]) -> dict[int, str]:
        """Map each word's index to its name in the file, matched as it is or in lower case."""
        found = {
            number: name
            for number, word in enumerate(words)
            for name in (word.lower(), word)
            if name in self._levels
        }
        if not found:
            raise InputError(f"{self._origin} has no word of the target vocabulary")
        return found

    def tree(self, words: Sequence[str], vectors: np.ndarray) -> Tree:
        """A node with many children is made binary by clustering their mean `vectors`. The words
        that the file lacks are clustered too, under one side of the root."""
        tree, places = Growing(len(words)), self.places(words)
        log.info("%s has %d of the %d target symbols", self._origin, len(places), len(words))
        # Under each name, or under None for the top: nodes, with their words' count and vector sum.
        under: dict[str | None, list[tuple[int, int, np.ndarray]]] = collections.defaultdict(list)
        for number, name in places.items():
            under[name].append((number, 1, vectors[number]))

        def gather(name: str | None) -> tuple[int, int, np.ndarray]:
            nodes, counts, sums = map(np.array, zip(*under.pop(name), strict=True))
            return tree.halve(nodes, sums / counts[:, None]), counts.sum(), sums.sum(axis=0)

        for level in range(MAX_LEVELS, -1, -1):
            for name in [x for x in under if x is not None and self._levels[x] == level]:
                under[self._parents.get(name)].append(gather(name))
        known = gather(None)[0]
        if len(missing := np.setdiff1d(np.arange(len(words)), list(places))):
            tree.join(known, tree.halve(missing, vectors[missing]))
        return tree.pairs
