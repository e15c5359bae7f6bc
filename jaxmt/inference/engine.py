"""Batching lines of text by length around the compiled programs."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxmt import precision
from jaxmt.data.batches import make_batch, pad
from jaxmt.devices import Devices
from jaxmt.errors import InputError
from jaxmt.inference import programs, spelling
from jaxmt.inference.grouping import BASE_WIDTH, group
from jaxmt.inference.programs import SamplingOptions, SearchOptions
from jaxmt.inference.results import Followed, Found, Scores, totals
from jaxmt.search.beam import Hypotheses
from jaxmt.tasks.ensemble import EnsembleTask
from jaxmt.tasks.translation import TranslationTask
from jaxmt.text.spelling import SpellingTokenizer
from jaxmt.text.words import UNK

Weights = Any  # a task's, or a list of an ensemble's

# A search copies a Transformer's cache at every step, and that grows with the width.
HISTORY_WIDTH = 16
# Wide batches and large beams get fewer sentences, so that memory stays bounded.
MAX_ROWS = 2048
# Search is handed this many batches at a time, from which it refills the one that it works on.
BATCHES_PER_SEARCH = 8


Task = TypeVar("Task", bound=TranslationTask | EnsembleTask)
Options = TypeVar("Options", SearchOptions, SamplingOptions)


class Engine(Generic[Task]):
    """A task's compiled programs. Training keeps one and hands it each checkpoint's weights."""

    def __init__(self, task: Task, devices: Devices) -> None:
        self.task = task
        self.devices = devices
        self._source, self._target = _, target = task.tokenizers

        def compiled(program: Callable, *options: Any) -> Callable:
            return self._compile(lambda w, batch: program(task.model(w), batch, *options))

        self._force = self._force_as_given = compiled(programs.force)
        if target.marks:
            self._force = compiled(programs.force, target.plain_table())
        self._features = compiled(programs.features)
        self._spell = compiled(spelling.search, getattr(target, "longest", 0))
        self._summarise = lambda w, ids: programs.encode(task.model(w), ids)
        self._encode = self._compile(self._summarise)
        self._width = HISTORY_WIDTH if task.keeps_history else BASE_WIDTH
        self._samplers: dict[SamplingOptions, Callable] = {}
        self._searches: dict[tuple[SearchOptions, int], Callable] = {}

    def _compile(self, program: Callable) -> Callable:
        train = self.task.config.train
        program = precision.for_scoring(program, train.precision)
        return self.devices.compile_rows(program, train.deterministic)

    def search(
        self, weights: Weights, lines: Sequence[str], decode: ConfigDict, nbest: int = 1
    ) -> list[list[Found]]:
        """Each line's hypotheses, best first. A blank line has one, which is empty."""
        names = {field.name for field in dataclasses.fields(SearchOptions)} - {"nbest"}
        options = self._lengthened(SearchOptions(nbest=nbest, **{x: decode[x] for x in names}))
        rows = min(decode.batch_size, MAX_ROWS // options.beam_size)
        search = self._search(options, rows)
        sources = [self._source.array(line) for line in lines]
        found = [[Found([], [], 0.0, 0.0)] for _ in lines]
        lengths = [len(ids) for ids in sources]
        groups = list(group(lengths, rows * BATCHES_PER_SEARCH, self._width))
        batches = (self._padded(sources, members, shape) for members, shape in groups)
        results = self.devices.map(functools.partial(search, weights), batches)
        for (members, _), best in zip(groups, results, strict=True):
            for row, index in enumerate(members):
                found[index] = _found(best, row)
        return self._spelled(weights, sources, found, decode.batch_size)

    def sample(
        self,
        weights: Weights,
        lines: Sequence[str],
        draws: np.ndarray,
        options: SamplingOptions,
        batch_size: int,
    ) -> list[Found]:
        """One for each line, whose randomness follows from that line's row of `draws`."""
        if (options := self._lengthened(options)) not in self._samplers:
            self._samplers[options] = self._compile(
                lambda w, batch: programs.sample(self.task.model(w), batch[0], batch[1], options)
            )
        sources = [self._source.array(line) for line in lines]
        found = [[Found([], [], 0.0, 0.0)] for _ in lines]
        for members, shape in group([len(ids) for ids in sources], batch_size):
            batch = self._padded(sources, members, shape), pad(draws[members], shape[0], 3)
            drawn = self._samplers[options](weights, batch)
            for row, index in enumerate(members):
                found[index] = _found(drawn, row)
        return [only for (only,) in self._spelled(weights, sources, found, batch_size)]

    def _lengthened(self, options: Options) -> Options:
        """Marks between the words do not count towards the length limit."""
        factor = self._target.ids_per_unit
        ratio, extra = factor * options.max_length_ratio, factor * options.max_length_extra
        return dataclasses.replace(options, max_length_ratio=ratio, max_length_extra=extra)

    def _padded(self, sources: Sequence[Any], members: list[int], shape: tuple[int, int]) -> Any:
        return pad((sources[i] for i in members), *shape, self._source.depth)

    def _search(self, options: SearchOptions, rows: int) -> Callable:
        def search(weights: Weights, tokens: Any) -> Any:
            at_once = max(1, rows * self._width // tokens.shape[1] // self.devices.count)
            return programs.search(self.task.model(weights), tokens, options, at_once)

        if (options, rows) not in self._searches:
            self._searches[options, rows] = self._compile(search)
        return self._searches[options, rows]

    def follow(
        self, weights: Weights, sources: Sequence[str], targets: Sequence[str], batch_size: int
    ) -> Iterator[Followed]:
        """Forced decoding, shortest pairs first. A pair that is blank on both sides is left out."""
        return self._follow(
            self._force, weights, sources, list(map(self._target.array, targets)), batch_size
        )

    def retrace(
        self, weights: Weights, sources: Sequence[str], found: Sequence[Found], batch_size: int
    ) -> Iterator[Followed]:
        """As `follow`, along the very pieces and marks that a search gave."""
        targets = [np.array(each.ids, np.int32) for each in found]
        if self._target.depth:
            lines = (
                self._target.decode(x.ids, list(map(x.spelled.get, range(len(x.ids)))))
                for x in found
            )
            spellings = (self._target.array(line)[:, 1:] for line in lines)
            targets = list(map(np.column_stack, zip(targets, spellings, strict=True)))
        return self._follow(self._force_as_given, weights, sources, targets, batch_size)

    def _follow(
        self,
        force: Callable,
        weights: Weights,
        sources: Sequence[str],
        target_ids: list,
        batch_size: int,
    ) -> Iterator[Followed]:
        source_ids = list(map(self._source.array, sources))
        depths = self._source.depth, self._target.depth
        lengths = [
            max(len(source), len(target) + 1) if len(source) or len(target) else 0
            for source, target in zip(source_ids, target_ids, strict=True)
        ]
        for members, (rows, width) in group(lengths, batch_size):
            sides = [source_ids[i] for i in members], [target_ids[i] for i in members]
            forced = force(weights, make_batch(*sides, rows, (width, width), depths))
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
        followed = self.follow(weights, sources, targets, batch_size)
        return totals(followed, targets, self.task.config.model.output == "class")

    def encode(self, weights: Weights, lines: Sequence[str], batch_size: int) -> np.ndarray:
        """One vector per line. A blank line's is zero."""
        sources = [self._source.array(line) for line in lines]
        shape = jax.eval_shape(self._summarise, weights, self._padded([], [], (1, 1))).shape
        vectors = np.zeros((len(lines), shape[1]), np.float32)
        for members, shape in group([len(ids) for ids in sources], batch_size):
            batch = self._padded(sources, members, shape)
            vectors[members] = self._encode(weights, batch)[: len(members)]
        return vectors

    def features(
        self, weights: Weights, sources: Sequence[Any], targets: Sequence[Any], batch_size: int
    ) -> Iterator[tuple[int, Any]]:
        """For each pair of ids, its number and what the output layer reads at each step."""
        lengths = [max(len(x), len(y) + 1) for x, y in zip(sources, targets, strict=True)]
        for members, (rows, width) in group(lengths, batch_size):
            sides = [sources[i] for i in members], [targets[i] for i in members]
            batch = make_batch(*sides, rows, (width, width), (self._source.depth, 0))
            features = self._features(weights, batch)
            for row, index in enumerate(members):
                own = operator.itemgetter((row, slice(len(targets[index]) + 1)))
                yield index, jax.tree.map(own, features)

    def _spelled(
        self, weights: Weights, sources: Sequence[Any], found: list[list[Found]], batch_size: int
    ) -> list[list[Found]]:
        """The second level of the hybrid model's search: a spelling for each unknown word."""
        if not isinstance(self._target, SpellingTokenizer):
            return found
        open_ = [(n, k) for n, own in enumerate(found) for k, x in enumerate(own) if UNK in x.ids]
        pairs = [sources[n] for n, _ in open_], [found[n][k].ids for n, k in open_]
        places, seeds = [], []
        for number, features in self.features(weights, *pairs, batch_size):
            for place in np.flatnonzero(np.equal(pairs[1][number], UNK)).tolist():
                places.append((*open_[number], place))
                seeds.append(jax.tree.map(operator.itemgetter(place), features))
        words = spelling.words(functools.partial(self._spell, weights), seeds, self._target)
        for (n, k, place), (word, log_prob) in zip(places, words, strict=True):
            own = found[n][k]
            found[n][k] = dataclasses.replace(
                own, spelled=own.spelled | {place: word}, log_prob=own.log_prob + log_prob
            )
        return found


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
