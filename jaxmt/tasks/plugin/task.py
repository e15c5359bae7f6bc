"""A user's task behind the task protocol. Reports and status need none of the user's code."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxmt.config import plugins
from jaxmt.config.settings import changed, matching
from jaxmt.data import formats
from jaxmt.data.splits import Location, Split
from jaxmt.metrics.preparation import prepare
from jaxmt.metrics.translation import LABELS
from jaxmt.models.costs import Cost, parameter_counts
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import scoring
from jaxmt.tasks.plugin.base import PluginTask
from jaxmt.tasks.task import Task
from jaxmt.text import compression
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers.words import UNK

# These would change the ids that the user's model is given, or would silently do nothing.
_REFUSED = matching(
    "data.source data.target data.tokenize data.annotation model.output model.speller "
    "model.tie_embeddings model.pretrained decode.dictionary decode.learn_dictionary "
    "data.units model.*_dropout model.weight_noise model.variational train.label_smoothing "
    "decode.scores data.source_prefix"
)

log = logging.getLogger(__name__)


class PluggedTask(Task):
    noun = "a plugin task's model"
    commands = ("predict",)

    def conflict(self) -> str | None:
        config = self.config
        refused = changed(config, _REFUSED)
        if config.model.encoder in ("none", "pyramidal", "grid", "memory", "comparing"):
            refused.append("model.encoder")
        if config.model.embedder == "sentences":
            refused.append("model.embedder")
        if config.data.corpus in ("ptb", "agreement") and not config.data.train:
            refused.append("data.corpus")
        if refused:
            return f"task={config.task} does not go with {refused[0]}={config[refused[0]]}"
        if config.decode.metric == "bleu" or config.train.best_metric in LABELS:
            return f"task={config.task} has no BLEU: set decode.metric, and pick by its score"
        return None

    def find_files(self, path: str, is_scored: bool) -> Location:
        if type(own := plugins.make(self.config, "task")).read is PluginTask.read:
            return super().find_files(path, is_scored)
        found = compression.find(path) or Path(path)
        text, number = Text(str(found), found), 0  # the plugin reads any markup itself
        text.check_is_stored()

        def lines() -> Iterator[str]:
            nonlocal number
            for line in text:
                number += 1
                yield line

        try:
            pairs = [(source, target) for source, target in own.read(lines())]
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{text.origin}, line {number}: {error}") from None
        if not all(isinstance(line, str) and "\n" not in line for pair in pairs for line in pair):
            raise InputError(f"{self.config.task}'s read must give pairs of lines, as strings")
        return formats.as_location(Path(text.origin).name, False, text.origin, pairs)

    def data_key(self) -> tuple:
        return *super().data_key(), self.config.task, str(self.config.options)

    def network(self, tokenizers: Tokenizers) -> Any:
        from jaxmt.tasks.plugin.network import PluginNetwork

        return PluginNetwork(self.config, tokenizers)

    def engine(self, tokenizers: Tokenizers, devices: Any) -> Any:
        from jaxmt.tasks.plugin.engine import PluginEngine

        return PluginEngine(self.network(tokenizers), devices)

    def cost(self, data: Any) -> tuple[Cost, int]:
        if not data:
            return Cost(), 0
        tokenizers = data.first_tokenizers(self.config)
        parameters, trained = parameter_counts(self.network(tokenizers))
        per_epoch = data.batches(data.encoded(tokenizers), self.config).steps_per_epoch
        return Cost(parameters, trained_parameters=trained), per_epoch

    def dev_scores(self, engine: Any, weights: Any, dev: Split, run: RunFolder) -> dict[str, float]:
        scores = {"perplexity": engine.perplexity(weights, dev)[0]}
        if math.isfinite(scores["perplexity"]):
            own = scoring.scores(self.config, engine.predict(weights, dev.sources), dev.targets)
            scores["score"] = next(iter(own.values()))
        return scores

    def evaluate(
        self, engine: Any, weights: Any, splits: dict[str, Split], run: RunFolder, name: str = ""
    ) -> dict[str, Any]:
        result: dict[str, Any] = {"dev": {}, "test": {}}
        for key, split in splits.items():
            texts = engine.predict(weights, split.sources)
            run.write_hypotheses(key, texts, name)
            target = engine.network.tokenizers[1]
            if unknown := sum(target.encode(line).count(UNK) for line in split.targets):
                log.warning("The %s targets have %d tokens that are scored as <unk>", key, unknown)
            perplexity, tokens = engine.perplexity(weights, split)
            result[key] = {"data": split.identity().describe(), "tokens": tokens}
            result[key] |= dict.fromkeys(("perplexity", "word_perplexity"), perplexity)
            result[key]["scores"] = scoring.scores(self.config, texts, split.targets)
            result[key]["normalization"] = prepare(texts, [split.targets]).normalization
        decode = {"metric": self.config.decode.metric}
        return result | {"decode": decode} | scoring.direction(self.config)

    def open(self, runs: Sequence[RunFolder], checkpoint: str | int, dictionary: Any) -> Any:
        from jaxmt.tasks.plugin.engine import PluginModel

        if dictionary:
            raise InputError(f"{self.noun} has no use for a dictionary")
        return PluginModel(self.restore(runs, checkpoint))
