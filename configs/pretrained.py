"""Fine-tuning a pretrained encoder-decoder, such as T5 or Marian.

The default variant, `own`, trains one model on your data. The variants `toy` and `multi30k` compare
the untouched model, LoRA and full fine-tuning.
"""

from collections.abc import Callable

from ml_collections import ConfigDict

import jaxmt

TO_GERMAN = "translate English to German:"


def sweep(add: Callable[..., None], variant: str = "own") -> None:
    if variant == "own":  # it has no rows, so that a flag or a grid can change any setting
        return
    add("untouched", {"train.epochs": 0, "train.steps": 0})
    add("lora", {"train.lora.rank": 8, "train.learning_rate": 0.001})
    add("full", {})


def get_config(variant: str = "own") -> ConfigDict:
    variants = {setup.__name__: setup for setup in (own, toy, multi30k)}
    if variant not in variants:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(variants)}")
    config = jaxmt.fixed_config()
    config.data.update(corpus="none", max_length=100)
    config.model.update(encoder="transformer", decoder="transformer", dropout=0.1)
    config.model.pretrained = "google-t5/t5-small"
    config.train.update(optimizer="adamw", learning_rate=0.0001, schedule="linear", clip_norm=1.0)
    config.train.update(epochs=3, batch_size=16, dev_beam_size=0, log_every=10)
    config.decode.update(beam_size=4, length_penalty=0.6, max_length_ratio=3.0)
    config.decode.update(scores="chrf")
    config.sweep.baseline = "" if variant == "own" else "untouched"
    variants[variant](config)
    return config


def own(config: ConfigDict) -> None:
    """Use your raw text, given as data.train; data.dev and data.test are optional. Set
    model.pretrained to any T5 or Marian model."""
    config.data.max_length = "auto"


def toy(config: ConfigDict) -> None:
    """Train for a few updates on the synthetic corpus, to check that everything works."""
    config.data.update(corpus="toy", source_prefix=TO_GERMAN)
    config.train.update(epochs=0.005, batch_size=8, shapes=1, learning_rate=0.0003)
    config.decode.update(beam_size=1, max_length_ratio=1.5)


def multi30k(config: ConfigDict) -> None:
    """Train for a third of an epoch on Multi30k. Two cores fine-tune both rows within an hour."""
    config.data.update(corpus="multi30k_raw", source_prefix=TO_GERMAN)
    config.train.update(epochs=1 / 3, batch_size=32, shapes=6, learning_rate=0.0003)
    config.train.checkpoint_every = 76
