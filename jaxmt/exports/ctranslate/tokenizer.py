"""From text to the tokens of a model that jaxmt exported for CTranslate2, and back.

This file is copied into the model's folder, and works without jaxmt.
"""

import base64
import functools
import itertools
import json
import os
import re
import unicodedata
from pathlib import Path
from typing import Any

UNKNOWN, END = "<unk>", "<end token>"


class Tokenizer:
    """One side's tokenizer, with the run's casing, Moses tokenisation and subwords.

    `path` is the folder's source_tokenizer.json or target_tokenizer.json.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        stored = json.loads(Path(path).read_bytes())
        self._units = UNITS[stored["type"]](stored)
        self._split_word = functools.lru_cache(1 << 17)(self._units.split_word)
        self._composes = "unicode" in stored
        self._case = stored.get("casing", {"mode": "keep", "capitalises": False})
        self._prefix, self._ends = stored.get("frame", ("", False))
        self._moses = stored.get("moses")
        if self._moses:
            import sacremoses

            self._splitter = sacremoses.MosesTokenizer(self._moses["language"])
            self._joiner = sacremoses.MosesDetokenizer(self._moses["language"])

    def encode(self, line: str) -> list[str]:
        """Return a line's tokens. CTranslate2 reads any outside the vocabulary as unknown."""
        if self._moses:
            options = {"escape": False, "aggressive_dash_splits": self._moses["split_hyphens"]}
            line = " ".join(self._splitter.tokenize(self._composed(line), **options))
        return self._split(line)

    def framed(self, tokens: list[str]) -> list[str]:
        """Return a source's tokens with any prefix and end symbol that the model expects."""
        return [*self._split(self._prefix), *tokens, *([END] if self._ends else [])]

    def _composed(self, line: str) -> str:
        return unicodedata.normalize("NFC", line) if self._composes else line

    def _split(self, line: str) -> list[str]:
        """Return the tokens of a line whose words are already separated by spaces."""
        tokens = []
        for position, word in enumerate(self._units.words(self._composed(line))):
            first = position == 0
            tokens += self._split_word(self._uncased(word, first), first)
        return tokens

    def decode(self, tokens: list[str]) -> str:
        """Return the line of text that a model's output tokens stand for."""
        line = " ".join(self._recased(self._units.words(self._units.join(tokens))))
        return self._joiner.detokenize(line.split(), unescape=False) if self._moses else line

    def _uncased(self, word: str, first: bool) -> str:
        """Return a word lowercased or truecased, as it was in training.

        Truecasing changes only the `first` word of a line, to that word's usual case.
        """
        if self._case["mode"] == "truecase" and first:
            return self._case["forms"].get(word.lower(), word.lower())
        return word.lower() if self._case["mode"] == "lower" else word

    def _recased(self, words: list[str]) -> list[str]:
        """Return the words with the capitals that lowercasing or truecasing took away."""
        is_lowercased, starts_sentence = self._case["mode"] == "lower", self._case["capitalises"]
        words = [self._case["forms"].get(word, word) if is_lowercased else word for word in words]
        for position, word in enumerate(words):
            if starts_sentence and any(map(str.isalnum, word)):
                words[position] = word.capitalize() if word.islower() else word
                starts_sentence = False
            elif is_lowercased and word in (".", "!", "?"):
                starts_sentence = self._case["capitalises"]
        return words


class Words:
    """Whole words as tokens, and the base of the other units. `stored` is the tokenizer's JSON."""

    def __init__(self, stored: dict[str, Any]) -> None:
        pass

    def words(self, line: str) -> list[str]:
        """Split a line into words at white space."""
        return line.split()

    def split_word(self, word: str, first: bool) -> list[str]:
        """Return a word's tokens. `first` says whether the word begins its line."""
        return [word]

    def join(self, tokens: list[str]) -> str:
        """Return the text that the tokens spell, with white space between its words."""
        return " ".join(tokens)


class Characters(Words):
    """Characters as tokens. The space between two words is a token too."""

    def split_word(self, word: str, first: bool) -> list[str]:
        """Return a word's characters, after a space unless it is the `first` word of its line."""
        return list(word if first else f" {word}")

    def join(self, tokens: list[str]) -> str:
        """Concatenate the characters, which include the spaces between words."""
        return "".join(tokens)


class BPE(Words):
    """Byte-pair encoding (Sennrich et al. 2016). A word's last subword ends in a space."""

    def __init__(self, stored: dict[str, Any]) -> None:
        pairs = list(dict.fromkeys((left, right) for left, right in stored["merges"]))
        self._ranks = {pair: rank for rank, pair in enumerate(pairs)}
        self._halves = {left + right: (left, right) for left, right in reversed(pairs)}
        self._known, self._glued = set(stored["words"]), stored["glued"]

    def split_word(self, word: str, first: bool) -> list[str]:
        """Return a word's subwords, by applying the earliest possible merge until none is left."""
        pieces = [*word[:-1], word[-1] + " "] if self._glued else [*word, " "]
        while possible := [
            (self._ranks[pair], place)
            for place, pair in enumerate(itertools.pairwise(pieces))
            if pair in self._ranks
        ]:
            _, place = min(possible)
            pieces[place : place + 2] = [pieces[place] + pieces[place + 1]]
        if pieces[-1] == " ":
            pieces[-2:] = [pieces[-2] + " "]
        return [part for piece in pieces for part in self._known_parts(piece)]

    def _known_parts(self, piece: str) -> list[str]:
        """Return `[piece]` if that subword is in the vocabulary. Otherwise undo its merges, until
        every smaller subword is in the vocabulary or cannot be split."""
        for whole, end in (piece, ""), (piece.removesuffix(" "), " "):
            left, right = self._halves.get(whole, ("", " "))
            if piece not in self._known and right != " ":
                return self._known_parts(left) + self._known_parts(right + end)
        return [piece]

    def join(self, tokens: list[str]) -> str:
        """Concatenate the subwords. `<unk>` is taken to end a word, so a space follows it."""
        return "".join(f"{x} " if x == UNKNOWN else x for x in tokens)


