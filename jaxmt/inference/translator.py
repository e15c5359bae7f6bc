"""A trained run, opened for translating, scoring and aligning."""

import dataclasses
import logging
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxmt.config.resolve import resolve
from jaxmt.errors import InputError
from jaxmt.inference.engine import Found, Scores
from jaxmt.inference.evaluation import default_alignment, open_run
from jaxmt.inference.traces import Trace, links, make_trace, with_replacements
from jaxmt.runs.run_folder import RunFolder
from jaxmt.text import moses
from jaxmt.text.lines import check_lengths
from jaxmt.text.links import Link, between_words

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    text: str
    score: float  # what the list is ranked by: the log-probability with any penalties
    log_prob: float


class Translator:
    """What `load` returns. An option left at None takes its value from the run's config."""

    def __init__(self, run: RunFolder, checkpoint: str | int) -> None:
        self._run, self._config = run, run.config()
        self.step = run.checkpoints.find(checkpoint)
        self._engine, self._weights = open_run(run, self.step)
        chosen = run.chosen_alignments()
        self._alignment = chosen["alignment"] or default_alignment(self._config)
        self._link_alignment = chosen["link_alignment"] or self._alignment
        self._unwarned = run.alignment_is_a_guess()

    def translate(
        self,
        lines: Iterable[str],
        *,
        beam: int | None = None,
        replace_unk: bool = False,
        length_penalty: float | None = None,
        coverage_penalty: float | None = None,
        batch_size: int | None = None,
    ) -> list[str]:
        """One translation per line."""
        lists = self.nbest(
            lines,
            1,
            beam=beam,
            replace_unk=replace_unk,
            length_penalty=length_penalty,
            coverage_penalty=coverage_penalty,
            batch_size=batch_size,
        )
        return [hypotheses[0].text for hypotheses in lists]

    def nbest(
        self,
        lines: Iterable[str],
        n: int,
        *,
        beam: int | None = None,
        replace_unk: bool = False,
        length_penalty: float | None = None,
        coverage_penalty: float | None = None,
        batch_size: int | None = None,
    ) -> list[list[Hypothesis]]:
        """Up to `n` hypotheses per line, best first. The default beam widens to `n`."""
        decode = self._decode(
            beam_size=max(n, self._config.decode.beam_size) if beam is None else beam,
            length_penalty=length_penalty,
            coverage_penalty=coverage_penalty,
            batch_size=batch_size,
        )
        if not 1 <= n <= decode.beam_size:
            raise InputError(f"nbest must be from 1 to the beam size ({decode.beam_size}), not {n}")
        if replace_unk and self._alignment is None:
            raise InputError("unknown words are replaced by attention, and this model has none")
        sources = self._tokenized(lines, "the input", self._config.data.source_lang)
        alignment = self._alignment if replace_unk else None
        if alignment:
            self._warn_of_a_guess()
        lists = self._engine.search(self._weights, sources, decode, n)

        def hypothesis(found: Found, source: str) -> Hypothesis:
            text = self._engine.text(found, source, alignment)
            if self._config.data.tokenize == "moses":
                text = moses.detokenize(text, self._config.data.target_lang)
            return Hypothesis(text, found.score, found.log_prob)

        return [
            [hypothesis(each, line) for each in found]
            for line, found in zip(sources, lists, strict=True)
        ]

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, batch_size: int | None = None
    ) -> Scores:
        """The log-probability of each target given its source, and their perplexity."""
        rows = self._decode(batch_size=batch_size).batch_size
        return self._engine.force(self._weights, *self._pairs(sources, targets), rows)[0]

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
        decode = self._decode(alignment=alignment, batch_size=batch_size)
        if alignment in (None, "auto"):
            alignment = self._link_alignment
            self._warn_of_a_guess()
        typed = _checked(sources, "the sources"), _checked(targets, "the targets")
        tokens = self._pairs(*typed)
        found: list[list[Link]] = [[] for _ in typed[0]]
        for pair in self._engine.follow(self._weights, *tokens, decode.batch_size):
            assert alignment and pair.attention is not None
            before, after = ([side[pair.line] for side in sides] for sides in (typed, tokens))
            found[pair.line] = between_words(links(pair.attention, alignment), before, after)
        return found

    def trace(
        self,
        sources: Iterable[str],
        targets: Iterable[str] | None = None,
        *,
        checkpoint: str | int | None = None,
    ) -> list[Trace]:
        """Each step's attention and probability along the targets or, without any, along the
        model's own translations. With `checkpoint`, that one's weights follow the same words."""
        engine, weights, decode = self._engine, self._weights, self._config.decode
        replacing = self._alignment if targets is None else None
        if targets is None:
            sources = self._tokenized(sources, "the sources", self._config.data.source_lang)
            best = (found[0] for found in engine.search(weights, sources, decode))
            targets = list(map(engine.text, best, sources))
        else:
            sources, targets = self._pairs(sources, targets)
        if blank := [number for number, line in enumerate(sources, 1) if not line.strip()]:
            raise InputError(f"the sources, line {blank[0]}: blank, so there is nothing to trace")
        if checkpoint is not None:
            stored = self._run.checkpoints
            step = stored.find(checkpoint, "weights")
            weights = stored.restore(step, "weights", engine.task.weight_shapes)
        followed = engine.follow(weights, sources, targets, decode.batch_size)
        pairs, model = list(zip(sources, targets, strict=True)), engine.task
        traces = (
            make_trace(
                model.config, model.tokenizers, pairs[x.line], x.log_probs, x.attention, x.centres
            )
            for x in sorted(followed, key=lambda pair: pair.line)
        )
        return [
            dataclasses.replace(with_replacements(trace, replacing), alignment=self._link_alignment)
            for trace in traces
        ]

    def sentence_vectors(self, lines: Iterable[str]) -> np.ndarray:
        """[line, size]: the encoder's top state after reading each line."""
        sources = self._tokenized(lines, "the input", self._config.data.source_lang)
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
        sources = self._tokenized(sources, "the sources", self._config.data.source_lang)
        targets = self._tokenized(targets, "the targets", self._config.data.target_lang)
        if len(sources) != len(targets):
            raise InputError(f"there are {len(sources)} sources but {len(targets)} targets")
        return sources, targets

    def _tokenized(self, lines: Iterable[str], name: str, language: str) -> list[str]:
        lines = _checked(lines, name)
        if self._config.data.tokenize == "moses":
            return _checked(moses.tokenize(lines, language), f"{name}, once tokenised")
        return lines

    def _decode(self, **options: Any) -> ConfigDict:
        given = {name: value for name, value in options.items() if value is not None}
        return resolve(self._config, {"decode": given}).decode


def load(run: str | os.PathLike[str], checkpoint: str | int = "best") -> Translator:
    """Opens a run folder at its "best" or "latest" checkpoint, or at a step."""
    return Translator(RunFolder(run), checkpoint)


def _checked(lines: Iterable[str], name: str) -> list[str]:
    if isinstance(lines, str):
        raise InputError(f"{name} must be a list of lines, not one string")
    lines = list(lines)
    check_lengths(lines, name)
    return lines
