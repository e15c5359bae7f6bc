"""Scoring a translation model on dev and test sets: perplexity, BLEU, chrF, TER and AER."""

import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxmt.config.schema import Config, DecodeConfig
from jaxmt.config.settings import listed
from jaxmt.data.splits import DropReason, Split
from jaxmt.inference.results import ForcedPair, total_scores
from jaxmt.metrics import translation
from jaxmt.metrics.alignment import alignment_scores
from jaxmt.metrics.applications import METRICS
from jaxmt.metrics.metric import ranking_statistics, values_of
from jaxmt.metrics.preparation import prepare
from jaxmt.metrics.sentence_bleu import bleu_counts
from jaxmt.metrics.word_frequency import word_scores
from jaxmt.store.results import (
    AlignmentStep,
    Evaluation,
    Example,
    RuleScores,
    ScoredSentences,
    ScoredText,
    SplitScores,
)
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import multilingual, scoring, traits
from jaxmt.tasks.traits import SOURCE, TARGET
from jaxmt.tasks.translation.alignment import candidate_steps, word_links
from jaxmt.tasks.translation.engine import Engine, Weights
from jaxmt.tasks.translation.processing import Postprocessor, Sentences, moses_tokenized
from jaxmt.text import paragraphs, pretokenize
from jaxmt.text.links import Dictionary, Link

# For each line, the translations of its sentences, tokenised as the model writes them.
Outputs = Sequence[Sequence[str]]

# The length of the sentence whose attention is kept for the report: longer than a narrow window,
# and short enough to read.
EXAMPLE_WORDS = 16
# A perplexity per word is not recorded if it is this large, since it says nothing.
MAX_WORD_PERPLEXITY = 1e100


def dev_scores(
    engine: Engine, weights: Weights, dev: Split, dictionary: Dictionary
) -> dict[str, float]:
    """Return the quick dev scores by which training picks its best checkpoint.

    "perplexity" is always there. The dev set is also translated if train.dev_beam_size is set or
    train.best_metric needs it. That adds train.best_metric, "bleu" unless the task has an
    application's metric, and "score" if decode.metric is not BLEU. A multilingual run's scores
    are the means over its language pairs.
    """
    by_pair = [
        _bilingual_dev_scores(own_engine, weights, config, part, dictionary)
        for own_engine, config, part in _directions(engine, engine.network.config, dev)
    ]
    if len(by_pair) == 1:
        return by_pair[0]
    names = (name for name in by_pair[0] if all(name in scores for scores in by_pair))
    return {name: multilingual.mean_over_pairs(name, [x[name] for x in by_pair]) for name in names}


def _directions(engine: Engine, config: Config, split: Split) -> list[tuple[Engine, Config, Split]]:
    """Return the engine, the config and the lines with which to score each language pair of a
    split. They are the arguments themselves unless the run is multilingual."""
    parts = multilingual.bilingual_parts(config, split)
    return [(engine.for_direction(x) if split.by_pair else engine, x, part) for x, part in parts]


def _bilingual_dev_scores(
    engine: Engine, weights: Weights, config: Config, dev: Split, dictionary: Dictionary
) -> dict[str, float]:
    """Return `dev_scores` for the dev set of one language pair."""
    forced = engine.score_pairs(weights, dev.sources, dev.targets, config.decode.batch_size)
    scores, best_metric = {"perplexity": forced.perplexity}, config.train.best_metric
    beam_size = config.train.dev_beam_size or int(best_metric != "perplexity")
    if not beam_size or not math.isfinite(forced.perplexity):
        return scores
    decode = dataclasses.replace(config.decode, beam_size=beam_size, mbr="none")
    translations = _Translations(engine, weights, config, decode, dev, dictionary)
    scorer = _Scorer(config, dev)
    if decode.replace_unk and (steps := candidate_steps(config)):
        outputs = _best_replacement(translations, steps, scorer).outputs
    else:
        outputs = translations.outputs()
    if decode.metric not in METRICS:
        scores["bleu"] = scorer.score("bleu", outputs)
    if best_metric in translation.LABELS and best_metric not in scores:
        scores[best_metric] = scorer.score(best_metric, outputs)
    if decode.metric != "bleu":
        texts = list(map(paragraphs.joined, outputs))
        scores["score"] = scoring.main_score(config, texts, dev.targets, dev.sources)
    return scores


