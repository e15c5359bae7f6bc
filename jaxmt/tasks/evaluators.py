"""Scoring a model on dev and test sets, through one interface for every task.

This module imports no JAX. Each evaluator imports its task's engine when it is first used.
"""

import abc
import dataclasses
import logging
import math
from typing import TYPE_CHECKING, Any, Self

from jaxmt.config.schema import Config
from jaxmt.data.splits import Split
from jaxmt.metrics.preparation import prepare
from jaxmt.models.ngrams.backoff import BackoffModel
from jaxmt.models.vocabularies import with_plugin
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import scoring
from jaxmt.tasks.training_data import LanguageData, TrainingData
from jaxmt.text.dictionaries import Dictionary
from jaxmt.text.tokenizers.words import UNK

if TYPE_CHECKING:
    from jaxmt.models.network import Network
    from jaxmt.runtime.devices import Devices

log = logging.getLogger(__name__)


class Evaluator(abc.ABC):
    """A model's compiled programs, which can score any weights of that model."""

    def __init__(self, config: Config, engine: Any) -> None:
        self.config, self.engine = config, engine

    @classmethod
    @abc.abstractmethod
    def for_network(cls, network: "Network", devices: "Devices") -> Self:
        """Return the evaluator of a network that is being trained."""

    @classmethod
    def restore(cls, config: Config, run: RunFolder) -> "RestoredModel":
        """Return a finished run's best checkpoint, to be scored as `config` says."""
        from jaxmt.tasks.opened import Restored

        return cls._restored(config, Restored([run], "best", config.plugin))

    @classmethod
    def _restored(cls, config: Config, loaded: Any) -> "RestoredModel":
        evaluator, tokenizers = cls(config, loaded.engine), loaded.engine.network.tokenizers
        return RestoredModel(evaluator, loaded.weights, tokenizers, loaded.steps, loaded.members)

    @abc.abstractmethod
    def dev_scores(self, weights: Any, dev: Split, run: RunFolder) -> dict[str, float]:
        """Return the quick scores that pick checkpoints: "perplexity", and train.best_metric."""

    @abc.abstractmethod
    def evaluate(
        self,
        weights: Any,
        splits: dict[str, Split],
        run: RunFolder,
        name: str = "",
        dictionary: Dictionary | None = None,
    ) -> dict[str, Any]:
        """Return the scores for result.json, and save the outputs in the run under this `name`.

        A `dictionary` takes the place of the run's own in replacing unknown words.
        """


@dataclasses.dataclass(frozen=True)
class RestoredModel:
    """The weights of a finished run, or of the runs that it reuses, ready to be scored."""

    evaluator: Evaluator
    weights: Any
    tokenizers: Tokenizers
    steps: list[int]  # the step of each member's checkpoint
    members: list[RunFolder]


class TranslationEvaluator(Evaluator):
    """Scores an encoder-decoder by its perplexity and by the outputs that it searches for."""

    @classmethod
    def for_network(cls, network: "Network", devices: "Devices") -> Self:
        from jaxmt.tasks.translation.engine import Engine

        return cls(network.config, Engine(network, devices))

    @classmethod
    def restore(cls, config: Config, run: RunFolder) -> RestoredModel:
        from jaxmt.tasks.translation.loading import Loaded

        return cls._restored(config, Loaded([run], "best", config.plugin))

    def dev_scores(self, weights: Any, dev: Split, run: RunFolder) -> dict[str, float]:
        from jaxmt.tasks.translation.evaluation import dev_scores

        return dev_scores(self.engine, weights, dev, run.dictionary())

    def evaluate(
        self,
        weights: Any,
        splits: dict[str, Split],
        run: RunFolder,
        name: str = "",
        dictionary: Dictionary | None = None,
    ) -> dict[str, Any]:
        from jaxmt.tasks.translation.evaluation import evaluate

        dictionary = run.dictionary() if dictionary is None else dictionary
        return evaluate(self.engine, weights, self.config, splits, run, name, dictionary)


