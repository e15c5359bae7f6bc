"""The metric that decode.metric names, whether jaxmt's or a plugin's."""

import math
import numbers
from collections.abc import Mapping, Sequence

from jaxmt.config import plugins
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config
from jaxmt.metrics.applications import METRICS
from jaxmt.metrics.preparation import prepare
from jaxmt.runtime.errors import InputError

# A report has columns of these names already.
_TAKEN = {"bleu", "chrf", "aer", "perplexity", "row", "seeds", "split", "dev", "cut", "paper"}
_TAKEN |= {"word_perplexity", "unknown_share", "bleu_replaced", "window_cut", "longer"}
_TAKEN |= {"unit", "normalization", "frequency_unit", "reached_limit"}


def scores(config: Config, hypotheses: Sequence[str], references: Sequence[str]) -> dict:
    """Return the metric's scores by name. The first ranks models. A plugin is given whole words
    with composed accents, like every other metric."""
    if not (name := config.decode.metric).startswith(PLUGIN):
        return METRICS[name](hypotheses, references)
    text = prepare(hypotheses, [references])
    found = plugins.make(config, "decode.metric")(text.hypotheses, text.targets)
    named = found if isinstance(found, Mapping) and found else {name.removeprefix(PLUGIN): found}
    for key, value in named.items():
        if not str(key).isidentifier() or key.lower() in _TAKEN:
            raise InputError(f"{name} cannot call a score {key!r}: choose a word of its own")
        if not isinstance(number := getattr(value, "item", lambda x=value: x)(), numbers.Real):
            raise InputError(f"{name} must give a number, or a dictionary of them, not {found!r}")
        if not math.isfinite(number):
            raise InputError(f"{name} gave {number} for {key}, which cannot rank checkpoints")
    return {key: float(value) for key, value in named.items()}


def direction(config: Config) -> dict[str, bool]:
    """What a run stores of a plugin's metric, so that its scores can be ranked without the code."""
    if not config.decode.metric.startswith(PLUGIN):
        return {}
    metric = getattr(made := plugins.make(config, "decode.metric"), "func", made)
    return {"lower_is_better": bool(getattr(metric, "lower_is_better", False))}