def evaluate(
    engine: Engine,
    weights: Weights,
    config: Config,
    splits: Mapping[str, Split],
    run: RunFolder,
    evaluation: str = "",
    dictionary: Dictionary | None = None,
) -> Evaluation:
    """Return the full scores of every split, and save the splits' translations in the run.

    The dev split must come first, because it chooses the decoder step whose attention aligns words
    in the other splits; in a multilingual run, its first language pair does. `evaluation` is the
    name of a `sweep evaluate`, whose files get a subfolder, or "" for the run's own result.
    `dictionary` translates the source words that replace unknown ones.
    """
    scoring_run = _ScoringRun(weights, config, run, dictionary or {})
    all_scores: dict[str, SplitScores] = {}
    for name, split in splits.items():
        scored = [
            scoring_run.score(*direction, chooses_steps=name == "dev" and not number)
            for number, direction in enumerate(_directions(engine, config, split))
        ]
        if scored[0].replaced is not None:
            replaced = [line for part in scored for line in part.replaced or ()]
            run.write_hypotheses(f"{name}.replaced", replaced, evaluation)
        run.write_hypotheses(name, [line for part in scored for line in part.lines], evaluation)
        scores, sentences = scored[0].scores, scored[0].sentences
        if split.by_pair:
            by_pair = dict(zip(split.by_pair, scored, strict=True))
            for pair, part in by_pair.items():
                run.write_hypotheses(f"{name}.{pair}", part.lines, evaluation)
            scores = multilingual.mean_scores({pair: x.scores for pair, x in by_pair.items()})
            scores = dataclasses.replace(scores, data=split.identity().record())
            sentences = multilingual.joined_sentences([part.sentences for part in scored])
        run.write_sentences(name, sentences, evaluation)
        all_scores[name] = scores
    return Evaluation(
        splits=all_scores,
        decode=config.decode.to_dict() | {"dictionary": Path(config.decode.dictionary).name},
        alignment=scoring_run.replacement_step,
        link_alignment=scoring_run.link_step or scoring_run.replacement_step,
        sentences_per_second=scoring_run.speed,
        lower_is_better=scoring.lower_is_better(config),
    )


class _Scored(NamedTuple):
    """The scores and the outputs of one language pair's dev or test set."""

    scores: SplitScores
    sentences: ScoredSentences
    lines: list[str]  # the translations, as they were scored
    replaced: list[str] | None  # the same with unknown words replaced, if the model aligns words


