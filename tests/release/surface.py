"""What a program can see of jaxmt, read through the public API and the command alone."""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import jaxmt

HERE = Path(__file__).parent
# The other classes come from `load`, `inspect` and `report`; no program constructs them.
CONSTRUCTED = ("Cell", "Hypothesis", "Scores", "Trace")


def read_json(path):
    return json.loads(path.read_bytes())


def command(*arguments):
    """Runs `python -m jaxmt` in this process, to a successful end. Returns its standard output."""
    argv = mock.patch.object(sys, "argv", ["jaxmt", *map(str, arguments)])
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with argv, contextlib.redirect_stdout(output):
        try:
            runpy.run_module("jaxmt", run_name="__main__")
        except SystemExit as end:
            assert not end.code, f"jaxmt {arguments} ended with {end.code}"
    return output.buffer.getvalue().decode()


def commands():
    """Each command's arguments, from the parser that `jaxmt --help` prints."""
    from jaxmt.cli.main import build_parser  # The releases' own scripts import this module too.

    return dict(_commands("jaxmt", build_parser()))


def _commands(name, parser):
    own, positionals = {}, 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from _commands(f"{name} {word}", inner)
        elif action.option_strings:
            own |= dict.fromkeys(action.option_strings, _argument(action))
        else:
            positionals += 1
            own[f"positional {positionals}"] = _argument(action)
    yield name, own


def _argument(action):
    return {
        "default": action.default,
        "choices": action.choices and list(action.choices),
        "nargs": action.nargs,
        "required": action.required,
        "repeats": isinstance(action, argparse._AppendAction),
        "number": _kind_of_number(action.type),
    }


def _kind_of_number(convert):
    try:
        value = convert("1")
    except (TypeError, ValueError, argparse.ArgumentTypeError):
        return None
    return type(value).__name__ if isinstance(value, int | float) else None


def names():
    """Each public name and member: a function's parameters, or a word for what else it is."""
    found = {}
    for name in jaxmt.__all__:
        value = getattr(jaxmt, name)
        if not inspect.isclass(value):
            found[name] = _parameters(value) if callable(value) else "attribute"
            continue
        found[name] = "class"
        if name in CONSTRUCTED:
            found[f"{name}.__init__"] = _parameters(value.__init__)
        for owner in reversed(value.__mro__):
            for key, member in vars(owner).items():
                is_public = not key.startswith("_") or key == "__call__"
                if is_public and owner.__module__.startswith("jaxmt"):
                    found[f"{name}.{key}"] = _member(member)
        if dataclasses.is_dataclass(value):
            found |= {f"{name}.{field.name}": "attribute" for field in dataclasses.fields(value)}
    return found


def _member(member):
    if inspect.isfunction(member):
        return _parameters(member)
    return f"attribute = {member!r}" if isinstance(member, int) else "attribute"


def _parameters(function):
    """The name, kind and default of each; a parameter that must be given has no default."""
    return [
        [x.name, x.kind.name.lower(), *([] if x.default is x.empty else [repr(x.default)])]
        for x in inspect.signature(function).parameters.values()
    ]
