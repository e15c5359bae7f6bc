"""Speech recognition: a pyramidal encoder reads log-mel frames, and the decoder writes characters
(Chan et al. 2015)."""

from collections.abc import Callable

from ml_collections import ConfigDict

import jaxmt

CORPORA = {"fsdd": "fsdd", "toy": "toy_speech"}


def get_config(variant: str = "fsdd") -> ConfigDict:
    if variant not in CORPORA:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(CORPORA)}")
    config = jaxmt.fixed_config()
    config.data.update(corpus=CORPORA[variant], format="tsv", source="audio")
    config.data.update(units="characters", max_length=250)
    config.data.audio.sample_rate = 8000
    config.model.update(encoder="pyramidal", hidden_size=96, embed_size=32, num_layers=1)
    config.model.update(dropout=0.2, layer_norm=True)
    config.train.update(epochs=8, learning_rate=0.003, schedule="linear", batch_size=32)
    config.train.update(clip_norm=1.0, label_smoothing=0.1, best_metric="score")
    config.decode.metric = "wer"
    config.sweep.baseline = "no-attention"
    if variant == "toy":
        config.data.audio.bands = 20
        config.model.update(hidden_size=32, embed_size=16, dropout=0.0)
        config.train.update(epochs=10, learning_rate=0.01, shapes=1, checkpoint_every=200)
    return config


def sweep(add: Callable[..., None]) -> None:
    add("no-attention", {"model.attention.window": "none"})
    add("attention", {})
