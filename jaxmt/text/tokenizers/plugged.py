"""Pieces that a user's function cuts words into."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.bpe import END, BPETokenizer
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.pieces import PieceTokenizer
from jaxmt.text.tokenizers.words import commonest

Cutter = Callable[[str], Sequence[str]]


class PluggedTokenizer(PieceTokenizer):
    """Only the vocabulary is stored, so `cutter` must be set again before encoding."""

    kind = "plugin"
    unknown, shown = BPETokenizer.unknown, BPETokenizer.shown

    def __init__(self, words: Sequence[str], casing: Casing | None = None) -> None:
        super().__init__(words, casing)
        self.cutters: list[Cutter] = []  # none or one, in a list that its copies share

    @classmethod
    def learn_with(
        cls, cutter: Cutter, counts: Mapping[str, int], limit: int, min_count: int, casing: Casing
    ) -> "PluggedTokenizer":
        pieces = Counter[str]()
        for word, count in counts.items():
            for piece in _cut(cutter, word):
                pieces[piece] += count
        made = cls(commonest(pieces, limit, min_count), casing)
        made.cutters[:] = [cutter]
        return made

    def cut(self, word: str, first: bool) -> list[str]:
        if not self.cutters:
            raise InputError("a plugin cuts this run's words: give its file with --plugin=FILE")
        return _cut(self.cutters[0], word)


def _cut(cutter: Cutter, word: str) -> list[str]:
    pieces = cutter(word)
    if isinstance(pieces, str) or not all(pieces := list(pieces)) or "".join(pieces) != word:
        raise InputError(
            f"a tokenizer must give a list of pieces, none empty, that spell the word; for "
            f"{word!r} it gave {pieces!r}"
        )
    return [*pieces[:-1], pieces[-1] + END]