class SentencePiece(Words):
    """The subwords of a SentencePiece model that the user supplied."""

    def __init__(self, stored: dict[str, Any]) -> None:
        import sentencepiece

        self._model = sentencepiece.SentencePieceProcessor()
        self._model.load_from_serialized_proto(base64.b64decode(stored["model"]))

    def split_word(self, word: str, first: bool) -> list[str]:
        """Return a word's subwords. `first` says whether the word begins its line.

        Some models mark a word's start only after a space. So a later word is encoded after a dummy
        word, whose subwords are then removed.
        """
        if first:
            return self._model.encode(word, out_type=str)
        return self._model.encode(f"a {word}", out_type=str)[len(self._model.encode("a")) :]

    def join(self, tokens: list[str]) -> str:
        """Return the text that the subwords spell. `<unk>` is taken to begin a word."""
        pieces = [f"▁{x}" if x == UNKNOWN else x for x in tokens]
        return (self._model.decode_pieces(pieces) or "").replace("▁", " ")


class Unigram(SentencePiece):
    """The subwords of a unigram model that jaxmt learned.

    A no-break space counts as a character, and a typed "▁" is spelled in bytes.
    """

    BYTES = {f"<0x{value:02X}>": bytes([value]) for value in range(256)}

    def words(self, line: str) -> list[str]:
        """Split a line into words at ordinary white space, but not at a no-break space."""
        return re.findall(r"[^\t-\r\x1c-\x20\x85\u2028\u2029]+", line.strip())

    def split_word(self, word: str, first: bool) -> list[str]:
        """Return a word's subwords, the first of which begins with "▁". `first` is ignored.

        A "▁" within the word becomes three byte tokens, so that it is not mistaken for a space.
        """
        head, *others = word.split("▁")
        pieces = self._model.encode(f"▁{head}", out_type=str)
        for part in others:
            pieces += ["<0xE2>", "<0x96>", "<0x81>", *self._model.encode(part, out_type=str)]
        return pieces

    def join(self, tokens: list[str]) -> str:
        """Return the text that the subwords and byte tokens spell, dropping any invalid UTF-8."""
        spelled = b"".join(self.BYTES.get(x) or x.replace("▁", " ").encode() for x in tokens)
        return spelled.decode(errors="ignore").replace("\0", "")


class Published(Words):
    """The subwords of a pretrained T5 or Marian model."""

    SILENT = re.compile(r"(<extra_id_\d+>|<unused_\d+>)")  # These stand for no text.
    TAG = re.compile(r">>[^<>\s]+<<")  # tells a Marian model which language to write

    def __init__(self, stored: dict[str, Any]) -> None:
        self._file, self._known = stored["cutter"], set(stored["words"])
        content = base64.b64decode(stored["files"][self._file])
        if self._file.endswith(".json"):
            import tokenizers

            model = tokenizers.Tokenizer.from_buffer(content)
            model.no_padding()
            model.no_truncation()
            self._segment = lambda text: model.encode(text, add_special_tokens=False).tokens
        else:
            import sentencepiece

            processor = sentencepiece.SentencePieceProcessor(model_proto=content)
            self._segment = functools.partial(processor.encode, out_type=str)

    def split_word(self, word: str, first: bool) -> list[str]:
        """Return a word's subwords. A language tag at the start of a line stays whole, and so does
        a sentinel such as <extra_id_0> if the vocabulary has it."""
        if first and self._file.endswith(".spm") and (tag := self.TAG.match(word)):
            return [tag[0], *self.split_word(word[tag.end() :], first=False)]
        pieces, parts = list[str](), self.SILENT.split(word)
        for part in filter(None, parts if self._known >= {*parts[1::2]} else [word]):
            is_sentinel = part in self._known and self.SILENT.fullmatch(part)
            pieces += [part] if is_sentinel else self._segment(part)
        return pieces

    def join(self, tokens: list[str]) -> str:
        """Return the text that the subwords spell, without `<unk>` and the sentinels."""
        spoken = (x for x in tokens if x != UNKNOWN and not self.SILENT.fullmatch(x))
        return "".join(spoken).replace("▁", " ")


UNITS: dict[str, type[Words]] = {
    "words": Words,
    "characters": Characters,
    "bpe": BPE,
    "sentencepiece": SentencePiece,
    "unigram": Unigram,
    "published": Published,
}
