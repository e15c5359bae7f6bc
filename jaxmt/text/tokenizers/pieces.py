"""Tokenizers that cut each word into pieces: characters, and the base of the subword models."""

import functools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from jaxmt.text.lines import MAX_PIECES, LongLine
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.words import RESERVED, UNK, Replacements, WordTokenizer

# Words whose pieces are remembered.
REMEMBERED = 1 << 17


class PieceTokenizer(WordTokenizer):
    """Its `words` are the pieces."""

    unknown = "<unk>"  # as a piece
    words_of: Callable[[str], list[str]] = staticmethod(str.split)

    def __init__(self, words: Sequence[str], casing: Casing | None = None) -> None:
        super().__init__(words, casing)
        self._names = [*RESERVED, *map(self.shown, words)]
        self._pieces = functools.lru_cache(REMEMBERED)(
            lambda word, first: self.cut(self.casing.strip(word, first), first)
        )

    def cut(self, word: str, first: bool) -> list[str]:
        raise NotImplementedError

    def join(self, pieces: Iterable[str]) -> str:
        return "".join(pieces)

    def shown(self, piece: str) -> str:
        return piece

    def names(self) -> list[str]:
        return self._names

    def word_ids(self, word: str, first: bool = False) -> Sequence[int]:
        return [self._ids.get(piece, UNK) for piece in self._pieces(word, first)]

    def surfaces(self, line: str) -> list[str]:
        words = enumerate(self.words_of(line))
        return [piece for place, word in words for piece in self._pieces(word, not place)]

    def sample(self, word: str, first: bool, chance: random.Random, rate: float) -> Sequence[str]:
        """A random cut, for a tokenizer that has several."""
        return self._pieces(word, first)

    def sampled(self, line: str, chance: random.Random, rate: float) -> list[int]:
        words = enumerate(self.words_of(line))
        cuts = (self.sample(word, not place, chance, rate) for place, word in words)
        return [self._ids.get(piece, UNK) for cut in cuts for piece in cut]

    def encode(self, line: str) -> list[int]:
        return [self._ids.get(piece, UNK) for piece in self.surfaces(line)]

    def split(self, line: str) -> list[str]:
        return list(map(self.shown, self.surfaces(line)))

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        return self._cased(self.join(self._pieces_of(ids, replacements)).split())

    def _pieces_of(self, ids: Sequence[int], replacements: Replacements) -> Iterator[str]:
        return (
            (replacements[i] if replacements else None) or self.unknown
            if index == UNK
            else self._symbols[index]
            for i, index in enumerate(ids)
        )

    def _cased(self, words: Iterable[str]) -> str:
        return " ".join(self.casing.with_capitals(list(map(self.casing.usual, words))))


def check_pieces(tokenizer: WordTokenizer, lines: Iterable[str], name: str) -> None:
    for number, line in enumerate(lines if isinstance(tokenizer, PieceTokenizer) else (), 1):
        if (pieces := len(tokenizer.surfaces(line))) > MAX_PIECES:
            raise LongLine(name, number, f"{pieces} pieces, and the limit is {MAX_PIECES}")


class CharacterTokenizer(PieceTokenizer):
    """The space between two words is a character too."""

    kind = "characters"

    def cut(self, word: str, first: bool) -> list[str]:
        return list(word if first else f" {word}")

    def shown(self, piece: str) -> str:
        return piece.replace(" ", "▁")
