"""Encoder-decoders from Sutskever et al. (2014) to the Transformer, at similar parameter counts.

The variants are `toy`, `multi30k`, `raw` (your own text) and `paper` (the published sizes).
"""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

LUONG = runpy.run_path(str(Path(__file__).with_name("luong.py")))

PUBLISHED = (
    "Each system's own paper, on other corpora and at other sizes, so the figures do not compare "
    "with each other: tokenised BLEU on WMT14 English→French, or English→German where noted"
)

OWN_DATA = "raw"  # the default variant when you give data.train
NO_ATTENTION = {"attention.window": "none"}
# Each row's settings under `model`.
MODELS: dict[str, dict[str, Any]] = {
    "sutskever": NO_ATTENTION | {"reverse_source": False},
    "sutskever-reversed": NO_ATTENTION,
    "cho": NO_ATTENTION
    | {"cell": "gru", "reverse_source": False, "summary": "every_step", "readout": "maxout"},
    "bahdanau": {"cell": "gru", "bidirectional": True, "reverse_source": False}
    | {"attention.score": "concat", "attention.order": "before"}
    | {"bridge": "backward", "readout": "maxout"},
    "dot-mlp": {"attention.score": "dot", "input_feeding": False, "readout": "mlp"},
    "luong": {},
    "mlp-encoder": NO_ATTENTION | {"encoder": "bag", "encoder_layers": 2, "summary": "every_step"},
    "cnn-encoder": {"encoder": "convolutional"},
    "transformer": {"encoder": "transformer", "decoder": "transformer"},
}
PUBLISHED_SCORES: dict[str, dict[str, Any]] = {
    "sutskever": {"perplexity": 5.8, "bleu": 26.17},
    "sutskever-reversed": {"perplexity": 4.7, "bleu": 30.59},
    "cho": {"bleu": 17.82, "note": "as Bahdanau et al.'s baseline without attention"},
    "bahdanau": {"bleu": 26.75},
    "luong": {"perplexity": 6.1, "bleu": 17.3, "note": "English→German, global general"},
    "transformer": {"bleu": 27.3, "note": "English→German, the base model"},
}


def get_config(variant: str = "toy") -> ConfigDict:
    if variant not in VARIANT_SETTINGS:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(VARIANT_SETTINGS)}")
    config = LUONG["get_config"]({"paper": "wmt14", "raw": "multi30k"}.get(variant, variant))
    if variant == "raw":
        LUONG["for_own_data"](config)
        config.data.update(units="unigram", vocab_size="auto", joint=False)
    config.sweep.baseline = "sutskever"
    if variant == "multi30k":
        config.train.epochs = 10
        config.sweep.seeds = (1, 2)
    return config


def sweep(add: Callable[..., None], variant: str = "toy") -> None:
    """Add a row for each architecture, at the variant's size."""
    for name, model in MODELS.items():
        add(
            name,
            {"model": model, **VARIANT_SETTINGS[variant].get(name, {})},
            published=PUBLISHED_SCORES.get(name),
        )


def matched_sizes(size: int, gru_size: int, feedforward_size: int) -> dict[str, dict[str, Any]]:
    """Return, by row, the widths and depths that give about as many parameters as the row `luong`
    has when its hidden size is `size`."""
    wider = {"model.hidden_size": size * 9 // 8}
    maxout = {"model.hidden_size": gru_size}  # maxout halves the output layer's input
    return {
        "sutskever": wider,
        "sutskever-reversed": wider,
        "cho": maxout,
        "bahdanau": maxout,
        "cnn-encoder": {"model.encoder_layers": 3, "model.encoder_size": size * 5 // 8},
        "transformer": {
            "model.embed_size": size,
            "model.num_layers": size // 64,
            "model.transformer.feedforward_size": feedforward_size,
            "model.tie_embeddings": "target",
            "model.dropout": 0.1,
            "train.learning_rate": 0.003,
            "train.warmup_steps": 3 * size,
            "train.adam_beta2": 0.98,
        },
    }


# The variant `paper` starts from Luong et al.'s recipe. These are the settings in which the other
# papers differ from it. The remaining rows have no published recipe.
FRENCH = {"data.corpus": "tfds:wmt14_translate/fr-en", "data.target_lang": "fr", "model.dropout": 0}
SUTSKEVER = FRENCH | {
    "data": {"vocab_size": 160_000, "target_vocab_size": 80_000, "max_length": 100},
    "model.init_range": 0.08,
    "train": {"learning_rate": 0.7, "epochs": 7.5, "decay_after": 5, "decay_every": 0.5},
}
BAHDANAU = FRENCH | {
    "data.vocab_size": 30_000,
    "model.num_layers": 1,
    "model.embed_size": 620,
    "model.init": "orthogonal",
    "model.init_range": 0.01,
    "train.optimizer": "adadelta",
    "train.schedule": "constant",
    "train.clip_norm": 1,
    "train.batch_size": 80,
}
CHO = BAHDANAU | {"data.vocab_size": 15_000, "model.embed_size": 100, "train.batch_size": 64}
GEHRING = {"model.encoder_layers": 20, "model.encoder_size": 512}
VASWANI = {
    "data": {"vocab_size": 37_000, "max_length": 100},
    "model.hidden_size": 512,
    "model.embed_size": 512,
    "model.num_layers": 6,
    "model.transformer.heads": 8,
    "model.tie_embeddings": "all",
    "model.dropout": 0.1,
    "model.init": "glorot",
    "train": {
        "optimizer": "adam",
        "adam_beta2": 0.98,
        "adam_epsilon": 1e-9,
        "learning_rate": (512 * 4000) ** -0.5,
        "schedule": "inverse_sqrt",
        "warmup_steps": 4000,
        "steps": 100_000,
        "batch_tokens": 25_000,
        "normalize": "tokens",
        "label_smoothing": 0.1,
        "clip_norm": 0,
        "keep_last": 5,
    },
    "decode": {
        "beam_size": 4,
        "length_penalty": 0.6,
        "max_length_ratio": 1,
        "max_length_extra": 50,
    },
}

# Further settings, by variant and then by row.
VARIANT_SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "toy": matched_sizes(64, 72, 128),
    "multi30k": matched_sizes(128, 176, 512),
    "raw": matched_sizes(128, 176, 512),
    "paper": {
        "sutskever": SUTSKEVER,
        "sutskever-reversed": SUTSKEVER,
        "cho": CHO,
        "bahdanau": BAHDANAU | {"model.encoder_size": 2000},
        "cnn-encoder": GEHRING,
        "transformer": VASWANI,
    },
}
