"""The classic ways to translate rare words, compared on one model.

The variants are `toy`, `multi30k` and `raw` (your own text). The variants `paper` and `paper-PAIR`,
such as `paper-ro-en`, repeat Denkowski and Neubig's (2017) comparison of words with subwords.
"""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

LUONG = runpy.run_path(str(Path(__file__).with_name("luong.py")))

PUBLISHED = "Denkowski and Neubig 2017, with their own model, recipe and test sets"

# Each language pair has a corpus ("none" if TensorFlow Datasets lacks it), and then the published
# BLEU with whole words, with 32,000 BPE merges and with 16,000.
LANGUAGE_PAIRS = {
    "de-en": ("tfds:wmt17_translate/de-en", 31.6, 33.5, 33.1),
    "en-fi": ("tfds:wmt17_translate/fi-en", 12.6, 14.7, 14.7),
    "ro-en": ("tfds:wmt16_translate/ro-en", 27.1, 27.8, 27.8),
    "en-fr": ("none", 33.6, 34.5, 34.8),
    "cs-en": ("none", 21.0, 22.6, 23.0),
}
PAPER_VARIANTS = {"paper": "de-en"} | {f"paper-{pair}": pair for pair in LANGUAGE_PAIRS}
# The numbers of BPE merges in the rows `bpe-small` and `bpe-large`, by variant.
MERGES = {"toy": (100, 500), "multi30k": (2000, 8000), "raw": (2000, 8000)}
OWN_DATA = "raw"  # the default variant when you give data.train


def get_config(variant: str = "toy") -> ConfigDict:
    if variant not in (*MERGES, *PAPER_VARIANTS):
        raise ValueError(
            f"unknown variant {variant!r}; choose from {', '.join([*MERGES, *PAPER_VARIANTS])}"
        )
    config = LUONG["get_config"]("toy" if variant == "toy" else "multi30k")
    config.sweep.baseline = "words"
    config.model.bidirectional, config.model.reverse_source = True, False
    if variant == "toy":
        config.train.epochs = 4
        config.model.characters.update(max_length=16, embed_size=16, widths=4, filters=10)
        return config
    config.data.tokenize, config.data.case = "moses", "truecase"
    config.train.label_smoothing = 0.0  # a hierarchical softmax does not support it
    config.decode.bleu_tokenize = "none"
    if variant in PAPER_VARIANTS:
        paper(config, PAPER_VARIANTS[variant])
        return config
    config.model.characters.update(embed_size=15, widths=5, filters=15)
    if variant == "raw":
        LUONG["for_own_data"](config)
        config.data.min_count = "auto"
    else:
        config.data.corpus = "multi30k_raw"
        config.train.epochs = 10
        config.sweep.seeds = (1,)
    return config


def paper(config: ConfigDict, pair: str) -> None:
    """Set up the published experiment for a language pair such as "de-en". It needs a GPU for each
    trial."""
    config.data.update(corpus=LANGUAGE_PAIRS[pair][0], holdout=0)
    config.data.source_lang, config.data.target_lang = pair.split("-")
    config.data.vocab_size, config.data.max_length = 50_000, 100
    config.model.hidden_size, config.model.embed_size = 1024, 512
    config.train.update(learning_rate=0.0002, schedule="plateau", decay_patience=3, patience=8)
    config.train.update(epochs=50, checkpoint_every=5000, log_every=200, shapes=8)
    config.decode.update(max_length_ratio=2.0, max_length_extra=10)
    config.slurm.update(gpus=1, cpus=4, memory_gb=32)


def bpe(merges: int) -> dict[str, Any]:
    """Return the settings for byte-pair encoding with this many merges and no vocabulary limit."""
    return {"data": {"units": "bpe", "merges": merges, "vocab_size": 0}}


def sweep(add: Callable[..., None], variant: str = "toy") -> None:
    if variant in PAPER_VARIANTS:
        rows = {"words": {}, "bpe-32k": bpe(32_000), "bpe-16k": bpe(16_000)}
        for (name, settings), bleu in zip(
            rows.items(), LANGUAGE_PAIRS[PAPER_VARIANTS[variant]][1:], strict=True
        ):
            add(name, settings, published={"bleu": bleu})
        return
    with_dictionary = {"decode.learn_dictionary": True}
    add("words", {})
    add("words-replace", {"decode.replace_unk": True}, reuses="words")
    add("words-dictionary", {"decode.replace_unk": True, **with_dictionary}, reuses="words")
    add("posunk", {"data.annotation": "posunk", **with_dictionary})
    for name, merges in zip(("bpe-small", "bpe-large"), MERGES[variant], strict=True):
        add(name, bpe(merges))
    add("char-lstm", {"model.embedder": "char_lstm"})
    add("char-cnn", {"model.embedder": "char_cnn"})
    add("hybrid", {"model.embedder": "hybrid", "model.speller": "separate_path"})
    for tree in "random", "huffman", "cluster":
        add(f"hsoftmax-{tree}", {"model.output": "hierarchical", "model.tree.kind": tree})
