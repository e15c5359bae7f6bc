"""`Translator`: a trained run, opened for translating, sampling, scoring and aligning."""

import copy
import dataclasses
import logging
from collections.abc import Iterable, Sequence

import numpy as np

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import convert, flatten
from jaxmt.config.schema import MAX_BEAM_SIZE, Config, DecodeConfig
from jaxmt.config.settings import language_pairs
from jaxmt.data.batches import Batch
from jaxmt.data.checks import unknown_share
from jaxmt.inference import length_limit
from jaxmt.inference.decoding import check_sampling, checked_lines
from jaxmt.inference.nbest import NBestLists, best_combinations, join_sentences, replace_repeats
from jaxmt.inference.results import Hypothesis, Scores, TokenHypothesis
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user
from jaxmt.store.results import AlignmentStep
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import splits, traits
from jaxmt.tasks.multilingual import choose_direction
from jaxmt.tasks.opened import OpenedModel, PathLike, PluginFiles
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.traits import SOURCE, TARGET
from jaxmt.tasks.translation.alignment import link_step, replacement_step, word_links
from jaxmt.tasks.translation.engine import Engine, seed_from_text
from jaxmt.tasks.translation.loading import RestoredRuns
from jaxmt.tasks.translation.processing import Postprocessor, Sentences, moses_tokenized
from jaxmt.tasks.translation.traces import Trace, make_trace, with_hypothesis
from jaxmt.text import pretokenize
from jaxmt.text.lines import Text
from jaxmt.text.links import Link, read_dictionary
from jaxmt.text.tokenizers.subwords import check_pieces

MAX_UNKNOWN_SHARE = 0.5  # input with a larger share of unknown words gets a warning

log = logging.getLogger(__name__)


