"""What the rest of jaxmt may ask of a task, and how a config's task is found.

A task is imported without JAX, so that refusals and reports are quick. Its methods import the
model when they need it.
"""

import functools
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxmt.config.merging import Settings, flatten
from jaxmt.config.schema import AUTO, Config, TaskKind
from jaxmt.config.settings import split_paths, trains
from jaxmt.data import formats, tables
from jaxmt.data.corpora import catalog
from jaxmt.data.overlap import LineHashes
from jaxmt.data.splits import Location, Split
from jaxmt.models.costs import Cost
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.text import compression

if TYPE_CHECKING:
    from jaxmt.models.network import Network
    from jaxmt.runtime.devices import Devices
    from jaxmt.tasks.training_data import TrainingData

TASKS = {
    TaskKind.PLUGIN: "plugin.task:PluggedTask",
    TaskKind.LANGUAGE_MODEL: "language.task:LanguageTask",
    TaskKind.APPLICATION: "applications.task:ApplicationTask",
    TaskKind.TRANSLATION: "translation.task:TranslationTask",
}


class Task:
    """One config's task. The defaults suit a neural model that is trained on pairs of lines."""

    noun: str  # for messages
    selected_by = "task"  # the setting that a refusal names
    commands: tuple[str, ...]  # those of `jaxmt` that can use its runs
    page = "curves"  # or what its run page adds: "attention" or "token_probabilities"
    sides: tuple[str, ...] = ("source", "target")
    is_neural = True
    links_words = False  # whether attention goes from a target's words to a source's
    translates = False  # whether a target says what its source does, at a like length
    needs_unknown_targets = False  # whether it must see unknown words in training

    def __init__(self, config: Config) -> None:
        self.config = config

    # Checks

    def conflict(self) -> str | None:
        """Why these settings do not go together."""
        raise NotImplementedError

    def check_parent(self, parent: RunFolder) -> None:
        """Refuses a run to fine-tune that does not fit, though its model settings do."""

    def check_sources(self, lines: Sequence[str], name: str) -> None:
        """Refuses a source of the wrong form."""

    # Data

    @property
    def reads_files(self) -> bool:
        """Whether a source line is the path of a recording or an image."""
        return self.config.data.source != "text"

    @property
    def text_sides(self) -> tuple[int, ...]:
        """Of the source (0) and the target (1), those that are running text."""
        return 0, 1

    @property
    def needs_unknown_words(self) -> tuple[bool, bool]:
        """Whether the model must meet unknown source words, and target words, in training."""
        model, annotation = self.config.model, self.config.data.annotation
        return (
            model.embedder == "hybrid" or annotation == "copyable",
            model.speller != "none" or annotation != "none" or self.needs_unknown_targets,
        )

    @property
    def writes_text(self) -> bool:
        """Whether it searches for an output to each source."""
        return "translate" in self.commands

    @property
    def learns(self) -> bool:
        """False for a trained model that is only scored."""
        return self.takes_updates or not self.is_neural

    @property
    def lacks_training_data(self) -> bool:
        """A trained model that is only scored needs none. The test set then stands in for it."""
        data = self.config.data
        return bool(not self.learns and data.corpus == "none" and data.test and not data.train)

    def find_split(self, name: str) -> Location | None:
        """As given, before any tokenising. With data.train, the named corpus supplies nothing."""
        data = self.config.data
        if path := split_paths(data).get(name):
            return self.find_files(path, is_scored=name != "train")
        if self.lacks_training_data:
            return self.find_files(data.test, is_scored=False) if name == "train" else None
        return None if data.train or name == "longer" else self.find_named(name)

    def find_named(self, name: str) -> Location | None:
        data = self.config.data
        return catalog.from_name(data.corpus, name, (data.source_lang, data.target_lang))

    def find_files(self, path: str, is_scored: bool) -> Location:
        data = self.config.data
        languages = data.source_lang, data.target_lang
        if data.format == "parallel" and not catalog.is_table(path, languages):
            return catalog.from_files(path, languages)
        quoted = None if data.quoted == AUTO else data.quoted
        if self.reads_files or data.format not in ("parallel", *tables.FORMATS):
            return formats.from_file(path, data.format, self.reads_files, quoted)
        keys = "format", "columns", "delimiter", "skip_rows", "skip_incomplete"
        own = {key: data[key] for key in keys}
        form = tables.Form(**own, quoted=quoted, languages=languages, is_scored=is_scored)
        return tables.from_table(compression.find(path) or Path(path), form)

    def matches_targets(self, corpus: Location) -> bool:
        """Return True if a training pair leaks a test pair by its target alone. That holds for
        translations, but not for labels or for other tasks, where many sources share a target."""
        return self.translates and not LineHashes.of_corpus(corpus).targets_are_labels()

    def needs_moses(self, side: int) -> bool:
        return self.config.data.tokenize == "moses"

    def normalized(self, targets: Iterable[str], name: str) -> Iterable[str]:
        """In the form that the model writes."""
        return targets

    def open_data(self, run: RunFolder | None = None) -> "TrainingData":
        """Read and check the data. Given a `run` that has begun, its parent may be gone."""
        from jaxmt.tasks.training_data import TrainingData

        return TrainingData(self.config, run)

    def data_key(self) -> tuple:
        """Equal for two configs that can share what `open_data` gives."""
        config = self.config
        model = bool(config.model.pretrained), config.train.init_from, self.learns, self.translates
        return type(self), str(flatten(config.data)), config.train.evaluate, model

    # The model

    @property
    def takes_updates(self) -> bool:
        return self.is_neural and trains(self.config)

    def network(self, tokenizers: Tokenizers) -> "Network":
        """The model and its loss."""
        raise NotImplementedError

    def engine(self, tokenizers: Tokenizers, devices: "Devices") -> Any:
        """The compiled programs that score weights. It has the `network` and the `devices`."""
        raise NotImplementedError

    def estimate(self, engine: Any, data: "TrainingData") -> tuple[Any, dict[str, Any], int]:
        """For a model that is not neural: its weights, those as arrays, and their number."""
        raise NotImplementedError

    def cost(self, data: "TrainingData | None") -> tuple[Cost, int]:
        """Of an update, and the updates in an epoch. `data` is None for an unfetched corpus."""
        raise NotImplementedError

    # Evaluation

    def dev_scores(self, engine: Any, weights: Any, dev: Split, run: RunFolder) -> dict[str, float]:
        """The quick scores that pick checkpoints: "perplexity", and train.best_metric."""
        raise NotImplementedError

    def evaluate(
        self, engine: Any, weights: Any, splits: dict[str, Split], run: RunFolder, name: str = ""
    ) -> dict[str, Any]:
        """The scores for result.json. It saves the outputs in the run, under that `name`."""
        raise NotImplementedError

    def scoring_notices(self, splits: Mapping[str, Split]) -> list[Notice]:
        """What a reader must know about how these splits are scored."""
        return []

    def alignment_is_a_guess(self, run: RunFolder) -> bool:
        """Whether the run has yet to choose which step's attention aligns a word."""
        return False

    # Loading

    def restore(self, runs: Sequence[RunFolder], checkpoint: str | int) -> Any:
        """The runs' `engine` and `weights`, with their `members` and each one's step in `steps`."""
        from jaxmt.tasks.opened import Restored

        return Restored(runs, checkpoint, self.config.plugin)

    def read_weights(self, run: RunFolder, step: int, network: Any) -> Any:
        import jax

        return jax.device_put(run.checkpoints.restore(step, "weights", network.weight_shapes))

    def open(self, runs: Sequence[RunFolder], checkpoint: str | int, dictionary: Any) -> Any:
        """What `jaxmt.load` returns."""
        raise NotImplementedError

    # Exporting

    def ctranslate2(self, run: RunFolder) -> Callable[[Path, Any, Sequence[int]], None]:
        """What writes a folder for CTranslate2, given its path, the weights and their steps."""
        raise self.refusal_of_ctranslate2(self.selected_by)

    def transformers(self, run: RunFolder) -> Callable[[Path, Any, Sequence[int]], None]:
        """The same, for the library transformers."""
        raise InputError(
            "only a translation run that began from model.pretrained can be exported to "
            "transformers; the default format takes any model"
        )

    def refusal_of_ctranslate2(self, key: str) -> InputError:
        return InputError(
            f"cannot export {key}={self.config[key]} to CTranslate2, which takes only a "
            "translation Transformer of standard parts; the default format takes any model"
        )


@functools.cache
def _task_class(kind: TaskKind) -> type[Task]:
    return pkgutil.resolve_name(f"jaxmt.tasks.{TASKS[kind]}")


def task_type(settings: Settings) -> type[Task]:
    """`settings` is a config, or every setting by its dotted key."""
    return _task_class(TaskKind.of(settings))


def check_one_table(rows: Sequence[Settings]) -> None:
    """Refuses rows that cannot share a report."""
    if len(nouns := sorted({task_type(settings).noun for settings in rows})) > 1:
        raise InputError(f"one table cannot hold both {nouns[0]} and {nouns[1]}")
    if len({settings["decode.metric"] for settings in rows}) > 1:
        raise InputError("one table has one decode.metric")


def task_of(config: Config) -> Task:
    return _task_class(config.task_kind)(config)


def network_of(config: Config, tokenizers: Tokenizers) -> Any:
    return task_of(config).network(tokenizers)
