"""An application's own metric, beside that of a rule which needs no model."""

from typing import Any

from ml_collections import ConfigDict

from jaxmt.data.splits import Split
from jaxmt.metrics.applications import METRICS
from jaxmt.runs.run_folder import RunFolder


def own_scores(
    config: ConfigDict, run: RunFolder, split: Split, texts: list[str]
) -> dict[str, Any]:
    metric = METRICS[config.decode.metric]
    result: dict[str, Any] = {"scores": metric(texts, split.targets)}
    if rule := _rule(config, run, split):
        result["rule"] = {"name": rule[0], "scores": metric(rule[1], split.targets)}
    return result


def _rule(config: ConfigDict, run: RunFolder, split: Split) -> tuple[str, list[str]] | None:
    if config.model.output == "class":
        commonest = run.tokenizers()[1].words[0]
        return "the commonest class", [commonest * bool(x.strip()) for x in split.targets]
    if config.decode.metric == "rouge" and not split.of_files and (counts := run.word_counts()):
        train = run.manifest()["data"]["train"]
        mean = round(sum(counts.values()) / (train["lines"] - sum(train["dropped"].values())))
        return f"the first {mean} words", [" ".join(x.split()[:mean]) for x in split.sources]
    return None
