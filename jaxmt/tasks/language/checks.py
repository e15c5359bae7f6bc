"""The settings of a language model, which is a decoder with no encoder."""

from jaxmt.config.schema import Config
from jaxmt.config.settings import changed, matching
from jaxmt.models.architecture import shares_inputs
from jaxmt.tasks.checks import SELECTING

# A language model would ignore these, so they are refused.
_OF_A_SOURCE = "data.source", "data.target", "data.format", "decode.metric"
_TRANSLATING = (
    *SELECTING,
    *matching("data.columns data.delimiter data.skip_* data.weights"),
    "data.source_prefix",
    "data.test_longer",
    "data.bpe_dropout",
    "data.sampling_alpha",
    "decode.scores",
    "data.annotation",
    "model.speller",
    "model.tree.vectors_from",
    "train.batch_tokens",
    "train.best_metric",
    "decode.dictionary",
    "decode.learn_dictionary",
)


def context(config: Config) -> int:
    """The most words that a Transformer reads at once; 0 for a decoder that hands on its state."""
    own = config.model.transformer
    is_windowed = config.model.decoder == "transformer" and own.positions != "relative"
    return is_windowed and (own.context or config.train.window)


def conflict(config: Config) -> str | None:
    data, model, train = config.data, config.model, config.train
    own = changed(config, _OF_A_SOURCE)
    own += ["model.output"] if model.output in ("class", "pointer") else []
    own += ["model.embedder"] if model.embedder == "sentences" else []
    if own:
        return f"{own[0]}={config[own[0]]} needs an encoder"
    if wanting := changed(config, _TRANSLATING):
        return f"{wanting[0]} is for translation, and model.encoder=none makes a language model"
    if shares_inputs(model.tie_embeddings) or data.target_vocab_size or data.target_codes:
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
    own = changed(config, ("data.units", "data.case", "model.embedder", "model.output"))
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


def _of_counts(config: Config) -> str | None:
    if config.model.pretrained or config.train.init_from:
        return "model.decoder=counts starts from no weights: drop model.pretrained, train.init_from"
    has_dev = config.train.evaluate and (config.data.dev or not config.data.train)
    if config.model.smoothing == "interpolation" and not has_dev:
        return "model.smoothing=interpolation is fitted on dev data: set data.dev, train.evaluate"
    return None
