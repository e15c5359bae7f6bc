"""Gathering what a `sweep run` was given, so that the sweep can keep a copy of it."""

import collections
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxmt.config import plugins
from jaxmt.config.config_files import ConfigSource, find_config, is_python
from jaxmt.config.merging import Flat, convert, convert_all, flatten, is_option
from jaxmt.config.neighbours import needed_files
from jaxmt.config.schema import Config
from jaxmt.config.settings import plugin_files
from jaxmt.store.copies import Command, FileSet, Request
from jaxmt.store.sweep_folder import Plan, Row
from jaxmt.sweeps.again import find_original
from jaxmt.sweeps.grid import Grid

MAX_COPY_BYTES = 10_000_000  # A larger file counts as data, which a sweep does not copy.


def gather_request(
    source: ConfigSource,
    overrides: Flat,
    only: str,
    grid: Grid,
    select: str | None,
    plan: Plan,
    config: Config,
) -> Request:
    """Return a command's options and the present content of its files. `plan` and `config` are what
    `make_plan` made of those options. Nothing is written."""
    config_file, variant, settings = None, "", {}
    if not isinstance(source, str | os.PathLike):
        settings = flatten(source)
    elif not find_original(source):
        config_file, variant = find_config(os.fspath(source))

    def recorded(given: Flat) -> dict[str, object]:
        """Return the settings as JSON gives them back, without the tracker's and the paths of the
        plugin files."""
        kept = {
            key: x for key, x in given.items() if key.split(".")[0] not in ("plugin", "tracker")
        }
        values = convert_all(kept, config)
        return {key: list(x) if isinstance(x, tuple) else x for key, x in values.items()}

    command = Command(
        variant=variant,
        settings=recorded(settings),
        overrides=recorded(overrides),
        grid={key: [convert(key, x, config) for x in values] for key, values in grid.items()},
        seeds=sorted({seed for row in plan.rows for seed in row.seeds}),
        only=only,
        select=select,
        rows=[row.name for row in plan.rows],
    )
    code = [path.resolve() for path in plugin_files(config.plugin) if path.is_file()]
    needed = {path: needed_files(path) for path in code}
    if config_file:
        runs, config_file = is_python(config_file), config_file.resolve()
        needed = {config_file: needed_files(config_file) if runs else [config_file]} | needed
    file_sets, left_out = _read(needed, _declared_files(plan.rows, config.plugin))
    return Request(command, config_file, code, file_sets, left_out)


def _declared_files(rows: Iterable[Row], plugin: str) -> set[Path]:
    """Return the files that the rows' parts declare in `FILES`, even in a list that is computed. A
    file that an option names is data, and is left out."""
    found = (plugins.declared_files(row.config | {"plugin": plugin}) for row in rows)
    return {path for files in found for name, path in files.items() if not is_option(name)}


def _read(
    needed: dict[Path, list[Path]], declared: set[Path]
) -> tuple[list[FileSet], dict[Path, str]]:
    """Read the files that each config or plugin file needs, into one set for each folder that has
    such files. A set also gets the `declared` files whose paths start from its folder.

    Also return why any file was not read.
    """
    by_folder = collections.defaultdict[Path, list[Path]](list)
    for entry in needed:
        by_folder[entry.parent].append(entry)
    file_sets, left_out = [], dict[Path, str]()
    for folder, entries in by_folder.items():
        paths = {path for entry in entries for path in needed[entry]}
        paths |= {Path(os.path.normpath(x)) for x in declared if x.is_relative_to(folder)}
        root = Path(os.path.commonpath([path.parent for path in paths]))
        file_sets.append(FileSet(entries, root, _contents(sorted(paths), left_out)))
    return file_sets, left_out


def _contents(paths: Sequence[Path], left_out: dict[Path, str]) -> dict[Path, bytes]:
    """Return each file's content. One that is too large or cannot be read goes into `left_out`
    instead, with the reason."""
    contents = {}
    for path in paths:
        try:
            if path.stat().st_size <= MAX_COPY_BYTES:
                contents[path] = path.read_bytes()
            else:
                left_out[path] = f"it has over {MAX_COPY_BYTES // 10**6} MB"
        except OSError as error:
            left_out[path] = f"it cannot be read ({error.strerror})"
    return contents
