"""The word tokenizer: split at white space, and map rare words to `<unk>`."""

from collections import Counter
from collections.abc import Iterable, Sequence

PAD, UNK, BOS, EOS = range(4)
RESERVED = ("<pad>", "<unk>", "<s>", "</s>")


class WordTokenizer:
    """Text can name only one reserved symbol, `<unk>`: a typed `</s>` is a word like any other."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._symbols = [*RESERVED, *words]
        self._ids = {word: index for index, word in enumerate(words, len(RESERVED))}

    @classmethod
    def learn(cls, lines: Iterable[str], max_words: int = 0, min_count: int = 1) -> "WordTokenizer":
        """Keeps the most frequent words (all of them if `max_words` is 0); ties go by spelling."""
        counts = Counter(word for line in lines for word in cls.split(line))
        del counts[RESERVED[UNK]]
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        return cls([word for word in ranked if counts[word] >= min_count][: max_words or None])

    def __len__(self) -> int:
        return len(self._symbols)

    @staticmethod
    def split(line: str) -> list[str]:
        """The surface words, one for each id that `encode` gives."""
        return line.split()

    def encode(self, line: str) -> list[int]:
        return [self._ids.get(word, UNK) for word in self.split(line)]

    def decode(self, ids: Sequence[int], replacements: Sequence[str] | None = None) -> str:
        """`replacements[i]`, if given, stands in for an unknown word at position i."""
        return " ".join(
            replacements[position] if replacements and index == UNK else self._symbols[index]
            for position, index in enumerate(ids)
        )
