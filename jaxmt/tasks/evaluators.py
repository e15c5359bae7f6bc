"""Scoring a model's weights on held-out data, behind one interface for all tasks.

The work is done in each task's own package. That is imported only when it is needed, because this
module must import without JAX.
"""

import abc
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from jaxmt.config.schema import Config
from jaxmt.data.splits import Split
from jaxmt.data.streams import Stream
from jaxmt.models.ngrams.backoff import BackoffModel
from jaxmt.models.ngrams.estimation import estimate
from jaxmt.models.vocabularies import with_plugin
from jaxmt.runtime.errors import InputError
from jaxmt.store.results import Evaluation
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import traits
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.training_data import LanguageData, TrainingData
from jaxmt.text.links import Dictionary

if TYPE_CHECKING:
    from jaxmt.runtime.devices import Devices
    from jaxmt.tasks.language.engine import LanguageEngine
    from jaxmt.tasks.plugin.engine import PluginEngine
    from jaxmt.tasks.translation.engine import Engine

# A tree of arrays, a list of such trees for an ensemble, or an n-gram model's tables.
Weights = Any


@dataclasses.dataclass(frozen=True)
class RestoredModel:
    """A trained run's weights at one checkpoint, with an evaluator that can score them."""

    evaluator: "Evaluator"
    weights: Weights
    members: list[RunFolder]  # the runs that have the weights: the run itself, or those it reuses
    steps: list[int]  # the step of each member's checkpoint

    @property
    def tokenizers(self) -> Tokenizers:
        return self.evaluator.engine.network.tokenizers


class Evaluator(abc.ABC):
    """Scores weights with the decode settings of `config`.

    Its `engine` holds the compiled programs, so training keeps one evaluator for all checkpoints.
    """

    def __init__(self, config: Config, engine: Any) -> None:
        self.config, self.engine = config, engine

    @classmethod
    @abc.abstractmethod
    def for_network(cls, network: Any, devices: "Devices") -> Self:
        """Return an evaluator for any weights of this network, as training needs."""

    @classmethod
    @abc.abstractmethod
    def restore(
        cls, config: Config, run: RunFolder, checkpoint: str | int = "best"
    ) -> RestoredModel:
        """Return a trained run's model. `config` gives the plugin files, and how to evaluate it."""

    @abc.abstractmethod
    def dev_scores(self, weights: Weights, dev: Split, run: RunFolder) -> dict[str, float]:
        """Return the quick scores that pick checkpoints: "perplexity", and train.best_metric."""

    @abc.abstractmethod
    def evaluate(
        self,
        weights: Weights,
        splits: Mapping[str, Split],
        run: RunFolder,
        name: str = "",
        dictionary: Dictionary | None = None,
    ) -> Evaluation:
        """Return the full scores of every split, and save the splits' outputs in the run.

        `name` is that of a further evaluation, whose files are kept apart from the run's own.
        `dictionary` replaces the run's own, in a task that uses one.
        """


class TranslationEvaluator(Evaluator):
    """The evaluator of translation and of the applications."""

    engine: "Engine"

    @classmethod
    def for_network(cls, network: Any, devices: "Devices") -> Self:
        from jaxmt.tasks.translation.engine import Engine

        return cls(network.config, Engine(network, devices))

    @classmethod
    def restore(
        cls, config: Config, run: RunFolder, checkpoint: str | int = "best"
    ) -> RestoredModel:
        from jaxmt.tasks.translation.loading import RestoredRuns

        runs = RestoredRuns([run], checkpoint, config.plugin)
        return RestoredModel(cls(config, runs.engine), runs.weights, runs.members, runs.steps)

    def dev_scores(self, weights: Weights, dev: Split, run: RunFolder) -> dict[str, float]:
        from jaxmt.tasks.translation.evaluation import dev_scores

        return dev_scores(self.engine, weights, dev, run.dictionary())

    def evaluate(
        self,
        weights: Weights,
        splits: Mapping[str, Split],
        run: RunFolder,
        name: str = "",
        dictionary: Dictionary | None = None,
    ) -> Evaluation:
        from jaxmt.tasks.translation.evaluation import evaluate

        dictionary = run.dictionary() if dictionary is None else dictionary
        return evaluate(self.engine, weights, self.config, splits, run, name, dictionary)


