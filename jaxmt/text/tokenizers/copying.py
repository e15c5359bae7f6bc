"""Marks that say which source word an unknown target word stands for (Luong et al. 2015b).

Target word j, linked to source word i, is at the distance d = j - i. A plain `<unk>` is the paper's
null mark: the word has no link, or one that no mark can name.
"""

from collections.abc import Sequence

from jaxmt.text.tokenizers.casing import CaseMode, Casing
from jaxmt.text.tokenizers.words import UNK, Replacements, TokenizerOptions, WordTokenizer

REACH = 7  # the greatest distance that a mark can name
DISTANCES = range(-REACH, REACH + 1)
NUMBERED = 20  # distinct unknown words of a source that Copyable tells apart
UNLINKED = -1  # the source position of a target word that has no link


class MarkingTokenizer(WordTokenizer):
    """The base of the word tokenizers that have marks for unknown words at the end of their
    vocabulary."""

    @property
    def first_mark(self) -> int:
        """The id of the first mark."""
        return len(self) - len(self.marks)

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        """Return a target's `ids` with the marks put in. `links` has each target word's source
        position, or UNLINKED, and `source` has the source's ids."""
        raise NotImplementedError

    def unmarked(self, index: int) -> int:
        return UNK if index >= self.first_mark else index

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """Return the text, treating every mark as an unknown word."""
        return super().decode(list(map(self.unmarked, ids)), replacements)

    def _distance_mark(self, j: int, i: int, otherwise: int) -> int:
        """Return the mark for target word j linked to source word i, or `otherwise` if there is no
        such mark."""
        near = i != UNLINKED and j - i in DISTANCES
        return self.first_mark + DISTANCES.index(j - i) if near else otherwise

    def _pointed_at(self, j: int, index: int, source: Sequence[int]) -> int | None:
        """Return the source position that the id `index` points to as the mark of target word j.
        Return None if it is not the mark of a distance, or points outside the source."""
        if not 0 <= index - self.first_mark < len(DISTANCES):
            return None
        i = j - DISTANCES[index - self.first_mark]
        return i if 0 <= i < len(source) else None


class PosUnk(MarkingTokenizer):
    """The paper's PosUnk: an unknown target word becomes the mark of its distance."""

    kind = "posunk"
    marks = [f"<unk{d:+}>" for d in DISTANCES]

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        pairs = enumerate(zip(ids, links, strict=True))
        return [
            self._distance_mark(j, i, UNK) if index == UNK else index for j, (index, i) in pairs
        ]

    def source_positions(self, ids: Sequence[int], source: Sequence[int]) -> list[int | None]:
        return [self._pointed_at(j, index, source) for j, index in enumerate(ids)]


class PosAll(MarkingTokenizer):
    """The paper's PosAll: every target word is followed by the mark of its distance or, if it has
    none, by the null mark, which has the last id."""

    kind = "posall"
    marks = [*(f"<p{d:+}>" for d in DISTANCES), "<p>"]
    ids_per_unit = 2

    def word_ids(self, word: str, first: bool = False) -> Sequence[int]:
        """Return the word's id, followed by the null mark."""
        return [*self.ids([word], first), len(self) - 1]

    def encode(self, line: str) -> list[int]:
        """Return the line's ids with the null mark after each, which `marked` may then replace."""
        return [x for index in super().encode(line) for x in (index, len(self) - 1)]

    def split(self, line: str) -> list[str]:
        return [x for word in line.split() for x in (word, self.marks[-1])]

    def unmarked(self, index: int) -> int:
        return len(self) - 1 if index >= self.first_mark else index

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        marked = list(ids)
        marked[1::2] = [self._distance_mark(j, i, len(self) - 1) for j, i in enumerate(links)]
        return marked

    def source_positions(self, ids: Sequence[int], source: Sequence[int]) -> list[int | None]:
        """Return the source position that each word's following mark points to, and None for the
        other ids. A model may leave a mark out or repeat one, so j counts the words alone."""
        places: list[int | None] = [None] * len(ids)
        for j, at in enumerate(self._words_in(ids)):
            if at + 1 < len(ids):
                places[at] = self._pointed_at(j, ids[at + 1], source)
        return places

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """Return the text of the words, without the marks."""
        kept = self._words_in(ids)
        kept_replacements = [replacements[at] for at in kept] if replacements else None
        return super().decode([ids[at] for at in kept], kept_replacements)

    def _words_in(self, ids: Sequence[int]) -> list[int]:
        """Return the positions of the ids that are words and not marks."""
        return [at for at, index in enumerate(ids) if index < self.first_mark]


class CopyableSource(MarkingTokenizer):
    """The source side of the paper's Copyable model: a line's unknown words are numbered in order,
    and one that comes again keeps its number."""

    kind = "copyable source"
    marks = [f"<unk{number}>" for number in range(1, NUMBERED + 1)]

    def encode(self, line: str) -> list[int]:
        """Return the line's ids, with the first `NUMBERED` distinct unknown words as numbered
        marks."""
        ids, numbers = super().encode(line), dict[str, int]()
        for place, word in enumerate(self.surfaces(line)):
            if ids[place] == UNK:
                form = word if self.casing.mode == CaseMode.KEEP else word.lower()
                number = numbers.setdefault(form, len(numbers))
                ids[place] = self.first_mark + number if number < NUMBERED else UNK
        return ids


class Copyable(MarkingTokenizer):
    """The target side of the paper's Copyable model: an unknown word that is linked to an unknown
    source word takes that word's number. `source_mark` is the id of the source's first mark."""

    kind = "copyable"
    marks = CopyableSource.marks

    def __init__(self, words: Sequence[str], casing: Casing | None, source_mark: int) -> None:
        super().__init__(words, casing)
        self._source_mark = source_mark

    def _options(self) -> TokenizerOptions:
        return TokenizerOptions(source_mark=self._source_mark)

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        numbers = (-1 if i == UNLINKED else source[i] - self._source_mark for i in links)
        pairs = zip(ids, numbers, strict=True)
        return [self.first_mark + n if index == UNK and n >= 0 else index for index, n in pairs]

    def source_positions(self, ids: Sequence[int], source: Sequence[int]) -> list[int | None]:
        """Return, for each id that is a numbered mark, the first source position with that
        number."""
        places = {
            self.first_mark + index - self._source_mark: place
            for place, index in reversed(list(enumerate(source)))
            if index >= self._source_mark
        }
        return [places.get(index) for index in ids]
