"""Scoring a language model: perplexity on dev and test sets, and a probe of verb agreement."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.data.corpora import agreement
from jaxmt.data.splits import Split
from jaxmt.data.streams import Stream
from jaxmt.inference.results import NO_TEXT, Scores
from jaxmt.metrics.metric import SentenceStatistics
from jaxmt.metrics.preparation import Unit, count_units, prepare
from jaxmt.metrics.translation import perplexity
from jaxmt.runtime.errors import InputError
from jaxmt.store.results import AgreementScore, Evaluation, ScoredSentences, SplitScores
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.language.engine import LanguageEngine, StreamEngine
from jaxmt.text.tokenizers.words import RESERVED, UNK

# A run keeps this many dev lines, of at most this many words, to show on its page.
EXAMPLES, MAX_EXAMPLE_WORDS = 10, 60
# Two log-probabilities that are this close count as a tie, since each is a sum of float32 values.
TIE = 1e-4

log = logging.getLogger(__name__)


def dev_scores(engine: StreamEngine, weights: Any, dev: Split) -> dict[str, float]:
    """Return the quick dev "perplexity" by which training picks its best checkpoint."""
    stream = engine.stream([line for line in dev.targets if line.strip()])
    log_prob = engine.force_decode_quickly(weights, stream).sum()
    return {"perplexity": perplexity(log_prob, len(stream))}


def evaluate(
    engine: LanguageEngine,
    weights: Any,
    config: Config,
    splits: Mapping[str, Split],
    run: RunFolder,
    evaluation: str = "",
) -> Evaluation:
    """Return the exact scores of every split, and save its lines' log-probabilities in the run.

    `evaluation` is the name of a `sweep evaluate`, whose files get a subfolder, or "" for the run's
    own result.
    """
    all_scores = {}
    for name, split in splits.items():
        lines = split.targets
        unknown = warn_of_unknown_tokens(engine, lines, f"The {name} set")
        log_probs = log_probs_by_line(engine, weights, lines, stride=config.decode.stride)
        scores, text = stream_scores(lines, log_probs), prepare([], [lines])
        printed = [f"{log_prob:.4f}" for log_prob in scores.log_probs]
        run.write_hypotheses(f"{name}.log_probs", printed, evaluation)
        by_line = zip(scores.log_probs, _word_counts(lines)[0], strict=True)
        statistics = {"word_perplexity": SentenceStatistics("perplexity", list(map(list, by_line)))}
        run.write_sentences(name, ScoredSentences([], lines, [], statistics=statistics), evaluation)
        all_scores[name] = SplitScores(
            data=split.identity().record(),
            perplexity=scores.perplexity,
            tokens=scores.tokens,
            word_perplexity=scores.word_perplexity,
            unknown_share=unknown / scores.tokens,
            unit=text.unit,
            normalization=text.normalization,
        )
    examples = None
    if "dev" in splits:
        short = (x for x in splits["dev"].targets if 0 < len(x.split()) <= MAX_EXAMPLE_WORDS)
        examples = list(short)[:EXAMPLES]
    should_probe = config.decode.probe and config.train.evaluate
    return Evaluation(
        splits=all_scores,
        decode={"stride": config.decode.stride},
        examples=examples,
        agreement=probe_agreement(engine, weights) if should_probe else None,
    )


def log_probs_by_line(
    engine: LanguageEngine,
    weights: Any,
    lines: Sequence[str],
    *,
    independent: bool = False,
    stride: int = 0,
) -> list[np.ndarray]:
    """Return the log-probabilities of each line's tokens and end marker. A blank line has none.

    If `independent`, each line is scored without the lines before it. `stride` is how many tokens a
    model with a limited context slides its window by, or 0 for half the context.
    """
    stream = engine.stream([line for line in lines if line.strip()])
    if not len(stream):
        raise InputError(NO_TEXT)
    parts = iter(split_by_line(stream, engine.force_decode(weights, stream, independent, stride)))
    return [next(parts) if line.strip() else np.zeros(0) for line in lines]


def split_by_line(stream: Stream, values: np.ndarray) -> list[np.ndarray]:
    """Split an array that has a value for each id of the stream into one array for each line."""
    return np.split(values, stream.lines()[1:, 0])


def stream_scores(lines: Sequence[str], log_probs: Sequence[np.ndarray]) -> Scores:
    """Return the lines' log-probabilities and perplexity, given those of each line's tokens."""
    sums, lengths = [math.fsum(line.tolist()) for line in log_probs], list(map(len, log_probs))
    (words, unit), total = _word_counts(lines), math.fsum(sums)
    per_token, per_word = perplexity(total, sum(lengths)), perplexity(total, sum(words))
    return Scores(per_token, sum(lengths), sums, per_word, unit, lengths)


def _word_counts(lines: Sequence[str]) -> tuple[list[int], Unit]:
    """Return the number of words or characters in each line, and which of the two it is. The end
    marker counts as one more, except in a blank line, which is not scored."""
    lengths, unit = count_units([line for line in lines if line.strip()])
    in_order = iter(lengths)
    return [next(in_order) + 1 if line.strip() else 0 for line in lines], unit


def warn_of_unknown_tokens(engine: LanguageEngine, lines: Sequence[str], name: str) -> int:
    """Warn if the lines have tokens outside the vocabulary, and return how many they have.

    Such tokens distort a perplexity: a model pays little for them, or much, depending on how often
    its training text had `<unk>`. An `<unk>` that is written in the lines does not count. `name`
    says in the warning what the lines are.
    """
    tokenizer = engine.network.tokenizers[1]
    written = sum(line.split().count(RESERVED[UNK]) for line in lines)
    count = max(0, sum(tokenizer.encode(line).count(UNK) for line in lines) - written)
    if count:
        log.warning("%s has %s tokens outside the vocabulary, scored as <unk>", name, f"{count:,}")
    return count


def probe_agreement(engine: LanguageEngine, weights: Any) -> list[AgreementScore]:
    """Return how often the model prefers a sentence whose verb agrees with its subject.

    There is a score for each distance between subject and verb, and a tie counts half. The list is
    empty if the vocabulary lacks any of the probe's words.
    """
    distances, right, wrong = zip(*agreement.pairs(), strict=True)
    words = sorted({word for line in right + wrong for word in line.split()})
    if unknown := [word for word in words if UNK in engine.network.tokenizers[1].encode(word)]:
        log.info(
            "No agreement probe: the model lacks %d of its words, such as %r",
            len(unknown),
            unknown[0],
        )
        return []
    log_probs = log_probs_by_line(engine, weights, right + wrong, independent=True)
    right_sums, wrong_sums = np.reshape([line.sum() for line in log_probs], (2, -1))
    points = 0.5 + 0.5 * (right_sums > wrong_sums + TIE) - 0.5 * (wrong_sums > right_sums + TIE)
    scores = []
    for distance in agreement.DISTANCES:
        at_distance = points[np.equal(distances, distance)]
        scores.append(AgreementScore(distance, len(at_distance), at_distance.mean().item()))
    return scores
