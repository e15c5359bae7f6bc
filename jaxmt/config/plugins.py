"""Building the part that a slot names, whether it is jaxmt's own or a user's "plugin:NAME".

A user's parts are looked up in the files that the setting `plugin` lists. No folder stores those
paths, so opening a run never executes code that the person opening it did not name.
"""

import ast
import contextlib
import functools
import inspect
import itertools
import logging
import pkgutil
import runpy
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxmt.config.merging import Settings, flatten, is_option
from jaxmt.config.neighbours import with_neighbours
from jaxmt.config.parts import FOUND_ELSEWHERE, PLUGIN, SLOTS
from jaxmt.config.reachable import reachable
from jaxmt.config.settings import OPTIONS, matching, plugin_files
from jaxmt.config.user_code import running
from jaxmt.runtime.digests import digest_text
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user

log = logging.getLogger(__name__)


class PluginFile(NamedTuple):
    """A user's Python file, after it has been run."""

    names: dict[str, Any]  # its global variables
    code: str = ""  # its source and that of the files it imports, without comments or settings


# The parts that `check_part` was given directly, under the name of a file that stands for them.
PARTS_UNDER_TEST: dict[str, PluginFile] = {}


@functools.cache
def read(path: Path) -> PluginFile:
    """Run a plugin file, and return its global variables and its source.

    The result is cached, so that a later edit does not reach a run in progress. Opening a config or
    a run clears the cache.
    """
    if not path.is_file():
        raise InputError(f"there is no plugin file {path}")
    with running(path):
        names, codes = runpy.run_path(str(path)), sorted(map(_code, with_neighbours(path)))
        return PluginFile(names, "\n".join(filter(None, codes)))


def _code(path: Path) -> str:
    """Return a plugin file's source without its comments, docstring, `get_config` and `sweep`.

    It is empty for a config that only imports its parts. The plugin's checksum is then the same
    whether the user names that config or the file that it imports.
    """
    body = ast.parse(path.read_bytes()).body
    body = [x for x in body if getattr(x, "name", "") not in ("get_config", "sweep")]
    body = [x for x in body if not isinstance(x, ast.Expr) or not isinstance(x.value, ast.Constant)]
    only_imports = all(isinstance(x, ast.Import | ast.ImportFrom) for x in body)
    return "" if only_imports else "\n".join(map(ast.unparse, body))


def in_use(config: Settings) -> list[str]:
    """Return the keys of the settings whose value is "plugin:NAME"."""
    return [key for key in SLOTS if config[key].startswith(PLUGIN)]


def _defining(config: Settings, key: str) -> tuple[str, dict[Path, PluginFile]]:
    """Return the NAME of the setting `key`, whose value is "plugin:NAME", and the plugin files that
    define it, of which the last takes precedence. This runs the files, and fails if none does."""
    name, paths = config[key].removeprefix(PLUGIN), plugin_files(config.get("plugin", ""))
    if not paths:
        raise InputError(
            f"this model uses {config[key]}, which a run stores only by name; give the file that "
            "defines it with --plugin=FILE, or in Python with the argument `plugin`"
        )
    files = {path: PARTS_UNDER_TEST.get(path.name) or read(path) for path in paths}
    if not (found := {path: x for path, x in files.items() if callable(x.names.get(name))}):
        raise InputError(
            f"{key} is {config[key]}, but {' or '.join(map(str, paths))} defines no class {name} "
            f"and no function {name}"
        )
    return name, found


def find(config: Settings, key: str) -> Any:
    """Return the class or function that the setting `key` selects, be it jaxmt's or a plugin's."""
    if config[key].startswith(PLUGIN):
        name, files = _defining(config, key)
        return files.popitem()[1].names[name]
    return pkgutil.resolve_name(f"jaxmt.nn.{SLOTS[key].parts[config[key]].home}")


def running_part(config: Settings, key: str) -> contextlib.AbstractContextManager[None]:
    """Return the context in which to call a slot's plugin, so that an error cites its line."""
    return running(_defining(config, key)[1].popitem()[0])


def _parameters(part: Any, key: str) -> list[inspect.Parameter]:
    """Return the keyword parameters of a class or function that the setting `key` selects. This
    leaves out `self`, the positional inputs that come first, `*args` and `**kwargs`."""
    contract, is_class = SLOTS[key].contract, isinstance(part, type)
    inputs = contract.inputs if contract and (contract.kind == "cell" or not is_class) else 0
    every = inspect.signature(part.__init__ if is_class else part).parameters.values()
    first = [x for x in every if x.kind < x.VAR_POSITIONAL][: is_class + inputs]
    named = (x for x in every if x not in first)
    return [x for x in named if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]


