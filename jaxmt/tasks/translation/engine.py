"""Batching lines of text by length around the compiled programs."""

import dataclasses
import functools
import math
import operator
import pkgutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import numpy as np

from jaxmt.config.schema import DecodeConfig
from jaxmt.data.batches import make_batch, pad
from jaxmt.inference.grouping import BASE_WIDTH, group
from jaxmt.inference.length_limit import longest_output
from jaxmt.inference.results import ForcedPair, Found, Scores, totals
from jaxmt.metrics.consensus import expected_chrf
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.translation.options import Rules, SamplingOptions, SearchOptions
from jaxmt.text import scripts
from jaxmt.text.tokenizers.spelling import SpellingTokenizer
from jaxmt.text.tokenizers.words import UNK

if TYPE_CHECKING:
    from jaxmt.search.beam import Hypotheses

Weights = Any  # a task's, or a list of an ensemble's
Prefixes = Sequence[Sequence[int]] | None  # for each line, the ids that its output begins with

# Each step of a Transformer reads a cache that grows with the width, so it gets narrow batches.
HISTORY_WIDTH = 16
# Wide batches and large beams get fewer sentences, so that memory stays bounded.
MAX_ROWS = 2048
# Search is handed this many batches at a time, from which it refills the one that it works on.
BATCHES_PER_SEARCH = 8


Options = TypeVar("Options", SearchOptions, SamplingOptions)


