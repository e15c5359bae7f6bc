"""Which settings do not suit a translation model."""

from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config, ModelConfig
from jaxmt.config.settings import changed
from jaxmt.models.architecture import context, is_mirrored, memory_size

# A translation model would ignore these, so they are refused.
_OF_LANGUAGE_MODELS = (
    "data.detokenize",
    "model.input_dropout",
    "model.state_dropout",
    "model.embedding_dropout",
    "model.weight_dropout",
    "model.weight_noise",
    "model.variational",
    "model.sum_layers",
    "decode.probe",
)
# With these, a source is more than the ids of its words or pieces.
_OTHER_IDS = "data.source", "data.annotation", "model.embedder"
_ONLY_THEIRS = {
    "model.transformer.positions": ("relative",),
    "model.decoder": ("counts", "feed_forward"),
}


def conflict(config: Config) -> str | None:
    data, model, attention = config.data, config.model, config.model.attention
    wanting = changed(config, _OF_LANGUAGE_MODELS)
    wanting += [key for key, values in _ONLY_THEIRS.items() if config[key] in values]
    wanting += ["data.corpus"] if data.corpus in ("ptb", "agreement") and not data.train else []
    if wanting:
        advice = "is for a language model, which has model.encoder=none"
        return f"{wanting[0]}={config[wanting[0]]} {advice}"
    if problem := _of_pretrained(config) or _of_prefix(config):
        return problem
    if config.decode.no_repeat_ngram and data.annotation == "posall":
        return "decode.no_repeat_ngram would count the marks of data.annotation=posall as words"
    if model.decoder == "recurrent":
        return _recurrent_conflict(model)
    if model.decoder.startswith(PLUGIN):
        if attention.window in ("global", "none") and attention.score == "general":
            return None
        return "a plugin decoder has its own attention: its window is global or none, and no score"
    has_score = attention.score == "general" or attention.score.startswith(PLUGIN)
    if attention.window == "none" or not has_score:
        return (
            "a Transformer decoder has its own multi-head attention, so it needs a "
            "model.attention.window, and model.attention.score=general or a plugin"
        )
    return None


def _of_pretrained(config: Config) -> str | None:
    model = config.model
    if model.pretrained and {model.encoder, model.decoder} != {"transformer"}:
        return (
            "model.pretrained needs model.decoder=transformer, and model.encoder=transformer or, "
            "for a language model, none; --config=pretrained has these"
        )
    own = changed(config, (*_OTHER_IDS, "data.units", "data.case", "data.target", "model.speller"))
    own += changed(config, ("model.output", "decode.dictionary", "decode.learn_dictionary"))
    if model.pretrained and own:
        return f"model.pretrained brings its vocabulary, so {own[0]} cannot change"
    return None


def _of_prefix(config: Config) -> str | None:
    clashes = changed(config, _OTHER_IDS)
    clashes += ["model.output"] if config.model.output == "pointer" else []
    clashes += ["model.encoder"] if config.model.encoder in ("memory", "comparing") else []
    if config.data.source_prefix and clashes:
        return f"data.source_prefix does not go with {clashes[0]}={config[clashes[0]]}"
    return None


def _recurrent_conflict(model: ModelConfig) -> str | None:
    attends = model.attention.window != "none"
    if attends and model.summary != "first_state":
        return f"model.summary={model.summary} takes attention's place: set its window to none"
    if attends and model.attention.score == "dot" and memory_size(model) != model.hidden_size:
        return (
            f"the dot score needs states of one size, but the encoder's have {memory_size(model)} "
            f"and the decoder's {model.hidden_size}; the general score maps between them"
        )
    if model.bridge == "copy" and not is_mirrored(model):
        return (
            "model.bridge=copy needs a recurrent encoder with the decoder's cell, size and number "
            "of layers; tanh suits any encoder"
        )
    if model.bridge == "backward" and not (model.encoder == "recurrent" and model.bidirectional):
        return "model.bridge=backward needs a bidirectional recurrent encoder"
    if model.bridge == "zeros" and context(model) == "none":
        return "with model.bridge=zeros and no attention, the decoder would never see the source"
    return None
