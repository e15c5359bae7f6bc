"""A unigram model of subwords (Kudo 2018), learned and applied by SentencePiece.

Decoding gives the text back: nothing is normalised, and a character that no piece has is spelled
in bytes. A space such as the no-break one, which `str.split` would end a word at, is a character.
"""

import base64
import functools
import io
import itertools
import math
import random
import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.pieces import PieceTokenizer
from jaxmt.text.tokenizers.sentencepieces import open_model
from jaxmt.text.tokenizers.spelling import letter_counts
from jaxmt.text.tokenizers.words import RESERVED, Replacements, commonest

SPACE = "▁"
BYTES = {f"<0x{value:02X}>": bytes([value]) for value in range(256)}
MIN_PIECES = 300
# A model learns from the commonest distinct words, up to this many characters or, if that is more,
# this many for each piece.
MAX_CHARACTERS, CHARACTERS_PER_PIECE = 1_000_000, 40
# The library's memory grows with the words' counts too, so those are scaled down to this much text.
MAX_TEXT = 10_000_000
CANDIDATES = 16  # the likeliest cuts of a word, among which one is sampled

_WORD = re.compile("[^\\t-\\r\\x1c-\\x20\\x85\\u2028\\u2029]+")


def spaced_words(line: str) -> list[str]:
    """What stands between plain spaces, tabs and line separators."""
    return _WORD.findall(line.strip())


def learn_model(counts: Mapping[str, int], size: int) -> bytes:
    """A model of at most `size` pieces, the reserved symbols included."""
    import sentencepiece

    # The library fails if the characters alone outnumber the pieces, so rare ones go to bytes.
    alphabet = set(commonest(letter_counts(counts), (size - len(BYTES) - 8) * 3 // 4)) - {SPACE}
    parts = Counter[str]()
    counts = _bounded(counts, max(MAX_CHARACTERS, CHARACTERS_PER_PIECE * size))
    for word in commonest(counts):
        kept = SPACE + "".join(x if x in alphabet else " " for x in word)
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
        num_threads=1,  # so that the sums are the same each time
        minloglevel=2,
    )
    return model.getvalue()


def _bounded(counts: Mapping[str, int], limit: int) -> dict[str, int]:
    """Ties go by a hash: without spaces, nearly every word is a sentence that comes once."""
    ranked = sorted(counts, key=lambda word: (-counts[word], zlib.crc32(word.encode())))
    totals = zip(ranked, itertools.accumulate(map(len, ranked)), strict=True)
    kept = [word for word, total in totals if total <= limit]
    scale = MAX_TEXT / max(MAX_TEXT, sum(len(word) * counts[word] for word in kept))
    return {word: math.ceil(scale * counts[word]) for word in kept}


class UnigramTokenizer(PieceTokenizer):
    kind = "unigram"
    words_of = staticmethod(spaced_words)

    def __init__(self, words: Sequence[str], casing: Casing | None, model: str) -> None:
        """`model` is the library's file, in base 64."""
        super().__init__(words, casing)
        self._model, self._processor = model, open_model(base64.b64decode(model))
        self._candidates = functools.lru_cache(1 << 15)(self._find_candidates)

    @classmethod
    def of(cls, model: bytes, casing: Casing) -> "UnigramTokenizer":
        processor = open_model(model)
        pieces = [processor.id_to_piece(n) for n in range(1, processor.get_piece_size())]
        return cls(pieces, casing, base64.b64encode(model).decode())

    def _own(self) -> dict[str, Any]:
        return {"model": self._model}

    def cut(self, word: str, first: bool) -> list[str]:
        """A typed "▁" is spelled in bytes, or it would come back as a space."""
        head, *others = word.split(SPACE)
        pieces = self._processor.encode(SPACE + head, out_type=str)
        for part in others:
            pieces += [f"<0x{value:02X}>" for value in SPACE.encode()]
            pieces += self._processor.encode(part, out_type=str)
        return pieces

    def sample(self, word: str, first: bool, chance: random.Random, rate: float) -> Sequence[str]:
        """One of the likeliest cuts, in proportion to its probability to the power `rate`."""
        cuts, weights = self._candidates(self.casing.strip(word, first), rate)
        return chance.choices(cuts, cum_weights=weights)[0]

    def _find_candidates(self, word: str, rate: float) -> tuple[list[list[str]], list[float]]:
        if SPACE in word or not set(best := self.cut(word, False)).isdisjoint(BYTES):
            return [self.cut(word, False)], [1.0]
        model = self._processor
        cuts = model.nbest_encode(SPACE + word, nbest_size=CANDIDATES, out_type=str) or [best]
        scores = [sum(model.get_score(model.piece_to_id(x)) for x in cut) for cut in cuts]
        weights = (math.exp(rate * (score - max(scores))) for score in scores)
        return cuts, list(itertools.accumulate(weights))

    def unknown_share(self, word: str) -> float:
        pieces = [x for x in self._pieces(word, False) if x != SPACE]
        return sum(x in BYTES for x in pieces) / (len(pieces) or 1)

    def owners(self, line: str) -> list[int]:
        """Words are counted as `str.split` has them. A space goes with the word after it."""
        found, spelled = [], b""
        for piece in self.surfaces(line):
            spelled += _as_bytes(piece)
            text = spelled.decode(errors="replace")
            found.append(len(text.split()) - (not text[-1].isspace()))
        return [min(owner, len(line.split()) - 1) for owner in found]

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """Bytes that make no character are left out."""
        spelled = b"".join(map(_as_bytes, self._pieces_of(ids, replacements)))
        return self._cased(spaced_words(spelled.decode(errors="ignore").replace("\0", "")))


def _as_bytes(piece: str) -> bytes:
    return BYTES.get(piece) or piece.replace(SPACE, " ").encode()
