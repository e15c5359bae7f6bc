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
    """The base of the word tokenizers whose vocabulary ends in marks: symbols such as <unk+1>,
    which say what source word an unknown word stands for (Luong et al. 2015b)."""

    @property
    def first_mark(self) -> int:
        """The lowest id of a mark, such as <unk+1>. All lower ids are words or reserved symbols."""
        return len(self) - len(self.marks)

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        """Return a training target's `ids` with marks, such as <unk+1>, that point to source words.

        `links` has the source position that each target word is aligned to, or UNLINKED. `source`
        has the source's ids.
        """
        raise NotImplementedError

    def unmarked(self, index: int) -> int:
        """Return UNK if the id `index` is a mark such as <unk+1>, and otherwise the id itself."""
        return UNK if index >= self.first_mark else index

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """Return the text of the ids, with a mark such as <unk+1> treated as <unk>.
        `replacements[i]`, if given, replaces an unknown word at position i."""
        return super().decode(list(map(self.unmarked, ids)), replacements)

    def _distance_mark(self, j: int, i: int, otherwise: int) -> int:
        """Return the id of the symbol for the distance j - i, for target position j aligned to
        source position i. Return the id `otherwise` if i is UNLINKED or is more than `REACH`
        away."""
        near = i != UNLINKED and j - i in DISTANCES
        return self.first_mark + DISTANCES.index(j - i) if near else otherwise

    def _pointed_at(self, j: int, index: int, source: Sequence[int]) -> int | None:
        """Return the source position j - d, if the id `index` is the symbol for a distance d and
        belongs to target word j. Return None for any other id, or for a position outside
        `source`."""
        if not 0 <= index - self.first_mark < len(DISTANCES):
            return None
        i = j - DISTANCES[index - self.first_mark]
        return i if 0 <= i < len(source) else None


class PosUnk(MarkingTokenizer):
    """PosUnk of Luong et al. (2015b): unknown target word j, aligned to source word i, becomes a
    symbol for the distance j - i, such as <unk+1>."""

    kind = "posunk"
    marks = [f"<unk{d:+}>" for d in DISTANCES]

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        """Return a target's `ids` with each UNK replaced by the symbol for its distance from its
        source word, such as <unk+1>.

        `links` has each target word's source position. A word that is UNLINKED, or is aligned more
        than `REACH` away, stays UNK.
        """
        pairs = enumerate(zip(ids, links, strict=True))
        return [
            self._distance_mark(j, i, UNK) if index == UNK else index for j, (index, i) in pairs
        ]

    def source_positions(self, ids: Sequence[int], source: Sequence[int]) -> list[int | None]:
        """Return, for each output id, the position in `source` that it points to if it is a
        distance symbol such as <unk+1>, and otherwise None."""
        return [self._pointed_at(j, index, source) for j, index in enumerate(ids)]


