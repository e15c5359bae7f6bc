"""How a run's training went, in a form that can be passed on."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import flatten
from jaxmt.config.settings import portable
from jaxmt.store.run_folder import RunFolder, run_settings
from jaxmt.tasks.checks import resolve
from jaxmt.tasks.held_out import locate
from jaxmt.text.tokenizers.words import EOS


def curves(run: RunFolder, config: str) -> dict[str, Any]:
    """`config` is the one that it was made from. The run may be in progress."""
    base, own = (
        flatten(run_settings(x)) for x in (resolve(load_experiment(config).config), run.config())
    )
    lines, result, manifest = run.metrics(), run.result() or {}, run.manifest()
    keys = "step", "loss", "gradient_norm", "target_tokens_per_second"
    training = [line for line in lines if "loss" in line]
    return {
        "changes": portable({key: value for key, value in own.items() if value != base[key]}),
        "status": result.get("status", "unfinished"),
        "reason": result.get("reason"),
        "git_commit": manifest["git_commit"],
        "devices": manifest["devices"],
        "products": manifest.get("products"),
        "data": manifest["data"],
        "unigram_dev_perplexity": _unigram_perplexity(run.path),
        "dev": [line for line in lines if "dev_perplexity" in line],
        "training": {key: [round(line[key], 3) for line in training] for key in keys},
    }


@functools.cache
def _unigram_perplexity(folder: Path) -> float:
    """Of a model that knows only how common each word and the end of a line are, add-one smoothed.
    A run that stays near it has learned nothing of the context or the source."""
    run = RunFolder(folder)
    tokenizer, words = run.tokenizers()[1], run.word_counts() or {}
    counts = np.ones(len(tokenizer))
    np.add.at(counts, tokenizer.ids(list(words)), list(words.values()))
    train = run.manifest()["data"]["train"]
    counts[EOS] += train["lines"] - sum(train["dropped"].values())
    dev = locate(run.config(), "dev")
    assert dev
    ids = [x for line in dev.read().targets if line.strip() for x in (*tokenizer.encode(line), EOS)]
    return math.exp(-np.log(counts[ids] / counts.sum()).mean())