class LanguageEvaluator(Evaluator):
    """Scores a language model, neural or count-based, by its perplexity."""

    @classmethod
    def for_network(cls, network: "Network", devices: "Devices") -> Self:
        from jaxmt.tasks.language.network import LanguageNetwork
        from jaxmt.tasks.language.streaming import StreamEngine

        assert isinstance(network, LanguageNetwork)
        return cls(network.config, StreamEngine(network, devices))

    def dev_scores(self, weights: Any, dev: Split, run: RunFolder) -> dict[str, float]:
        from jaxmt.tasks.language.perplexities import dev_scores

        return dev_scores(self.engine, weights, dev)

    def evaluate(
        self,
        weights: Any,
        splits: dict[str, Split],
        run: RunFolder,
        name: str = "",
        dictionary: Dictionary | None = None,
    ) -> dict[str, Any]:
        from jaxmt.tasks.language.perplexities import evaluate

        return evaluate(self.engine, weights, self.config, splits, run, name)


class PluginEvaluator(Evaluator):
    """Scores a user's task by its perplexity, and its predictions by decode.metric."""

    @classmethod
    def for_network(cls, network: "Network", devices: "Devices") -> Self:
        from jaxmt.tasks.plugin.engine import PluginEngine
        from jaxmt.tasks.plugin.network import PluginNetwork

        assert isinstance(network, PluginNetwork)
        return cls(network.config, PluginEngine(network, devices))

    def dev_scores(self, weights: Any, dev: Split, run: RunFolder) -> dict[str, float]:
        scores = {"perplexity": self.engine.perplexity(weights, dev)[0]}
        if math.isfinite(scores["perplexity"]):
            texts = self.engine.predict(weights, dev.sources)
            scores["score"] = next(iter(scoring.scores(self.config, texts, dev.targets).values()))
        return scores

    def evaluate(
        self,
        weights: Any,
        splits: dict[str, Split],
        run: RunFolder,
        name: str = "",
        dictionary: Dictionary | None = None,
    ) -> dict[str, Any]:
        result: dict[str, Any] = {"dev": {}, "test": {}}
        for key, split in splits.items():
            texts = self.engine.predict(weights, split.sources)
            run.write_hypotheses(key, texts, name)
            target = self.engine.network.tokenizers[1]
            if unknown := sum(target.encode(line).count(UNK) for line in split.targets):
                log.warning("The %s targets have %d tokens that are scored as <unk>", key, unknown)
            perplexity, tokens = self.engine.perplexity(weights, split)
            result[key] = {"data": split.identity().describe(), "tokens": tokens}
            result[key] |= dict.fromkeys(("perplexity", "word_perplexity"), perplexity)
            result[key]["scores"] = scoring.scores(self.config, texts, split.targets)
            result[key]["normalization"] = prepare(texts, [split.targets]).normalization
        decode = {"metric": self.config.decode.metric}
        return result | {"decode": decode} | scoring.direction(self.config)


@dataclasses.dataclass(frozen=True)
class Ngrams:
    """What a count-based language model has in place of a network. Its weights are its tables."""

    config: Config

    def evaluator(self, tokenizers: Tokenizers) -> LanguageEvaluator:
        """Return the evaluator of the tables that `estimate` or `read` returns."""
        from jaxmt.tasks.language.counted import CountEngine, CountNetwork

        network = CountNetwork(self.config, with_plugin(self.config, tokenizers))
        return LanguageEvaluator(self.config, CountEngine(network))

    def estimate(self, tokenizers: Tokenizers, data: TrainingData) -> BackoffModel:
        """Count the n-grams of the training text, and return their smoothed tables."""
        assert isinstance(data, LanguageData)
        return self.evaluator(tokenizers).engine.count(data)

    def read(self, run: RunFolder, step: int) -> BackoffModel:
        """Return the tables that a run has stored as the checkpoint of this step."""
        stored = run.checkpoints.weights(step)
        return BackoffModel.from_arrays({name: array.read() for name, array in stored.items()})
