"""Copying, reversing and sorting synthetic lists, with a softmax output and with a pointer network
(Vinyals et al. 2015)."""

from collections.abc import Callable

from ml_collections import ConfigDict

import jaxmt

EPOCHS = {"full": 6, "toy": 1}


def get_config(variant: str = "full") -> ConfigDict:
    """Return the settings that the rows share. With `jaxmt train`, they train a pointer network to
    sort."""
    if variant not in EPOCHS:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(EPOCHS)}")
    config = jaxmt.fixed_config()
    config.data.update(corpus="sort", format="tsv")
    config.model.update(hidden_size=64, embed_size=32, num_layers=1, dropout=0.0, layer_norm=True)
    config.model.update(bidirectional=True, reverse_source=False, output="pointer")
    config.train.update(epochs=EPOCHS[variant], learning_rate=0.005, schedule="linear")
    config.train.update(checkpoint_every=500, log_every=100, shapes=1)
    config.train.update(clip_norm=1.0, best_metric="score")
    config.decode.update(metric="exact_match", replace_unk=True)
    return config


def sweep(add: Callable[..., None]) -> None:
    for task in "copy", "reverse", "sort":
        for output in "softmax", "pointer":
            add(f"{task}-{output}", {"data.corpus": task, "model.output": output})
