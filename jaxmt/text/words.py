"""The word tokenizer: split at white space, and map rare words to `<unk>`."""

from collections.abc import Iterable, Mapping, Sequence

PAD, UNK, BOS, EOS = range(4)
RESERVED = ("<pad>", "<unk>", "<s>", "</s>")


class WordTokenizer:
    """Text can name only one reserved symbol, `<unk>`: a typed `</s>` is a word like any other."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._symbols = [*RESERVED, *words]
        self._ids = {word: index for index, word in enumerate(words, len(RESERVED))}

    @classmethod
    def learn(
        cls, counts: Mapping[str, int], max_words: int = 0, min_count: int = 1
    ) -> "WordTokenizer":
        """Keeps the most frequent words (all of them if `max_words` is 0); ties go by spelling."""
        words = [word for word in counts if counts[word] >= min_count and word != RESERVED[UNK]]
        return cls(sorted(words, key=lambda word: (-counts[word], word))[: max_words or None])

    def __len__(self) -> int:
        return len(self._symbols)

    @staticmethod
    def split(line: str) -> list[str]:
        """The surface words, one for each id that `encode` gives."""
        return line.split()

    def encode(self, line: str) -> list[int]:
        return self.ids(self.split(line))

    def ids(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNK) for word in words]

    def decode(self, ids: Sequence[int], replacements: Sequence[str] | None = None) -> str:
        """`replacements[i]`, if given, stands in for an unknown word at position i."""
        return " ".join(
            replacements[position] if replacements and index == UNK else self._symbols[index]
            for position, index in enumerate(ids)
        )
