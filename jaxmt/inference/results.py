"""What search and forced decoding give for a sentence, and checks of what they are given."""

import dataclasses
import math
import os
from collections.abc import Iterable, Sequence

import numpy as np

from jaxmt.metrics.preparation import Unit, count_units
from jaxmt.metrics.translation import perplexity
from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import check_lengths

MAX_SAMPLES = 10_000


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    text: str
    score: float  # what the list is ranked by: the log-probability with any penalties
    log_prob: float
    reached_limit: bool = False  # whether the length limit ended it, so that it may be unfinished


@dataclasses.dataclass(frozen=True)
class Scores:
    perplexity: float
    tokens: int  # target words or pieces, and an end marker for each line; or labels
    log_probs: list[float]  # one per line
    word_perplexity: float  # the same sum over whole words, or characters, and end markers
    unit: Unit = "word"  # of `word_perplexity`: "character" in a script without spaces


@dataclasses.dataclass(frozen=True)
class Found:
    """A hypothesis before it becomes text."""

    ids: list[int]
    peaks: list[int]  # one more than `ids`: the last belongs to the end marker's step
    score: float
    log_prob: float
    spelled: dict[int, str] = dataclasses.field(default_factory=dict)  # unknown words, by place
    reached_limit: bool = False


@dataclasses.dataclass(frozen=True)
class ForcedPair:
    """One pair under forced decoding, with a row for each step."""

    line: int
    log_probs: np.ndarray
    cut: bool
    attention: np.ndarray | None
    centres: np.ndarray | None


def totals(
    forced_pairs: Iterable[ForcedPair], targets: Sequence[str], labels: bool
) -> tuple[Scores, float]:
    """The targets' scores, and the share of pairs that a local window cuts. One of `labels` is a
    single token, as its hops and its end are certain."""
    log_probs, tokens, words, cut = [0.0] * len(targets), 0, 0, []
    lengths, unit = count_units(targets)
    for pair in forced_pairs:
        log_probs[pair.line] = math.fsum(pair.log_probs.tolist())
        tokens += 1 if labels else len(pair.log_probs)
        words += 1 if labels else lengths[pair.line] + 1
        cut.append(pair.cut)
    if not cut:
        raise InputError("there is no text to score")
    per_token, per_word = (perplexity(sum(log_probs), count) for count in (tokens, words))
    scores = Scores(per_token, tokens, log_probs, per_word, "word" if labels else unit)
    return scores, sum(cut) / len(cut)


def check_sampling(count: int, temperature: float, top_k: int, top_p: float) -> None:
    for name, holds, bounds in (
        ("count", 1 <= count <= MAX_SAMPLES, f"from 1 to {MAX_SAMPLES:,}"),
        ("temperature", 1e-3 <= temperature <= 1e3, "from 0.001 to 1000 (top-k 1 is greedy)"),
        ("top-k", top_k >= 0, "at least 0, which keeps every word"),
        ("top-p", 0 < top_p <= 1, "above 0 and at most 1"),
    ):
        if not holds:
            raise InputError(f"the {name} must be {bounds}")


def checked_lines(lines: Iterable[str], name: str) -> list[str]:
    if isinstance(lines, str):
        raise InputError(f"{name} must be a list of lines, not one string")
    lines = list(map(os.fspath, lines))  # a recording or an image may be given as a Path
    check_lengths(lines, name)
    return lines
