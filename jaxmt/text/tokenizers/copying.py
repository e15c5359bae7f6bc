"""Marks that say which source word an unknown target word stands for (Luong et al. 2015b).

Target word j, linked to source word i, is at the distance d = j - i. A plain `<unk>` is the paper's
null mark: the word has no link, or one that no mark can name.
"""

from collections.abc import Sequence

from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.words import UNK, Replacements, WordTokenizer

REACH = 7
DISTANCES = range(-REACH, REACH + 1)
NUMBERED = 20  # distinct unknown words of a source that Copyable tells apart
UNLINKED = -1


class MarkingTokenizer(WordTokenizer):
    @property
    def first_mark(self) -> int:
        return len(self) - len(self.marks)

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        """Put marks into the encoded `ids`. `links` has each word's source position."""
        raise NotImplementedError

    def unmarked(self, index: int) -> int:
        return UNK if index >= self.first_mark else index

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        return super().decode(list(map(self.unmarked, ids)), replacements)

    def _by_distance(self, j: int, i: int, otherwise: int) -> int:
        near = i != UNLINKED and j - i in DISTANCES
        return self.first_mark + DISTANCES.index(j - i) if near else otherwise

    def _place(self, j: int, index: int, source: Sequence[int]) -> int | None:
        if not 0 <= index - self.first_mark < len(DISTANCES):
            return None
        i = j - DISTANCES[index - self.first_mark]
        return i if 0 <= i < len(source) else None


class PosUnk(MarkingTokenizer):
    """An unknown word becomes the mark of its distance."""

    kind = "posunk"
    marks = [f"<unk{d:+}>" for d in DISTANCES]

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        pairs = enumerate(zip(ids, links, strict=True))
        return [self._by_distance(j, i, UNK) if index == UNK else index for j, (index, i) in pairs]

    def pointers(self, ids: Sequence[int], source: Sequence[int]) -> list[int | None]:
        return [self._place(j, index, source) for j, index in enumerate(ids)]


class PosAll(MarkingTokenizer):
    """Every word is followed by the mark of its distance, or by the last mark, which is null."""

    kind = "posall"
    marks = [*(f"<p{d:+}>" for d in DISTANCES), "<p>"]
    ids_per_unit = 2

    def word_ids(self, word: str, first: bool = False) -> Sequence[int]:
        return [*self.ids([word], first), len(self) - 1]

    def encode(self, line: str) -> list[int]:
        return [x for index in super().encode(line) for x in (index, len(self) - 1)]

    def split(self, line: str) -> list[str]:
        return [x for word in line.split() for x in (word, self.marks[-1])]

    def unmarked(self, index: int) -> int:
        return len(self) - 1 if index >= self.first_mark else index

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        marked = list(ids)
        marked[1::2] = [self._by_distance(j, i, len(self) - 1) for j, i in enumerate(links)]
        return marked

    def pointers(self, ids: Sequence[int], source: Sequence[int]) -> list[int | None]:
        """A model may leave a mark out or repeat one, so j counts the words alone."""
        places: list[int | None] = [None] * len(ids)
        for j, at in enumerate(self._words_in(ids)):
            if at + 1 < len(ids):
                places[at] = self._place(j, ids[at + 1], source)
        return places

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        kept = self._words_in(ids)
        own = [replacements[at] for at in kept] if replacements else None
        return super().decode([ids[at] for at in kept], own)

    def _words_in(self, ids: Sequence[int]) -> list[int]:
        return [at for at, index in enumerate(ids) if index < self.first_mark]


class CopyableSource(MarkingTokenizer):
    """Unknown words are numbered in order. One that comes again keeps its number."""

    kind = "copyable source"
    marks = [f"<unk{number}>" for number in range(1, NUMBERED + 1)]

    def encode(self, line: str) -> list[int]:
        ids, numbers = super().encode(line), dict[str, int]()
        for place, word in enumerate(self.surfaces(line)):
            if ids[place] == UNK:
                number = numbers.setdefault(
                    word if self.casing.mode == "keep" else word.lower(), len(numbers)
                )
                ids[place] = self.first_mark + number if number < NUMBERED else UNK
        return ids


class Copyable(MarkingTokenizer):
    """An unknown word that is linked to an unknown source word takes its number. The source's
    marks begin at `source_mark`."""

    kind = "copyable"
    marks = CopyableSource.marks

    def __init__(self, words: Sequence[str], casing: Casing | None, source_mark: int) -> None:
        super().__init__(words, casing)
        self._source_mark = source_mark

    def _own(self) -> dict[str, int]:
        return {"source_mark": self._source_mark}

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        numbers = (-1 if i == UNLINKED else source[i] - self._source_mark for i in links)
        pairs = zip(ids, numbers, strict=True)
        return [self.first_mark + n if index == UNK and n >= 0 else index for index, n in pairs]

    def pointers(self, ids: Sequence[int], source: Sequence[int]) -> list[int | None]:
        places = {
            self.first_mark + index - self._source_mark: place
            for place, index in reversed(list(enumerate(source)))
            if index >= self._source_mark
        }
        return [places.get(index) for index in ids]
