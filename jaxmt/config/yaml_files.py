"""Reading a config that is written in YAML.

The file is only parsed into nodes, so no Python object is ever built from it. YAML's own guesses at
types are not used either, since they make False of the language `no`, 121 of the weights `2:1` and
text of the number `1e-3`. Each value is instead read as the type that its setting has.
"""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from jaxmt.config import plugins
from jaxmt.config.fields import Setting
from jaxmt.config.merging import Flat, convert, declare_option, is_option
from jaxmt.config.settings import OPTIONS, SETTINGS
from jaxmt.runtime.errors import InputError

SUFFIXES = ".yaml", ".yml"

_SECTIONS = {OPTIONS} | {key[: dot.start()] for key in SETTINGS for dot in re.finditer(r"\.", key)}
_UNTAGGED = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
_EMPTY = "", "~", "null", "Null", "NULL"
_SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_WHOLE_NUMBER = r"[-+]?[0-9]+(_[0-9]+)*"
_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"


class YamlRow(NamedTuple):
    """One entry of the file's `rows`."""

    name: str
    overrides: dict[str, Any]
    published: dict[str, Any]
    reuses: tuple[str, ...]
    bilingual: bool


@dataclasses.dataclass(frozen=True)
class YamlConfig:
    """The content of a YAML config, with every value checked and in its setting's type."""

    settings: dict[str, Any]  # by dotted key
    rows: list[YamlRow]
    published_label: str
    published_settings: dict[str, Any]


class _Entry(NamedTuple):
    """A key of a mapping and its value. The key's node says which line they are on."""

    key: yaml.Node
    value: yaml.Node


class _Mistake(Exception):
    """Something is wrong at a known line of the file."""

    def __init__(self, node: yaml.Node, reason: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {reason}")


def read_yaml(path: Path, options: Flat) -> YamlConfig:
    """Return the settings and rows in a YAML file, or refuse it with the line of its first mistake.
    `options` has those that plugin files have declared, whose values give their types."""
    try:
        content = path.read_bytes()
        if (root := yaml.compose(content, yaml.BaseLoader)) is None:
            raise InputError(f"{path} has no settings; to keep every default, write {{}} in it")
        return _config(root, options)
    except _Mistake as error:
        raise InputError(f"{path}, {error}") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{path}, {_describe_syntax_error(error)}") from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise InputError(f"{path}, line {line}: {error.reason}; save it as UTF-8 text") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply, or merges a mapping into itself") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _describe_syntax_error(error: yaml.MarkedYAMLError) -> str:
    """Return the line and the reason of a parser's error. An unclosed bracket or quote is noticed
    only later, so the line on which it was opened is given too."""
    start, found = error.context_mark, error.problem_mark
    assert found
    began = f" from line {start.line + 1}" if start and start.line != found.line else ""
    context = f" ({error.context}{began})" if error.context else ""
    return f"line {found.line + 1}: this is not valid YAML: {error.problem}{context}"


def _config(root: yaml.Node, given_options: Flat) -> YamlConfig:
    """Return the config that the document's `root` node holds."""
    entries = _entries(root, "a config")
    rows, label = entries.pop("rows", None), entries.pop("published", None)
    recipe = entries.pop("published_settings", None)
    entries = _flattened(entries)

    options: dict[str, Any] = {}
    if plugin := entries.get("plugin"):
        options = plugins.declared_options(_value("plugin", plugin, {}))
    options |= given_options
    for key, entry in entries.items():
        if is_option(key) and key not in options:
            with _at(entry.key):
                options[key] = declare_option(key, _guessed(key, entry.value))
    row_entries = _entries(rows.value, "rows") if rows else {}
    return YamlConfig(
        settings=options | _settings(entries, options),
        rows=[_row(name, entry.value, options) for name, entry in row_entries.items()],
        published_label=_text(label.value, "published") if label else "",
        published_settings=_settings_in(recipe.value, options) if recipe else {},
    )


def _row(name: str, node: yaml.Node, options: Flat) -> YamlRow:
    """Return a row: the settings that it changes, and any `reuses`, `published` and `bilingual`."""
    entries = _entries(node, f"the row {name}")
    reuses, published = entries.pop("reuses", None), entries.pop("published", None)
    figures: dict[str, Any] = {}
    for key, (_, value) in _entries(published.value, "published").items() if published else ():
        if key == "settings":
            figures[key] = _settings_in(value, options)
        elif key == "note":
            figures[key] = _text(value, key)
        elif (number := _number(_text(value, key))) is not None:
            figures[key] = number
        else:
            raise _Mistake(value, f"the published {key} must be a number, not {value.value!r}")
    members = tuple(filter(None, _texts(reuses.value, "reuses"))) if reuses else ()
    switch = entries.pop("bilingual", None)
    word = _text(switch.value, "bilingual").lower() if switch else "false"
    if (bilingual := (_SWITCH_WORDS | {"true": True, "false": False}).get(word)) is None:
        raise _Mistake(node, f"bilingual must be true or false, not {word!r}")
    return YamlRow(name, _settings(_flattened(entries), options), figures, members, bilingual)


# From nodes to settings.


