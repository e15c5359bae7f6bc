"""From a config to checked training text. No JAX, so bad input is refused at once."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxmt.config.merging import flatten
from jaxmt.config.schema import Config, TrainConfig
from jaxmt.config.settings import DATA_PATHS, listed
from jaxmt.data.aligned import Aligned, LinkFile, align, check_aligner, of_selected_pairs
from jaxmt.data.batches import Layout, TrainingBatches
from jaxmt.data.encoded import EncodedPairs
from jaxmt.data.overlap import LineHashes, SentenceSet
from jaxmt.data.prepared import Side, prepare
from jaxmt.data.resegmenting import ResegmentedBatches
from jaxmt.data.splits import Identity, Location
from jaxmt.data.streams import Windows
from jaxmt.models import vocabularies
from jaxmt.models.pretrained import models as pretrained
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder, Tokenizers, TrainedOn
from jaxmt.tasks import leaks
from jaxmt.tasks.data_checks import DataChecks, Findings
from jaxmt.tasks.held_out import as_read, given, load_held_out
from jaxmt.tasks.task import task_of
from jaxmt.text.lines import MAX_PIECES, MAX_WORDS, Text, checksum
from jaxmt.text.scripts import compose, decomposed_lines
from jaxmt.text.tokenizers.unigram import spaced_words
from jaxmt.text.tokenizers.words import UNK

# When words are cut up, a pair is also too long past this many for each word of data.max_length.
CHARACTERS_PER_WORD = 20
# A corpus with n times this many distinct words gives a unigram model every n-th line.
UNIGRAM_TYPES = 300_000
_REASONS = {
    "held_out": "whose source is held out",
    "overlap": "that match a dev or test pair",
    "copies": "whose target copies the source",
    "ratio": "past data.max_ratio",
    "repeats": "repeats",
}

log = logging.getLogger(__name__)


class TrainingData:
    """The training pairs, on disk, and the held-out splits, in memory."""

    unit = "pairs"

    def __init__(self, config: Config, run: RunFolder | None = None) -> None:
        self._data, self._task = data, task = config.data, task_of(config)
        self._tokenizers: dict[str, Tokenizers] = {}
        self._findings: dict[tuple, Findings] = {}
        self._checks: DataChecks | None = None

        ancestors = leaks.seen_by_ancestors(config, run)
        has_own_files = any(config[key] for key in DATA_PATHS) or data.holdout
        keeps_apart = has_own_files and not (data.keep_overlap or task.lacks_training_data)
        # A run that is not scored now may be scored later, so it must not see those sets either.
        is_needed = config.train.evaluate or keeps_apart
        held_out = load_held_out(config, seen=ancestors) if is_needed else {}
        self.held_out = held_out if config.train.evaluate else {}
        self._read_corpus(config, ancestors)

        source, target = self.sides
        empty = np.minimum(source.lengths, target.lengths) == 0
        too_long = ~empty & (self.lengths() > data.max_length) & (not task.lacks_training_data)
        usable = ~empty & ~too_long
        self.dropped = {"empty": int(empty.sum()), "too_long": int(too_long.sum())}
        self.dropped |= self.given.dropped
        if not usable.any():
            raise InputError(
                f"{' and '.join(self.identity.origins)} leave nothing to train on: "
                f"{self.dropped['empty']} pairs have an empty side and {self.dropped['too_long']} "
                f"are longer than data.max_length ({data.max_length})"
            )

        hashes = LineHashes.of_corpus(self.given, leaks.tags_of(config))
        by_target = task.matches_targets(self._corpora()[0])
        self._leaking = np.zeros(len(usable), bool)
        if keeps_apart and config.train.evaluate:
            self.held_out = leaks.with_separate_dev(config, held_out, by_target)
        if keeps_apart and held_out and task.learns and task.sides[1:]:
            self._leaking = leaks.leaking_pairs(config, self.given, hashes, held_out, by_target)
            self.dropped["overlap"] = int(np.sum(usable & self._leaking))
            leaks.check_enough_is_left(self.given, self.dropped["overlap"], int(usable.sum()))

        self.used = usable & ~self._leaking
        self._epoch = _weighted(self.used, self.given.sizes, data.weights)
        self.pairs = len(self._epoch)
        self.target_words = int(target.lengths[self._epoch].sum())
        learned = hashes[self.used].as_set(by_target) if task.learns else SentenceSet()
        self.trained_on = TrainedOn(learned, ancestors)

    def _read_corpus(self, config: Config, ancestors: SentenceSet) -> None:
        """Set `given`, the training corpus as the user has it, its `sides` and its `identity`."""
        found = given(config, "train", ancestors)
        assert found
        self.given, location = found, as_read(config, found)
        self._texts = texts = self._prepared(config, location)
        words_of = spaced_words if config.data.units == "unigram" else str.split
        self.sides = prepare(texts, words_of)
        lines = len(self.sides[0].lengths)
        tokenized = [side.sha256 for side in self.sides[: len(texts)]]
        checksums = [
            checksum(itertools.islice(text, lines)) if self._task.needs_moses(side) else own
            for side, (text, own) in enumerate(zip(found.texts, tokenized, strict=False))
        ]
        origins = [text.origin for text in texts]
        self.identity = Identity(found.name, found.synthetic, lines, checksums, origins, tokenized)

    def _corpora(self) -> list[Location]:
        """Return the first corpus and those of data.mix, before any pair was selected."""
        return [part.corpus for part in self.given.parts] or [self.given]

    def _prepared(self, config: Config, location: Location) -> list[Text]:
        return location.texts[:2]

    def lengths(self) -> np.ndarray:
        """Return the least data.max_length at which each pair is trained on."""
        lengths = np.maximum(*(side.lengths for side in self.sides))
        if self._data.units == "words" and not self._task.config.model.pretrained:
            return lengths
        characters = np.maximum(*map(Side.characters, self.sides))
        lengths = np.maximum(lengths, -(-characters // CHARACTERS_PER_WORD))
        return np.where(characters > MAX_PIECES, MAX_WORDS + 1, lengths)

    def identities(self) -> dict[str, Identity]:
        return {"train": self.identity} | {
            k: split.identity() for k, split in self.held_out.items()
        }

    def describe(self) -> dict[str, Any]:
        facts = {name: identity.describe() for name, identity in self.identities().items()}
        facts["train"]["dropped"] = self.dropped
        for name, split in self.held_out.items():
            if split.left_out:
                facts[name]["left_out"] = [line + 1 for line in split.left_out]
        return facts

    def word_counts(self, side: int, first: bool = False, step: int = 1) -> Counter[str]:
        """Of the words in the pairs that are trained on, or of their first, unweighted. With a
        `step`, only one line in so many counts."""
        used = self.used & (np.arange(len(self.used)) % step == 0)
        counts = self.sides[side].counts(used if used.any() else self.used, first).tolist()
        found = Counter[str]()
        for word, count in zip(self.sides[side].each_word(), counts, strict=True):
            if count:
                found[compose(word)] += count
        return found

    def counts(self) -> list[tuple[Counter[str], Counter[str]]]:
        """What vocabularies are learned from. A unigram model needs only a sample."""
        types = max(side.types for side in self.sides) if self._data.units == "unigram" else 1
        step = -(-types // UNIGRAM_TYPES)
        found = [
            (self.word_counts(x, False, step), self.word_counts(x, True, step)) for x in (0, 1)
        ]
        words = compose(self._data.source_prefix).split()
        found[0][0].update(dict.fromkeys(words, self.pairs))
        return found

    def learn_tokenizers(self, config: Config) -> Tokenizers:
        return vocabularies.learn(config, self.counts())

    def first_tokenizers(self, config: Config) -> Tokenizers:
        """Those that a new run has: its parent's, or newly learned ones."""
        if (key := _vocabulary_key(config)) not in self._tokenizers:
            parent = config.train.init_from
            if parent:
                made = RunFolder(parent).tokenizers()
            elif config.model.pretrained:
                made = pretrained.tokenizers(config)
            else:
                made = self.learn_tokenizers(config)
            # Composing the text would make a vocabulary's decomposed words unknown.
            keeps = parent and any(decomposed_lines(x.words) for x in made)
            source, target = (x if keeps else x.composing() for x in made)
            source = source.framed(config.data.source_prefix, source.ends)
            source, target = vocabularies.with_plugin(config, (source, target))
            if UNK in source.frame[0]:
                raise InputError(
                    f"the model's vocabulary lacks a part of data.source_prefix={source.prefix}"
                )
            self._tokenizers[key] = source, target
        return self._tokenizers[key]

    def remember(self, config: Config, run: RunFolder) -> None:
        """Takes a begun run's tokenizers for those of its pretrained model, which may be gone."""
        if config.model.pretrained and run.has_begun():
            self._tokenizers.setdefault(_vocabulary_key(config), run.tokenizers())

    def check(self, config: Config, run: RunFolder | None = None) -> Findings:
        """With the tokenizers that the `run` has begun with, or else those of a new one."""
        decode = config.decode
        scoring = decode.metric, decode.bleu_tokenize, task_of(config).takes_updates
        key = _vocabulary_key(config), scoring
        if key not in self._findings:
            stored = run and run.has_begun() and vocabularies.with_plugin(config, run.tokenizers())
            seen = self.trained_on.own | self.trained_on.ancestors
            self._checks = self._checks or DataChecks(config, self.held_out, self, seen)
            tokenizers = stored or self.first_tokenizers(config)
            self._findings[key] = self._checks.findings(config, tokenizers)
        return self._findings[key]

    def announce(self, config: Config, tokenizers: Tokenizers, parameters: int) -> None:
        """Logs what is about to be trained."""
        source, target = (f"{len(tokenizer):,}" for tokenizer in tokenizers)
        single = self._task.reads_files or not self._task.sides[1:]
        sizes = f"a vocabulary of {target}" if single else f"vocabularies of {source} and {target}"
        name = self.identity.name + (" (synthetic)" if self.identity.synthetic else "")
        log.info(
            f"Training on {name}: {self.pairs:,} {self.unit}, {sizes}, {parameters:,} parameters"
        )
        if (dropped := describe_dropped(self.dropped)) and self._task.sides[1:]:
            log.info("%s", dropped)
        if (dev := self.held_out.get("dev")) and dev.left_out:
            log.info("Dropped %d dev pairs that match a test pair", len(dev.left_out))

    def check_links(self) -> None:
        """Reads the given ones, but does not wait for an aligner."""
        if self._link_file():
            _ = self.aligned
        else:
            check_aligner()

    @functools.cached_property
    def aligned(self) -> Aligned:
        return align(self.sides, self._texts, self._link_file(), self._leaking)

    def _link_file(self) -> LinkFile | None:
        """Return the links that the user gave for the training pairs, if any."""
        data, given = self._data, []
        corpora = self._corpora()
        for corpus in corpora:
            is_first = corpus is corpora[0]
            text = Text.file(Path(data.links)) if data.links and is_first else corpus.links
            is_users = data.links or data.train or not is_first
            base, reverse = (data.links_base, data.links_reversed) if is_users else (0, False)
            if text:
                given.append(LinkFile(text, base, reverse, corpus.texts[:2]))
            elif data.links:
                raise InputError(
                    f"data.links aligns the first corpus only, and {corpus.name} has no links: "
                    "put them beside its files as PREFIX.links, or drop data.links to use eflomal"
                )
        if len(given) < len(corpora):
            return None
        return of_selected_pairs(self.given, given) if self.given.parts else given[0]

    def encoded(self, tokenizers: Tokenizers, places: np.ndarray | None = None) -> EncodedPairs:
        return EncodedPairs(self.sides, self.used, tokenizers, places, lines=self._epoch)

    def batches(self, pairs: EncodedPairs, config: Config) -> TrainingBatches | Windows:
        return batches(pairs, config)

    def tokens_per_word(self, batches: TrainingBatches | Windows) -> float:
        """Of the targets. A line's end counts as one of each."""
        return batches.target_tokens / (self.target_words + self.pairs)

    def lines(self, indices: np.ndarray) -> list[list[str]]:
        """The sources and the targets of some of an epoch's pairs."""
        return [side.lines(self._epoch[indices]) for side in self.sides]

    def sample(self, limit: int) -> list[list[str]]:
        """The same, of at most that many, evenly spaced."""
        return self.lines(np.arange(0, self.pairs, -(-self.pairs // limit)))

    def encoded_lengths(self, tokenizers: Tokenizers, indices: np.ndarray) -> list[np.ndarray]:
        """Return how many ids the sources and the targets of some of an epoch's pairs have."""
        sides = zip(tokenizers, self.lines(indices), strict=True)
        return [np.array([len(tokenizer.array(x)) for x in lines]) for tokenizer, lines in sides]

    def with_longest_sources(self, count: int) -> np.ndarray:
        """Return the indices of the pairs of an epoch whose sources have the most characters."""
        return np.argsort(self.sides[0].characters()[self._epoch], kind="stable")[-count:]

    def given_sample(self, limit: int) -> list[list[str]]:
        """The same, before any tokenising."""
        step = -(-self.identity.lines // limit)
        sides = [list(itertools.islice(text, 0, None, step)) for text in self.given.texts[:2]]
        return [sides[0], sides[-1]]


def describe_dropped(dropped: Mapping[str, int]) -> str:
    """A filter that is on is named even if it dropped nothing."""
    counts = [f"{dropped[key]:,} {why}" for key, why in _REASONS.items() if key in dropped]
    if dropped["empty"] or dropped["too_long"]:
        usual = (
            "{empty} training pairs with an empty side and {too_long} longer than data.max_length"
        )
        return ", ".join([f"Dropped {usual.format(**dropped)}", *counts])
    return f"Dropped training pairs: {', '.join(counts)}" if counts else ""


def layout(lengths: Sequence[np.ndarray], train: TrainConfig) -> Layout:
    return Layout(lengths, train.batch_size, train.batch_tokens, train.shapes)


def batches(pairs: EncodedPairs, config: Config) -> TrainingBatches:
    if rate := config.data.bpe_dropout or config.data.sampling_alpha:
        arrange = functools.partial(layout, train=config.train)
        return ResegmentedBatches(pairs, arrange, config.seed, rate)
    return TrainingBatches(pairs, layout(pairs.lengths(), config.train), config.seed)


def _weighted(used: np.ndarray, sizes: Sequence[int], weights: str) -> np.ndarray:
    """An epoch's line numbers. The lightest corpus comes once, and the others in proportion: at 1.5
    times its weight, every second pair comes twice."""
    lines, own = np.flatnonzero(used), np.array(list(map(float, listed(weights))))
    if len(own) < 2:
        return lines
    shares = np.repeat(own / own.min(), sizes)[lines]
    return np.repeat(lines, np.diff(np.floor(np.cumsum(shares) + 1e-6), prepend=0).astype(int))


def _vocabulary_key(config: Config) -> str:
    sections = flatten(config.data), flatten(config.options)
    return str([*sections, *(config[key] for key in vocabularies.READS)])
