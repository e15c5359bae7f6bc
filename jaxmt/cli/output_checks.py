"""The check that every command's outputs pass before the command starts."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from jaxmt.config.settings import plugin_files
from jaxmt.runtime.errors import InputError
from jaxmt.store.ownership.outputs import check_output
from jaxmt.text.compression import STREAM

# Every other option that takes a path is an input.
OUTPUTS = "output", "save_weights", "html", "store"


def check_outputs(arguments: Namespace) -> None:
    """Refuse an output file that is also an input, another output, or part of a run or sweep."""
    named = [x for key in OUTPUTS if (x := getattr(arguments, key, None)) and x != STREAM]
    replaced = [path.resolve() for path in named if path.is_file() or not path.exists()]
    if len(set(replaced)) < len(replaced):
        raise InputError(f"two outputs are both {named[0]}; give each its own path")
    if arguments.command == "sweep report":  # The report checks its folder, which may be a sweep's.
        named = [path for path in named if path is arguments.store]
    for path in named:
        check_output(path, _inputs(arguments))


def _inputs(arguments: Namespace) -> Iterator[Path]:
    yield Path("/dev/stdin")  # The shell may have opened the output as standard input.
    for key, value in vars(arguments).items():
        for path in value if isinstance(value, list) else [value]:
            if isinstance(path, Path) and key not in OUTPUTS:
                yield from map(Path, plugin_files(str(path))) if key == "plugin" else [path]
    if arguments.command == "wordnet":
        for pattern in "data.*", "index.*", "*.exc":
            yield from arguments.folder.glob(pattern)
