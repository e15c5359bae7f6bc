"""A sweep's copies of its config and plugin files, and its record of the commands that used them.

sweep.copies/ has a numbered folder for each version of the files that lie together, such as a
config and the modules that it imports. A copy is never changed or deleted. commands.json lists each
`sweep run`, with the copies that it used and the rows that it asked for. This module only reads and
writes bytes: it runs nothing.
"""

import dataclasses
import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from jaxmt.runtime import files
from jaxmt.runtime.digests import digest_bytes, digest_file
from jaxmt.runtime.errors import InputError
from jaxmt.store.ownership import names
from jaxmt.store.sweep_folder import Edit, SweepFolder

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Command:
    """One `sweep run`. The paths of its copies start from sweep.copies/, as in "1/mine.py"."""

    config: str = ""  # the config file's copy, or "" if the command had no such file
    variant: str = ""
    plugins: list[str] = field(default_factory=list)  # the copies in which parts were looked up
    settings: dict[str, Any] = field(default_factory=dict)  # if given in place of a config file
    overrides: dict[str, Any]
    grid: dict[str, list[Any]]
    seeds: list[int]
    only: str
    select: str | None
    rows: list[str]  # those that it asked for, under their names at the time
    edits: int = 0  # how many of the edits in sweep.json had been made by then
    sha256: dict[str, str] = field(default_factory=dict)  # of each of its copies

    def rows_after(self, edits: Sequence[Edit]) -> set[str]:
        """Return the present names of the command's rows, given all edits of the sweep."""
        rows = set(self.rows)
        for edit in edits[self.edits :]:
            staying = rows.difference(edit.removed, edit.renamed, edit.renamed.values())
            rows = staying | {new for old, new in edit.renamed.items() if old in rows}
        return rows


@dataclasses.dataclass(frozen=True)
class _Record:
    """The content of commands.json."""

    commands: list[Command]  # the most recent is last


@dataclasses.dataclass(frozen=True)
class FileSet:
    """Files that need each other, and are therefore copied into one folder."""

    entries: list[Path]  # the config or plugin files, which need the others
    root: Path  # the nearest folder that has them all
    contents: dict[Path, bytes]  # by absolute path


@dataclasses.dataclass(frozen=True)
class Request:
    """A command that has yet to be recorded, with the files as they were when it began."""

    command: Command  # It still lacks all that refers to copies.
    config: Path | None
    plugins: list[Path]
    file_sets: list[FileSet]
    left_out: dict[Path, str]  # the reason why each of these files is not copied


class Copies:
    """The folder sweep.copies/ of one sweep."""

    def __init__(self, sweep: SweepFolder) -> None:
        self._sweep, self.path = sweep, sweep.path / names.COPIES
        self._record_path = self.path / "commands.json"

    def commands(self) -> list[Command]:
        """Return the recorded commands, with the most recent last. Refuse a record that is damaged,
        or that names a file outside the copies."""
        path = self._record_path
        try:
            commands = files.read_record(path, _Record).commands if path.exists() else []
            for name in (name for x in commands for name in (*x.plugins, *x.sha256)):
                if not name.partition("/")[0].isdecimal() or ".." in Path(name).parts:
                    raise InputError(f"{path} is damaged: {name} is not one of the sweep's copies")
        except InputError as error:
            raise InputError(
                f"{error}. Move it away, and the next `jaxmt sweep run` with the config file "
                "begins a new record"
            ) from None
        return commands

    def latest_commands(self) -> dict[str, Command]:
        """Return the last command that asked for each row, by the row's present name. That
        command's files passed the checks against whatever the row had trained before."""
        edits = self._sweep.stored_plan().edits
        return {row: command for command in self.commands() for row in command.rows_after(edits)}

    def changed_files(self, command: Command) -> list[Path]:
        """Return those of a command's copies that have been edited or deleted since."""
        paths = {self.path / name: digest for name, digest in command.sha256.items()}
        return [x for x, digest in paths.items() if not x.is_file() or digest_file(x) != digest]

    def keep(self, request: Request) -> None:
        """Copy the request's files unless the sweep has them already, and record its command. The
        caller must hold the sweep's lock, and have stored the plan."""
        earlier = self.commands()
        copies: dict[Path, str] = {}
        digests = {}
        for file_set in request.file_sets:
            number = self._folder_for(file_set, earlier)
            for path, content in file_set.contents.items():
                name = f"{number}/{path.relative_to(file_set.root).as_posix()}"
                digests[name] = digest_bytes(content)
                # A file in several sets is run from its own, where its neighbours are.
                if path not in copies or path in file_set.entries:
                    copies[path] = name
        command = dataclasses.replace(
            request.command,
            config=copies.get(request.config, "") if request.config else "",
            plugins=[copies[path] for path in request.plugins if path in copies],
            edits=len(self._sweep.stored_plan().edits),
            sha256=digests,
        )
        if earlier[-1:] != [command]:
            commands = [*(other for other in earlier if other != command), command]
            files.write_json(self._record_path, _Record(commands))
            for path, reason in request.left_out.items():
                log.warning("The sweep keeps no copy of %s, so keep it yourself: %s", path, reason)

    def _folder_for(self, file_set: FileSet, commands: Sequence[Command]) -> int:
        """Return the number of a folder that has these files, after making one if none has."""
        contents = {path.relative_to(file_set.root): x for path, x in file_set.contents.items()}
        numbers = sorted(int(x.name) for x in self.path.glob("*") if x.name.isdecimal())
        for number in numbers:
            if _holds(self.path / str(number), contents):
                return number
        # The number of a folder that was deleted by hand must not come to mean other files.
        recorded = (int(name.partition("/")[0]) for x in commands for name in x.sha256)
        number = max([0, *numbers, *recorded]) + 1
        self.path.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".copying-", dir=self.path) as stage:
            for name, content in contents.items():
                files.write_bytes(Path(stage, "files", name), content)
            Path(stage, "files").rename(self.path / str(number))
        files.sync_folder(self.path)
        return number


def _holds(folder: Path, contents: Mapping[Path, bytes]) -> bool:
    """Return True if the folder has each of these files, with this content."""
    return all(
        (folder / name).is_file() and (folder / name).read_bytes() == content
        for name, content in contents.items()
    )
