"""Bringing a missing folder back. It counts as missing until its last file is in place."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import exclusive
from jaxmt.store.mirror import contents
from jaxmt.store.mirror.contents import ESSENTIAL, RESULT, SCORES, SWEEP, TOP
from jaxmt.store.mirror.local import OWN, LocalFolder
from jaxmt.store.mirror.pairing import Pair
from jaxmt.store.mirror.remote import sync_file
from jaxmt.store.ownership.claims import check_trials
from jaxmt.store.ownership.names import LOG, is_sweep

log = logging.getLogger(__name__)


def restore(pair: Pair) -> bool:
    """Restore every folder possible, then raise if any failed. False if nothing was missing."""
    if not is_sweep(pair.path):  # Once the plan is here, its rows' folders count as its own.
        check_trials(pair.path, (pair.path / name for name in pair.missing() if name != TOP))
    pair.top.remember(*filter(contents.is_trial_name, pair.store.folders))
    missing, faults = pair.missing(), []
    for name in _in_order(pair, missing):
        folder = pair.folder(name)
        stage = folder.path / OWN / "restoring"
        log.info("Restoring %s from %s", folder.path, pair.remote)
        with exclusive(folder.path):
            shutil.rmtree(stage, ignore_errors=True)
            try:
                if lost := _fetch(pair, name, stage):
                    faults.append(folder.path / lost)
                else:
                    folder.remember(contents.fingerprint(pair.store.folders[name]))
                    _move_in(folder, stage, is_trial=name != TOP)
            finally:
                shutil.rmtree(stage, ignore_errors=True)
    if faults:
        raise InputError(
            f"the mirror {pair.remote} has no intact copy of {faults[0]}, so that folder cannot "
            "be restored. To train it afresh, use another mirror"
        )
    return bool(missing)


def _in_order(pair: Pair, missing: list[str]) -> Iterator[str]:
    """A sweep's plan is restored first, and then decides which trials it still has."""
    if TOP in missing:
        yield TOP
    yield from (name for name in pair.missing() if name != TOP)


def _fetch(pair: Pair, name: str, stage: Path) -> str:
    """Returns the name of a damaged file that the folder cannot do without, if there is one."""
    wanted, folder, damaged = pair.store.folders[name], pair.folder(name), []
    for file, digest in wanted.items():
        (stage / file).parent.mkdir(parents=True, exist_ok=True)
        if pair.store.fetch(digest, stage / file):
            sync_file(stage / file)
        else:
            damaged.append(file)
    if damaged:
        pair.store.read()
        if pair.store.folders.get(name) != wanted:
            raise InputError(f"another jaxmt command is writing to the mirror {pair.remote}")
    if lost := [file for file in damaged if contents.first_part(file) in ESSENTIAL]:
        return lost[0]
    # A checkpoint that lacks a file is damaged, and is then treated as one that was damaged here.
    for file in damaged:
        remedy = ""
        if contents.first_part(file) in SCORES:  # no result is without its hypotheses
            is_named = file.count("/") > 1
            (stage / file).with_name(RESULT).unlink(missing_ok=True)
            if not is_named:
                (stage / RESULT).unlink(missing_ok=True)
            remedy = "; repeat that `sweep evaluate`" if is_named else "; the run is scored again"
        log.warning("The mirror has no intact copy of %s%s", folder.path / file, remedy)
    return "" if folder.marker in wanted else folder.marker


def _move_in(folder: LocalFolder, stage: Path, is_trial: bool) -> None:
    """Move restored files in, setting aside a deleted run's leftovers, such as a crash's result."""
    parts = [part for part in contents.EVERYTHING if folder.carries(part)]
    if not is_trial and (folder.path / LOG).exists():  # The user may send this command's log there.
        parts = [part for part in parts if part != LOG]
    for path in stage.iterdir():
        if path.name not in parts:
            files.delete(path)
    if folder.marker == SWEEP:  # Its choices.json outlasts a deleted plan.
        parts = [part for part in parts if (stage / part).exists()]
    if remains := [part for part in parts if (folder.path / part).exists()]:
        aside = Path(tempfile.mkdtemp(prefix="replaced-", dir=stage.parent))
        for part in remains:
            (folder.path / part).rename(aside / part)
        if any(path.is_dir() for path in aside.iterdir()):  # The user may have files in these.
            log.warning("%s had no %s. Its files are now in %s", folder.path, folder.marker, aside)
    for path in sorted(stage.iterdir(), key=lambda path: path.name == folder.marker):
        files.sync_folder(folder.path)
        path.rename(folder.path / path.name)
