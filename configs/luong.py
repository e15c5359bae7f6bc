"""Luong, Pham and Manning (2015), table 4: a comparison of attention windows and score functions.

Each function below `get_config` sets up the variant of the same name, as in `luong:multi30k`.
"""

from collections.abc import Callable

from ml_collections import ConfigDict

import jaxmt


def published_source(variant: str) -> str:
    """Return the report's description of where the published scores come from."""
    caveat = "" if variant.startswith("wmt14") else ", on another corpus and at another size"
    return (
        f"Luong et al. 2015{caveat}: WMT14 English→German, 4 × 1000 LSTM, one run per row, "
        "tokenised BLEU on the 2,737 sentences of the filtered newstest2014"
    )


PUBLISHED = published_source
OWN_DATA = "raw"  # the default variant when you give data.train

# The paper's recipe. The report lists every setting here that a sweep has changed.
PUBLISHED_SETTINGS = {
    "data.vocab_size": 50_000,
    "data.min_count": 1,
    "data.max_length": 50,
    "model.hidden_size": 1000,
    "model.embed_size": 1000,
    "model.num_layers": 4,
    "model.dropout": 0.2,
    "model.bidirectional": False,
    "model.reverse_source": True,
    "model.input_feeding": True,
    "model.init": "uniform",
    "model.attention.radius": 10,
    "model.attention.gaussian": True,
    "model.attention.scale_centre": False,
    "model.attention.scale": False,
    "model.attention.learn_scale": False,
    "train.optimizer": "sgd",
    "train.learning_rate": 1.0,
    "train.schedule": "halving",
    "train.decay_after": 8,
    "train.clip_norm": 5.0,
    "train.normalize": "sentences",
    "train.label_smoothing": 0.0,
    "train.batch_size": 128,
    "train.epochs": 12,
    "decode.length_penalty": 0.0,
}

# Each row has a window and a score function, and then the paper's results: perplexity, BLEU, and
# BLEU after replacing unknown words.
ROWS = [
    ("global", "location", 6.4, 18.1, 19.3),
    ("global", "dot", 6.1, 18.6, 20.5),
    ("global", "general", 6.1, 17.3, 19.1),
    ("local_m", "dot", ">7.0", "failed", "failed"),
    ("local_m", "general", 6.2, 18.6, 20.4),
    ("local_p", "dot", 6.6, 18.0, 19.6),
    ("local_p", "general", 5.9, 19.0, 20.9),
]
NOTES = {
    "global-general": "19.1 after replacement in Luong's thesis; 19.5 in a widely circulated copy",
}


def sweep(add: Callable[..., None]) -> None:
    """Add a baseline without attention, and then the rows of the paper's table."""
    baseline_scores = {
        "perplexity": 8.1,
        "bleu": 14.0,
        "note": "the base model + reversal + dropout",
    }
    add("no-attention", {"model.attention.window": "none"}, published=baseline_scores)
    for window, score, perplexity, bleu, replaced in ROWS:
        name = f"{window}-{score}"
        scores = {"perplexity": perplexity, "bleu": bleu, "bleu_replaced": replaced}
        add(
            name,
            {"model.attention.window": window, "model.attention.score": score},
            published=scores | {"note": NOTES.get(name)},
        )


def get_config(variant: str = "toy") -> ConfigDict:
    setups = [toy, multi30k, tuned, converged, long, iwslt, iwslt_published]
    setups += [raw, w1, wmt14, wmt14_code]
    variants = {setup.__name__: setup for setup in setups}
    if variant not in variants:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(variants)}")
    config = jaxmt.default_config() if variant == "raw" else jaxmt.fixed_config()
    config.sweep.baseline = "no-attention"
    config.model.attention.learn_scale = True  # so that no fixed scale favours a score
    if variant != "raw":
        config.model.attention.scale = True
    variants[variant](config)
    return config


def toy(config: ConfigDict) -> None:
    """Use the synthetic corpus, on which a laptop trains the whole table in minutes."""
    config.data.corpus = "toy"
    config.data.min_count = 2
    config.model.hidden_size = 64
    config.model.embed_size = 32
    config.model.num_layers = 1
    config.model.dropout = 0.0
    config.model.attention.radius = 8
    config.train.learning_rate = 0.01
    config.train.batch_size = 32
    config.train.schedule = "linear"
    config.train.epochs = 2
    config.train.shapes = 1  # compiling takes longer than training
    config.train.checkpoint_every = 250
    config.train.dev_beam_size = 0


def multi30k(config: ConfigDict) -> None:
    """Use Multi30k, with a model so small that two cores can train all 8 rows with 3 seeds."""
    config.data.corpus = "multi30k"
    config.data.vocab_size = 4000
    config.model.hidden_size = config.model.embed_size = 128
    config.model.num_layers = 1
    config.train.learning_rate = 0.005
    config.train.schedule = "linear"
    config.train.epochs = 5
    config.train.label_smoothing = 0.1
    config.train.dev_beam_size = 0
    config.decode.length_penalty = 1.0
    config.sweep.seeds = (1, 2, 3)


def tuned(config: ConfigDict) -> None:
    """Use Multi30k with a larger model, and train until most runs have converged. Each row's
    learning rate is tuned, with the same number of search trials for every row."""
    _larger_model(config)
    config.train.update(epochs=14, decay_share=0.3)
    config.sweep.update(tune="train.learning_rate=0.001:0.01", budget=4, search_share=5 / 14)


def converged(config: ConfigDict) -> None:
    """Use the model of `tuned` with one learning rate for all rows. Each row trains until its dev
    score stops improving."""
    _larger_model(config)
    config.train.update(learning_rate=0.003, schedule="plateau", decay_patience=3)
    config.train.update(patience=6, epochs=100)


