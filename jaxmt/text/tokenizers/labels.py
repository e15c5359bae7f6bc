"""Targets that are classes."""

from collections.abc import Sequence
from typing import Any

from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.words import UNK, Replacements, WordTokenizer

HOP = "<hop>"


class LabelTokenizer(WordTokenizer):
    """A whole line is one label. Each hop before the last is a step of the decoder that only
    attends, and has the last id."""

    kind, by_line = "labels", True

    def __init__(self, words: Sequence[str], casing: Casing | None = None, hops: int = 1) -> None:
        super().__init__(words, Casing(composes=bool(casing and casing.composes)))
        self.hops = hops
        self._symbols.append(HOP)

    def _own(self) -> dict[str, Any]:
        return {"hops": self.hops}

    def split(self, line: str) -> list[str]:
        label = " ".join(self.casing.composed(line).split())
        return [HOP] * (self.hops - 1) + [label] if label else []

    def encode(self, line: str) -> list[int]:
        if not (steps := self.split(line)):
            return []
        return [len(self) - 1] * (self.hops - 1) + [self._ids.get(steps[-1], UNK)]

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        return " ".join(self._symbols[index] for index in ids[self.hops - 1 :])
