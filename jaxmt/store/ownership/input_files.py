"""The files that a run's settings name, found without reading any of them."""

import contextlib
import glob
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxmt.config.merging import flatten
from jaxmt.config.settings import DATA_PATHS, KEPT_FILES, plugin_files, with_paths
from jaxmt.data.corpora.catalog import LANGUAGE
from jaxmt.runtime import files, paths
from jaxmt.runtime.errors import InputError
from jaxmt.store.ownership import names
from jaxmt.text import compression
from jaxmt.text.lines import Text, checksum


def named_by_settings(settings: Mapping[str, Any]) -> Iterator[Path]:
    """Yield the data files, dictionaries, plugins and so on. `settings` has dotted keys."""
    yield from map(Path, plugin_files(settings.get("plugin", "")))
    for path in _named_paths(settings):
        yield from map(Path, glob.glob(path))
        beginning, _, rest = path.partition(LANGUAGE)
        pattern = _pattern(path, settings)
        candidates = glob.glob(glob.escape(beginning) + "*" + "/*" * rest.count("/"))
        yield from (Path(x) for x in candidates if re.fullmatch(pattern, x))


def of_run(run: Path) -> Iterator[Path]:
    """Yield the run's own small files, which may be links, and those that it was made from."""
    yield from (run / name for name in names.RUN)
    yield from run.glob("tokenizers/*")
    with contextlib.suppress(InputError):  # The command itself says what is wrong with the run.
        yield from named_by_settings(flatten(files.read_json(run / "config.json")))


def is_copy_of_data(path: Path, run: Path) -> bool:
    """Return True if the file is data of the run's that its settings do not locate: a named
    corpus's, or files that have moved since. Content alone would not do, since a perfect
    translation equals its reference."""
    with contextlib.suppress(InputError):
        settings = flatten(files.read_json(run / "config.json"))
        patterns = (_pattern(Path(x).name, settings) for x in _named_paths(settings))
        supplied = paths.from_environment("JAXMT_DATA_DIR")
        is_supplied = supplied and path.resolve().is_relative_to(supplied.resolve())
        if is_supplied or any(re.fullmatch(x, path.name) for x in patterns):
            splits = files.read_json(run / "manifest.json", "data")["data"].values()
            return checksum(Text.file(path)) in {x for split in splits for x in split["sha256"]}
    return False


def _named_paths(settings: Mapping[str, Any]) -> list[str]:
    found: list[str] = []

    def note(path: str) -> str:
        found.append(path)
        return path

    for key in *DATA_PATHS, *KEPT_FILES:
        with_paths(key, settings.get(key, ""), note)
    return found


def _pattern(path: str, settings: Mapping[str, Any]) -> str:
    """Return a pattern for a path that may be a prefix: it covers each language's file, further
    references, word alignments and compressed forms."""
    codes = (re.escape(settings.get(f"data.{side}_lang", "")) for side in ("source", "target"))
    language = f"({'|'.join(codes)})"
    stem = re.escape(path).replace(re.escape(LANGUAGE), language)
    packed = "|".join(map(re.escape, compression.SUFFIXES))
    return rf"{stem}((-src|-ref)?\.{language}(\.sgm|\.xml)?|\.links)?(\.[0-9]+)?({packed})?"
