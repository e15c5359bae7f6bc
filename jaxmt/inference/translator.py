"""A trained run, opened for translating and scoring."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

from ml_collections import ConfigDict

from jaxmt.config.resolve import resolve
from jaxmt.errors import InputError
from jaxmt.inference.engine import Found, Scores
from jaxmt.inference.evaluation import default_alignment, open_run
from jaxmt.runs.run_folder import RunFolder
from jaxmt.text import moses
from jaxmt.text.lines import check_lengths


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    text: str
    score: float  # what the list is ranked by: the log-probability with any penalties
    log_prob: float


class Translator:
    """What `load` returns. An option left at None takes its value from the run's config."""

    def __init__(self, run: RunFolder, checkpoint: str | int) -> None:
        self._config = run.config()
        self.step = run.checkpoints.find(checkpoint)
        self._engine, self._weights = open_run(run, self.step)
        self._alignment = (run.result() or {}).get("alignment") or default_alignment(self._config)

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
        sources = self._tokenized(sources, "the sources", self._config.data.source_lang)
        targets = self._tokenized(targets, "the targets", self._config.data.target_lang)
        if len(sources) != len(targets):
            raise InputError(f"there are {len(sources)} sources but {len(targets)} targets")
        rows = self._decode(batch_size=batch_size).batch_size
        return self._engine.force(self._weights, sources, targets, rows)[0]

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
