"""Constituency parsing: the model reads a sentence and writes its tree as a sequence of brackets
(Vinyals et al. 2015)."""

from collections.abc import Callable

from ml_collections import ConfigDict

import jaxmt

CORPORA = {"ptb": "ptb_trees", "toy": "toy_trees"}


def get_config(variant: str = "ptb") -> ConfigDict:
    if variant not in CORPORA:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(CORPORA)}")
    config = jaxmt.fixed_config()
    config.data.update(corpus=CORPORA[variant], format="trees", target="tree")
    # A tree has about three times as many tokens as its sentence has words.
    config.data.update(max_length=160, min_count=2)
    config.model.update(hidden_size=128, embed_size=64, num_layers=1, layer_norm=True)
    config.model.update(bidirectional=True, reverse_source=False, dropout=0.3)
    config.model.attention.scale = True  # after layer norm, unscaled scores saturate the softmax
    config.train.update(epochs=40, learning_rate=0.003, warmup_steps=200, schedule="linear")
    config.train.update(batch_size=16, clip_norm=1.0, checkpoint_every=1000, best_metric="score")
    config.decode.update(metric="brackets", max_length_ratio=5.0)
    config.sweep.baseline = "no-attention"
    if variant == "toy":
        config.model.update(hidden_size=32, embed_size=16, dropout=0.0)
        config.train.update(epochs=5, learning_rate=0.01, shapes=1)
    return config


def sweep(add: Callable[..., None]) -> None:
    add("no-attention", {"model.attention.window": "none"})
    add("attention", {})
