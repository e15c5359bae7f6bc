"""The scores of a language model's row: perplexity, and the agreement probe."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.data.corpora import agreement
from jaxmt.data.splits import Split
from jaxmt.data.streams import Stream
from jaxmt.inference.results import Scores
from jaxmt.metrics.preparation import count_units, prepare
from jaxmt.metrics.translation import perplexity
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.language.counted import CountEngine
from jaxmt.tasks.language.streaming import StreamEngine
from jaxmt.text.tokenizers.words import RESERVED, UNK

LanguageEngine = StreamEngine | CountEngine

# The dev lines that a run keeps for its page.
EXAMPLES, EXAMPLE_WORDS = 10, 60
# Two sums of float32 that are this close are a tie.
TIE = 1e-4

log = logging.getLogger(__name__)


def by_line(
    engine: LanguageEngine, weights: Any, lines: Sequence[str], independent: bool, stride: int
) -> list[np.ndarray]:
    """The log-probabilities of each line's ids and end marker. A blank line has none."""
    stream = engine.stream([line for line in lines if line.strip()])
    if not len(stream):
        raise InputError("there is no text to score")
    parts = iter(split(stream, engine.force_decode(weights, stream, independent, stride)))
    return [next(parts) if line.strip() else np.zeros(0) for line in lines]


def warn_of_unknowns(engine: LanguageEngine, lines: Sequence[str], name: str) -> int:
    """A model pays little for them, or much, by how often its training text had `<unk>`. Returns
    their number."""
    tokenizer = engine.network.tokenizers[1]
    written = sum(line.split().count(RESERVED[UNK]) for line in lines)
    if (count := sum(tokenizer.encode(line).count(UNK) for line in lines) - written) > 0:
        log.warning("%s has %s tokens outside the vocabulary, scored as <unk>", name, f"{count:,}")
    return max(count, 0)


def split(stream: Stream, log_probs: np.ndarray) -> list[np.ndarray]:
    return np.split(log_probs, stream.lines()[1:, 0])


def totals(lines: Sequence[str], log_probs: Sequence[np.ndarray]) -> Scores:
    sums, tokens = [math.fsum(x.tolist()) for x in log_probs], sum(map(len, log_probs))
    lengths, unit = count_units([line for line in lines if line.strip()])
    words = sum(lengths) + len(lengths)
    per_token, per_word = (perplexity(math.fsum(sums), count) for count in (tokens, words))
    return Scores(per_token, tokens, sums, per_word, unit)


def dev_scores(engine: StreamEngine, weights: Any, dev: Split) -> dict[str, float]:
    stream = engine.stream([line for line in dev.targets if line.strip()])
    return {
        "perplexity": perplexity(engine.force_decode_quickly(weights, stream).sum(), len(stream))
    }


def evaluate(
    engine: LanguageEngine,
    weights: Any,
    config: Config,
    splits: dict[str, Split],
    run: RunFolder,
    evaluation: str,
) -> dict[str, Any]:
    result: dict[str, Any] = {"dev": {}, "test": {}}
    for name in splits:
        lines = splits[name].targets
        unknown = warn_of_unknowns(engine, lines, f"The {name} set")
        scores = totals(lines, by_line(engine, weights, lines, False, config.decode.stride))
        run.write_hypotheses(
            f"{name}.log_probs", [f"{x:.4f}" for x in scores.log_probs], evaluation
        )
        figures = {key: getattr(scores, key) for key in ("perplexity", "tokens", "word_perplexity")}
        figures["unknown_share"] = unknown / scores.tokens
        treatment = prepare([], [lines]).treatment()
        result[name] = {"data": splits[name].identity().describe(), **figures, **treatment}
    if "dev" in splits:
        short = [x for x in splits["dev"].targets if 0 < len(x.split()) <= EXAMPLE_WORDS]
        result["examples"] = short[:EXAMPLES]
    if config.decode.probe and config.train.evaluate:
        result["agreement"] = probe(engine, weights)
    return result | {"decode": {"stride": config.decode.stride}}


def probe(engine: LanguageEngine, weights: Any) -> list[dict[str, Any]]:
    """By distance, how often the sentence whose verb agrees is the likelier. A tie counts half."""
    distances, right, wrong = zip(*agreement.pairs(), strict=True)
    words = sorted({word for line in right + wrong for word in line.split()})
    if unknown := [word for word in words if UNK in engine.network.tokenizers[1].encode(word)]:
        log.info(
            "No agreement probe: the model lacks %d of its words, such as %r",
            len(unknown),
            unknown[0],
        )
        return []
    scores = [x.sum() for x in by_line(engine, weights, right + wrong, True, 0)]
    ours, others = np.reshape(scores, (2, -1))
    points = 0.5 + 0.5 * (ours > others + TIE) - 0.5 * (others > ours + TIE)
    groups = {x: points[np.equal(distances, x)] for x in agreement.DISTANCES}
    return [
        {"distance": x, "pairs": len(own), "accuracy": own.mean().item()}
        for x, own in groups.items()
    ]
