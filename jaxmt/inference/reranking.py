"""Reranking another system's n-best lists by a weighted sum of each candidate's features.

The features are the system's total score ("total"), the number of words ("words"), each jaxmt
run's log-probability ("run 1", "run 2", ...) and the system's own features ("system NAME").
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from jaxmt.metrics.preparation import read_with_references
from jaxmt.metrics.reranking import bleu_under, tune_weights
from jaxmt.metrics.sentence_bleu import bleu_counts
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.text import inputs, nbest
from jaxmt.text.lines import MAX_WORDS, Text, check_lengths

MAX_FEATURES = 200

Weights = dict[str, float]  # by the name of the feature
# Given sources and targets, a scorer returns each target's log-probability under one run.
Scorer = Callable[[list[str], list[str]], list[float]]


@dataclasses.dataclass(frozen=True)
class CandidateLists:
    """Source lines, each with another system's candidate translations, and any references.

    A blank source for which the system gave no candidate has a single empty one.
    """

    sources: list[str]
    candidates: list[list[nbest.Candidate]]
    references: list[list[str]]

    @classmethod
    def read(
        cls,
        source: Path,
        candidates: Path,
        references: Sequence[Path] = (),
        num_refs: int | None = None,
    ) -> "CandidateLists":
        """Read the source lines, an n-best file in Moses's format, and any files of references.

        `num_refs` is the number of references that tabs separate in each line of such a file.
        """
        sources, reference_texts = read_with_references(
            inputs.sources(source), references, num_refs
        )
        check_lengths(sources, str(source))
        lists = nbest.parse(Text.file(candidates), str(candidates), len(sources))
        if not any(lists):
            raise InputError(f"{candidates} has no candidates")
        for number, (line, line_candidates) in enumerate(zip(sources, lists, strict=True)):
            if line.strip() and not line_candidates:
                raise InputError(
                    f"{candidates} has no candidate numbered {number}, for line {number + 1} of "
                    f"{source}; the numbers count from 0"
                )
            if any(len(candidate.text.split()) > MAX_WORDS for candidate in line_candidates):
                raise InputError(
                    f"{candidates}: a candidate numbered {number} has over {MAX_WORDS} words; "
                    "remove it from the list"
                )
        lists = [line_candidates or [nbest.Candidate("", {}, 0.0)] for line_candidates in lists]
        return cls(sources, lists, reference_texts)

    def names(self, models: int) -> list[str]:
        """Return the names of all reranking features: "total", "words", "run 1" and so on for each
        of the `models` runs that score the candidates, and "system NAME" for those in the n-best
        file."""
        system = dict.fromkeys(name for candidate in self._flat() for name in candidate.features)
        return ["total", "words", *_run_features(models), *(f"system {name}" for name in system)]

    def scored_text(self) -> tuple[list[str], list[list[str]]]:
        """Return the texts of all candidates in one list, and each set of references with its lines
        repeated to match that list, as BLEU needs them."""
        texts = [candidate.text for candidate in self._flat()]
        return texts, [self._for_each_candidate(lines) for lines in self.references]

    def by_sentence(self, table: np.ndarray) -> list[np.ndarray]:
        """Split a table that has a row for each candidate into one table for each sentence."""
        return np.split(table, np.cumsum(list(map(len, self.candidates)))[:-1])

    def features(self, scorers: Sequence[Scorer], names: Sequence[str]) -> list[np.ndarray]:
        """Return a [candidate, feature] array for each sentence, with the features in `names`.

        Each of the `scorers` is run on all candidates, to give one jaxmt run's log-probabilities. A
        feature of the n-best file is 0 for a candidate that lacks it.
        """
        candidates, sources = self._flat(), self._for_each_candidate(self.sources)
        texts = [candidate.text for candidate in candidates]
        runs = zip(_run_features(len(scorers)), scorers, strict=True)
        columns = {name: score(sources, texts) for name, score in runs}
        columns["total"] = [candidate.total for candidate in candidates]
        columns["words"] = [len(text.split()) for text in texts]
        for name in set(names) - set(columns):
            key = name.removeprefix("system ")
            columns[name] = [candidate.features.get(key, 0.0) for candidate in candidates]
        table = np.array([columns[name] for name in names], float).T
        if not np.isfinite(table).all():
            raise InputError(
                "a model gives a candidate no probability: it has diverged, or is not smoothed. "
                "Rerank without that model"
            )
        return self.by_sentence(table)

    def _flat(self) -> list[nbest.Candidate]:
        """Return every sentence's candidates in one list."""
        return list(itertools.chain.from_iterable(self.candidates))

    def _for_each_candidate(self, lines: Sequence[str]) -> list[str]:
        """Given one line for each sentence, repeat each line once for each of that sentence's
        candidates."""
        pairs = zip(lines, self.candidates, strict=True)
        return [line for line, line_candidates in pairs for _ in line_candidates]