class _ScoringRun:
    """Scores one split after another, and remembers the decoder steps that the dev set chose.

    Attributes:
        replacement_step: The step whose attention replaces unknown words.
        link_step: The step whose attention aligns words, if true alignments have chosen one.
        speed: The sentences per second of the latest search.
    """

    def __init__(
        self, weights: Weights, config: Config, run: RunFolder, dictionary: Dictionary
    ) -> None:
        self._weights, self._run, self._dictionary = weights, run, dictionary
        self._word_counts, self._candidates = run.word_counts() or {}, candidate_steps(config)
        self.replacement_step = traits.default_alignment(config)
        self.link_step: AlignmentStep | None = None
        self.speed: float | None = None

    def score(self, engine: Engine, config: Config, split: Split, chooses_steps: bool) -> _Scored:
        """Translate and score the split. With `chooses_steps`, try each step's attention."""
        decode, weights, scorer = config.decode, self._weights, _Scorer(config, split)
        forced = list(engine.force_decode(weights, split.sources, split.targets, decode.batch_size))
        scores = _forced_scores(config, split, forced)

        started = time.perf_counter()
        translations = _Translations(engine, weights, config, decode, split, self._dictionary)
        self.speed = len(split.sources) / (time.perf_counter() - started)
        outputs = translations.outputs()

        bleu_replaced = aer = replaced_lines = None
        if self.replacement_step and self._candidates:
            choices = self._candidates if chooses_steps else []
            replaced = _best_replacement(translations, choices or [self.replacement_step], scorer)
            self.replacement_step, replaced_lines = replaced.step, scorer.lines(replaced.outputs)
            if config.model.speller == "none":  # a speller leaves no unknown word to replace
                bleu_replaced = replaced.bleu
            if decode.replace_unk:
                outputs = replaced.outputs
            if split.gold:
                steps = [self.link_step or self.replacement_step, *choices]
                self.link_step, aer = _best_links(split, forced, steps, engine.tokenizers)

        sentences = _scored_sentences(split, outputs, forced, scorer)
        texts = list(map(paragraphs.joined, outputs))
        scores = dataclasses.replace(
            scorer.add_scores(scores, outputs),
            bleu_replaced=bleu_replaced,
            aer=aer,
            split_lines=translations.split_lines,
            reached_limit=translations.reached_limit,
            **word_scores(texts, split.targets, self._word_counts),
        )
        if decode.metric != "bleu":
            by_name = scoring.run_scores(config, texts, split.targets, split.sources)
            rule = _rule_baseline(config, self._run, split)
            scores = dataclasses.replace(scores, scores=values_of(by_name), rule=rule)
            sentences = dataclasses.replace(sentences, statistics=ranking_statistics(by_name))
        return _Scored(scores, sentences, scorer.lines(outputs), replaced_lines)


class SplitOutputs(NamedTuple):
    """A split's translations, with what is needed to score them."""

    tokenized: list[str]
    bleu_counts: list[list[int]]
    reached_limit: int  # the number of lines that the length limit cut off


def translate_split(
    engine: Engine,
    weights: Weights,
    config: Config,
    split: Split,
    dictionary: Dictionary,
    step: AlignmentStep | None,
) -> SplitOutputs:
    """Translate a split as `evaluate` does, but store nothing. Given a decoder `step`, its
    attention replaces unknown words."""
    translations = _Translations(engine, weights, config, config.decode, split, dictionary)
    outputs = translations.outputs(step)
    counts = _Scorer(config, split).bleu_counts(outputs)
    return SplitOutputs(list(map(paragraphs.joined, outputs)), counts, translations.reached_limit)


class _Translations:
    """The best translation of each line of a split. Constructing it runs the search.

    With decode.split_sentences, a line's sentences are translated one by one.
    """

    def __init__(
        self,
        engine: Engine,
        weights: Weights,
        config: Config,
        decode: DecodeConfig,
        split: Split,
        dictionary: Dictionary,
    ) -> None:
        tokenizers, raw_lines = engine.tokenizers, (split.untouched or split).sources
        self._postprocessor = Postprocessor(tokenizers, dictionary)
        self._sentences = Sentences(config, raw_lines, [decode.split_sentences] * len(raw_lines))
        sentences_by_line = self._sentences.by_line(self._sentences.texts)
        self._sources: list[str] = []
        for sentences, tokenized_line in zip(sentences_by_line, split.sources, strict=True):
            if len(sentences) == 1:
                self._sources.append(tokenized_line)
            elif traits.uses_moses(config, SOURCE):
                self._sources += moses_tokenized(config, tokenizers, sentences, SOURCE)
            else:
                self._sources += sentences
        self._best = [best for best, *_ in engine.search(weights, self._sources, decode)]
        # How many lines had several sentences, and how many had one that the limit cut off.
        self.split_lines = sum(len(sentences) > 1 for sentences in sentences_by_line)
        cut_off = self._sentences.by_line(best.reached_limit for best in self._best)
        self.reached_limit = sum(map(any, cut_off))

    def outputs(self, step: AlignmentStep | None = None) -> Outputs:
        """Return each line's translated sentences, as tokenised text.

        Given a decoder `step` ("emit" or "read"), each `<unk>` is replaced through that step's
        attention.
        """
        return self._sentences.by_line(
            self._postprocessor.text(best, source, step)
            for best, source in zip(self._best, self._sources, strict=True)
        )


