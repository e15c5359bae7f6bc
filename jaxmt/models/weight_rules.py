"""The rules that go by a weight's name: how it starts, whether it has a LoRA adapter, and whether
it trains."""

import fnmatch
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jaxmt.config.schema import Config
from jaxmt.config.settings import listed, trains
from jaxmt.nn import lora
from jaxmt.runtime.errors import InputError

Shapes = Mapping[str, tuple[int, ...]]  # by each weight's dotted name


def draw_by_rule(config: Config, rngs: nnx.Rngs, path: Any, like: jax.ShapeDtypeStruct) -> Array:
    """Return the initial value of the weight at `path`, in the shape of `like`.

    With model.init=uniform it is uniform in ±model.init_range. With orthogonal, recurrent
    matrices are orthogonal, biases are zero and the rest is normal. Norms always start with a
    scale of 1 and a bias of 0, and a learned attention scale at its stated value.
    """
    scale = config.model.init_range
    *_, module, name = "", *(str(part.key) for part in path)
    if module in ("norm", "query_norm", "key_norm"):
        return jnp.full(like.shape, float(name == "scale"))
    if name == "scale_offset":
        return jnp.zeros(like.shape)
    if config.model.init == "uniform":
        return rngs.uniform(like.shape, like.dtype, -scale, scale)
    if name == "bias":
        return jnp.zeros(like.shape)
    if module.startswith("recurrent"):
        size, gates = like.shape[0], like.shape[1] // like.shape[0]
        return jnp.hstack(list(rngs.orthogonal(size, (gates,))))
    return scale * rngs.normal(like.shape)


def adapter_shapes(config: Config, shapes: Shapes) -> Shapes:
    """Return the shapes of LoRA's adapters for a model with these weights, or none without LoRA."""
    settings = config.train.lora
    if not (settings.rank and trains(config)):
        return {}
    layers = [
        name.removesuffix(".kernel")
        for name, shape in shapes.items()
        if name.endswith(".kernel") and len(shape) == 2
    ]
    adapted = {
        f"{layer}.kernel"
        for pattern in listed(settings.targets)
        for layer in _matching_names(pattern, layers, "train.lora.targets", "layer")
    }
    return lora.shapes({name: shapes[name] for name in adapted}, settings.rank)


def frozen_names(config: Config, names: Collection[str]) -> frozenset[str]:
    """Return the names of the weights that do not train.

    LoRA freezes all but its adapters. Then each pattern of train.freeze in turn freezes the weights
    that it matches or, if it begins with "-", lets them train.
    """
    if not trains(config):
        return frozenset()
    train = config.train
    frozen = {name for name in names if train.lora.rank and not lora.is_adapter(name)}
    for pattern in listed(train.freeze):
        matched = set(_matching_names(pattern.removeprefix("-"), names, "train.freeze", "weight"))
        frozen = frozen - matched if pattern.startswith("-") else frozen | matched
    if names and len(frozen) == len(names):
        raise InputError(f"train.freeze={train.freeze} leaves no weight to train")
    return frozenset(frozen)


def _matching_names(pattern: str, names: Collection[str], key: str, noun: str) -> list[str]:
    """Return the names that match a shell-style pattern, and refuse a pattern that matches none.
    The refusal names the setting `key`, and says what the names are with `noun`."""
    if matched := [name for name in names if fnmatch.fnmatchcase(name, pattern)]:
        return matched
    examples = ", ".join(sorted(names)[:: max(1, len(names) // 3)])
    raise InputError(
        f"{key}: {pattern} names no {noun} of this model, which has {examples} and so on; "
        "* stands for any text"
    )
