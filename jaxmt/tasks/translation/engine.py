"""Running a translation model on lines of text.

The engine turns lines into ids, batches them by length, calls the compiled functions of
`programs.py`, and returns the results in the order of the lines.
"""

import copy
import dataclasses
import functools
import math
import operator
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import jax
import numpy as np

from jaxmt.config.schema import Config, DecodeConfig
from jaxmt.data.batches import Batch, pad
from jaxmt.inference.decoding import (
    BASE_WIDTH,
    BatchPlan,
    SamplingOptions,
    SearchOptions,
    batches_by_length,
    padded_width,
    pair_batch,
)
from jaxmt.inference.length_limit import longest_output
from jaxmt.inference.results import DIVERGED, ForcedPair, Scores, TokenHypothesis, total_scores
from jaxmt.metrics.reranking import expected_chrf
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks.multilingual import with_tag
from jaxmt.text import scripts
from jaxmt.text.tokenizers.words import RESERVED, UNK, SpellingTokenizer

if TYPE_CHECKING:
    from jaxmt.search.beam import Hypotheses
    from jaxmt.tasks.translation.programs import Features, ForcedBatch, Model

Weights = Any  # a tree of arrays, or a list of such trees for an ensemble
Prefixes = Sequence[Sequence[int]] | None  # for each line, the ids that its output must begin with
Options = TypeVar("Options", SearchOptions, SamplingOptions)
Input = TypeVar("Input")
Output = TypeVar("Output")

# Each step of a Transformer reads a cache that grows with the width, so it gets narrow batches.
NARROW_WIDTH = 16
# The most hypotheses in a batch. Large beams get fewer sentences, so that memory stays bounded.
MAX_ROWS = 2048
# One call of beam search gets this many batches of sentences, and starts a waiting sentence
# whenever another is finished.
BATCHES_PER_SEARCH = 8
WORDS_PER_SPELLING_BATCH = 64


class InferenceNetwork(Protocol):
    """What an engine needs of a network. An ensemble and a deferred network provide it too."""

    @property
    def config(self) -> Config: ...

    @property
    def tokenizers(self) -> Tokenizers: ...

    @property
    def identity(self) -> str | None:
        """The key under which its traced functions are cached on disk, or None if they are not."""

    @property
    def keeps_history(self) -> bool:
        """Whether the decoder's state grows with the output, as a Transformer's cache does."""

    def model(self, weights: Weights) -> Any:
        """Return the Flax module with these weights."""

    def for_scoring(self, program: Callable) -> Callable:
        """Return the function `program`, wrapped to be traced with train.precision and
        train.scan."""


