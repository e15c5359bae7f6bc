"""What the settings imply about a model without building it: its sizes, its wiring and its digest.

Nothing here imports JAX or Flax.
"""

from jaxmt.config import plugins
from jaxmt.config.merging import flatten
from jaxmt.config.parts import GATED
from jaxmt.config.schema import Config, ModelConfig
from jaxmt.runtime import trace_cache
from jaxmt.runtime.digests import digest_json
from jaxmt.store.run_folder import Tokenizers

# A compiled function takes these as arguments or never reads them, so trials that differ only in
# these settings share their compiled functions.
_NOT_TRACED = ("seed", "train.learning_rate", "train.check_memory", "sweep.", "slurm.", "tracker.")


def encoder_size(model: ModelConfig) -> int:
    """Return the number of units in an encoder layer, which by default is the decoder's."""
    return model.encoder_size or model.hidden_size


def encoder_layers(model: ModelConfig) -> int:
    """Return the number of layers in the encoder, which by default is the decoder's."""
    return model.encoder_layers or model.num_layers


def memory_size(model: ModelConfig) -> int:
    """Return the size of the encoder states that the decoder attends to, and of their summary."""
    return model.embed_size if model.encoder == "convolutional" else encoder_size(model)


def head_size(model: ModelConfig, size: int) -> int:
    """Return the size of an attention head in a Transformer whose layers have `size` units."""
    return model.transformer.head_size or size // model.transformer.heads


def feedforward_size(model: ModelConfig, size: int) -> int:
    """Return the size of the feed-forward block in a Transformer whose layers have `size` units.

    By default a gated block, with its three matrices, has as many weights as a plain block.
    """
    is_gated = model.transformer.activation in GATED
    return model.transformer.feedforward_size or (8 * size // 3 if is_gated else 4 * size)


def character_lstm_size(model: ModelConfig) -> int:
    """Return the number of units in an LSTM that reads or spells a word's characters."""
    return model.characters.hidden_size or model.hidden_size


def shares_inputs(tie_embeddings: str) -> bool:
    """Return True if, under this value of model.tie_embeddings, the source uses the target's
    embeddings and therefore its vocabulary."""
    return tie_embeddings in ("all", "inputs")


def ties_output(model: ModelConfig) -> bool:
    """Return True if the output layer uses the target embeddings as its weights."""
    return model.tie_embeddings in ("target", "all")


def context_mode(model: ModelConfig) -> str:
    """Return how a recurrent decoder sees the source at each step, as `RecurrentDecoder` names it:
    attention "before" or "after" the step, the summary at "every_step" or "readout", or "none"."""
    if model.attention.window != "none":
        return model.attention.order
    return "none" if model.summary == "first_state" else model.summary


def bridge_kind(model: ModelConfig) -> str:
    """Return the name of the bridge that gives a recurrent decoder its first state.
    model.bridge=auto becomes "copy" where the encoder's last state can be used as it is, and
    otherwise "tanh"."""
    if model.bridge != "auto":
        return model.bridge
    can_copy = encoder_matches_decoder(model) and context_mode(model) != "every_step"
    return "copy" if can_copy else "tanh"


def encoder_matches_decoder(model: ModelConfig) -> bool:
    """Return True if the encoder is recurrent, with the decoder's cell, depth and size."""
    return (
        model.encoder == "recurrent"
        and model.encoder_cell in ("same", model.cell)
        and encoder_layers(model) == model.num_layers
        and encoder_size(model) == model.hidden_size
    )


def program_identity(config: Config, tokenizers: Tokenizers) -> str | None:
    """Return a digest of the settings and tokenizers, which is the key of the model's traced JAX
    functions in the cache on disk.

    Return None if they must not be cached: the cache is off, or a plugin is in use, whose code may
    read anything.
    """
    if not trace_cache.is_turned_on() or plugins.in_use(config):
        return None
    traced = {
        key: value for key, value in flatten(config).items() if not key.startswith(_NOT_TRACED)
    }
    return digest_json([traced, [tokenizer.to_json() for tokenizer in tokenizers]])
