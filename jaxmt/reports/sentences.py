"""A row's scores taken apart sentence by sentence, from what its runs stored with them."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxmt.config.merging import merge
from jaxmt.inspection.sentences import MAX_TRACED_WORDS
from jaxmt.metrics import sentence_bleu
from jaxmt.metrics.metric import SentenceStatistics
from jaxmt.metrics.significance import summarize
from jaxmt.metrics.translation import TOKENISED
from jaxmt.models.vocabularies import with_plugin
from jaxmt.reports.checked_rows import FinishedSeed, SentenceCounts
from jaxmt.reports.table import LengthBucket
from jaxmt.runtime.digests import digest_bytes, digest_json
from jaxmt.runtime.errors import InputError
from jaxmt.store.results import AlignmentStep, Example, ScoredSentences, ScoredText
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import multilingual, traits
from jaxmt.tasks.opened import PluginFiles
from jaxmt.tasks.splits import load_held_out_again
from jaxmt.tasks.translation.traces import Trace, make_trace
from jaxmt.text.lines import checksum


def _stored_sentences(seed: FinishedSeed, split: str, evaluation: str) -> ScoredSentences | None:
    """Return the sentences and translations that a run or an outside system stored for a split, or
    None. `evaluation` is the name of a `sweep evaluate`, or ""."""
    return seed.run.scored_sentences(split, evaluation) if seed.run else seed.sentences.get(split)


def read_sentences(
    seed: FinishedSeed, split: str, evaluation: str
) -> tuple[SentenceCounts | None, ScoredSentences | None]:
    """Return a trial's statistics for each sentence of a split, and the text that they are of, as
    far as they are stored. A trial from a file of results has no text."""
    counts = seed.sentence_counts.get(split)
    if stored := _stored_sentences(seed, split, evaluation):
        text = "\n".join([*stored.sources, *stored.references]).encode(errors="backslashreplace")
        lengths = [len(source.split()) for source in stored.sources]
        counts = SentenceCounts(digest_bytes(text), lengths, stored.bleu_counts, stored.statistics)
    if counts and (scores := seed.result.splits.get(split)) and scores.by_pair:
        # A row of bilingual models may have no text, so its files' checksums stand for that.
        counts = dataclasses.replace(counts, text_sha256=digest_json(scores.data.sha256))
    return counts, stored


def scored_text(seed: FinishedSeed, split: str, evaluation: str) -> ScoredText:
    """Return the sources of a split, and all the references that the trial was scored against.

    If the run has not stored them in that form, they are read from the corpus again.
    """
    scores, stored = seed.result.splits[split], _stored_sentences(seed, split, evaluation)
    if scores.by_pair:
        raise InputError(
            "a multilingual table takes no outside systems or added metrics. Use `sweep evaluate` "
            "with decode.scores or decode.metric, or `jaxmt evaluate` on eval/test.PAIR.txt"
        )
    if stored and stored.as_scored:
        return stored.as_scored
    is_tokenised, digests = scores.signature in (None, TOKENISED), scores.data.sha256[1:]
    if stored:
        is_complete = (
            len(digests) == 1 if is_tokenised else digests == [checksum(stored.references)]
        )
        if is_complete or not seed.run:
            return ScoredText(stored.sources, [stored.references])
    if not seed.run:
        raise InputError("a file of results holds no sentences; use the sweep's folder")
    reason = "the data has changed"
    try:
        found = load_held_out_again(seed.run.config(), seed.run).get(split)
        if found and found.identity().has_checksums(scores.data.sha256):
            found = found if is_tokenised else found.untouched or found
            return ScoredText(found.sources, found.references)
    except InputError as error:
        reason = str(error)
    raise InputError(
        f"{seed.run.path} has not stored its {split} references, and they cannot be read again "
        f"({reason}); `jaxmt sweep evaluate` makes an evaluation that has them"
    )


@dataclasses.dataclass(frozen=True)
class Texts:
    """A row's scored sentences and its translations of them. Lines count from 1."""

    sources: list[str]
    references: list[str]
    hypotheses: list[list[str]]  # [seed, sentence]
    # These are of the row's first finished seed. An outside system has none of them.
    run: RunFolder | None
    example: Example | None
    alignment: AlignmentStep | None  # the step whose attention links words
    language_pairs: Sequence[str] = ()  # of each line, in a multilingual run

    def pair(self, line: int) -> tuple[str, str]:
        """Return the source and the reference of a line."""
        return self.sources[line - 1], self.references[line - 1]

    def languages(self, line: int) -> tuple[str, str]:
        """Return the codes of a line's source and target language. They are empty for an outside
        system."""
        if not self.language_pairs:
            return self._run_languages
        source, _, target = self.language_pairs[line - 1].partition("-")
        return source, target

    @functools.cached_property
    def _run_languages(self) -> tuple[str, str]:
        """The codes of the run's languages, which are empty if it is missing or damaged."""
        with contextlib.suppress(InputError):
            if self.run:
                return traits.written_languages(self.run.config())
        return "", ""

    def can_trace(self, line: int) -> bool:
        """Return True if the line's source is not blank, and the pair is short enough to draw."""
        source, reference = self.pair(line)
        longest = max(len(source.split()), len(reference.split()))
        return bool(source.strip()) and longest <= MAX_TRACED_WORDS

    def trace(self, line: int, plugin: PluginFiles) -> Trace:
        """Return the first seed's attention and probabilities along the line's reference.

        The run has stored these for one line. For any other, the model is loaded.
        """
        assert self.run and self.example, "an outside system has no model"
        config, pair = merge(self.run.config(), {"plugin": plugin or ""}), self.pair(line)
        tokenizers = with_plugin(config, self.run.tokenizers())
        if self.language_pairs:
            config = multilingual.pair_configs(config)[self.language_pairs[line - 1]]
            tokenizers = multilingual.with_tag(tokenizers, config)
        if line == (stored := self.example).line:
            trace = make_trace(
                config, tokenizers, pair, stored.log_probs, stored.attention, stored.centres
            )
        else:
            from jaxmt.tasks.translation.loading import RestoredRuns  # This imports JAX.

            model = RestoredRuns([self.run], "best", plugin)
            engine = model.engine.for_direction(config) if self.language_pairs else model.engine
            forced = next(engine.force_decode(model.weights, pair[:1], pair[1:], 1))
            trace = make_trace(
                config, tokenizers, pair, forced.log_probs, forced.attention, forced.centres
            )
        return dataclasses.replace(trace, alignment=self.alignment)

    def trace_if_possible(self, line: int, plugin: PluginFiles) -> Trace | None:
        """Return the first seed's attention and probabilities along a line's reference, or None if
        the run is damaged or needs a plugin that was not given."""
        with contextlib.suppress(InputError):
            return self.trace(line, plugin)
        return None