class Engine:
    """Searches, samples and scores with a translation network, through methods that take lines of
    text and call compiled functions.

    The lines must be tokenised already if the run uses Moses. An engine holds no weights: training
    keeps one engine and hands it each checkpoint's weights, so that nothing is compiled twice.
    """

    def __init__(self, network: InferenceNetwork, devices: Devices) -> None:
        self.network = network
        self.devices = devices
        self._source, self._target = network.tokenizers
        self._search_width = NARROW_WIDTH if network.keeps_history else BASE_WIDTH
        self._programs: dict[tuple, Callable] = {}

    @property
    def tokenizers(self) -> Tokenizers:
        return self._source, self._target

    def for_direction(self, bilingual: Config) -> "Engine":
        """Return an engine that puts the source prefix of this config before every source, which in
        a multilingual model is a language's tag. It shares this one's compiled functions."""
        engine = copy.copy(self)
        engine._source, _ = with_tag(self.tokenizers, bilingual)
        return engine

    def _compile(
        self, function: Callable[["Model", Input], Output], *options: Hashable
    ) -> Callable[[Weights, Input], Output]:
        """Return `function(model, batch)` as a compiled function of the weights and a batch.

        The result is cached, in memory and on disk, under the function's name and the `options`.
        These must therefore include every value that the function closes over.

        `function` is called only if the disk has no trace of it. So each such function imports
        `programs.py` in its body, and a cached command never has to import Flax.
        """
        network, key = self.network, (function.__name__, *options)

        def program(weights: Weights, batch: Input) -> Output:
            return network.for_scoring(function)(network.model(weights), batch)

        if key not in self._programs:
            identity = (network.identity, *key) if network.identity else None
            deterministic = network.config.train.deterministic
            self._programs[key] = self.devices.compile_rows(program, deterministic, identity)
        return self._programs[key]

    # Search and sampling

    def search(
        self,
        weights: Weights,
        lines: Sequence[str],
        decode: DecodeConfig,
        nbest: int = 1,
        peaks: bool = True,
        prefixes: Prefixes = None,
    ) -> list[list[TokenHypothesis]]:
        """Return up to `nbest` hypotheses for each line, best first, by beam search or by minimum
        Bayes risk (decode.mbr).

        A blank line gets one empty hypothesis. `peaks=False` is faster, and the hypotheses then do
        not record which source word each decoder step attended to most. `prefixes` has the ids that
        each line's output must begin with.
        """
        if decode.mbr == "none":
            return self._beam_search(weights, lines, decode, nbest, peaks, prefixes)
        if decode.mbr == "beam":
            pools = self._beam_search(weights, lines, decode, decode.beam_size, peaks, prefixes)
        else:
            # A line's samples follow from its text, so its place in a file does not matter.
            pools = self.sample(
                weights,
                lines,
                decode,
                prefixes,
                seed=1,
                line_seeds=[seed_from_text(" ".join(line.split())) for line in lines],
                count=decode.mbr_samples,
                epsilon=decode.mbr_epsilon,
            )
        return [self._rank_by_consensus(pool)[:nbest] for pool in pools]

    def _rank_by_consensus(self, pool: Sequence[TokenHypothesis]) -> list[TokenHypothesis]:
        """Rank one line's hypotheses by minimum Bayes risk, keeping the likeliest of each text.

        Each one's `score` is replaced by its expected chrF against the whole `pool`.
        """
        pool = sorted(pool, key=lambda hypothesis: -hypothesis.log_prob)
        texts = scripts.plain(list(map(self._text, pool)))
        best: dict[str, TokenHypothesis] = {}
        for text, hypothesis, score in zip(texts, pool, expected_chrf(texts).tolist(), strict=True):
            best.setdefault(text, dataclasses.replace(hypothesis, score=score))
        return sorted(best.values(), key=lambda hypothesis: -round(hypothesis.score, 9))

    def _beam_search(
        self,
        weights: Weights,
        lines: Sequence[str],
        decode: DecodeConfig,
        nbest: int,
        peaks: bool,
        prefixes: Prefixes,
    ) -> list[list[TokenHypothesis]]:
        """Return up to `nbest` hypotheses for each line by beam search, best first.

        With `peaks`, they record the source position that each decoder step attended to most.
        `prefixes` has the ids that each line's output must begin with.
        """
        options = self._decoding_options(SearchOptions, decode, nbest=nbest, peaks=peaks)
        rows = min(decode.batch_size, MAX_ROWS // options.beam_size)
        # A CPU's cores run searches side by side, and a smaller one stays in their caches.
        at_once = max(1, rows // (2 if jax.default_backend() == "cpu" else 1) // self.devices.count)

        def search(model: "Model", batch: tuple) -> "Hypotheses":
            from jaxmt.tasks.translation import programs

            return programs.search(model, batch, options, at_once)

        sources = [self._source.array(line) for line in lines]
        lengths = [len(source) for source in sources]
        plans = list(batches_by_length(lengths, rows * BATCHES_PER_SEARCH, self._search_width))
        plans.reverse()  # longest first
        batches = (self._search_batch(sources, prefixes, plan) for plan in plans)
        outputs = self.devices.map(self._compile(search, options, at_once), weights, batches)
        lists = [[TokenHypothesis([], [], 0.0, 0.0)] for _ in lines]
        for plan, output in zip(plans, outputs, strict=True):
            for row, index in enumerate(plan.indices):
                limit = self._length_limit(sources, prefixes, index, options)
                lists[index] = _decoded_hypotheses(output, row, options, limit)
        return self._spell_unknown_words(weights, sources, lists, decode.batch_size)

    def sample(
        self,
        weights: Weights,
        lines: Sequence[str],
        decode: DecodeConfig,
        prefixes: Prefixes = None,
        *,
        seed: int,
        line_seeds: Sequence[int],
        count: int,
        **distribution: float,
    ) -> list[list[TokenHypothesis]]:
        """Return `count` random translations of each line.

        A sample depends only on `seed`, its line's entry in `line_seeds` and its own index.
        `distribution` may set the temperature, top_k, top_p and epsilon of `SamplingOptions`.
        """
        options = self._decoding_options(SamplingOptions, decode, **distribution)

        def sample(model: "Model", batch: tuple) -> "Hypotheses":
            from jaxmt.tasks.translation import programs

            return programs.sample(model, batch, options)

        program = self._compile(sample, options)
        sources = [self._source.array(line) for line in lines]
        empty = TokenHypothesis([], [], 0.0, 0.0)
        lists = [[] if len(source) else [empty] * count for source in sources]
        # Each sample is a row of its own: item i is sample i % count of line i // count.
        lengths = [len(source) for source in sources for _ in range(count)]
        for plan in batches_by_length(lengths, decode.batch_size):
            seeds = [(seed, line_seeds[i // count], i % count) for i in plan.indices]
            by_line = plan._replace(indices=[i // count for i in plan.indices])
            batch = self._search_batch(sources, prefixes, by_line)
            output = program(weights, (*batch, pad(seeds, plan.rows, 3)))
            for row, index in enumerate(by_line.indices):
                limit = self._length_limit(sources, prefixes, index, options)
                lists[index] += _decoded_hypotheses(output, row, options, limit)
        return self._spell_unknown_words(weights, sources, lists, decode.batch_size)

    def _decoding_options(
        self, kind: type[Options], decode: DecodeConfig, **values: Any
    ) -> Options:
        """Return the `SearchOptions` or `SamplingOptions`, as `kind` says, to compile a decoder
        for.

        The fields come from the decode settings of the same names, and the others from `values`.
        Length limits are converted from words or subwords to ids, which differ if the target has an
        alignment mark after each word (data.annotation=posall).
        """
        names = [field.name for field in dataclasses.fields(kind)]
        values |= {name: decode[name] for name in names if name in decode}
        for name in "max_length_ratio", "max_length_extra", "min_length":
            values[name] *= self._target.ids_per_unit
        before, after = self._source.frame
        return kind(frame=(len(before), len(after)), **values)

    def _length_limit(
        self, sources: Sequence[np.ndarray], prefixes: Prefixes, index: int, options: Options
    ) -> float:
        """Return the number of ids, prefix included, at which the output for `sources[index]` is
        cut off. It is infinite for a classifier."""
        if self.network.config.model.output == "class":
            return math.inf
        rule = options.max_length_ratio, options.max_length_extra, options.min_length
        prefix_length = len(prefixes[index]) if prefixes else 0
        return prefix_length + longest_output(len(sources[index]) - sum(options.frame), *rule)

    def _search_batch(
        self, sources: Sequence[np.ndarray], prefixes: Prefixes, plan: BatchPlan
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the padded source ids of the lines in `plan`, and their padded output prefixes, or
        None if no line has one. This prepares a batch for a search, and does not run it."""
        tokens = self._pad_sources(sources, plan)
        if not (prefixes and any(prefixes)):
            return tokens, None
        width = padded_width(max(map(len, prefixes)), NARROW_WIDTH)
        return tokens, pad((prefixes[i] for i in plan.indices), plan.rows, width)

    def _pad_sources(self, sources: Sequence[np.ndarray], plan: BatchPlan) -> np.ndarray:
        """Return the source ids of the lines in `plan`, padded to the plan's rows and width."""
        return pad((sources[i] for i in plan.indices), plan.rows, plan.width, self._source.depth)

    def _text(self, hypothesis: TokenHypothesis) -> str:
        """Return a hypothesis's text. An unknown word stays `<unk>` unless the speller wrote it."""
        spelled = [hypothesis.spelled.get(position) for position in range(len(hypothesis.ids))]
        return self._target.decode(hypothesis.ids, spelled)

    def _spell_unknown_words(
        self,
        weights: Weights,
        sources: Sequence[np.ndarray],
        lists: list[list[TokenHypothesis]],
        batch_size: int,
    ) -> list[list[TokenHypothesis]]:
        """Have the model's character-level speller, if it has one, write out each `<unk>` in
        `lists`.

        `lists` has the hypotheses for each of the `sources`, and is updated in place and returned.
        A spelling's log-probability is added to its hypothesis's `log_prob`. This is the second
        level of the hybrid model's search (Luong and Manning 2016).
        """
        if not isinstance(target := self._target, SpellingTokenizer):
            return lists

        def spell(model: "Model", features: "Features") -> "Hypotheses":
            from jaxmt.tasks.translation import programs

            return programs.spell(model, features, target.longest)

        unspelled = [
            (line, rank)
            for line, hypotheses in enumerate(lists)
            for rank, hypothesis in enumerate(hypotheses)
            if UNK in hypothesis.ids
        ]
        source_ids = [sources[line] for line, _ in unspelled]
        target_ids = [lists[line][rank].ids for line, rank in unspelled]
        places, word_features = [], []
        for index, features in self.features(weights, source_ids, target_ids, batch_size):
            for position in np.flatnonzero(np.equal(target_ids[index], UNK)).tolist():
                places.append((*unspelled[index], position))
                word_features.append(jax.tree.map(operator.itemgetter(position), features))
        program = functools.partial(self._compile(spell, target.longest), weights)
        words = best_spellings(program, word_features, target)
        for (line, rank, position), (word, log_prob) in zip(places, words, strict=True):
            old = lists[line][rank]
            lists[line][rank] = dataclasses.replace(
                old, spelled=old.spelled | {position: word}, log_prob=old.log_prob + log_prob
            )
        return lists

    # Forced decoding

    def score_pairs(
        self, weights: Weights, sources: Sequence[str], targets: Sequence[str], batch_size: int
    ) -> Scores:
        """Return each target's log-probability given its source, and the targets' perplexity."""
        forced_pairs = self.force_decode(weights, sources, targets, batch_size)
        are_labels = self.network.config.model.output == "class"
        return total_scores(forced_pairs, targets, are_labels=are_labels)

    def force_decode(
        self, weights: Weights, sources: Sequence[str], targets: Sequence[str], batch_size: int
    ) -> Iterator[ForcedPair]:
        """Yield each pair's log-probabilities and attention along its target, shortest pairs first.

        A pair that is blank on both sides is left out.
        """
        unmarked = tuple(self._target.unmarked_table().tolist()) if self._target.marks else ()
        target_ids = [self._target.array(line) for line in targets]
        return self._force_ids(weights, sources, target_ids, unmarked, batch_size)

    def force_hypotheses(
        self,
        weights: Weights,
        sources: Sequence[str],
        hypotheses: Sequence[TokenHypothesis],
        batch_size: int,
    ) -> Iterator[ForcedPair]:
        """Yield each pair's log-probabilities and attention along its hypothesis, shortest pairs
        first.

        This follows the exact ids that the search produced, which tokenising their text might not
        give again.
        """
        target_ids = [self._as_target(hypothesis) for hypothesis in hypotheses]
        return self._force_ids(weights, sources, target_ids, (), batch_size)

    def force_program(
        self, unmarked: tuple[int, ...] = ()
    ) -> Callable[[Weights, Batch], "ForcedBatch"]:
        """Return the compiled function that force-decodes a batch, given the weights and the batch.

        `unmarked` is only for a vocabulary with alignment marks (data.annotation). It maps each id
        to the id that stands in its place in a text without marks.
        """

        def force(model: "Model", batch: Batch) -> "ForcedBatch":
            from jaxmt.tasks.translation import programs

            return programs.force(model, batch, unmarked)

        return self._compile(force, unmarked)

    def _force_ids(
        self,
        weights: Weights,
        sources: Sequence[str],
        target_ids: Sequence[np.ndarray],
        unmarked: tuple[int, ...],
        batch_size: int,
    ) -> Iterator[ForcedPair]:
        """Yield each pair's log-probabilities and attention along its target ids, shortest pairs
        first.

        If `unmarked` is not empty, it maps each id to its form without an alignment mark, and a
        token's probability is summed over the marks that it could have.
        """
        program = self.force_program(unmarked)
        source_ids = [self._source.array(line) for line in sources]
        depths = self._source.depth, self._target.depth
        lengths = [
            max(len(source), len(target) + 1) if len(source) or len(target) else 0
            for source, target in zip(source_ids, target_ids, strict=True)
        ]
        for plan in batches_by_length(lengths, batch_size):
            batch = pair_batch(source_ids, target_ids, plan, depths)
            log_probs, truncates, attention, centres = jax.device_get(program(weights, batch))
            for row, index in enumerate(plan.indices):
                steps, words = len(target_ids[index]) + 1, len(source_ids[index])
                yield ForcedPair(
                    line=index,
                    log_probs=log_probs[row, :steps],
                    window_truncates=bool(truncates[row]),
                    attention=None if attention is None else attention[row, :steps, :words].copy(),
                    centres=None if centres is None else centres[row, :steps],
                )

    def _as_target(self, hypothesis: TokenHypothesis) -> np.ndarray:
        """Return a hypothesis's ids as an array for forced decoding. If the model has a speller,
        each id becomes a row that continues with the word's letters."""
        ids = np.array(hypothesis.ids, np.int32)
        if not self._target.depth:
            return ids
        return np.column_stack([ids, self._target.array(self._text(hypothesis))[:, 1:]])

    # Looking inside

    def heads(
        self, weights: Weights, source: str, target: str | TokenHypothesis
    ) -> dict[str, np.ndarray]:
        """Return each attention module's weights for one pair, as [head, query, key], by name."""

        def heads(model: "Model", batch: Batch) -> dict[str, Any]:
            from jaxmt.tasks.translation import programs

            return programs.heads(model, batch)

        if isinstance(target, TokenHypothesis):
            target_ids = self._as_target(target)
        elif self._target.marks:
            raise InputError(
                "this model writes alignment marks, and a given target has no marks: leave out the "
                "targets, to get the heads along the model's own translation"
            )
        else:
            target_ids = self._target.array(target)
        source_ids = self._source.array(source)
        words, steps = len(source_ids), len(target_ids) + 1
        plan = BatchPlan([0], 1, padded_width(max(words, steps)))
        depths = self._source.depth, self._target.depth
        padded = self._compile(heads)(weights, pair_batch([source_ids], [target_ids], plan, depths))
        cropped = {}
        for name, attention in padded.items():
            queries = words if "encoder." in name else steps
            keys = queries if name.endswith("self_attention") else words
            cropped[name] = attention[0, :, :queries, :keys].copy()
        return cropped

    def encode(self, weights: Weights, lines: Sequence[str], batch_size: int) -> np.ndarray:
        """Return the encoder's summary of each line, as [line, size]. A blank line's is zero."""

        def encode(model: "Model", tokens: Any) -> Any:
            from jaxmt.tasks.translation import programs

            return programs.encode(model, tokens)

        sources = [self._source.array(line) for line in lines]
        plans = list(batches_by_length([len(source) for source in sources], batch_size))
        plans = plans or [BatchPlan([], 1, BASE_WIDTH)]  # an empty batch still tells the size
        outputs = [self._compile(encode)(weights, self._pad_sources(sources, x)) for x in plans]
        vectors = np.zeros((len(lines), outputs[0].shape[1]), np.float32)
        for plan, output in zip(plans, outputs, strict=True):
            vectors[plan.indices] = output[: len(plan.indices)]
        return vectors

    def features(
        self, weights: Weights, sources: Sequence[Any], targets: Sequence[Any], batch_size: int
    ) -> Iterator[tuple[int, "Features"]]:
        """Yield each pair's index and what the output layer reads at each step: [target, size].

        Here `sources` and `targets` are ids, not text, and the targets have no spellings.
        """

        def features(model: "Model", batch: Batch) -> "Features":
            from jaxmt.tasks.translation import programs

            return programs.output_features(model, batch)

        pairs = zip(sources, targets, strict=True)
        lengths = [max(len(source), len(target) + 1) for source, target in pairs]
        for plan in batches_by_length(lengths, batch_size):
            batch = pair_batch(sources, targets, plan, (self._source.depth, 0))
            output = self._compile(features)(weights, batch)
            for row, index in enumerate(plan.indices):
                crop = operator.itemgetter((row, slice(len(targets[index]) + 1)))
                yield index, jax.tree.map(crop, output)


def seed_from_text(text: str) -> int:
    """Return a number that depends only on `text` and fits a signed 32-bit integer."""
    return zlib.crc32(text.encode()) >> 1


def best_spellings(
    spell: Callable[["Features"], "Hypotheses"],
    word_features: Sequence["Features"],
    tokenizer: SpellingTokenizer,
) -> Iterator[tuple[str, float]]:
    """Yield the best spelling and its log-probability for each unknown word's features.

    `spell` is the compiled `programs.spell`. Training text may contain a typed `<unk>`, so the
    speller may write one. The second best spelling is then taken instead.
    """
    for start in range(0, len(word_features), WORDS_PER_SPELLING_BATCH):
        block = list(word_features[start : start + WORDS_PER_SPELLING_BATCH])
        padded = block + block[-1:] * (WORDS_PER_SPELLING_BATCH - len(block))
        output = spell(jax.tree.map(lambda *rows: np.stack(rows), *padded))
        for row in range(len(block)):
            if not np.isfinite(output.scores[row, 0]):
                raise InputError(DIVERGED)
            ranked = zip(
                output.tokens[row], output.lengths[row], output.log_probs[row], strict=True
            )
            best, second = (
                (tokenizer.word(letters[:length]), float(log_prob))
                for letters, length, log_prob in ranked
            )
            yield second if best[0] == RESERVED[UNK] else best


def _decoded_hypotheses(
    output: "Hypotheses", row: int, options: SearchOptions | SamplingOptions, length_limit: float
) -> list[TokenHypothesis]:
    """Convert one sentence's results from the arrays of a search or sampler to `TokenHypothesis`es.

    `row` is the sentence's index in the batch `output`. A hypothesis with at least `length_limit`
    ids is marked as cut off. If none has a finite score, an `InputError` blames
    `options.min_length` or a diverged model.
    """
    columns = (column[row].tolist() for column in output)
    hypotheses = [
        TokenHypothesis(
            ids=ids[:length],
            peaks=[position - options.frame[0] for position in peaks[: length + 1]],
            score=score,
            log_prob=log_prob,
            reached_limit=length >= length_limit,
        )
        for ids, peaks, length, log_prob, score in zip(*columns, strict=True)
        if score > -math.inf
    ]
    if hypotheses:
        return hypotheses
    if options.min_length and not np.isnan(output.scores[row]).any():
        ban = f" and no_repeat_ngram={options.no_repeat_ngram}" if options.no_repeat_ngram else ""
        raise InputError(
            f"the search found no output with min_length={options.min_length}{ban}: "
            "lower the minimum length"
        )
    raise InputError(DIVERGED)
