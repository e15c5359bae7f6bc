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
    """It notes which arrays have been read."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays, self.unread = arrays, set(arrays)

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise InputError(f"the weights do not fit the run's config.json: they lack {name}")
        self.unread.discard(name)
        return np.asarray(self._arrays[name], np.float32)


def transformer(model: ModelConfig, arrays: Mapping[str, np.ndarray], positions: int) -> Any:
    """A `TransformerSpec` without vocabularies, for sequences of up to `positions` tokens."""
    own, weights = model.transformer, _Weights(arrays)
    spec = specs.TransformerSpec.from_config(
        (architecture.encoder_layers(model), model.num_layers),
        own.heads,
        pre_norm=own.pre_norm,
        activation=ACTIVATIONS[own.activation],
        alignment_layer=-1,
        alignment_heads=own.heads,
    )
    spec.config.layer_norm_epsilon = own.norm_epsilon
    target = weights["target_embedder.embedding"]
    source = target if model.tie_embeddings == "all" else weights["source_embedder.embedding"]
    for name, embeddings, table in (
        ("encoder", spec.encoder.embeddings[0], source),
        ("decoder", spec.decoder.embeddings, target),
    ):
        stack = getattr(spec, name)
        _entrance(stack, embeddings, table, weights, name, positions)
        for depth, layer in enumerate(stack.layer):
            _layer(layer, weights, f"{name}.layers.{depth}")
        if own.pre_norm:
            _norm(stack.layer_norm, weights, name)
    if model.tie_embeddings == "none":
        _linear(spec.decoder.projection, weights, "output.project")
    else:
        _tied_output(spec.decoder.projection, weights, target)
    if weights.unread:
        raise InputError(f"CTranslate2 has no place for the weights {min(weights.unread)}")
    return spec


def _entrance(
    stack: Any, embeddings: Any, table: np.ndarray, weights: _Weights, name: str, positions: int
) -> None:
    """Both libraries multiply by the root of the table's width. An adapter changes that width, so
    it is folded into the table together with the factor."""
    if (adapter := f"{name}.input.kernel") in weights:
        table = table.shape[1] ** 0.5 * table @ weights[adapter]
        stack.scale_embeddings = False
    embeddings.weight = table
    stack.position_encodings.encodings = sinusoids(positions, table.shape[1])


def _layer(layer: Any, weights: _Weights, name: str) -> None:
    _attention(layer.self_attention, weights, f"{name}.self_attention", "query key value")
    if hasattr(layer, "attention"):
        _attention(layer.attention, weights, f"{name}.source_attention", "query", "key value")
    _norm(layer.ffn.layer_norm, weights, f"{name}.feed_forward")
    _linear(layer.ffn.linear_0, weights, f"{name}.feed_forward.first")
    _linear(layer.ffn.linear_1, weights, f"{name}.feed_forward.second")


def _attention(attention: Any, weights: _Weights, name: str, *groups: str) -> None:
    """CTranslate2 computes each group of projections as one."""
    _norm(attention.layer_norm, weights, name)
    for linear, group in zip(attention.linear, (*groups, "output"), strict=True):
        _linear(linear, weights, *(f"{name}.{part}" for part in group.split()))


def _linear(linear: Any, weights: _Weights, *names: str) -> None:
    linear.weight = np.concatenate([weights[f"{name}.kernel"].T for name in names])
    if f"{names[0]}.bias" in weights:
        linear.bias = np.concatenate([weights[f"{name}.bias"] for name in names])


def _tied_output(linear: Any, weights: _Weights, table: np.ndarray) -> None:
    adapter = "output.adapter.kernel"
    linear.weight = table @ weights[adapter].T if adapter in weights else table
    linear.bias = weights["output.bias"]


def _norm(norm: Any, weights: _Weights, name: str) -> None:
    norm.gamma, norm.beta = weights[f"{name}.norm.scale"], weights[f"{name}.norm.bias"]
