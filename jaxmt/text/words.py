"""The word tokenizer: split at white space, and map rare words to `<unk>`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxmt.text.casing import Casing

PAD, UNK, BOS, EOS = range(4)
RESERVED = ("<pad>", "<unk>", "<s>", "</s>")


class WordTokenizer:
    """Text can name only one reserved symbol, `<unk>`: a typed `</s>` is a word like any other."""

    def __init__(self, words: Sequence[str], casing: Casing | None = None) -> None:
        self.words, self.casing = list(words), casing or Casing()
        self._symbols = [*RESERVED, *words]
        self._ids = {word: index for index, word in enumerate(words, len(RESERVED))}

    @classmethod
    def learn(
        cls, counts: Mapping[str, int], max_words: int = 0, min_count: int = 1
    ) -> "WordTokenizer":
        """Keeps the most frequent words (all of them if `max_words` is 0); ties go by spelling."""
        words = [word for word in counts if counts[word] >= min_count and word != RESERVED[UNK]]
        return cls(sorted(words, key=lambda word: (-counts[word], word))[: max_words or None])

    def to_json(self) -> dict[str, Any]:
        casing = {} if self.casing.mode == "keep" else {"casing": vars(self.casing)}
        return {"type": "words", "words": self.words, **casing}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "WordTokenizer":
        return cls(content["words"], Casing(**content.get("casing", {})))

    def with_casing(self, casing: Casing) -> "WordTokenizer":
        return WordTokenizer(self.words, casing.within(self._ids))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WordTokenizer) and self.to_json() == other.to_json()

    def __len__(self) -> int:
        return len(self._symbols)

    @staticmethod
    def split(line: str) -> list[str]:
        """The surface words, one for each id that `encode` gives."""
        return line.split()

    def encode(self, line: str) -> list[int]:
        words = self.split(line)
        return self.ids(words[:1], first=True) + self.ids(words[1:])

    def ids(self, words: Iterable[str], first: bool = False) -> list[int]:
        """Of words within a line or, if `first`, of each as a line's first."""
        return [self._ids.get(self.casing.strip(word, first), UNK) for word in words]

    def decode(self, ids: Sequence[int], replacements: Sequence[str] | None = None) -> str:
        """`replacements[i]`, if given, stands in for an unknown word at position i."""
        words = [
            replacements[i]
            if replacements and index == UNK
            else self.casing.usual(self._symbols[index])
            for i, index in enumerate(ids)
        ]
        return " ".join(self.casing.with_capitals(words))
