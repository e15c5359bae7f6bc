"""Finding a user's tables, and writing their pairs once into the cache folder as two plain
texts."""

import dataclasses
import functools
import glob
import re
from collections.abc import Sequence
from pathlib import Path

from jaxmt.data.cache import cached_folder
from jaxmt.data.splits import Location
from jaxmt.data.tables.readers import DelimitedReader, Form, RecordReader, TableReader
from jaxmt.runtime import files
from jaxmt.runtime.digests import cache_key
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice
from jaxmt.text import compression, file_formats
from jaxmt.text.file_formats import TABLE_FORMATS
from jaxmt.text.lines import Text, write_parallel

# Part of an entry's name: change it whenever the same table would give other texts.
CACHE_VERSION = "table-4"
SIDES = "sources", "targets"


@dataclasses.dataclass(frozen=True)
class _Reading:
    """The findings from reading the tables, which are stored beside the cached texts."""

    warnings: list[Notice]
    how: str  # each file's format and columns


def matching_files(path: str) -> list[Path]:
    """Return the file that the path names or, if there is none, the files that its `*` matches.
    They are in the order of their names, with part2 before part10."""
    if found := compression.find(path):
        return [] if found.is_dir() else [found]
    matches = glob.glob("*".join(map(glob.escape, path.split("*"))))

    def order(name: str) -> str:
        """Return a sort key in which numbers compare by value."""
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)

    return [Path(name) for name in sorted(sorted(matches), key=order) if Path(name).is_file()]


def from_table(path: Path, form: Form) -> Location:
    """Extract the pairs of a table, or of all the tables that match a path with `*`, and return
    them as a split. They are written once into the cache folder. `form` has the settings for
    reading a table."""
    tables = list(map(_open_table, matching_files(str(path)) or [path]))
    readers = [_reader_for(table, form) for table in tables]
    contents = [(table.digest(), table.short_name()) for table in tables]
    key = cache_key(CACHE_VERSION, contents, path.name, form)
    folder = cached_folder(key, functools.partial(_write_pairs, readers, path))
    texts = [Text(f"{path} (its {side}, one a line)", folder / side) for side in SIDES]
    reading = files.read_record(folder / "facts.json", _Reading)
    return Location(path.name, False, texts, notices=reading.warnings, how=reading.how)


def _open_table(path: Path) -> Text:
    """Return a table's file as a `Text`, refusing a pipe. For a zip, messages will name the file
    inside it too."""
    (text := Text.file(path)).check_is_stored()
    return Text.file(path, text.inner_name()) if compression.is_zip(path) else text


def _reader_for(text: Text, form: Form) -> TableReader:
    """Return the reader for the format that data.format or else the file's extension names."""
    if form.format not in TABLE_FORMATS:
        file_formats.check_extension(name := text.inner_name(), text.origin)
        form = dataclasses.replace(form, format=file_formats.table_format(name) or "tsv")
    reader = DelimitedReader if form.format in ("tsv", "csv") else RecordReader
    return reader(text, text.short_name(), form)


def _write_pairs(readers: Sequence[TableReader], path: Path, folder: Path) -> None:
    """Write all the tables' pairs into `folder` as the files "sources" and "targets", with
    facts.json on how they were read. `path` names the tables in the error if they have no pairs."""
    pairs = (pair for reader in readers for pair in reader.pairs())
    write_parallel([folder / side for side in SIDES], pairs)
    if not any(reader.count for reader in readers):
        raise InputError(f"{path} has no examples")
    names_by_reading: dict[str, list[str]] = {}
    for reader in readers:
        names_by_reading.setdefault(reader.describe(), []).append(reader.name)
    how = "; ".join(
        f"{_summarize_names(names)}, {reading}" for reading, names in names_by_reading.items()
    )
    warnings = [notice for reader in readers for notice in reader.notices()]
    files.write_json(folder / "facts.json", _Reading(warnings, how))


def _summarize_names(names: list[str]) -> str:
    """Name one or two files, or else give their number and the first and last name."""
    if len(names) > 2:
        return f"{len(names):,} files from {names[0]} to {names[-1]}"
    return " and ".join(names)
