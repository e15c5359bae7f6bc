"""Batching lines of text by length around the compiled programs."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxmt.data.batches import make_batch, pad
from jaxmt.devices import Devices
from jaxmt.errors import InputError
from jaxmt.inference import programs
from jaxmt.inference.programs import SamplingOptions, SearchOptions
from jaxmt.metrics.translation import perplexity
from jaxmt.search.beam import Hypotheses
from jaxmt.tasks.ensemble import EnsembleTask
from jaxmt.tasks.translation import TranslationTask

Weights = Any  # a task's, or a list of an ensemble's

# Batches are padded to this width or a doubling of it: ordinary sentences compile one shape.
BASE_WIDTH = 48
# A search copies a Transformer's cache at every step, and that grows with the width.
HISTORY_WIDTH = 16
# Wide batches and large beams get fewer sentences, so that memory stays bounded.
MAX_ROWS = 2048
# Search is handed this many batches at a time, from which it refills the one that it works on.
BATCHES_PER_SEARCH = 8


@dataclasses.dataclass(frozen=True)
class Scores:
    perplexity: float
    tokens: int  # target words, and an end marker for each line
    log_probs: list[float]  # one per line


@dataclasses.dataclass(frozen=True)
class Found:
    """A hypothesis before it becomes text."""

    ids: list[int]
    peaks: list[int]  # one more than `ids`: the last belongs to the end marker's step
    score: float
    log_prob: float


@dataclasses.dataclass(frozen=True)
class Followed:
    """One pair under forced decoding, with a row for each step."""

    line: int
    log_probs: np.ndarray
    cut: bool
    attention: np.ndarray | None
    centres: np.ndarray | None


def totals(followed: Iterable[Followed], lines: int) -> tuple[Scores, float]:
    """The targets' scores, and the share of pairs that a local window cuts."""
    log_probs, tokens, cut = [0.0] * lines, 0, []
    for pair in followed:
        log_probs[pair.line] = math.fsum(pair.log_probs.tolist())
        tokens += len(pair.log_probs)
        cut.append(pair.cut)
    if not cut:
        raise InputError("there is no text to score")
    return Scores(perplexity(sum(log_probs), tokens), tokens, log_probs), sum(cut) / len(cut)


Task = TypeVar("Task", bound=TranslationTask | EnsembleTask)


