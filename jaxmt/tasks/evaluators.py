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
    steps: list[int]  # the training step of each of those runs' checkpoints

    @property
    def tokenizers(self) -> Tokenizers:
        return self.evaluator.engine.network.tokenizers


class Evaluator(abc.ABC):
    """Scores weights with the decode settings of `config`.

    Its `engine` holds the compiled functions, so training keeps one evaluator for all checkpoints.
    """

    def __init__(self, config: Config, engine: Any) -> None:
        self.config, self.engine = config, engine

    @classmethod
    @abc.abstractmethod
    def for_network(cls, network: Any, devices: "Devices") -> Self:
        """Return an evaluator that runs this network on these devices, with the network's own
        config. It holds no weights, so training can use it at every checkpoint."""

    @classmethod
    @abc.abstractmethod
    def restore(
        cls, config: Config, run: RunFolder, checkpoint: str | int = "best"
    ) -> RestoredModel:
        """Load a run's weights at a checkpoint, and return them with an evaluator. `config` gives
        the plugin files and the decode settings to score with."""

    @abc.abstractmethod
    def dev_scores(self, weights: Weights, dev: Split, run: RunFolder) -> dict[str, float]:
        """Return the quick dev scores by which training picks its best checkpoint: "perplexity",
        and train.best_metric."""

    @abc.abstractmethod
    def evaluate(
        self,
        weights: Weights,
        splits: Mapping[str, Split],
        run: RunFolder,
        name: str = "",
        dictionary: Dictionary | None = None,
    ) -> Evaluation:
        """Return the full scores of every split, and save the splits' outputs in the run's eval/
        folder.

        `name` is the name of a `sweep evaluate`, whose outputs get a subfolder, or "" for the run's
        own result. `dictionary` overrides the run's bilingual dictionary, in a task that uses one.
        """


class TranslationEvaluator(Evaluator):
    """The evaluator of translation and of the applications."""

    engine: "Engine"

    @classmethod
    def for_network(cls, network: Any, devices: "Devices") -> Self:
        """Return an evaluator that runs this encoder-decoder on these devices, with any weights."""
        from jaxmt.tasks.translation.engine import Engine

        return cls(network.config, Engine(network, devices))

    @classmethod
    def restore(
        cls, config: Config, run: RunFolder, checkpoint: str | int = "best"
    ) -> RestoredModel:
        """Load a translation run or ensemble at a checkpoint, with an evaluator that decodes as
        `config` says."""
        from jaxmt.tasks.translation.loading import RestoredRuns

        runs = RestoredRuns([run], checkpoint, config.plugin)
        return RestoredModel(cls(config, runs.engine), runs.weights, runs.members, runs.steps)

    def dev_scores(self, weights: Weights, dev: Split, run: RunFolder) -> dict[str, float]:
        """Return the dev perplexity, and also scores of the dev translations if train.best_metric
        or train.dev_beam_size asks for them. `run` supplies the bilingual dictionary."""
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
        """Translate and score every split, and save the translations in the run's eval/ folder.

        `name` is that of a `sweep evaluate`, or "" for the run's own result. `dictionary` overrides
        the run's bilingual dictionary.
        """
        from jaxmt.tasks.translation.evaluation import evaluate

        dictionary = run.dictionary() if dictionary is None else dictionary
        return evaluate(self.engine, weights, self.config, splits, run, name, dictionary)


class LanguageEvaluator(Evaluator):
    """The evaluator of neural and n-gram language models."""

    engine: "LanguageEngine"

    @classmethod
    def for_network(cls, network: Any, devices: "Devices") -> Self:
        """Return an evaluator that runs this neural language model, with any weights."""
        from jaxmt.tasks.language.engine import StreamEngine

        return cls(network.config, StreamEngine(network, devices))

    @classmethod
    def restore(
        cls, config: Config, run: RunFolder, checkpoint: str | int = "best"
    ) -> RestoredModel:
        """Load a neural or n-gram language model at a checkpoint, with an evaluator that scores as
        `config` says. An ensemble is refused."""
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
        """Return a neural model's approximate dev "perplexity". `run` is not used."""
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
        """Return every split's exact perplexity, and save its lines' log-probabilities in the run.

        `name` is that of a `sweep evaluate`, or "" for the run's own result. `dictionary` is
        ignored.
        """
        from jaxmt.tasks.language.evaluation import evaluate

        return evaluate(self.engine, weights, self.config, splits, run, name)


class PluginEvaluator(Evaluator):
    """The evaluator of a task that a user's `PluginTask` defines."""

    engine: "PluginEngine"

    @classmethod
    def for_network(cls, network: Any, devices: "Devices") -> Self:
        """Return an evaluator that runs this plugin task's network on these devices, with any
        weights."""
        from jaxmt.tasks.plugin.engine import PluginEngine

        return cls(network.config, PluginEngine(network, devices))

    @classmethod
    def restore(
        cls, config: Config, run: RunFolder, checkpoint: str | int = "best"
    ) -> RestoredModel:
        """Load a plugin task's model at a checkpoint, with an evaluator. `config` gives the plugin
        files and the metric. An ensemble is refused."""
        from jaxmt.tasks.plugin.network import PluginNetwork

        member, trained = _single_member(run, config, "a plugin task's model")
        step = member.checkpoints.find(checkpoint)
        network = PluginNetwork(trained, member.tokenizers())
        return _restore_network(cls, config, network, member, step)

    def dev_scores(self, weights: Weights, dev: Split, run: RunFolder) -> dict[str, float]:
        """Return the dev "perplexity" and, if that is finite, decode.metric's main "score". `run`
        is not used."""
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
        """Predict and score every split's outputs, and save them in the run's eval/ folder.

        `name` is that of a `sweep evaluate`, or "" for the run's own result. `dictionary` is
        ignored.
        """
        from jaxmt.tasks.plugin.engine import evaluate

        return evaluate(self.engine, weights, self.config, splits, run, name)


@dataclasses.dataclass(frozen=True)
class Ngrams:
    """Estimates, reads and evaluates a count-based language model, which has no neural network."""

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
        """Return an evaluator for n-gram models. It takes a `BackoffModel` in place of weights."""
        from jaxmt.tasks.language.engine import NgramEngine

        engine = NgramEngine(self.config, with_plugin(self.config, tokenizers))
        return LanguageEvaluator(self.config, engine)


def _single_member(run: RunFolder, config: Config, noun: str) -> tuple[RunFolder, Config]:
    """Return the run that holds `run`'s weights, and the config to build the model from.

    That is `run` itself, unless it reuses another run's weights. The config is the holder's, with
    `run`'s decode settings and `config`'s plugin files. A warning is logged if the plugin code has
    changed. An ensemble is refused, in a message that calls the model by `noun`.
    """
    member, *others = run.members()
    trained = merge_and_check(
        member.config(), {"plugin": config.plugin, "decode": run.config().decode}
    )
    if others:
        raise InputError(f"{member.path} is {noun}, and no ensemble can include one")
    member.warn_of_changed_code(trained)
    return member, trained


def _restore_network(
    evaluator_class: type[Evaluator], config: Config, network: Any, run: RunFolder, step: int
) -> RestoredModel:
    """Load the network's weights from a run's checkpoint onto one device, and return them with an
    evaluator of this class that scores as `config` says."""
    import jax

    from jaxmt.runtime.devices import Devices

    engine = evaluator_class.for_network(network, Devices(1)).engine
    weights = jax.device_put(run.checkpoints.restore(step, "weights", network.weight_shapes))
    return RestoredModel(evaluator_class(config, engine), weights, [run], [step])
