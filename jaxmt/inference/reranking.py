"""Choosing among another system's candidates by a weighted sum of their features."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from jaxmt.metrics import tuning
from jaxmt.metrics.references import read_with_references
from jaxmt.metrics.sentences import bleu_counts
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.text import inputs, nbest
from jaxmt.text.lines import MAX_WORDS, Text, check_lengths

MAX_FEATURES = 200

Weights = dict[str, float]
# (sources, targets) -> the log-probability of each target
Scorer = Callable[[list[str], list[str]], list[float]]


@dataclasses.dataclass(frozen=True)
class Lists:
    """A blank source with no candidate has one, which is empty."""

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
    ) -> "Lists":
        """`num_refs` is the number of references that tabs separate in each line of a file."""
        sources, texts = read_with_references(inputs.sources(source), references, num_refs)
        check_lengths(sources, str(source))
        lists = nbest.parse(Text.file(candidates), str(candidates), len(sources))
        if not any(lists):
            raise InputError(f"{candidates} has no candidates")
        for number, (line, own) in enumerate(zip(sources, lists, strict=True)):
            if line.strip() and not own:
                raise InputError(
                    f"{candidates} has no candidate numbered {number}, for line {number + 1} of "
                    f"{source}; the numbers count from 0"
                )
            if any(len(candidate.text.split()) > MAX_WORDS for candidate in own):
                raise InputError(f"{candidates}: a candidate {number} has over {MAX_WORDS} words")
        return cls(sources, [own or [nbest.Candidate("", {}, 0.0)] for own in lists], texts)

    def names(self, models: int) -> list[str]:
        """Of the features: the system's total, the words, each run's log p, the system's own."""
        own = dict.fromkeys(name for each in self.candidates for x in each for name in x.features)
        runs = (f"run {number}" for number in range(1, models + 1))
        return ["total", "words", *runs, *(f"system {name}" for name in own)]

    def scored_text(self) -> tuple[list[str], list[list[str]]]:
        """Return all candidates in one list, and the references repeated to match it."""
        owners = [number for number, each in enumerate(self.candidates) for _ in each]
        texts = [candidate.text for each in self.candidates for candidate in each]
        return texts, [[lines[number] for number in owners] for lines in self.references]

    def by_sentence(self, table: np.ndarray) -> list[np.ndarray]:
        """Split a table that has a row for each candidate into one table for each sentence."""
        return np.split(table, np.cumsum(list(map(len, self.candidates)))[:-1])

    def features(self, scorers: Sequence[Scorer], names: Sequence[str]) -> list[np.ndarray]:
        pairs = zip(self.sources, self.candidates, strict=True)
        flat = [(source, candidate) for source, each in pairs for candidate in each]
        sources, texts = [source for source, _ in flat], [x.text for _, x in flat]
        columns = {f"run {k}": score(sources, texts) for k, score in enumerate(scorers, 1)}
        columns["total"] = [x.total for _, x in flat]
        columns["words"] = [len(text.split()) for text in texts]
        for name in set(names) - set(columns):
            columns[name] = [x.features.get(name.removeprefix("system "), 0.0) for _, x in flat]
        table = np.array([columns[name] for name in names], float).T
        if not np.isfinite(table).all():
            raise InputError(
                "a model gives a candidate no probability: it has diverged, or is not smoothed"
            )
        return self.by_sentence(table)


def even_weights(models: int) -> Weights:
    """Half for the system's total, and half for the runs' mean (Sutskever et al. 2014)."""
    return {"total": 0.5} | {f"run {number}": 0.5 / models for number in range(1, models + 1)}


def read_weights(path: Path, models: int) -> Weights:
    weights, known = files.read_json(path), ["words", *even_weights(models)]
    for name, value in weights.items():
        if type(value) not in (int, float) or not abs(value) < 1e100:
            raise InputError(f"{path}: the weight of {name!r} is not an ordinary number")
        if name not in known and not name.startswith("system "):
            raise InputError(f"{path} has {name!r}, but there are {', '.join(known)} and system …")
    if lacking := [name for name in known if name.startswith("run") and name not in weights]:
        raise InputError(f"{path} has no weight for {lacking[0]!r}")
    return weights


def tune(
    dev: Lists, scorers: Sequence[Scorer], start: Weights, tokenize: str
) -> tuple[Weights, dict[str, float]]:
    """The weights, and the dev BLEU by the system's total, at the start and with them."""
    names = dev.names(len(scorers))
    if len(names) > MAX_FEATURES:
        raise InputError(f"there are {len(names)} features, and the limit is {MAX_FEATURES}")
    features = dev.features(scorers, names)
    counts = dev.by_sentence(np.array(bleu_counts(*dev.scored_text(), tokenize)))
    stages = {
        "system": np.eye(len(names))[0],
        "start": np.array([start.get(x, 0.0) for x in names]),
    }
    better = max(stages.values(), key=lambda weights: tuning.bleu_under(weights, features, counts))
    stages["tuned"] = tuning.tune(better, features, counts)
    scores = {key: tuning.bleu_under(weights, features, counts) for key, weights in stages.items()}
    return dict(zip(names, stages["tuned"].tolist(), strict=True)), scores


def rerank(lists: Lists, scorers: Sequence[Scorer], weights: Weights) -> list[str]:
    """Each sentence's best candidate. Of equals, the earliest."""
    vector = np.array(list(weights.values()))
    pairs = zip(lists.candidates, lists.features(scorers, list(weights)), strict=True)
    return [each[np.argmax(rows @ vector)].text for each, rows in pairs]
