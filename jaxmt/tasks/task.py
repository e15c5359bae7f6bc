"""A config's task: its training data, its model and its evaluator.

`task_of` is the one place that puts these parts together for each kind of task. This module imports
no JAX, so that refusals and reports are quick. The model's code is imported when it is built.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from jaxmt.config.merging import Settings, merge
from jaxmt.config.schema import Config, TaskKind
from jaxmt.config.settings import teacher_of
from jaxmt.data.overlap import SentenceSet
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder, Tokenizers, TrainedOn
from jaxmt.tasks import costs, evaluators, traits
from jaxmt.tasks.application_data import ApplicationData, FileSourceData
from jaxmt.tasks.costs import Cost
from jaxmt.tasks.splits import NOTHING_SEEN, needs_download
from jaxmt.tasks.training_data import LanguageData, TrainingData

if TYPE_CHECKING:
    from jaxmt.models.network import Network

# What messages call a trained model of each kind. Kinds with the same noun can share a table.
_NOUNS = {
    TaskKind.TRANSLATION: "a translation run",
    TaskKind.APPLICATION: "a translation run",
    TaskKind.LANGUAGE_MODEL: "a language model",
    TaskKind.PLUGIN: "a plugin task's model",
}
_UNKNOWN_SENTENCES = SentenceSet(is_complete=False)


@dataclasses.dataclass(frozen=True)
class TaskData:
    """The part of a task that reads its data."""

    config: Config
    data_class: type[TrainingData]

    def open(self, run: RunFolder | None = None) -> TrainingData:
        """Read and check the training, dev and test data.

        When fine-tuning, give the `run` if it exists. Its record of what its parent was trained on
        is then used, so the parent's folder is no longer needed.
        """
        seen = seen_by_ancestors(self.config, run), seen_by_teacher(self.config)
        return self.data_class(self.config, *seen)

    def key(self) -> Hashable:
        """Return a value that is equal for two tasks if they can share one `TrainingData`
        object."""
        return self.data_class.sharing_key(self.config)


@dataclasses.dataclass(frozen=True)
class TaskModel:
    """The part of a task that builds its neural network, and estimates the cost of training it."""

    config: Config
    build: Callable[[Config, Tokenizers], "Network"]
    estimate_cost: costs.CostEstimator

    def network(self, tokenizers: Tokenizers) -> "Network":
        """Return the model and its loss, as pure functions of the weights."""
        return self.build(self.config, tokenizers)

    def cost(self, data: TrainingData | None) -> tuple[Cost, int]:
        """Return the cost of one update, and the number of updates in an epoch or 0 if that is
        unknown. `data` is None for a corpus that has not been downloaded."""
        return self.estimate_cost(self.config, data, self.network)


@dataclasses.dataclass(frozen=True)
class Task:
    """All that training and scoring need to know about the problem that a config describes.

    For simple questions, such as whether the model has a source, see `traits.py`.
    """

    config: Config
    commands: tuple[str, ...]  # the commands of `jaxmt` that can use a trained model
    data: TaskData
    model: TaskModel
    evaluator: type[evaluators.Evaluator]
    ngrams: evaluators.Ngrams | None = None  # takes the place of `model`, for an n-gram model

    @property
    def noun(self) -> str:
        """What a message calls a trained model of this task, such as "a language model"."""
        return _NOUNS[self.config.task_kind]


def task_of(config: Config) -> Task:
    """Return the task that a config describes."""
    match config.task_kind:
        case TaskKind.LANGUAGE_MODEL:
            return Task(
                config,
                commands=("sample", "score", "rerank"),
                data=TaskData(config, LanguageData),
                model=TaskModel(config, _language_network, costs.language_model_cost),
                evaluator=evaluators.LanguageEvaluator,
                ngrams=evaluators.Ngrams(config) if traits.is_ngram_model(config) else None,
            )
        case TaskKind.PLUGIN:
            return Task(
                config,
                commands=("predict",),
                data=TaskData(config, TrainingData),
                model=TaskModel(config, _plugin_network, costs.plugin_cost),
                evaluator=evaluators.PluginEvaluator,
            )
        case TaskKind.TRANSLATION:
            data_class = TrainingData
        case TaskKind.APPLICATION:
            data_class = FileSourceData if traits.sources_are_files(config) else ApplicationData
    return Task(
        config,
        commands=("translate", "sample", "score", "align", "rerank"),
        data=TaskData(config, data_class),
        model=TaskModel(config, _translation_network, costs.encoder_decoder_cost),
        evaluator=evaluators.TranslationEvaluator,
    )


def _translation_network(config: Config, tokenizers: Tokenizers) -> "Network":
    """Return the encoder-decoder network. Its module needs JAX, so it is imported only here."""
    from jaxmt.tasks.translation.network import TranslationNetwork

    return TranslationNetwork(config, tokenizers)


def _language_network(config: Config, tokenizers: Tokenizers) -> "Network":
    """Return the language model's network. Its module needs JAX, so it is imported only here."""
    from jaxmt.tasks.language.network import LanguageNetwork

    return LanguageNetwork(config, tokenizers)


