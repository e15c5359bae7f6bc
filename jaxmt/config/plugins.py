"""Building the part that a slot names: jaxmt's, or for "plugin:NAME" one in the files `plugin`.

No folder stores those files' places, so opening a run never runs code that its reader did not name.
"""

import ast
import contextlib
import functools
import hashlib
import inspect
import logging
import pkgutil
import runpy
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxmt.config.merging import Settings, flatten, is_option
from jaxmt.config.parts import PLUGIN, SLOTS
from jaxmt.config.reachable import reachable
from jaxmt.config.settings import OPTIONS, matching, plugin_files
from jaxmt.config.user_code import running
from jaxmt.system.errors import InputError

log = logging.getLogger(__name__)


class File(NamedTuple):
    names: dict[str, Any]
    code: str = ""  # its own and its neighbours', without comments, layout and settings


# Parts that `check_part` was given, which stand in for a file of that name.
LENT: dict[str, File] = {}


@functools.cache
def read(path: Path) -> File:
    """A file is run once, so an edit does not reach a run in progress. Opening a config or a run
    clears this cache."""
    if not path.is_file():
        raise InputError(f"there is no plugin file {path}")
    with running(path):
        names, codes = runpy.run_path(str(path)), sorted(map(_code, _with_neighbours(path)))
        return File(names, "\n".join(filter(None, codes)))


