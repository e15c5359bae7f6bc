"""Sources whose positions are sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmt.text.casing import Casing
from jaxmt.text.words import BOS, PAD, WordTokenizer

ENDS = (".", "?", "!")


class SentenceTokenizer(WordTokenizer):
    """A position is a non-zero id, then a sentence's words. A sentence of more than `longest`
    words takes several positions."""

    kind, by_line = "sentences", True

    def __init__(self, words: Sequence[str], casing: Casing | None, longest: int) -> None:
        super().__init__(words, casing)
        self.longest, self.depth = longest, 1 + longest

    def _own(self) -> dict[str, Any]:
        return {"longest": self.longest}

    def _sentences(self, line: str) -> list[list[str]]:
        sentences: list[list[str]] = []
        for word in line.split():
            if not sentences or len(sentences[-1]) == self.longest or sentences[-1][-1][-1] in ENDS:
                sentences.append([])
            sentences[-1].append(word)
        return sentences

    def encode(self, line: str) -> list[int]:
        return [BOS] * len(self._sentences(line))

    def split(self, line: str) -> list[str]:
        return list(map(" ".join, self._sentences(line)))

    def array(self, line: str) -> np.ndarray:
        sentences, ids = self._sentences(line), iter(super().encode(line))
        rows = [[BOS, *(next(ids) for _ in x), *[PAD] * (self.longest - len(x))] for x in sentences]
        return np.array(rows, np.int32).reshape(-1, self.depth)