def bind(config: Settings, key: str, /, **given: Any) -> functools.partial:
    """Return the class or function that the setting `key` selects, with its keyword arguments
    filled in.

    They come from `given`, from the settings that the part reads and, for a plugin, from the
    config's options. The part gets only those that its signature names.
    """
    part, (parts, contract), options = find(config, key), SLOTS[key], {}
    if contract and config[key].startswith(PLUGIN):
        options, reads = dict(config[OPTIONS]), contract.reads
        given = {name: x for name, x in given.items() if name in contract.offers.split()}
    else:
        reads = parts[config[key]].reads
    given = {x.rpartition(".")[2]: config[x] for x in matching(reads)} | given
    arguments = {}
    for parameter in _parameters(part, key):
        name = parameter.name
        if name in options and name in given:
            raise InputError(
                f"jaxmt itself passes {name} to {config[key]}: rename {OPTIONS}.{name}"
            )
        if name in options or name in given:
            arguments[name] = (given | options)[name]
        elif parameter.default is parameter.empty:
            raise InputError(
                f"{config[key].removeprefix(PLUGIN)} asks for {name}, but here it can be given "
                f"only {', '.join([*given, *options]) or 'options'}; give it a default, or "
                f"declare config.{OPTIONS}.{name}{_where_else(name, key)}"
            )
    return functools.partial(part, **arguments)


def _where_else(name: str, key: str) -> str:
    """Return a sentence that names the slots which offer the argument `name`, for a plugin of the
    setting `key` that cannot have it. Return "" if no other slot offers it."""
    if name in FOUND_ELSEWHERE:
        return f". A function in {FOUND_ELSEWHERE[name]}"
    offering = [
        x for x, slot in SLOTS.items() if slot.contract and name in slot.contract.offers.split()
    ]
    if not offering or key in offering:
        return ""
    if key == "train.objective" and "train.loss_term" in offering:
        return f". An objective has {'batch' if 'mask' in name else 'forward(batch, key)'}.{name}"
    return f". A part in {' or '.join(offering[:3])} is given {name}"


def arguments_of(config: Settings, key: str) -> list[str]:
    """Return the names of the keyword arguments that the part in the setting `key` asks for."""
    return [parameter.name for parameter in _parameters(find(config, key), key)]


def make(config: Settings, key: str, /, **given: Any) -> Any:
    """Build the part that the setting `key` selects, with keyword arguments from `given` and the
    config. A function that takes positional inputs, such as a metric, is returned uncalled."""
    bound, contract = bind(config, key, **given), SLOTS[key].contract
    return bound if contract and contract.inputs and not isinstance(bound.func, type) else bound()


def check(config: Settings, keys: Iterable[str] | None = None) -> None:
    """Refuse a plugin that is missing, lacks a required method or takes the wrong arguments. `keys`
    are the settings to check, by default all whose value is "plugin:NAME"."""
    for key in in_use(config) if keys is None else keys:
        contract, (name, files), part = (
            SLOTS[key].contract,
            _defining(config, key),
            find(config, key),
        )
        assert contract
        *others, path = files
        if hidden := [x for x in others if files[x].code not in files[path].code]:
            _warn_once(f"{hidden[0]} and {path} both define {name}; the second is used")
        needs = (x.split("|") for x in contract.methods.split())
        if lacking := [" or ".join(own) for own in needs if not any(_has(part, x) for x in own)]:
            base = {"cell": "Cell", "task": "PluginTask"}.get(contract.kind)
            advice = f"it has no {lacking[0]}" + (f"; derive it from jaxmt.{base}" if base else "")
            kind = "part for positions" if contract.kind == "positions" else contract.kind
            raise InputError(f"{name} in {path} is not a {kind}: {advice}")
        if (
            contract.kind == "optimizer"
            and "learning_rate" not in inspect.signature(part).parameters
        ):
            raise InputError(f"{name} in {path} must take learning_rate, which jaxmt schedules")
        required = [x.name for x in _parameters(part, key) if x.default is x.empty]
        if contract.kind == "objective" and "teacher" in required and not config["train.teacher"]:
            raise InputError(f"{name} in {path} asks for a teacher: name a run as train.teacher")
        bound = bind(config, key, **dict.fromkeys(contract.offers.split()))
        try:
            if not isinstance(part, type):
                inspect.signature(bound).bind(*range(contract.inputs))
        except (TypeError, ValueError):
            raise InputError(
                f"{name} in {path} must take {contract.inputs} arguments first"
            ) from None


