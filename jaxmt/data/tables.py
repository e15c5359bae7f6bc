"""Tables of pairs, written once into the cache folder as two texts with a pair on each line."""

import dataclasses
import functools
import glob
import re
from collections.abc import Sequence
from pathlib import Path

from jaxmt.data import archives
from jaxmt.data.cache import filled, key_of
from jaxmt.data.readers.base import Form, TableReader
from jaxmt.data.readers.delimited import DelimitedReader
from jaxmt.data.readers.records import RecordReader
from jaxmt.data.splits import Location
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.text import compression, file_kinds
from jaxmt.text.lines import Text

__all__ = ["FORMATS", "Form", "files_of", "from_table"]

# Part of an entry's name: change it whenever the same table would give other texts.
LAYOUT = "table-4"
FORMATS = file_kinds.TABLE_FORMATS


def files_of(path: str) -> list[Path]:
    """Return the file that the path names or, if there is none, the files that its `*` matches.
    They are in the order of their names, with part2 before part10."""
    if found := compression.find(path):
        return [] if found.is_dir() else [found]
    matches = glob.glob("*".join(map(glob.escape, path.split("*"))))

    def order(name: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)

    return [Path(x) for x in sorted(sorted(matches), key=order) if Path(x).is_file()]


def from_table(path: Path, form: Form) -> Location:
    """Locate the pairs of one table, or of all that match a path with `*`."""
    texts = list(map(_text_of, files_of(str(path)) or [path]))
    readers = [_reader_for(text, form) for text in texts]
    key = key_of(LAYOUT, [(x.digest(), archives.short_name(x)) for x in texts], path.name, form)
    folder = filled(key, functools.partial(_write, readers, path))
    sides = [Text(f"{path} (its {x}, one a line)", folder / x) for x in ("sources", "targets")]
    facts = files.read_json(folder / "facts.json", "warnings", "how")
    return Location(path.name, False, sides, notices=facts["warnings"], how=facts["how"])


def _text_of(path: Path) -> Text:
    (text := Text.file(path)).check_is_stored()
    return Text.file(path, text.inner_name()) if compression.is_zip(path) else text


def _reader_for(text: Text, form: Form) -> TableReader:
    """Return the reader for the format that data.format or else the file's extension names."""
    if form.format not in FORMATS:
        file_kinds.check_is_read(name := text.inner_name(), text.origin)
        form = dataclasses.replace(form, format=file_kinds.table_format(name) or "tsv")
    reader = DelimitedReader if form.format in ("tsv", "csv") else RecordReader
    return reader(text, archives.short_name(text), form)


def _write(readers: Sequence[TableReader], path: Path, folder: Path) -> None:
    with files.replacing(folder / "sources") as one, files.replacing(folder / "targets") as two:
        for reader in readers:
            for source, target in reader.pairs():
                one.write(source + b"\n")
                two.write(target + b"\n")
    if not any(reader.count for reader in readers):
        raise InputError(f"{path} has no examples")
    names_by_reading: dict[str, list[str]] = {}
    for reader in readers:
        names_by_reading.setdefault(reader.describe(), []).append(reader.name)
    how = "; ".join(f"{_named(names)}, {reading}" for reading, names in names_by_reading.items())
    warnings = [notice for reader in readers for notice in reader.notices()]
    files.write_json(folder / "facts.json", {"warnings": warnings, "how": how})


def _named(names: list[str]) -> str:
    if len(names) > 2:
        return f"{len(names):,} files from {names[0]} to {names[-1]}"
    return " and ".join(names)