def _run_features(models: int) -> list[str]:
    """Return "run 1" to "run N": the names of the reranking features that hold the
    log-probabilities under each of `models` runs."""
    return [f"run {number}" for number in range(1, models + 1)]


def even_weights(models: int) -> Weights:
    """Return the untuned reranking weights: half for the n-best file's total score, and half for
    the mean log-probability under the `models` jaxmt runs (Sutskever et al. 2014)."""
    return {"total": 0.5} | dict.fromkeys(_run_features(models), 0.5 / models)


def read_weights(path: Path, models: int) -> Weights:
    """Return the reranking weights in a JSON file, by feature name. Refuse an unknown feature, and
    a file that lacks a weight for any of the `models` runs that score the candidates."""
    weights, known = files.read_json(path), ["words", "total", *_run_features(models)]
    for name, value in weights.items():
        if type(value) not in (int, float) or not abs(value) < 1e100:
            raise InputError(f"{path}: the weight of {name!r} is not an ordinary number")
        if name not in known and not name.startswith("system "):
            raise InputError(
                f"{path} has {name!r}, but there are only the features {', '.join(known)} and "
                "those whose names begin with 'system '"
            )
    if lacking := [name for name in _run_features(models) if name not in weights]:
        raise InputError(
            f"{path} has no weight for {lacking[0]!r}: give the same runs as when it was tuned"
        )
    return weights


def tune(
    dev: CandidateLists, scorers: Sequence[Scorer], start: Weights, tokenize: str
) -> tuple[Weights, dict[str, float]]:
    """Return the reranking weights that maximise dev BLEU, and the BLEU before and after tuning.

    The BLEU scores are those of ranking by the n-best file's total score alone ("system"), by the
    `start` weights ("start"), and by the new weights ("tuned"). Tuning begins at the better of the
    first two. `tokenize` names sacreBLEU's tokenizer.
    """
    names = dev.names(len(scorers))
    if len(names) > MAX_FEATURES:
        raise InputError(
            f"there are {len(names)} features, and the limit is {MAX_FEATURES}: remove sparse "
            "features from the n-best file"
        )
    features = dev.features(scorers, names)
    counts = dev.by_sentence(np.array(bleu_counts(*dev.scored_text(), tokenize)))
    stages = {
        "system": np.eye(len(names))[0],
        "start": np.array([start.get(name, 0.0) for name in names]),
    }
    better = max(stages.values(), key=lambda weights: bleu_under(weights, features, counts))
    stages["tuned"] = tune_weights(better, features, counts)
    scores = {key: bleu_under(weights, features, counts) for key, weights in stages.items()}
    return dict(zip(names, stages["tuned"].tolist(), strict=True)), scores


def rerank(lists: CandidateLists, scorers: Sequence[Scorer], weights: Weights) -> list[str]:
    """Return each sentence's best candidate under these weights. A tie goes to the earliest."""
    vector = np.array(list(weights.values()))
    pairs = zip(lists.candidates, lists.features(scorers, list(weights)), strict=True)
    return [candidates[np.argmax(features @ vector)].text for candidates, features in pairs]
