"""Training a stored sweep again: its rows, and the copies of the files that define their parts.

The rows come from sweep.json rather than from a config file. They are therefore the table as it now
stands, after any number of commands and edits, and with the values that were chosen for it.

This is the only module that leads to a copy being run, and it does so only if the user has named
the folder sweep.copies.
"""

import contextlib
import dataclasses
import fnmatch
import logging
import os
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxmt.config import plugins
from jaxmt.config.config_files import ConfigSource
from jaxmt.config.merging import Flat, convert, is_option
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import AUTO
from jaxmt.config.settings import AUTOMATIC, plugin_files
from jaxmt.runtime.digests import digest_file
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user
from jaxmt.store.copies import Copies
from jaxmt.store.ownership import names
from jaxmt.store.provenance import name_conflicts
from jaxmt.store.sweep_folder import Layout, Plan, Row, SweepFolder
from jaxmt.sweeps.trials import Corpora, resolved
from jaxmt.tasks.splits import needs_download

log = logging.getLogger(__name__)


class Original(NamedTuple):
    """A stored sweep that a command is to train again."""

    folder: SweepFolder
    runs_copies: bool  # whether the user named its copies, and not only its plan


def find_original(source: ConfigSource) -> Original | None:
    """Return the sweep whose sweep.copies or sweep.json is given in place of a config, or None."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = expand_user(source)
    if path.name == names.COPIES:
        folder = SweepFolder(path.parent)
        folder.plan()  # This refuses a folder that is no sweep.
        if not path.is_dir():
            raise InputError(
                f"{folder.path} has no copies of its files; give its sweep.json as --config, and "
                "the files that define any parts of your own with --plugin"
            )
        return Original(folder, runs_copies=True)
    if path.name == "sweep.json" and names.is_sweep(path.parent):
        return Original(SweepFolder(path.parent), runs_copies=False)
    return None


def report_choices(source: ConfigSource) -> dict[str, str | Layout]:
    """Return the report's options that a new sweep inherits, if `source` names a stored one. Added
    metrics are not among them, since they may name code or a model."""
    if not (original := find_original(source)):
        return {}
    stored = original.folder.stored_choices()
    choices = {"baseline": stored.baseline, "select": stored.select, "layout": stored.layout}
    return {name: value for name, value in choices.items() if value}


def untrained_rows(plan: Plan, only: str) -> list[Row]:
    """Return the plan's rows that match the glob `only`, and those whose runs they reuse, as they
    were before any search."""
    chosen = [x for x in plan.rows if any(fnmatch.fnmatchcase(name, only) for name in x.aliases)]
    if not chosen:
        known = ", ".join(dict.fromkeys(row.group for row in plan.rows))
        raise InputError(f"no row matches {only!r}; there are {known}")
    wanted = {name for row in chosen for name in (row.name, *row.reuses)}
    # A tuned row that reuses runs was found to train as another does, which happens again.
    return [
        dataclasses.replace(row, search=[], tuned={}, reuses=[] if row.tuned else row.reuses)
        for row in plan.rows
        if row.name in wanted
    ]


def with_changes(row: Row, changes: Flat, plugin: str) -> Row:
    """Return the row with a command's checked overrides, such as the new place of its data."""
    for key in AUTOMATIC:
        if changes.get(key) == AUTO:
            raise InputError(f"{key} was chosen when the sweep began; give a value, or omit it")
    if (
        row.part_of
        and changes.get("data.pairs", row.config["data.pairs"]) != row.config["data.pairs"]
    ):
        raise InputError(
            f"the row {row.part_of} has a model for each language pair, so to change data.pairs, "
            "give the config file or its copy as --config"
        )
    stated = {*row.overrides, *row.grid}  # `make_plan` refuses an override that contradicts these.
    changed = {key: x for key, x in changes.items() if key in row.config and key not in stated}
    row = dataclasses.replace(
        row,
        config=row.config | changed,
        seeds=list(dict.fromkeys(changes.get("sweep.seeds", row.seeds))),
        automatic=[key for key in row.automatic if key not in changed],
    )
    try:
        resolved(row.config, plugin)
    except InputError as error:
        raise InputError(f"the row {row.name}: {error}") from None
    return row


