"""From a config to the training pairs of an application. No JAX."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from jaxmt.config.schema import Config, DataConfig
from jaxmt.data.encoded import EncodedPairs
from jaxmt.data.formats import SEPARATOR
from jaxmt.data.splits import Location, contents
from jaxmt.media import images
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text.brackets import TreeTokenizer
from jaxmt.text.lines import Text, pair_up
from jaxmt.text.scripts import compose
from jaxmt.text.tokenizers import arrays
from jaxmt.text.tokenizers.labels import LabelTokenizer
from jaxmt.text.tokenizers.sentences import SentenceTokenizer, with_stops_apart
from jaxmt.text.tokenizers.words import WordTokenizer, commonest


class ApplicationData(TrainingData):
    def __init__(self, config: Config, run: RunFolder | None = None) -> None:
        self._has_stories = config.model.embedder == "sentences"
        super().__init__(config, run)
        if config.model.output == "pointer":
            _check_pointers(self._texts)
        check_sources(config, self._texts[0], self._texts[0].origin)
        for split in self.held_out.values():
            check_sources(config, split.sources, split.origins[0])

    def counts(self) -> list[tuple[Counter[str], Counter[str]]]:
        (words, firsts), target = super().counts()
        if self._has_stories:
            words, firsts = _split_stops(words), _split_stops(firsts, most=1)
        return [(words, firsts), target]

    def learn_tokenizers(self, config: Config) -> Tokenizers:
        model, (source, target) = config.model, super().learn_tokenizers(config)
        if model.embedder == "sentences":
            source = SentenceTokenizer(source.words, source.casing, model.memory.words)
        if model.encoder == "comparing" and SEPARATOR not in source.words:
            source = WordTokenizer([*source.words, SEPARATOR], source.casing)
        if config.data.target == "tree":
            target = TreeTokenizer.of(self.word_counts(1))
        if model.output == "class":
            labels = Counter(map(compose, self.sample(self.pairs)[1]))
            target = LabelTokenizer(commonest(labels), hops=model.hops)
        return source, target


class ArrayData(ApplicationData):
    """Sources that are files. Each is read once here, so that a bad one is refused at once, and
    again for each batch that has it. In the prepared corpus, its hash stands for it."""

    def _prepared(self, config: Config, location: Location) -> list[Text]:
        self._paths = list(location.texts[0])
        self._reader = _reader(config.data, self._paths[0])
        for split in self.held_out.values():
            for path in split.sources:
                self._reader.array(path)
        self._lengths = np.array([len(self._reader.array(path)) for path in self._paths])
        hashes = dataclasses.replace(location.texts[0], content=contents(self._paths))
        return [hashes, location.texts[1]]

    def lengths(self) -> np.ndarray:
        return np.maximum(super().lengths(), self._lengths)

    def counts(self) -> list[tuple[Counter[str], Counter[str]]]:
        return [super().counts()[1]] * 2

    def learn_tokenizers(self, config: Config) -> Tokenizers:
        return self._reader, super().learn_tokenizers(config)[1]

    def encoded(self, tokenizers: Tokenizers, places: np.ndarray | None = None) -> EncodedPairs:
        files = _Files(self._paths, self._lengths, tokenizers[0])
        return EncodedPairs(self.sides, self.used, tokenizers, places, files)

    def encoded_lengths(self, tokenizers: Tokenizers, indices: np.ndarray) -> list[np.ndarray]:
        return [side[indices] for side in self.encoded(tokenizers).lengths()]


@dataclasses.dataclass(frozen=True)
class _Files:
    paths: list[str]
    sizes: np.ndarray
    reader: WordTokenizer

    def lengths(self) -> np.ndarray:
        return self.sizes

    def take(self, lines: np.ndarray) -> list[np.ndarray]:
        return [self.reader.array(self.paths[line]) for line in lines]


def _split_stops(counts: Counter[str], most: int = 2) -> Counter[str]:
    apart: Counter[str] = Counter()
    for word, count in counts.items():
        apart.update(dict.fromkeys(with_stops_apart(word).split()[:most], count))
    return apart


def _reader(data: DataConfig, first: str) -> arrays.ArrayReader:
    if data.source == "features":
        return arrays.GridReader(*images.read_grid(first).shape[::2])
    kind = arrays.AudioReader if data.source == "audio" else arrays.ImageReader
    return kind(data.reduction, **data[data.source])


def check_sources(config: Config, lines: Iterable[str], name: str) -> None:
    for number, line in enumerate(lines if config.model.encoder == "comparing" else (), 1):
        if line.strip() and line.split().count(SEPARATOR) != 1:
            raise InputError(
                f"{name}, line {number}: expected two sentences with ' {SEPARATOR} ' between them"
            )


def _check_pointers(texts: Sequence[Text]) -> None:
    for number, (source, target) in enumerate(pair_up(texts), 1):
        if lacking := sorted(set(target.split()) - set(source.split())):
            raise InputError(
                f"{texts[1].origin}, line {number}: {lacking[0][:40]!r} is not in the source, so "
                "model.output=pointer cannot point at it"
            )
