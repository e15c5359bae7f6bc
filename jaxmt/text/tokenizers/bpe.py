"""Byte-pair encoding (Sennrich et al. 2016), learned and applied by the `tokenizers` library.

A word's last piece ends in a space. No word holds one, so unlike `@@` or `</w>` it cannot be
mistaken for text.
"""

import itertools
import json
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.pieces import PieceTokenizer
from jaxmt.text.tokenizers.words import commonest

END = " "
_UNSEEN = "\t"  # the library's name for a character that no merge has
_REPEATS = 10_000  # copies of a word handed to the library at a time


class Codes(NamedTuple):
    merges: Sequence[Sequence[str]]  # pairs, earliest first
    glued: bool  # whether END starts on the last character (format 0.2), or alone (0.1)


def learn_codes(counts: Mapping[str, int], merges: int) -> Codes:
    """Learn up to `merges` merges, stopping early when no pair occurs twice."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    def text() -> Iterator[str]:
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
    """subword-nmt's file. Without a header it is in format 0.1."""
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
            if "\t" not in "".join(pair):  # no word here has one
                merges.append([pair[0], re.sub("</w>$", END, pair[1])])
        else:
            raise InputError(f"{where}: {line[:40]!r} is not two symbols with a space between")
    if not merges:
        raise InputError(f"{text.origin} has no merges")
    return Codes(merges, version == "0.2")


def _alphabet(words: Mapping[str, int]) -> list[str]:
    """Every character, within a word and at its end."""
    return [x + end for x in sorted(set("".join(words))) for end in ("", END)]


def _ended(pieces: list[str]) -> list[str]:
    """With END on the last piece, in either format."""
    *others, last = pieces[:-1] if pieces[-1] == END else pieces
    return [*others, last.removesuffix(END) + END]


class BPETokenizer(PieceTokenizer):
    """A piece outside the vocabulary is taken apart again, as by subword-nmt's `--vocabulary`."""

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
        """A vocabulary of the `limit` commonest pieces of these words, plus all characters."""
        merging, pieces = cls([], None, *codes), Counter[str]()
        for word, count in counts.items():
            for piece in merging.merged(word):
                pieces[piece] += count
        kept = dict.fromkeys([*commonest(pieces, limit, min_count), *_alphabet(counts)])
        return cls(list(kept), casing, *codes)

    def _own(self) -> dict[str, Any]:
        return self.codes._asdict()

    def merged(self, word: str) -> list[str]:
        """Split a word by the merges alone, ignoring the vocabulary."""
        text = word if self.codes.glued else word + END
        encoded = text.encode()
        return _ended([encoded[slice(*x.offsets)].decode() for x in self._model.tokenize(text)])

    def cut(self, word: str, first: bool) -> list[str]:
        return self._within_vocabulary(self.merged(word))

    def sample(self, word: str, first: bool, chance: random.Random, rate: float) -> Sequence[str]:
        """BPE-dropout (Provilkov et al. 2020): at each step, every possible merge is passed over
        with the probability `rate`. The library's own dropout takes no seed."""
        *pieces, last = list(self.casing.strip(word, first))
        pieces += [last + END] if self.codes.glued else [last, END]
        while possible := [
            (self._ranks[pair], place)
            for place, pair in enumerate(itertools.pairwise(pieces))
            if pair in self._ranks and chance.random() >= rate
        ]:
            _, place = min(possible)
            pieces[place : place + 2] = [pieces[place] + pieces[place + 1]]
        return self._within_vocabulary(_ended(pieces))

    def _within_vocabulary(self, pieces: list[str]) -> list[str]:
        done, left = [], pieces[::-1]
        while left:
            piece = left.pop()
            if piece not in self._ids and (halves := self._undone(piece)):
                left += reversed(halves)
            else:
                done.append(piece)
        return done

    def _undone(self, piece: str) -> tuple[str, str] | None:
        if (halves := self._halves.get(piece)) and halves[1] != END:
            return halves
        # In format 0.1, END may have been merged last or not at all.
        halves = self._halves.get(piece.removesuffix(END))
        return (halves[0], halves[1] + END) if halves and halves[1] != END else None

    def shown(self, piece: str) -> str:
        return piece.removesuffix(END) if piece.endswith(END) else f"{piece}@@"
