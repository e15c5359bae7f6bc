"""A run's learning curves, in a form that can be shared because it has no local paths."""

import functools
import math
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import flatten
from jaxmt.config.settings import portable
from jaxmt.store.run_folder import RunFolder, run_settings
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.splits import tokenized_split
from jaxmt.text.tokenizers.words import EOS


def curves(run: RunFolder, config_name: str) -> dict[str, Any]:
    """Return a run's training and dev curves, its status, and the settings in which it differs
    from the config `config_name`, from which it was made. The run may still be in progress."""
    defaults = flatten(run_settings(merge_and_check(load_experiment(config_name).config)))
    settings = flatten(run_settings(run.config()))
    lines, result, manifest = run.metrics(), run.read_result(), run.read_manifest()
    keys = "step", "loss", "gradient_norm", "target_tokens_per_second"
    training = [line for line in lines if "loss" in line]
    return {
        "changes": portable({key: x for key, x in settings.items() if x != defaults[key]}),
        "status": result.status if result else "unfinished",
        "reason": result.reason if result else None,
        "git_commit": manifest.git_commit,
        "devices": manifest.devices,
        "products": manifest.products,
        "data": msgspec.to_builtins(manifest.data),
        "unigram_dev_perplexity": _unigram_perplexity(run.path),
        "dev": [line for line in lines if "dev_perplexity" in line],
        "training": {key: [round(line[key], 3) for line in training] for key in keys},
    }


@functools.cache
def _unigram_perplexity(folder: Path) -> float:
    """Return the dev perplexity of a unigram model, with add-one smoothing, of the run's training
    targets. A run that stays near it has learned nothing from the context or the source."""
    run = RunFolder(folder)
    tokenizer, words = run.tokenizers()[1], run.word_counts() or {}
    counts = np.ones(len(tokenizer))
    np.add.at(counts, tokenizer.ids(list(words)), list(words.values()))
    train = run.read_manifest().data["train"]
    counts[EOS] += train.lines - sum((train.dropped or {}).values())
    dev = tokenized_split(run.config(), "dev")
    assert dev
    ids = [x for line in dev.read().targets if line.strip() for x in (*tokenizer.encode(line), EOS)]
    return math.exp(-np.log(counts[ids] / counts.sum()).mean())
