"""GPT-2's byte-level BPE, in jaxmt's numbering: its line break is the end marker."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.words import EOS, Replacements, WordTokenizer

LINE_BREAK = "Ċ"  # as a piece
END_OF_TEXT = "<|endoftext|>"


def from_treebank(line: str) -> str:
    """Joins what the Penn Treebank splits: "does n't", "it 's", "banks '" and "$ N". The corpus
    has none of them joined, so no two of its lines become one."""
    line = re.sub(r"(?<=[\w.>]) (n't|'(?:s|re|ve|ll|d|m)?)(?= |$)", r"\1", line)
    return re.sub(r"(?<!\S)([$#]) (?=N(?: |$))", r"\1", line)


class BytePieceTokenizer(WordTokenizer):
    """Its `words` are the pieces, without the line break. It has no unknown word."""

    kind = "byte_pieces"

    def __init__(
        self, words: Sequence[str], casing: Casing | None, merges: Sequence[str], treebank: bool
    ) -> None:
        super().__init__(words, casing)
        self.merges, self.treebank = list(merges), treebank

    def _own(self) -> dict[str, Any]:
        return {"merges": self.merges, "treebank": self.treebank}

    @functools.cached_property
    def _model(self) -> Any:
        from tokenizers import Tokenizer, decoders, models, pre_tokenizers

        merges: Any = [tuple(merge.split(" ")) for merge in self.merges]
        model = Tokenizer(models.BPE(self._ids | {LINE_BREAK: EOS}, merges))
        model.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        model.decoder = decoders.ByteLevel()
        return model

    def encode(self, line: str) -> list[int]:
        line = " ".join(self.casing.composed(line).split())
        return self._model.encode(from_treebank(line) if self.treebank else line).ids

    def unknown_share(self, word: str) -> float:
        return 0.0

    def split(self, line: str) -> list[str]:
        return [self._symbols[index].replace("Ġ", "▁") for index in self.encode(line)]

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """Decode up to the first line break or end-of-text mark, even one within a piece."""
        return re.split(rf"[\r\n]|{re.escape(END_OF_TEXT)}", self._model.decode(list(ids)))[0]
