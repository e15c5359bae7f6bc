"""What search and forced decoding give for a sentence."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np

from jaxmt.errors import InputError
from jaxmt.metrics.translation import perplexity


@dataclasses.dataclass(frozen=True)
class Scores:
    perplexity: float
    tokens: int  # target words or pieces, and an end marker for each line; or labels
    log_probs: list[float]  # one per line
    word_perplexity: float  # the same sum over whole words and end markers


@dataclasses.dataclass(frozen=True)
class Found:
    """A hypothesis before it becomes text."""

    ids: list[int]
    peaks: list[int]  # one more than `ids`: the last belongs to the end marker's step
    score: float
    log_prob: float
    spelled: dict[int, str] = dataclasses.field(default_factory=dict)  # unknown words, by place


@dataclasses.dataclass(frozen=True)
class Followed:
    """One pair under forced decoding, with a row for each step."""

    line: int
    log_probs: np.ndarray
    cut: bool
    attention: np.ndarray | None
    centres: np.ndarray | None


def totals(
    followed: Iterable[Followed], targets: Sequence[str], labels: bool
) -> tuple[Scores, float]:
    """The targets' scores, and the share of pairs that a local window cuts. One of `labels` is a
    single token, as its hops and its end are certain."""
    log_probs, tokens, words, cut = [0.0] * len(targets), 0, 0, []
    for pair in followed:
        log_probs[pair.line] = math.fsum(pair.log_probs.tolist())
        tokens += 1 if labels else len(pair.log_probs)
        words += 1 if labels else len(targets[pair.line].split()) + 1
        cut.append(pair.cut)
    if not cut:
        raise InputError("there is no text to score")
    per_token, per_word = (perplexity(sum(log_probs), count) for count in (tokens, words))
    return Scores(per_token, tokens, log_probs, per_word), sum(cut) / len(cut)