def _with_neighbours(path: Path) -> list[Path]:
    """The file, and those beside it that its import statements lead to."""
    found = [path.resolve()]
    for file in found:
        for node in ast.walk(ast.parse(file.read_bytes())):
            names = [x.name for x in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            for top in {name.partition(".")[0] for name in names} - {"", "jaxmt"}:
                own = [*found[0].parent.glob(f"{top}.py"), *found[0].parent.glob(f"{top}/**/*.py")]
                found += [x for x in own if x not in found]
    return found


def _code(path: Path) -> str:
    """Empty for a config that only imports its parts, so that either file may be the plugin."""
    body = ast.parse(path.read_bytes()).body
    body = [x for x in body if getattr(x, "name", "") not in ("get_config", "sweep")]
    body = [x for x in body if not isinstance(x, ast.Expr) or not isinstance(x.value, ast.Constant)]
    only_imports = all(isinstance(x, ast.Import | ast.ImportFrom) for x in body)
    return "" if only_imports else "\n".join(map(ast.unparse, body))


def in_use(config: Settings) -> list[str]:
    """The slots that name a plugin's part."""
    return [key for key in SLOTS if config[key].startswith(PLUGIN)]


def _defining(config: Settings, key: str) -> tuple[str, dict[Path, File]]:
    """A part's name, and the files that have it. The last one counts."""
    name, paths = config[key].removeprefix(PLUGIN), plugin_files(config.get("plugin", ""))
    if not paths:
        raise InputError(
            f"this model uses {config[key]}, which a run stores only by name; give the file that "
            "defines it with --plugin=FILE"
        )
    files = {path: LENT.get(path.name) or read(path) for path in paths}
    if not (found := {path: x for path, x in files.items() if callable(x.names.get(name))}):
        raise InputError(
            f"{key} is {config[key]}, but {' or '.join(map(str, paths))} defines no class {name} "
            f"and no function {name}"
        )
    return name, found


def find(config: Settings, key: str) -> Any:
    """The class or function that the slot `key` names."""
    if config[key].startswith(PLUGIN):
        name, files = _defining(config, key)
        return files.popitem()[1].names[name]
    return pkgutil.resolve_name(f"jaxmt.nn.{SLOTS[key].parts[config[key]].home}")


def _parameters(part: Any, key: str) -> list[inspect.Parameter]:
    """Those that are given by name."""
    door, is_class = SLOTS[key].door, isinstance(part, type)
    inputs = door.inputs if door and (door.kind == "cell" or not is_class) else 0
    every = inspect.signature(part.__init__ if is_class else part).parameters.values()
    first = [x for x in every if x.kind < x.VAR_POSITIONAL][: is_class + inputs]
    named = (x for x in every if x not in first)
    return [x for x in named if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]


def bind(config: Settings, key: str, /, **given: Any) -> functools.partial:
    """The slot's part with the arguments that it names: of those `given`, of the settings that it
    reads and, for a plugin, of the config's options."""
    part, (parts, door), options = find(config, key), SLOTS[key], {}
    if door and config[key].startswith(PLUGIN):
        options, reads = dict(config[OPTIONS]), door.reads
        given = {name: x for name, x in given.items() if name in door.offers.split()}
    else:
        reads = parts[config[key]].reads
    given = {x.rpartition(".")[2]: config[x] for x in matching(reads)} | given
    arguments = {}
    for parameter in _parameters(part, key):
        name = parameter.name
        if name in options and name in given:
            raise InputError(f"jaxmt gives {config[key]} its {name}: rename {OPTIONS}.{name}")
        if name in options or name in given:
            arguments[name] = (given | options)[name]
        elif parameter.default is parameter.empty:
            raise InputError(
                f"{config[key].removeprefix(PLUGIN)} asks for {name}, but here it can be given "
                f"only {', '.join([*given, *options]) or 'options'}; give it a default, or "
                f"declare config.{OPTIONS}.{name}"
            )
    return functools.partial(part, **arguments)


def make(config: Settings, key: str, /, **given: Any) -> Any:
    """The slot's part, built. A function that is still waiting for its inputs is not called."""
    bound, door = bind(config, key, **given), SLOTS[key].door
    return bound if door and door.inputs and not isinstance(bound.func, type) else bound()


def check(config: Settings, keys: Iterable[str] | None = None) -> None:
    """Refuses plugins that are missing, are not of their slot's kind, or ask for too much."""
    for key in in_use(config) if keys is None else keys:
        door, (name, files), part = SLOTS[key].door, _defining(config, key), find(config, key)
        assert door
        *others, path = files
        if hidden := [x for x in others if files[x].code not in files[path].code]:
            _warn_once(f"{hidden[0]} and {path} both define {name}; the second is used")
        needs = (x.split("|") for x in door.methods.split())
        if lacking := [" or ".join(own) for own in needs if not any(_has(part, x) for x in own)]:
            base = {"cell": "Cell", "task": "PluginTask"}.get(door.kind)
            advice = f"it has no {lacking[0]}" + (f"; derive it from jaxmt.{base}" if base else "")
            kind = "part for positions" if door.kind == "positions" else door.kind
            raise InputError(f"{name} in {path} is not a {kind}: {advice}")
        if door.kind == "optimizer" and "learning_rate" not in inspect.signature(part).parameters:
            raise InputError(f"{name} in {path} must take learning_rate, which jaxmt schedules")
        bound = bind(config, key, **dict.fromkeys(door.offers.split()))
        try:
            if not isinstance(part, type):
                inspect.signature(bound).bind(*range(door.inputs))
        except (TypeError, ValueError):
            raise InputError(f"{name} in {path} must take {door.inputs} arguments first") from None


def _has(part: Any, method: str) -> bool:
    """`PluginTask`'s own methods only say what to write."""
    is_stub = getattr(getattr(part, method, None), "__qualname__", "").startswith("PluginTask.")
    return isinstance(part, type) and method in dir(part) and not is_stub


_warn_once: Callable[[str], None] = functools.cache(lambda text: log.warning("%s", text))


def reads_option(config: Settings, key: str, slots: Sequence[str]) -> bool:
    """Whether the plugin in one of those slots names this option. Without its code, any may."""
    if not config.get("plugin"):
        return bool(slots)
    named = (x.name for slot in slots for x in _parameters(find(config, slot), slot))
    return key.partition(".")[2] in named


def declared_options(plugin: str) -> dict[str, Any]:
    """Those of the plugin files that are configs too, and give one without a variant."""
    declared: dict[str, Any] = {}
    for path in filter(Path.is_file, plugin_files(plugin)):
        get_config = read(path).names.get("get_config", dict)
        with contextlib.suppress(InputError), running(path):
            declared |= {k: v for k, v in flatten(get_config()).items() if is_option(k)}
    return declared


def hashes(config: Settings, keys: Iterable[str] | None = None) -> dict[str, str]:
    """Return a hash of each plugin part, by its slot's value. It covers only the code that the part
    can reach, so adding another part to the file leaves it as it is."""

    def digest(key: str) -> str:
        name, files = _defining(config, key)
        file = files.popitem()[1]
        own = getattr(file.names[name], "__name__", name)
        return hashlib.sha256(reachable(file.code, {name, own}).encode()).hexdigest()

    return {config[key]: digest(key) for key in (in_use(config) if keys is None else keys)}
