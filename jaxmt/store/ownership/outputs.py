"""Checking a path that the user has named as an output, so that it overwrites no input and no
file of one of jaxmt's folders."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxmt.config.merging import Flat, flatten
from jaxmt.config.settings import DATA_PATHS, KEPT_FILES, plugin_files, with_paths
from jaxmt.data.user_files import LANGUAGE
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.ownership import names
from jaxmt.text import compression
from jaxmt.text.lines import Text, checksum


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output that is part of any run, export, sweep or mirror, or is one of the inputs.
    An input that is a run stands for its data files too."""
    if path.is_file():
        for given in inputs:
            if _is_among(path, [given]):
                raise InputError(
                    f"the output would overwrite {path}, which is an input; choose another path"
                )
            if given.is_dir() and (
                _is_among(path, _files_of_run(given)) or _is_copy_of_data(path, given)
            ):
                check_is_free(path)
                raise InputError(
                    f"the output would overwrite {path}, which is a file of {given}; "
                    "choose another path"
                )
    check_is_free(path)


def check_is_free(path: Path) -> None:
    """Refuse a path that a run, sweep, export or mirror reserves, even if nothing is there yet."""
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
    """Return True if `path` is the same file as one of the `others`, perhaps through a link."""
    return any(other.is_file() and path.samefile(other) for other in others)


def input_files(settings: Flat) -> Iterator[Path]:
    """Yield the data files, dictionaries, plugins and so on that the settings name, without
    reading any of them."""
    yield from map(Path, plugin_files(settings.get("plugin", "")))
    for path in _named_paths(settings):
        yield from map(Path, glob.glob(path))
        beginning, _, rest = path.partition(LANGUAGE)
        pattern = _path_pattern(path, settings)
        candidates = glob.glob(glob.escape(beginning) + "*" + "/*" * rest.count("/"))
        yield from (Path(x) for x in candidates if re.fullmatch(pattern, x))


def _files_of_run(run: Path) -> Iterator[Path]:
    """Yield the run's own small files, which may be links, and those that it was made from."""
    yield from (run / name for name in names.RUN)
    yield from run.glob("tokenizers/*")
    with contextlib.suppress(InputError):  # The command itself says what is wrong with the run.
        yield from input_files(flatten(files.read_json(run / "config.json")))


def _is_copy_of_data(path: Path, run: Path) -> bool:
    """Return True if the file is one of the run's data files, although its settings do not say so.

    That is so for a named corpus, and for files that have moved since. The name or the place must
    fit as well as the content, since a perfect translation equals its reference.
    """
    with contextlib.suppress(InputError):
        settings = flatten(files.read_json(run / "config.json"))
        patterns = (_path_pattern(Path(x).name, settings) for x in _named_paths(settings))
        supplied = files.path_from_environment("JAXMT_DATA_DIR")
        is_supplied = supplied and path.resolve().is_relative_to(supplied.resolve())
        if is_supplied or any(re.fullmatch(x, path.name) for x in patterns):
            splits = files.read_json(run / "manifest.json", "data")["data"].values()
            return checksum(Text.file(path)) in {x for split in splits for x in split["sha256"]}
    return False


def _named_paths(settings: Flat) -> list[str]:
    """Return each path in the settings that name data or other input files, as it is written."""
    found: list[str] = []

    def note(path: str) -> str:
        found.append(path)
        return path

    for key in *DATA_PATHS, *KEPT_FILES:
        with_paths(key, settings.get(key, ""), note)
    return found


def _path_pattern(path: str, settings: Flat) -> str:
    """Return a regular expression for the files that a data path can stand for. The path may be a
    prefix, so this covers each language's file, further references, word alignments and compressed
    forms."""
    codes = (re.escape(settings.get(f"data.{side}_lang", "")) for side in ("source", "target"))
    language = f"({'|'.join(codes)})"
    stem = re.escape(path).replace(re.escape(LANGUAGE), language)
    packed = "|".join(map(re.escape, compression.SUFFIXES))
    return rf"{stem}((-src|-ref)?\.{language}(\.sgm|\.xml)?|\.links)?(\.[0-9]+)?({packed})?"
