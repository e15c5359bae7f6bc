"""Rules that need no model, whose scores an application's are shown beside."""

from jaxmt.config.schema import Config
from jaxmt.data.splits import Split
from jaxmt.store.run_folder import RunFolder


def rule(config: Config, run: RunFolder, split: Split) -> tuple[str, list[str]] | None:
    if config.model.output == "class":
        commonest = run.tokenizers()[1].words[0]
        return "the commonest class", [commonest * bool(x.strip()) for x in split.targets]
    if config.decode.metric == "rouge" and not split.of_files and (counts := run.word_counts()):
        train = run.manifest()["data"]["train"]
        mean = round(sum(counts.values()) / (train["lines"] - sum(train["dropped"].values())))
        return f"the first {mean} words", [" ".join(x.split()[:mean]) for x in split.sources]
    return None
