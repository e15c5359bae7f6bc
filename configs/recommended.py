"""The recipe to start from: one model for Multi30k, which two cores train within 90 minutes."""

from ml_collections import ConfigDict

import jaxmt


def get_config(variant: str = "multi30k") -> ConfigDict:
    if variant != "multi30k":
        raise ValueError(f"no variant {variant!r}; there is multi30k")
    config = jaxmt.default_config()
    config.data.update(corpus="multi30k", min_count=2)
    config.model.update(num_layers=1, bidirectional=True, reverse_source=False, layer_norm=True)
    config.model.update(tie_embeddings="target", dropout=0.3, output_dropout=0.3)
    config.model.attention.scale = True
    config.train.update(learning_rate=0.003, warmup_steps=200, schedule="linear", epochs=14)
    config.train.update(label_smoothing=0.1, best_metric="bleu")
    config.decode.length_penalty = 1.0
    return config
