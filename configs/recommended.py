"""Recipes to start from. Each variant is one good model, for a named corpus or your own text."""

from ml_collections import ConfigDict

import jaxmt

OWN_DATA = "raw"  # the default variant when you give data.train


def get_config(variant: str = "multi30k") -> ConfigDict:
    if variant == "raw":  # your own text, for which jaxmt chooses suitable settings
        config = jaxmt.default_config()
        config.data.corpus = "none"
        return config
    variants = {setup.__name__: setup for setup in (multi30k, iwslt, transformer, wu)}
    if variant not in variants:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(variants)}, raw")
    config = jaxmt.fixed_config()
    config.data.corpus = "multi30k"
    config.train.label_smoothing = 0.1
    config.decode.length_penalty = 1.0
    variants[variant](config)
    return config


def multi30k(config: ConfigDict) -> None:
    """Use an LSTM with attention, which two cores train within 90 minutes."""
    config.data.min_count = 2
    config.model.update(num_layers=1, bidirectional=True, reverse_source=False, layer_norm=True)
    config.model.update(tie_embeddings="target", dropout=0.3, output_dropout=0.3)
    config.model.attention.scale = True
    config.train.update(learning_rate=0.003, warmup_steps=200, schedule="linear", epochs=14)
    config.train.best_metric = "bleu"


def iwslt(config: ConfigDict) -> None:
    """Use Luong's architecture on IWSLT'15 English→Vietnamese."""
    config.data.update(corpus="iwslt15_en_vi", target_lang="vi", max_length=60)
    config.data.update(units="bpe", merges=4000, joint=False)
    config.model.update(num_layers=1, encoder_layers=2, bidirectional=True, reverse_source=False)
    config.model.update(layer_norm=True, residual=True, tie_embeddings="target")
    config.model.update(dropout=0.15, output_dropout=0.15)
    config.model.attention.scale = True
    config.train.update(optimizer="adamw", adam_beta2=0.98, weight_decay=0.05, learning_rate=0.003)
    config.train.update(warmup_steps=300, schedule="linear", decay_share=0.7, epochs=8)
    config.train.update(shapes=6, checkpoint_every=1000, dev_beam_size=0)
    config.decode.beam_size = 10
    config.sweep.seeds = (1,)


def transformer(config: ConfigDict) -> None:
    """Use a Transformer of Wu et al.'s (2021) size, with parts that need fewer epochs than theirs.
    Two cores train it within 2.5 hours."""
    config.data.update(units="bpe", merges=6000)
    config.model.update(encoder="transformer", decoder="transformer", tie_embeddings="all")
    config.model.update(hidden_size=128, embed_size=128, num_layers=4, dropout=0.25)
    config.model.transformer.update(pre_norm=True, positions="rotary", feedforward_size=256)
    config.train.update(optimizer="muon", adam_beta2=0.98, weight_decay=0.1)
    config.train.update(learning_rate=0.01, warmup_steps=200, schedule="linear", epochs=34)
    config.train.update(batch_tokens=4000, shapes=8, checkpoint_every=400, best_metric="bleu")


def wu(config: ConfigDict) -> None:
    """Use Wu et al.'s (2021) Transformer and recipe, which needs an accelerator. They score the
    average of the last ten checkpoints, which you can make with `jaxmt average`."""
    config.data.update(units="bpe", merges=10_000)
    config.model.update(encoder="transformer", decoder="transformer", tie_embeddings="all")
    config.model.update(hidden_size=128, embed_size=128, num_layers=4, dropout=0.3)
    config.model.transformer.update(heads=4, feedforward_size=256, bias=True)
    config.train.update(learning_rate=0.005, warmup_steps=2000, schedule="inverse_sqrt")
    config.train.update(adam_beta2=0.98, clip_norm=0, batch_tokens=8000, steps=8000, shapes=8)
    config.train.update(keep_last=10, dev_beam_size=0)
