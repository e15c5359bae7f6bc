"""The settings of a language model, which is a decoder with no encoder."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxmt.config.settings import SETTINGS

# A translation model would ignore these, so it is refused.
_OWN = (
    "data.detokenize",
    "model.pretrained",
    "model.input_dropout",
    "model.state_dropout",
    "model.embedding_dropout",
    "model.weight_dropout",
    "model.weight_noise",
    "model.variational",
    "model.sum_layers",
    "model.transformer.positions",
    "decode.probe",
)
# And the other way round.
_TRANSLATING = (
    "data.annotation",
    "model.speller",
    "model.tree.vectors_from",
    "train.batch_tokens",
    "train.best_metric",
    "decode.dictionary",
    "decode.learn_dictionary",
)
# Beginnings of keys.
_NEVER_READ = (
    "data.links",
    "data.max_length",
    "model.attention.",
    "model.bridge",
    "model.summary",
    "model.encoder_",
    "model.input_feeding",
    "train.shapes",
    "train.cudnn_lstm",
    "train.dev_beam_size",
    "decode.",
)
_COUNTING = ("seed", "data.", "model.encoder", "model.decoder", "train.evaluate", "sweep", "slurm")
_BROUGHT = (
    "data.vocab_size",
    "data.min_count",
    "model.hidden_size",
    "model.embed_size",
    "model.num_layers",
    "model.transformer.",
    "model.tie_embeddings",
    "model.init",
)


def is_model(config: ConfigDict) -> bool:
    return config.model.encoder == "none"


def is_trained(config: ConfigDict) -> bool:
    """Whether it takes any update."""
    return config.model.decoder != "counts" and bool(config.train.epochs or config.train.steps)


def context(config: ConfigDict) -> int:
    """The most words that a decoder with absolute positions reads at once; else 0, for any."""
    own = config.model.transformer
    absolute = config.model.decoder == "transformer" and own.positions != "relative"
    return absolute and (own.context or config.train.window)


def conflict(config: ConfigDict) -> str | None:
    data, model, train = config.data, config.model, config.train

    def changed(keys: tuple[str, ...]) -> list[str]:
        return [key for key in keys if config[key] != SETTINGS[key].default]

    if not (train.epochs or train.steps or model.pretrained):
        return "train.epochs must be above 0, except to score model.pretrained as it is"
    if not is_model(config):
        wanting = changed(_OWN) + ["model.decoder"] * (model.decoder in ("counts", "feed_forward"))
        wanting += ["data.corpus"] * (data.corpus in ("ptb", "agreement") and not data.train)
        advice = "is for a language model, which has model.encoder=none"
        return f"{wanting[0]}={config[wanting[0]]} {advice}" if wanting else None
    if wanting := changed(_TRANSLATING):
        return f"{wanting[0]} is for translation, and model.encoder=none makes a language model"
    if model.tie_embeddings == "all" or data.target_vocab_size or data.target_codes:
        return (
            "a language model has one vocabulary: use model.tie_embeddings=target, "
            "data.vocab_size and data.source_codes"
        )
    if model.decoder == "counts":
        return _of_counts(config)
    if model.tie_embeddings != "none" and model.embedder != "words":
        return f"model.embedder={model.embedder} has no table of words to tie"
    if model.decoder == "feed_forward" and model.order < 2:
        return "model.decoder=feed_forward needs a model.order of 2 or more"
    if model.pretrained and model.decoder != "transformer":
        return "model.pretrained needs model.decoder=transformer"
    own = changed(("data.units", "data.case", "model.embedder", "model.output"))
    if model.pretrained and own:
        return f"model.pretrained brings its vocabulary, so {own[0]} cannot change"
    if data.detokenize != "none" and not model.pretrained:
        return "data.detokenize is for model.pretrained"
    if model.pretrained and not model.transformer.context:  # it is yet to be read
        return None
    if 0 < context(config) < train.window:
        return f"train.window must be at most model.transformer.context ({context(config)})"
    if 0 < context(config) < config.decode.stride:
        return f"decode.stride must be at most the model's context ({context(config)})"
    return None


def _of_counts(config: ConfigDict) -> str | None:
    if config.model.pretrained or config.train.init_from:
        return "model.decoder=counts starts from no weights: drop model.pretrained, train.init_from"
    has_dev = config.train.evaluate and (config.data.dev or not config.data.train)
    if config.model.smoothing == "interpolation" and not has_dev:
        return "model.smoothing=interpolation is fitted on dev data: set data.dev, train.evaluate"
    return None


def has_effect(key: str, settings: Mapping[str, Any]) -> bool | None:
    """None where the rule is that of a translation model."""
    decoder, plain = settings["model.decoder"], settings["model.encoder"] == "none"
    neural, pretrained = plain and decoder != "counts", bool(settings["model.pretrained"])
    transforms = plain and decoder == "transformer"
    relative = settings["model.transformer.positions"] == "relative"
    forward = ("model.feed_forward.activation", "model.feed_forward.direct")
    own = {
        "model.order": decoder in ("counts", "feed_forward"),
        "model.smoothing": decoder == "counts",
        "model.add_k": decoder == "counts" and settings["model.smoothing"] == "add_k",
        **dict.fromkeys(forward, decoder == "feed_forward"),
        **dict.fromkeys(
            ("model.state_dropout", "model.weight_dropout", "model.sum_layers"),
            plain and decoder == "recurrent",
        ),
        "model.transformer.context": transforms and not relative and not pretrained,
        "model.transformer.memory": transforms and relative,
        "train.window": neural,
        "decode.stride": transforms and not relative,
        "decode.probe": plain,
    }
    if key in own or not plain:
        return own.get(key)
    if key.startswith(_NEVER_READ) or pretrained and key.startswith(_BROUGHT):
        return False
    return None if neural or key.startswith(_COUNTING) else False
