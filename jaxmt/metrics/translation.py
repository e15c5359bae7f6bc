"""BLEU and chrF, from sacrebleu, and perplexity."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

# The largest loss per token whose perplexity is a finite float.
MAX_LOSS = math.log(sys.float_info.max)


def perplexity(log_prob: float, tokens: int) -> float:
    """exp(-log p / N), infinite if that overflows or is not a number."""
    loss = -log_prob / tokens
    return math.exp(loss) if loss < MAX_LOSS else math.inf


def bleu(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], tokenize: str
) -> tuple[float, str]:
    """Corpus BLEU and its signature. Each item of `references` is one whole reference text."""
    metric = BLEU(tokenize=tokenize, force=True)
    return metric.corpus_score(hypotheses, references).score, str(metric.get_signature())


def translation_scores(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], tokenize: str
) -> dict[str, Any]:
    score, signature = bleu(hypotheses, references, tokenize)
    chrf = CHRF()
    return {
        "bleu": score,
        "chrf": chrf.corpus_score(hypotheses, references).score,
        "signature": signature,
        "chrf_signature": str(chrf.get_signature()),
    }
