"""Language models on the Penn Treebank, from n-gram counts to GPT-2.

The variants are `toy` (synthetic text), `ptb` (small models), `raw` (your own text), `paper` (the
published sizes), `zaremba` (that paper's three LSTMs) and `gpt2`.
"""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

import jaxmt

Settings = dict[str, Any]

PUBLISHED = (
    "Each model's own paper, on the Penn Treebank's test set. GPT-2 and GPT-3 learned from other "
    "text; GPT-3 (175B parameters, Brown et al. 2020) has 20.5, and its weights are not public"
)
OWN_DATA = "raw"  # the default variant when you give data.train


def published_score(perplexity: float, source: str, size: float | Settings) -> Settings:
    """Return a paper's result for the report. `size` is the published model's number of parameters,
    or else the settings that determine its size."""
    key = "settings" if isinstance(size, dict) else "parameters"
    return {"perplexity": perplexity, "note": source, key: size}


SMALL = {"model.hidden_size": 200, "model.num_layers": 2}
PUBLISHED_SCORES = {
    "kneser-ney": published_score(
        141.2, "Mikolov 2012", {"model.order": 5, "model.smoothing": "kneser_ney"}
    ),
    "rnn": published_score(124.7, "Mikolov 2012", 6e6),
    "deep-rnn": published_score(107.5, "Pascanu et al. 2014", 6e6),
    "lstm": published_score(78.4, "Zaremba et al. 2014, large", 66e6),
    "nas": published_score(64.0, "Zoph and Le 2017", 25e6),
    "lstm-tuned": published_score(58.3, "Melis et al. 2018", 24e6),
    "mogrifier": published_score(50.1, "Melis et al. 2020, with Monte Carlo dropout", 24e6),
    "transformer": published_score(54.5, "Transformer-XL, Dai et al. 2019", 24e6),
    "gpt2": published_score(65.85, "Radford et al. 2019, zero-shot", 117e6),
    "small": published_score(114.5, "the code of Zaremba et al. 2014, small", SMALL),
    "medium": published_score(82.7, "Zaremba et al. 2014, medium", 20e6),
    "large": published_score(78.4, "Zaremba et al. 2014, large", 66e6),
}


def get_config(variant: str = "toy") -> ConfigDict:
    """Return the settings that a variant's rows share. `jaxmt train` trains the variant's first
    row, which is usually the Kneser-Ney 5-gram."""
    if variant not in ROWS:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(ROWS)}")
    config = jaxmt.fixed_config()
    config.data.update(corpus="agreement" if variant == "toy" else "ptb", target_lang="en")
    config.model.update(encoder="none", decoder="counts")
    config.decode.probe = True
    config.train.log_every = 200
    config.sweep.baseline = next(iter(ROWS[variant]))
    config.update_from_flattened_dict(SHARED_SETTINGS.get(variant, {}))
    return config


def sweep(add: Callable[..., None], variant: str = "toy") -> None:
    """Add the variant's rows. Only those on the Penn Treebank have published scores."""
    scores = {} if variant in ("toy", "raw") else PUBLISHED_SCORES
    if variant == "ptb":  # its row `lstm` is Zaremba et al.'s small model
        scores = scores | {"lstm": scores["small"]}
    for name, settings in ROWS[variant].items():
        add(name, settings, published=scores.get(name))


def model(**settings: Any) -> Settings:
    """Return these settings with "model." before each key."""
    return {f"model.{key}": value for key, value in settings.items()}


def train(**settings: Any) -> Settings:
    """Return these settings with "train." before each key."""
    return {f"train.{key}": value for key, value in settings.items()}


def recurrent(size: int, layers: int = 1, dropout: float = 0.0) -> Settings:
    """Return the settings of a recurrent model whose embeddings and layers all have this size."""
    sizes = model(hidden_size=size, embed_size=size, num_layers=layers)
    return sizes | model(decoder="recurrent", dropout=dropout, output_dropout=dropout)


def zaremba(
    size: int, dropout: float, init_range: float, epochs: int, decay_after: int, divisor: float
) -> Settings:
    """Return Zaremba et al.'s (2014) recipe for a two-layer LSTM.

    After `decay_after` epochs, each epoch divides the learning rate by `divisor`. The loss is
    summed over the tokens of a window, and averaged over the rows of the batch.
    """
    return (
        recurrent(size, 2, dropout)
        | model(init="uniform", init_range=init_range)
        | train(optimizer="sgd", learning_rate=1, normalize="sentences", batch_size=20, window=35)
        | train(
            epochs=epochs, schedule="halving", decay_after=decay_after, decay_factor=1 / divisor
        )
    )


ZAREMBA = {
    "small": zaremba(200, 0.0, 0.1, 13, 4, 2) | train(window=20),
    "medium": zaremba(650, 0.5, 0.05, 39, 6, 1.2),
    "large": zaremba(1500, 0.65, 0.04, 55, 14, 1.15) | train(clip_norm=10),
}
GPT2 = model(decoder="transformer", pretrained="openai-community/gpt2") | train(epochs=0)
GPT2 |= {"data.detokenize": "treebank", "decode.stride": 768}

