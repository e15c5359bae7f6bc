"""Scoring a split's translations as the `sacrebleu` command would score `translate`'s output.

The exceptions have no signature: a Moses run with decode.bleu_tokenize=none, and targets that are
put in a normal form. Their scores compare tokenised text.
"""

from collections.abc import Sequence
from typing import Any

from jaxmt.config.schema import Config
from jaxmt.config.settings import listed
from jaxmt.data.splits import Split
from jaxmt.metrics import translation
from jaxmt.metrics.preparation import prepare
from jaxmt.metrics.sentences import bleu_counts
from jaxmt.tasks.task import task_of
from jaxmt.text import moses, paragraphs

# For each line, the translations of its sentences, as the model writes them.
Outputs = Sequence[Sequence[str]]


class Scorer:
    """Compares a model's outputs with one split's references, by sacreBLEU's metrics."""

    def __init__(self, config: Config, split: Split) -> None:
        asked, self._language = config.decode.bleu_tokenize, config.data.target_lang
        by_moses = task_of(config).needs_moses(1)
        self._detokenizes = by_moses and asked != "none"
        self._is_standard = self._detokenizes or not by_moses and config.data.target == "text"
        self._references = (self._detokenizes and split.untouched or split).references
        targets = prepare([], self._references).targets
        self._tokenize = translation.choose_tokenizer(asked, self._language, targets)
        asked_for = [*listed(config.decode.scores), config.train.best_metric]
        self._further = [name for name in asked_for if name in translation.LABELS]

    def lines(self, outputs: Outputs) -> list[str]:
        """Return the lines that are compared with the references."""
        if self._detokenizes:
            outputs = [[moses.detokenize(x, self._language) for x in own] for own in outputs]
        return list(map(paragraphs.joined, outputs))

    def score(self, name: str, outputs: Outputs) -> float:
        lines = self.lines(outputs)
        return translation.corpus_score(name, lines, self._references, self._tokenize)[0]

    def scores(self, outputs: Outputs) -> dict[str, Any]:
        """Return the scores and their signatures, by their keys in result.json."""
        lines = self.lines(outputs)
        found = translation.translation_scores(
            lines, self._references, self._tokenize, self._further
        )
        if not self._is_standard:
            found |= {key: translation.TOKENISED for key in found if key.endswith("signature")}
        return found

    def bleu_counts(self, outputs: Outputs) -> list[list[int]]:
        return bleu_counts(self.lines(outputs), self._references, self._tokenize)
