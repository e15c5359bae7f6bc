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
    if model.attention.window != "none":
        return model.attention.order
    return "none" if model.summary == "first_state" else model.summary


def bridge(model: ConfigDict) -> str:
    if model.bridge != "auto":
        return model.bridge
    return "copy" if is_mirrored(model) and context(model) != "every_step" else "tanh"


def is_mirrored(model: ConfigDict) -> bool:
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
    return None
