"""From a config to checked training text. No JAX is imported, so bad input is refused at once."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxmt.config.merging import flatten, merge
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config
from jaxmt.config.settings import DATA_PATHS, listed, teacher_of
from jaxmt.data.alignments import (
    Alignments,
    LinkFile,
    align,
    check_aligner,
    links_of_selected_pairs,
)
from jaxmt.data.batches import BatchLayout, PairWeights, ResegmentedBatches, TrainingBatches
from jaxmt.data.encoded import EncodedPairs, TaggedSources
from jaxmt.data.language_pairs import of_one_pair
from jaxmt.data.overlap import LineHashes, SentenceSet
from jaxmt.data.prepared import Side, prepare
from jaxmt.data.splits import DropReason, Identity, Location, SplitRecord
from jaxmt.data.streams import BLOCK, Stream, Windows
from jaxmt.models import vocabularies
from jaxmt.models.pretrained import models as pretrained
from jaxmt.models.vocabularies import WordCounts
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder, Tokenizers, TrainedOn
from jaxmt.tasks import leaks, multilingual, splits, traits
from jaxmt.tasks.data_checks import SAMPLE_PAIRS, DataChecks, Findings, TrainingSample
from jaxmt.tasks.pair_weights import pair_weights
from jaxmt.tasks.traits import SOURCE, TARGET
from jaxmt.text.lines import MAX_PIECES, MAX_WORDS, Text, checksum
from jaxmt.text.scripts import compose, decomposed_lines
from jaxmt.text.tokenizers.sentencepieces import spaced_words
from jaxmt.text.tokenizers.words import UNK

# With subwords, a pair is also too long if it has more than this many characters for each word that
# data.max_length allows.
CHARACTERS_PER_WORD = 20
# If a corpus has n times this many distinct words, a unigram model learns from every n-th line.
UNIGRAM_TYPES = 300_000
_FILTER_DESCRIPTIONS = {
    DropReason.HELD_OUT: "whose source is held out",
    DropReason.OVERLAP: "that match a dev or test pair",
    DropReason.LIMIT: "beyond data.limit",
    DropReason.COPIES: "whose target copies the source",
    DropReason.RATIO: "past data.max_ratio",
    DropReason.REPEATS: "repeats",
}

log = logging.getLogger(__name__)


class TrainingData:
    """A run's training pairs, which stay on disk, and its dev and test sets, held in memory.

    Making one reads the corpus, and drops the pairs that are empty, too long, or match a dev or
    test pair. Trials that have the same `sharing_key` can use one object, so each method that
    depends on the model takes that model's config. `ancestors` holds the sentences that
    train.init_from was trained on.

    Attributes:
        given: The training corpus as the user has it, after holding out, filtering and mixing.
        sides: Its tokenised sources and targets.
        identity: Its name, size and checksums.
        usable: For each of its lines, whether that line is trained on without data.limit.
        used: For each of its lines, whether that line is trained on.
        dropped: The number of pairs that are not trained on, by `DropReason`.
        pair_count: The number of pairs in an epoch, in which data.weights may repeat some.
        held_out: The dev and test sets by name, or none if train.evaluate is off.
        trained_on: The hashes of all that this run and its ancestors are trained on.
    """

    def __init__(
        self,
        config: Config,
        ancestors: SentenceSet = splits.NOTHING_SEEN,
        taught: SentenceSet = splits.NOTHING_SEEN,
    ) -> None:
        """`ancestors` has the sentences that train.init_from was trained on, and `taught` those
        that train.teacher was trained on."""
        self._config = config
        self._tokenizers: dict[str, Tokenizers] = {}
        self._findings: dict[Hashable, Findings] = {}
        self._checks: DataChecks | None = None

        data, learns = config.data, traits.learns_from_data(config)
        has_user_splits = any(config[key] for key in DATA_PATHS) or data.holdout or data.pairs
        may_overlap = data.keep_overlap or traits.lacks_training_data(config)
        removes_overlap = has_user_splits and not may_overlap
        # A run that is not scored now may be scored later, so it must not see those sets either.
        needs_held_out = config.train.evaluate or removes_overlap
        # A bilingual baseline avoids every pair's sets, as the model that it is compared with does.
        of_all_pairs = merge(config, {"data.only_pair": ""}) if data.only_pair else config
        held_out = splits.load_held_out(of_all_pairs, seen=ancestors) if needs_held_out else {}
        self.held_out = held_out if config.train.evaluate else {}
        self._read_corpus(ancestors)
        usable = self._drop_empty_and_long_pairs()

        hashes = LineHashes.of_corpus(self.given, leaks.corpus_tags(config))
        by_target = splits.leaks_by_target(config, self._corpora()[0])
        self._leaking = np.zeros(len(usable), bool)
        if removes_overlap and config.train.evaluate:
            self.held_out = leaks.with_separate_dev(config, held_out, by_target)
        if data.only_pair:
            self.held_out = {
                name: of_one_pair(x, data.only_pair) for name, x in self.held_out.items()
            }
        if removes_overlap and held_out and learns and traits.has_source(config):
            self._leaking = leaks.leaking_pairs(config, self.given, hashes, held_out, by_target)
            self.dropped[DropReason.OVERLAP] = leaking = int(np.sum(usable & self._leaking))
            leaks.check_enough_is_left(self.given, leaking, int(usable.sum()))

        self.usable = self.used = usable & ~self._leaking
        if data.limit and learns:
            self.used = self._within_limit(data.limit)
            self.dropped[DropReason.LIMIT] = int(self.usable.sum() - self.used.sum())
        self._epoch_lines = self._lines_of_epoch(self.used)
        self.pair_count = len(self._epoch_lines)
        self.target_words = int(self.sides[TARGET].lengths[self._epoch_lines].sum())
        learned = hashes[self.used].as_set(by_target) if learns else SentenceSet()
        self.trained_on = TrainedOn(learned | taught, ancestors)

    @classmethod
    def sharing_key(cls, config: Config) -> Hashable:
        """Return a value that is equal for two configs if they can share one data object."""
        return (
            cls.__name__,
            str(flatten(config.data)),
            config.train.evaluate,
            config.train.init_from,
            teacher_of(config),
            bool(config.model.pretrained),
            traits.learns_from_data(config),
            traits.translates(config),
            (config.task, str(config.options)) if traits.is_plugin_task(config) else None,
        )

    # Reading the corpus

    def _read_corpus(self, ancestors: SentenceSet) -> None:
        """Read and tokenise the training corpus, and set `given`, `sides` and `identity`.

        `ancestors` holds the sentences that a parent run was trained on, which are never held out.
        """
        config = self._config
        corpus = splits.select_split(config, "train", ancestors)
        assert corpus
        self.given = corpus
        self._texts = self._texts_to_index(splits.as_model_reads(config, corpus))
        split_words = spaced_words if config.data.units == "unigram" else str.split
        self.sides = prepare(self._texts, split_words)

        lines = len(self.sides[SOURCE].lengths)
        tokenized_checksums = [side.sha256 for side in self.sides[: len(self._texts)]]
        checksums = [
            checksum(itertools.islice(corpus.texts[side], lines))
            if traits.uses_moses(config, side)
            else tokenized_checksum
            for side, tokenized_checksum in enumerate(tokenized_checksums)
        ]
        origins = [text.origin for text in self._texts]
        self.identity = Identity(
            corpus.name, corpus.synthetic, lines, checksums, origins, tokenized_checksums
        )

    def _texts_to_index(self, corpus: Location) -> list[Text]:
        """Return the corpus's texts to train on, from which `sides` is made: the sources and the
        first references, or a language model's one text."""
        return corpus.texts[:2]

    def _drop_empty_and_long_pairs(self) -> np.ndarray:
        """Return for each pair whether it is usable, and count the others in `dropped`. Refuse a
        corpus that has no usable pair."""
        max_length, (source, target) = self._config.data.max_length, self.sides
        empty = np.minimum(source.lengths, target.lengths) == 0
        has_limit = not traits.lacks_training_data(self._config)
        too_long = ~empty & (self.lengths() > max_length) & has_limit
        self.dropped: dict[str, int] = {
            DropReason.EMPTY: int(empty.sum()),
            DropReason.TOO_LONG: int(too_long.sum()),
            **self.given.dropped,
        }
        usable = ~empty & ~too_long
        if not usable.any():
            raise InputError(
                f"{' and '.join(self.identity.origins)} leave nothing to train on: {empty.sum()} "
                f"pairs have an empty side and {too_long.sum()} are longer than data.max_length "
                f"({max_length})"
            )
        return usable

    def language_pair_spans(self) -> dict[str, slice]:
        """Return the lines of each language pair by its name. A corpus that is not multilingual is
        one span, whose name is ""."""
        if not self.given.by_pair:
            return {"": slice(0, len(self.sides[SOURCE].lengths))}
        bounds = itertools.pairwise([0, *itertools.accumulate(self.given.sizes)])
        return dict(zip(self.given.by_pair, itertools.starmap(slice, bounds), strict=True))

    def numbers_in_files(self) -> np.ndarray:
        """Return each line's number from 0, before holding out and filtering. The count begins anew
        for each language pair, and runs on through the corpora of data.mix."""
        if self.given.by_pair:
            return np.concatenate([np.flatnonzero(part.kept) for part in self.given.parts])
        numbers = self.given.given_lines()
        return np.arange(self.identity.lines) if numbers is None else numbers

    @functools.cached_property
    def _indices(self) -> np.ndarray | None:
        """Each line's `batch.index`, or None if that is its own number. A bilingual baseline's
        lines have the indices that they have in a model of all the pairs."""
        numbers = self.given.given_lines()
        if not (pair := self._config.data.only_pair):
            return numbers
        every = splits.find_split(merge(self._config, {"data.only_pair": ""}), "train")
        assert every and numbers is not None
        return numbers + sum(every.sizes[: list(every.by_pair).index(pair)])

    def _within_limit(self, limit: int) -> np.ndarray:
        """Return for each line whether it is among the first `limit` usable ones of its language
        pair, in an order that no seed changes. Refuse a limit that the corpus does not reach."""
        used = np.zeros_like(self.usable)
        numbers = self.numbers_in_files()
        for name, span in self.language_pair_spans().items():
            order = span.start + self._order_for_limit(numbers[span])
            if len(chosen := order[self.usable[order]][:limit]) < limit:
                raise InputError(
                    f"data.limit is {limit:,}, but {name or self.given.name} has only "
                    f"{len(chosen):,} lines to train on; 0 takes them all"
                )
            used[chosen] = True
        return used

    def _order_for_limit(self, numbers: np.ndarray) -> np.ndarray:
        """Return the order in which data.limit takes the lines that have these `numbers` in the
        user's files. It is random, since a corpus may be sorted, and no filter changes it. NumPy
        promises that this older generator's numbers never change."""
        return np.argsort(np.random.RandomState(0).random_sample(numbers.max() + 1)[numbers])

    def _lines_of_epoch(self, used: np.ndarray) -> np.ndarray:
        """Return the numbers of the `used` lines, some repeated as data.weights or data.temperature
        asks."""
        data = self._config.data
        weights = np.array(list(map(float, listed(data.weights))))
        if data.pairs:
            spans = self.language_pair_spans()
            if empty := [name for name, span in spans.items() if not used[span].any()]:
                raise InputError(f"the language pair {empty[0]} has no pair left to train on")
            weights = np.array([used[x].sum() for x in spans.values()]) ** (
                1 / data.temperature - 1
            )
        return _epoch_lines(used, self.given.sizes, weights)

    def _corpora(self) -> list[Location]:
        """Return the first training corpus and those of data.mix or data.pairs, before holding
        out or filtering."""
        return [part.corpus for part in self.given.parts] or [self.given]

    def lengths(self) -> np.ndarray:
        """Return the least data.max_length at which each pair is trained on."""
        words = np.maximum(*(side.lengths for side in self.sides))
        if self._config.data.units == "words" and not self._config.model.pretrained:
            return words
        characters = np.maximum(*map(Side.characters, self.sides))
        lengths = np.maximum(words, -(-characters // CHARACTERS_PER_WORD))
        return np.where(characters > MAX_PIECES, MAX_WORDS + 1, lengths)

    # Describing and checking the data

    def identities(self) -> dict[str, Identity]:
        """Return the name, size and checksums of every split, the training data included."""
        held_out = {name: split.identity() for name, split in self.held_out.items()}
        return {"train": self.identity} | held_out

    def split_records(self) -> dict[str, SplitRecord]:
        """Return what a run's manifest stores about every split, the training data included."""
        return {"train": self.identity.record(dropped=self.dropped)} | {
            name: split.identity().record(left_out=split.left_out)
            for name, split in self.held_out.items()
        }

    def check(self, config: Config, run: RunFolder | None = None) -> Findings:
        """Return the data's statistics, warnings and any reason to refuse a new run, for this
        config's model. The result is cached, and the refusal is not raised.

        The checks use the tokenizers of `run` if it has a checkpoint or a result, and otherwise
        those that a new run would have.
        """
        scoring = config.decode.metric, config.decode.bleu_tokenize
        key = _vocabulary_key(config), scoring, traits.takes_updates(config)
        if key not in self._findings:
            if run and run.has_begun():
                tokenizers = vocabularies.with_plugin(config, run.tokenizers())
            else:
                tokenizers = self.initial_tokenizers(config)
            if not self._checks:
                seen = self.trained_on.own | self.trained_on.ancestors
                self._checks = DataChecks(config, self.held_out, self.sample_for_checks(), seen)
            self._findings[key] = self._checks.findings(config, tokenizers)
        return self._findings[key]

    def sample_for_checks(self) -> TrainingSample:
        """Return evenly spaced training pairs, both tokenised and as written, together with the
        corpus's size and drop counts, for `DataChecks`."""
        lines = untokenized_lines = self.sample(SAMPLE_PAIRS)
        if self._config.data.tokenize == "moses":
            step = -(-self.identity.lines // SAMPLE_PAIRS)
            sides = [list(itertools.islice(text, 0, None, step)) for text in self.given.texts[:2]]
            untokenized_lines = [sides[0], sides[-1]]  # a language model has only one text
        return TrainingSample(
            corpus=self.given,
            identity=self.identity,
            sides=self.sides,
            spans=self.language_pair_spans(),
            used=self.used,
            dropped=self.dropped,
            trained_on=self.trained_on,
            lines=lines,
            untokenized_lines=untokenized_lines,
        )

    def log_summary(self, config: Config, tokenizers: Tokenizers, parameters: int) -> None:
        """Log the sizes of the data, the vocabularies and the model that are about to be trained,
        and what has been dropped."""
        has_source = traits.has_source(config)
        is_new_language_model = not has_source and not config.model.pretrained
        if is_new_language_model and traits.context_length(config) > config.train.window:
            log.warning(
                "Positions past train.window are scored, but never trained. Raise train.window, "
                "or lower model.transformer.context"
            )
        source_size, target_size = (f"{len(tokenizer):,}" for tokenizer in tokenizers)
        sizes = f"a vocabulary of {target_size}"
        if has_source and not traits.sources_are_files(config):
            sizes = f"vocabularies of {source_size} and {target_size}"
        name = self.identity.name + (" (synthetic)" if self.identity.synthetic else "")
        examples = f"{self.pair_count:,} {'pairs' if has_source else 'lines'}"
        log.info("Training on %s: %s, %s, %s parameters", name, examples, sizes, f"{parameters:,}")
        if has_source and (dropped := describe_dropped(self.dropped)):
            log.info("%s", dropped)
        if (dev := self.held_out.get("dev")) and dev.left_out:
            log.info("Dropped %d dev pairs that match a test pair", len(dev.left_out))

    # Vocabularies

    def word_counts(
        self, side: int, first: bool = False, step: int = 1, within_limit: bool = False
    ) -> Counter[str]:
        """Count the words on one side of the usable pairs, ignoring data.weights.

        With `first`, count only each line's first word. With a `step`, count one line in so many.
        With `within_limit`, count only the pairs that data.limit leaves.
        """
        lines = self.used if within_limit else self.usable
        sampled = lines & (np.arange(len(lines)) % step == 0)
        by_type = self.sides[side].counts(sampled if sampled.any() else lines, first).tolist()
        counts = Counter[str]()
        for word, count in zip(self.sides[side].each_word(), by_type, strict=True):
            if count:
                counts[compose(word)] += count
        return counts

    def vocabulary_counts(self) -> list[WordCounts]:
        """Return the source's and the target's counts, from which vocabularies are learned. For a
        unigram model they come from a sample of the lines, which is enough."""
        data = self._config.data
        types = max(side.types for side in self.sides) if data.units == "unigram" else 1
        step = -(-types // UNIGRAM_TYPES)
        counts = [
            WordCounts(self.word_counts(side, False, step), self.word_counts(side, True, step))
            for side in (SOURCE, TARGET)
        ]
        prefixes = compose(data.source_prefix).split() + multilingual.tags(self._config)
        counts[SOURCE].words.update(dict.fromkeys(prefixes, len(self._lines_of_epoch(self.usable))))
        return counts

    def learn_tokenizers(self, config: Config) -> Tokenizers:
        """Return tokenizers that are newly learned from the training text."""
        return vocabularies.learn(config, self.vocabulary_counts(), multilingual.tags(config))

    def initial_tokenizers(self, config: Config) -> Tokenizers:
        """Return the tokenizers that a new run begins with: those of train.init_from or of
        model.pretrained, or else newly learned ones."""
        if (key := _vocabulary_key(config)) in self._tokenizers:
            return self._tokenizers[key]
        parent = config.train.init_from
        if parent:
            source, target = RunFolder(parent).tokenizers()
        elif config.model.pretrained:
            source, target = pretrained.tokenizers(config)
        else:
            source, target = self.learn_tokenizers(config)
        # Composing accents in the text would make a vocabulary's decomposed words unknown.
        if not (parent and (decomposed_lines(source.words) or decomposed_lines(target.words))):
            source, target = source.with_composed_accents(), target.with_composed_accents()
        source = source.framed(config.data.source_prefix, source.ends)
        source, target = vocabularies.with_plugin(config, (source, target))
        if UNK in source.frame[0]:
            raise InputError(
                f"the model's vocabulary lacks a part of data.source_prefix={source.prefix}; "
                "choose a prefix of words that the model knows"
            )
        if unknown := [x for x in multilingual.tags(config) if UNK in source.framed(x).frame[0]]:
            raise InputError(
                f"the model's vocabulary cannot write the tag {unknown[0]}, which asks for that "
                "language: train from the start, or leave the language out of data.pairs"
            )
        self._tokenizers[key] = source, target
        return source, target

    def adopt_run_tokenizers(self, config: Config, run: RunFolder) -> None:
        """Cache a run's stored tokenizers as the ones that `initial_tokenizers` returns, so that
        the files of model.pretrained are no longer needed.

        This does nothing unless the model is pretrained and the run has a checkpoint or a result.
        """
        if config.model.pretrained and run.has_begun():
            self._tokenizers.setdefault(_vocabulary_key(config), run.tokenizers())

    # Word alignments

    def check_links(self) -> None:
        """Refuse word alignments that cannot be read or, if none are given, a missing aligner. It
        does not run the aligner, which is slow."""
        if self._link_file():
            _ = self.aligned
        else:
            check_aligner()

    @functools.cached_property
    def aligned(self) -> Alignments:
        """The word alignments of the training pairs, from the user's file or from an aligner."""
        left_out = self._leaking | (self.usable & ~self.used)
        return align(self.sides, self._texts, self._link_file(), left_out)

    def _link_file(self) -> LinkFile | None:
        """Return the word alignments given for the training pairs, or None if any corpus lacks
        them."""
        data, corpora, files = self._config.data, self._corpora(), []
        for corpus in corpora:
            is_first = corpus is corpora[0]
            text = Text.file(Path(data.links)) if data.links and is_first else corpus.links
            is_from_user = data.links or data.train or not is_first
            base, reverse = (data.links_base, data.links_reversed) if is_from_user else (0, False)
            if text:
                files.append(LinkFile(text, base, reverse, corpus.texts[:2]))
            elif data.links:
                raise InputError(
                    f"data.links aligns the first corpus only, and {corpus.name} has no links: "
                    "put them beside its files as PREFIX.links, or drop data.links to use eflomal"
                )
        if len(files) < len(corpora):
            return None
        return links_of_selected_pairs(self.given, files) if self.given.parts else files[0]

    # Ids, batches and samples

    def encoded(self, tokenizers: Tokenizers, places: np.ndarray | None = None) -> EncodedPairs:
        """Return an epoch's pairs as ids. `places` has the source position that each target word
        is aligned with, which only data.annotation needs."""
        sources = None
        if tags := multilingual.tags(self._config):
            sources = TaggedSources(self.sides[SOURCE], tokenizers[SOURCE], tags, self.given.sizes)
        return EncodedPairs(
            self.sides,
            self.used,
            tokenizers,
            places,
            sources,
            self._epoch_lines,
            self._indices,
        )

    def batches(self, pairs: EncodedPairs, config: Config) -> TrainingBatches | Windows:
        """Return the training batches of the encoded `pairs`, for this config's seed and batch
        size."""
        return pair_batches(pairs, config, self.pair_weights(pairs, config))

    def pair_weights(self, pairs: EncodedPairs, config: Config) -> PairWeights | None:
        """Return the user's weights of the encoded `pairs` by epoch, or None if all are equal."""
        if not (config.train.pair_weights.startswith(PLUGIN) and traits.takes_updates(config)):
            return None
        index = pairs.given_lines(np.arange(self.pair_count))
        return pair_weights(config, pairs.lengths(), index, self.lines)

    def tokens_per_word(self, batches: TrainingBatches | Windows) -> float:
        """Return the mean number of target tokens per target word in an epoch of `batches`. A
        line's end marker counts as one token and as one word."""
        return batches.target_tokens / (self.target_words + self.pair_count)

    def lines(self, indices: np.ndarray) -> list[list[str]]:
        """Return the sources and the targets of the pairs at these indices of an epoch."""
        return [side.lines(self._epoch_lines[indices]) for side in self.sides]

    def sample(self, limit: int) -> list[list[str]]:
        """Return the sources and the targets of at most `limit` evenly spaced pairs."""
        return self.lines(np.arange(0, self.pair_count, -(-self.pair_count // limit)))

    def encoded_lengths(self, tokenizers: Tokenizers, indices: np.ndarray) -> list[np.ndarray]:
        """Return how many ids the sources and the targets have at these indices of an epoch."""
        return [
            np.array([len(tokenizer.array(line)) for line in lines])
            for tokenizer, lines in zip(tokenizers, self.lines(indices), strict=True)
        ]

    def longest_source_indices(self, count: int) -> np.ndarray:
        """Return where in an epoch the `count` sources with the most characters are."""
        characters = self.sides[SOURCE].characters()[self._epoch_lines]
        return np.argsort(characters, kind="stable")[-count:]


class LanguageData(TrainingData):
    """A language model's training text.

    Each line is paired with itself: the source tokenizer gives what the model reads, and the target
    tokenizer what it predicts. Blank lines are left out, and no line is too long.
    """

    def lengths(self) -> np.ndarray:
        """Return zeros, since data.max_length does not apply to a language model."""
        return np.zeros(len(self.sides[SOURCE].lengths), int)

    def _order_for_limit(self, numbers: np.ndarray) -> np.ndarray:
        """Return the lines in their own order, so that data.limit keeps the text continuous."""
        return np.arange(len(numbers))

    def learn_tokenizers(self, config: Config) -> Tokenizers:
        """Learn the input and the output tokenizer, both from the word counts of the one text."""
        counts = WordCounts(self.word_counts(SOURCE), self.word_counts(SOURCE, first=True))
        return vocabularies.learn(config, [counts, counts])

    def stream(self, pairs: EncodedPairs) -> Stream:
        """Return all the encoded lines, joined in order into one sequence of ids."""

        def lines() -> Iterator[np.ndarray]:
            for start in range(0, self.pair_count, BLOCK):
                yield from pairs.sources(np.arange(start, min(start + BLOCK, self.pair_count)))

        return Stream(lines(), pairs.depths[SOURCE])

    def batches(self, pairs: EncodedPairs, config: Config) -> Windows:
        """Return consecutive windows of the text, for truncated backpropagation."""
        return Windows(self.stream(pairs), config.train.batch_size, config.train.window)


def describe_dropped(dropped: Mapping[str, int]) -> str:
    """Return a sentence on how many training pairs were dropped and why, or "" if there is nothing
    to say. A filter that is switched on is named even if it dropped nothing."""
    filters = [
        f"{dropped[reason]:,} {description}"
        for reason, description in _FILTER_DESCRIPTIONS.items()
        if reason in dropped
    ]
    empty, too_long = dropped[DropReason.EMPTY], dropped[DropReason.TOO_LONG]
    if empty or too_long:
        unusable = (
            f"Dropped {empty} training pairs with an empty side and {too_long} longer than "
            "data.max_length"
        )
        return ", ".join([unusable, *filters])
    return f"Dropped training pairs: {', '.join(filters)}" if filters else ""


def pair_batches(
    pairs: EncodedPairs, config: Config, weights: PairWeights | None = None
) -> TrainingBatches:
    """Return the batches of some encoded pairs. With BPE dropout or subword sampling, every epoch
    splits the words afresh."""
    train = config.train

    def layout(lengths: Sequence[np.ndarray]) -> BatchLayout:
        return BatchLayout(lengths, train.batch_size, train.batch_tokens, train.shapes)

    if sampling_rate := config.data.bpe_dropout or config.data.sampling_alpha:
        return ResegmentedBatches(pairs, layout, config.seed, sampling_rate, weights)
    return TrainingBatches(pairs, layout(pairs.lengths()), config.seed, weights)


def _epoch_lines(
    used: np.ndarray, corpus_sizes: Sequence[int], by_corpus: np.ndarray
) -> np.ndarray:
    """Return the numbers of an epoch's lines, some repeated as the weights `by_corpus` ask.

    `used` says which lines are trained on, and `corpus_sizes` how many lines each mixed corpus has.
    The corpus with the least weight comes once, and the others in proportion: at 1.5 times that
    weight, every second pair comes twice.
    """
    lines = np.flatnonzero(used)
    if len(by_corpus) < 2:
        return lines
    shares = np.repeat(by_corpus / by_corpus.min(), corpus_sizes)[lines]
    repeats = np.diff(np.floor(np.cumsum(shares) + 1e-6), prepend=0).astype(int)
    return np.repeat(lines, repeats)


def _vocabulary_key(config: Config) -> str:
    """Return a cache key that is equal for two configs if new runs of them get the same
    tokenizers."""
    others = [config[key] for key in vocabularies.MODEL_SETTINGS]
    return str([flatten(config.data), flatten(config.options), others])