class PosAll(MarkingTokenizer):
    """PosAll of Luong et al. (2015b): every target word is followed by a symbol for its distance
    from its aligned source word, such as <p+1>. A word with no such distance is followed by <p>,
    which has the last id."""

    kind = "posall"
    marks = [*(f"<p{d:+}>" for d in DISTANCES), "<p>"]
    ids_per_unit = 2

    def word_ids(self, word: str, first: bool = False) -> Sequence[int]:
        """Return two ids: the word's, and that of <p>, the symbol for no alignment."""
        return [*self.ids([word], first), len(self) - 1]

    def encode(self, line: str) -> list[int]:
        """Return the line's word ids, each followed by the id of <p>, the symbol for no alignment.
        For training, `marked` replaces those by distances."""
        return [x for index in super().encode(line) for x in (index, len(self) - 1)]

    def split(self, line: str) -> list[str]:
        """Return the line's words, each followed by "<p>", so that they line up with its ids."""
        return [x for word in line.split() for x in (word, self.marks[-1])]

    def unmarked(self, index: int) -> int:
        """Return the id of <p> if the id `index` is a distance symbol such as <p+1>, and otherwise
        the id itself."""
        return len(self) - 1 if index >= self.first_mark else index

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        """Return a copy of a target's `ids`, which alternate words and <p>, with each <p> replaced
        by the symbol for that word's distance from its source word.

        `links` has each target word's source position. A word that is UNLINKED, or is aligned more
        than `REACH` away, keeps its <p>.
        """
        marked = list(ids)
        marked[1::2] = [self._distance_mark(j, i, len(self) - 1) for j, i in enumerate(links)]
        return marked

    def source_positions(self, ids: Sequence[int], source: Sequence[int]) -> list[int | None]:
        """Return, for each output id that is a word, the source position that the distance symbol
        after it points to. Every other id gives None.

        A model may omit or repeat a distance symbol, so a word's own position counts only the
        words.
        """
        places: list[int | None] = [None] * len(ids)
        for j, at in enumerate(self._words_in(ids)):
            if at + 1 < len(ids):
                places[at] = self._pointed_at(j, ids[at + 1], source)
        return places

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """Return the text of the ids without the distance symbols, such as <p+1>.
        `replacements[i]`, if given, replaces an unknown word at `ids[i]`."""
        kept = self._words_in(ids)
        kept_replacements = [replacements[at] for at in kept] if replacements else None
        return super().decode([ids[at] for at in kept], kept_replacements)

    def _words_in(self, ids: Sequence[int]) -> list[int]:
        """Return the positions in `ids` of the words, as opposed to distance symbols such as
        <p+1>."""
        return [at for at, index in enumerate(ids) if index < self.first_mark]


class CopyableSource(MarkingTokenizer):
    """The source side of the Copyable model (Luong et al. 2015b): a line's unknown words become
    <unk1>, <unk2> and so on. A word that comes again keeps its number."""

    kind = "copyable source"
    marks = [f"<unk{number}>" for number in range(1, NUMBERED + 1)]

    def encode(self, line: str) -> list[int]:
        """Return the line's ids, with its distinct unknown words as <unk1>, <unk2> and so on. Those
        after the first `NUMBERED` stay UNK."""
        ids, numbers = super().encode(line), dict[str, int]()
        for place, word in enumerate(self.surfaces(line)):
            if ids[place] == UNK:
                form = word if self.casing.mode == CaseMode.KEEP else word.lower()
                number = numbers.setdefault(form, len(numbers))
                ids[place] = self.first_mark + number if number < NUMBERED else UNK
        return ids


class Copyable(MarkingTokenizer):
    """The target side of the Copyable model (Luong et al. 2015b): an unknown word that is aligned
    to the source's <unk2> becomes <unk2> too. `source_mark` is the id of <unk1> in the source
    vocabulary."""

    kind = "copyable"
    marks = CopyableSource.marks

    def __init__(self, words: Sequence[str], casing: Casing | None, source_mark: int) -> None:
        super().__init__(words, casing)
        self._source_mark = source_mark

    def _options(self) -> TokenizerOptions:
        """Return the constructor arguments to store with the vocabulary: the source vocabulary's id
        of <unk1>."""
        return TokenizerOptions(source_mark=self._source_mark)

    def marked(self, ids: Sequence[int], links: Sequence[int], source: Sequence[int]) -> list[int]:
        """Return a target's `ids` with each UNK given the number of its source word, if that is a
        numbered unknown word such as <unk2>.

        `links` has each target word's source position, or UNLINKED. `source` has the source's ids.
        """
        numbers = (-1 if i == UNLINKED else source[i] - self._source_mark for i in links)
        pairs = zip(ids, numbers, strict=True)
        return [self.first_mark + n if index == UNK and n >= 0 else index for index, n in pairs]

    def source_positions(self, ids: Sequence[int], source: Sequence[int]) -> list[int | None]:
        """Return, for each output id such as <unk2>, the first position in `source` of the unknown
        word with that number. Any other id, or a number that the source lacks, gives None."""
        places = {
            self.first_mark + index - self._source_mark: place
            for place, index in reversed(list(enumerate(source)))
            if index >= self._source_mark
        }
        return [places.get(index) for index in ids]
