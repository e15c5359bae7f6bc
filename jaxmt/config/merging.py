"""Checking the settings that a user gives, and merging layers of them into one `Config`."""

import difflib
import functools
import math
import numbers
import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from ml_collections import ConfigDict, FieldReference

from jaxmt.config.fields import Section, Setting
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import AUTO, Config
from jaxmt.config.settings import (
    AUTOMATIC,
    OPTIONS,
    PATHS,
    RECIPE,
    SETTINGS,
    plugin_files,
    with_fixed_values,
    with_paths,
)
from jaxmt.runtime.errors import InputError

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
    """Return the defaults for a config that states its own hyperparameters, as a paper's does.

    It starts from a plain model of whole words and one seed, whatever the data. Only the held-out
    sets, the scoring and the limits on the output still follow the data.
    """
    return _editable({key: AUTO for key in AUTOMATIC if key not in RECIPE} | {"sweep.seeds": (1,)})


def _editable(settings: Mapping[str, Any]) -> ConfigDict:
    """Return the defaults with `settings` on top, as a ConfigDict for a config file to change."""
    # A ConfigDict's field keeps the type of its first value, so those that may be "auto" get none.
    flat = _DEFAULTS | dict(settings)
    config = _config_dict(flat | {key: FieldReference(flat[key], object) for key in _MAY_BE_AUTO})
    config[OPTIONS].unlock()
    return config


def flatten(settings: Settings, prefix: str = "") -> dict[str, Any]:
    """Return the settings by their dotted keys, whether they were nested or dotted before."""
    if isinstance(settings, Section) and not prefix:
        return dict(settings.flat)
    flat = {}
    for key, value in settings.items():
        if type(value) not in _SCALARS and isinstance(value, Mapping | ConfigDict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings with dotted keys as nested dictionaries, with their values as they are."""
    return _config_dict(flat).to_dict()


def merge(first: Settings, *layers: Settings) -> Config:
    """Return the config that results from applying each layer of settings in turn to the defaults.

    Every value is checked on its own, but not against the others. A setting that is still "auto"
    gets its fallback value from the schema. Only the first layer can declare `options.*`.
    """
    return Config.from_flat(with_fixed_values(_merged(first, *layers)))


def merge_unresolved(first: Settings, *layers: Settings) -> ConfigDict:
    """Apply each layer of settings in turn to the defaults, checking each value. Settings that are
    "auto" stay so, to be chosen later from the data."""
    return _config_dict(_merged(first, *layers))


def _merged(first: Settings, *layers: Settings) -> dict[str, Any]:
    """Return every setting by its dotted key, after checking each layer and applying it in turn to
    the defaults. Only `first` can declare `options.*`, and it is not checked again if a
    `Config`."""
    is_checked, first = isinstance(first, Config), flatten(first)
    options = {k: declare_option(k, v) for k, v in first.items() if is_option(k)}
    flat = _DEFAULTS | (first if is_checked else _converted(first, options))
    for layer in layers:
        flat.update(_converted(flatten(layer), options))
    return flat


def is_option(key: str) -> bool:
    """Return True for a key "options.NAME", which a config file declares for its plugins."""
    return key.startswith(f"{OPTIONS}.")


def declare_option(key: str, value: Any) -> Any:
    """Return the value of a new "options.NAME" as a Python scalar. Refuse any other value, and a
    NAME that could not be a keyword argument."""
    if not key.partition(".")[2].isidentifier() or hasattr(ConfigDict, key.partition(".")[2]):
        raise InputError(f"{key} cannot be an option: choose a name that an argument could have")
    if not isinstance(value, str | numbers.Real):
        raise InputError(f"{key} must be a number, text, True or False, not {value!r}")
    return getattr(value, "item", lambda: value)()  # NumPy's numbers become Python's


def convert_all(settings: Settings, declared: Settings | None = None) -> dict[str, Any]:
    """Return the settings by their dotted keys, each checked and converted by `convert`."""
    return _converted(flatten(settings), declared)


def _converted(flat: Mapping[str, Any], declared: Settings | None) -> dict[str, Any]:
    """Return the dotted settings, each checked and converted to its type. `declared` has the
    `options.*` that exist, whose values give their types."""
    # Most values are defaults, which need no check.
    return {
        key: value
        if type(value) in _SCALARS and type(value) is type(x := _DEFAULTS.get(key)) and value == x
        else convert(key, value, declared)
        for key, value in flat.items()
    }


def convert(key: str, value: Any, declared: Settings | None = None) -> Any:
    """Check a value, or the command-line text for it, and return it in the setting's type.

    An option has the type of its value among the `declared` settings.
    """
    if is_option(key) and key not in (options := flatten(declared or {})):
        known = ", ".join(filter(is_option, options)) or "none"
        raise InputError(f"no config file declares {key}; the declared options are {known}")
    if key not in SETTINGS and not is_option(key):
        raise InputError(f"unknown setting {key}; the nearest known one is {_nearest(key)}")
    setting = SETTINGS.get(key) or Setting(options[key])
    if key == "plugin":
        return _plugin_paths(value)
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
    if not re.fullmatch(setting.pattern, str(value)):
        raise InputError(f"{key} must be {setting.pattern_in_words}, not {value!r}")
    if key in PATHS or key == "model.pretrained" and _is_folder(value):
        return with_paths(key, os.fspath(value), functools.partial(_absolute, key))
    return os.fspath(value)


def _absolute(key: str, path: str) -> str:
    """Return a path in the setting `key` as an absolute one. Refuse "-", for standard input."""
    if path == "-":
        raise InputError(f"{key} cannot be a stream, since a run reads it again: save it as a file")
    return os.path.abspath(os.path.expanduser(path))


def _plugin_paths(value: Any) -> str:
    """Return the setting `plugin` as absolute paths joined by `os.pathsep`, given such text or a
    list. A repeated path keeps only its last place."""
    texts = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(text, str | os.PathLike) for text in texts):
        raise InputError(f"plugin must be text, not {value!r}")
    paths = [path for text in texts for path in plugin_files(os.fspath(text))]
    return os.pathsep.join(reversed(dict.fromkeys(map(os.path.abspath, reversed(paths)))))


def _is_folder(name: Any) -> bool:
    """Return True if model.pretrained names a folder, even a missing one, and not a Hub model."""
    return os.fspath(name).startswith(("/", ".", "~")) or os.path.isdir(name)


def _number(key: str, value: Any, kind: type, setting: Setting) -> Any:
    """Return a number or its text as a `kind`, which is int or float. Refuse a value that is not a
    finite number of that kind, or lies outside the setting's limits."""
    try:
        number = float(value) if isinstance(value, str | numbers.Real) else math.nan
    except ValueError:
        number = math.nan
    if isinstance(value, bool) or not math.isfinite(number) or kind(number) != number:
        raise InputError(f"{key} must be a {'whole ' if kind is int else ''}number, not {value!r}")
    for holds, bound in setting.bounds():
        if not holds(number):
            raise InputError(f"{key} must be {bound}, not {value}")
    return kind(number)


def _nearest(key: str) -> str:
    """Return the known setting whose key is most like `key`."""

    def likeness(known: str) -> float:
        pairs = (key, known), (key.rpartition(".")[2], known.rpartition(".")[2])
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    return max(SETTINGS, key=likeness)


def _config_dict(flat: Mapping[str, Any]) -> ConfigDict:
    """Return a locked ConfigDict of these dotted keys. Filling it item by item takes a tenth of
    the time that `ConfigDict(nested)` does."""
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