class Translator(OpenedModel):
    """A trained encoder-decoder, or an ensemble of them. `jaxmt.load` returns one.

    The methods take lists of lines as plain text, and tokenise them as the run's training data was
    tokenised. If the model reads recordings or images, a line is the path of a file. Results come
    back in the order of the lines. An option that is left at None takes the value of the run's own
    `decode` setting. Unusable input or options raise `InputError`.

    Attributes:
        step: The training step of the loaded checkpoint. In an ensemble, the first member's.
    """

    _engine: Engine

    def __init__(
        self,
        runs: Sequence[RunFolder],
        checkpoint: str | int,
        plugin: PluginFiles = None,
        dictionary: PathLike | None = None,
    ) -> None:
        entries = read_dictionary(Text.file(expand_user(dictionary))) if dictionary else None
        self._restored = restored = RestoredRuns(runs, checkpoint, plugin)
        super().__init__(restored.engine, restored.weights, restored.steps[0], restored.members[0])
        self._run, self._config = restored.lead, restored.lead.config()
        self._needs_direction = bool(self._config.data.pairs)
        self._tokenizers = self._engine.tokenizers
        self._postprocessor = Postprocessor(self._tokenizers, entries or self._run.dictionary())
        self._replacement_step, self._link_step = replacement_step(self._run), link_step(self._run)
        self._replaces_by_default = self._config.decode.replace_unk
        if dictionary:
            self._check_uses_dictionary(dictionary)
            # Without alignment marks, only replacement by attention can use a dictionary.
            self._replaces_by_default |= self._config.data.annotation == "none"
        # Each of these warnings is logged only once.
        self._must_warn_of_guess = traits.alignment_is_a_guess(self._run)
        self._sides_to_check = traits.sides_with_unknown_words(self._config, self._tokenizers)
        if self._needs_direction and (only := choose_direction(self._config, None, None)):
            self._turn_to(only)

    def to(self, target: str | None, *, source: str | None = None) -> "Translator":
        """Return a translator from `source` into the `target` language, with the same weights.

        A multilingual model with several target languages must be given one before it is used. The
        source language decides only how the input is split into sentences and tokenised. By default
        it is that of the first language pair with this target. Any target can be combined with any
        source, even if the model was not trained on that pair.
        """
        translator = copy.copy(self)
        direction = choose_direction(self._run.config(), target, source)
        if direction and self._run.config().data.pairs:
            translator._turn_to(direction)
        return translator

    def _turn_to(self, direction: Config) -> None:
        """Make a multilingual model translate as this bilingual config says."""
        self._config, self._engine = direction, self._engine.for_direction(direction)
        self._tokenizers, self._needs_direction = self._engine.tokenizers, False
        self._postprocessor = dataclasses.replace(self._postprocessor, tokenizers=self._tokenizers)

    def translate(
        self,
        lines: Iterable[str],
        *,
        to: str | None = None,
        beam: int | None = None,
        replace_unk: bool | None = None,
        length_penalty: float | None = None,
        coverage_penalty: float | None = None,
        batch_size: int | None = None,
        split_sentences: bool | None = None,
        prefixes: Iterable[str] | None = None,
        min_length: int | None = None,
        no_repeat_ngram: int | None = None,
        mbr: str | None = None,
    ) -> list[str]:
        """Return the best translation of each line. A blank line stays blank.

        A warning is logged if the length limit cuts any translation off.

        Args:
            lines: The source lines.
            to: The target language of a multilingual model, as for the method `to`.
            beam: The beam size. 1 is greedy search.
            replace_unk: Whether to replace each `<unk>` with the source word that the model
                attended to most, or with that word's entry in the dictionary.
            length_penalty: The exponent of the length penalty (Wu et al. 2016). 0 ranks by
                probability alone, and larger values favour longer translations.
            coverage_penalty: The weight of the penalty for source words that get little attention.
            batch_size: How many sentences to translate at a time. It affects only speed and memory.
            split_sentences: Whether to translate a line's sentences one by one and join them again.
            prefixes: For each line, the text that its translation must begin with, or "". A line
                that has a prefix is not split into sentences.
            min_length: The fewest words or subwords that a translation may have.
            no_repeat_ngram: If above 0, no n-gram of this length may occur twice in a translation.
            mbr: "samples" or "beam" chooses among random samples or among the beam by minimum
                Bayes risk under chrF. "none" takes the best of the beam.
        """
        lists = (self.to(to) if to else self).nbest(
            lines,
            1,
            beam=beam,
            replace_unk=replace_unk,
            length_penalty=length_penalty,
            coverage_penalty=coverage_penalty,
            batch_size=batch_size,
            split_sentences=split_sentences,
            prefixes=prefixes,
            min_length=min_length,
            no_repeat_ngram=no_repeat_ngram,
            mbr=mbr,
        )
        length_limit.warn(sum(best.reached_limit for best, *_ in lists), len(lists))
        return [best.text for best, *_ in lists]

    def nbest(
        self,
        lines: Iterable[str],
        n: int,
        *,
        beam: int | None = None,
        replace_unk: bool | None = None,
        length_penalty: float | None = None,
        coverage_penalty: float | None = None,
        batch_size: int | None = None,
        split_sentences: bool | None = None,
        prefixes: Iterable[str] | None = None,
        min_length: int | None = None,
        no_repeat_ngram: int | None = None,
        mbr: str | None = None,
    ) -> list[list[Hypothesis]]:
        """Return up to `n` hypotheses for each line, with distinct texts and the best first.

        The options are those of `translate`. `n` may be at most `beam`; if no beam is given, the
        run's is widened to `n` where necessary. A line that is split into sentences gets the best
        combinations of its sentences' hypotheses.
        """
        decode = self._decode_settings(
            beam_size=max(n, self._config.decode.beam_size) if beam is None else beam,
            length_penalty=length_penalty,
            coverage_penalty=coverage_penalty,
            batch_size=batch_size,
            min_length=min_length,
            no_repeat_ngram=no_repeat_ngram,
            mbr=mbr,
        )
        if decode.mbr == "samples" and {beam, length_penalty, coverage_penalty} != {None}:
            raise InputError("MBR over samples has no beam and no penalties: give mbr=beam or none")
        if mbr == "beam" and decode.beam_size == 1:
            raise InputError("MBR over a beam of 1 has nothing to choose from: give a wider beam")
        if not 1 <= n <= decode.beam_size:
            raise InputError(f"nbest must be from 1 to the beam size ({decode.beam_size}), not {n}")
        step, lines = self._step_for_replacing(replace_unk), checked_lines(lines, "the input")
        should_split = self._should_split(split_sentences)
        if split_sentences and prefixes is not None:
            raise InputError(
                "a line that is split into sentences cannot be given a prefix: leave out either "
                "the prefixes or the request to split"
            )
        line_prefixes = self._tokenized_prefixes(prefixes, len(lines))
        may_split = [should_split and not prefix.strip() for prefix in line_prefixes]
        sentences = Sentences(self._config, lines, may_split)
        sources = self._tokenized_sentences(sentences)

        def search(indices: Sequence[int], beam_size: int, count: int) -> NBestLists:
            """Return the `count` best hypotheses of the sentences with these indices."""
            texts = [sources[index] for index in indices]
            starts = [line_prefixes[sentences.line_indices[index]] for index in indices]
            start_ids = list(map(self._tokenizers[TARGET].encode, starts)) if any(starts) else None
            settings = dataclasses.replace(decode, beam_size=beam_size)
            lists = self._engine.search(
                self._weights, texts, settings, count, bool(step), start_ids
            )
            if start_ids:
                lists = list(map(self._postprocessor.with_prefix, lists, starts))
            return self._as_text(lists, texts, step)

        # MBR's scores are relative to one pool, so a wider search cannot add to its list.
        max_beam_size = MAX_BEAM_SIZE if decode.mbr == "none" else decode.beam_size
        lists = replace_repeats(
            search(range(len(sources)), decode.beam_size, n),
            n,
            decode.beam_size,
            max_beam_size,
            lambda indices, beam_size: search(indices, beam_size, beam_size),
        )
        return [best_combinations(line_lists, n) for line_lists in sentences.by_line(lists)]

    def sample(
        self,
        lines: Iterable[str],
        count: int = 1,
        *,
        seed: int = 1,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        replace_unk: bool | None = None,
        batch_size: int | None = None,
        first_line: int = 0,
        split_sentences: bool | None = None,
    ) -> list[list[Hypothesis]]:
        """Return `count` random translations of each line.

        A sample depends only on the seed, its line's number and its own number. Neither the batch
        size nor `count` changes it.

        Args:
            lines: The source lines.
            count: The number of samples for each line.
            seed: The random seed.
            temperature: What the logits are divided by. Below 1, likely tokens become likelier.
            top_k: If above 0, each token is drawn from only this many of the likeliest.
            top_p: Each token is drawn from the fewest likeliest whose probabilities sum to this.
            replace_unk: As for `translate`.
            batch_size: As for `translate`.
            first_line: The number of the first line. Set it when a text comes in parts, to get
                the same samples as for the whole text.
            split_sentences: As for `translate`.
        """
        check_sampling(count, temperature, top_k, top_p)
        seed, decode = convert("seed", seed), self._decode_settings(batch_size=batch_size)
        step, lines = self._step_for_replacing(replace_unk), checked_lines(lines, "the input")
        may_split = [self._should_split(split_sentences)] * len(lines)
        sentences = Sentences(self._config, lines, may_split)
        sources = self._tokenized_sentences(sentences)
        # A line's later sentences get seeds of their own, or they would repeat the first's draws.
        line_seeds = [
            seed_from_text(f"{line_number} {position}") if position else line_number
            for line_number, texts in enumerate(sentences.by_line(sources), first_line)
            for position in range(len(texts))
        ]
        lists = self._engine.sample(
            self._weights,
            sources,
            decode,
            seed=seed,
            line_seeds=line_seeds,
            count=count,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
        )
        # A line's n-th sample joins the n-th samples of its sentences.
        return [
            [join_sentences(samples) for samples in zip(*line_lists, strict=True)]
            for line_lists in sentences.by_line(self._as_text(lists, sources, step))
        ]

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, batch_size: int | None = None
    ) -> Scores:
        """Return the log-probability of each target given its source, and the targets' perplexity.

        There must be as many targets as sources. A pair that is blank on both sides is skipped.
        """
        decode = self._decode_settings(batch_size=batch_size)
        sources, targets = self._tokenized_pairs(sources, targets)
        self._warn_if_mostly_unknown(targets, TARGET)
        return self._engine.score_pairs(self._weights, sources, targets, decode.batch_size)

    def align(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        alignment: str | None = None,
        batch_size: int | None = None,
    ) -> list[list[Link]]:
        """Return each pair's word alignment, as a list of `(source index, target index)` links.

        The model is forced through the target, and each target word is linked to the source word
        that it attends to most. Words are what white space separates in the given lines, counted
        from 0, even if the model works on subwords.

        Args:
            sources: The source lines.
            targets: A translation of each source.
            alignment: The decoder step whose attention aligns a word: "emit" for the step that
                outputs the word, or "read" for the next one. By default it is the run's choice.
            batch_size: As for `translate`.
        """
        if not (step := self._link_step):
            raise InputError("words are aligned by attention, and this model has none")
        self._check_aligns_words("align")
        decode = self._decode_settings(alignment=alignment, batch_size=batch_size)
        if alignment in (None, "auto"):
            self._warn_if_alignment_is_a_guess()
        else:
            step = "read" if alignment == "read" else "emit"
        typed_sources = checked_lines(sources, "the sources")
        typed_targets = checked_lines(targets, "the targets")
        sources, targets = self._tokenized_pairs(typed_sources, typed_targets)
        links: list[list[Link]] = [[] for _ in sources]
        for pair in self._engine.force_decode(self._weights, sources, targets, decode.batch_size):
            assert pair.attention is not None
            typed = typed_sources[pair.line], typed_targets[pair.line]
            tokenized = sources[pair.line], targets[pair.line]
            links[pair.line] = word_links(pair.attention, step, self._tokenizers, typed, tokenized)
        return links

    def trace(
        self,
        sources: Iterable[str],
        targets: Iterable[str] | None = None,
        *,
        checkpoint: str | int | None = None,
        heads: bool = False,
    ) -> list[Trace]:
        """Return a `Trace` for each source, with every step's attention and probability.

        Args:
            sources: The source lines. None may be blank, and they are not split into sentences.
            targets: The translations to follow. By default they are the model's own.
            checkpoint: Another checkpoint of the run: "best", "latest" or a step. Its weights then
                follow the same words, so that two stages of training can be compared.
            heads: Whether each trace also gets the attention of every layer and head.
        """
        engine, weights, decode = self._engine, self._weights, self._config.decode
        translations: list[TokenHypothesis] = []
        if targets is None:
            sources = self._tokenized(sources, "the sources", SOURCE)
            translations = [best for best, *_ in engine.search(weights, sources, decode)]
            targets = list(map(self._postprocessor.text, translations, sources))
        else:
            sources, targets = self._tokenized_pairs(sources, targets)
        if blank := [number for number, line in enumerate(sources, 1) if not line.strip()]:
            raise InputError(f"the sources, line {blank[0]}: blank, so there is nothing to trace")
        if checkpoint is not None:
            if weights is not self._restored.weights:
                raise InputError("an edited model has no other checkpoints")
            weights = self._restored.weights_at(checkpoint)
        if translations:
            forced_pairs = engine.force_hypotheses(
                weights, sources, translations, decode.batch_size
            )
        else:
            forced_pairs = engine.force_decode(weights, sources, targets, decode.batch_size)
        step = self._replacement_step if traits.aligns_words(self._config) else None
        traces = []
        for forced in sorted(forced_pairs, key=lambda pair: pair.line):
            source, target = sources[forced.line], targets[forced.line]
            arrays = forced.log_probs, forced.attention, forced.centres
            trace = make_trace(engine.network.config, self._tokenizers, (source, target), *arrays)
            translation = translations[forced.line] if translations else None
            if translation:
                trace = with_hypothesis(trace, translation, source, self._postprocessor, step)
            by_layer = engine.heads(weights, source, translation or target) if heads else {}
            trace = dataclasses.replace(trace, alignment=self._link_step, heads=by_layer)
            # A multilingual network's config does not say which way it now translates.
            languages = traits.written_languages(self._config)
            traces.append(dataclasses.replace(trace, languages=languages))
        return traces

    def batch(self, sources: Iterable[str], targets: Iterable[str]) -> Batch:
        """Return the pairs as a training batch, for `loss`, `gradients` and `activations`.

        The batch is a named tuple of ids that are padded with 0. `source` is `[pair, source]`.
        `target` is `[pair, target]`, with an end marker after each line. `previous` has that shape
        too, and holds the token that the decoder reads at each step. No source may be blank.
        """
        pairs = self._tokenized_pairs(sources, targets)
        return self._network_without_noise.batch(*pairs, self._tokenizers)

    def sentence_vectors(self, lines: Iterable[str]) -> np.ndarray:
        """Return the encoder's summary of each line, as `[line, size]`. A blank line's is zero."""
        sources = self._tokenized(lines, "the input", SOURCE)
        return self._engine.encode(self._weights, sources, self._config.decode.batch_size)

    # Options

    def _decode_settings(self, **options: object) -> DecodeConfig:
        """Return the run's decode settings, with the options that are not None checked and set."""
        given = {name: value for name, value in options.items() if value is not None}
        return merge_and_check(self._config, {"decode": given}).decode

    def _should_split(self, split_sentences: bool | None) -> bool:
        """Return whether to split lines into sentences, given the caller's option or None."""
        if split_sentences and not traits.translates(self._config):
            raise InputError(
                "this model does not translate, so it cannot go sentence by sentence: leave out "
                "the request to split sentences"
            )
        return self._config.decode.split_sentences if split_sentences is None else split_sentences

    def _step_for_replacing(self, replace_unk: bool | None) -> AlignmentStep | None:
        """Return which decoder step's attention ("emit" or "read") replaces unknown words, or None
        if they stay `<unk>`.

        `replace_unk` is the caller's option, or None for the model's default. Replacement is
        refused for a model that cannot align words.
        """
        if replace_unk is None:
            replace_unk = self._replaces_by_default and self._replacement_step is not None
        if not replace_unk:
            return None
        if self._replacement_step is None:
            raise InputError("unknown words are replaced by attention, and this model has none")
        self._check_aligns_words("replace")
        self._warn_if_alignment_is_a_guess()
        return self._replacement_step

    def _check_aligns_words(self, action: str) -> None:
        """Refuse a model whose source or target is not a sequence of words. `action` is the verb
        for the message, "align" or "replace"."""
        if not traits.aligns_words(self._config):
            raise InputError(
                f"this model does not go from words to words, so it has none to {action}"
            )

    def _check_uses_dictionary(self, path: PathLike) -> None:
        """Refuse a dictionary that could have no effect on this model's translations."""
        settings = {"decode": {"dictionary": path, "learn_dictionary": False}}
        if not has_effect("decode.dictionary", flatten(merge_and_check(self._config, settings))):
            raise InputError("this model replaces no unknown words, so it cannot use a dictionary")

    # From the user's text to the model's, and back

    def _tokenized(self, lines: Iterable[str], name: str, side: int) -> list[str]:
        """Return lines of the `SOURCE` or `TARGET` side, checked and prepared as in training.

        `name` says in an error what the lines are.
        """
        if self._needs_direction:
            targets = dict.fromkeys(x for _, x in language_pairs(self._config.data).values())
            raise InputError(
                f"this model translates into {' or '.join(targets)}: choose one with --to, or in "
                "Python with the method `to`"
            )
        lines = checked_lines(lines, name)
        if traits.uses_moses(self._config, side):
            lines = moses_tokenized(self._config, self._tokenizers, lines, side)
            lines = checked_lines(lines, f"{name}, once tokenised")
        if side == TARGET:
            lines = list(splits.normalized_targets(self._config, lines, name))
        else:
            splits.check_sources(self._config, lines, name)
        check_pieces(self._tokenizers[side], lines, name)
        return lines

    def _tokenized_pairs(
        self, sources: Iterable[str], targets: Iterable[str]
    ) -> tuple[list[str], list[str]]:
        """Return the sources and the targets, checked and tokenised as in training. Refuse unequal
        numbers of them."""
        sources = self._tokenized(sources, "the sources", SOURCE)
        targets = self._tokenized(targets, "the targets", TARGET)
        if len(sources) != len(targets):
            raise InputError(f"there are {len(sources)} sources but {len(targets)} targets")
        return sources, targets

    def _tokenized_sentences(self, sentences: Sentences) -> list[str]:
        """Return the sentences to translate, tokenised, and warn if most words are unknown."""
        with sentences.numbered_by_line():
            sources = self._tokenized(sentences.texts, "the input", SOURCE)
        self._warn_if_mostly_unknown(sources, SOURCE)
        return sources

    def _tokenized_prefixes(self, prefixes: Iterable[str] | None, line_count: int) -> list[str]:
        """Return the text that each line's translation must begin with, tokenised, or "" for every
        line if `prefixes` is None. There must be `line_count` prefixes."""
        if prefixes is None:
            return [""] * line_count
        target = self._tokenizers[TARGET]
        if target.marks or target.depth or target.by_line or self._config.data.target != "text":
            raise InputError("a prefix needs a model that writes plain words or subwords")
        lines = self._tokenized(prefixes, "the prefixes", TARGET)
        if len(lines) != line_count:
            raise InputError(f"there are {line_count} lines of input but {len(lines)} prefixes")
        return lines

    def _as_text(
        self, lists: list[list[TokenHypothesis]], sources: list[str], step: AlignmentStep | None
    ) -> NBestLists:
        """Convert each source's hypotheses from ids to detokenised text.

        Given a decoder `step` ("emit" or "read"), each `<unk>` is replaced through that step's
        attention.
        """
        detokenizes = traits.uses_moses(self._config, TARGET)

        def finish(hypothesis: TokenHypothesis, source: str) -> Hypothesis:
            text = self._postprocessor.text(hypothesis, source, step)
            if detokenizes:
                text = pretokenize.moses_detokenize(text, self._config.data.target_lang)
            return Hypothesis(text, hypothesis.score, hypothesis.log_prob, hypothesis.reached_limit)

        return [
            [finish(hypothesis, source) for hypothesis in hypotheses]
            for hypotheses, source in zip(lists, sources, strict=True)
        ]

    # Warnings

    def _warn_if_mostly_unknown(self, lines: Sequence[str], side: int) -> None:
        """Warn, once for each side, if most words of these lines are outside the vocabulary."""
        if side not in self._sides_to_check:
            return
        share = unknown_share(self._tokenizers[side], lines)
        if share <= MAX_UNKNOWN_SHARE:
            return
        self._sides_to_check.remove(side)
        if side == SOURCE:
            message = (
                f"{share:.0%} of the input is unknown to this model. Is it in "
                f"{self._config.data.source_lang}, and cased and spaced as in training?"
            )
        else:
            message = (
                f"{share:.0%} of the targets' words are unknown to this model, so their "
                "probabilities mean little"
            )
        log.warning("%s", message)

    def _warn_if_alignment_is_a_guess(self) -> None:
        """Warn that word alignments may be off by one word, if no dev set has chosen between the
        attention of the decoder step that emits a word and that of the next. It warns only once."""
        if self._must_warn_of_guess:
            self._must_warn_of_guess = False
            log.warning(
                "%s has not chosen on dev data which decoder step's attention aligns a word, so %r "
                "is a guess and may be off by one word. Train with a dev set, or set "
                "decode.alignment.",
                self._run.path,
                self._replacement_step,
            )
