"""Opening a stored tokenizer of any kind."""

from pathlib import Path

from jaxmt.data.tokenizers import arrays, copying
from jaxmt.data.tokenizers.bpe import BPETokenizer
from jaxmt.data.tokenizers.byte_pieces import BytePieceTokenizer
from jaxmt.data.tokenizers.labels import LabelTokenizer
from jaxmt.data.tokenizers.pieces import CharacterTokenizer
from jaxmt.data.tokenizers.plugged import PluggedTokenizer
from jaxmt.data.tokenizers.published import PublishedTokenizer
from jaxmt.data.tokenizers.sentencepieces import SentencePieceTokenizer
from jaxmt.data.tokenizers.sentences import SentenceTokenizer
from jaxmt.data.tokenizers.spelling import SpellingTokenizer
from jaxmt.data.tokenizers.unigram import UnigramTokenizer
from jaxmt.data.tokenizers.words import WordTokenizer
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.text.brackets import TreeTokenizer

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
