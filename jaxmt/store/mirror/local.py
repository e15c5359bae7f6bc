"""The local side of a mirror: a folder's upload history, and consistent snapshots of it."""

import contextlib
import logging
import os
import shutil
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store import checksums
from jaxmt.store.checkpoints import Checkpoints
from jaxmt.store.mirror import contents
from jaxmt.store.mirror.contents import CHECKPOINTS, ESSENTIAL, LOGS, RUN, SCORES, SWEEP, Contents
from jaxmt.store.ownership import names

OWN = ".mirror"  # for a lock, and files on their way
Stamp = tuple[int, ...]

log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    files: Contents
    best: set[int]  # the step that the latest checkpoint names, if it names one
    damaged: set[int]  # checkpoints that are left out of the files


class LocalFolder:
    """A run, or a sweep without its trials. It exists once it has the file `marker`."""

    def __init__(self, path: Path, marker: str) -> None:
        self.path, self.marker = path, marker
        self._checkpoints = Checkpoints(path / CHECKPOINTS)
        self._history = path / names.MIRROR_HISTORY
        self._digests: dict[str, tuple[Stamp, str]] = {}
        self._damaged: set[int] = set()

    def exists(self) -> bool:
        return (self.path / self.marker).is_file()

    def carries(self, part: str) -> bool:
        """Return True if that name is the folder's own. Beside a sweep, eval/ is the user's."""
        return (part in names.SWEEP) == (self.marker == SWEEP)

    def history(self) -> list[str]:
        """A fingerprint of each state that was uploaded from this folder or restored to it. A sweep
        also lists the trials that a mirror has."""
        try:
            return self._history.read_text("utf-8", "replace").split()
        except (FileNotFoundError, NotADirectoryError):
            return []

    def remember(self, *lines: str) -> None:
        known = self.history()
        if new := [line for line in lines if line not in known]:
            files.write_text(self._history, "".join(f"{x}\n" for x in (*known, *new)))

    def reached(self) -> int:
        """The step of its last checkpoint, even if that has been set aside."""
        return max(self._last(""), self._last(".damaged"), self.abandoned())

    def abandoned(self) -> int:
        """The last step of a longer run that another length has taken the place of."""
        return self._last(".abandoned")

    def _last(self, suffix: str) -> int:
        steps = (x.name.removesuffix(suffix) for x in self._checkpoints.path.glob(f"*{suffix}"))
        return max((int(step) for step in steps if step.isdecimal()), default=-1)

    def stamp(self) -> object:
        """A value that changes with any file but the logs, which trigger no upload."""
        return self._stamps(), self._checkpoints.steps()

    def snapshot(self, stage: Path, objects: Container[str]) -> Snapshot | None:
        """A state that a kill could have left, or None if the folder changed too much meanwhile.
        `stage` gets every file that is not among the objects, safe from training's deletions.

        The order matters: a result is seen before the checkpoints that it followed, and those
        before the metrics that they followed.
        """
        try:
            stamps, steps = self._stamps(), self._checkpoints.steps()
            listed = [self._pin_checkpoint(step, stage, objects) for step in steps]
            best = self._checkpoints.best_steps(steps[-1:])
            for name in stamps:
                self._pin(name, stage)
        except (FileNotFoundError, InputError):
            return None
        if self.marker not in stamps or self._stamps() != stamps:
            return None
        found = {name: self._digest(name, stage) for name in stamps}
        for expected in listed:
            unsent = (name for name, digest in expected.items() if digest not in objects)
            if all(self._digest(name, stage) == expected[name] for name in unsent):
                found |= expected
        damaged = set(steps) - set(map(contents.step_of, found))
        for step in damaged - self._damaged:
            log.warning("%s is damaged and is not uploaded", self._checkpoints.path / str(step))
        self._damaged = damaged
        return Snapshot(found, best, damaged)

    def _stamps(self) -> dict[str, Stamp]:
        stamps = {}
        for part in (x for x in (*ESSENTIAL, *SCORES, *LOGS) if self.carries(x)):
            inner = (Path(at, x) for at, _, found in os.walk(self.path / part) for x in found)
            for path in self.path / part, *inner:
                name = path.relative_to(self.path).as_posix()
                if contents.is_file_name(name) and path.is_file():
                    with contextlib.suppress(FileNotFoundError):
                        stamps[name] = () if part in LOGS else _stamp(path)
        return stamps

    def _pin_checkpoint(self, step: int, stage: Path, objects: Container[str]) -> Contents:
        """Stage a checkpoint and return its stored checksums, so that no sent file is read again.
        Empty if the checkpoint is damaged; raises if it has just been deleted."""
        folder = f"{CHECKPOINTS}/{step}"
        listing = f"{folder}/{checksums.NAME}"
        try:
            self._pin(listing, stage)
            expected = {f"{folder}/{x}": y for x, y in files.read_json(stage / listing).items()}
            if not all(
                contents.is_file_name(x) and isinstance(y, str) for x, y in expected.items()
            ):
                return {}
            for name in (name for name, digest in expected.items() if digest not in objects):
                self._pin(name, stage)
            return expected | {listing: self._digest(listing, stage)}
        except (FileNotFoundError, InputError):
            if not (self.path / folder).exists():
                raise
            return {}

    def _pin(self, name: str, stage: Path) -> None:
        """Freeze a file in `stage` by a hard link or, if it is a growing log, by a copy."""
        source, target = self.path / name, stage / name
        for folder in reversed(Path(name).parents):
            (stage / folder).mkdir(exist_ok=True)
        if contents.first_part(name) not in LOGS:
            with contextlib.suppress(OSError):  # some file systems have no hard links
                os.link(source.resolve(), target)
                return
        shutil.copyfile(source, target)

    def _digest(self, name: str, stage: Path) -> str:
        stamp = _stamp(stage / name)
        if contents.first_part(name) in LOGS or self._digests.get(name, ((), ""))[0] != stamp:
            is_own = "/" not in name or names.is_part_of_run(self.path, name)
            if is_own and name.endswith(".json") and contents.step_of(name) is None:
                try:
                    files.read_json(stage / name)
                except InputError:
                    raise InputError(f"{self.path / name} is damaged") from None
            self._digests[name] = stamp, files.sha256(stage / name)
        return self._digests[name][1]


def _stamp(path: Path) -> Stamp:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def supersede(trial: Path) -> None:
    """Before a trial's folder is moved away: a mirror's copy of it is then neither restored, nor
    in the way of a new run under that name."""
    sweep, name = LocalFolder(trial.parents[1], SWEEP), f"{trial.parent.name}/{trial.name}"
    sweep.remember(*(superseded(name, state) for state in LocalFolder(trial, RUN).history()))


def superseded(name: str, state: str) -> str:
    """The line of a sweep's history that says so."""
    return f"superseded:{contents.fingerprint([name, state])}"