class Engine(Generic[Task]):
    """A task's compiled programs. Training keeps one and hands it each checkpoint's weights."""

    def __init__(self, task: Task, devices: Devices) -> None:
        self.task = task
        self.devices = devices
        self._force = devices.compile_rows(lambda w, batch: programs.force(task.model(w), batch))
        self._summarise = lambda w, ids: programs.encode(task.model(w), ids)
        self._encode = devices.compile_rows(self._summarise)
        self._width = HISTORY_WIDTH if task.keeps_history else BASE_WIDTH
        self._samplers: dict[SamplingOptions, Callable] = {}
        self._searches: dict[tuple[SearchOptions, int], Callable] = {}

    def search(
        self, weights: Weights, lines: Sequence[str], decode: ConfigDict, nbest: int = 1
    ) -> list[list[Found]]:
        """Each line's hypotheses, best first. A blank line has one, which is empty."""
        names = {field.name for field in dataclasses.fields(SearchOptions)} - {"nbest"}
        options = SearchOptions(nbest=nbest, **{name: decode[name] for name in names})
        rows = min(decode.batch_size, MAX_ROWS // options.beam_size)
        search = self._search(options, rows)
        sources = [self.task.tokenizers[0].encode(line) for line in lines]
        found = [[Found([], [], 0.0, 0.0)] for _ in lines]
        lengths = [len(ids) for ids in sources]
        groups = list(_group(lengths, rows * BATCHES_PER_SEARCH, self._width))
        batches = (pad((sources[i] for i in members), *shape) for members, shape in groups)
        results = self.devices.map(functools.partial(search, weights), batches)
        for (members, _), best in zip(groups, results, strict=True):
            for row, index in enumerate(members):
                found[index] = _found(best, row)
        return found

    def sample(
        self,
        weights: Weights,
        lines: Sequence[str],
        draws: np.ndarray,
        options: SamplingOptions,
        batch_size: int,
    ) -> list[Found]:
        """One for each line, whose randomness follows from that line's row of `draws`."""
        if options not in self._samplers:
            self._samplers[options] = self.devices.compile_rows(
                lambda w, batch: programs.sample(self.task.model(w), batch[0], batch[1], options)
            )
        sources = [self.task.tokenizers[0].encode(line) for line in lines]
        found = [Found([], [], 0.0, 0.0)] * len(lines)
        for members, (rows, width) in _group([len(ids) for ids in sources], batch_size):
            batch = pad((sources[i] for i in members), rows, width), pad(draws[members], rows, 3)
            drawn = self._samplers[options](weights, batch)
            for row, index in enumerate(members):
                (found[index],) = _found(drawn, row)
        return found

    def _search(self, options: SearchOptions, rows: int) -> Callable:
        def search(weights: Weights, tokens: Any) -> Any:
            at_once = max(1, rows * self._width // tokens.shape[1] // self.devices.count)
            return programs.search(self.task.model(weights), tokens, options, at_once)

        if (options, rows) not in self._searches:
            self._searches[options, rows] = self.devices.compile_rows(search)
        return self._searches[options, rows]

    def follow(
        self, weights: Weights, sources: Sequence[str], targets: Sequence[str], batch_size: int
    ) -> Iterator[Followed]:
        """Forced decoding, shortest pairs first. A pair that is blank on both sides is left out."""
        source_ids = [self.task.tokenizers[0].encode(line) for line in sources]
        target_ids = [self.task.tokenizers[1].encode(line) for line in targets]
        lengths = [
            max(len(source), len(target) + 1) if source or target else 0
            for source, target in zip(source_ids, target_ids, strict=True)
        ]
        for members, (rows, width) in _group(lengths, batch_size):
            sides = [source_ids[i] for i in members], [target_ids[i] for i in members]
            forced = self._force(weights, make_batch(*sides, rows, (width, width)))
            log_probs, cut, attention, centres = forced
            for row, index in enumerate(members):
                steps, words = len(target_ids[index]) + 1, len(source_ids[index])
                yield Followed(
                    index,
                    log_probs[row, :steps],
                    bool(cut[row]),
                    None if attention is None else attention[row, :steps, :words].copy(),
                    None if centres is None else centres[row, :steps],
                )

    def force(
        self, weights: Weights, sources: Sequence[str], targets: Sequence[str], batch_size: int
    ) -> tuple[Scores, float]:
        return totals(self.follow(weights, sources, targets, batch_size), len(sources))

    def encode(self, weights: Weights, lines: Sequence[str], batch_size: int) -> np.ndarray:
        """One vector per line. A blank line's is zero."""
        sources = [self.task.tokenizers[0].encode(line) for line in lines]
        shape = jax.eval_shape(self._summarise, weights, pad([], 1, 1)).shape
        vectors = np.zeros((len(lines), shape[1]), np.float32)
        for members, shape in _group([len(ids) for ids in sources], batch_size):
            batch = pad((sources[i] for i in members), *shape)
            vectors[members] = self._encode(weights, batch)[: len(members)]
        return vectors

    def text(self, found: Found, source: str, alignment: str | None = None) -> str:
        """With an `alignment`, each unknown word becomes the source word attended most by the
        step that emits it ("emit"), or by the next one, which reads it ("read")."""
        if alignment is None:
            return self.task.tokenizers[1].decode(found.ids)
        words = self.task.tokenizers[0].split(source)
        peaks = found.peaks[1:] if alignment == "read" else found.peaks
        return self.task.tokenizers[1].decode(found.ids, [words[peak] for peak in peaks])


def _found(hypotheses: Hypotheses, row: int) -> list[Found]:
    columns = (column[row].tolist() for column in hypotheses)
    found = [
        Found(ids[:length], peaks[: length + 1], score, log_prob)
        for ids, peaks, length, log_prob, score in zip(*columns, strict=True)
        if score > -math.inf
    ]
    if not found:
        raise InputError("the model's probabilities are not finite: it has diverged")
    return found


def _group(
    lengths: Sequence[int], batch_size: int, width: int = BASE_WIDTH
) -> Iterator[tuple[list[int], tuple[int, int]]]:
    """The indices of the non-empty items, in batches of like length, each with its shape."""

    def doublings(index: int) -> int:
        return ((lengths[index] - 1) // width).bit_length()

    order = sorted((i for i, length in enumerate(lengths) if length), key=lengths.__getitem__)
    for doubled, group in itertools.groupby(order, doublings):
        members = list(group)
        rows = max(1, min(batch_size >> doubled, 1 << (len(members) - 1).bit_length()))
        for start in range(0, len(members), rows):
            yield members[start : start + rows], (rows, width << doubled)