class _Scorer:
    """Scores a split's translations as the `sacrebleu` command would score `translate`'s output.

    There are two exceptions, whose scores compare tokenised text and have no signature: a Moses run
    with decode.bleu_tokenize=none, and targets that are put in a normal form, such as trees.
    """

    def __init__(self, config: Config, split: Split) -> None:
        asked, self._language = config.decode.bleu_tokenize, config.data.target_lang
        uses_moses = traits.uses_moses(config, TARGET)
        self._detokenizes = uses_moses and asked != "none"
        self._is_standard = self._detokenizes or (not uses_moses and config.data.target == "text")
        scored = split.untouched or split if self._detokenizes else split
        self.text, self._references = (
            ScoredText(scored.sources, scored.references),
            scored.references,
        )
        targets = prepare([], self._references).targets
        self._tokenize = translation.choose_tokenizer(asked, self._language, targets)
        wanted = [*listed(config.decode.scores), config.train.best_metric]
        self._further = [name for name in wanted if name in translation.LABELS]

    def lines(self, outputs: Outputs) -> list[str]:
        """Return the translations as they are scored and saved: one string for each line, with its
        sentences joined, and detokenised if the references are plain text."""
        if self._detokenizes:
            outputs = [
                [pretokenize.moses_detokenize(sentence, self._language) for sentence in sentences]
                for sentences in outputs
            ]
        return list(map(paragraphs.joined, outputs))

    def score(self, name: str, outputs: Outputs) -> float:
        """Return the corpus score that is called "bleu", "chrf", "chrf++" or "ter"."""
        lines = self.lines(outputs)
        return translation.corpus_score(name, lines, self._references, self._tokenize)[0]

    def add_scores(self, scores: SplitScores, outputs: Outputs) -> SplitScores:
        """Return `scores` with BLEU, chrF and any further scores, each with its signature."""
        lines = self.lines(outputs)
        by_key = translation.translation_scores(
            lines, self._references, self._tokenize, self._further
        )
        if not self._is_standard:
            by_key |= {key: translation.TOKENISED for key in by_key if key.endswith("signature")}
        return dataclasses.replace(
            scores,
            bleu=by_key["bleu"],
            signature=by_key["signature"],
            chrf=by_key["chrf"],
            chrf_signature=by_key["chrf_signature"],
            chrf_plus=by_key.get("chrf++"),
            chrf_plus_signature=by_key.get("chrf++_signature"),
            ter=by_key.get("ter"),
            ter_signature=by_key.get("ter_signature"),
            bleu_tokenize=self._tokenize,
            normalization=by_key["normalization"],
        )

    def bleu_counts(self, outputs: Outputs) -> list[list[int]]:
        """Return each line's n-gram counts and lengths, from which a report resamples BLEU."""
        return bleu_counts(self.lines(outputs), self._references, self._tokenize)


def _forced_scores(config: Config, split: Split, forced_pairs: Sequence[ForcedPair]) -> SplitScores:
    """Return the scores that need no search: perplexity, and the share of pairs in which a local
    attention window leaves out a source word."""
    forced = total_scores(forced_pairs, split.targets, are_labels=config.model.output == "class")
    is_local = config.model.attention.window not in ("none", "global")
    truncated_share = sum(pair.window_truncates for pair in forced_pairs) / len(forced_pairs)
    is_moderate = forced.word_perplexity < MAX_WORD_PERPLEXITY
    return SplitScores(
        data=split.identity().record(),
        perplexity=forced.perplexity,
        tokens=forced.tokens,
        word_perplexity=forced.word_perplexity if is_moderate else None,
        unit=forced.unit,
        window_cut=truncated_share if is_local else None,
    )


@dataclasses.dataclass(frozen=True)
class _Replacement:
    """Translations whose unknown words were replaced by one step's attention, and their BLEU."""

    step: AlignmentStep
    outputs: Outputs
    bleu: float


def _best_replacement(
    translations: _Translations, steps: Sequence[AlignmentStep], scorer: _Scorer
) -> _Replacement:
    """Try replacing unknown words by the attention of each decoder step in `steps` ("emit",
    "read"), and return the result with the best BLEU. A tie goes to the earlier step."""
    replacements = []
    for step in steps:
        outputs = translations.outputs(step)
        replacements.append(_Replacement(step, outputs, scorer.score("bleu", outputs)))
    return max(replacements, key=lambda replacement: replacement.bleu)


