"""Tokenizers that cut each word into pieces: characters, and the base of the subword models."""

import functools
from collections.abc import Iterable, Sequence

from jaxmt.text.lines import MAX_PIECES, LongLine
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.words import RESERVED, UNK, Replacements, WordTokenizer

# Words whose pieces are remembered.
REMEMBERED = 1 << 17


class PieceTokenizer(WordTokenizer):
    """Its `words` are the pieces."""

    unknown = "<unk>"  # as a piece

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
        return [x for place, word in enumerate(line.split()) for x in self._pieces(word, not place)]

    def encode(self, line: str) -> list[int]:
        return [self._ids.get(piece, UNK) for piece in self.surfaces(line)]

    def split(self, line: str) -> list[str]:
        return list(map(self.shown, self.surfaces(line)))

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        pieces = (
            (replacements[i] if replacements else None) or self.unknown
            if index == UNK
            else self._symbols[index]
            for i, index in enumerate(ids)
        )
        words = list(map(self.casing.usual, self.join(pieces).split()))
        return " ".join(self.casing.with_capitals(words))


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
