"""Tokenizers that split each word into pieces: characters, byte-pair encoding, or a user's
function.

Byte-pair encoding (BPE; Sennrich et al. 2016) is learned and applied by the `tokenizers` library.
There and with a user's function, a word's last piece ends in a space. No word holds one, so unlike
`@@` or `</w>` it cannot be mistaken for text.
"""

import functools
import itertools
import json
import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import MAX_PIECES, LongLine, Text
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.words import (
    CACHED_WORDS,
    RESERVED,
    UNK,
    Replacements,
    TokenizerOptions,
    WordTokenizer,
    commonest,
)

END = " "  # ends a word's last piece
_UNSEEN = "\t"  # the library's name for a character that no merge has
_REPEATS = 10_000  # copies of a word handed to the library at a time

Segmenter = Callable[[str], Sequence[str]]


class PieceTokenizer(WordTokenizer):
    """The base of the tokenizers that split each word into subwords, called pieces. Its `words` are
    the pieces, and a subclass provides `segment`."""

    unknown = "<unk>"  # the piece that UNK is decoded as
    words_of: Callable[[str], list[str]] = staticmethod(str.split)

    def __init__(self, words: Sequence[str], casing: Casing | None = None) -> None:
        super().__init__(words, casing)
        self._names = [*RESERVED, *map(self.display_name, words)]
        self._pieces = functools.lru_cache(CACHED_WORDS)(
            lambda word, first: self.segment(self.casing.strip(word, first), first)
        )

    def segment(self, word: str, first: bool) -> list[str]:
        """Split a word into subwords. It has already been lower-cased or truecased, if the casing
        asks for that. `first` says whether it begins a line."""
        raise NotImplementedError

    def join(self, pieces: Iterable[str]) -> str:
        """Return the text that the pieces spell."""
        return "".join(pieces)

    def display_name(self, piece: str) -> str:
        """Return a piece as it is shown to a reader, with a visible mark for a word's boundary."""
        return piece

    def names(self) -> list[str]:
        """Return the text to display for each id, with word boundaries made visible, as by "@@"."""
        return self._names

    def word_ids(self, word: str, first: bool = False) -> Sequence[int]:
        """Return the ids of one word's subwords. `first` says whether the word begins a line."""
        return [self._ids.get(piece, UNK) for piece in self._pieces(word, first)]

    def surfaces(self, line: str) -> list[str]:
        """Return the line's subwords in the form that the vocabulary stores, even those that it
        lacks."""
        words = enumerate(self.words_of(line))
        return [piece for place, word in words for piece in self._pieces(word, not place)]

    def sample(self, word: str, first: bool, rng: random.Random, rate: float) -> Sequence[str]:
        """Return the word's usual subwords. A subclass that supports subword sampling overrides
        this to draw them from `rng`, with `rate` as its dropout probability or smoothing
        exponent."""
        return self._pieces(word, first)

    def sampled(self, line: str, rng: random.Random, rate: float) -> list[int]:
        """Return a line's ids with each word split into subwords at random, for training. `rate` is
        BPE-dropout's probability, or the exponent of unigram sampling."""
        words = enumerate(self.words_of(line))
        segmented = (self.sample(word, not place, rng, rate) for place, word in words)
        return [self._ids.get(piece, UNK) for pieces in segmented for piece in pieces]

    def encode(self, line: str) -> list[int]:
        """Return the ids of the line's subwords, with UNK for any that the vocabulary lacks."""
        return [self._ids.get(piece, UNK) for piece in self.surfaces(line)]

    def split(self, line: str) -> list[str]:
        """Return the line's subwords for display, with word boundaries made visible, as by "@@"."""
        return list(map(self.display_name, self.surfaces(line)))

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """Return the text of the ids, with subwords joined and capitals put back.
        `replacements[i]`, if given, replaces an unknown subword at position i."""
        return self._cased(self.join(self._pieces_of(ids, replacements)).split())

    def _pieces_of(self, ids: Sequence[int], replacements: Replacements) -> Iterator[str]:
        """Yield the subword for each id. An UNK at position i gives `replacements[i]` if there is
        one, and otherwise `self.unknown`."""
        for position, index in enumerate(ids):
            if index == UNK:
                yield (replacements[position] if replacements else None) or self.unknown
            else:
                yield self._symbols[index]

    def _cased(self, words: Iterable[str]) -> str:
        """Join decoded words into a line, with their capitals put back."""
        return " ".join(self.casing.with_capitals(list(map(self.casing.usual_form, words))))


def check_pieces(tokenizer: WordTokenizer, lines: Iterable[str], name: str) -> None:
    """Refuse the text `name` if a line has more than `MAX_PIECES` subwords or characters."""
    if not isinstance(tokenizer, PieceTokenizer):
        return
    for number, line in enumerate(lines, 1):
        if (pieces := len(tokenizer.surfaces(line))) > MAX_PIECES:
            raise LongLine(name, number, f"{pieces} pieces, and the limit is {MAX_PIECES}")


