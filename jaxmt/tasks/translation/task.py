"""Translation behind the task protocol."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.data.splits import Split
from jaxmt.metrics.applications import METRICS
from jaxmt.metrics.references import refuse_tabs
from jaxmt.metrics.translation import choose_tokenizer, scoring_notices
from jaxmt.models.costs import Cost
from jaxmt.runtime.notices import Notice
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import scoring
from jaxmt.tasks.task import Task
from jaxmt.tasks.training_data import TrainingData
from jaxmt.tasks.translation import checks, costs


class TranslationTask(Task):
    noun = "a translation run"
    commands = "translate", "sample", "score", "align", "rerank"
    page = "attention"
    links_words = translates = True

    def conflict(self) -> str | None:
        return checks.conflict(self.config)

    def network(self, tokenizers: Tokenizers) -> Any:
        from jaxmt.tasks.translation.network import TranslationNetwork

        return TranslationNetwork(self.config, tokenizers)

    def engine(self, tokenizers: Tokenizers, devices: Any) -> Any:
        from jaxmt.tasks.translation.engine import Engine

        return Engine(self.network(tokenizers), devices)

    def cost(self, data: TrainingData | None) -> tuple[Cost, int]:
        config = self.config
        size = costs.measured_size(config, data) if data else costs.guessed_size(config.data)
        per_epoch = math.ceil(size.pairs / costs.mean_rows(config.train, size))
        return costs.estimate(config, size), per_epoch

    def dev_scores(self, engine: Any, weights: Any, dev: Split, run: RunFolder) -> dict[str, float]:
        from jaxmt.tasks.translation.evaluation import dev_scores

        return dev_scores(engine, weights, dev, run.dictionary())

    def evaluate(
        self, engine: Any, weights: Any, splits: dict[str, Split], run: RunFolder, name: str = ""
    ) -> dict[str, Any]:
        from jaxmt.tasks.dictionary import dictionary_for
        from jaxmt.tasks.translation.evaluation import evaluate

        dictionary = dictionary_for(run, self.config) if name else run.dictionary()
        return evaluate(engine, weights, self.config, splits, run, name, dictionary)

    def scoring_notices(self, splits: Mapping[str, Split]) -> list[Notice]:
        config = self.config
        asked = config.decode.bleu_tokenize, config.data.target_lang
        scored = splits.values() if config.decode.metric not in METRICS else ()
        choose_tokenizer(*asked, [])  # refuses one that is not installed
        remedy = (
            "put the second ones in a file of the same name with .2 added, and so on; if the tabs "
            "are part of the text, replace them with spaces"
        )
        for split in scored if self.translates else ():
            for origin, lines in (split.untouched or split).texts()[1:]:
                refuse_tabs(lines, origin, remedy)
        return [notice for x in scored for notice in scoring_notices(*asked, x.targets)]

    def own_scores(self, run: RunFolder, split: Split, texts: list[str]) -> dict[str, Any]:
        """By a decode.metric other than BLEU."""
        return {"scores": scoring.scores(self.config, texts, split.targets)}

    @property
    def chooses_alignment(self) -> bool:
        """Whether dev data decides which step's attention aligns a word."""
        config = self.config
        attends = config.model.attention.window != "none"
        return attends and self.links_words and config.decode.alignment == "auto"

    def default_alignment(self) -> str | None:
        """Without dev data to choose on, Luong et al.'s rule: where attention follows a recurrent
        step and scores by content, the step that reads a word aligns it. Elsewhere the one that
        emits it."""
        attention, given = self.config.model.attention, self.config.decode.alignment
        if attention.window == "none" or given != "auto":
            return None if attention.window == "none" else given
        follows = self.config.model.decoder == "recurrent" and attention.order == "after"
        reads = self.chooses_alignment and follows and attention.score != "location"
        return "read" if reads else "emit"

    def alignment_is_a_guess(self, run: RunFolder) -> bool:
        has_chosen = run.chosen_alignments()["alignment"] and "dev" in run.manifest()["data"]
        return self.chooses_alignment and not has_chosen

    def restore(self, runs: Sequence[RunFolder], checkpoint: str | int) -> Any:
        from jaxmt.tasks.translation.loading import Loaded

        return Loaded(runs, checkpoint, self.config.plugin)

    def open(self, runs: Sequence[RunFolder], checkpoint: str | int, dictionary: Any) -> Any:
        from jaxmt.tasks.translation.translator import Translator

        return Translator(runs, checkpoint, self.config.plugin, dictionary)

    def ctranslate2(self, run: RunFolder) -> Any:
        from jaxmt.exports.ctranslate.folder import Writer

        return Writer(self, run)

    def transformers(self, run: RunFolder) -> Any:
        from jaxmt.exports.to_transformers import Writer

        return Writer(run) if self.config.model.pretrained else super().transformers(run)
