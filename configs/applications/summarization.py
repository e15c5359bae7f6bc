"""Summarisation: the model reads an article's first sentence and writes its headline (Rush et al.
2015)."""

from collections.abc import Callable

from ml_collections import ConfigDict

import jaxmt

CORPORA = {"reuters": "reuters_headlines", "toy": "toy_headlines"}


def get_config(variant: str = "reuters") -> ConfigDict:
    if variant not in CORPORA:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(CORPORA)}")
    config = jaxmt.fixed_config()
    config.data.update(corpus=CORPORA[variant], format="tsv", target_lang="en")
    config.data.update(tokenize="moses", case="lower", max_length=100, min_count=5)
    config.model.update(hidden_size=128, embed_size=128, num_layers=1, layer_norm=True)
    config.model.update(bidirectional=True, reverse_source=False, tie_embeddings="all")
    config.model.update(dropout=0.3, output_dropout=0.3)
    config.model.attention.scale = True
    config.train.update(epochs=15, learning_rate=0.004, schedule="linear", label_smoothing=0.1)
    config.train.best_metric = "score"
    config.decode.update(metric="rouge", replace_unk=True, length_penalty=1.0, max_length_ratio=0.5)
    config.sweep.baseline = "no-attention"
    if variant == "toy":
        config.model.update(hidden_size=32, embed_size=32, dropout=0.0, output_dropout=0.0)
        config.train.update(epochs=4, learning_rate=0.01, batch_size=32, shapes=1)
    return config


def sweep(add: Callable[..., None]) -> None:
    add("no-attention", {"model.attention.window": "none"})
    add("attention", {})
