"""From a config to a language model's training text. No JAX."""

import logging
from collections.abc import Iterator

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.data.encoded import EncodedPairs
from jaxmt.data.streams import BLOCK, Stream, Windows
from jaxmt.models import vocabularies
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks.language import checks
from jaxmt.tasks.training_data import TrainingData

log = logging.getLogger(__name__)


class LanguageData(TrainingData):
    """Each line is paired with itself: the source tokenizer gives what the model reads, and the
    target's what it predicts. Blank lines are left out, and none is too long."""

    unit = "lines"

    def announce(self, config: Config, tokenizers: Tokenizers, parameters: int) -> None:
        if checks.context(config) > config.train.window and not config.model.pretrained:
            log.warning("Positions past train.window are scored, but never trained")
        super().announce(config, tokenizers, parameters)

    def lengths(self) -> np.ndarray:
        return np.zeros(len(self.sides[0].lengths), int)

    def learn_tokenizers(self, config: Config) -> Tokenizers:
        counts = self.word_counts(0), self.word_counts(0, first=True)
        return vocabularies.learn(config, [counts] * 2)

    def stream(self, pairs: EncodedPairs) -> Stream:
        def lines() -> Iterator[np.ndarray]:
            for start in range(0, self.pairs, BLOCK):
                yield from pairs.sources(np.arange(start, min(start + BLOCK, self.pairs)))

        return Stream(lines(), pairs.depths[0])

    def batches(self, pairs: EncodedPairs, config: Config) -> Windows:
        return Windows(self.stream(pairs), config.train.batch_size, config.train.window)
