"""Short runs that choose the parts of `recommended:transformer`. Each row adds to the one before.

Give it Multi30k's tokenised training and dev files, and no test set:

jaxmt sweep run --config=experiments/transformer_recipe.py \\
    --config.data.train=PREFIX --config.data.dev=PREFIX
"""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

import jaxmt

STEPS: dict[str, dict[str, Any]] = {
    "adamw": {},
    "muon": {"train.optimizer": "muon"},
    "rotary": {"model.transformer.positions": "rotary"},
    "swiglu": {"model.transformer.activation": "swiglu", "model.transformer.feedforward_size": 168},
    "double-rate": {"train.learning_rate": 0.01},
}


def sweep(add: Callable[..., None]) -> None:
    settings: dict[str, Any] = {}
    for name, step in STEPS.items():
        settings = settings | step
        add(name, settings)


def get_config() -> ConfigDict:
    config = jaxmt.fixed_config()
    config.data.update(corpus="none", units="bpe", merges=6000)
    config.model.update(encoder="transformer", decoder="transformer", tie_embeddings="all")
    config.model.update(hidden_size=128, embed_size=128, num_layers=2, dropout=0.1)
    config.model.transformer.update(pre_norm=True, feedforward_size=256)
    config.train.update(optimizer="adamw", adam_beta2=0.98, weight_decay=0.1, label_smoothing=0.1)
    config.train.update(learning_rate=0.005, warmup_steps=100, schedule="linear", epochs=3)
    config.train.update(batch_tokens=2000, shapes=4, dev_beam_size=0)
    config.decode.length_penalty = 1.0
    config.sweep.baseline = "adamw"
    return config
