"""Image captioning: the model reads an image, or a grid of its features, and writes a caption (Xu
et al. 2015)."""

from collections.abc import Callable

from ml_collections import ConfigDict

import jaxmt

CORPORA = {"scenes": "scenes", "toy": "toy_scenes"}


def get_config(variant: str = "scenes") -> ConfigDict:
    if variant not in CORPORA:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(CORPORA)}")
    config = jaxmt.fixed_config()
    config.data.update(corpus=CORPORA[variant], format="tsv", source="image", max_length=1000)
    config.data.image.update(height=48, max_width=96)
    config.model.update(encoder="grid", hidden_size=64, embed_size=32, num_layers=1)
    config.model.update(dropout=0.0, layer_norm=True)
    config.model.grid.update(filters=32, slots=16)
    config.model.attention.score = "concat"
    # With a learning rate of 0.005 and no warm-up, the convolutions become blind to colour.
    config.train.update(epochs=6, learning_rate=0.002, warmup_steps=100, schedule="linear")
    config.train.update(batch_size=32, shapes=1, clip_norm=1.0, best_metric="bleu")
    config.decode.update(max_length_ratio=0.0, max_length_extra=60, length_penalty=1.0)
    config.sweep.baseline = "no-attention"
    if variant == "toy":
        config.train.update(epochs=12, batch_size=16, checkpoint_every=500)
    return config


def sweep(add: Callable[..., None]) -> None:
    add("no-attention", {"model.attention.window": "none", "model.summary": "every_step"})
    add("attention", {})
