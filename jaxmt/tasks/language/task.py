"""Language modelling behind the task protocol."""

from collections.abc import Sequence
from typing import Any

from jaxmt.data.corpora import catalog
from jaxmt.data.splits import Location, Split
from jaxmt.models.costs import Cost
from jaxmt.models.ngrams.backoff import BackoffModel
from jaxmt.models.vocabularies import with_plugin
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks.language import checks, costs
from jaxmt.tasks.language.data import LanguageData
from jaxmt.tasks.task import Task


class LanguageTask(Task):
    noun = "a language model"
    selected_by = "model.encoder"
    commands = "sample", "score", "rerank"
    page = "token_probabilities"
    sides = ("target",)

    @property
    def is_neural(self) -> bool:  # type: ignore[override]
        return self.config.model.decoder != "counts"

    @property
    def needs_unknown_targets(self) -> bool:  # type: ignore[override]
        config = self.config
        return self.is_neural and not config.model.pretrained and config.data.units == "words"

    def conflict(self) -> str | None:
        return checks.conflict(self.config)

    def check_parent(self, parent: RunFolder) -> None:
        config, slots = self.config, checks.context(parent.config())
        if config.model.transformer.positions == "learned" and checks.context(config) != slots:
            raise InputError(
                f"{parent.path} has learned {slots} positions: set train.window={slots}"
            )

    @property
    def text_sides(self) -> tuple[int, ...]:
        return (1,)

    def find_files(self, path: str, is_scored: bool) -> Location:
        return catalog.monolingual_from_file(path, self.config.data.target_lang)

    def find_named(self, name: str) -> Location | None:
        data = self.config.data
        languages = data.source_lang, data.target_lang
        return catalog.monolingual_from_name(data.corpus, name, languages)

    def open_data(self, run: RunFolder | None = None) -> LanguageData:
        return LanguageData(self.config, run)

    def network(self, tokenizers: Tokenizers) -> Any:
        from jaxmt.tasks.language.counted import CountNetwork
        from jaxmt.tasks.language.network import LanguageNetwork

        kind = LanguageNetwork if self.is_neural else CountNetwork
        return kind(self.config, with_plugin(self.config, tokenizers))

    def engine(self, tokenizers: Tokenizers, devices: Any) -> Any:
        from jaxmt.tasks.language.counted import CountEngine
        from jaxmt.tasks.language.streaming import StreamEngine

        network = self.network(tokenizers)
        return StreamEngine(network, devices) if self.is_neural else CountEngine(network)

    def estimate(self, engine: Any, data: Any) -> tuple[Any, dict[str, Any], int]:
        model = engine.count(data)
        return model, model.arrays(), model.ngrams

    def cost(self, data: Any) -> tuple[Cost, int]:
        if not (data and self.is_neural):
            return Cost(), 0
        tokenizers = data.first_tokenizers(self.config)
        per_epoch = data.batches(data.encoded(tokenizers), self.config).steps_per_epoch
        return costs.estimate(self.config, tokenizers), per_epoch

    def dev_scores(self, engine: Any, weights: Any, dev: Split, run: RunFolder) -> dict[str, float]:
        from jaxmt.tasks.language.perplexities import dev_scores

        return dev_scores(engine, weights, dev)

    def evaluate(
        self, engine: Any, weights: Any, splits: dict[str, Split], run: RunFolder, name: str = ""
    ) -> dict[str, Any]:
        from jaxmt.tasks.language.perplexities import evaluate

        return evaluate(engine, weights, self.config, splits, run, name)

    def read_weights(self, run: RunFolder, step: int, network: Any) -> Any:
        if self.is_neural:
            return super().read_weights(run, step, network)
        stored = run.checkpoints.weights(step)
        return BackoffModel.from_arrays({name: array.read() for name, array in stored.items()})

    def open(self, runs: Sequence[RunFolder], checkpoint: str | int, dictionary: Any) -> Any:
        from jaxmt.tasks.language.language_model import LanguageModel

        if dictionary:
            raise InputError("a language model has no use for a dictionary")
        restored = self.restore(runs, checkpoint)
        return LanguageModel(restored.engine, restored.weights, restored.steps[0])
