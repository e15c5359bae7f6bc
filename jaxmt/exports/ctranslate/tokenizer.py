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

UNKNOWN = "<unk>"


class Tokenizer:
    """`path` is the folder's source_tokenizer.json or target_tokenizer.json."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        stored = json.loads(Path(path).read_bytes())
        self._units = UNITS[stored["type"]](stored)
        self._cut = functools.lru_cache(1 << 17)(self._units.cut)
        self._composes = "unicode" in stored
        self._case = stored.get("casing", {"mode": "keep", "capitalises": False})
        self._moses = stored.get("moses")
        if self._moses:
            import sacremoses

            self._splitter = sacremoses.MosesTokenizer(self._moses["language"])
            self._joiner = sacremoses.MosesDetokenizer(self._moses["language"])

    def encode(self, line: str) -> list[str]:
        """A token may be outside the vocabulary, and CTranslate2 then reads it as unknown."""
        if self._composes:
            line = unicodedata.normalize("NFC", line)
        if self._moses:
            options = {"escape": False, "aggressive_dash_splits": self._moses["split_hyphens"]}
            line = " ".join(self._splitter.tokenize(line, **options))
        words = enumerate(self._units.words(line))
        return [x for at, word in words for x in self._cut(self._uncased(word, not at), not at)]

    def decode(self, tokens: list[str]) -> str:
        line = " ".join(self._recased(self._units.words(self._units.join(tokens))))
        return self._joiner.detokenize(line.split(), unescape=False) if self._moses else line

    def _uncased(self, word: str, first: bool) -> str:
        if self._case["mode"] == "truecase" and first:
            return self._case["forms"].get(word.lower(), word.lower())
        return word.lower() if self._case["mode"] == "lower" else word

    def _recased(self, words: list[str]) -> list[str]:
        lowers, starting = self._case["mode"] == "lower", self._case["capitalises"]
        words = [self._case["forms"].get(word, word) if lowers else word for word in words]
        for place, word in enumerate(words):
            if starting and any(map(str.isalnum, word)):
                words[place], starting = word.capitalize() if word.islower() else word, False
            elif lowers and word in (".", "!", "?"):
                starting = self._case["capitalises"]
        return words


class Words:
    def __init__(self, stored: dict[str, Any]) -> None:
        pass

    def words(self, line: str) -> list[str]:
        return line.split()

    def cut(self, word: str, first: bool) -> list[str]:
        return [word]

    def join(self, tokens: list[str]) -> str:
        return " ".join(tokens)


class Characters(Words):
    def cut(self, word: str, first: bool) -> list[str]:
        return list(word if first else f" {word}")

    def join(self, tokens: list[str]) -> str:
        return "".join(tokens)


class BPE(Words):
    """A word's last piece ends in a space."""

    def __init__(self, stored: dict[str, Any]) -> None:
        pairs = list(dict.fromkeys((left, right) for left, right in stored["merges"]))
        self._ranks = {pair: rank for rank, pair in enumerate(pairs)}
        self._halves = {left + right: (left, right) for left, right in reversed(pairs)}
        self._known, self._glued = set(stored["words"]), stored["glued"]

    def cut(self, word: str, first: bool) -> list[str]:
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
        """Undoes the merges that lead outside the vocabulary."""
        for whole, end in (piece, ""), (piece.removesuffix(" "), " "):
            left, right = self._halves.get(whole, ("", " "))
            if piece not in self._known and right != " ":
                return self._known_parts(left) + self._known_parts(right + end)
        return [piece]

    def join(self, tokens: list[str]) -> str:
        return "".join(f"{x} " if x == UNKNOWN else x for x in tokens)


class SentencePiece(Words):
    def __init__(self, stored: dict[str, Any]) -> None:
        import sentencepiece

        self._model = sentencepiece.SentencePieceProcessor()
        self._model.load_from_serialized_proto(base64.b64decode(stored["model"]))

    def cut(self, word: str, first: bool) -> list[str]:
        """Some models put no space before a line, so a later word is cut after a dummy one."""
        if first:
            return self._model.encode(word, out_type=str)
        return self._model.encode(f"a {word}", out_type=str)[len(self._model.encode("a")) :]

    def join(self, tokens: list[str]) -> str:
        pieces = [f"▁{x}" if x == UNKNOWN else x for x in tokens]
        return (self._model.decode_pieces(pieces) or "").replace("▁", " ")


class Unigram(SentencePiece):
    """A no-break space is a character, and a typed "▁" is spelled in bytes."""

    BYTES = {f"<0x{value:02X}>": bytes([value]) for value in range(256)}

    def words(self, line: str) -> list[str]:
        return re.findall(r"[^\t-\r\x1c-\x20\x85\u2028\u2029]+", line.strip())

    def cut(self, word: str, first: bool) -> list[str]:
        head, *others = word.split("▁")
        pieces = self._model.encode(f"▁{head}", out_type=str)
        for part in others:
            pieces += ["<0xE2>", "<0x96>", "<0x81>", *self._model.encode(part, out_type=str)]
        return pieces

    def join(self, tokens: list[str]) -> str:
        spelled = b"".join(self.BYTES.get(x) or x.replace("▁", " ").encode() for x in tokens)
        return spelled.decode(errors="ignore").replace("\0", "")


UNITS: dict[str, type[Words]] = {
    "words": Words,
    "characters": Characters,
    "bpe": BPE,
    "sentencepiece": SentencePiece,
    "unigram": Unigram,
}
