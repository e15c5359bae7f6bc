"""A pretrained encoder-decoder's vocabulary, in jaxmt's numbering."""

import base64
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.pieces import PieceTokenizer
from jaxmt.text.tokenizers.sentencepieces import open_model
from jaxmt.text.tokenizers.words import Replacements

# Symbols that stand for no text: T5's sentinels, and rows that have no piece.
_SILENT = re.compile(r"(<extra_id_\d+>|<unused_\d+>)")
TAG = re.compile(r">>[^<>\s]+<<")  # tells a Marian model which language to write


class PublishedTokenizer(PieceTokenizer):
    """`reserved` are the model's own ids of the unknown, start and end symbols, and `words` all
    its other symbols, in order. `files` are its small files in base 64, which an export writes out
    again. The one that is named as `cutter` cuts the words."""

    kind = "published"
    unknown = ""

    def __init__(
        self,
        words: Sequence[str],
        casing: Casing | None,
        reserved: Sequence[int],
        files: Mapping[str, str],
        cutter: str,
    ) -> None:
        super().__init__(words, casing)
        self.reserved, self.files, self.cutter = list(reserved), dict(files), cutter

    def _own(self) -> dict[str, Any]:
        return {"reserved": self.reserved, "files": self.files, "cutter": self.cutter}

    def numbering(self) -> Any:
        return {key: value for key, value in super().numbering().items() if key != "files"}

    def rows(self) -> list[int]:
        """The model's own id for each of jaxmt's but the first, padding, which it lacks."""
        return self.reserved + [x for x in range(len(self) - 1) if x not in self.reserved]

    def file(self, name: str) -> bytes:
        return base64.b64decode(self.files[name])

    @functools.cached_property
    def _model(self) -> Any:
        from tokenizers import Tokenizer

        content = self.file(self.cutter)
        if not self._is_json:
            return open_model(content)
        model = Tokenizer.from_buffer(content)
        model.no_padding()  # a file keeps the options of its last use
        model.no_truncation()
        return model

    @property
    def _is_json(self) -> bool:
        return self.cutter.endswith(".json")

    def cut(self, word: str, first: bool) -> list[str]:
        if first and self.cutter.endswith(".spm") and (tag := TAG.match(word)):
            return [tag[0], *self.cut(word[tag.end() :], first=False)]
        pieces, parts = [], _SILENT.split(word)
        for part in filter(None, parts if self._ids.keys() >= {*parts[1::2]} else [word]):
            if part in self._ids and _SILENT.fullmatch(part):
                pieces.append(part)
            elif self._is_json:
                pieces += self._model.encode(part, add_special_tokens=False).tokens
            else:
                pieces += self._model.encode(part, out_type=str)
        return pieces

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """As transformers does when it skips special tokens, unknown pieces among them."""
        pieces = self._pieces_of(ids, replacements)
        text = "".join(x for x in pieces if not _SILENT.fullmatch(x))
        return " ".join(text.replace("▁", " ").split())
