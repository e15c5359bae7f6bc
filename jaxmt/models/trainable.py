"""Which weights train: all but those that train.freeze names, or LoRA's adapters."""

import fnmatch
from collections.abc import Collection, Mapping

from jaxmt.config.schema import Config
from jaxmt.config.settings import listed, trains
from jaxmt.nn import lora
from jaxmt.runtime.errors import InputError


def adapters(config: Config, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple]:
    """The shapes of LoRA's weights, for a model whose own have these."""
    train = config.train
    matrices = [k for k, shape in shapes.items() if k.endswith(".kernel") and len(shape) == 2]
    modules = [name.removesuffix(".kernel") for name in matrices]
    patterns = listed(train.lora.targets) if train.lora.rank and trains(config) else []
    chosen = {x for own in patterns for x in _named("train.lora.targets", own, modules, "layer")}
    return lora.shapes({f"{x}.kernel": shapes[f"{x}.kernel"] for x in chosen}, train.lora.rank)


def frozen(config: Config, names: Collection[str]) -> frozenset[str]:
    """Each pattern in turn freezes weights or, after a "-", lets them train."""
    if not trains(config):
        return frozenset()
    train = config.train
    found = {name for name in names if train.lora.rank and not lora.is_adapter(name)}
    for pattern in listed(train.freeze):
        own = set(_named("train.freeze", pattern.removeprefix("-"), names, "weight"))
        found = found - own if pattern.startswith("-") else found | own
    if names and len(found) == len(names):
        raise InputError(f"train.freeze={train.freeze} leaves no weight to train")
    return frozenset(found)


def _named(key: str, pattern: str, names: Collection[str], noun: str) -> list[str]:
    if not (found := [name for name in names if fnmatch.fnmatchcase(name, pattern)]):
        ordered = sorted(names)
        some = ", ".join(dict.fromkeys(ordered[:: max(1, len(ordered) // 3)]))
        raise InputError(
            f"{key}: {pattern} names no {noun} of this model, which has {some} and so on; "
            "* stands for any text"
        )
    return found
