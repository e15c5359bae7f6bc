"""From jaxmt's weights to CTranslate2's description of a Transformer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ctranslate2 import specs

from jaxmt.config.schema import ModelConfig, TransformerConfig
from jaxmt.models import architecture
from jaxmt.nn.transformer.positions import sinusoids, split_sinusoids
from jaxmt.nn.transformer.sublayers import GATES
from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.words import PAD

ACTIVATIONS = {
    "relu": specs.Activation.RELU,
    "gelu": specs.Activation.GELUTanh,
    "exact_gelu": specs.Activation.GELU,
    "swish": specs.Activation.SWISH,
}
IMPOSSIBLE = -1e4  # an output bias that rules a token out, and that float16 can hold


class _Weights:
    """A run's arrays by name. It keeps track of the `unread` ones, so that none is dropped."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays, self.unread = arrays, set(arrays)

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> np.ndarray:
        """Return the named array as float32, and remove its name from `unread`."""
        if name not in self:
            raise InputError(f"the weights do not fit the run's config.json: they lack {name}")
        self.unread.discard(name)
        return np.asarray(self._arrays[name], np.float32)


def transformer_spec(model: ModelConfig, arrays: Mapping[str, np.ndarray], positions: int) -> Any:
    """Return CTranslate2's `TransformerSpec` for a model with these `arrays` as its weights.

    `positions` is the most tokens that a source or an output may have. The caller must still
    register the vocabularies. A weight that the spec has no place for is refused.
    """
    settings, weights = model.transformer, _Weights(arrays)
    encoder = specs.TransformerEncoderSpec(
        architecture.encoder_layers(model),
        **_stack_options(model, architecture.encoder_size(model)),
    )
    decoder = specs.TransformerDecoderSpec(
        model.num_layers, alignment_heads=settings.heads, **_stack_options(model, model.hidden_size)
    )
    source = target = weights["target_embedder.embedding"]
    if not architecture.shares_inputs(model.tie_embeddings):
        source = weights["source_embedder.embedding"]
    for name, stack, embeddings, table in (
        ("encoder", encoder, encoder.embeddings[0], source),
        ("decoder", decoder, decoder.embeddings, target),
    ):
        _set_embeddings(stack, embeddings, table, settings, weights, name)
        _set_positions(stack, settings, weights, name, (positions, embeddings.weight.shape[1]))
        for depth, layer in enumerate(stack.layer):
            _set_layer(layer, settings, weights, f"{name}.layers.{depth}")
        if settings.pre_norm:
            _set_norm(stack.layer_norm, weights, f"{name}.norm")
    _set_output(decoder, model, weights, target)
    if weights.unread:
        raise InputError(f"CTranslate2 has no place for the weights {min(weights.unread)}")
    spec = specs.TransformerSpec(encoder, decoder)
    spec.config.layer_norm_epsilon = settings.norm_epsilon
    return spec


def _stack_options(model: ModelConfig, size: int) -> dict[str, Any]:
    """Return the arguments of CTranslate2's encoder or decoder, whose layers have `size` units."""
    settings, head_size = model.transformer, architecture.head_size(model, size)
    return {
        "num_heads": settings.heads,
        "num_heads_kv": settings.key_value_heads or settings.heads,
        "head_dim": head_size,
        "pre_norm": settings.pre_norm,
        "rms_norm": settings.norm == "rms",
        "activation": ACTIVATIONS[GATES.get(settings.activation, settings.activation)],
        "ffn_glu": settings.activation in GATES,
        "relative_attention_bias": settings.positions == "buckets",
        "rotary_dim": head_size if settings.positions == "rotary" else None,
        "rotary_base": settings.rotary_base,
        "rotary_interleave": False,
    }


def _set_embeddings(
    stack: Any,
    embeddings: Any,
    table: np.ndarray,
    settings: TransformerConfig,
    weights: _Weights,
    name: str,
) -> None:
    """Copy jaxmt's embedding `table` into the `embeddings` of CTranslate2's `stack`. `name` is
    "encoder" or "decoder".

    Both libraries can multiply an embedding by the square root of the table's width. A linear input
    adapter changes that width, so it is folded into the table together with any such factor.
    """
    stack.scale_embeddings = settings.embedding_scale == "input"
    if (adapter := f"{name}.input.kernel") in weights:
        factor = table.shape[1] ** 0.5 if stack.scale_embeddings else 1.0
        table, stack.scale_embeddings = factor * table @ weights[adapter], False
    embeddings.weight = table


