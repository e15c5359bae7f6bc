"""Sources whose positions are sentences."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.words import BOS, PAD, WordTokenizer

ENDS = (".", "?", "!")


def with_stops_apart(line: str) -> str:
    """Split off a final ".", "?" or "!", which Moses may leave attached before lower case."""
    return re.sub(r"(?<=\w)([.?!])(?!\S)", r" \1", line)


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
        whole: list[list[str]] = []
        for word in with_stops_apart(line).split():
            if not whole or whole[-1][-1][-1] in ENDS:
                whole.append([])
            whole[-1].append(word)
        # Cut from the end, so that the last position holds as much of a question as it can.
        return [
            words[max(0, end - self.longest) : end]
            for words in whole
            for end in reversed(range(len(words), 0, -self.longest))
        ]

    def encode(self, line: str) -> list[int]:
        return [BOS] * len(self._sentences(line))

    def split(self, line: str) -> list[str]:
        return list(map(" ".join, self._sentences(line)))

    def array(self, line: str) -> np.ndarray:
        sentences, ids = self._sentences(line), iter(super().encode(with_stops_apart(line)))
        rows = [[BOS, *(next(ids) for _ in x), *[PAD] * (self.longest - len(x))] for x in sentences]
        return np.array(rows, np.int32).reshape(-1, self.depth)