def _best_links(
    split: Split,
    forced_pairs: Sequence[ForcedPair],
    steps: Sequence[AlignmentStep],
    tokenizers: Tokenizers,
) -> tuple[AlignmentStep, float]:
    """Return which of the decoder `steps` ("emit", "read") aligns words with the lowest alignment
    error rate (AER), and that rate.

    The split must have true alignments to compare with. A tie goes to the earlier step.
    """
    assert split.gold
    sure, possible = zip(*split.gold.links, strict=True)
    error_rates: dict[AlignmentStep, float] = {}
    for step in dict.fromkeys(steps):
        predicted: list[list[Link]] = [[] for _ in split.sources]
        for pair in forced_pairs:
            assert pair.attention is not None
            typed = split.gold.sources[pair.line], split.gold.targets[pair.line]
            tokenized = split.sources[pair.line], split.targets[pair.line]
            predicted[pair.line] = word_links(pair.attention, step, tokenizers, typed, tokenized)
        error_rates[step] = alignment_scores(predicted, sure, possible)["aer"]
    return min(error_rates.items(), key=lambda item: item[1])


def _rule_baseline(config: Config, run: RunFolder, split: Split) -> RuleScores | None:
    """Return the scores of a rule that needs no model, to show beside an application's scores.

    A classifier is compared with always giving the commonest class. A summariser is compared with
    copying as many of the source's first words as a training target has on average.
    """
    if config.model.output == "class":
        name, commonest = "the commonest class", run.tokenizers()[TARGET].words[0]
        outputs = [commonest if line.strip() else "" for line in split.targets]
    elif config.decode.metric == "rouge" and not split.of_files and (counts := run.word_counts()):
        train = run.read_manifest().data["train"]
        # Pairs that were dropped for any other reason are not counted in `lines`.
        masked = DropReason.EMPTY, DropReason.TOO_LONG, DropReason.OVERLAP, DropReason.LIMIT
        trained_lines = train.lines - sum((train.dropped or {}).get(why, 0) for why in masked)
        length = round(sum(counts.values()) / trained_lines)
        name = f"the first {length} words"
        outputs = [" ".join(line.split()[:length]) for line in split.sources]
    else:
        return None
    return RuleScores(name, scoring.scores(config, outputs, split.targets, split.sources))


def _scored_sentences(
    split: Split, outputs: Outputs, forced_pairs: Sequence[ForcedPair], scorer: _Scorer
) -> ScoredSentences:
    """Return what a report needs of a split: its text, its BLEU counts, and one pair's attention.

    The choice of that pair depends on the text alone, so every row of a table keeps the same one.
    """

    def distance_from_ideal_length(pair: ForcedPair) -> tuple[int, int]:
        lines = [split.targets[pair.line]]
        if not split.of_files:  # a source that is the path of a file has no length in words
            lines.append(split.sources[pair.line])
        return sum(abs(len(line.split()) - EXAMPLE_WORDS) for line in lines), pair.line

    example = min(forced_pairs, key=distance_from_ideal_length)
    is_as_scored = scorer.text == ScoredText(split.sources, [split.targets])
    return ScoredSentences(
        sources=split.sources,
        references=split.targets,
        hypotheses=list(map(paragraphs.joined, outputs)),
        bleu_counts=scorer.bleu_counts(outputs),
        as_scored=None if is_as_scored else scorer.text,
        example=Example(
            line=example.line + 1,
            log_probs=_rounded_down(example.log_probs),
            attention=_rounded_down(example.attention),
            centres=_rounded_down(example.centres),
        ),
    )


def _rounded_down(values: np.ndarray | None) -> Any:
    """Return an array as nested lists, rounded down to four decimals, or None for None.

    Rounding up could move an attention window's centre to the next source word.
    """
    return None if values is None else (np.floor(values.astype(float) * 1e4) / 1e4).tolist()