class LanguageEvaluator(Evaluator):
    """The evaluator of neural and n-gram language models."""

    engine: "LanguageEngine"

    @classmethod
    def for_network(cls, network: Any, devices: "Devices") -> Self:
        from jaxmt.tasks.language.engine import StreamEngine

        return cls(network.config, StreamEngine(network, devices))

    @classmethod
    def restore(
        cls, config: Config, run: RunFolder, checkpoint: str | int = "best"
    ) -> RestoredModel:
        member, trained = _single_member(run, config, "a language model")
        step = member.checkpoints.find(checkpoint)
        if traits.is_ngram_model(trained):
            ngrams = Ngrams(trained)
            engine = ngrams.evaluator(member.tokenizers()).engine
            return RestoredModel(cls(config, engine), ngrams.read(member, step), [member], [step])
        from jaxmt.tasks.language.network import LanguageNetwork

        network = LanguageNetwork(trained, member.tokenizers())
        return _restore_network(cls, config, network, member, step)

    def dev_scores(self, weights: Weights, dev: Split, run: RunFolder) -> dict[str, float]:
        from jaxmt.tasks.language.engine import StreamEngine
        from jaxmt.tasks.language.evaluation import dev_scores

        assert isinstance(self.engine, StreamEngine), "an n-gram model has no checkpoints to pick"
        return dev_scores(self.engine, weights, dev)

    def evaluate(
        self,
        weights: Weights,
        splits: Mapping[str, Split],
        run: RunFolder,
        name: str = "",
        dictionary: Dictionary | None = None,
    ) -> Evaluation:
        from jaxmt.tasks.language.evaluation import evaluate

        return evaluate(self.engine, weights, self.config, splits, run, name)


class PluginEvaluator(Evaluator):
    """The evaluator of a task that a user's `PluginTask` defines."""

    engine: "PluginEngine"

    @classmethod
    def for_network(cls, network: Any, devices: "Devices") -> Self:
        from jaxmt.tasks.plugin.engine import PluginEngine

        return cls(network.config, PluginEngine(network, devices))

    @classmethod
    def restore(
        cls, config: Config, run: RunFolder, checkpoint: str | int = "best"
    ) -> RestoredModel:
        from jaxmt.tasks.plugin.network import PluginNetwork

        member, trained = _single_member(run, config, "a plugin task's model")
        step = member.checkpoints.find(checkpoint)
        network = PluginNetwork(trained, member.tokenizers())
        return _restore_network(cls, config, network, member, step)

    def dev_scores(self, weights: Weights, dev: Split, run: RunFolder) -> dict[str, float]:
        from jaxmt.tasks.plugin.engine import dev_scores

        return dev_scores(self.engine, weights, dev)

    def evaluate(
        self,
        weights: Weights,
        splits: Mapping[str, Split],
        run: RunFolder,
        name: str = "",
        dictionary: Dictionary | None = None,
    ) -> Evaluation:
        from jaxmt.tasks.plugin.engine import evaluate

        return evaluate(self.engine, weights, self.config, splits, run, name)


@dataclasses.dataclass(frozen=True)
class Ngrams:
    """What takes the place of a network in a count-based language model."""

    config: Config

    def estimate(self, tokenizers: Tokenizers, data: TrainingData) -> BackoffModel:
        """Count the training text's n-grams, and return the smoothed model."""
        assert isinstance(data, LanguageData)
        model, (_, target) = self.config.model, with_plugin(self.config, tokenizers)
        ids, dev_ids = data.stream(data.encoded((target, target))).ids, None
        if model.smoothing == "interpolation":  # its weights are fitted to the dev set
            dev_lines = [line for line in data.held_out["dev"].targets if line.strip()]
            dev_ids = Stream(map(target.array, dev_lines)).ids
        return estimate(ids, len(target), model.order, model.smoothing, k=model.add_k, dev=dev_ids)

    def read(self, run: RunFolder, step: int) -> BackoffModel:
        """Return the model that a run has stored in its checkpoint at this step."""
        stored = run.checkpoints.weights(step)
        return BackoffModel.from_arrays({name: array.read() for name, array in stored.items()})

    def evaluator(self, tokenizers: Tokenizers) -> LanguageEvaluator:
        """Return an evaluator whose weights are the models that `estimate` and `read` give."""
        from jaxmt.tasks.language.engine import NgramEngine

        engine = NgramEngine(self.config, with_plugin(self.config, tokenizers))
        return LanguageEvaluator(self.config, engine)


def _single_member(run: RunFolder, config: Config, noun: str) -> tuple[RunFolder, Config]:
    """Return the one run that has `run`'s weights, and the config to build its model from.

    That config is the member's, with `run`'s decode settings and `config`'s plugin files. An
    ensemble is refused, in a message that calls the model by this `noun`.
    """
    member, *others = run.members()
    trained = merge_and_check(
        member.config(), {"plugin": config.plugin, "decode": run.config().decode}
    )
    if others:
        raise InputError(f"{member.path} is {noun}, and those make no ensemble")
    member.warn_of_changed_code(trained)
    return member, trained


def _restore_network(
    evaluator_class: type[Evaluator], config: Config, network: Any, run: RunFolder, step: int
) -> RestoredModel:
    """Read a network's weights from a run's checkpoint onto one device."""
    import jax

    from jaxmt.runtime.devices import Devices

    engine = evaluator_class.for_network(network, Devices(1)).engine
    weights = jax.device_put(run.checkpoints.restore(step, "weights", network.weight_shapes))
    return RestoredModel(evaluator_class(config, engine), weights, [run], [step])
