"""Image to LaTeX: the model reads a formula's image and writes its source (Deng et al. 2017).

Convolutions turn the image into a grid of features, and a recurrent encoder reads each row of it.
"""

from collections.abc import Callable

from ml_collections import ConfigDict

import jaxmt

CORPORA = {"generated": "formulas", "im2latex": "im2latex", "toy": "toy_formulas"}


def get_config(variant: str = "generated") -> ConfigDict:
    if variant not in CORPORA:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(CORPORA)}")
    config = jaxmt.fixed_config()
    config.data.update(corpus=CORPORA[variant], format="tsv", source="image", target="latex")
    config.data.image.update(height=32, max_width=512, colour=False)
    config.data.max_length = 256
    config.model.update(encoder="grid", hidden_size=96, embed_size=32, num_layers=1)
    config.model.update(dropout=0.0, layer_norm=True)
    config.model.grid.update(filters=48, read_rows=True)
    # With a learning rate of 0.003 and no warm-up, the convolutions learn nothing in thousands of
    # updates.
    config.train.update(learning_rate=0.0015, warmup_steps=1000, schedule="linear")
    config.train.update(epochs=10, batch_size=16)
    config.train.update(clip_norm=1.0, shapes=4, log_every=100, best_metric="score")
    config.decode.update(metric="exact_match", max_length_ratio=1.0)
    if variant == "im2latex":
        config.data.update(format="im2latex", max_length=384)
        config.data.image.update(height=48, crop=True)  # each formula is alone on a whole page
        config.model.dropout = 0.2
        config.train.update(epochs=15, warmup_steps=100, best_metric="perplexity", dev_beam_size=0)
    if variant == "toy":
        config.model.hidden_size, config.model.attention.score = 64, "concat"
        config.model.grid.update(filters=32, read_rows=False)  # learns sooner from few images
        config.train.update(epochs=24, learning_rate=0.002, warmup_steps=100)
        config.train.update(shapes=1, checkpoint_every=1000)
    return config


def sweep(add: Callable[..., None]) -> None:
    add("attention", {})
