"""Natural language inference: the model decides whether a premise entails a hypothesis, contradicts
it, or does neither (Parikh et al. 2016)."""

from collections.abc import Callable

from ml_collections import ConfigDict

import jaxmt

CORPORA = {"sick": "sick", "toy": "toy_inference"}


def get_config(variant: str = "sick") -> ConfigDict:
    if variant not in CORPORA:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(CORPORA)}")
    config = jaxmt.fixed_config()
    config.data.update(corpus=CORPORA[variant], format="inference", target_lang="en")
    config.data.update(tokenize="moses", case="lower", max_length=200)
    config.model.update(encoder="comparing", output="class", cell="gru", dropout=0.2)
    config.model.update(hidden_size=100, embed_size=64, num_layers=1)
    config.model.attention.scale = True
    config.train.update(epochs=15, learning_rate=0.002, schedule="linear", batch_size=32, shapes=2)
    config.train.best_metric = "score"
    config.decode.update(metric="accuracy", beam_size=1, max_length_ratio=0.0)
    config.sweep.baseline = "no-attention"
    if variant == "toy":
        config.model.update(hidden_size=32, embed_size=32, dropout=0.0)
        config.train.update(epochs=5, learning_rate=0.005, shapes=1)
    return config


def sweep(add: Callable[..., None]) -> None:
    add("no-attention", {"model.encoder": "recurrent", "model.attention.window": "none"})
    add("attention", {})
