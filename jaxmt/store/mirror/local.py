"""The local side of a mirror: which files it copies, and consistent snapshots of them."""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from jaxmt.runtime import digests, files
from jaxmt.runtime.errors import InputError
from jaxmt.store.checkpoints import CHECKSUMS, Checkpoints
from jaxmt.store.ownership import names

# The digest of each file of a folder, by its path within the folder.
Contents = dict[str, str]
# A file's inode, size and time of change. A log has an empty stamp, so its growth goes unnoticed.
FileStamp = tuple[int, ...]

ROOT = "."  # the name of the run or sweep itself; a trial's name is ROW/seed-N or ROW/search-N
WORK_FOLDER = ".mirror"  # holds a lock, and the files that are being transferred
RUN_MARKER, SWEEP_MARKER, RESULT = "config.json", "sweep.json", "result.json"

# The files that are mirrored, by the first part of their paths. Logs grow; the others are replaced.
ESSENTIAL = *names.RUN_START, SWEEP_MARKER
SCORES = *names.RUN_SCORES, *names.SWEEP_OPTIONS
LOGS = *names.RUN_METRICS, names.LOG
CHECKPOINTS = "checkpoints"
MIRRORED = *ESSENTIAL, *SCORES, names.COPIES, *LOGS, CHECKPOINTS

log = logging.getLogger(__name__)


def first_part(path: str) -> str:
    """Return the path's first component: "eval" for "eval/dev.txt"."""
    return path.partition("/")[0]


def is_mirrored_file(path: str) -> bool:
    """Return True if the path is that of a run's or sweep's file, and stays inside its folder."""
    if first_part(path) == CHECKPOINTS and checkpoint_step(path) is None:
        return False
    if re.match(rf"{re.escape(names.COPIES)}/[0-9]+/", path):
        path = re.sub(r"/\.(?=[^./])", "/", path)  # A copy of a user's file may have a hidden name.
    return first_part(path) in MIRRORED and _stays_inside(path)


def is_trial_name(name: str) -> bool:
    """Return True for a safe relative path of the form ROW/seed-N or ROW/search-N."""
    return bool(re.fullmatch(names.TRIAL, name)) and _stays_inside(name)


def _stays_inside(path: str) -> bool:
    """Return True if the relative path has no hidden part and cannot lead out of its folder."""
    return all(re.fullmatch(r"[^.\\:\0][^\\:\0]*", part) for part in path.split("/"))


def checkpoint_step(path: str) -> int | None:
    """Return the step of the checkpoint that a file belongs to, or None for any other file."""
    found = re.match(rf"{CHECKPOINTS}/([0-9]+)/", path)
    return int(found[1]) if found else None


def last_complete_step(contents: Contents, available: Container[str]) -> int:
    """Return the step of the last checkpoint in `contents` (digests by path) whose files' digests
    are all `available`, or -1."""
    steps = {checkpoint_step(path) for path in contents}
    steps -= {checkpoint_step(path) for path, digest in contents.items() if digest not in available}
    return max((step for step in steps if step is not None), default=-1)


class Snapshot(NamedTuple):
    """The files of a folder at one moment."""

    files: Contents
    best_steps: set[int]  # the step that the latest checkpoint names as the best, if it names one
    damaged_steps: set[int]  # the checkpoints that are left out of `files`


class FolderStamp(NamedTuple):
    """A value that changes with any mirrored file but the logs, which trigger no upload."""

    files: dict[str, FileStamp]
    checkpoint_steps: list[int]