def _has(part: Any, method: str) -> bool:
    """Return True if the part is a class with this method. `PluginTask`'s stubs do not count."""
    is_stub = getattr(getattr(part, method, None), "__qualname__", "").startswith("PluginTask.")
    return isinstance(part, type) and method in dir(part) and not is_stub


_warn_once: Callable[[str], None] = functools.cache(lambda text: log.warning("%s", text))


def reads_option(config: Settings, key: str, slots: Sequence[str]) -> bool:
    """Return True if the option `key` is a parameter of a plugin that one of the settings `slots`
    selects. If no plugin file is given, every plugin is assumed to take it."""
    if not config.get("plugin"):
        return bool(slots)
    return any(key.partition(".")[2] in arguments_of(config, slot) for slot in slots)


def declared_options(plugin: str) -> dict[str, Any]:
    """Return the options that plugin files declare in a `get_config()` that needs no variant."""
    declared: dict[str, Any] = {}
    for path in filter(Path.is_file, plugin_files(plugin)):
        get_config = read(path).names.get("get_config", dict)
        with contextlib.suppress(InputError), running(path):
            declared |= {k: v for k, v in flatten(get_config()).items() if is_option(k)}
    return declared


def hashes(config: Settings, keys: Iterable[str] | None = None) -> dict[str, str]:
    """Return a checksum of each plugin part's code, by its "plugin:NAME".

    It covers only the code that the part can reach, so adding another part to the file leaves it as
    it is. `keys` are the settings to look at, by default all that select a plugin.
    """

    def digest(key: str) -> str:
        name, files = _defining(config, key)
        file = files.popitem()[1]
        own = getattr(file.names[name], "__name__", name)
        return digest_text(reachable(file.code, {name, own}))

    return {config[key]: digest(key) for key in (in_use(config) if keys is None else keys)}


def declared_files(config: Settings, keys: Iterable[str] | None = None) -> dict[str, Path]:
    """Return the data files that the plugins in use say they read, each under a distinct name.

    A plugin file declares them in a list `FILES`. An item is a path, which starts from that file's
    folder, or "options.NAME" for the path in an option that the part takes. No name reveals a
    folder of the user's, so a second file of the same name is numbered, as in "words.txt (2)".
    """
    found: dict[str, Path] = {}
    for key in in_use(config) if keys is None else keys:
        for source, item in _items_of_files(config, key):
            if not is_option(item):
                name = Path(item).name if Path(item).is_absolute() else item
                path = source.parent / expand_user(item)
            elif item not in config:
                raise InputError(f"FILES in {source} names {item}, which no config declares")
            elif config[item] and reads_option(config, item, [key]):
                name, path = item, expand_user(str(config[item]))
            else:
                continue
            if not path.is_file():
                raise InputError(f"a plugin lists {name} in FILES, but there is no file {path}")
            names = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
            found[next(x for x in names if found.get(x, path).samefile(path))] = path
    return found


def _items_of_files(config: Settings, key: str) -> Iterator[tuple[Path, str]]:
    """Yield each item of the `FILES` that applies to a slot's plugin, with the file that lists it.

    If the plugin file imports the part from a file beside it, that file's `FILES` applies too.
    """
    path, file = _defining(config, key)[1].popitem()
    namespaces, part = {path.resolve(): file.names}, find(config, key)
    methods = inspect.getmembers(part, inspect.isfunction) if isinstance(part, type) else []
    neighbours = {neighbour.resolve() for neighbour in with_neighbours(path)}
    for function in part, *(method for _, method in methods):
        names = getattr(inspect.unwrap(function), "__globals__", {})
        if (source := Path(names.get("__file__") or path).resolve()) in neighbours:
            namespaces.setdefault(source, names)
    for source, names in namespaces.items():
        items = names.get("FILES", ())
        if not isinstance(items, list | tuple) or not all(isinstance(x, str | Path) for x in items):
            raise InputError(f"FILES in {source} must be a list of paths, not {items!r}")
        yield from ((source, str(item)) for item in items)
