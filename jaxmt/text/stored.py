"""Opening a stored tokenizer of any kind."""

from pathlib import Path

from jaxmt import files
from jaxmt.errors import InputError
from jaxmt.text import arrays, copying
from jaxmt.text.bpe import BPETokenizer
from jaxmt.text.brackets import TreeTokenizer
from jaxmt.text.byte_pieces import BytePieceTokenizer
from jaxmt.text.labels import LabelTokenizer
from jaxmt.text.pieces import CharacterTokenizer
from jaxmt.text.sentencepieces import SentencePieceTokenizer
from jaxmt.text.sentences import SentenceTokenizer
from jaxmt.text.spelling import SpellingTokenizer
from jaxmt.text.words import WordTokenizer

KINDS: dict[str, type[WordTokenizer]] = {
    each.kind: each
    for each in (
        WordTokenizer,
        CharacterTokenizer,
        BPETokenizer,
        BytePieceTokenizer,
        SentencePieceTokenizer,
        SpellingTokenizer,
        copying.PosUnk,
        copying.PosAll,
        copying.CopyableSource,
        copying.Copyable,
        LabelTokenizer,
        SentenceTokenizer,
        TreeTokenizer,
        arrays.AudioReader,
        arrays.ImageReader,
        arrays.GridReader,
    )
}


def read_tokenizer(path: Path) -> WordTokenizer:
    content = files.read_json(path, "type", "words")
    try:
        return KINDS[content["type"]].from_json(content)
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise InputError(f"{path} is damaged, or from a later version of jaxmt") from None