def _count_pieces(
    segment: Callable[[str], Sequence[str]], counts: Mapping[str, int]
) -> Counter[str]:
    """Return how often each piece occurs in a text, given the counts of its words."""
    pieces = Counter[str]()
    for word, count in counts.items():
        for piece in segment(word):
            pieces[piece] += count
    return pieces


class CharacterTokenizer(PieceTokenizer):
    """Splits a line into characters. The space between two words is a character too."""

    kind = "characters"

    def segment(self, word: str, first: bool) -> list[str]:
        """Return the word's characters, preceded by a space unless it is the `first` of its
        line."""
        return list(word if first else f" {word}")

    def display_name(self, piece: str) -> str:
        """Return the character, or "▁" for a space."""
        return piece.replace(" ", "▁")


class Codes(NamedTuple):
    """The merges that define a byte-pair encoding."""

    merges: Sequence[Sequence[str]]  # pairs, earliest first
    glued: bool  # whether END is attached to the last character before any merge (format 0.2)


def learn_codes(counts: Mapping[str, int], merges: int) -> Codes:
    """Learn a byte-pair encoding of up to `merges` merges from the words' counts. It stops early
    when no pair occurs twice."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    def text() -> Iterator[str]:
        """Yield a text in which each word occurs as often as it was counted."""
        for word, count in counts.items():
            for done in range(0, count, _REPEATS):
                yield f"{word} " * min(_REPEATS, count - done)

    # The library breaks ties by symbol id, and assigns ids at random unless given the symbols.
    symbols = _alphabet(counts)
    trainer = trainers.BpeTrainer(
        vocab_size=len(symbols) + merges,
        min_frequency=2,
        special_tokens=symbols,
        end_of_word_suffix=END,
        show_progress=False,
    )
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    learner.train_from_iterator(text(), trainer)
    return Codes(json.loads(learner.to_str())["model"]["merges"][:merges], True)


def read_codes(text: Text) -> Codes:
    """Read the merges in a codes file of subword-nmt. One without a header is in format 0.1."""
    merges: list[list[str]] = []
    version = None
    for number, line in enumerate(text, 1):
        where = f"{text.origin}, line {number}"
        if not line.strip():
            continue
        if line.startswith("#version:") and not merges and not version:
            version = re.sub(r"(\.0+)+$", "", line.removeprefix("#version:").strip())
            if version not in ("0.1", "0.2"):
                raise InputError(f"{where}: subword-nmt's formats are 0.1 and 0.2, not {version!r}")
        elif len(pair := line.strip(" ").split(" ")) == 2 or len(pair := line.split()) == 2:
            if "\t" not in "".join(pair):  # no word has a tab, so such a merge could never apply
                merges.append([pair[0], re.sub("</w>$", END, pair[1])])
        else:
            raise InputError(f"{where}: {line[:40]!r} is not two symbols with a space between")
    if not merges:
        raise InputError(f"{text.origin} has no merges; give a codes file that subword-nmt wrote")
    return Codes(merges, version == "0.2")


def _alphabet(words: Mapping[str, int]) -> list[str]:
    """Return each character of the words as two BPE symbols: alone, and with the end-of-word marker
    `END`."""
    return [character + end for character in sorted(set("".join(words))) for end in ("", END)]


def _with_word_end(pieces: list[str]) -> list[str]:
    """Return a word's subwords with the end-of-word marker `END` attached to the last one. A marker
    that stands alone is merged into the subword before it."""
    *others, last = pieces[:-1] if pieces[-1] == END else pieces
    return [*others, last.removesuffix(END) + END]


class BPETokenizer(PieceTokenizer):
    """Byte-pair encoding with the given `Codes`. A piece outside the vocabulary is taken apart
    again, as by subword-nmt's `--vocabulary`."""

    kind = "bpe"
    unknown = f"<unk>{END}"

    def __init__(
        self,
        words: Sequence[str],
        casing: Casing | None,
        merges: Sequence[Sequence[str]],
        glued: bool,
    ) -> None:
        from tokenizers import models

        super().__init__(words, casing)
        self.codes = Codes(merges, glued)
        pairs = list(dict.fromkeys((left, right) for left, right in merges))
        self._ranks = {pair: rank for rank, pair in enumerate(pairs)}
        self._halves = {left + right: (left, right) for left, right in reversed(pairs)}
        symbols = dict.fromkeys([_UNSEEN, *(x for pair in pairs for x in pair), *self._halves])
        self._model = models.BPE(
            {symbol: number for number, symbol in enumerate(symbols)},
            pairs,
            unk_token=_UNSEEN,
            end_of_word_suffix=END if glued else "",
        )

    @classmethod
    def learn_with(
        cls, codes: Codes, counts: Mapping[str, int], limit: int, min_count: int, casing: Casing
    ) -> "BPETokenizer":
        """Return a tokenizer that applies the BPE merges `codes`, with a vocabulary learned from
        the words' `counts`.

        It has the `limit` commonest subwords (0 for all) that occur at least `min_count` times, and
        also every single character.
        """
        pieces = _count_pieces(cls([], None, *codes).merged, counts)
        kept = dict.fromkeys([*commonest(pieces, limit, min_count), *_alphabet(counts)])
        return cls(list(kept), casing, *codes)

    def _options(self) -> TokenizerOptions:
        """Return the constructor arguments to store with the vocabulary: the BPE merges and their
        format."""
        return TokenizerOptions(merges=self.codes.merges, glued=self.codes.glued)

    def merged(self, word: str) -> list[str]:
        """Split a word by the merges alone, ignoring the vocabulary."""
        text = word if self.codes.glued else word + END
        encoded, tokens = text.encode(), self._model.tokenize(text)
        return _with_word_end([encoded[slice(*token.offsets)].decode() for token in tokens])

    def segment(self, word: str, first: bool) -> list[str]:
        """Split a word by the BPE merges, and then undo those whose result the vocabulary lacks."""
        return self._within_vocabulary(self.merged(word))

    def sample(self, word: str, first: bool, rng: random.Random, rate: float) -> Sequence[str]:
        """Segment a word with BPE-dropout (Provilkov et al. 2020): at each step, every possible
        merge is skipped with the probability `rate`. The library's own dropout is not used, since
        it takes no seed."""
        *pieces, last = list(self.casing.strip(word, first))
        pieces += [last + END] if self.codes.glued else [last, END]
        while possible := [
            (self._ranks[pair], place)
            for place, pair in enumerate(itertools.pairwise(pieces))
            if pair in self._ranks and rng.random() >= rate
        ]:
            _, place = min(possible)
            pieces[place : place + 2] = [pieces[place] + pieces[place + 1]]
        return self._within_vocabulary(_with_word_end(pieces))

    def _within_vocabulary(self, pieces: list[str]) -> list[str]:
        """Return the subwords, undoing the BPE merges of any that the vocabulary lacks. One that no
        merge made is kept."""
        done, left = [], pieces[::-1]
        while left:
            piece = left.pop()
            if piece not in self._ids and (halves := self._undone(piece)):
                left += reversed(halves)
            else:
                done.append(piece)
        return done

    def _undone(self, piece: str) -> tuple[str, str] | None:
        """Return the two pieces that were merged into this one, or None if no merge made it."""
        if (halves := self._halves.get(piece)) and halves[1] != END:
            return halves
        # In format 0.1, END may have been merged last or not at all.
        halves = self._halves.get(piece.removesuffix(END))
        return (halves[0], halves[1] + END) if halves and halves[1] != END else None

    def display_name(self, piece: str) -> str:
        """Return the piece as subword-nmt writes it, with @@ unless it ends a word."""
        return piece.removesuffix(END) if piece.endswith(END) else f"{piece}@@"


