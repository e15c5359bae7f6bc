"""A small Transformer, with one part changed in each row. All rows share one learning rate."""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

import jaxmt

OWN_DATA = "raw"  # the default variant when you give data.train

# Each row's settings under `model.transformer`.
PARTS: dict[str, dict[str, Any]] = {
    "base": {},
    "learned": {"positions": "learned", "slots": 64},
    "rotary": {"positions": "rotary"},
    "alibi": {"positions": "alibi"},
    "buckets": {"positions": "buckets"},
    "no-positions": {"positions": "none"},
    "post-norm": {"pre_norm": False},
    "rms-norm": {"norm": "rms"},
    "query-key-norm": {"query_key_norm": True},
    "swiglu": {"activation": "swiglu"},
    "grouped-query": {"key_value_heads": 2},
    "sliding-window": {"sliding_window": 4},
    "inner-dropout": {"attention_dropout": 0.1, "activation_dropout": 0.1},
}


def sweep(add: Callable[..., None]) -> None:
    for name, parts in PARTS.items():
        add(name, {"model.transformer": parts})
    for window in "local_m", "local_p":
        add(window, {"model.attention": {"window": window, "radius": 5}})
    add("muon", {"train.optimizer": "muon"})


def get_config(variant: str = "toy") -> ConfigDict:
    variants = {setup.__name__: setup for setup in (toy, multi30k, raw)}
    if variant not in variants:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(variants)}")
    config = jaxmt.fixed_config()
    config.model.update(encoder="transformer", decoder="transformer", tie_embeddings="target")
    config.model.transformer.pre_norm = True
    config.train.update(optimizer="adamw", adam_beta2=0.98, weight_decay=0.01, schedule="cosine")
    config.train.dev_beam_size = 0
    config.decode.length_penalty = 1.0
    config.sweep.baseline = "base"
    variants[variant](config)
    return config


def toy(config: ConfigDict) -> None:
    """Use the synthetic corpus."""
    config.data.update(corpus="toy", min_count=2, max_length=16, test_longer=200)
    config.model.update(hidden_size=32, embed_size=32, num_layers=2, dropout=0.0)
    config.train.update(learning_rate=0.01, warmup_steps=100, epochs=3, batch_size=32, shapes=1)


def multi30k(config: ConfigDict) -> None:
    """Train on Multi30k's pairs of up to 20 words. A thousand pairs with longer sources form a
    second test set, which shows how each row copes with lengths that it has not seen."""
    config.data.update(corpus="multi30k", vocab_size=4000, max_length=20, test_longer=1000)
    config.model.update(hidden_size=128, embed_size=128, num_layers=2, dropout=0.2)
    config.train.update(learning_rate=0.003, warmup_steps=400, epochs=12, label_smoothing=0.1)
    config.sweep.seeds = (1, 2)


def raw(config: ConfigDict) -> None:
    """Train the model of `multi30k` on your own text, with subwords. jaxmt chooses the vocabulary
    size and the length of training."""
    multi30k(config)
    config.data.update(corpus="none", test_longer=0, max_length="auto")
    config.data.update(units="unigram", vocab_size="auto", joint=False)
    config.train.update(epochs="auto", batch_size="auto", warmup_steps="auto")
    config.train.update(best_metric="auto", shapes=6)
    config.sweep.seeds = (1, 2, 3)