def _settings_in(node: yaml.Node, options: Flat) -> dict[str, Any]:
    """Return the settings in a mapping by their dotted keys."""
    return _settings(_flattened(_entries(node, "a set of settings")), options)


def _settings(entries: Mapping[str, _Entry], options: Flat) -> dict[str, Any]:
    """Return the value of each entry, whose key is a setting's or one of the declared `options`."""
    return {key: _value(key, entry, options) for key, entry in entries.items()}


def _flattened(entries: Mapping[str, _Entry], prefix: str = "") -> dict[str, _Entry]:
    """Return the entries of these sections and settings by their dotted keys. Refuse a setting that
    is given twice, as it may be once nested and once dotted."""
    flat: dict[str, _Entry] = {}
    for name, entry in entries.items():
        found = {(key := prefix + name): entry}
        if key in _SECTIONS:
            found = _flattened(_entries(entry.value, key), f"{key}.")
        for key, inner in found.items():
            _add_once(flat, key, inner)
    return flat


def _value(key: str, entry: _Entry, options: Flat) -> Any:
    """Return a setting's checked value, which is read much as it is on the command line."""
    setting, node = SETTINGS.get(key) or Setting(options.get(key)), entry.value
    value: object
    if setting.default is None:  # There is no such setting, which `convert` will say.
        value = None
    elif isinstance(node, yaml.SequenceNode) and setting.is_list:
        value = ":".join(_texts(node, key))
    elif isinstance(node, yaml.SequenceNode) and (key == "plugin" or key == "sweep.seeds"):
        value = _texts(node, key)
    elif isinstance(setting.default, bool) or key == "data.quoted":
        value = _SWITCH_WORDS.get((text := _text(node, key)).lower(), text)
    else:
        value = _text(node, key)
    with _at(entry.key):
        return convert(key, value, options)


def _guessed(key: str, node: yaml.Node) -> str | float:
    """Return the value that declares an option, and so has no type to go by. It is a number, true
    or false if it is written as one without quotes, and otherwise text."""
    text = _text(node, key)
    if not _is_plain(node):
        return text
    if text.lower() in _SWITCH_WORDS:
        raise _Mistake(node, f'{key} is {text}, which is ambiguous; write true, false or "{text}"')
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return text if (number := _number(text)) is None else number


def _number(text: str) -> float | None:
    """Return the whole or decimal number that the text spells, or None if it spells none."""
    if re.fullmatch(_WHOLE_NUMBER, text):
        return int(text)
    return float(text) if re.fullmatch(_NUMBER, text) else None


# Reading single nodes. Their `subject` names them in an error.


def _entries(node: yaml.Node, subject: str) -> dict[str, _Entry]:
    """Return a mapping's entries by their keys, with those that `<<` merges in. Refuse a repeated
    key, of which YAML would silently keep the last."""
    _check_untagged(node)
    if _is_empty(node):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise _Mistake(node, f"{subject} must consist of lines such as `name: value`")
    entries: dict[str, _Entry] = {}
    for key, value in node.value:
        _add_once(entries, _text(key, "a key"), _Entry(key, value))
    merged = entries.pop("<<", None)
    for other in _items(merged.value) if merged else ():
        entries = _entries(other, "what << merges") | entries
    return entries


def _add_once(entries: dict[str, _Entry], key: str, entry: _Entry) -> None:
    """Add an entry, and refuse it if its key is taken."""
    if key in entries:
        first_line = entries[key].key.start_mark.line + 1
        raise _Mistake(entry.key, f"{key} is given twice; it is also on line {first_line}")
    entries[key] = entry


def _items(node: yaml.Node) -> list[yaml.Node]:
    """Return a list's items, or a list of the node itself if it is a single one."""
    _check_untagged(node)
    return node.value if isinstance(node, yaml.SequenceNode) else [node]


def _texts(node: yaml.Node, subject: str) -> list[str]:
    """Return the text of each item of a list, or of a single value."""
    return [_text(item, f"each item of {subject}") for item in _items(node)]


def _text(node: yaml.Node, subject: str) -> str:
    """Return a single value as it is written, or "" if it is empty or null."""
    _check_untagged(node)
    if not isinstance(node, yaml.ScalarNode):
        kind = "list" if isinstance(node, yaml.SequenceNode) else "mapping"
        raise _Mistake(node, f"{subject} takes one value, not a {kind}")
    return "" if _is_empty(node) else node.value


def _is_plain(node: yaml.Node) -> bool:
    """Return True for a single value without quotes."""
    return isinstance(node, yaml.ScalarNode) and not node.style


def _is_empty(node: yaml.Node) -> bool:
    return _is_plain(node) and node.value in _EMPTY


def _check_untagged(node: yaml.Node) -> None:
    """Refuse a tag such as !!python/object or !include, which would otherwise be ignored."""
    if node.tag not in _UNTAGGED:
        raise _Mistake(node, f"a config takes no YAML tags, and this value has {node.tag}")


@contextlib.contextmanager
def _at(node: yaml.Node) -> Iterator[None]:
    """Add the node's line to a refusal in the block."""
    try:
        yield
    except InputError as error:
        raise _Mistake(node, str(error)) from None