def _set_positions(
    stack: Any, settings: TransformerConfig, weights: _Weights, name: str, shape: tuple[int, int]
) -> None:
    """Give CTranslate2's `stack` the position encoding of jaxmt's stack `name`. `shape` is that of
    a table with a vector for every position."""
    learned = f"{name}.positions.embedding"
    match settings.positions:
        case "buckets":
            for layer in stack.layer:
                attention = layer.self_attention
                attention.relative_attention_bias = weights[learned]
                attention.relative_attention_max_distance = np.int32(settings.max_distance)
        case "learned":
            table = weights[learned].take(range(shape[0]), axis=0, mode="clip")
            stack.position_encodings.encodings = table
        case "sinusoids":
            stack.position_encodings.encodings = sinusoids(*shape)
        case "split_sinusoids":
            stack.position_encodings.encodings = split_sinusoids(*shape)
        case "none":  # Without a table, CTranslate2 would add sinusoids.
            stack.position_encodings.encodings = np.zeros(shape, np.float32)


def _set_layer(layer: Any, settings: TransformerConfig, weights: _Weights, name: str) -> None:
    """Copy the weights of jaxmt's encoder or decoder layer `name` into CTranslate2's `layer`."""
    own, source = f"{name}.self_attention", f"{name}.source_attention"
    _set_attention(layer.self_attention, settings, weights, own, "query key value")
    if hasattr(layer, "attention"):
        _set_attention(layer.attention, settings, weights, source, "query", "key value")
    block, name = layer.ffn, f"{name}.feed_forward"
    _set_norm(block.layer_norm, weights, f"{name}.norm")
    if settings.activation in GATES:
        _set_linear(block.linear_0, weights, f"{name}.gate")
        _set_linear(block.linear_0_noact, weights, f"{name}.first")
    else:
        _set_linear(block.linear_0, weights, f"{name}.first")
    _set_linear(block.linear_1, weights, f"{name}.second")


def _set_attention(
    attention: Any, settings: TransformerConfig, weights: _Weights, name: str, *groups: str
) -> None:
    """Copy the weights of jaxmt's attention sublayer `name` into CTranslate2's `attention`.

    Each of the `groups`, such as "key value", names projections that CTranslate2 fuses into one.
    """
    _set_norm(attention.layer_norm, weights, f"{name}.norm")
    for linear, group in zip(attention.linear, (*groups, "output"), strict=True):
        _set_linear(linear, weights, *(f"{name}.{part}" for part in group.split()))
    if not settings.scale:
        attention.queries_scale = 1.0


def _set_linear(linear: Any, weights: _Weights, *names: str) -> None:
    """Copy jaxmt's named linear layers, stacked into one, into CTranslate2's `linear`."""
    linear.weight = np.concatenate([weights[f"{name}.kernel"].T for name in names])
    if f"{names[0]}.bias" in weights:
        linear.bias = np.concatenate([weights[f"{name}.bias"] for name in names])


def _set_output(decoder: Any, model: ModelConfig, weights: _Weights, table: np.ndarray) -> None:
    """Give CTranslate2's `decoder` its output layer. If that is tied to the embedding `table`, any
    linear adapter between the two is multiplied into the matrix."""
    if architecture.ties_output(model):
        name, adapter = "output", "output.adapter.kernel"
        matrix = table @ weights[adapter].T if adapter in weights else table
    else:
        name, matrix = "output.project", weights["output.project.kernel"].T
    bias = weights[f"{name}.bias"].copy() if model.output_bias else np.zeros_like(matrix[:, 0])
    if model.pretrained:  # Its softmax has no padding symbol.
        bias[PAD] = IMPOSSIBLE
    decoder.projection.weight, decoder.projection.bias = matrix, bias
    if model.transformer.embedding_scale == "output":
        decoder.scale_outputs = model.hidden_size**-0.5


def _set_norm(norm: Any, weights: _Weights, name: str) -> None:
    """Copy jaxmt's layer norm or RMS norm `name` into CTranslate2's `norm`."""
    norm.gamma = weights[f"{name}.scale"]
    if hasattr(norm, "beta"):
        norm.beta = weights[f"{name}.bias"]
