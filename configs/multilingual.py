"""One model from English into German, French and Czech, beside three bilingual ones, on Multi30k.

The model is told its target language by a tag before the source, as in Johnson et al. (2017).
"""

from collections.abc import Callable

from ml_collections import ConfigDict

import jaxmt


def get_config() -> ConfigDict:
    config = jaxmt.fixed_config()
    config.data.update(corpus="multi30k_raw", pairs="en-de:en-fr:en-cs")
    config.data.update(units="unigram", vocab_size=3000, joint=False)
    config.model.update(hidden_size=128, embed_size=128, num_layers=1, tie_embeddings="target")
    config.model.update(bidirectional=True, reverse_source=False, layer_norm=True, dropout=0.1)
    config.model.attention.scale = True
    config.train.update(learning_rate=0.006, warmup_steps=200, schedule="linear", epochs=4)
    config.train.update(label_smoothing=0.1, dev_beam_size=0)
    config.decode.length_penalty = 1.0
    config.sweep.seeds = (1, 2)
    return config


def sweep(add: Callable[..., None]) -> None:
    """Add the bilingual baselines, and a shared model whose target vocabulary is twice as large as
    one of theirs. Each sees every training pair equally often."""
    add("bilingual", {}, bilingual=True)
    add("multilingual", {"data.target_vocab_size": 6000})