class Engine:
    """A task's compiled programs. Training keeps one and hands it each checkpoint's weights."""

    def __init__(self, network: Any, devices: Devices) -> None:
        self.network = network
        self.devices = devices
        self._source, self._target = _, target = network.tokenizers

        self._width = HISTORY_WIDTH if network.keeps_history else BASE_WIDTH
        self._programs: dict[tuple, Callable] = {}

    def _program(self, name: str, *options: Any) -> Callable:
        """`name(model, batch, *options)` of `programs`, as a compiled function of weights and a
        batch. Its module needs Flax, so it is imported only if it has to be traced."""
        network, key = self.network, (name, *options)

        def program(weights: Weights, batch: Any) -> Any:
            function = pkgutil.resolve_name(f"{__package__}.programs:{name}")
            return network.for_scoring(function)(network.model(weights), batch, *options)

        if key not in self._programs:
            identity = network.identity and (network.identity, *key)
            deterministic = network.config.train.deterministic
            self._programs[key] = self.devices.compile_rows(program, deterministic, identity)
        return self._programs[key]

    def search(
        self,
        weights: Weights,
        lines: Sequence[str],
        decode: DecodeConfig,
        nbest: int = 1,
        peaks: bool = True,
        prefixes: Prefixes = None,
    ) -> list[list[Found]]:
        """Each line's hypotheses, best first. A blank line has one, which is empty. Without
        `peaks`, they do not say which words were attended."""
        if decode.mbr == "none":
            return self._beam_search(weights, lines, decode, nbest, peaks, prefixes)
        if decode.mbr == "beam":
            pools = self._beam_search(weights, lines, decode, decode.beam_size, peaks, prefixes)
        else:
            # A line's samples follow from its text, so its place in a file does not matter.
            numbers = [zlib.crc32(" ".join(line.split()).encode()) >> 1 for line in lines]
            draws: dict[str, Any] = {"seed": 1, "numbers": numbers, "count": decode.mbr_samples}
            pools = self.sample(
                weights, lines, decode, prefixes, **draws, epsilon=decode.mbr_epsilon
            )
        return [self._by_consensus(pool)[:nbest] for pool in pools]

    def _by_consensus(self, pool: Sequence[Found]) -> list[Found]:
        """Each text once, with its expected chrF as its score."""
        pool = sorted(pool, key=lambda found: -found.log_prob)
        texts = scripts.plain(list(map(self._text, pool)))
        best: dict[str, Found] = {}
        for text, found, score in zip(texts, pool, expected_chrf(texts).tolist(), strict=True):
            best.setdefault(text, dataclasses.replace(found, score=score))
        return sorted(best.values(), key=lambda found: -round(found.score, 9))

    def _beam_search(
        self,
        weights: Weights,
        lines: Sequence[str],
        decode: DecodeConfig,
        nbest: int,
        peaks: bool,
        prefixes: Prefixes,
    ) -> list[list[Found]]:
        options = self._options(SearchOptions, decode, nbest=nbest, peaks=peaks)
        rows = min(decode.batch_size, MAX_ROWS // options.beam_size)
        # A CPU's cores run searches side by side, and a smaller one stays in their caches.
        at_once = max(1, rows // (2 if jax.default_backend() == "cpu" else 1) // self.devices.count)
        search = self._program("search", options, at_once)
        sources = [self._source.array(line) for line in lines]
        found = [[Found([], [], 0.0, 0.0)] for _ in lines]
        lengths = [len(ids) for ids in sources]
        groups = list(group(lengths, rows * BATCHES_PER_SEARCH, self._width))[::-1]  # longest first
        batches = (self._problem(sources, prefixes, *each) for each in groups)
        results = self.devices.map(search, weights, batches)
        for (members, _), best in zip(groups, results, strict=True):
            for row, index in enumerate(members):
                limit = self._limit(sources, prefixes, index, options)
                found[index] = _found(best, row, options, limit)
        return self._spelled(weights, sources, found, decode.batch_size)

    def sample(
        self,
        weights: Weights,
        lines: Sequence[str],
        decode: DecodeConfig,
        prefixes: Prefixes = None,
        *,
        seed: int,
        numbers: Sequence[int],
        count: int,
        **narrowing: Any,
    ) -> list[list[Found]]:
        """`count` for each line, whose randomness follows from the seed and the line's number."""
        options = self._options(SamplingOptions, decode, **narrowing)
        sample, sources = self._program("sample", options), list(map(self._source.array, lines))
        found: list[list[Found]] = [
            [] if len(x) else [Found([], [], 0.0, 0.0)] * count for x in sources
        ]
        for members, shape in group(
            np.repeat(list(map(len, sources)), count).tolist(), decode.batch_size
        ):
            owners = [index // count for index in members]
            draws = pad([(seed, numbers[i // count], i % count) for i in members], shape[0], 3)
            drawn = sample(weights, (*self._problem(sources, prefixes, owners, shape), draws))
            for row, index in enumerate(owners):
                limit = self._limit(sources, prefixes, index, options)
                found[index] += _found(drawn, row, options, limit)
        return self._spelled(weights, sources, found, decode.batch_size)

    def _options(self, kind: type[Options], decode: DecodeConfig, **given: Any) -> Options:
        """Marks between the words do not count towards the lengths."""
        given |= {x.name: decode[x.name] for x in dataclasses.fields(kind) if x.name in decode}
        for name in "max_length_ratio", "max_length_extra", "min_length":
            given[name] *= self._target.ids_per_unit
        before, after = map(len, self._source.frame)
        return kind(frame=(before, after), **given)

    def _limit(
        self, sources: Sequence[Any], prefixes: Prefixes, index: int, options: Options
    ) -> float:
        """Return the length at which this line's output is cut off. A class label never is."""
        if self.network.config.model.output == "class":
            return math.inf
        rule = options.max_length_ratio, options.max_length_extra, options.min_length
        forced = len(prefixes[index]) if prefixes else 0
        return forced + longest_output(len(sources[index]) - sum(options.frame), *rule)

    def _problem(
        self, sources: Sequence[Any], prefixes: Prefixes, members: list[int], shape: tuple[int, int]
    ) -> tuple:
        tokens = self._padded(sources, members, shape)
        if not (prefixes and any(prefixes)):
            return tokens, None
        _, (_, width) = next(group([max(map(len, prefixes))], 1, HISTORY_WIDTH))
        return tokens, pad((prefixes[i] for i in members), shape[0], width)

    def _padded(self, sources: Sequence[Any], members: list[int], shape: tuple[int, int]) -> Any:
        return pad((sources[i] for i in members), *shape, self._source.depth)

    def _text(self, found: Found) -> str:
        return self._target.decode(found.ids, list(map(found.spelled.get, range(len(found.ids)))))

    def force_decode(
        self, weights: Weights, sources: Sequence[str], targets: Sequence[str], batch_size: int
    ) -> Iterator[ForcedPair]:
        """Forced decoding, shortest pairs first. A pair that is blank on both sides is left out."""
        target = self._target
        unmarked = tuple(target.unmarked_table().tolist()) if target.marks else ()
        force = self._program("force", unmarked)
        return self._force_decode(
            force, weights, sources, list(map(target.array, targets)), batch_size
        )

    def retrace(
        self, weights: Weights, sources: Sequence[str], found: Sequence[Found], batch_size: int
    ) -> Iterator[ForcedPair]:
        """As `force_decode`, along the very pieces and marks that a search gave."""
        return self._force_decode(
            self._program("force", ()), weights, sources, self._as_targets(found), batch_size
        )

    def heads(self, weights: Weights, source: str, target: str, found: Any) -> dict[str, Any]:
        """Every head's attention along the `target`, or along what a search `found`."""
        if self._target.marks and not found:
            raise InputError("a given target has no marks: ask for heads along a translation")
        sources = [self._source.array(source)]
        targets = self._as_targets([found]) if found else [self._target.array(target)]
        words, steps = len(sources[0]), len(targets[0]) + 1
        _, (_, width) = next(group([max(words, steps)], 1))
        depths = self._source.depth, self._target.depth
        batch = make_batch(sources, targets, 1, (width, width), depths)
        maps = self._program("heads")(weights, batch)

        def cropped(name: str, x: np.ndarray) -> np.ndarray:
            queries = words if "encoder." in name else steps
            return x[0, :, :queries, : queries if name.endswith("self_attention") else words].copy()

        return {name: cropped(name, x) for name, x in maps.items()}

    def _as_targets(self, found: Sequence[Found]) -> list[np.ndarray]:
        targets = [np.array(each.ids, np.int32) for each in found]
        if self._target.depth:
            spellings = (self._target.array(line)[:, 1:] for line in map(self._text, found))
            targets = list(map(np.column_stack, zip(targets, spellings, strict=True)))
        return targets

    def _force_decode(
        self,
        force: Callable,
        weights: Weights,
        sources: Sequence[str],
        target_ids: list,
        batch_size: int,
    ) -> Iterator[ForcedPair]:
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
                yield ForcedPair(
                    index,
                    log_probs[row, :steps],
                    bool(cut[row]),
                    None if attention is None else attention[row, :steps, :words].copy(),
                    None if centres is None else centres[row, :steps],
                )

    def force(
        self, weights: Weights, sources: Sequence[str], targets: Sequence[str], batch_size: int
    ) -> tuple[Scores, float]:
        forced_pairs = self.force_decode(weights, sources, targets, batch_size)
        return totals(forced_pairs, targets, self.network.config.model.output == "class")

    def encode(self, weights: Weights, lines: Sequence[str], batch_size: int) -> np.ndarray:
        """One vector per line. A blank line's is zero."""
        sources = [self._source.array(line) for line in lines]
        encode, lengths = self._program("encode"), [len(ids) for ids in sources]
        groups = list(group(lengths, batch_size)) or [([], (1, BASE_WIDTH))]
        found = [encode(weights, self._padded(sources, *each)) for each in groups]
        vectors = np.zeros((len(lines), found[0].shape[1]), np.float32)
        for (members, _), own in zip(groups, found, strict=True):
            vectors[members] = own[: len(members)]
        return vectors

    def features(
        self, weights: Weights, sources: Sequence[Any], targets: Sequence[Any], batch_size: int
    ) -> Iterator[tuple[int, Any]]:
        """For each pair of ids, its number and what the output layer reads at each step."""
        lengths = [max(len(x), len(y) + 1) for x, y in zip(sources, targets, strict=True)]
        for members, (rows, width) in group(lengths, batch_size):
            sides = [sources[i] for i in members], [targets[i] for i in members]
            batch = make_batch(*sides, rows, (width, width), (self._source.depth, 0))
            features = self._program("features")(weights, batch)
            for row, index in enumerate(members):
                own = operator.itemgetter((row, slice(len(targets[index]) + 1)))
                yield index, jax.tree.map(own, features)

    def _spelled(
        self, weights: Weights, sources: Sequence[Any], found: list[list[Found]], batch_size: int
    ) -> list[list[Found]]:
        """The second level of the hybrid model's search: a spelling for each unknown word."""
        if not isinstance(self._target, SpellingTokenizer):
            return found
        from jaxmt.tasks.translation import spelling

        spell = functools.partial(self._program("spell", self._target.longest), weights)
        open_ = [(n, k) for n, own in enumerate(found) for k, x in enumerate(own) if UNK in x.ids]
        pairs = [sources[n] for n, _ in open_], [found[n][k].ids for n, k in open_]
        places, seeds = [], []
        for number, features in self.features(weights, *pairs, batch_size):
            for place in np.flatnonzero(np.equal(pairs[1][number], UNK)).tolist():
                places.append((*open_[number], place))
                seeds.append(jax.tree.map(operator.itemgetter(place), features))
        words = spelling.words(spell, seeds, self._target)
        for (n, k, place), (word, log_prob) in zip(places, words, strict=True):
            own = found[n][k]
            found[n][k] = dataclasses.replace(
                own, spelled=own.spelled | {place: word}, log_prob=own.log_prob + log_prob
            )
        return found


def _found(hypotheses: "Hypotheses", row: int, rules: Rules, limit: float) -> list[Found]:
    columns = (column[row].tolist() for column in hypotheses)
    found = [
        Found(
            ids[:length],
            [x - rules.frame[0] for x in peaks[: length + 1]],
            score,
            log_prob,
            reached_limit=length >= limit,
        )
        for ids, peaks, length, log_prob, score in zip(*columns, strict=True)
        if score > -math.inf
    ]
    if found:
        return found
    if rules.min_length and not np.isnan(hypotheses.scores[row]).any():
        ban = f" and no_repeat_ngram={rules.no_repeat_ngram}" if rules.no_repeat_ngram else ""
        raise InputError(f"the search found no output with min_length={rules.min_length}{ban}")
    raise InputError("the model's probabilities are not finite: it has diverged")
