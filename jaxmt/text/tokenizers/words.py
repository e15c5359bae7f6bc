"""The word tokenizer, which all the others extend, and the record in which a tokenizer is
stored."""

import copy
import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import msgspec
import numpy as np

from jaxmt.text.tokenizers.casing import CaseMode, Casing

PAD, UNK, BOS, EOS = range(4)
RESERVED = ("<pad>", "<unk>", "<s>", "</s>")

CACHED_WORDS = 1 << 17  # the most words whose subwords or spellings a tokenizer remembers

# For each position of an output, the text that replaces an unknown word there, if there is any.
Replacements = Sequence[str | None] | None


class TokenizerOptions(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The arguments that a kind of tokenizer takes besides its words and its casing. Each class
    sets and explains its own few, and leaves the others None."""

    # For tokenizers of text.
    merges: Sequence[Sequence[str] | str] | None = None
    glued: bool | None = None
    treebank: bool | None = None
    source_mark: int | None = None
    hops: int | None = None
    reserved: Sequence[int] | None = None
    files: Mapping[str, str] | None = None
    cutter: str | None = None
    model: str | None = None
    alphabet: Sequence[str] | None = None
    longest: int | None = None
    # For readers of recordings, images and feature grids.
    reduction: int | None = None
    sample_rate: int | None = None
    bands: int | None = None
    height: int | None = None
    max_width: int | None = None
    colour: bool | None = None
    crop: bool | None = None
    channels: int | None = None


class CasingRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The stored fields of a `Casing`."""

    mode: CaseMode
    forms: Mapping[str, str]
    capitalises: bool


class TokenizerRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that is needed to rebuild a tokenizer. A run stores it as tokenizers/SIDE.json, without
    the fields that are None and with the `options` beside the other fields."""

    type: str  # the `kind` of the tokenizer's class
    words: list[str]
    casing: CasingRecord | None = None  # None if case is kept
    options: TokenizerOptions = TokenizerOptions()
    tree: list[list[int]] | None = None
    frame: tuple[str, bool] | None = None  # the `prefix`, and whether EOS ends a line
    unicode: Literal["NFC"] | None = None  # set if accents are composed

    def to_json(self) -> dict[str, Any]:
        """Return the record as a JSON object, with the `options` flattened among the other
        fields."""
        content = {}
        for name, value in msgspec.to_builtins(self).items():
            if name == "options":
                content.update(value)
            else:
                content[name] = list(value) if name == "frame" else value
        return content

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Return the record that `to_json` wrote, or raise `msgspec.ValidationError`."""
        fields = {field.name for field in msgspec.structs.fields(cls)}
        common = {name: value for name, value in content.items() if name in fields}
        options = {name: value for name, value in content.items() if name not in fields}
        return msgspec.convert({**common, "options": options}, cls)


def commonest(counts: Mapping[str, int], limit: int = 0, min_count: int = 1) -> list[str]:
    """Return the `limit` most frequent words that occur at least `min_count` times, or all of those
    if `limit` is 0. Ties are broken by spelling."""
    words = [word for word in counts if counts[word] >= min_count and word != RESERVED[UNK]]
    return sorted(words, key=lambda word: (-counts[word], word))[: limit or None]


class WordTokenizer:
    """Splits a line at white space, and gives each word its id, or UNK if the vocabulary lacks it.

    The ids number the reserved symbols, then `words`, then `marks`. The only reserved symbol that
    text can name is `<unk>`: a typed `</s>` is a word like any other.
    """

    kind = "words"  # the class's name in a stored tokenizer
    marks: Sequence[str] = ()  # symbols such as <unk+1>, after the words; text cannot name them
    depth = 0  # if not 0, `array` has this many numbers for each id
    by_line = False  # whether a line is encoded as a whole, and not word by word
    ids_per_unit = 1  # how much longer a target is than a source with as many words or pieces
    prefix, ends = "", False  # the text put before every source, and whether EOS follows it

    def __init__(self, words: Sequence[str], casing: Casing | None = None) -> None:
        self.words, self.casing = list(words), casing or Casing()
        self.tree: list[list[int]] = []  # over the ids, for a hierarchical softmax
        self._symbols = [*RESERVED, *words, *self.marks]
        self._ids = {word: index for index, word in enumerate(words, len(RESERVED))}

    @classmethod
    def learn(
        cls,
        counts: Mapping[str, int],
        max_words: int = 0,
        min_count: int = 1,
        casing: Casing | None = None,
    ) -> "WordTokenizer":
        """Return a tokenizer of the `max_words` most frequent words (0 for all) that occur at least
        `min_count` times."""
        return cls(commonest(counts, max_words, min_count), casing)

    def record(self) -> TokenizerRecord:
        """Return the tokenizer's kind, vocabulary, casing and options, as a run stores them in
        order to rebuild it."""
        casing = CasingRecord(self.casing.mode, self.casing.forms, self.casing.capitalises)
        return TokenizerRecord(
            type=self.kind,
            words=self.words,
            casing=None if casing.mode == CaseMode.KEEP else casing,
            options=self._options(),
            tree=self.tree or None,
            frame=(self.prefix, self.ends) if self.prefix or self.ends else None,
            unicode="NFC" if self.casing.composes else None,
        )

    def _options(self) -> TokenizerOptions:
        """Return the constructor's arguments other than `words` and `casing`, which are stored so
        that the tokenizer can be rebuilt. This class has none."""
        return TokenizerOptions()

    @classmethod
    def from_record(cls, record: TokenizerRecord) -> Self:
        """Rebuild a tokenizer of this class from its stored vocabulary, casing and options."""
        stored = record.casing or CasingRecord(CaseMode.KEEP, {}, False)
        casing = Casing(stored.mode, stored.forms, stored.capitalises, bool(record.unicode))
        tokenizer = cls(record.words, casing, **msgspec.to_builtins(record.options))
        return tokenizer.with_tree(record.tree or []).framed(*record.frame or ("", False))

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object in which a run stores this tokenizer."""
        return self.record().to_json()

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Rebuild a tokenizer of this class from the JSON object in which a run stored it."""
        return cls.from_record(TokenizerRecord.from_json(content))

    def with_composed_accents(self) -> Self:
        """Return a copy with the same vocabulary that puts text in NFC before encoding it."""
        return self.from_record(msgspec.structs.replace(self.record(), unicode="NFC"))

    def with_casing(self, casing: Casing) -> "WordTokenizer":
        """Return a plain word tokenizer with the same words and this casing."""
        return WordTokenizer(self.words, casing.within(self._ids))

    def with_tree(self, tree: list[list[int]]) -> Self:
        """Return a copy that carries this tree over its ids, for a hierarchical softmax."""
        changed = copy.copy(self)
        changed.tree = tree
        return changed

    def framed(self, prefix: str = "", ends: bool = False) -> Self:
        """Return a copy that adds fixed tokens around every source: the text `prefix` before it,
        such as T5's "translate English to German:", and EOS after it if `ends` is set."""
        changed = copy.copy(self)
        changed.prefix, changed.ends = " ".join(prefix.split()), ends
        return changed

    @property
    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that are added before every source (its `prefix`), and those that are added after
        it (EOS, if `ends` is set). Either list may be empty."""
        return self.encode(self.prefix) if self.prefix else [], [EOS] if self.ends else []

    def in_frame(self, ids: list[int]) -> list[int]:
        """Return a source's ids with those of the `prefix` before them, and EOS after them if
        `ends` is set. A blank line stays empty."""
        before, after = self.frame
        return [*before, *ids, *after] if ids else ids

    def numbering(self) -> TokenizerRecord:
        """Return a record for checking that two tokenizers give the same ids. It is the stored
        record without the softmax tree and the Unicode normalisation."""
        return msgspec.structs.replace(self.record(), tree=None, unicode=None)

    def __eq__(self, other: object) -> bool:
        """Compare the tokenizers' stored records, but ignore whether they put text in NFC."""
        if not isinstance(other, WordTokenizer):
            return False
        mine, theirs = (msgspec.structs.replace(x.record(), unicode=None) for x in (self, other))
        return mine == theirs

    def __len__(self) -> int:
        """Return the number of ids, including the reserved symbols."""
        return len(self._symbols)

    def names(self) -> list[str]:
        """Return the text to display for each id."""
        return self._symbols

    def word_ids(self, word: str, first: bool = False) -> Sequence[int]:
        """Return the ids of one word within a line or, if `first`, at the start of a line."""
        return self.ids([word], first)

    def ids(self, words: Iterable[str], first: bool = False) -> list[int]:
        """Return one id for each whole word. With `first`, each is cased as if it began a line."""
        return [self._ids.get(self.casing.strip(word, first), UNK) for word in words]

    def encode(self, line: str) -> list[int]:
        """Return the ids of a line's words. No `prefix`, BOS or EOS is added."""
        words = line.split()
        return self.ids(words[:1], first=True) + self.ids(words[1:])

    def array(self, line: str) -> np.ndarray:
        """Return the line's ids as the int32 array that a model reads, with any `prefix` and
        closing EOS. It is [position] here, and [position, depth] in a subclass with a `depth`."""
        return np.array(self.in_frame(self.encode(line)), np.int32)

    def split(self, line: str) -> list[str]:
        """Return the line's tokens for display, one for each id that `encode` gives. Here they are
        its words as typed."""
        return line.split()

    def surfaces(self, line: str) -> list[str]:
        """Return the line's tokens in the form in which they can be copied into an output, in place
        of <unk>. Here they are its words, with their case kept."""
        return self.casing.composed(line).split()

    def unknown_share(self, word: str) -> float:
        """Return the share of a word's tokens that are UNK, from 0 to 1. It is 0 for a tokenizer
        that encodes whole lines."""
        ids = () if self.by_line else self.word_ids(word)
        return self.ids_per_unit * ids.count(UNK) / (len(ids) or 1)

    def word_indices(self, line: str) -> list[int]:
        """Return, for each id that `encode` gives, the index of the word that it belongs to."""
        words = enumerate(line.split())
        return [place for place, word in words for _ in self.word_ids(word, first=not place)]

    def unmarked(self, index: int) -> int:
        """Return the id `index` without any alignment information, which here is the id itself. A
        subclass with symbols such as <unk+1> maps them to a plain one, such as <unk>."""
        return index

    def unmarked_table(self) -> np.ndarray:
        """Return an array that maps each id to itself, except that a symbol with alignment
        information, such as <unk+1>, maps to its plain form, such as <unk>."""
        return np.array([self.unmarked(index) for index in range(len(self))])

    def source_positions(self, ids: Sequence[int], source: Sequence[int]) -> list[int | None]:
        """Return, for each output id, the position in `source` that it points to. Here all are
        None: only a subclass with symbols such as <unk+1> can point to a source word."""
        return [None] * len(ids)

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """Return the text of the ids. `replacements[i]`, if given, replaces an unknown word at
        position i."""
        words = [
            (replacements[i] if replacements and index == UNK else None)
            or self.casing.usual_form(self._symbols[index])
            for i, index in enumerate(ids)
        ]
        return " ".join(self.casing.with_capitals(words))


def letter_counts(counts: Mapping[str, int]) -> Counter[str]:
    """Return how often each character occurs in a text, given the counts of its words."""
    letters = Counter[str]()
    for word, count in counts.items():
        for letter in word:
            letters[letter] += count
    return letters


class SpellingTokenizer(WordTokenizer):
    """A word tokenizer that gives each word's spelling beside its id. A spelling is BOS, the ids in
    `alphabet` of the word's first `longest` characters, and EOS, padded with PAD."""

    kind = "spelled"

    def __init__(
        self, words: Sequence[str], casing: Casing | None, alphabet: Sequence[str], longest: int
    ) -> None:
        super().__init__(words, casing)
        self.alphabet, self.longest, self.depth = WordTokenizer(alphabet), longest, longest + 3
        self._row = functools.lru_cache(CACHED_WORDS)(self._make_row)

    def _options(self) -> TokenizerOptions:
        """Return the constructor arguments to store with the vocabulary: the alphabet and the most
        characters of a word."""
        return TokenizerOptions(alphabet=self.alphabet.words, longest=self.longest)

    def numbering(self) -> TokenizerRecord:
        """Return a record for checking that two tokenizers give the same word ids. It is that of a
        plain word tokenizer, since spellings change no id."""
        return self.with_casing(self.casing).numbering()

    def array(self, line: str) -> np.ndarray:
        """Return an array of [word, depth], with each word's id and then its spelling."""
        rows = [self._row(word, not place) for place, word in enumerate(line.split())]
        return np.array(rows, np.int32).reshape(-1, self.depth)

    def _make_row(self, word: str, first: bool) -> np.ndarray:
        """Return one word's input row: its id, then BOS, its characters' ids and EOS, padded to
        `depth`. `first` says whether the word begins a line."""
        letters = self.alphabet.ids(self.casing.strip(word, first)[: self.longest])
        row = [*self.word_ids(word, first), BOS, *letters, EOS]
        return np.array(row + [PAD] * (self.depth - len(row)), np.int32)

    def word(self, letters: Sequence[int]) -> str:
        """Return the word that these ids of the alphabet spell, in its usual case."""
        names = self.alphabet.names()
        return self.casing.usual_form("".join(names[letter] for letter in letters))
