"""Bringing a mirror up to date, one run at a time."""

import logging
import tempfile
from pathlib import Path

from jaxmt.runtime.errors import InputError
from jaxmt.store.mirror import contents
from jaxmt.store.mirror.contents import CHECKPOINTS, RESULT, TOP, Contents
from jaxmt.store.mirror.local import OWN, Snapshot
from jaxmt.store.mirror.pairing import Pair
from jaxmt.store.mirror.remote import Unreachable
from jaxmt.store.replacement import RECORD as REPLACEMENT

STAGE = "uploading-"
_ATTEMPTS = 5

log = logging.getLogger(__name__)


class Uploader:
    def __init__(self, pair: Pair) -> None:
        self._pair, self._store = pair, pair.store
        self._sent: dict[str, object] = {}  # each folder's stamp at its last upload
        self._can_delete = True

    def upload(self, last: bool = False) -> list[str]:
        """Upload what changed, and return why any run was not updated. Raises if none can be."""
        pair, store, faults = self._pair, self._store, []
        stamps = {name: pair.folder(name).stamp() for name in pair.present()}
        if TOP not in stamps:
            if TOP in store.folders:
                raise InputError(f"{pair.path / pair.top.marker} is gone")
            return []
        if not last and stamps.items() <= self._sent.items():
            return []
        store.read()
        pair.check(TOP)
        pair.begin()
        for name, stamp in stamps.items():
            theirs = store.folders.get(name)
            is_whole = theirs and store.objects.issuperset(theirs.values())
            try:
                if last or not is_whole or stamp != self._sent.get(name):
                    self._sent.pop(name, None)
                    if any(self._upload(name) for _ in range(_ATTEMPTS)):
                        self._sent[name] = stamp
                    elif last:
                        faults.append(f"{pair.folder(name).path} keeps changing")
            except InputError as error:
                faults.append(str(error))
            if TOP not in store.folders:  # trials are of no use without their sweep
                break
        return faults

    def _upload(self, name: str) -> bool:
        """Upload one folder. False if it kept changing while the snapshot was taken."""
        pair, store, folder = self._pair, self._store, self._pair.folder(name)
        pair.check(name)
        theirs = pair.theirs(name) or {}
        with tempfile.TemporaryDirectory("", STAGE, pair.path / OWN, True) as stage:
            if not (snapshot := folder.snapshot(Path(stage), store.objects)):
                return False
            ours = self._kept(theirs, snapshot) | snapshot.files
            if snapshot.damaged - set(map(contents.step_of, ours)):
                ours.pop(RESULT, None)  # it may be the checkpoint that was scored
            step = max(contents.whole_steps(theirs, store.objects), default=-1)
            sent = store.objects.union(snapshot.files.values())
            if step > max([*contents.whole_steps(ours, sent), folder.abandoned()]):
                raise InputError(f"the mirror has step {step}, which {folder.path} has lost")
            for file, digest in snapshot.files.items():
                if digest not in store.objects:
                    store.send(Path(stage, file), digest)
        if ours != theirs:
            store.read()  # an upload can take long, and another machine may have come meanwhile
            pair.check(TOP)
            pair.check(name)
            folder.remember(contents.fingerprint(ours))
            pair.top.remember(*filter(contents.is_trial_name, [name]))
            store.offer(pair.holds, name, ours)
            self._delete_unused()
        return True

    def _kept(self, theirs: Contents, snapshot: Snapshot) -> Contents:
        """The mirror's files to keep: all but those that jaxmt deletes itself. That includes files
        lost locally, even a checkpoint damaged in the mirror too, whose weights may be intact."""
        sent = set(map(contents.step_of, snapshot.files))
        steps = (snapshot.best | snapshot.damaged) - sent

        def stays(name: str) -> bool:
            if contents.first_part(name) == CHECKPOINTS:
                return contents.step_of(name) in steps
            is_outdated = contents.first_part(name) == "tensorboard"
            is_outdated |= Path(name).name in (RESULT, REPLACEMENT)
            return not is_outdated and theirs[name] in self._store.objects

        return {name: digest for name, digest in theirs.items() if stays(name)}

    def _delete_unused(self) -> None:
        try:
            self._store.delete_unused()
        except Unreachable as error:
            if self._can_delete:
                log.warning("Old files stay in the mirror for now: %s", error)
            self._can_delete = False
