"""The tokenizers of pretrained models, renumbered so that the reserved symbols have jaxmt's ids."""

import base64
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from jaxmt.text.pretokenize import undo_treebank_splits
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.sentencepieces import open_model
from jaxmt.text.tokenizers.subwords import PieceTokenizer
from jaxmt.text.tokenizers.words import (
    EOS,
    Replacements,
    TokenizerOptions,
    TokenizerRecord,
    WordTokenizer,
)

# Symbols that stand for no text: T5's sentinels, and rows that have no piece.
_SILENT = re.compile(r"(<extra_id_\d+>|<unused_\d+>)")
TAG = re.compile(r">>[^<>\s]+<<")  # tells a Marian model which language to write

LINE_BREAK = "Ċ"  # GPT-2's piece for it
END_OF_TEXT = "<|endoftext|>"


class PublishedTokenizer(PieceTokenizer):
    """The tokenizer of a pretrained encoder-decoder, such as T5 or OPUS-MT.

    `reserved` are the model's own ids of the unknown, start and end symbols, and `words` all its
    other symbols, in order. `files` are its small files in base 64, which an export writes out
    again. `cutter` names the one that segments words: a SentencePiece model, or a JSON file of
    `tokenizers`.
    """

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

    def _options(self) -> TokenizerOptions:
        """Return the constructor arguments to store with the vocabulary: the pretrained model's
        special ids and files."""
        return TokenizerOptions(reserved=self.reserved, files=self.files, cutter=self.cutter)

    def numbering(self) -> TokenizerRecord:
        """Return a record for checking that two tokenizers give the same ids. It leaves out the
        pretrained model's `files`, which may differ although the ids agree."""
        options = TokenizerOptions(reserved=self.reserved, cutter=self.cutter)
        return msgspec.structs.replace(super().numbering(), options=options)

    def rows(self) -> list[int]:
        """Return the row of the pretrained embedding table for each of jaxmt's ids from 1 on. Id 0,
        PAD, has no row."""
        return self.reserved + [row for row in range(len(self) - 1) if row not in self.reserved]

    def file(self, name: str) -> bytes:
        """Return the bytes of a file of the pretrained model that is kept with the tokenizer, such
        as its SentencePiece model."""
        return base64.b64decode(self.files[name])

    @functools.cached_property
    def _model(self) -> Any:
        """The library object that segments words, loaded from the file `cutter`."""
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
        """Whether words are segmented by a JSON file of the `tokenizers` library, and not by a
        SentencePiece model."""
        return self.cutter.endswith(".json")

    def segment(self, word: str, first: bool) -> list[str]:
        """Return a word's pieces. Marian's language tag at the start of a line stays whole, and so
        does a sentinel such as <extra_id_0> if the vocabulary has it."""
        if first and self.cutter.endswith(".spm") and (tag := TAG.match(word)):
            return [tag[0], *self.segment(word[tag.end() :], first=False)]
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
        """Return the text without special and unknown pieces, as transformers does with
        skip_special_tokens."""
        pieces = self._pieces_of(ids, replacements)
        text = "".join(piece for piece in pieces if not _SILENT.fullmatch(piece))
        return " ".join(text.replace("▁", " ").split())


class BytePieceTokenizer(WordTokenizer):
    """GPT-2's byte-level BPE, which has no unknown word. Its line break serves as EOS, and `words`
    are its other pieces. With `treebank`, the Penn Treebank's tokenisation is undone before
    encoding."""

    kind = "byte_pieces"

    def __init__(
        self, words: Sequence[str], casing: Casing | None, merges: Sequence[str], treebank: bool
    ) -> None:
        super().__init__(words, casing)
        self.merges, self.treebank = list(merges), treebank

    def _options(self) -> TokenizerOptions:
        """Return the constructor arguments to store with the vocabulary: the BPE merges and
        `treebank`."""
        return TokenizerOptions(merges=self.merges, treebank=self.treebank)

    @functools.cached_property
    def _model(self) -> Any:
        """The `tokenizers.Tokenizer` that encodes and decodes, in jaxmt's ids."""
        from tokenizers import Tokenizer, decoders, models, pre_tokenizers

        merges: Any = [tuple(merge.split(" ")) for merge in self.merges]
        model = Tokenizer(models.BPE(self._ids | {LINE_BREAK: EOS}, merges))
        model.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        model.decoder = decoders.ByteLevel()
        return model

    def encode(self, line: str) -> list[int]:
        """Return the ids of the line's GPT-2 subwords, after collapsing its white space. With
        `treebank`, splits such as "does n't" are first rejoined."""
        line = " ".join(self.casing.composed(line).split())
        return self._model.encode(undo_treebank_splits(line) if self.treebank else line).ids

    def unknown_share(self, word: str) -> float:
        """Return 0, since byte-level BPE can spell every word."""
        return 0.0

    def split(self, line: str) -> list[str]:
        """Return the line's pieces for display, with "▁" for a space."""
        return [self._symbols[index].replace("Ġ", "▁") for index in self.encode(line)]

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """Decode up to the first line break or end-of-text mark, even one within a piece."""
        return re.split(rf"[\r\n]|{re.escape(END_OF_TEXT)}", self._model.decode(list(ids)))[0]
