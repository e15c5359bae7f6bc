"""Opening a stored tokenizer of any kind."""

from pathlib import Path

import msgspec

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers import arrays, copying
from jaxmt.text.tokenizers.applications import LabelTokenizer, SentenceTokenizer, TreeTokenizer
from jaxmt.text.tokenizers.pretrained import BytePieceTokenizer, PublishedTokenizer
from jaxmt.text.tokenizers.sentencepieces import SentencePieceTokenizer, UnigramTokenizer
from jaxmt.text.tokenizers.subwords import BPETokenizer, CharacterTokenizer, PluggedTokenizer
from jaxmt.text.tokenizers.words import SpellingTokenizer, TokenizerRecord, WordTokenizer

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
    """Rebuild a tokenizer of any kind from the JSON file in which a run stored it."""
    content = files.read_json(path, "type", "words")
    try:
        record = TokenizerRecord.from_json(content)
        return KINDS[record.type].from_record(record)
    except (msgspec.ValidationError, KeyError, TypeError, ValueError, RuntimeError):
        raise InputError(
            f"{path} is damaged, or from a later version of jaxmt; restore the file or upgrade"
        ) from None
