"""A custom metric, which selects each run's best checkpoint and becomes a column of the report.

jaxmt sweep run --config=examples/metric.py
"""

import statistics
from collections.abc import Callable


def length_error(hypotheses: list[str], references: list[str]) -> float:
    """Return the mean difference in length, in words, between an output and its reference."""
    pairs = zip(hypotheses, references, strict=True)
    return statistics.fmean(abs(len(output.split()) - len(gold.split())) for output, gold in pairs)


length_error.lower_is_better = True  # type: ignore[attr-defined]


def get_config() -> dict:
    model = {"hidden_size": 64, "embed_size": 64, "num_layers": 1}
    train = {"epochs": 3, "learning_rate": 0.01, "best_metric": "score"}
    return {"model": model, "train": train, "decode.metric": "plugin:length_error"}


def sweep(add: Callable) -> None:
    add("no-attention", {"model.attention.window": "none"})
    add("global", {})
