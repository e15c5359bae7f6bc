"""Turning layers of settings into one complete config."""

import difflib
import functools
import math
import numbers
import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from ml_collections import ConfigDict, FieldReference

from jaxmt.config.parts import PLUGIN
from jaxmt.config.settings import (
    AUTO,
    AUTOMATIC,
    OPTIONS,
    PATHS,
    RECIPE,
    SETTINGS,
    Setting,
    plugin_files,
    with_paths,
)
from jaxmt.system.errors import InputError

Flat: TypeAlias = Mapping[str, Any]  # settings, by their dotted keys
Settings: TypeAlias = Mapping[str, Any] | ConfigDict

_SYNONYMS = {
    ("model.attention.score", "mult"): "general",
    ("train.precision", "exact_float32"): "float32",
}
_MAY_BE_AUTO = {*AUTOMATIC, "data.quoted"}
_SCALARS = frozenset({bool, int, float, str})
_DEFAULTS = {key: setting.default for key, setting in SETTINGS.items()}


def default_config() -> ConfigDict:
    """Return every setting at its default, for a config file to change. Those that are "auto" get
    values that suit the data and the other settings. The file may add to `options`."""
    return _editable(dict.fromkeys(AUTOMATIC, AUTO))


def fixed_config() -> ConfigDict:
    """As `default_config`, for a config that states its own recipe, as a paper's does.

    It starts from a plain model of whole words and one seed, whatever the data. Only the held-out
    sets, the scoring and the limits on the output still follow the data.
    """
    return _editable({key: AUTO for key in AUTOMATIC if key not in RECIPE} | {"sweep.seeds": (1,)})


def _editable(settings: Mapping[str, Any]) -> ConfigDict:
    """A field keeps the type of its first value, so those that may be "auto" are made untyped."""
    flat = _DEFAULTS | dict(settings)
    config = nest(flat | {key: FieldReference(flat[key], object) for key in _MAY_BE_AUTO})
    config[OPTIONS].unlock()
    return config


def flatten(settings: Settings, prefix: str = "") -> dict[str, Any]:
    """Nested or dotted keys, as dotted keys."""
    flat = {}
    for key, value in settings.items():
        if type(value) not in _SCALARS and isinstance(value, Mapping | ConfigDict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def merge(first: Settings, *layers: Settings) -> ConfigDict:
    """The fixed defaults with each layer on top in turn, every value checked on its own. Only the
    first layer can declare options."""
    return nest(merged(first, *layers))


def merged(first: Settings, *layers: Settings) -> dict[str, Any]:
    """As `merge`, with dotted keys."""
    first, flat = flatten(first), dict(_DEFAULTS)
    options = {k: _declared(k, v) for k, v in first.items() if k not in flat and is_option(k)}
    for layer in first, *map(flatten, layers):
        flat.update(_converted(layer, options))
    return flat


def is_option(key: str) -> bool:
    return key.startswith(f"{OPTIONS}.")


def _declared(key: str, value: Any) -> Any:
    if not key.partition(".")[2].isidentifier() or hasattr(ConfigDict, key.partition(".")[2]):
        raise InputError(f"{key} cannot be an option: choose a name that an argument could have")
    if not isinstance(value, str | numbers.Real):
        raise InputError(f"{key} must be a number, text, True or False, not {value!r}")
    return getattr(value, "item", lambda: value)()  # NumPy's numbers become Python's


def convert_all(settings: Settings, declared: Settings | None = None) -> dict[str, Any]:
    return _converted(flatten(settings), declared)


def _converted(flat: Mapping[str, Any], declared: Settings | None) -> dict[str, Any]:
    """Most values are defaults, which need no check."""
    return {
        key: value
        if type(value) in _SCALARS and type(value) is type(x := _DEFAULTS.get(key)) and value == x
        else convert(key, value, declared)
        for key, value in flat.items()
    }


def convert(key: str, value: Any, declared: Settings | None = None) -> Any:
    """`value`, or the command-line text for it, as the type of the setting `key`. An option has
    the type of its value among the `declared` settings."""
    if is_option(key) and key not in (own := flatten(declared or {})):
        known = ", ".join(filter(is_option, own)) or "none"
        raise InputError(f"no config file declares {key}; the declared options are {known}")
    if key not in SETTINGS and not is_option(key):
        raise InputError(f"unknown setting {key}; the nearest known one is {_nearest(key)}")
    setting = SETTINGS.get(key) or Setting(own[key])
    if key == "plugin":
        return _plugin(value)
    if key in _MAY_BE_AUTO and isinstance(value, str) and value == AUTO:
        return AUTO
    if isinstance(setting.default, bool) or key == "data.quoted":
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise InputError(f"{key} must be True or False, not {value!r}")
        return str(value).lower() in ("true", "1")
    if isinstance(setting.default, tuple):
        items = value if isinstance(value, list | tuple) else str(value).strip("()[], ").split(",")
        return tuple(_number(key, item, int, setting) for item in items)
    if not isinstance(setting.default, str):
        return _number(key, value, type(setting.default), setting)

    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{key} must be text, not {value!r}")
    value = _SYNONYMS.get((key, os.fspath(value)), os.fspath(value))
    if setting.pluggable and re.fullmatch(rf"{PLUGIN}\w+", str(value)):
        return value
    if setting.choices and value not in setting.choices:
        choices = ", ".join(setting.choices) + (f" or {PLUGIN}NAME" if setting.pluggable else "")
        raise InputError(f"{key} must be one of {choices}, not {value!r}")
    if not re.fullmatch(setting.form[0], str(value)):
        raise InputError(f"{key} must be {setting.form[1]}, not {value!r}")
    if key in PATHS or key == "model.pretrained" and _is_folder(value):
        return with_paths(key, os.fspath(value), functools.partial(_absolute, key))
    return os.fspath(value)


def _absolute(key: str, path: str) -> str:
    if path == "-":
        raise InputError(f"{key} cannot be a stream, since a run reads it again: save it as a file")
    return os.path.abspath(os.path.expanduser(path))


def _plugin(value: Any) -> str:
    """From Python, it may be a list of files."""
    texts = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(text, str | os.PathLike) for text in texts):
        raise InputError(f"plugin must be text, not {value!r}")
    paths = [path for text in texts for path in plugin_files(os.fspath(text))]
    return os.pathsep.join(reversed(dict.fromkeys(map(os.path.abspath, reversed(paths)))))


def _is_folder(name: Any) -> bool:
    """One that is gone is still known by its form, which no name on the Hub has."""
    return os.fspath(name).startswith(("/", ".", "~")) or os.path.isdir(name)


def _number(key: str, value: Any, kind: type, setting: Setting) -> Any:
    try:
        number = float(value) if isinstance(value, str | numbers.Real) else math.nan
    except ValueError:
        number = math.nan
    if isinstance(value, bool) or not math.isfinite(number) or kind(number) != number:
        raise InputError(f"{key} must be a {'whole ' if kind is int else ''}number, not {value!r}")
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


def nest(flat: Mapping[str, Any]) -> ConfigDict:
    """Item by item, which takes a tenth of the time that `ConfigDict(nested)` does."""
    sections = {"": ConfigDict()}

    def section(path: str) -> ConfigDict:
        if path not in sections:
            parent, _, name = path.rpartition(".")
            sections[path] = section(parent)[name] = ConfigDict()
        return sections[path]

    section(OPTIONS)
    for key, value in flat.items():
        path, _, name = key.rpartition(".")
        section(path)[name] = value
    return sections[""].lock()
