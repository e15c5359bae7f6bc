"""Question answering: a memory network attends to a story several times, in so-called hops, and
then answers a question about it (Sukhbaatar et al. 2015)."""

from collections.abc import Callable

from ml_collections import ConfigDict

import jaxmt

CORPORA = {"babi": ("babi_1", "babi_2", "babi_3"), "toy": ("toy_stories",)}


def get_config(variant: str = "babi") -> ConfigDict:
    """Return the settings that the rows share. With `jaxmt train`, they train a model with three
    hops on the first task."""
    if variant not in CORPORA:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(CORPORA)}")
    config = jaxmt.fixed_config()
    config.data.update(corpus=CORPORA[variant][0], format="babi", target_lang="en")
    config.data.update(tokenize="moses", case="lower", max_length=1000)
    config.model.update(embedder="sentences", encoder="memory", output="class", hops=3)
    config.model.update(hidden_size=32, embed_size=32, num_layers=1, cell="gru", dropout=0.1)
    config.model.attention.update(order="before", score="dot")
    config.train.update(epochs=100, learning_rate=0.005, schedule="linear", batch_size=32, shapes=1)
    config.train.update(checkpoint_every=290, log_every=290, best_metric="score")
    config.decode.update(metric="accuracy", beam_size=1, max_length_ratio=0.0)
    if variant == "toy":
        config.train.epochs = 10
    return config


def sweep(add: Callable[..., None], variant: str = "babi") -> None:
    for task, corpus in enumerate(CORPORA[variant], 1):
        for hops in 1, 3:
            add(f"task{task}-hops{hops}", {"data.corpus": corpus, "model.hops": hops})
