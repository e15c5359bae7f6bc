"""A custom metric, which selects each run's best checkpoint and becomes a column of the report.

jaxmt sweep run --config=examples/metric.py
"""

from collections.abc import Callable


def length_error(hypotheses: list[str], references: list[str]) -> list[int]:
    """Return the difference in length, in words, between each output and its reference. The score
    is their mean, and a report uses the single lines to allow for the choice of test sentences."""
    pairs = zip(hypotheses, references, strict=True)
    return [abs(len(output.split()) - len(gold.split())) for output, gold in pairs]


length_error.lower_is_better = True  # type: ignore[attr-defined]


def get_config() -> dict:
    model = {"hidden_size": 64, "embed_size": 64, "num_layers": 1}
    train = {"epochs": 3, "learning_rate": 0.01, "best_metric": "score"}
    return {"model": model, "train": train, "decode.metric": "plugin:length_error"}


def sweep(add: Callable) -> None:
    add("no-attention", {"model.attention.window": "none"})
    add("global", {})
