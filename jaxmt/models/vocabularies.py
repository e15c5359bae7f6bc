"""From a config and the training words' counts to the two tokenizers."""

import importlib.metadata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jaxmt.config import plugins
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config, DataConfig
from jaxmt.config.settings import matching
from jaxmt.data.cache import filled, key_of
from jaxmt.models.architecture import shares_inputs
from jaxmt.runtime import files
from jaxmt.store.run_folder import Tokenizers
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers import bpe, copying, unigram
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.pieces import CharacterTokenizer
from jaxmt.text.tokenizers.plugged import PluggedTokenizer
from jaxmt.text.tokenizers.sentencepieces import SentencePieceTokenizer
from jaxmt.text.tokenizers.spelling import SpellingTokenizer, letter_counts
from jaxmt.text.tokenizers.words import WordTokenizer, commonest

Counts = Counter[str]

# Besides the data's settings and the options, all that a run's tokenizers follow from.
READS = matching(
    "model.output model.tie_embeddings model.embedder model.speller model.characters.* "
    "model.encoder model.memory.words model.hops model.pretrained train.init_from"
)


def learn(config: Config, counts: Sequence[tuple[Counts, Counts]]) -> Tokenizers:
    """Each side gives the counts of its words, and of its lines' first words. If all embeddings
    are tied, or the output points, both have the commonest tokens of the two sides together."""
    data = config.data
    casings = [Casing.learn(data.case, *side) for side in counts]
    own = [+casing.stripped_counts(*side) for casing, side in zip(casings, counts, strict=True)]
    points = config.model.output == "pointer"
    shared = [own[0] + own[1]] * 2 if shares_inputs(config.model.tie_embeddings) or points else own
    sizes = data.vocab_size, data.target_vocab_size * (not points) or data.vocab_size
    sides = list(zip(shared, sizes, casings, strict=True))
    made: list[WordTokenizer]
    if data.units == "sentencepiece":
        made = list(map(SentencePieceTokenizer.read, _code_files(data), casings))
    elif data.units == "bpe":
        made = [
            bpe.BPETokenizer.learn_with(codes, words, size, data.min_count, casing)
            for codes, (words, size, casing) in zip(_codes(data, own), sides, strict=True)
        ]
    elif data.units == "unigram":
        texts = [own[0] + own[1]] * 2 if data.joint else own
        made = list(map(unigram.UnigramTokenizer.of, map(_unigram_model, texts, sizes), casings))
    elif data.units.startswith(PLUGIN):
        cutter = plugins.make(config, "data.units")
        made = [
            PluggedTokenizer.learn_with(cutter, words, size, data.min_count, casing)
            for words, size, casing in sides
        ]
    elif data.units == "characters":
        made = [_characters(words, size, data.min_count, casing) for words, size, casing in sides]
    else:
        source, target = (
            WordTokenizer.learn(words, size, data.min_count, casing)
            for words, size, casing in sides
        )
        return extend(config, (source, target), own)
    return made[0], made[1]


def with_plugin(config: Config, stored: Tokenizers) -> Tokenizers:
    """Stored tokenizers, given the user's function again if they need one."""
    for tokenizer in stored:
        if isinstance(tokenizer, PluggedTokenizer):
            tokenizer.cutters[:] = [plugins.make(config, "data.units")]
    return stored


def _unigram_model(counts: Counts, size: int) -> bytes:
    """Learned once into the cache folder, and shared by every trial."""
    version = importlib.metadata.version("sentencepiece")
    key = key_of("unigram-1", version, size, sorted(counts.items()))
    folder = filled(
        key, lambda x: files.write_bytes(x / "model", unigram.learn_model(counts, size))
    )
    return (folder / "model").read_bytes()


def _characters(counts: Counts, size: int, min_count: int, casing: Casing) -> WordTokenizer:
    letters = letter_counts(counts) + Counter({" ": counts.total()})
    return CharacterTokenizer.learn(letters, size, min_count, casing)


def extend(config: Config, words: Tokenizers, counts: Sequence[Counts]) -> Tokenizers:
    """Word tokenizers, with the spellings or marks that the model needs."""
    model, annotation = config.model, config.data.annotation
    source, target = (side.with_casing(side.casing) for side in words)
    if annotation == "copyable":
        source = copying.CopyableSource(source.words, source.casing)
        target = copying.Copyable(target.words, target.casing, source.first_mark)
    elif annotation != "none":
        marking = copying.PosAll if annotation == "posall" else copying.PosUnk
        target = marking(target.words, target.casing)

    def spelled(side: int) -> WordTokenizer:
        """It keeps the usual forms of rare words too."""
        own, characters = words[side], model.characters
        alphabet = commonest(letter_counts(counts[side]), characters.vocab_size)
        return SpellingTokenizer(own.words, own.casing, alphabet, characters.max_length)

    return (
        source if model.embedder in ("words", "sentences") else spelled(0),
        target if model.speller == "none" else spelled(1),
    )


def _code_files(data: DataConfig) -> list[Path]:
    return [Path(data.source_codes), Path(data.target_codes or data.source_codes)]


def _codes(data: DataConfig, counts: Sequence[Counts]) -> list[bpe.Codes]:
    if data.source_codes:
        return [bpe.read_codes(Text.file(path)) for path in _code_files(data)]
    if data.joint:
        return [bpe.learn_codes(counts[0] + counts[1], data.merges)] * 2
    return [bpe.learn_codes(own, data.merges) for own in counts]


def check_codes(data: DataConfig) -> None:
    for path in _code_files(data) if data.source_codes else ():
        if data.units == "bpe":
            bpe.read_codes(Text.file(path))
        else:
            SentencePieceTokenizer.read(path)
