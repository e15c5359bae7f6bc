"""What search and forced decoding give for a line, and the perplexity of a set of lines."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np

from jaxmt.metrics.preparation import Unit, count_units
from jaxmt.metrics.translation import perplexity
from jaxmt.runtime.errors import InputError

DIVERGED = (
    "the model's probabilities are not finite: it has diverged. Use an earlier checkpoint, or "
    "train again with a lower train.learning_rate"
)
NO_TEXT = "there is no text to score: give at least one line that is not blank"


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    """One output of a search or of sampling.

    Attributes:
        text: The output as text, with subwords joined and any Moses tokenisation undone.
        score: What an n-best list is ranked by. After beam search it is the log-probability with
            the length and coverage penalties applied. With minimum Bayes risk (`mbr`) it is the
            expected chrF. For a sample it is the log-probability.
        log_prob: The natural logarithm of the output's probability under the model, including
            that of its end marker.
        reached_limit: Whether the length limit ended the output, which may then be unfinished.
    """

    text: str
    score: float
    log_prob: float
    reached_limit: bool = False


@dataclasses.dataclass(frozen=True)
class Scores:
    """How probable a model finds some given lines.

    Attributes:
        perplexity: The perplexity per token, `exp(-sum(log_probs) / tokens)`. It is comparable
            only between models that have the same vocabulary.
        tokens: The number of scored words or subwords, plus one end marker for each line. A class
            label counts as one token.
        log_probs: The natural logarithm of each line's probability. It is 0 for a line that was
            skipped as blank.
        word_perplexity: The same total log-probability, divided among whole words and end markers
            instead of tokens. It is comparable between different subword vocabularies.
        unit: What `word_perplexity` counts: "word", or "character" for a script that is written
            without spaces.
        line_tokens: Each line's share of `tokens`, by which its log-probability can be divided.
    """

    perplexity: float
    tokens: int
    log_probs: list[float]
    word_perplexity: float
    unit: Unit = "word"
    line_tokens: list[int] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class TokenHypothesis:
    """A hypothesis as token ids, before it is turned into text."""

    ids: list[int]
    # The source position that each step attended to most. The last is the end marker's step.
    peaks: list[int]
    score: float
    log_prob: float
    # The text of unknown words by position, where a speller or a given prefix supplies it.
    spelled: dict[int, str] = dataclasses.field(default_factory=dict)
    reached_limit: bool = False


@dataclasses.dataclass(frozen=True)
class ForcedPair:
    """What a model did when it was forced through one pair's target.

    The arrays have a row for each target token and one for the end marker.
    """

    line: int  # the pair's index in the input
    log_probs: np.ndarray  # [target]
    window_truncates: bool  # whether a local attention window left out a source word at any step
    attention: np.ndarray | None  # [target, source]
    centres: np.ndarray | None  # [target]: the centre of a local attention window


def total_scores(
    forced_pairs: Iterable[ForcedPair], targets: Sequence[str], *, are_labels: bool
) -> Scores:
    """Return the log-probabilities and the perplexity of the `targets` that were force-decoded.

    With `are_labels`, the targets are class labels. Each then counts as a single token, because a
    classifier is certain of the decoder steps before its label and of the end marker.
    """
    log_probs, line_tokens, words = [0.0] * len(targets), [0] * len(targets), 0
    lengths, unit = count_units(targets)
    for pair in forced_pairs:
        log_probs[pair.line] = math.fsum(pair.log_probs.tolist())
        line_tokens[pair.line] = 1 if are_labels else len(pair.log_probs)
        words += 1 if are_labels else lengths[pair.line] + 1
    if not (tokens := sum(line_tokens)):
        raise InputError(NO_TEXT)
    total = sum(log_probs)
    return Scores(
        perplexity=perplexity(total, tokens),
        tokens=tokens,
        log_probs=log_probs,
        word_perplexity=perplexity(total, words),
        unit="word" if are_labels else unit,
        line_tokens=line_tokens,
    )
