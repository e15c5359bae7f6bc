"""The training data of the applications, whose sources or targets are not plain sentences."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from jaxmt.config.schema import Config, DataConfig
from jaxmt.data.encoded import EncodedPairs
from jaxmt.data.formats import SEPARATOR
from jaxmt.data.overlap import SentenceSet
from jaxmt.data.splits import Location, file_digests
from jaxmt.media import images
from jaxmt.models.vocabularies import WordCounts
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks.splits import NOTHING_SEEN, check_sources
from jaxmt.tasks.training_data import TrainingData
from jaxmt.tasks.traits import SOURCE, TARGET
from jaxmt.text.lines import Text, pair_up
from jaxmt.text.pretokenize import with_stops_apart
from jaxmt.text.scripts import compose
from jaxmt.text.tokenizers import arrays
from jaxmt.text.tokenizers.applications import LabelTokenizer, SentenceTokenizer, TreeTokenizer
from jaxmt.text.tokenizers.words import WordTokenizer, commonest


class ApplicationData(TrainingData):
    """Training pairs whose sources may be stories or pairs of sentences, and whose targets may be
    trees, class labels or words to point at. Each of those has a tokenizer of its own."""

    def __init__(
        self,
        config: Config,
        ancestors: SentenceSet = NOTHING_SEEN,
        taught: SentenceSet = NOTHING_SEEN,
    ) -> None:
        """Read the data as `TrainingData` does, and refuse pairs that a pointer network or a
        sentence-comparing encoder could not use."""
        super().__init__(config, ancestors, taught)
        if config.model.output == "pointer":
            _check_targets_are_in_sources(self._texts)
        check_sources(config, self._texts[SOURCE], self._texts[SOURCE].origin)
        for split in self.held_out.values():
            check_sources(config, split.sources, split.origins[SOURCE])

    @classmethod
    def sharing_key(cls, config: Config) -> Hashable:
        """Return a value that is equal for two configs if they can share one data object. Besides
        the data settings, it covers the model parts that need special tokenizers or checks."""
        model = config.model
        parts = model.output, model.embedder, model.encoder == "comparing"
        return super().sharing_key(config), parts

    def vocabulary_counts(self) -> list[WordCounts]:
        """Return the source's and the target's word counts. With model.embedder=sentences, the
        punctuation that ends a source sentence counts as a word of its own."""
        source, target = super().vocabulary_counts()
        if self._config.model.embedder == "sentences":
            source = WordCounts(
                _with_stops_counted_apart(source.words, parts=2),
                _with_stops_counted_apart(source.first_words, parts=1),
            )
        return [source, target]

    def learn_tokenizers(self, config: Config) -> Tokenizers:
        """Learn both tokenizers from the training text, using the special kinds that stories, pairs
        of sentences, trees and class labels need."""
        model, (source, target) = config.model, super().learn_tokenizers(config)
        if model.embedder == "sentences":
            source = SentenceTokenizer(source.words, source.casing, model.memory.words)
        if model.encoder == "comparing" and SEPARATOR not in source.words:
            source = WordTokenizer([*source.words, SEPARATOR], source.casing)
        if config.data.target == "tree":
            target = TreeTokenizer.from_tokens(self.word_counts(TARGET))
        if model.output == "class":
            labels = Counter(map(compose, self.sample(self.pair_count)[TARGET]))
            target = LabelTokenizer(commonest(labels), hops=model.hops)
        return source, target


class FileSourceData(ApplicationData):
    """Training pairs whose sources are files: recordings, images or feature grids.

    Each file is read once here, so that a bad one is refused at once, and again for every batch
    that contains it.
    """

    def _texts_to_index(self, corpus: Location) -> list[Text]:
        """Return the training sources and targets, with each source file's hash in place of its
        path.

        This reads every training, dev and test file, to refuse bad ones. It also stores the
        training files' paths, lengths and reader on the object.
        """
        self._paths = list(corpus.texts[SOURCE])
        self._reader = _file_reader(self._config.data, self._paths[0])
        for split in self.held_out.values():
            for path in split.sources:
                self._reader.array(path)
        self._positions = np.array([len(self._reader.array(path)) for path in self._paths])
        hashes = dataclasses.replace(corpus.texts[SOURCE], content=file_digests(self._paths))
        return [hashes, corpus.texts[TARGET]]

    def lengths(self) -> np.ndarray:
        """Return the least data.max_length at which each pair is trained on. A source's length is
        the number of positions in its file's array."""
        return np.maximum(super().lengths(), self._positions)

    def vocabulary_counts(self) -> list[WordCounts]:
        """Return the target's counts for both sides, since the sources have no words."""
        return [super().vocabulary_counts()[TARGET]] * 2

    def learn_tokenizers(self, config: Config) -> Tokenizers:
        """Return the file reader in place of a source tokenizer, and a newly learned target
        tokenizer."""
        return self._reader, super().learn_tokenizers(config)[TARGET]

    def encoded(self, tokenizers: Tokenizers, places: np.ndarray | None = None) -> EncodedPairs:
        """Return the training pairs with their targets as ids, and with sources that are read from
        their files on demand. `places` has the source position that each target word is aligned
        with."""
        sources = _SourceFiles(self._paths, self._positions, tokenizers[SOURCE])
        given_lines = self.given.given_lines()
        return EncodedPairs(self.sides, self.used, tokenizers, places, sources, None, given_lines)

    def encoded_lengths(self, tokenizers: Tokenizers, indices: np.ndarray) -> list[np.ndarray]:
        """Return the sources' numbers of positions and the targets' numbers of ids, for the pairs
        at these indices of an epoch."""
        return [side[indices] for side in self.encoded(tokenizers).lengths()]


@dataclasses.dataclass(frozen=True)
class _SourceFiles:
    """The source side of `EncodedPairs`, read from files whenever a batch asks for it."""

    paths: list[str]
    positions: np.ndarray  # the length of each file's array
    reader: WordTokenizer

    def lengths(self) -> np.ndarray:
        """Return the number of source positions in each file."""
        return self.positions

    def take(self, lines: np.ndarray) -> list[np.ndarray]:
        """Read the files on these lines of the corpus, and return their arrays."""
        return [self.reader.array(self.paths[line]) for line in lines]


def _with_stops_counted_apart(counts: Counter[str], parts: int) -> Counter[str]:
    """Return word counts in which sentence-final punctuation is split from its word.

    With `parts=2`, "home." counts as both "home" and ".". With `parts=1`, it counts only as "home".
    """
    apart: Counter[str] = Counter()
    for word, count in counts.items():
        apart.update(dict.fromkeys(with_stops_apart(word).split()[:parts], count))
    return apart


def _file_reader(data: DataConfig, first_path: str) -> arrays.ArrayReader:
    """Return the reader for data.source. Feature grids take their shape from the first file."""
    if data.source == "features":
        rows, _, channels = images.read_grid(first_path).shape
        return arrays.GridReader(rows, channels)
    if data.source == "audio":
        return arrays.AudioReader(data.reduction, **data.audio)
    return arrays.ImageReader(data.reduction, **data.image)


def _check_targets_are_in_sources(texts: Sequence[Text]) -> None:
    """Refuse a target word that its source lacks, since a pointer network could not write it."""
    for number, (source, target) in enumerate(pair_up(texts), 1):
        if missing := sorted(set(target.split()) - set(source.split())):
            raise InputError(
                f"{texts[TARGET].origin}, line {number}: {missing[0][:40]!r} is not in the source, "
                "so model.output=pointer cannot point at it"
            )
