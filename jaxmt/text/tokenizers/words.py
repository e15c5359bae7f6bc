"""The word tokenizer, which the others extend: split at white space, and map rare words to
`<unk>`."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxmt.text.tokenizers.casing import Casing

PAD, UNK, BOS, EOS = range(4)
RESERVED = ("<pad>", "<unk>", "<s>", "</s>")

Replacements = Sequence[str | None] | None


def commonest(counts: Mapping[str, int], limit: int = 0, min_count: int = 1) -> list[str]:
    """The `limit` most frequent words, or all if it is 0. Ties are broken by spelling."""
    words = [word for word in counts if counts[word] >= min_count and word != RESERVED[UNK]]
    return sorted(words, key=lambda word: (-counts[word], word))[: limit or None]


class WordTokenizer:
    """Text can name only one reserved symbol, `<unk>`: a typed `</s>` is a word like any other."""

    kind = "words"
    marks: Sequence[str] = ()  # further symbols, after the words, which text cannot name either
    depth = 0  # if not 0, `array` has this many numbers for each id
    by_line = False  # whether a line is encoded as a whole, and not word by word
    ids_per_unit = 1  # how much longer a target is than a source with as many words or pieces
    prefix, ends = "", False  # a source's frame: text before every line, and an end marker after

    def __init__(self, words: Sequence[str], casing: Casing | None = None) -> None:
        self.words, self.casing = list(words), casing or Casing()
        self.tree: list[list[int]] = []  # over the ids, for a hierarchical softmax
        self._symbols = [*RESERVED, *words, *self.marks]
        self._ids = {word: index for index, word in enumerate(words, len(RESERVED))}

    @classmethod
    def learn(
        cls,
        counts: Mapping[str, int],
        max_words: int = 0,
        min_count: int = 1,
        casing: Casing | None = None,
    ) -> "WordTokenizer":
        return cls(commonest(counts, max_words, min_count), casing)

    def to_json(self) -> dict[str, Any]:
        return self._content() | ({"unicode": "NFC"} if self.casing.composes else {})

    def _content(self) -> dict[str, Any]:
        """What makes two tokenizers equal. Composing changes no id of text that both know."""
        own = {key: value for key, value in vars(self.casing).items() if key != "composes"}
        casing = {} if self.casing.mode == "keep" else {"casing": own}
        tree = {"tree": self.tree} if self.tree else {}
        frame = {"frame": [self.prefix, self.ends]} if self.prefix or self.ends else {}
        return {"type": self.kind, "words": self.words, **casing, **self._own(), **tree, **frame}

    def _own(self) -> dict[str, Any]:
        """A subclass's further arguments, by name."""
        return {}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        common = "type", "words", "casing", "tree", "unicode", "frame"
        own = {key: value for key, value in content.items() if key not in common}
        casing = Casing(**content.get("casing", {}), composes="unicode" in content)
        made = cls(content["words"], casing, **own).with_tree(content.get("tree", []))
        return made.framed(*content.get("frame", ()))

    def composing(self) -> Self:
        """The same vocabulary, for text whose accents it composes first."""
        return self.from_json(self.to_json() | {"unicode": "NFC"})

    def with_casing(self, casing: Casing) -> "WordTokenizer":
        return WordTokenizer(self.words, casing.within(self._ids))

    def with_tree(self, tree: list[list[int]]) -> Self:
        changed = copy.copy(self)
        changed.tree = tree
        return changed

    def framed(self, prefix: str = "", ends: bool = False) -> Self:
        changed = copy.copy(self)
        changed.prefix, changed.ends = " ".join(prefix.split()), ends
        return changed

    @property
    def frame(self) -> tuple[list[int], list[int]]:
        """The ids before and after those of a line, in what a model reads."""
        return self.encode(self.prefix) if self.prefix else [], [EOS] if self.ends else []

    def in_frame(self, ids: list[int]) -> list[int]:
        """A blank line stays empty."""
        before, after = self.frame
        return [*before, *ids, *after] if ids else ids

    def numbering(self) -> Any:
        """Equal for two tokenizers that give a text the same ids."""
        return self.with_tree([])._content()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WordTokenizer) and self._content() == other._content()

    def __len__(self) -> int:
        return len(self._symbols)

    def names(self) -> list[str]:
        """The display name of each id."""
        return self._symbols

    def word_ids(self, word: str, first: bool = False) -> Sequence[int]:
        """The ids of a word within a line or, if `first`, at the start of a line."""
        return self.ids([word], first)

    def ids(self, words: Iterable[str], first: bool = False) -> list[int]:
        """One id for each whole word."""
        return [self._ids.get(self.casing.strip(word, first), UNK) for word in words]

    def encode(self, line: str) -> list[int]:
        words = line.split()
        return self.ids(words[:1], first=True) + self.ids(words[1:])

    def array(self, line: str) -> np.ndarray:
        """The line as the array that a model reads."""
        return np.array(self.in_frame(self.encode(line)), np.int32)

    def split(self, line: str) -> list[str]:
        """For each id that `encode` gives, its part of the line as a reader sees it."""
        return line.split()

    def surfaces(self, line: str) -> list[str]:
        """The parts that `split` gives, in the form that `decode` takes as replacements."""
        return self.casing.composed(line).split()

    def unknown_share(self, word: str) -> float:
        """How much of a word the vocabulary lacks, from 0 to 1."""
        ids = () if self.by_line else self.word_ids(word)
        return self.ids_per_unit * ids.count(UNK) / (len(ids) or 1)

    def owners(self, line: str) -> list[int]:
        """For each id, the index of the word that it belongs to."""
        words = enumerate(line.split())
        return [place for place, word in words for _ in self.word_ids(word, first=not place)]

    def unmarked(self, index: int) -> int:
        """The id that `encode` gives in place of a mark, having no alignment to go by."""
        return index

    def unmarked_table(self) -> np.ndarray:
        return np.array([self.unmarked(index) for index in range(len(self))])

    def pointers(self, ids: Sequence[int], source: Sequence[int]) -> list[int | None]:
        """For each id, the place in the source that its mark names."""
        return [None] * len(ids)

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """`replacements[i]`, if given, stands in for an unknown word at position i."""
        words = [
            (replacements[i] if replacements and index == UNK else None)
            or self.casing.usual(self._symbols[index])
            for i, index in enumerate(ids)
        ]
        return " ".join(self.casing.with_capitals(words))
