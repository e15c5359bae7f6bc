"""Learning the source and target tokenizers from the training text's word counts."""

import importlib.metadata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxmt.config import plugins
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config, DataConfig
from jaxmt.config.settings import matching
from jaxmt.data.cache import cached_folder
from jaxmt.models.architecture import shares_inputs
from jaxmt.runtime import files
from jaxmt.runtime.digests import cache_key
from jaxmt.store.run_folder import Tokenizers
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers import copying, sentencepieces, subwords
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.sentencepieces import SentencePieceTokenizer
from jaxmt.text.tokenizers.subwords import CharacterTokenizer, PluggedTokenizer
from jaxmt.text.tokenizers.words import SpellingTokenizer, WordTokenizer, commonest, letter_counts

Counts = Counter[str]

# A run's tokenizers depend on these settings, on the data settings and on the options.
MODEL_SETTINGS = matching(
    "model.output model.tie_embeddings model.embedder model.speller model.characters.* "
    "model.encoder model.memory.words model.hops model.pretrained train.init_from"
)


class WordCounts(NamedTuple):
    """How often each word occurs on one side of the training data."""

    words: Counts
    first_words: Counts  # only at the start of a line, where truecasing treats a word differently


def learn(config: Config, counts: Sequence[WordCounts], tags: Sequence[str] = ()) -> Tokenizers:
    """Return the tokenizers for data.units, learned from the source's and the target's counts.

    If the two sides share their embeddings, or the output layer points at source words, both
    vocabularies hold the commonest tokens of the two sides together. A unigram model keeps each of
    the source's `tags` in one piece.
    """
    data, points = config.data, config.model.output == "pointer"
    casings = [Casing.learn(data.case, *side) for side in counts]
    # The unary plus drops the words whose count has fallen to zero.
    by_side = [+casing.stripped_counts(*side) for casing, side in zip(casings, counts, strict=True)]
    is_shared = shares_inputs(config.model.tie_embeddings) or points
    vocabulary_counts = [by_side[0] + by_side[1]] * 2 if is_shared else by_side
    target_size = data.vocab_size if points else data.target_vocab_size or data.vocab_size
    sizes = data.vocab_size, target_size
    sides = list(zip(vocabulary_counts, sizes, casings, strict=True))

    tokenizers: list[WordTokenizer]
    if data.units == "sentencepiece":
        tokenizers = list(map(SentencePieceTokenizer.read, _code_files(data), casings))
    elif data.units == "bpe":
        tokenizers = [
            subwords.BPETokenizer.learn_with(codes, words, size, data.min_count, casing)
            for codes, (words, size, casing) in zip(_bpe_codes(data, by_side), sides, strict=True)
        ]
    elif data.units == "unigram":
        model_counts = [by_side[0] + by_side[1]] * 2 if data.joint else by_side
        whole = sorted(set(tags))
        models = map(
            _unigram_model, model_counts, sizes, (whole, whole if data.joint or is_shared else [])
        )
        tokenizers = list(map(sentencepieces.UnigramTokenizer.from_model, models, casings))
    elif data.units.startswith(PLUGIN):
        split_word = plugins.make(config, "data.units")
        tokenizers = [
            PluggedTokenizer.learn_with(split_word, words, size, data.min_count, casing)
            for words, size, casing in sides
        ]
    elif data.units == "characters":
        tokenizers = [
            CharacterTokenizer.learn(_character_counts(words), size, data.min_count, casing)
            for words, size, casing in sides
        ]
    else:
        source, target = (
            WordTokenizer.learn(words, size, data.min_count, casing)
            for words, size, casing in sides
        )
        return with_rare_word_support(config, (source, target), by_side)
    return tokenizers[0], tokenizers[1]


def with_rare_word_support(
    config: Config, tokenizers: Tokenizers, counts: Sequence[Counts]
) -> Tokenizers:
    """Return the source's and the target's word tokenizer, extended for the model's way of handling
    unknown words.

    With data.annotation, they gain special tokens such as `<unk1>`, which tie an unknown target
    word to a source word. A side that the model reads or writes by characters gives each word's
    spelling instead. Its alphabet is learned from that side's word `counts`.
    """
    model, annotation = config.model, config.data.annotation
    source, target = (side.with_casing(side.casing) for side in tokenizers)
    if annotation == "copyable":
        source = copying.CopyableSource(source.words, source.casing)
        target = copying.Copyable(target.words, target.casing, source.first_mark)
    elif annotation != "none":
        marking = copying.PosAll if annotation == "posall" else copying.PosUnk
        target = marking(target.words, target.casing)

    def with_spellings(side: int) -> WordTokenizer:
        """Return a spelling tokenizer. It keeps the whole casing model, rare words included."""
        plain, characters = tokenizers[side], model.characters
        alphabet = commonest(letter_counts(counts[side]), characters.vocab_size)
        return SpellingTokenizer(plain.words, plain.casing, alphabet, characters.max_length)

    return (
        source if model.embedder in ("words", "sentences") else with_spellings(0),
        target if model.speller == "none" else with_spellings(1),
    )


def with_plugin(config: Config, tokenizers: Tokenizers) -> Tokenizers:
    """Attach the user's word-splitting function (data.units) to the tokenizers that need it, in
    place, and return them. Tokenizers that are loaded from a run lack it, since a function cannot
    be stored."""
    for tokenizer in tokenizers:
        if isinstance(tokenizer, PluggedTokenizer):
            tokenizer.cutters[:] = [plugins.make(config, "data.units")]
    return tokenizers


def check_codes(data: DataConfig) -> None:
    """Refuse the user's BPE codes or SentencePiece model, if it cannot be read."""
    if not data.source_codes:
        return
    for path in _code_files(data):
        if data.units == "bpe":
            subwords.read_codes(Text.file(path))
        else:
            SentencePieceTokenizer.read(path)


def _code_files(data: DataConfig) -> list[Path]:
    """Return the paths of the user's BPE codes or SentencePiece model, for the source and for the
    target. They may be one file."""
    return [Path(data.source_codes), Path(data.target_codes or data.source_codes)]


def _bpe_codes(data: DataConfig, counts: Sequence[Counts]) -> list[subwords.Codes]:
    """Return each side's BPE merges, read from the user's files or learned from its word counts."""
    if data.source_codes:
        return [subwords.read_codes(Text.file(path)) for path in _code_files(data)]
    if data.joint:
        return [subwords.learn_codes(counts[0] + counts[1], data.merges)] * 2
    return [subwords.learn_codes(side, data.merges) for side in counts]


def _unigram_model(counts: Counts, size: int, whole_words: Sequence[str]) -> bytes:
    """Return a SentencePiece unigram model with `size` subwords. It is learned only once, and kept
    in the cache folder for every other trial."""

    def write_model(folder: Path) -> None:
        files.write_bytes(folder / "model", sentencepieces.learn_model(counts, size, whole_words))

    version = importlib.metadata.version("sentencepiece")
    key = cache_key("unigram-1", version, size, sorted(counts.items()), *whole_words)
    return (cached_folder(key, write_model) / "model").read_bytes()


def _character_counts(words: Counts) -> Counts:
    """Return how often each character occurs, counting one space for each word."""
    return letter_counts(words) + Counter({" ": words.total()})
