"""Luong, Pham and Manning (2015), table 1: each row adds one thing to the row before."""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

LUONG = runpy.run_path(str(Path(__file__).with_name("luong.py")))
PUBLISHED = LUONG["PUBLISHED"]
OWN_DATA = "raw"

BASE = {
    "attention.window": "none",
    "reverse_source": False,
    "dropout": 0.0,
    "input_feeding": False,
}
# name, what changes, and the paper's perplexity and BLEU
STEPS: list[tuple[str, dict[str, Any], float, float]] = [
    ("base", BASE, 10.6, 11.3),
    ("reversal", {"reverse_source": True}, 9.9, 12.6),
    ("dropout", {"dropout": 0.2}, 8.1, 14.0),
    ("global-attention", {"attention.window": "global", "attention.score": "location"}, 7.3, 16.8),
    ("input-feeding", {"input_feeding": True}, 6.4, 18.1),
    ("local-p", {"attention.window": "local_p", "attention.score": "general"}, 5.9, 19.0),
]

# The rest of the paper's recipe. The report lists each of these that a sweep departs from.
PUBLISHED_SETTINGS = {
    key: value
    for key, value in LUONG["PUBLISHED_SETTINGS"].items()
    if key.removeprefix("model.") not in (*BASE, "train.epochs", "train.decay_after")
}


def get_config(variant: str = "toy") -> ConfigDict:
    if variant not in ("toy", "multi30k", "raw", "wmt14"):
        raise ValueError(f"no variant {variant!r}; there are toy, multi30k, raw, wmt14")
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
    model: dict[str, Any] = {}
    for name, change, perplexity, bleu in STEPS:
        model |= change
        shorter = variant == "wmt14" and not model["dropout"]
        train = {"epochs": 10, "decay_after": 5} if shorter else {}
        figures = {"perplexity": perplexity, "bleu": bleu}
        add(name, {"model": model, "train": train}, published=figures)

    replacing = {"decode.replace_unk": True}
    add("unk-replacement", replacing, reuses="local-p", published={"perplexity": 5.9, "bleu": 20.9})
    add(
        "ensemble",
        replacing,
        reuses=["local-p", "input-feeding", "global-attention"],
        published={"bleu": 23.0, "note": "of 8 differing models"},
    )
