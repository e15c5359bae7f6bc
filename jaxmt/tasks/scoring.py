"""Scoring outputs by the metric that decode.metric names, whether jaxmt's or a plugin's."""

import math
import numbers
from collections.abc import Mapping, Sequence

from jaxmt.config import plugins
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config
from jaxmt.metrics.applications import METRICS
from jaxmt.metrics.preparation import prepare
from jaxmt.runtime.errors import InputError

# A plugin's score cannot have one of these names, because a report has such a column already.
_RESERVED_NAMES = {
    *("bleu", "chrf", "aer", "perplexity", "row", "seeds", "split", "dev", "cut", "paper"),
    *("word_perplexity", "unknown_share", "bleu_replaced", "window_cut", "longer"),
    *("unit", "normalization", "frequency_unit", "reached_limit"),
}


def scores(
    config: Config, hypotheses: Sequence[str], references: Sequence[str]
) -> dict[str, float]:
    """Return the scores of decode.metric by name. The first of them ranks models.

    A plugin's metric is given whole words with composed accents, like every other metric. It must
    return a finite number, or a dictionary of them.
    """
    metric = config.decode.metric
    if not metric.startswith(PLUGIN):
        return METRICS[metric](hypotheses, references)
    text = prepare(hypotheses, [references])
    result = plugins.make(config, "decode.metric")(text.hypotheses, text.targets)
    has_names = isinstance(result, Mapping) and result
    by_name = result if has_names else {metric.removeprefix(PLUGIN): result}
    for name, value in by_name.items():
        if not str(name).isidentifier() or name.lower() in _RESERVED_NAMES:
            raise InputError(
                f"{metric} cannot call a score {name!r}: choose a single word that is not a column "
                "of jaxmt's reports already"
            )
        number = value.item() if hasattr(value, "item") else value  # NumPy's or JAX's scalar
        if not isinstance(number, numbers.Real):
            raise InputError(
                f"{metric} must give a number, or a dictionary of them, not {result!r}"
            )
        if not math.isfinite(number):
            raise InputError(
                f"{metric} gave {number} for {name}, which cannot rank checkpoints: make it return "
                "a finite number for any outputs, even empty ones"
            )
    return {name: float(value) for name, value in by_name.items()}


def main_score(config: Config, hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """Return the first of decode.metric's scores, which is the one that ranks models."""
    return next(iter(scores(config, hypotheses, references).values()))


def lower_is_better(config: Config) -> bool | None:
    """Return whether a plugin's metric is an error to minimise, or None for a metric of jaxmt's.

    A run stores the answer, so that its scores can be ranked without the plugin's code.
    """
    if not config.decode.metric.startswith(PLUGIN):
        return None
    metric = plugins.make(config, "decode.metric")
    function = getattr(metric, "func", metric)  # one that takes options is a functools.partial
    return bool(getattr(function, "lower_is_better", False))
