"""Tokenizers that SentencePiece (Kudo and Richardson 2018) applies: a user's model, or a unigram
model that is learned from the training text."""

import base64
import functools
import io
import itertools
import math
import random
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.subwords import PieceTokenizer
from jaxmt.text.tokenizers.words import (
    RESERVED,
    Replacements,
    TokenizerOptions,
    commonest,
    letter_counts,
)

# Some models put no space before a line, so a non-initial word is encoded after this dummy word.
_DUMMY_WORD = "a"

SPACE = "▁"
BYTES = {f"<0x{value:02X}>": bytes([value]) for value in range(256)}
MIN_PIECES = 300  # the smallest unigram model, which needs a piece for each byte
# A model learns from the commonest distinct words, up to this many characters or, if that is more,
# this many for each piece.
MAX_CHARACTERS, CHARACTERS_PER_PIECE = 1_000_000, 40
# The library's memory grows with the words' counts too, so those are scaled down to this much text.
MAX_TEXT = 10_000_000
CANDIDATES = 16  # the likeliest segmentations of a word, among which one is sampled

_WORD = re.compile("[^\\t-\\r\\x1c-\\x20\\x85\\u2028\\u2029]+")


class SentencePieceTokenizer(PieceTokenizer):
    """A user's SentencePiece model, with all its pieces as the vocabulary."""

    kind = "sentencepiece"
    unknown = "▁<unk>"

    def __init__(self, words: Sequence[str], casing: Casing | None, model: str) -> None:
        """`model` is the content of the model's file, in base 64."""
        super().__init__(words, casing)
        self._model = model
        self._processor = open_model(base64.b64decode(model))
        self._skipped = len(self._processor.encode(_DUMMY_WORD))

    @classmethod
    def read(cls, path: Path, casing: Casing | None = None) -> "SentencePieceTokenizer":
        """Read a user's model file. jaxmt segments one word at a time, so it refuses a model whose
        pieces span words, or depend on what follows a word."""
        try:
            content = path.read_bytes()
            model = open_model(content)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (RuntimeError, ValueError):
            raise InputError(f"{path} is not a SentencePiece model, such as NAME.model") from None
        numbers = range(model.get_piece_size())
        usable = (
            number
            for number in numbers
            if not (model.is_control(number) or model.is_unknown(number))
        )
        pieces = list(map(model.id_to_piece, usable))
        if spanning := [piece for piece in pieces if re.search("[^▁]▁+[^▁]", piece)]:
            raise InputError(
                f"{path} has pieces that span words, such as {spanning[0]}; train it with "
                "split_by_whitespace=true"
            )
        once, twice = model.encode(_DUMMY_WORD), model.encode(f"{_DUMMY_WORD} {_DUMMY_WORD}")
        second_word = "".join(map(model.id_to_piece, twice[len(once) :]))
        if once != twice[: len(once)] or SPACE not in second_word:
            raise InputError(
                f"{path} segments a line's last word differently from its other words; train it "
                "with add_dummy_prefix=true"
            )
        return cls(pieces, casing, base64.b64encode(content).decode())

    def _options(self) -> TokenizerOptions:
        """Return the constructor arguments to store with the vocabulary: the SentencePiece
        model."""
        return TokenizerOptions(model=self._model)

    def segment(self, word: str, first: bool) -> list[str]:
        """Return a word's subwords. Unless it is the `first` of its line, it is segmented as if it
        followed another word, so that the space before it is included."""
        if first:
            return self._processor.encode(word, out_type=str)
        return self._processor.encode(f"{_DUMMY_WORD} {word}", out_type=str)[self._skipped :]

    def join(self, pieces: Iterable[str]) -> str:
        """Return the text that the pieces spell. A piece that the model does not know is left as it
        is."""
        return (self._processor.decode_pieces(list(pieces)) or "").replace("▁", " ")


def open_model(model: bytes) -> Any:
    """Return a `SentencePieceProcessor` for the content of a model file."""
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    processor.load_from_serialized_proto(model)
    return processor


def spaced_words(line: str) -> list[str]:
    """Split a line at plain spaces, tabs and line separators. Unlike `str.split`, this keeps other
    spaces, such as the no-break space, within a word."""
    return _WORD.findall(line.strip())


