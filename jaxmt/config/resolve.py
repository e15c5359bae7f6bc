"""Turning layers of settings into one complete, checked config."""

import difflib
import math
import numbers
import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from jaxmt.config import applications, architecture, language, rare_words
from jaxmt.config.settings import PATHS, PLUGIN, SETTINGS
from jaxmt.errors import InputError

Settings: TypeAlias = Mapping[str, Any] | ConfigDict


def default_config() -> ConfigDict:
    """Every setting at its default, for a config file to change."""
    return nest({key: setting.default for key, setting in SETTINGS.items()})


def flatten(settings: Settings, prefix: str = "") -> dict[str, Any]:
    """Nested or dotted keys, as dotted keys."""
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping | ConfigDict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def merge(*layers: Settings) -> ConfigDict:
    """The defaults with each layer on top in turn, every value checked on its own."""
    flat = flatten(default_config())
    for layer in layers:
        flat.update(convert_all(layer))
    return nest(flat)


def resolve(*layers: Settings) -> ConfigDict:
    """As `merge`, and the values must also make sense together."""
    config = merge(*layers)
    if problem := _conflict(config):
        raise InputError(problem)
    return config


def convert_all(settings: Settings) -> dict[str, Any]:
    return {key: convert(key, value) for key, value in flatten(settings).items()}


def convert(key: str, value: Any) -> Any:
    """`value`, or the command-line text for it, as the type of the setting `key`."""
    if key not in SETTINGS:
        raise InputError(f"unknown setting {key}; the nearest known one is {_nearest(key)}")
    setting = SETTINGS[key]
    if isinstance(setting.default, bool):
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise InputError(f"{key} must be True or False, not {value!r}")
        return str(value).lower() in ("true", "1")
    if isinstance(setting.default, tuple):
        items = value if isinstance(value, list | tuple) else str(value).strip("()[], ").split(",")
        return tuple(_number(key, item, int) for item in items)
    if not isinstance(setting.default, str):
        return _number(key, value, type(setting.default))

    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{key} must be text, not {value!r}")
    if setting.pluggable and re.fullmatch(rf"{PLUGIN}\w+", str(value)):
        return value
    if setting.choices and value not in setting.choices:
        choices = ", ".join(setting.choices) + f" or {PLUGIN}CLASS" * setting.pluggable
        raise InputError(f"{key} must be one of {choices}, not {value!r}")
    if not re.fullmatch(setting.form[0], str(value)):
        raise InputError(f"{key} must be {setting.form[1]}, not {value!r}")
    if key in PATHS and value or key == "model.pretrained" and _is_folder(value):
        return os.path.abspath(os.path.expanduser(value))
    return "general" if (key, value) == ("model.attention.score", "mult") else value


def _is_folder(name: Any) -> bool:
    return os.path.isdir(os.path.expanduser(name))


def _number(key: str, value: Any, kind: type) -> Any:
    try:
        number = float(value) if isinstance(value, str | numbers.Real) else math.nan
    except ValueError:
        number = math.nan
    if isinstance(value, bool) or not math.isfinite(number) or kind(number) != number:
        raise InputError(f"{key} must be a {'whole ' * (kind is int)}number, not {value!r}")
    setting = SETTINGS[key]
    for holds, bound in (
        (number >= setting.least, f"at least {setting.least}"),
        (number > setting.above, f"above {setting.above}"),
        (number <= setting.most, f"at most {setting.most}"),
        (number < setting.below, f"below {setting.below}"),
    ):
        if not holds:
            raise InputError(f"{key} must be {bound}, not {value}")
    return kind(number)


def _nearest(key: str) -> str:
    def likeness(known: str) -> float:
        pairs = (key, known), (key.rpartition(".")[2], known.rpartition(".")[2])
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    return max(SETTINGS, key=likeness)


def _conflict(config: ConfigDict) -> str | None:
    data, model, train = config.data, config.model, config.train
    has_dev = train.evaluate and (data.dev or not data.train)
    if problem := language.conflict(config):
        return problem
    if problem := applications.conflict(config):
        return problem
    by_language = data.format == "parallel" and not language.is_model(config)
    if data.source_lang == data.target_lang and by_language:
        return f"data.source_lang and data.target_lang are both {data.source_lang!r}"
    if problem := architecture.conflict(model) or rare_words.conflict(config):
        return problem
    if data.split_hyphens and data.tokenize != "moses":
        return "data.split_hyphens is an option of the Moses tokeniser: set data.tokenize=moses"
    if model.tie_embeddings == "all" and data.target_vocab_size:
        return "model.tie_embeddings=all has one vocabulary, so data.target_vocab_size must be 0"
    if 0 < train.batch_tokens <= data.max_length:
        return "train.batch_tokens must be above data.max_length, to hold the longest pair"
    if train.schedule == "inverse_sqrt" and not train.warmup_steps:
        return "train.schedule=inverse_sqrt needs train.warmup_steps"
    if train.schedule == "plateau" and not has_dev:
        return "train.schedule=plateau needs dev scores: set data.dev and train.evaluate"
    if train.patience and not has_dev:
        return "train.patience needs dev scores: set data.dev and train.evaluate"
    # Slurm may send the warning up to a minute early.
    if 60 * config.slurm.minutes <= config.slurm.warning_seconds + 60:
        return "slurm.minutes leaves no time to train before slurm.warning_seconds"
    return None


def nest(flat: Mapping[str, Any]) -> ConfigDict:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        node = nested
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return ConfigDict(nested).lock()
