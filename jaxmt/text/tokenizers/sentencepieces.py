"""A user's SentencePiece model (Kudo and Richardson 2018), with all its pieces as vocabulary."""

import base64
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.pieces import PieceTokenizer

# Some models put no space before a line, so a non-initial word is encoded after this dummy word.
_BEFORE = "a"


class SentencePieceTokenizer(PieceTokenizer):
    kind = "sentencepiece"
    unknown = "▁<unk>"

    def __init__(self, words: Sequence[str], casing: Casing | None, model: str) -> None:
        """`model` is the file, in base 64."""
        super().__init__(words, casing)
        self._model = model
        self._processor = open_model(base64.b64decode(model))
        self._skipped = len(self._processor.encode(_BEFORE))

    @classmethod
    def read(cls, path: Path, casing: Casing | None = None) -> "SentencePieceTokenizer":
        try:
            content = path.read_bytes()
            model = open_model(content)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (RuntimeError, ValueError):
            raise InputError(f"{path} is not a SentencePiece model, such as NAME.model") from None
        numbers = range(model.get_piece_size())
        usable = (x for x in numbers if not (model.is_control(x) or model.is_unknown(x)))
        pieces = list(map(model.id_to_piece, usable))
        if spanning := [piece for piece in pieces if re.search("[^▁]▁+[^▁]", piece)]:
            raise InputError(
                f"{path} has pieces that span words, such as {spanning[0]}; train it with "
                "split_by_whitespace=true"
            )
        alone, before = (model.encode(" ".join([_BEFORE] * times)) for times in (1, 2))
        if alone != before[: len(alone)] or "▁" not in "".join(
            map(model.id_to_piece, before[len(alone) :])
        ):
            raise InputError(
                f"{path} cuts a line's last word otherwise; train it with add_dummy_prefix=true"
            )
        return cls(pieces, casing, base64.b64encode(content).decode())

    def _own(self) -> dict[str, Any]:
        return {"model": self._model}

    def cut(self, word: str, first: bool) -> list[str]:
        if first:
            return self._processor.encode(word, out_type=str)
        return self._processor.encode(f"{_BEFORE} {word}", out_type=str)[self._skipped :]

    def join(self, pieces: Iterable[str]) -> str:
        """The library leaves a piece that it does not know as it is."""
        return (self._processor.decode_pieces(list(pieces)) or "").replace("▁", " ")


def open_model(model: bytes) -> Any:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    processor.load_from_serialized_proto(model)
    return processor