TIED = model(tie_embeddings="target")
FEED_FORWARD = model(decoder="feed_forward", order=5)
DEEP_RNN = model(cell="deep_rnn", readout="relu")
# The regularised LSTM of Melis et al. (2018).
MELIS = TIED | model(cap_input_gate=True, sum_layers=True, variational=True)
TRANSFORMER_XL = TIED | model(decoder="transformer")
TRANSFORMER_XL |= {"model.transformer.positions": "relative", "model.transformer.pre_norm": True}


def rows_of_one_size(size: int, dropout: float, recipe: Settings) -> dict[str, Settings]:
    """Return a row for each kind of model, with all neural ones at about the same size and trained
    with the settings in `recipe`."""
    plain, wider = (
        recurrent(size, 1, dropout) | recipe,
        recurrent(size * 5 // 4, 1, dropout) | recipe,
    )
    tuned = wider | MELIS | model(state_dropout=dropout / 3, embedding_dropout=dropout / 3)
    tuned |= train(schedule="constant", average_after=recipe["train.epochs"] * 0.6)
    return {
        "kneser-ney": {},
        "feed-forward": plain | FEED_FORWARD | model(embed_size=size // 2),
        "rnn": plain | model(cell="elman"),
        "deep-rnn": plain | DEEP_RNN,
        "gru": plain | TIED | model(cell="gru"),
        "lstm": plain,
        "nas": plain | TIED | model(cell="nas"),
        "lstm-tuned": tuned,
        "mogrifier": tuned | model(cell="mogrifier") | {"model.mogrifier.rank": size // 5},
        "transformer": plain
        | TRANSFORMER_XL
        | model(num_layers=3, dropout=dropout / 2, input_dropout=dropout)
        | {"model.transformer.feedforward_size": 2 * size, "model.transformer.memory": 35}
        | train(learning_rate=recipe["train.learning_rate"] / 2, warmup_steps=2 * size),
    }


ADAM = train(learning_rate=0.003, schedule="linear", batch_size=32, clip_norm=1, weight_decay=1e-6)
RMSPROP = train(optimizer="rmsprop", batch_size=64, clip_norm=10)
# The papers do not give all of these values. docs/language_models.md lists those that we chose.
PAPER = {
    "kneser-ney": {},
    "feed-forward": recurrent(200, 1, 0.3)
    | FEED_FORWARD
    | model(embed_size=100)
    | ADAM
    | train(epochs=30),
    "rnn": recurrent(300) | model(cell="elman") | ADAM | train(epochs=30),
    "deep-rnn": recurrent(200)
    | DEEP_RNN
    | model(embed_size=400, weight_noise=0.075)
    | ADAM
    | train(epochs=50),
    "gru": ZAREMBA["medium"] | model(cell="gru"),
    "lstm": ZAREMBA["large"],
    "nas": ZAREMBA["medium"]
    | recurrent(740, 2, 0.5)
    | TIED
    | model(cell="nas", variational=True, state_dropout=0.3, embedding_dropout=0.1),
    "lstm-tuned": recurrent(723, 4, 0.31)
    | MELIS
    | model(input_dropout=0.63, state_dropout=0.64, output_dropout=0.70)
    | RMSPROP
    | train(learning_rate=0.004, weight_decay=7.4e-5, epochs=100, checkpoint_every=100)
    | train(schedule="plateau", decay_factor=0.1, decay_patience=30),
    "mogrifier": recurrent(913, 2, 0.29)
    | MELIS
    | model(cell="mogrifier", input_dropout=0.73, state_dropout=0.39, output_dropout=0.72)
    | {"model.mogrifier.rank": 84}
    | RMSPROP
    | train(learning_rate=0.0023, weight_decay=2.5e-4, window=70, epochs=400, average_after=320),
    "transformer": recurrent(380, 14, 0.2)
    | TRANSFORMER_XL
    | model(input_dropout=0.5, output_dropout=0.5, embedding_dropout=0.2, variational=True)
    | {"model.transformer": {"heads": 10, "feedforward_size": 950, "memory": 70}}
    | ADAM
    | train(learning_rate=3e-4, warmup_steps=3000, window=70, epochs=200, average_after=160),
    "gpt2": GPT2,
}
# Each row's settings, by variant and then by row.
ROWS: dict[str, dict[str, Settings]] = {
    "toy": rows_of_one_size(32, 0.0, ADAM | train(epochs=8, learning_rate=0.01, batch_size=16)),
    "ptb": rows_of_one_size(200, 0.3, ADAM | train(epochs=14))
    | {"lstm": ZAREMBA["small"], "gpt2": GPT2},
    "raw": rows_of_one_size(200, 0.3, ADAM | train(epochs=14)),
    "paper": PAPER,
    "zaremba": ZAREMBA,
    "gpt2": {"gpt2": {}},
}
# The settings that all rows of a variant share.
SHARED_SETTINGS = {
    "raw": {"data.corpus": "none", "data.min_count": "auto"},
    "zaremba": ZAREMBA["small"],
    "gpt2": GPT2,
}