class PluggedTokenizer(PieceTokenizer):
    """Splits words with a function from a user's plugin. Only the vocabulary is stored, so the
    function must be put into `cutters` again before a stored tokenizer can encode."""

    kind = "plugin"
    unknown, display_name = BPETokenizer.unknown, BPETokenizer.display_name

    def __init__(self, words: Sequence[str], casing: Casing | None = None) -> None:
        super().__init__(words, casing)
        self.cutters: list[Segmenter] = []  # empty or the one function; copies share this list

    @classmethod
    def learn_with(
        cls,
        segmenter: Segmenter,
        counts: Mapping[str, int],
        limit: int,
        min_count: int,
        casing: Casing,
    ) -> "PluggedTokenizer":
        """Return a tokenizer that splits words with a plugin's function `segmenter`. Its vocabulary
        is the `limit` commonest subwords (0 for all) that occur at least `min_count` times, given
        the words' `counts`."""
        pieces = _count_pieces(functools.partial(_call_segmenter, segmenter), counts)
        tokenizer = cls(commonest(pieces, limit, min_count), casing)
        tokenizer.cutters[:] = [segmenter]
        return tokenizer

    def segment(self, word: str, first: bool) -> list[str]:
        """Split a word with the plugin's function, or ask for the plugin if it has not been
        loaded."""
        if not self.cutters:
            raise InputError(
                "this run's tokenizer comes from a plugin: give its file with --plugin=FILE"
            )
        return _call_segmenter(self.cutters[0], word)


def _call_segmenter(segmenter: Segmenter, word: str) -> list[str]:
    """Split a word with a plugin's function, and add the end-of-word marker `END` to the last
    subword. Refuse a result that does not spell the word."""
    pieces = segmenter(word)
    if isinstance(pieces, str) or not all(pieces := list(pieces)) or "".join(pieces) != word:
        raise InputError(
            f"a tokenizer must give a list of pieces, none empty, that spell the word; for "
            f"{word!r} it gave {pieces!r}"
        )
    return [*pieces[:-1], pieces[-1] + END]
