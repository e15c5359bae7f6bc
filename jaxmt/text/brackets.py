"""Constituency trees in the Penn Treebank's brackets, and as a sequence (Vinyals et al. 2015)."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.words import UNK, WordTokenizer

TAG = "XX"  # stands for every part of speech
_ROOTS = ("", "ROOT", "TOP")
_TOKENS = re.compile(r"\(\s*([^\s()]*)(?:\s+([^\s()]+)\s*\))?|\)|[^\s()]+")


class Tree(NamedTuple):
    words: list[str]
    symbols: list[str]  # depth first: "(NP", TAG for each word, ")NP"

    def spans(self) -> Iterator[tuple[str, int, int]]:
        """Each phrase's label, first word, and the word after its last."""
        starts, place = [], 0
        for symbol in self.symbols:
            place += symbol == TAG
            if symbol[0] == "(":
                starts.append(place)
            elif symbol[0] == ")":
                yield symbol[1:], starts.pop(), place

    def line(self) -> str:
        words = iter(self.words)
        parts = (
            f" ({TAG} {next(words)})" if x == TAG else ")" if x[0] == ")" else f" {x}"
            for x in self.symbols
        )
        return "".join(parts).lstrip()


def read(lines: Iterable[str], name: str, first: int = 1) -> Iterator[Tree]:
    """Trees on any number of lines, without tags, function labels, traces or an empty root."""
    words: list[str] = []
    symbols: list[str] = []
    open_: list[str] = []
    began = first
    for number, line in enumerate(lines, first):
        for token in _TOKENS.finditer(line):
            label, word = token.groups()
            began = began if open_ else number
            if label is None and not (token[0] == ")" and open_):
                raise InputError(f"{name}, line {number}: {token[0][:40]!r} belongs to no phrase")
            if label is None:
                _close(symbols, open_.pop())
            elif word is None:
                label = re.split(r"(?<=.)[-=|]", label)[0]
                open_.append("" if label in _ROOTS else label)
                symbols += [f"({label}"] if open_[-1] else []
            elif label != "-NONE-":
                words.append(word)
                symbols.append(TAG)
            if words and not open_:
                yield repaired(_rooted(symbols), words)
                words, symbols = [], []
    if open_:
        raise InputError(f"{name}, line {began}: a bracket of this tree is never closed")


def read_each(lines: Iterable[str], name: str) -> list[Tree]:
    """Read one tree per line. A blank line gives a tree with no words."""
    trees = []
    for number, line in enumerate(lines, 1):
        tree, *others = list(read([line], name, number)) or [Tree([], [])]
        if others:
            raise InputError(f"{name}, line {number}: more than one tree")
        trees.append(tree)
    return trees


def _rooted(symbols: list[str]) -> list[str]:
    """Open a root phrase X if dropping the original root left several top-level phrases."""
    depths = itertools.accumulate((x[0] == "(") - (x[0] == ")") for x in symbols[:-1])
    return symbols if all(depths) else ["(X", *symbols]


def _close(symbols: list[str], label: str) -> None:
    """Close the phrase `label`, or drop it if it has no words."""
    if label and symbols[-1] == f"({label}":
        symbols.pop()
    elif label:
        symbols.append(f"){label}")


def repaired(guess: Iterable[str], words: Sequence[str]) -> Tree:
    """A tree over exactly these words. A closing bracket closes the last phrase, whatever its
    label. The first phrase stays open to the end, where it takes any words that are left."""
    symbols: list[str] = []
    open_: list[str] = []
    left = len(words)
    for symbol in guess:
        if symbol[0] == ")" and open_[1:]:
            _close(symbols, open_.pop())
        elif symbol[0] == "(" or symbol == TAG and left:
            if symbol[0] == "(" or not open_:
                open_.append(symbol[1:] if symbol[0] == "(" else "X")
                symbols.append(f"({open_[-1]}")
            if symbol == TAG:
                symbols.append(TAG)
                left -= 1
    if not open_:
        open_, symbols = ["X"], ["(X"]
    while open_:
        symbols += [TAG] * left if len(open_) == 1 else []
        _close(symbols, open_.pop())
    return Tree([x.replace("(", "-LRB-").replace(")", "-RRB-") for x in words], symbols)


class TreeTokenizer(WordTokenizer):
    """A line is a tree. Its words are not predicted: they come back from the source."""

    kind, by_line = "trees", True

    @classmethod
    def of(cls, words: Iterable[str]) -> "TreeTokenizer":
        """Build the vocabulary from the whitespace-separated tokens of the training trees."""
        labels = sorted({word[1:] for word in words if word[0] == "("} - {TAG})
        return cls([TAG, *(side + label for label in labels for side in "()")])

    def split(self, line: str) -> list[str]:
        return read_each([line], "the tree")[0].symbols

    def encode(self, line: str) -> list[int]:
        return [self._ids.get(x, UNK) for x in self.split(self.casing.composed(line))]

    def tree_of(self, ids: Sequence[int], source: str) -> str:
        return repaired((self._symbols[index] for index in ids), source.split()).line()