@dataclasses.dataclass(frozen=True)
class SentenceDifference:
    """A sentence that two rows translate differently. Each list has an item for each row."""

    line: int  # from 1
    source: str
    reference: str
    translations: list[str]  # by the row's median seed
    bleu: list[float]  # the mean over the row's seeds


@dataclasses.dataclass(frozen=True)
class Breakdown:
    """The statistics of each sentence for each of a row's seeds, with the text if it is stored."""

    text_sha256: str
    lengths: np.ndarray  # [sentence], in source words
    counts: np.ndarray  # BLEU's, as [seed, sentence, count]; empty if the task has no BLEU
    texts: Texts | None
    # For each seed, the statistics of its other scores, by their keys in a report.
    statistics: Sequence[Mapping[str, SentenceStatistics | None]] = ()
    pair_sizes: Sequence[int] = ()  # the number of sentences of each language pair, if multilingual
    _resampled: dict[str, np.ndarray | None] = dataclasses.field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, seeds: Sequence[FinishedSeed], split: str, evaluation: str) -> "Breakdown | None":
        """Return the seeds' breakdown, or None unless all of them stored the same sentences."""
        stored = [read_sentences(seed, split, evaluation) for seed in seeds]
        counted = [counts for counts, _ in stored if counts]
        if len(counted) < len(seeds) or len({counts.text_sha256 for counts in counted}) != 1:
            return None
        first_scores = seeds[0].result.splits.get(split)
        language_pairs = multilingual.pair_of_line(first_scores) if first_scores else []
        with_text, texts = [x for _, x in stored if x and x.bleu_counts], None
        if len(with_text) == len(seeds):
            texts = Texts(
                sources=with_text[0].sources or [""] * len(with_text[0].references),
                references=with_text[0].references,
                hypotheses=[sentences.hypotheses for sentences in with_text],
                run=seeds[0].run,
                example=with_text[0].example,
                alignment=seeds[0].result.evaluation.link_alignment,
                language_pairs=language_pairs,
            )
        statistics = []
        for seed, counts in zip(seeds, counted, strict=True):
            added = scores.added if (scores := seed.result.splits.get(split)) else {}
            statistics.append({**counts.statistics, **{x: added[x].sentences for x in added}})
        bleu_counts = np.array([counts.bleu_counts for counts in counted], np.int32)
        lengths = np.array(counted[0].lengths)
        pair_sizes = list(collections.Counter(language_pairs).values())
        return cls(counted[0].text_sha256, lengths, bleu_counts, texts, statistics, pair_sizes)

    @property
    def has_bleu(self) -> bool:
        """False for a language model or a plugin's task."""
        return bool(self.counts.size)

    def resampled_scores(self, key: str) -> np.ndarray | None:
        """Return the score with this key on each bootstrap resample of the sentences, as
        [resample, seed], or None unless every seed has statistics for it.

        Rows with the same sentences get the same resamples.
        """
        if key not in self._resampled:
            self._resampled[key] = self._resample(key)
        return self._resampled[key]

    def _resample(self, key: str) -> np.ndarray | None:
        """Compute the score `key` on each bootstrap resample, as [resample, seed]. Return None if a
        seed lacks the statistics, or if a result is not finite."""
        if key == "bleu" and self.has_bleu:
            return self._resampled_mean(self.counts, sentence_bleu.bleu_of_each)
        by_seed = [statistics for seed in self.statistics if (statistics := seed.get(key))]
        if not by_seed or len(by_seed) < len(self.statistics):
            return None
        try:
            values = np.array([statistics.values for statistics in by_seed], float)
        except ValueError:  # The seeds' files disagree, so one of them has been edited.
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self._resampled_mean(values, by_seed[0].score_of)
        return scores if np.isfinite(scores).all() else None

    def _resampled_mean(self, counts: np.ndarray, score_of: Callable) -> np.ndarray:
        """Return the mean over the language pairs of a score, on each resample.

        Each pair is resampled on its own. Pairs with equally many sentences get the same resamples,
        as they should if they are translations of one text.
        """
        parts = np.split(counts, np.cumsum(self.pair_sizes[:-1], dtype=int), axis=1)
        return np.mean([sentence_bleu.resampled_by_seed(x, score_of) for x in parts], axis=0)

    def has_same_sentences(self, other: "Breakdown") -> bool:
        """Return True if both rows were scored on the same sources and references."""
        return self.text_sha256 == other.text_sha256

    def bleu(self, sentences: np.ndarray | slice = slice(None)) -> list[float]:
        """Return each seed's corpus BLEU on the sentences with these indices."""
        return sentence_bleu.bleu_of_each(self.counts[:, sentences].sum(axis=1)).tolist()

    def by_length(self) -> list[LengthBucket]:
        """Return the corpus BLEU of each bucket of source lengths."""
        if not (self.has_bleu and self.lengths.any()):
            return []
        return [
            LengthBucket(shortest, longest, len(sentences), summarize(self.bleu(sentences)))
            for shortest, longest, sentences in sentence_bleu.length_buckets(self.lengths)
        ]

    @functools.cached_property
    def _sentence_bleu(self) -> np.ndarray:
        """The smoothed BLEU of each single sentence, as [seed, sentence]."""
        return sentence_bleu.bleu_of_each(self.counts, single=True)

    def typical_translation(self, line: int) -> tuple[str, float]:
        """Return the median seed's translation of a line (from 1) and the seeds' mean BLEU."""
        assert self.texts
        scores = self._sentence_bleu[:, line - 1]
        median = np.argsort(scores, kind="stable")[len(scores) // 2]
        return self.texts.hypotheses[median][line - 1], float(scores.mean())

    def most_different(self, other: "Breakdown", count: int) -> list[SentenceDifference]:
        """Return up to `count` sentences on which the two rows' mean sentence BLEU differs most."""
        assert self.texts
        means = np.array([row._sentence_bleu.mean(axis=0) for row in (self, other)])
        gaps = abs(means[0] - means[1])
        return [
            SentenceDifference(
                line=index + 1,
                source=self.texts.sources[index],
                reference=self.texts.references[index],
                translations=[row.typical_translation(index + 1)[0] for row in (self, other)],
                bleu=means[:, index].tolist(),
            )
            for index in np.argsort(-gaps, kind="stable")[:count].tolist()
            if gaps[index]
        ]