class LocalFolder:
    """A run, or a sweep without its trials. It exists once it has the file `marker`."""

    def __init__(self, path: Path, marker: str) -> None:
        self.path, self.marker = path, marker
        self._checkpoints = Checkpoints(path / CHECKPOINTS)
        self._history_path = path / names.MIRROR_HISTORY
        self._known_digests: dict[str, tuple[FileStamp, str]] = {}
        self._reported_damage: set[int] = set()

    def exists(self) -> bool:
        return (self.path / self.marker).is_file()

    def owns(self, part: str) -> bool:
        """Return True if `part`, one of the top-level names that jaxmt mirrors, belongs to this
        kind of folder. For example, eval/ is jaxmt's in a run, but the user's in a sweep."""
        return (part in names.SWEEP) == (self.marker == SWEEP_MARKER)

    def history(self) -> list[str]:
        """Return a digest of each state that was uploaded from this folder or restored to it. A
        sweep's history also has the names of the trials that a mirror has held."""
        try:
            return self._history_path.read_text("utf-8", "replace").split()
        except (FileNotFoundError, NotADirectoryError):
            return []

    def add_to_history(self, *lines: str) -> None:
        """Append to mirror.history those lines (digests of states, or trial names) that it
        lacks."""
        known = self.history()
        if new := [line for line in lines if line not in known]:
            files.write_text(self._history_path, "".join(f"{line}\n" for line in (*known, *new)))

    def furthest_step(self) -> int:
        """Return the step of the last checkpoint, even if that has been set aside, or -1."""
        return max(self._last_step(""), self._last_step(".damaged"), self.abandoned_step())

    def abandoned_step(self) -> int:
        """Return the highest step of a checkpoint that was set aside because the user changed the
        run's length again, or -1. An example is a run that was being extended from 10 to 20 epochs,
        and was then asked for 15."""
        return self._last_step(".abandoned")

    def _last_step(self, suffix: str) -> int:
        """Return the highest step among the checkpoint folders named STEP + `suffix`, or -1."""
        folders = self._checkpoints.path.glob(f"*{suffix}")
        steps = (folder.name.removesuffix(suffix) for folder in folders)
        return max((int(step) for step in steps if step.isdecimal()), default=-1)

    def stamp(self) -> FolderStamp:
        """Return a cheap value that changes when a checkpoint or any mirrored file but a log
        does."""
        return FolderStamp(self._file_stamps(), self._checkpoints.steps())

    def snapshot(self, stage: Path, uploaded: Container[str]) -> Snapshot | None:
        """Return a consistent listing of the folder's files and digests, or None if it changed
        meanwhile.

        Every file whose digest is not yet `uploaded` is linked or copied into the folder `stage`,
        where training cannot delete it. Results are looked at first, then checkpoints, then
        metrics, so that nothing is listed without what was written before it.
        """
        try:
            stamps, steps = self._file_stamps(), self._checkpoints.steps()
            checkpoints = [self._stage_checkpoint(step, stage, uploaded) for step in steps]
            best_steps = self._checkpoints.best_steps(steps[-1:])
            for path in stamps:
                self._stage_file(path, stage)
        except (FileNotFoundError, InputError):
            return None
        if self.marker not in stamps or self._file_stamps() != stamps:
            return None

        contents = {path: self._digest(path, stage) for path in stamps}
        for expected in checkpoints:
            staged = (path for path, digest in expected.items() if digest not in uploaded)
            if all(self._digest(path, stage) == expected[path] for path in staged):
                contents |= expected
        damaged = set(steps) - set(map(checkpoint_step, contents))
        for step in damaged - self._reported_damage:
            log.warning("%s is damaged and is not uploaded", self._checkpoints.path / str(step))
        self._reported_damage = damaged
        return Snapshot(contents, best_steps, damaged)

    def _file_stamps(self) -> dict[str, FileStamp]:
        """Return a stamp for each mirrored file outside the checkpoints, by its relative path."""
        stamps = {}
        for part in filter(self.owns, (*ESSENTIAL, *SCORES, names.COPIES, *LOGS)):
            walk = os.walk(self.path / part)
            inside = (Path(folder, name) for folder, _, found in walk for name in found)
            for file in self.path / part, *inside:
                path = file.relative_to(self.path).as_posix()
                if is_mirrored_file(path) and file.is_file():
                    with contextlib.suppress(FileNotFoundError):
                        stamps[path] = () if part in LOGS else _file_stamp(file)
        return stamps

    def _stage_checkpoint(self, step: int, stage: Path, uploaded: Container[str]) -> Contents:
        """Link a checkpoint's files into the folder `stage`, except those whose digests are
        `uploaded`. Return all its saved digests by path, or {} if it is damaged. Raise if it was
        just deleted."""
        folder = f"{CHECKPOINTS}/{step}"
        listing = f"{folder}/{CHECKSUMS}"
        try:
            self._stage_file(listing, stage)
            saved = files.read_json(stage / listing)
            expected = {f"{folder}/{path}": digest for path, digest in saved.items()}
            for path, digest in expected.items():
                if not (is_mirrored_file(path) and isinstance(digest, str)):
                    return {}
                if digest not in uploaded:
                    self._stage_file(path, stage)
            return expected | {listing: self._digest(listing, stage)}
        except (FileNotFoundError, InputError):
            if not (self.path / folder).exists():
                raise
            return {}

    def _stage_file(self, path: str, stage: Path) -> None:
        """Freeze a file in `stage` by a hard link or, if it is a growing log, by a copy."""
        source, target = self.path / path, stage / path
        for folder in reversed(Path(path).parents):
            (stage / folder).mkdir(exist_ok=True)
        if first_part(path) not in LOGS:
            with contextlib.suppress(OSError):  # Some file systems have no hard links.
                os.link(source.resolve(), target)
                return
        shutil.copyfile(source, target)

    def _digest(self, path: str, stage: Path) -> str:
        """Return a staged file's digest, reading it only if it has changed since the last time.
        Refuse one of jaxmt's JSON files that is damaged, so that the mirror keeps its good copy."""
        stamp = _file_stamp(stage / path)
        known_stamp, digest = self._known_digests.get(path, ((), ""))
        if first_part(path) not in LOGS and stamp == known_stamp:
            return digest
        is_jaxmts = "/" not in path or names.is_part_of_run(self.path, path)
        if is_jaxmts and path.endswith(".json") and checkpoint_step(path) is None:
            try:
                files.read_json(stage / path)
            except InputError:
                raise InputError(f"{self.path / path} is damaged") from None
        digest = digests.digest_file(stage / path)
        self._known_digests[path] = stamp, digest
        return digest


def _file_stamp(path: Path) -> FileStamp:
    """Return the file's inode, size and modification time, which reveal a change without reading
    it."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
