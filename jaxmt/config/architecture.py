"""What the model settings come to: their defaults filled in, and which parts do not fit."""

from ml_collections import ConfigDict


def encoder_size(model: ConfigDict) -> int:
    return model.encoder_size or model.hidden_size


def encoder_layers(model: ConfigDict) -> int:
    return model.encoder_layers or model.num_layers


def encoder_cell(model: ConfigDict) -> str:
    return model.cell if model.encoder_cell == "same" else model.encoder_cell


def memory_size(model: ConfigDict) -> int:
    """Of the encoder's states and summary."""
    return model.embed_size if model.encoder == "convolutional" else encoder_size(model)


def letter_size(model: ConfigDict) -> int:
    """Of an LSTM over characters."""
    return model.characters.hidden_size or model.hidden_size


def context(model: ConfigDict) -> str:
    """As `RecurrentDecoder` names it."""
    if model.encoder == "none":
        return "none"
    if model.attention.window != "none":
        return model.attention.order
    return "none" if model.summary == "first_state" else model.summary


def readout(model: ConfigDict) -> str:
    if model.readout != "auto":
        return model.readout
    return "linear" if context(model) == "none" else "tanh"


def bridge(model: ConfigDict) -> str:
    if model.bridge != "auto":
        return model.bridge
    return "copy" if _mirrored(model) and context(model) != "every_step" else "tanh"


def _mirrored(model: ConfigDict) -> bool:
    encoder = model.encoder, encoder_cell(model), encoder_layers(model), encoder_size(model)
    return encoder == ("recurrent", model.cell, model.num_layers, model.hidden_size)


def conflict(model: ConfigDict) -> str | None:
    """Why this model cannot be built as asked."""
    size = f"model.{'encoder' if model.encoder_size else 'hidden'}_size"
    heads = model.transformer.heads
    if model.encoder == "recurrent" and model.bidirectional and encoder_size(model) % 2:
        return f"model.bidirectional needs an even {size}: each direction takes half"
    if model.encoder == "convolutional" and model.convolution.width % 2 == 0:
        return "model.convolution.width must be odd: it reaches equally far to both sides"
    if model.encoder == "transformer" and encoder_size(model) % heads:
        return f"{size} must be a multiple of model.transformer.heads ({heads})"
    if model.decoder == "transformer" and model.hidden_size % heads and not model.pretrained:
        return f"model.hidden_size must be a multiple of model.transformer.heads ({heads})"
    if model.encoder == "none":
        return None
    if model.decoder == "recurrent":
        return _recurrent_conflict(model)
    if (model.attention.window, model.attention.score) != ("global", "general"):
        return (
            "a Transformer decoder has its own multi-head attention over the whole source, so it "
            "needs model.attention.window=global and model.attention.score=general"
        )
    return None


def _recurrent_conflict(model: ConfigDict) -> str | None:
    attends = model.attention.window != "none"
    if attends and model.summary != "first_state":
        return f"model.summary={model.summary} takes attention's place: set its window to none"
    if attends and model.attention.score == "dot" and memory_size(model) != model.hidden_size:
        return (
            f"the dot score needs states of one size, but the encoder's have {memory_size(model)} "
            f"and the decoder's {model.hidden_size}; the general score maps between them"
        )
    if model.bridge == "copy" and not _mirrored(model):
        return (
            "model.bridge=copy needs a recurrent encoder with the decoder's cell, size and number "
            "of layers; tanh suits any encoder"
        )
    if model.bridge == "backward" and not (model.encoder == "recurrent" and model.bidirectional):
        return "model.bridge=backward needs a bidirectional recurrent encoder"
    if model.bridge == "zeros" and context(model) == "none":
        return "with model.bridge=zeros and no attention, the decoder would never see the source"
    return None