def learn_model(counts: Mapping[str, int], size: int, whole_words: Sequence[str] = ()) -> bytes:
    """Learn a unigram model from the words' counts, and return the content of its file. It has at
    most `size` pieces, the reserved symbols included. Each of `whole_words` is one of them."""
    import sentencepiece

    # The library fails if the characters alone outnumber the pieces, so rare ones go to bytes.
    room = size - len(BYTES) - 8 - len(whole_words)
    alphabet = set(commonest(letter_counts(counts), room * 3 // 4)) - {SPACE}
    parts = Counter[str]()
    counts = _limit_training_words(counts, max(MAX_CHARACTERS, CHARACTERS_PER_PIECE * size))
    for word in commonest(counts):
        kept = SPACE + "".join(letter if letter in alphabet else " " for letter in word)
        parts.update({part: counts[word] for part in kept.split(" ") if part})
    sentencepiece.set_random_generator_seed(0)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{part}\t{count}" for part, count in (parts or {SPACE: 1}).items()),
        input_format="tsv",
        model_writer=(model := io.BytesIO()),
        vocab_size=size - len(RESERVED) + 1,  # it counts its own <unk>
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        bos_id=-1,
        eos_id=-1,
        user_defined_symbols=[SPACE + word for word in whole_words],
        num_threads=1,  # so that the sums are the same each time
        minloglevel=2,
    )
    return model.getvalue()


def _limit_training_words(counts: Mapping[str, int], limit: int) -> dict[str, int]:
    """Return a smaller table of word counts for SentencePiece to learn from.

    It has the commonest words, up to `limit` characters in all. Their counts are scaled down to a
    text of about `MAX_TEXT` characters at most. Ties are broken by a hash, since in text without
    spaces nearly every word occurs once.
    """
    ranked = sorted(counts, key=lambda word: (-counts[word], zlib.crc32(word.encode())))
    totals = zip(ranked, itertools.accumulate(map(len, ranked)), strict=True)
    kept = [word for word, total in totals if total <= limit]
    scale = MAX_TEXT / max(MAX_TEXT, sum(len(word) * counts[word] for word in kept))
    return {word: math.ceil(scale * counts[word]) for word in kept}


class UnigramTokenizer(PieceTokenizer):
    """A unigram model of subwords (Kudo 2018), from which decoding gives the text back exactly.

    Nothing is normalised, and a character that no piece has is spelled in bytes. An unusual space,
    such as the no-break one, is a character like any other.
    """

    kind = "unigram"
    words_of = staticmethod(spaced_words)

    def __init__(self, words: Sequence[str], casing: Casing | None, model: str) -> None:
        """`model` is the content of the model's file, in base 64."""
        super().__init__(words, casing)
        self._model, self._processor = model, open_model(base64.b64decode(model))
        self._candidates = functools.lru_cache(1 << 15)(self._find_candidates)

    @classmethod
    def from_model(cls, model: bytes, casing: Casing) -> "UnigramTokenizer":
        """Return a tokenizer for the bytes of a SentencePiece unigram model that jaxmt has
        learned."""
        processor = open_model(model)
        pieces = [processor.id_to_piece(n) for n in range(1, processor.get_piece_size())]
        return cls(pieces, casing, base64.b64encode(model).decode())

    def _options(self) -> TokenizerOptions:
        """Return the constructor arguments to store with the vocabulary: the SentencePiece
        model."""
        return TokenizerOptions(model=self._model)

    def segment(self, word: str, first: bool) -> list[str]:
        """Return a word's likeliest pieces. A typed "▁" is spelled in bytes, or it would decode as
        a space."""
        head, *others = word.split(SPACE)
        pieces = self._processor.encode(SPACE + head, out_type=str)
        for part in others:
            pieces += [f"<0x{value:02X}>" for value in SPACE.encode()]
            pieces += self._processor.encode(part, out_type=str)
        return pieces

    def sample(self, word: str, first: bool, rng: random.Random, rate: float) -> Sequence[str]:
        """Draw one of a word's likeliest segmentations, in proportion to its probability to the
        power `rate`."""
        candidates, weights = self._candidates(self.casing.strip(word, first), rate)
        return rng.choices(candidates, cum_weights=weights)[0]

    def _find_candidates(self, word: str, rate: float) -> tuple[list[list[str]], list[float]]:
        """Return a word's likeliest segmentations, and their cumulative sampling weights. A weight
        is proportional to the probability to the power `rate`. A word that must be spelled in bytes
        has only one segmentation."""
        if SPACE in word or not set(best := self.segment(word, False)).isdisjoint(BYTES):
            return [self.segment(word, False)], [1.0]
        model = self._processor
        candidates = model.nbest_encode(SPACE + word, nbest_size=CANDIDATES, out_type=str) or [best]
        scores = [
            sum(model.get_score(model.piece_to_id(piece)) for piece in pieces)
            for pieces in candidates
        ]
        weights = (math.exp(rate * (score - max(scores))) for score in scores)
        return candidates, list(itertools.accumulate(weights))

    def unknown_share(self, word: str) -> float:
        """Return the share of the word's pieces that are single bytes, since nothing is ever
        UNK."""
        pieces = [piece for piece in self._pieces(word, False) if piece != SPACE]
        return sum(piece in BYTES for piece in pieces) / (len(pieces) or 1)

    def word_indices(self, line: str) -> list[int]:
        """Return, for each subword of the line, the index of its word in `line.split()`. A subword
        that is only a space belongs to the next word."""
        found, spelled = [], b""
        for piece in self.surfaces(line):
            spelled += _as_bytes(piece)
            text = spelled.decode(errors="replace")
            found.append(len(text.split()) - (not text[-1].isspace()))
        return [min(index, len(line.split()) - 1) for index in found]

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """Return the text of the ids, leaving out bytes that form no character."""
        spelled = b"".join(map(_as_bytes, self._pieces_of(ids, replacements)))
        return self._cased(spaced_words(spelled.decode(errors="ignore").replace("\0", "")))


def _as_bytes(piece: str) -> bytes:
    """Return the UTF-8 text that a piece stands for, which is one byte for a piece such as
    <0xE2>."""
    return BYTES.get(piece) or piece.replace(SPACE, " ").encode()