def _larger_model(config: ConfigDict) -> None:
    """Use Multi30k with a wider model that has a bidirectional encoder and tied embeddings."""
    multi30k(config)
    config.model.update(bidirectional=True, reverse_source=False, tie_embeddings="target")
    config.model.hidden_size = config.model.embed_size = 192


def long(config: ConfigDict) -> None:
    """Use lines made by joining 1 to 5 Multi30k captions. They are so long that a local window of
    21 words hides much of the source."""
    multi30k(config)
    config.data.update(corpus="multi30k_joined", max_length=110)
    config.model.update(bidirectional=True, reverse_source=False, tie_embeddings="target")
    config.model.attention.slots = 110
    config.train.update(learning_rate=0.004, epochs=16, batch_size=32, shapes=6)
    config.sweep.seeds = (1,)


def iwslt(config: ConfigDict) -> None:
    """Use IWSLT'15 English→Vietnamese, whose sentences are long enough for a window to matter. The
    model reads whole words, as the paper's does, and is small enough for two cores."""
    _iwslt_corpus(config)
    config.data.update(max_length=80, target_vocab_size=4000)
    config.model.update(hidden_size=128, embed_size=128, num_layers=1, tie_embeddings="target")
    config.model.update(dropout=0.1, layer_norm=True)
    config.model.attention.update(slots=80, share_last_slot=True)
    config.train.update(warmup_steps=300, schedule="linear", decay_share=0.7, epochs=4)
    config.train.update(label_smoothing=0.1, shapes=6, checkpoint_every=500, dev_beam_size=0)
    config.decode.length_penalty = 1.0
    config.sweep.update(tune="train.learning_rate=0.0015:0.012", budget=3, search_share=1 / 4)
    config.sweep.seeds = (1, 2)


def iwslt_published(config: ConfigDict) -> None:
    """Use the recipe of Luong, Brevdo and Zhao's (2017) tutorial for IWSLT'15, which needs a GPU.
    They report 26.1 BLEU for global general. docs/iwslt.md lists the differences that remain."""
    _iwslt_corpus(config)
    config.model.update(hidden_size=512, embed_size=512, num_layers=2, encoder_layers=1)
    config.model.update(dropout=0.2, init="uniform")
    config.model.attention.update(scale=False, share_last_slot=True)
    config.train.update(optimizer="sgd", learning_rate=1.0, normalize="sentences", batch_size=128)
    # An epoch has about 960 updates, so the rate halves three times, from update 8,600 on.
    config.train.update(steps=12_000, schedule="halving", decay_after=9, decay_every=1.2)
    config.train.update(shapes=5, checkpoint_every=1000, log_every=100, dev_beam_size=0)
    config.decode.beam_size = 10
    config.sweep.seeds = (1, 2)
    config.slurm.gpus = 1


def _iwslt_corpus(config: ConfigDict) -> None:
    """Use IWSLT'15 with its published vocabularies, and a bidirectional encoder."""
    config.data.update(corpus="iwslt15_en_vi", target_lang="vi", min_count=5)
    config.model.update(bidirectional=True, reverse_source=False)


def raw(config: ConfigDict) -> None:
    """Use your own text, in any script, given as data.train. jaxmt chooses the settings that depend
    on the corpus."""
    config.data.corpus = "none"
    config.decode.scores = "chrf"


def for_own_data(config: ConfigDict) -> None:
    """Switch a config to your own text, and let jaxmt choose the length of training and the batch
    size. This is not a variant: other config files call it, and keep their own models."""
    config.data.update(corpus="none", max_length="auto")
    config.train.update(epochs="auto", batch_size="auto", best_metric="auto")
    config.model.attention.update(scale=False, radius="auto", slots="auto", share_last_slot=True)
    config.decode.bleu_tokenize = "auto"
    config.sweep.seeds = (1, 2, 3)


def w1(config: ConfigDict) -> None:
    """Use the benchmark's workload, on which docs/performance.md compares jaxmt with OpenNMT-py."""
    config.data.corpus = "multi30k"
    config.data.min_count = 2
    config.model.hidden_size = config.model.embed_size = 256
    config.model.num_layers = 2
    config.model.dropout = 0.2
    config.model.reverse_source = False
    config.train.learning_rate = 0.001
    config.train.schedule = "constant"
    config.train.batch_size = 64
    config.train.epochs = 10
    config.train.best_metric = "bleu"
    config.decode.length_penalty = 1.0


def wmt14(config: ConfigDict) -> None:
    """Repeat the paper's experiment, which needs a GPU for each trial. The paper gives no beam
    size; the authors' scripts suggest 12."""
    config.update_from_flattened_dict(PUBLISHED_SETTINGS)
    config.data.corpus = "tfds:wmt14_translate/de-en"
    config.data.update(tokenize="moses", holdout=0)
    config.train.shapes = 8
    config.train.checkpoint_every = 5000
    config.train.log_every = 200
    config.train.dev_beam_size = 0
    config.decode.update(beam_size=12, max_length_ratio=2.0, max_length_extra=10)
    config.decode.bleu_tokenize = "none"
    config.sweep.seeds = (1, 2, 3)
    config.slurm.gpus = 1
    config.slurm.cpus = 4
    config.slurm.memory_gb = 32


def wmt14_code(config: ConfigDict) -> None:
    """Extend `wmt14` with three details that the authors' code and data have but the paper omits:
    clipped cell states, clipped gradients of those states, and words split at hyphens."""
    wmt14(config)
    config.model.clip_state = 50.0
    config.model.clip_state_gradient = 1000.0
    config.data.split_hyphens = True
