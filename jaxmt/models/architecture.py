"""What the model settings come to: their defaults filled in, and which parts do not fit."""

from jaxmt.config.parts import GATED
from jaxmt.config.schema import ModelConfig


def encoder_size(model: ModelConfig) -> int:
    return model.encoder_size or model.hidden_size


def encoder_layers(model: ModelConfig) -> int:
    return model.encoder_layers or model.num_layers


def encoder_cell(model: ModelConfig) -> str:
    return model.cell if model.encoder_cell == "same" else model.encoder_cell


def memory_size(model: ModelConfig) -> int:
    """Of the encoder's states and summary."""
    return model.embed_size if model.encoder == "convolutional" else encoder_size(model)


def head_size(model: ModelConfig, size: int) -> int:
    """Of a Transformer's stack of that size."""
    return model.transformer.head_size or size // model.transformer.heads


def feedforward_size(model: ModelConfig, size: int) -> int:
    """By default a gated block, with its three matrices, has as many weights as another."""
    is_gated = model.transformer.activation in GATED
    return model.transformer.feedforward_size or (8 * size // 3 if is_gated else 4 * size)


def shares_inputs(tie_embeddings: str) -> bool:
    """Whether the source is read with the target's embeddings, and so with its vocabulary."""
    return tie_embeddings in ("all", "inputs")


def ties_output(model: ModelConfig) -> bool:
    return model.tie_embeddings in ("target", "all")


def letter_size(model: ModelConfig) -> int:
    """Of an LSTM over characters."""
    return model.characters.hidden_size or model.hidden_size


def context(model: ModelConfig) -> str:
    """As `RecurrentDecoder` names it."""
    if model.attention.window != "none":
        return model.attention.order
    return "none" if model.summary == "first_state" else model.summary


def bridge(model: ModelConfig) -> str:
    if model.bridge != "auto":
        return model.bridge
    return "copy" if is_mirrored(model) and context(model) != "every_step" else "tanh"


def is_mirrored(model: ModelConfig) -> bool:
    encoder = model.encoder, encoder_cell(model), encoder_layers(model), encoder_size(model)
    return encoder == ("recurrent", model.cell, model.num_layers, model.hidden_size)


def conflict(model: ModelConfig) -> str | None:
    """Why this model cannot be built as asked."""
    size = f"model.{'encoder' if model.encoder_size else 'hidden'}_size"
    if model.encoder == "recurrent" and model.bidirectional and encoder_size(model) % 2:
        return f"model.bidirectional needs an even {size}: each direction takes half"
    if model.encoder == "convolutional" and model.convolution.width % 2 == 0:
        return "model.convolution.width must be odd: it reaches equally far to both sides"
    sizes = {size: encoder_size(model)} if model.encoder == "transformer" else {}
    sizes |= {"model.hidden_size": model.hidden_size} if model.decoder == "transformer" else {}
    return _of_transformer(model, sizes) if sizes and not model.pretrained else None


def _of_transformer(model: ModelConfig, sizes: dict[str, int]) -> str | None:
    own = model.transformer
    for key, size in sizes.items():
        if size % own.heads and not own.head_size:
            return f"{key} must be a multiple of model.transformer.heads ({own.heads})"
        if own.positions == "rotary" and head_size(model, size) % 2:
            return f"rotary positions need heads of an even size, not {head_size(model, size)}"
    if own.heads % (own.key_value_heads or 1):
        return (
            f"model.transformer.key_value_heads must divide model.transformer.heads ({own.heads})"
        )
    if own.positions == "buckets" and own.max_distance <= own.buckets // 2:
        return "model.transformer.max_distance must be above half of model.transformer.buckets"
    if own.embedding_scale == "output" and model.output != "softmax":
        return "model.transformer.embedding_scale=output needs model.output=softmax"
    return None
