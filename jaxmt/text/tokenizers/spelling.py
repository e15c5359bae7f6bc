"""A word tokenizer that gives each word's characters beside its id."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.pieces import REMEMBERED
from jaxmt.text.tokenizers.words import BOS, EOS, PAD, WordTokenizer


def letter_counts(counts: Mapping[str, int]) -> Counter[str]:
    letters = Counter[str]()
    for word, count in counts.items():
        for letter in word:
            letters[letter] += count
    return letters


class SpellingTokenizer(WordTokenizer):
    """A spelling is BOS, the word's first `longest` characters and EOS, padded with PAD."""

    kind = "spelled"

    def __init__(
        self, words: Sequence[str], casing: Casing | None, alphabet: Sequence[str], longest: int
    ) -> None:
        super().__init__(words, casing)
        self.alphabet, self.longest, self.depth = WordTokenizer(alphabet), longest, longest + 3
        self._row = functools.lru_cache(REMEMBERED)(self._make_row)

    def _own(self) -> dict[str, Any]:
        return {"alphabet": self.alphabet.words, "longest": self.longest}

    def numbering(self) -> Any:
        return self.with_casing(self.casing).numbering()

    def array(self, line: str) -> np.ndarray:
        """[word, depth]: its id, then its spelling."""
        rows = [self._row(word, not place) for place, word in enumerate(line.split())]
        return np.array(rows, np.int32).reshape(-1, self.depth)

    def _make_row(self, word: str, first: bool) -> np.ndarray:
        letters = self.alphabet.ids(self.casing.strip(word, first)[: self.longest])
        row = [*self.word_ids(word, first), BOS, *letters, EOS]
        return np.array(row + [PAD] * (self.depth - len(row)), np.int32)

    def word(self, letters: Sequence[int]) -> str:
        names = self.alphabet.names()
        return self.casing.usual("".join(names[letter] for letter in letters))
