"""A user's own parts: the setting "plugin:CLASS" names a class in the file `plugin`.

No folder stores that file's place, so opening a run never runs code that its reader did not name.
"""

import inspect
import runpy
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxmt.config.config_files import blame
from jaxmt.config.settings import PLUGIN, SETTINGS
from jaxmt.errors import InputError

_NEEDED = {"score": ("keys", "__call__"), "window": ("__call__",), "cell": ("gates", "project")}


def load_parts(config: ConfigDict) -> dict[str, type]:
    """The classes that the config names, by their setting's value."""
    wanted = {
        key: config[key]
        for key, setting in SETTINGS.items()
        if setting.pluggable and config[key].startswith(PLUGIN)
    }
    if not wanted:
        return {}
    if not config.plugin:
        raise InputError(
            f"this model uses {' and '.join(sorted(set(wanted.values())))}, which a run stores "
            "only by name; give the file that defines it with --plugin=FILE"
        )
    path = Path(config.plugin)
    if not path.is_file():
        raise InputError(f"there is no plugin file {path}")
    with blame(path):
        module = runpy.run_path(str(path))
    parts = {}
    for key, value in wanted.items():
        name, kind = value.removeprefix(PLUGIN), next(x for x in _NEEDED if key.endswith(x))
        if not isinstance(part := module.get(name), type):
            raise InputError(f"{key} is {value}, but {path} defines no class {name}")
        if lacking := [x for x in _NEEDED[kind] if x not in dir(part)]:
            advice = "derive it from jaxmt.Cell" if kind == "cell" else f"it has no {lacking[0]}"
            raise InputError(f"{name} in {path} is not a {kind}: {advice}")
        if kind != "cell":
            _check_constructor(part, [*config.model.attention, "size", "memory_size", "rngs"])
        parts[value] = part
    return parts


def _check_constructor(part: Any, offered: list[str]) -> None:
    _, *named = inspect.signature(part.__init__).parameters.values()
    for parameter in named:
        optional = parameter.default is not parameter.empty or str(parameter).startswith("*")
        if not optional and parameter.name not in offered:
            raise InputError(
                f"{part.__name__} asks for {parameter.name}, but can be given only "
                f"{', '.join(offered)}; give it a default"
            )