def warn_of_changed_inputs(original: Original, rows: Sequence[Row], plugin: str) -> None:
    """Warn if the rows would now read other data or files than the original sweep's runs did."""
    corpora, changed = Corpora(), dict[str, list[str]]()
    for row in rows:
        run = next((run for run in original.folder.runs(row) if run.has_begun()), None)
        if run and not (row.reuses or needs_download(row.config)):
            with contextlib.suppress(InputError):  # If it matters, scheduling will say so.
                if conflicts := corpora.changed_inputs(resolved(row.config, plugin), run):
                    changed.setdefault(name_conflicts(conflicts), []).append(row.name)
    for inputs, affected in changed.items():
        log.warning(
            "This is not the original experiment: %s changed for %s", inputs, ", ".join(affected)
        )


class _Part(NamedTuple):
    """One of the user's parts, as a row uses it."""

    row: Row
    key: str  # of the setting that selects it

    def version_in(self, files: str) -> Hashable | None:
        """Return what identifies the part's code and declared files as these plugin `files` have
        them, or None if they do not define it."""
        options = {key: "" for key in self.row.config if is_option(key)}  # These name only data.
        settings = self.row.config | options | {"plugin": files}
        name = settings[self.key].removeprefix(PLUGIN)
        if not any(callable(plugins.read(x).names.get(name)) for x in plugin_files(files)):
            return None
        declared = plugins.declared_files(settings, [self.key]).values()
        return *plugins.hashes(settings, [self.key]).values(), *sorted(map(digest_file, declared))


def copied_plugins(original: Original, rows: Sequence[Row]) -> list[str]:
    """Return the copies in which to look up the rows' parts, as values of the setting `plugin`. The
    list is empty unless the user has named the copies and a row has a part of its own."""
    plugins.read.cache_clear()
    if not original.runs_copies:
        return []
    copies = Copies(original.folder)
    commands = copies.latest_commands()
    parts: dict[str, tuple[_Part, str]] = {}  # each with its row's plugin files, by "plugin:NAME"
    changed: set[Path] = set()
    for row in rows:
        if (keys := plugins.in_use(row.config)) and (command := commands.get(row.name)):
            files = convert("plugin", [copies.path / name for name in command.plugins])
            parts |= {row.config[key]: (_Part(row, key), files) for key in keys}
            changed.update(copies.changed_files(command))
    for path in sorted(changed):
        log.warning("%s has been edited or deleted since the sweep copied it", path)
    return _in_working_order(list(parts.values()))


def _in_working_order(parts: Sequence[tuple[_Part, str]]) -> list[str]:
    """Order the plugin files that these parts came from, so that each part is found as it was.

    Rows of different commands may come from different versions of a file, and the last file that
    defines a name is the one that counts. So the list is built from its end, each time with files
    that hide none of the remaining parts behind another version.
    """
    candidates = list(dict.fromkeys(files for _, files in parts))
    if len(candidates) < 2:
        return candidates
    remaining = [(part, part.version_in(files)) for part, files in parts]
    order: list[str] = []
    while remaining:
        for files in candidates:
            found = [(part.version_in(files), version) for part, version in remaining]
            if any(x for x, _ in found) and all(x in (None, version) for x, version in found):
                break
        else:
            rows = " and ".join(dict.fromkeys(part.row.name for part, _ in remaining))
            raise InputError(
                f"the rows {rows} need conflicting versions of their plugin files; train them one "
                "after the other in the same folder, with --only"
            )
        order.insert(0, files)
        remaining = [pair for pair, (x, _) in zip(remaining, found, strict=True) if x is None]
    return order
