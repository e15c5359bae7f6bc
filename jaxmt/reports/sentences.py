"""A row's BLEU taken apart sentence by sentence, from what its runs stored with their scores."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from jaxmt.config.merging import merge
from jaxmt.inspection.sentences import MAX_TRACED_WORDS
from jaxmt.metrics import sentence_bleu
from jaxmt.metrics.significance import paired_bootstrap_test, summarize
from jaxmt.models.vocabularies import with_plugin
from jaxmt.reports.checked_rows import FinishedSeed, SentenceCounts
from jaxmt.reports.table import BootstrapDifference, LengthBucket
from jaxmt.runtime.digests import digest_bytes
from jaxmt.runtime.errors import InputError
from jaxmt.store.results import AlignmentStep, Example, ScoredSentences
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.opened import PluginFiles
from jaxmt.tasks.translation.traces import Trace, make_trace


def read_sentences(
    seed: FinishedSeed, split: str, evaluation: str
) -> tuple[SentenceCounts | None, ScoredSentences | None]:
    """Return a trial's BLEU counts for a split and the text that they are of, as far as they are
    stored. A trial from a file of results has no text."""
    if not seed.run:
        return seed.sentence_counts.get(split), None
    if not (stored := seed.run.scored_sentences(split, evaluation)):
        return None, None
    text = "\n".join([*stored.sources, *stored.references]).encode(errors="backslashreplace")
    lengths = [len(source.split()) for source in stored.sources]
    return SentenceCounts(digest_bytes(text), lengths, stored.bleu_counts), stored


@dataclasses.dataclass(frozen=True)
class Texts:
    """A row's scored sentences and its translations of them. Lines count from 1."""

    sources: list[str]
    references: list[str]
    hypotheses: list[list[str]]  # [seed, sentence]
    # These are of the row's first finished seed.
    run: RunFolder
    example: Example
    alignment: AlignmentStep | None  # the step whose attention links words

    def pair(self, line: int) -> tuple[str, str]:
        """Return the source and the reference of a line."""
        return self.sources[line - 1], self.references[line - 1]

    def can_trace(self, line: int) -> bool:
        """Return True if the line's source is not blank, and the pair is short enough to draw."""
        source, reference = self.pair(line)
        longest = max(len(source.split()), len(reference.split()))
        return bool(source.strip()) and longest <= MAX_TRACED_WORDS

    def trace(self, line: int, plugin: PluginFiles) -> Trace:
        """Return the first seed's attention and probabilities along the line's reference.

        The run has stored these for one line. For any other, the model is loaded.
        """
        config, pair = merge(self.run.config(), {"plugin": plugin or ""}), self.pair(line)
        tokenizers = with_plugin(config, self.run.tokenizers())
        if line == (stored := self.example).line:
            trace = make_trace(
                config, tokenizers, pair, stored.log_probs, stored.attention, stored.centres
            )
        else:
            from jaxmt.tasks.translation.loading import RestoredRuns  # This imports JAX.

            model = RestoredRuns([self.run], "best", plugin)
            forced = next(model.engine.force_decode(model.weights, pair[:1], pair[1:], 1))
            trace = make_trace(
                config, tokenizers, pair, forced.log_probs, forced.attention, forced.centres
            )
        return dataclasses.replace(trace, alignment=self.alignment)

    def trace_if_possible(self, line: int, plugin: PluginFiles) -> Trace | None:
        """Return `trace`, or None if the run is damaged or needs a plugin that was not given."""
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
    """The BLEU counts of each sentence for each of a row's seeds, with the text if it is stored."""

    text_sha256: str
    lengths: np.ndarray  # [sentence], in source words
    counts: np.ndarray  # [seed, sentence, count]
    texts: Texts | None

    @classmethod
    def read(cls, seeds: Sequence[FinishedSeed], split: str, evaluation: str) -> "Breakdown | None":
        """Return the seeds' breakdown, or None unless all of them stored the same sentences."""
        stored = [read_sentences(seed, split, evaluation) for seed in seeds]
        counted = [counts for counts, _ in stored if counts]
        if len(counted) < len(seeds) or len({counts.text_sha256 for counts in counted}) != 1:
            return None
        with_text, texts = [sentences for _, sentences in stored if sentences], None
        if (run := seeds[0].run) and len(with_text) == len(seeds):
            texts = Texts(
                sources=with_text[0].sources,
                references=with_text[0].references,
                hypotheses=[sentences.hypotheses for sentences in with_text],
                run=run,
                example=with_text[0].example,
                alignment=seeds[0].result.evaluation.link_alignment,
            )
        bleu_counts = np.array([counts.bleu_counts for counts in counted], np.int32)
        return cls(counted[0].text_sha256, np.array(counted[0].lengths), bleu_counts, texts)

    def has_same_sentences(self, other: "Breakdown") -> bool:
        return self.text_sha256 == other.text_sha256

    def bleu(self, sentences: np.ndarray | slice = slice(None)) -> list[float]:
        """Return each seed's corpus BLEU on the sentences with these indices."""
        return sentence_bleu.bleu_of_each(self.counts[:, sentences].sum(axis=1)).tolist()

    def by_length(self) -> list[LengthBucket]:
        """Return the corpus BLEU of each bucket of source lengths."""
        return [
            LengthBucket(shortest, longest, len(sentences), summarize(self.bleu(sentences)))
            for shortest, longest, sentences in sentence_bleu.length_buckets(self.lengths)
        ]

    @functools.cached_property
    def resampled(self) -> np.ndarray:
        """Each seed's BLEU on each bootstrap resample of the sentences, as [resample, seed]."""
        return sentence_bleu.resampled_by_seed(self.counts)

    def bootstrap(self, baseline: "Breakdown") -> BootstrapDifference:
        """Test this row's mean BLEU minus the baseline's, by a paired bootstrap over sentences."""
        difference = float(np.mean(self.bleu()) - np.mean(baseline.bleu()))
        resampled = self.resampled.mean(axis=1) - baseline.resampled.mean(axis=1)
        test = paired_bootstrap_test(difference, resampled)
        return BootstrapDifference(difference, test.low, test.high, test.p)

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
