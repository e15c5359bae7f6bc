"""Constituency trees in the Penn Treebank's brackets, and as a sequence (Vinyals et al. 2015)."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxmt.runtime.errors import InputError

TAG = "XX"  # stands for every part of speech
_ROOTS = ("", "ROOT", "TOP")
_TOKENS = re.compile(r"\(\s*([^\s()]*)(?:\s+([^\s()]+)\s*\))?|\)|[^\s()]+")


class Tree(NamedTuple):
    """A constituency tree, as its words and the sequence of symbols that a model predicts."""

    words: list[str]
    symbols: list[str]  # depth first: "(NP", TAG for each word, ")NP"

    def spans(self) -> Iterator[tuple[str, int, int]]:
        """Yield each phrase's label, the index of its first word, and the index after its last."""
        starts, place = [], 0
        for symbol in self.symbols:
            place += symbol == TAG
            if symbol[0] == "(":
                starts.append(place)
            elif symbol[0] == ")":
                yield symbol[1:], starts.pop(), place

    def line(self) -> str:
        """Return the tree in the Treebank's brackets, on one line."""
        words, parts = iter(self.words), []
        for symbol in self.symbols:
            if symbol == TAG:
                parts.append(f" ({TAG} {next(words)})")
            else:
                parts.append(")" if symbol[0] == ")" else f" {symbol}")
        return "".join(parts).lstrip()


def read(lines: Iterable[str], name: str, first: int = 1) -> Iterator[Tree]:
    """Parse Treebank brackets such as "(S (NP (NN dogs)) ...)", and yield each tree. A tree may
    span several lines.

    Every part of speech becomes `TAG`. Function labels, traces and a root such as ROOT are dropped.
    Messages call the text `name`, and number its lines from `first`.
    """
    words: list[str] = []
    symbols: list[str] = []
    open_labels: list[str] = []
    began = first
    for number, line in enumerate(lines, first):
        for token in _TOKENS.finditer(line):
            label, word = token.groups()
            began = began if open_labels else number
            if label is None and not (token[0] == ")" and open_labels):
                raise InputError(f"{name}, line {number}: {token[0][:40]!r} belongs to no phrase")
            if label is None:
                _close(symbols, open_labels.pop())
            elif word is None:
                label = re.split(r"(?<=.)[-=|]", label)[0]
                open_labels.append("" if label in _ROOTS else label)
                symbols += [f"({label}"] if open_labels[-1] else []
            elif label != "-NONE-":
                words.append(word)
                symbols.append(TAG)
            if words and not open_labels:
                yield repaired(_rooted(symbols), words)
                words, symbols = [], []
    if open_labels:
        raise InputError(f"{name}, line {began}: a bracket of this tree is never closed")


def read_each(lines: Iterable[str], name: str) -> list[Tree]:
    """Read one tree per line. A blank line gives a tree with no words."""
    trees = []
    for number, line in enumerate(lines, 1):
        tree, *others = list(read([line], name, number)) or [Tree([], [])]
        if others:
            raise InputError(f"{name}, line {number}: more than one tree; put one on each line")
        trees.append(tree)
    return trees


def _rooted(symbols: list[str]) -> list[str]:
    """Return a tree's bracket symbols, with "(X" put first if no single phrase encloses them all.
    The caller closes that bracket."""
    depths = itertools.accumulate(
        (symbol[0] == "(") - (symbol[0] == ")") for symbol in symbols[:-1]
    )
    return symbols if all(depths) else ["(X", *symbols]


def _close(symbols: list[str], label: str) -> None:
    """End the phrase `label` in `symbols`, in place: append its closing bracket or, if the phrase
    is empty, remove its opening one. An empty label does nothing."""
    if label and symbols[-1] == f"({label}":
        symbols.pop()
    elif label:
        symbols.append(f"){label}")


def repaired(guess: Iterable[str], words: Sequence[str]) -> Tree:
    """Return a well-formed tree over exactly these words, from symbols that a model predicted.

    A closing bracket closes the last open phrase, whatever its label. The first phrase stays open
    to the end, where it takes any words that are left.
    """
    symbols: list[str] = []
    open_labels: list[str] = []
    words_left = len(words)
    for symbol in guess:
        if symbol[0] == ")" and open_labels[1:]:
            _close(symbols, open_labels.pop())
        elif symbol[0] == "(" or symbol == TAG and words_left:
            if symbol[0] == "(" or not open_labels:
                open_labels.append(symbol[1:] if symbol[0] == "(" else "X")
                symbols.append(f"({open_labels[-1]}")
            if symbol == TAG:
                symbols.append(TAG)
                words_left -= 1
    if not open_labels:
        open_labels, symbols = ["X"], ["(X"]
    while open_labels:
        symbols += [TAG] * words_left if len(open_labels) == 1 else []
        _close(symbols, open_labels.pop())
    return Tree([word.replace("(", "-LRB-").replace(")", "-RRB-") for word in words], symbols)
