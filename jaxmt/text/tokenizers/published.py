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

# Symbols that stand for no text: T5's sentinels, rows with no piece, and Marian's language tags.
_SILENT = r"<extra_id_\d+>|<unused_\d+>"
_WHOLE = re.compile(rf"({_SILENT}|>>[^<>\s]+<<)")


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

    def rows(self) -> list[int]:
        """The model's own id for each of jaxmt's but the first, padding, which it lacks."""
        return self.reserved + [x for x in range(len(self) - 1) if x not in self.reserved]

    @functools.cached_property
    def _model(self) -> Any:
        from tokenizers import Tokenizer

        content = base64.b64decode(self.files[self.cutter])
        return Tokenizer.from_buffer(content) if self._is_json else open_model(content)

    @property
    def _is_json(self) -> bool:
        return self.cutter.endswith(".json")

    def cut(self, word: str, first: bool) -> list[str]:
        pieces = []
        for part in filter(None, _WHOLE.split(word)):
            if part in self._ids and _WHOLE.fullmatch(part):
                pieces.append(part)
            elif self._is_json:
                pieces += self._model.encode(part, add_special_tokens=False).tokens
            else:
                pieces += self._model.encode(part, out_type=str)
        return pieces

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """As transformers does when it skips special tokens, unknown pieces among them."""
        pieces = self._pieces_of(ids, replacements)
        text = "".join(x for x in pieces if not re.fullmatch(_SILENT, x))
        return " ".join(text.replace("▁", " ").split())