def _plugin_network(config: Config, tokenizers: Tokenizers) -> "Network":
    """Return the plugin task's network. Its module needs JAX, so it is imported only here."""
    from jaxmt.tasks.plugin.network import PluginNetwork

    return PluginNetwork(config, tokenizers)


def open_data(config: Config, run: RunFolder | None = None) -> TrainingData:
    """Read and check a config's training, dev and test data.

    When fine-tuning, give the `run` if it exists. Its record of what its parent was trained on is
    then used, so the parent's folder is no longer needed.
    """
    return task_of(config).data.open(run)


def network_of(config: Config, tokenizers: Tokenizers) -> "Network":
    """Return a config's neural network and its loss."""
    return task_of(config).model.network(tokenizers)


def check_one_table(rows: Sequence[Settings]) -> None:
    """Refuse rows that cannot share a report, because their tasks or their metrics differ."""
    nouns = sorted({_NOUNS[TaskKind.of(settings)] for settings in rows})
    if len(nouns) > 1:
        raise InputError(
            f"one table cannot hold both {nouns[0]} and {nouns[1]}; give each a sweep of its own"
        )
    if len({settings["decode.metric"] for settings in rows}) > 1:
        raise InputError(
            "one table has one decode.metric, and these rows differ in it; set it for all of them"
        )


# What earlier runs were trained on


def seen_by(run: RunFolder) -> SentenceSet:
    """Return the hashes of every sentence that a run's weights were trained on, in the run itself
    or in the runs that it was fine-tuned from."""
    seen = SentenceSet()
    for member in run.members():
        trained_on = member.trained_on() or _trained_on_from_files(member)
        seen |= trained_on.own | trained_on.ancestors
    return seen


def seen_by_ancestors(config: Config, run: RunFolder | None = None) -> SentenceSet:
    """Return the hashes of every sentence that the parent run (train.init_from) and its own
    ancestors were trained on.

    They come from `run`'s copy if it has a checkpoint or a result, and otherwise from the parent's
    folder. If that is gone, the set is empty and marked incomplete.
    """
    if not config.train.init_from:
        return NOTHING_SEEN
    if run and run.has_begun() and (trained_on := run.trained_on()):
        return trained_on.ancestors
    parent = RunFolder(config.train.init_from)
    return seen_by(parent) if parent.exists() else _UNKNOWN_SENTENCES


def seen_by_teacher(config: Config) -> SentenceSet:
    """Return the hashes of every sentence that train.teacher was trained on, which its student may
    learn from it. A teacher that is not there is refused elsewhere."""
    path = teacher_of(config)
    return seen_by(RunFolder(path)) if path and RunFolder(path).exists() else NOTHING_SEEN


def _trained_on_from_files(run: RunFolder) -> TrainedOn:
    """Return what a run was trained on by reading its training files again, for a run that holds
    no record of it. The result is marked incomplete if those files are gone or have changed."""
    config = run.config()
    # An export names its parent without saying where that is.
    has_lost_parent = run.export and config.train.init_from
    ancestors = _UNKNOWN_SENTENCES if has_lost_parent else seen_by_ancestors(config)
    training_only = merge(config, {"train.init_from": "", "train.evaluate": False})
    with contextlib.suppress(InputError):
        if not needs_download(training_only):
            data = open_data(training_only)
            if data.identity.has_checksums(run.read_manifest().data["train"].sha256):
                return TrainedOn(data.trained_on.own, ancestors)
    return TrainedOn(_UNKNOWN_SENTENCES, ancestors)
