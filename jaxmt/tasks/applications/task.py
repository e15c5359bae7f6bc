"""The applications behind the task protocol. They are translation, with other data and scores."""

from collections.abc import Iterable, Sequence
from typing import Any

from jaxmt.data.corpora.applications import CORPORA
from jaxmt.data.splits import Location, Split
from jaxmt.metrics.applications import METRICS
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import scoring
from jaxmt.tasks.applications import baselines, checks, data
from jaxmt.tasks.training_data import TrainingData
from jaxmt.tasks.translation.task import TranslationTask
from jaxmt.text import brackets, latex


class ApplicationTask(TranslationTask):
    @property
    def links_words(self) -> bool:  # type: ignore[override]
        model = self.config.model
        has_words = not self.reads_files and model.embedder != "sentences"
        return has_words and model.output != "class" and self.config.data.target != "tree"

    @property
    def chooses_alignment(self) -> bool:
        return super().chooses_alignment and self.config.model.output != "pointer"

    @property
    def translates(self) -> bool:  # type: ignore[override]
        return self.links_words and self.config.decode.metric not in METRICS

    @property
    def text_sides(self) -> tuple[int, ...]:
        is_prose = self.config.data.target == "text" and self.config.model.output != "class"
        return tuple(side for side in (0, 1) if (is_prose if side else not self.reads_files))

    def conflict(self) -> str | None:
        return checks.conflict(self.config) or super().conflict()

    def check_sources(self, lines: Sequence[str], name: str) -> None:
        data.check_sources(self.config, lines, name)

    def find_split(self, name: str) -> Location | None:
        own = self.config.data
        corpus = None if own.train or own.test else CORPORA.get(own.corpus)
        if name == "longer" and corpus and corpus.has_longer:
            return corpus.locate(own.corpus, name)
        return super().find_split(name)

    def needs_moses(self, side: int) -> bool:
        return super().needs_moses(side) and min(side, 1) in self.text_sides

    def normalized(self, targets: Iterable[str], name: str) -> Iterable[str]:
        if self.config.data.target == "tree":
            return [tree.line() for tree in brackets.read_each(targets, name)]
        return list(map(latex.tokenize, targets)) if self.config.data.target == "latex" else targets

    def open_data(self, run: RunFolder | None = None) -> TrainingData:
        return (data.ArrayData if self.reads_files else data.ApplicationData)(self.config, run)

    def data_key(self) -> tuple:
        model = self.config.model
        return *super().data_key(), model.output, model.embedder, model.encoder == "comparing"

    def network(self, tokenizers: Tokenizers) -> Any:
        from jaxmt.tasks.applications.network import ApplicationNetwork

        return ApplicationNetwork(self.config, tokenizers)

    def own_scores(self, run: RunFolder, split: Split, texts: list[str]) -> dict[str, Any]:
        result = super().own_scores(run, split, texts)
        if rule := baselines.rule(self.config, run, split):
            scores = scoring.scores(self.config, rule[1], split.targets)
            result["rule"] = {"name": rule[0], "scores": scores}
        return result
