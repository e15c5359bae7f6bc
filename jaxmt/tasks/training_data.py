"""From a config to checked training text. No JAX, so bad input is refused at once."""

import functools
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxmt.data.aligned import Aligned, LinkFile, align, check_aligner
from jaxmt.data.batches import Layout, TrainingBatches
from jaxmt.data.encoded import EncodedPairs
from jaxmt.data.prepared import Side, prepare
from jaxmt.data.splits import Identity, Location
from jaxmt.data.streams import Windows
from jaxmt.runs.run_folder import RunFolder, Tokenizers
from jaxmt.system.errors import InputError
from jaxmt.tasks import vocabularies
from jaxmt.tasks.held_out import load_held_out, locate
from jaxmt.tasks.task import task_of
from jaxmt.text.lines import MAX_PIECES, Text

# When words are cut up, a pair is also too long past this many for each word of data.max_length.
CHARACTERS_PER_WORD = 20

log = logging.getLogger(__name__)


class TrainingData:
    """The training pairs, on disk, and the held-out splits, in memory."""

    unit = "pairs"

    def __init__(self, config: ConfigDict) -> None:
        self.held_out = load_held_out(config) if config.train.evaluate else {}
        self._data, self._task = config.data, task_of(config)
        location = locate(config, "train")
        assert location
        self._texts = texts = self._prepared(config, location)
        self.sides = source, target = prepare(texts)
        self.identity = Identity(
            location.name,
            location.synthetic,
            len(source.lengths),
            [side.sha256 for side in self.sides[: len(texts)]],
            [text.origin for text in texts],
        )

        empty = np.minimum(source.lengths, target.lengths) == 0
        too_long = ~empty & self._too_long()
        self._used = ~empty & ~too_long
        self.pairs = int(self._used.sum())
        self.target_words = int(target.lengths[self._used].sum())
        self.dropped = {"empty": int(empty.sum()), "too_long": int(too_long.sum())}
        if not self.pairs:
            raise InputError(
                f"{' and '.join(self.identity.origins)} leave nothing to train on: "
                f"{self.dropped['empty']} pairs have an empty side and {self.dropped['too_long']} "
                f"are longer than data.max_length ({config.data.max_length})"
            )

    def _prepared(self, config: ConfigDict, location: Location) -> list[Text]:
        return location.texts[:2]

    def _too_long(self) -> np.ndarray:
        data = self._data
        too_long = np.maximum(*(side.lengths for side in self.sides)) > data.max_length
        if data.units != "words":
            limit = min(CHARACTERS_PER_WORD * data.max_length, MAX_PIECES)
            too_long |= np.maximum(*map(_characters, self.sides)) > limit
        return too_long

    def identities(self) -> dict[str, Identity]:
        return {"train": self.identity} | {
            k: split.identity() for k, split in self.held_out.items()
        }

    def describe(self) -> dict[str, Any]:
        facts = {name: identity.describe() for name, identity in self.identities().items()}
        facts["train"]["dropped"] = self.dropped
        return facts

    def word_counts(self, side: int, first: bool = False) -> Counter[str]:
        """Of the words as they are written in the pairs that are trained on, or of their first."""
        counts = self.sides[side].counts(self._used, first).tolist()
        return +Counter(dict(zip(self.sides[side].words(), counts, strict=True)))

    def counts(self) -> list[tuple[Counter[str], Counter[str]]]:
        return [(self.word_counts(side), self.word_counts(side, first=True)) for side in (0, 1)]

    def learn_tokenizers(self, config: ConfigDict) -> Tokenizers:
        return vocabularies.learn(config, self.counts())

    def first_tokenizers(self, config: ConfigDict) -> Tokenizers:
        """Those that a new run has: its parent's, or newly learned ones."""
        if parent := config.train.init_from:
            return vocabularies.with_plugin(config, RunFolder(parent).tokenizers())
        return self.learn_tokenizers(config)

    def announce(self, config: ConfigDict, tokenizers: Tokenizers, parameters: int) -> None:
        """Logs what is about to be trained."""
        source, target = (f"{len(tokenizer):,}" for tokenizer in tokenizers)
        single = self._task.reads_files or not self._task.sides[1:]
        sizes = f"a vocabulary of {target}" if single else f"vocabularies of {source} and {target}"
        name = self.identity.name + (" (synthetic)" if self.identity.synthetic else "")
        log.info(
            f"Training on {name}: {self.pairs:,} {self.unit}, {sizes}, {parameters:,} parameters"
        )
        if any(self.dropped.values()) and self._task.sides[1:]:
            log.warning(
                "Dropped %(empty)d training pairs with an empty side and %(too_long)d longer than "
                "data.max_length",
                self.dropped,
            )

    def check_links(self) -> None:
        """Reads the given ones, but does not wait for an aligner."""
        if self._link_file():
            _ = self.aligned
        else:
            check_aligner()

    @functools.cached_property
    def aligned(self) -> Aligned:
        return align(self.sides, self._texts, self._link_file())

    def _link_file(self) -> LinkFile | None:
        data, place = self._data, self._task.find_split("train")
        assert place
        text = Text.file(Path(data.links)) if data.links else place.links
        base, reverse = (
            (data.links_base, data.links_reversed) if data.links or data.train else (0, False)
        )
        return LinkFile(text, base, reverse, place.texts[:2]) if text else None

    def encoded(self, tokenizers: Tokenizers, places: np.ndarray | None = None) -> EncodedPairs:
        return EncodedPairs(self.sides, self._used, tokenizers, places)

    def batches(self, pairs: EncodedPairs, config: ConfigDict) -> TrainingBatches | Windows:
        return batches(pairs, config)

    def lines(self, indices: np.ndarray) -> list[list[str]]:
        """The sources and the targets of some of the pairs that are trained on."""
        lines = np.flatnonzero(self._used)[indices]
        return [
            [" ".join(map(words.__getitem__, numbers)) for numbers in side.take(lines)]
            for side, words in zip(self.sides, map(Side.words, self.sides), strict=True)
        ]


def layout(lengths: Sequence[np.ndarray], train: ConfigDict) -> Layout:
    return Layout(lengths, train.batch_size, train.batch_tokens, train.shapes)


def batches(pairs: EncodedPairs, config: ConfigDict) -> TrainingBatches:
    return TrainingBatches(pairs, layout(pairs.lengths(), config.train), config.seed)


def _characters(side: Side) -> np.ndarray:
    lengths = np.array(list(map(len, side.words())))
    return side.sums(lengths + 1, lengths)
