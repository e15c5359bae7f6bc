"""Opening a stored tokenizer of any kind."""

from pathlib import Path

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.text.brackets import TreeTokenizer
from jaxmt.text.tokenizers import arrays, copying
from jaxmt.text.tokenizers.bpe import BPETokenizer
from jaxmt.text.tokenizers.byte_pieces import BytePieceTokenizer
from jaxmt.text.tokenizers.labels import LabelTokenizer
from jaxmt.text.tokenizers.pieces import CharacterTokenizer
from jaxmt.text.tokenizers.plugged import PluggedTokenizer
from jaxmt.text.tokenizers.published import PublishedTokenizer
from jaxmt.text.tokenizers.sentencepieces import SentencePieceTokenizer
from jaxmt.text.tokenizers.sentences import SentenceTokenizer
from jaxmt.text.tokenizers.spelling import SpellingTokenizer
from jaxmt.text.tokenizers.unigram import UnigramTokenizer
from jaxmt.text.tokenizers.words import WordTokenizer

KINDS: dict[str, type[WordTokenizer]] = {
    each.kind: each
    for each in (
        WordTokenizer,
        CharacterTokenizer,
        BPETokenizer,
        BytePieceTokenizer,
        PluggedTokenizer,
        PublishedTokenizer,
        SentencePieceTokenizer,
        SpellingTokenizer,
        UnigramTokenizer,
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
