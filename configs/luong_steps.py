"""Luong, Pham and Manning (2015), table 1: each row adds one technique to the row before.

The variants are `toy`, `multi30k`, `raw` (your own text) and `wmt14` (the paper's size).
"""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

LUONG = runpy.run_path(str(Path(__file__).with_name("luong.py")))
PUBLISHED = LUONG["PUBLISHED"]
OWN_DATA = "raw"  # the default variant when you give data.train

BASE = {
    "attention.window": "none",
    "reverse_source": False,
    "dropout": 0.0,
    "input_feeding": False,
}
# Each step has a name, the settings under `model` that it changes, and the paper's perplexity and
# BLEU.
STEPS: list[tuple[str, dict[str, Any], float, float]] = [
    ("base", BASE, 10.6, 11.3),
    ("reversal", {"reverse_source": True}, 9.9, 12.6),
    ("dropout", {"dropout": 0.2}, 8.1, 14.0),
    ("global-attention", {"attention.window": "global", "attention.score": "location"}, 7.3, 16.8),
    ("input-feeding", {"input_feeding": True}, 6.4, 18.1),
    ("local-p", {"attention.window": "local_p", "attention.score": "general"}, 5.9, 19.0),
]

# The rest of the paper's recipe. The report lists every setting here that a sweep has changed.
PUBLISHED_SETTINGS = {
    key: value
    for key, value in LUONG["PUBLISHED_SETTINGS"].items()
    if key.removeprefix("model.") not in (*BASE, "train.epochs", "train.decay_after")
}


def get_config(variant: str = "toy") -> ConfigDict:
    if variant not in ("toy", "multi30k", "raw", "wmt14"):
        raise ValueError(f"unknown variant {variant!r}; choose from toy, multi30k, raw, wmt14")
    config = LUONG["get_config"]("multi30k" if variant == "raw" else variant)
    if variant == "raw":  # the last steps replace unknown words, so the model reads whole words
        LUONG["for_own_data"](config)
        config.data.update(tokenize="moses", vocab_size=50_000, min_count=2)
    config.sweep.baseline = "base"
    if variant == "multi30k":
        config.train.epochs = 10
        config.sweep.seeds = (1, 2)
    return config


def sweep(add: Callable[..., None], variant: str = "toy") -> None:
    """Add a row for each step, and then two rows that decode with models already trained."""
    model: dict[str, Any] = {}
    for name, change, perplexity, bleu in STEPS:
        model |= change
        # In the paper, models without dropout train for fewer epochs.
        trains_shorter = variant == "wmt14" and not model["dropout"]
        train = {"epochs": 10, "decay_after": 5} if trains_shorter else {}
        scores = {"perplexity": perplexity, "bleu": bleu}
        add(name, {"model": model, "train": train}, published=scores)

    replace_unknowns = {"decode.replace_unk": True}
    add(
        "unk-replacement",
        replace_unknowns,
        reuses="local-p",
        published={"perplexity": 5.9, "bleu": 20.9},
    )
    add(
        "ensemble",
        replace_unknowns,
        reuses=["local-p", "input-feeding", "global-attention"],
        published={"bleu": 23.0, "note": "of 8 differing models"},
    )
