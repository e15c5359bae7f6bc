"""Scoring a split's translations as the `sacrebleu` command would score `translate`'s output.

The exceptions have no signature: a Moses run with decode.bleu_tokenize=none, and targets that are
put in a normal form. Their scores compare tokenised text.
"""

from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxmt.config.settings import listed
from jaxmt.data.splits import Split
from jaxmt.metrics import translation
from jaxmt.metrics.sentences import bleu_counts
from jaxmt.tasks.task import task_of
from jaxmt.text import moses


class Scorer:
    """Its methods take lines as the model writes them. With `tokenised`, they are scored so."""

    def __init__(self, config: ConfigDict, split: Split, tokenised: bool = False) -> None:
        asked, self._language = config.decode.bleu_tokenize, config.data.target_lang
        by_moses = task_of(config).needs_moses(1)
        self._detokenizes = by_moses and asked != "none" and not tokenised
        self._is_standard = self._detokenizes or not by_moses and config.data.target == "text"
        self._references = (self._detokenizes and split.untouched or split).references
        self._tokenize = translation.choose_tokenizer(asked, self._language, self._references[0])
        asked_for = [*listed(config.decode.scores), config.train.best_metric]
        self._further = [name for name in asked_for if name in translation.LABELS]

    def lines(self, texts: Sequence[str]) -> list[str]:
        """What is compared with the references."""
        return [moses.detokenize(x, self._language) if self._detokenizes else x for x in texts]

    def score(self, name: str, texts: Sequence[str]) -> float:
        lines = self.lines(texts)
        return translation.corpus_score(name, lines, self._references, self._tokenize)[0]

    def scores(self, texts: Sequence[str]) -> dict[str, Any]:
        """For result.json."""
        lines = self.lines(texts)
        found = translation.translation_scores(
            lines, self._references, self._tokenize, self._further
        )
        if not self._is_standard:
            found |= {key: translation.TOKENISED for key in found if key.endswith("signature")}
        return found | {"bleu_tokenize": self._tokenize}

    def bleu_counts(self, texts: Sequence[str]) -> list[list[int]]:
        return bleu_counts(self.lines(texts), self._references, self._tokenize)
