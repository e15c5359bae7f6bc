"""Checking a path that the user has named as an output."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxmt.runtime.errors import InputError
from jaxmt.store.ownership import input_files, names


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output that is part of any run, export, sweep or mirror, or is one of the inputs.
    An input that is a run stands for its data files too."""
    if path.is_file():
        for given in inputs:
            if _is_among(path, [given]):
                raise InputError(f"the output would overwrite {path}, which is an input")
            if given.is_dir() and (
                _is_among(path, input_files.of_run(given))
                or input_files.is_copy_of_data(path, given)
            ):
                check_is_free(path)
                raise InputError(f"the output would overwrite {path}, which is a file of {given}")
    check_is_free(path)


def check_is_free(path: Path) -> None:
    """Refuse a path that one of jaxmt's folders uses, whether or not it has written it yet."""
    for folder, name in places(path):
        if kind := names.owner(folder, name):
            raise InputError(f"{path} is part of the {kind} {folder}; choose another path")


def places(path: Path) -> Iterator[tuple[Path, str]]:
    """Yield each folder above the path, outermost first, with the path relative to that folder.
    This is done for the path as it was typed, and again with its links followed."""
    for whole in dict.fromkeys([Path(os.path.abspath(path)), Path(os.path.realpath(path))]):
        for folder in reversed(whole.parents):
            yield folder, whole.relative_to(folder).as_posix()


def _is_among(path: Path, others: Iterable[Path]) -> bool:
    return any(other.is_file() and path.samefile(other) for other in others)
