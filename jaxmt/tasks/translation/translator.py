"""A trained run, opened for translating, sampling, scoring and aligning."""

import dataclasses
import logging
import os
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import convert, flatten
from jaxmt.config.schema import MAX_BEAM_SIZE, DecodeConfig
from jaxmt.data.batches import Batch
from jaxmt.inference import alternatives, length_limit
from jaxmt.inference.results import Found, Hypothesis, Scores, check_sampling, checked_lines
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.paths import expanded
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.checks import resolve
from jaxmt.tasks.opened import Opened
from jaxmt.tasks.task import task_of
from jaxmt.tasks.translation.inputs import Remarks, Sentences, moses_tokenized
from jaxmt.tasks.translation.loading import Loaded, chosen_alignment
from jaxmt.tasks.translation.postprocess import Postprocessor
from jaxmt.tasks.translation.traces import Trace, as_found, make_trace, word_links
from jaxmt.text import moses
from jaxmt.text.dictionaries import read_dictionary
from jaxmt.text.lines import Text
from jaxmt.text.links import Link
from jaxmt.text.tokenizers.pieces import check_pieces

Place = str | os.PathLike[str]

log = logging.getLogger(__name__)


class Translator(Opened):
    """What `load` returns for a translation run. An option left at None is the run's own."""

    def __init__(
        self,
        runs: Sequence[RunFolder],
        checkpoint: str | int,
        plugin: Any = "",
        dictionary: Place | None = None,
    ) -> None:
        given = read_dictionary(Text.file(expanded(dictionary))) if dictionary else None
        self._loaded = loaded = Loaded(runs, checkpoint, plugin)
        self._run, self._config = loaded.lead, loaded.lead.config()
        self.step, self._engine, self._weights = loaded.steps[0], loaded.engine, loaded.weights
        self._alignment = chosen_alignment(self._run)
        self._link_alignment = self._run.chosen_alignments()["link_alignment"] or self._alignment
        self._task = task_of(self._config)
        self._unwarned = self._task.alignment_is_a_guess(self._run)
        self._tokenizers = self._engine.network.tokenizers
        self._postprocessor = Postprocessor(self._tokenizers, given or self._run.dictionary())
        self._replaces = self._config.decode.replace_unk
        self._remarks = Remarks(self._task, self._tokenizers[0])
        if dictionary:
            self._take_dictionary(dictionary)

    def _take_dictionary(self, path: Place) -> None:
        """Without marks, only replacement by attention can use it."""
        config = resolve(self._config, {"decode": {"dictionary": path, "learn_dictionary": False}})
        if not has_effect("decode.dictionary", flatten(config)):
            raise InputError("this model replaces no unknown words, so it cannot use a dictionary")
        self._replaces = self._replaces or self._config.data.annotation == "none"

    def translate(
        self,
        lines: Iterable[str],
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
    ) -> list[str]:
        """Return one translation per line. With `split_sentences`, a line's sentences are
        translated one by one and joined again. `prefixes` has, for each line, what its translation
        begins with; a line that has a prefix is not split."""
        lists = self.nbest(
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
        length_limit.warn(sum(hypotheses[0].reached_limit for hypotheses in lists), len(lists))
        return [hypotheses[0].text for hypotheses in lists]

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
        """Return up to `n` hypotheses per line, with distinct texts and the best first. The default
        beam widens to `n`. A line that is split gets the best combinations of its sentences'
        hypotheses."""
        decode = self._decode(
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
        alignment, lines = self._replacing(replace_unk), checked_lines(lines, "the input")
        splits = self._splits(split_sentences)
        if split_sentences and prefixes is not None:
            raise InputError("a line that is split into sentences cannot be given a prefix")
        begun = [""] * len(lines) if prefixes is None else self._prefixes(prefixes, len(lines))
        sentences = Sentences(self._task, lines, (splits and not x.strip() for x in begun))
        sources, begun = self._sources(sentences), [begun[x] for x in sentences.owners]

        def search(numbers: Sequence[int], width: int, count: int) -> alternatives.Lists:
            texts, starts = [sources[x] for x in numbers], [begun[x] for x in numbers]
            ids = list(map(self._tokenizers[1].encode, starts)) if any(starts) else None
            options = dataclasses.replace(decode, beam_size=width)
            lists = self._engine.search(self._weights, texts, options, count, bool(alignment), ids)
            if ids:
                lists = list(map(self._postprocessor.with_prefix, lists, starts))
            return self._hypotheses(lists, texts, alignment)

        width = decode.beam_size
        widest = MAX_BEAM_SIZE if decode.mbr == "none" else width  # MBR's scores are of one pool
        lists = search(range(len(sources)), width, n)
        lists = alternatives.filled(lists, n, width, widest, lambda x, k: search(x, k, k))
        return [alternatives.best_combinations(own, n) for own in sentences.by_line(lists)]

    def _splits(self, split_sentences: bool | None) -> bool:
        if split_sentences and not self._task.translates:
            raise InputError("this model does not translate, so it cannot go sentence by sentence")
        return self._config.decode.split_sentences if split_sentences is None else split_sentences

    def _sources(self, sentences: Sentences) -> list[str]:
        with sentences.numbered_by_line():
            sources = self._tokenized(sentences.texts, "the input")
        self._remarks.on_words(sources)
        return sources

    def _prefixes(self, prefixes: Iterable[str], count: int) -> list[str]:
        target, data = self._tokenizers[1], self._config.data
        if target.marks or target.depth or target.by_line or data.target != "text":
            raise InputError("a prefix needs a model that writes plain words or pieces")
        if len(lines := self._tokenized(prefixes, "the prefixes", side=1)) != count:
            raise InputError(f"there are {count} lines of input but {len(lines)} prefixes")
        return lines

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
        """`count` random translations per line. Each follows from the seed, its line's number
        (counted from `first_line`) and its own, so neither the batch nor `count` changes it."""
        check_sampling(count, temperature, top_k, top_p)
        seed, decode = convert("seed", seed), self._decode(batch_size=batch_size)
        alignment, lines = self._replacing(replace_unk), checked_lines(lines, "the input")
        sentences = Sentences(self._task, lines, [self._splits(split_sentences)] * len(lines))
        sources = self._sources(sentences)
        # A line's later sentences get numbers of their own, or they would repeat the first's draws.
        numbers = [
            zlib.crc32(f"{line} {place}".encode()) >> 1 if place else line
            for line, own in enumerate(sentences.by_line(sources), first_line)
            for place in range(len(own))
        ]
        lists = self._engine.sample(
            *(self._weights, sources, decode),
            seed=seed,
            numbers=numbers,
            count=count,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
        )
        drawn = sentences.by_line(self._hypotheses(lists, sources, alignment))
        return [list(map(alternatives.joined, zip(*own, strict=True))) for own in drawn]

    def _replacing(self, replace_unk: bool | None) -> str | None:
        """The step whose attention replaces unknown words, if any does."""
        by_default = self._replaces and self._alignment
        if not (by_default if replace_unk is None else replace_unk):
            return None
        if self._alignment is None:
            raise InputError("unknown words are replaced by attention, and this model has none")
        self._check_it_links_words("replace")
        self._warn_of_a_guess()
        return self._alignment

    def _check_it_links_words(self, verb: str) -> None:
        if not self._task.links_words:
            raise InputError(
                f"this model does not go from words to words, so it has none to {verb}"
            )

    def _hypotheses(
        self, lists: list[list[Found]], sources: list[str], alignment: str | None
    ) -> list[list[Hypothesis]]:
        each = zip(lists, sources, strict=True)
        return [[self._hypothesis(x, line, alignment) for x in found] for found, line in each]

    def _hypothesis(self, found: Found, source: str, alignment: str | None) -> Hypothesis:
        text = self._postprocessor.text(found, source, alignment)
        if self._task.needs_moses(1):
            text = moses.detokenize(text, self._config.data.target_lang)
        return Hypothesis(text, found.score, found.log_prob, found.reached_limit)

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, batch_size: int | None = None
    ) -> Scores:
        """The log-probability of each target given its source, and their perplexity."""
        rows = self._decode(batch_size=batch_size).batch_size
        sources, targets = self._pairs(sources, targets)
        self._remarks.on_targets(targets, self._tokenizers[1])
        return self._engine.force(self._weights, sources, targets, rows)[0]

    def align(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        alignment: str | None = None,
        batch_size: int | None = None,
    ) -> list[list[Link]]:
        """Per pair, (source word, target word) from 0, by forced decoding. Words are what white
        space separates in the given lines. `alignment` is "emit" or "read"."""
        if not self._link_alignment:
            raise InputError("words are aligned by attention, and this model has none")
        self._check_it_links_words("align")
        decode = self._decode(alignment=alignment, batch_size=batch_size)
        if alignment in (None, "auto"):
            alignment = self._link_alignment
            self._warn_of_a_guess()
        typed = checked_lines(sources, "the sources"), checked_lines(targets, "the targets")
        tokens = self._pairs(*typed)
        found: list[list[Link]] = [[] for _ in typed[0]]
        for pair in self._engine.force_decode(self._weights, *tokens, decode.batch_size):
            assert alignment and pair.attention is not None
            before, after = ([side[pair.line] for side in sides] for sides in (typed, tokens))
            found[pair.line] = word_links(
                pair.attention, alignment, self._tokenizers, before, after
            )
        return found

    def trace(
        self,
        sources: Iterable[str],
        targets: Iterable[str] | None = None,
        *,
        checkpoint: str | int | None = None,
        heads: bool = False,
    ) -> list[Trace]:
        """Each step's attention and probability along the targets or, without any, along the
        model's own translations. With `checkpoint`, that one's weights follow the same words.
        With `heads`, a trace also has the attention of every layer and head."""
        engine, weights, decode = self._engine, self._weights, self._config.decode
        best = None
        if targets is None:
            sources = self._tokenized(sources, "the sources")
            best = [found[0] for found in engine.search(weights, sources, decode)]
            targets = list(map(self._postprocessor.text, best, sources))
        else:
            sources, targets = self._pairs(sources, targets)
        if blank := [number for number, line in enumerate(sources, 1) if not line.strip()]:
            raise InputError(f"the sources, line {blank[0]}: blank, so there is nothing to trace")
        if checkpoint is not None:
            weights = self._loaded.weights_at(checkpoint)
        if best:
            forced_pairs = engine.retrace(weights, sources, best, decode.batch_size)
        else:
            forced_pairs = engine.force_decode(weights, sources, targets, decode.batch_size)
        traces, replacing = [], self._alignment if self._task.links_words else None
        for x in sorted(forced_pairs, key=lambda pair: pair.line):
            pair, steps = (sources[x.line], targets[x.line]), (x.log_probs, x.attention, x.centres)
            trace = make_trace(engine.network.config, self._tokenizers, pair, *steps)
            if best:
                trace = as_found(trace, best[x.line], pair[0], self._postprocessor, replacing)
            every = engine.heads(weights, *pair, best and best[x.line]) if heads else {}
            traces.append(dataclasses.replace(trace, alignment=self._link_alignment, heads=every))
        return traces

    def batch(self, sources: Iterable[str], targets: Iterable[str]) -> Batch:
        """The pairs as training gives them to the model."""
        return self._steady.batch(*self._pairs(sources, targets))

    def sentence_vectors(self, lines: Iterable[str]) -> np.ndarray:
        """[line, size]: the encoder's summary of each line."""
        sources = self._tokenized(lines, "the input")
        return self._engine.encode(self._weights, sources, self._config.decode.batch_size)

    def _warn_of_a_guess(self) -> None:
        if self._unwarned:
            self._unwarned = False
            log.warning(
                "%s has not chosen on dev data which step aligns a word, so %r is a guess and may "
                "be off by one word",
                self._run.path,
                self._alignment,
            )

    def _pairs(self, sources: Iterable[str], targets: Iterable[str]) -> tuple[list[str], list[str]]:
        sources = self._tokenized(sources, "the sources")
        targets = self._tokenized(targets, "the targets", side=1)
        if len(sources) != len(targets):
            raise InputError(f"there are {len(sources)} sources but {len(targets)} targets")
        return sources, targets

    def _tokenized(self, lines: Iterable[str], name: str, side: int = 0) -> list[str]:
        lines = checked_lines(lines, name)
        if self._task.needs_moses(side):
            lines = moses_tokenized(self._task, self._tokenizers, lines, side)
            lines = checked_lines(lines, f"{name}, once tokenised")
        if side:
            lines = list(self._task.normalized(lines, name))
        else:
            self._task.check_sources(lines, name)
        check_pieces(self._tokenizers[side], lines, name)
        return lines

    def _decode(self, **options: Any) -> DecodeConfig:
        given = {name: value for name, value in options.items() if value is not None}
        return resolve(self._config, {"decode": given}).decode
