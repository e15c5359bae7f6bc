"""From jaxmt's weights to CTranslate2's description of a Transformer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ctranslate2 import specs

from jaxmt.config.schema import ModelConfig
from jaxmt.models import architecture
from jaxmt.nn.transformer.positions import sinusoids
from jaxmt.runtime.errors import InputError

ACTIVATIONS = {"relu": specs.Activation.RELU, "gelu": specs.Activation.GELUTanh}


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
    spec = specs.TransformerSpec.from_config(
        (architecture.encoder_layers(model), model.num_layers),
        settings.heads,
        pre_norm=settings.pre_norm,
        activation=ACTIVATIONS[settings.activation],
        alignment_layer=-1,
        alignment_heads=settings.heads,
    )
    spec.config.layer_norm_epsilon = settings.norm_epsilon
    target = weights["target_embedder.embedding"]
    source = target if model.tie_embeddings == "all" else weights["source_embedder.embedding"]
    for name, embeddings, table in (
        ("encoder", spec.encoder.embeddings[0], source),
        ("decoder", spec.decoder.embeddings, target),
    ):
        stack = getattr(spec, name)
        _set_embeddings(stack, embeddings, table, weights, name, positions)
        for depth, layer in enumerate(stack.layer):
            _set_layer(layer, weights, f"{name}.layers.{depth}")
        if settings.pre_norm:
            _set_norm(stack.layer_norm, weights, name)
    if model.tie_embeddings == "none":
        _set_linear(spec.decoder.projection, weights, "output.project")
    else:
        _set_tied_output(spec.decoder.projection, weights, target)
    if weights.unread:
        raise InputError(f"CTranslate2 has no place for the weights {min(weights.unread)}")
    return spec


def _set_embeddings(
    stack: Any, embeddings: Any, table: np.ndarray, weights: _Weights, name: str, positions: int
) -> None:
    """Give CTranslate2's encoder or decoder `stack` its embeddings and its position encodings.

    `table` is jaxmt's embedding matrix, which is copied into the stack's `embeddings`. `name` is
    "encoder" or "decoder".

    Both libraries multiply an embedding by the square root of the table's width. A linear input
    adapter changes that width, so it is folded into the table together with that factor.
    """
    if (adapter := f"{name}.input.kernel") in weights:
        table = table.shape[1] ** 0.5 * table @ weights[adapter]
        stack.scale_embeddings = False
    embeddings.weight = table
    stack.position_encodings.encodings = sinusoids(positions, table.shape[1])


def _set_layer(layer: Any, weights: _Weights, name: str) -> None:
    """Copy the weights of jaxmt's encoder or decoder layer `name` into CTranslate2's `layer`."""
    _set_attention(layer.self_attention, weights, f"{name}.self_attention", "query key value")
    if hasattr(layer, "attention"):
        _set_attention(layer.attention, weights, f"{name}.source_attention", "query", "key value")
    _set_norm(layer.ffn.layer_norm, weights, f"{name}.feed_forward")
    _set_linear(layer.ffn.linear_0, weights, f"{name}.feed_forward.first")
    _set_linear(layer.ffn.linear_1, weights, f"{name}.feed_forward.second")


def _set_attention(attention: Any, weights: _Weights, name: str, *groups: str) -> None:
    """Copy the weights of jaxmt's attention sublayer `name` into CTranslate2's `attention`.

    Each of the `groups`, such as "key value", names projections that CTranslate2 fuses into one.
    """
    _set_norm(attention.layer_norm, weights, name)
    for linear, group in zip(attention.linear, (*groups, "output"), strict=True):
        _set_linear(linear, weights, *(f"{name}.{part}" for part in group.split()))


def _set_linear(linear: Any, weights: _Weights, *names: str) -> None:
    """Copy jaxmt's named linear layers, stacked into one, into CTranslate2's `linear`."""
    linear.weight = np.concatenate([weights[f"{name}.kernel"].T for name in names])
    if f"{names[0]}.bias" in weights:
        linear.bias = np.concatenate([weights[f"{name}.bias"] for name in names])


def _set_tied_output(linear: Any, weights: _Weights, table: np.ndarray) -> None:
    """Set CTranslate2's output layer `linear` to the embedding `table` and jaxmt's output bias.

    Any linear adapter between the decoder and the table is multiplied into the matrix.
    """
    adapter = "output.adapter.kernel"
    linear.weight = table @ weights[adapter].T if adapter in weights else table
    linear.bias = weights["output.bias"]


def _set_norm(norm: Any, weights: _Weights, name: str) -> None:
    """Copy the layer norm of jaxmt's module `name` into CTranslate2's `norm`."""
    norm.gamma, norm.beta = weights[f"{name}.norm.scale"], weights[f"{name}.norm.bias"]
