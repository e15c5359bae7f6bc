"""Comparing a run or sweep with its mirror, restoring what is missing, and uploading what is new.

The mirror only ever holds a state that the folder really had. A sweep's edits, such as removing or
renaming a row, are applied to the mirror's index in the same write that uploads the edited plan.
Until then they are applied in memory each time the index is read.
"""

import contextlib
import dataclasses
import logging
import os
import shutil
import tempfile
from collections.abc import Sequence, Set
from pathlib import Path

from jaxmt.runtime import files, hosts
from jaxmt.runtime.digests import digest_json
from jaxmt.runtime.errors import InputError
from jaxmt.store import migrate
from jaxmt.store.folders import exclusive
from jaxmt.store.mirror.local import (
    CHECKPOINTS,
    ESSENTIAL,
    MIRRORED,
    RESULT,
    ROOT,
    RUN_MARKER,
    SCORES,
    SWEEP_MARKER,
    WORK_FOLDER,
    Contents,
    FolderStamp,
    LocalFolder,
    Snapshot,
    checkpoint_step,
    first_part,
    is_trial_name,
    last_complete_step,
)
from jaxmt.store.mirror.remote import (
    HOLDS_RUN,
    HOLDS_SWEEP,
    ObjectStore,
    Remote,
    Unreachable,
    sync_file,
)
from jaxmt.store.ownership import names
from jaxmt.store.ownership.claims import check_trials
from jaxmt.store.provenance import Provenance
from jaxmt.store.results import REPLACEMENT_FILE
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import Edit, Plan, Row, StoredPlan, SweepFolder, free_places

UPLOAD_STAGE_PREFIX = "uploading-"
_SNAPSHOT_ATTEMPTS = 5

log = logging.getLogger(__name__)


def check_one_host(has_several_hosts: bool) -> None:
    """Refuse to mirror a run that spans several hosts."""
    if has_several_hosts:
        raise InputError(
            "--mirror works with one host only; leave it out, and put --workdir on a lasting file "
            "system that all hosts share"
        )


class Mirror:
    """A local run or sweep together with its copy at a URL.

    Both sides consist of folders that are named ROOT or after a trial. `sweep_name` is None for a
    single run. Creating a `Mirror` contacts nothing: `read` does.
    """

    def __init__(
        self, path: Path, url: str | os.PathLike[str], sweep_name: str | None = None
    ) -> None:
        check_one_host(hosts.count() > 1)
        self.path, self.remote = path, Remote(url)
        if self.remote.path and self.remote.path.is_relative_to(path.resolve()):
            raise InputError(
                f"the mirror {self.remote} would be lost with {path}, which holds it; put the "
                "mirror outside that folder"
            )
        is_sweep = sweep_name is not None
        if (path / (RUN_MARKER if is_sweep else SWEEP_MARKER)).exists():
            other = "a single run" if is_sweep else "a sweep"
            raise InputError(f"{path} holds {other}; use a new folder (--workdir)")
        self.store = ObjectStore(self.remote)
        self.root = LocalFolder(path, SWEEP_MARKER if is_sweep else RUN_MARKER)
        # What the mirror holds, without removed trials and with renamed ones under their new names.
        self.copies: dict[str, Contents] = {}
        self._description = f"{HOLDS_SWEEP}{sweep_name}" if is_sweep else HOLDS_RUN
        self._sweep = SweepFolder(path) if is_sweep else None
        self._local_folders = {ROOT: self.root}
        self._edits: list[Edit] = []  # the sweep's, as of the last `read`
        self._dropped: dict[str, Contents] | None = None  # see `_dropped_copies`

    def local(self, name: str) -> LocalFolder:
        """Return this machine's folder for ROOT or a trial's name, whether or not it exists."""
        if name not in self._local_folders:
            self._local_folders[name] = LocalFolder(self.path / name, RUN_MARKER)
        return self._local_folders[name]

    def local_names(self) -> list[str]:
        """Return the names of the folders that exist here, beginning with ROOT."""
        paths = self.path.glob("*/se*-*") if self._sweep else ()
        found = sorted(path.relative_to(self.path).as_posix() for path in paths)
        return [name for name in (ROOT, *filter(is_trial_name, found)) if self.local(name).exists()]

    def stored_plan(self) -> StoredPlan | None:
        """Return the local sweep.json, or None for a single run or if it is missing or damaged."""
        if not self._sweep:
            return None
        self._sweep.finish_edit()
        try:
            return self._sweep.stored_plan()
        except InputError:
            return None

    def local_edits(self) -> list[Edit]:
        """Return the sweep's removals and renames so far, after waiting for one that is under
        way."""
        stored = self.stored_plan()
        return stored.edits if stored else []

    def read(self) -> None:
        """Read the mirror's index, and set `copies` to its folders as they will be once the sweep's
        latest removals and renames are applied."""
        self.store.read()
        stored, index = self.stored_plan(), self.store.index
        self._edits = stored.edits if stored else []
        copies = index.folders
        for edit in self._edits:
            if edit.id not in index.edits:
                copies = _after_edit(copies, edit)
        if self._dropped is None and stored:
            self._dropped = self._dropped_copies(copies)
        dropped = self._dropped or {}
        self.copies = {name: copy for name, copy in copies.items() if dropped.get(name) != copy}

    def _dropped_copies(self, copies: dict[str, Contents]) -> dict[str, Contents]:
        """Return those of the mirror's `copies` whose trials an earlier release marked as removed
        in mirror.history. This is called once, before new trials can take the same names."""
        history = set(self.root.history())

        def has_left(name: str, copy: Contents) -> bool:
            state = digest_json(copy)
            is_superseded = migrate.is_superseded(name, state, history)
            return is_superseded and state not in self.local(name).history()

        return {name: x for name, x in copies.items() if name != ROOT and has_left(name, x)}

    def has_pending_edits(self) -> bool:
        """Return True if the index still has trials that the sweep has removed or renamed."""
        return self.copies != self.store.index.folders

    def missing(self) -> list[str]:
        """Return the names of the folders that the mirror has and this machine lacks."""
        in_order = sorted(self.copies, key=lambda name: (name != ROOT, name))
        return [name for name in in_order if not self.local(name).exists()]

    def possibly_missing(self) -> list[Path]:
        """Return the locally absent folders that an unreachable mirror may hold: the run or sweep
        itself, and the trials that mirror.history lists. Trials that have left the plan do not
        count."""
        mirrored = set(filter(is_trial_name, self.root.history()))
        if stored := self.stored_plan():
            for edit in stored.edits:
                mirrored.update(filter(None, [edit.name_afterwards(name) for name in mirrored]))
            mirrored &= _planned_trials(stored.plan)
        folders = map(self.local, [ROOT, *sorted(mirrored)])
        return [folder.path for folder in folders if not folder.exists()]

    def create_if_new(self) -> None:
        """Start the mirror if it is new, and log that: the cause may be a wrong URL or mount."""
        if not self.store.create_if_new():
            return
        if self.root.history():
            log.warning(
                "%s has had a mirror, but %s is empty: beginning anew", self.path, self.remote
            )
        else:
            log.info("Beginning a new mirror at %s: it has nothing to restore", self.remote)

    def check_all(self) -> None:
        """Refuse a mirror that belongs to another run or sweep, or is ahead of any local folder."""
        copy, holds = self.copies.get(ROOT), self.store.index.holds
        # A sweep that is here may have changed its name, since its history identifies it.
        has_other_name = holds != self._description and not self.root.exists()
        if copy is not None and (self.root.marker not in copy or has_other_name):
            raise InputError(
                f"the mirror {self.remote} holds {holds}, not {self._description}; "
                "use another mirror"
            )
        for name in self.local_names():
            self.check(name)

    def check(self, name: str) -> None:
        """Refuse if the mirror's copy of the folder `name` (ROOT or a trial) is of another run or
        sweep, or is ahead of the local folder."""
        if (copy := self.copies.get(name)) is None:
            return
        folder = self.local(name)
        step = last_complete_step(copy, self.store.objects)
        if digest_json(copy) not in folder.history():
            kind = "run" if folder.marker == RUN_MARKER else "sweep"
            problem = f"holds another {kind} than {folder.path}, or a later state of it"
        elif step > folder.furthest_step():
            problem = f"is at step {step}, ahead of {folder.path}"
        else:
            return
        raise InputError(
            f"the mirror {self.remote} {problem}. Move that folder away to go on from the mirror, "
            "or use another mirror"
        )

    def publish(self, uploaded: dict[str, Contents], edits: list[Edit]) -> None:
        """Add the `uploaded` folders' listings to the mirror's index in one write, and note them in
        mirror.history. `edits` are the sweep's removals and renames as of the upload: if it has had
        more since, do nothing."""
        self.read()  # An upload can take long, and another machine may have come meanwhile.
        if self._edits != edits:
            return
        for name in dict.fromkeys([ROOT, *uploaded]):
            self.check(name)
        for name, contents in uploaded.items():
            new_files = contents.items() - self.copies.get(name, {}).items()
            if any(digest not in self.store.objects for _, digest in new_files):
                raise Unreachable(f"the mirror {self.remote} lacks files that it was sent")
            self.local(name).add_to_history(digest_json(contents))
        self.root.add_to_history(*filter(is_trial_name, uploaded))
        applied = dict.fromkeys([*self.store.index.edits, *(edit.id for edit in edits)])
        self.store.publish(self._description, self.copies | uploaded, list(applied))
        self.copies = self.store.index.folders
        self._dropped = self._dropped and {}  # They have now left the index.


def _planned_trials(plan: Plan) -> set[str]:
    """Return the names of all the plan's trials, such as "ROW/seed-1" and "ROW/search-1"."""
    return {name for row in plan.rows for name in row.trial_names()}


def _after_edit(copies: dict[str, Contents], edit: Edit) -> dict[str, Contents]:
    """Return a mirror's folders as they are once the edit has removed or renamed trials. A renamed
    trial takes the place of any copy that was left under its new name."""
    new_names = {name: ROOT if name == ROOT else edit.name_afterwards(name) for name in copies}
    staying = {name: copies[name] for name, new in new_names.items() if new == name}
    moved = {new: copies[name] for name, new in new_names.items() if new and new != name}
    return staying | moved


def restore(mirror: Mirror) -> bool:
    """Download every missing folder that can be restored, and then refuse if any could not.
    Return False if nothing was missing. A folder counts as missing until its last file is there."""
    if not names.is_sweep(mirror.path):  # Once the plan is here, the rows' folders are its own.
        trials = (mirror.path / name for name in mirror.missing() if name != ROOT)
        check_trials(mirror.path, trials)
    mirror.root.add_to_history(*filter(is_trial_name, mirror.copies))
    missing, lost_files = mirror.missing(), []
    if ROOT in missing:  # A sweep's plan comes first, with the edits that it has had.
        lost_files.append(_restore_folder(mirror, ROOT))
        mirror.read()
    missing_trials = [name for name in mirror.missing() if name != ROOT]
    sweep = SweepFolder(mirror.path) if missing_trials and mirror.stored_plan() else None
    if sweep and migrate.records_removals(sweep.plan().first_format):
        _put_seeds_in_plan(sweep, missing_trials)
    lost_files += [_restore_folder(mirror, name) for name in missing_trials]
    if sweep:
        _take_out_replaced_seeds(sweep, {x for x in missing_trials if mirror.local(x).exists()})
    if lost := next(filter(None, lost_files), None):
        raise InputError(
            f"the mirror {mirror.remote} has no intact copy of {lost}, so that folder cannot "
            "be restored. To train it afresh, use another mirror"
        )
    return bool(missing)


def _put_seeds_in_plan(sweep: SweepFolder, trials: Sequence[str]) -> None:
    """Add the seeds of these mirrored `trials` ("ROW/seed-N") to their rows in sweep.json.

    A seed can be missing there although nobody removed it: its folder was lost, and a later command
    without the mirror did not ask for it.
    """

    def completed(row: Row) -> Row:
        numbers = (name.removeprefix(f"{row.name}/seed-") for name in trials)
        added = {int(number) for number in numbers if number.isdecimal()}.difference(row.seeds)
        return dataclasses.replace(row, seeds=sorted({*row.seeds, *added})) if added else row

    if any(completed(row) != row for row in sweep.plan().rows):
        with exclusive(sweep.path):
            plan = sweep.plan()
            sweep.write_plan(dataclasses.replace(plan, rows=list(map(completed, plan.rows))))


def _take_out_replaced_seeds(sweep: SweepFolder, restored: Set[str]) -> None:
    """Move to .removed/ each `restored` seed that is another experiment than its row now is. The
    mirror has such seeds if a row's folder was deleted by hand, and trained anew without it.

    The trials of a row that has left the plan stay where they are, for when the row comes back.
    """
    plan = sweep.plan()
    replaced = [name for row in plan.rows for name in _replaced_seeds(sweep, row, restored)]
    if not migrate.records_removals(plan.first_format):
        replaced += sorted(restored - _planned_trials(plan))
    if not replaced:
        return
    moves = free_places({sweep.path / name: sweep.removed_path / name for name in replaced})
    with exclusive(sweep.path):
        sweep.write_plan(sweep.plan(), Edit(removed=replaced), moves)
    for source, target in moves.items():
        log.warning(
            "The mirror's copy of %s was removed, or was trained otherwise than the rest of its "
            "row. It is now in %s, and that trial is trained again when it is asked for.",
            *(source, target),
        )


def _replaced_seeds(sweep: SweepFolder, row: Row, restored: Set[str]) -> list[str]:
    """Return the row's `restored` seeds that conflict with a more trustworthy seed: one that was
    here already, or whose settings are closer to the plan's."""
    trials = list(map(row.trial_name, row.seeds))
    records: dict[str, Provenance] = {}
    for name in trials if not restored.isdisjoint(trials) else ():
        with contextlib.suppress(InputError):  # A damaged trial is restarted anyway.
            if (run := RunFolder(sweep.path / name)).has_begun():
                records[name] = run.provenance()

    planned = Provenance.planned(row.config)
    doubt = {
        name: (name in restored, len(record.lasting_conflicts(planned)))
        for name, record in records.items()
    }
    best = min(records, key=doubt.__getitem__, default="")
    return [
        name
        for name, record in records.items()
        if name in restored
        and doubt[name] > doubt[best]
        and records[best].lasting_conflicts(record)
    ]


def _restore_folder(mirror: Mirror, name: str) -> Path | None:
    """Restore one folder. If the mirror has lost a file that the folder cannot do without, restore
    nothing and return that file's path."""
    folder = mirror.local(name)
    stage = folder.path / WORK_FOLDER / "restoring"
    log.info("Restoring %s from %s", folder.path, mirror.remote)
    with exclusive(folder.path):
        shutil.rmtree(stage, ignore_errors=True)
        try:
            if lost := _download(mirror, name, stage):
                return folder.path / lost
            folder.add_to_history(digest_json(mirror.copies[name]))
            _move_into_place(folder, stage, is_trial=name != ROOT)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    return None


def _download(mirror: Mirror, name: str, stage: Path) -> str | None:
    """Download a folder's intact files into `stage`, and warn of the others. Return the path of a
    damaged file that the folder cannot do without, if there is one."""
    copy, folder, damaged = mirror.copies[name], mirror.local(name), []
    for path, digest in copy.items():
        (stage / path).parent.mkdir(parents=True, exist_ok=True)
        if mirror.store.fetch(digest, stage / path):
            sync_file(stage / path)
        else:
            damaged.append(path)
    if damaged:
        mirror.read()
        if mirror.copies.get(name) != copy:
            raise InputError(
                f"another jaxmt command is writing to the mirror {mirror.remote}; wait until it "
                "has ended"
            )
    if lost := [path for path in damaged if first_part(path) in ESSENTIAL]:
        return lost[0]
    # A checkpoint that lacks a file is damaged, and is then treated as one that was damaged here.
    for path in damaged:
        remedy = ""
        if first_part(path) in SCORES:  # A result is never kept without its hypotheses.
            is_named_evaluation = path.count("/") > 1
            (stage / path).with_name(RESULT).unlink(missing_ok=True)
            if is_named_evaluation:
                remedy = "; repeat that `sweep evaluate`"
            else:
                (stage / RESULT).unlink(missing_ok=True)
                remedy = "; the run is scored again"
        log.warning("The mirror has no intact copy of %s%s", folder.path / path, remedy)
    return None if folder.marker in copy else folder.marker


def _move_into_place(folder: LocalFolder, stage: Path, is_trial: bool) -> None:
    """Move the downloaded files from `stage` into the folder. config.json or sweep.json comes last,
    since it marks the folder as complete. Leftovers of a deleted run there are set aside first."""
    parts = list(filter(folder.owns, MIRRORED))
    if not is_trial and (folder.path / names.LOG).exists():  # It may be this command's own log.
        parts = [part for part in parts if part != names.LOG]
    for path in stage.iterdir():
        if path.name not in parts:
            files.delete(path)
    if folder.marker == SWEEP_MARKER:  # A sweep's choices.json outlasts a deleted plan.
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


class Uploader:
    """Brings a mirror up to date, and remembers which folders it has already uploaded.

    Each folder is published as soon as its files have arrived. After an edit of the sweep, all are
    published together instead, since the edit may have changed the plan and several trials at once.
    """

    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._store = mirror, mirror.store
        self._uploaded_stamps: dict[str, FolderStamp] = {}
        self._has_failed_to_delete = False

    def upload(self, last: bool = False) -> list[str]:
        """Upload what has changed, and return a message for each folder that could not be updated.
        Raise if none can be. The `last` upload of a command also sends logs that have grown."""
        while True:
            edits = self._mirror.local_edits()
            problems = self._upload_changed(edits, last)
            if self._mirror.local_edits() == edits:
                return problems
            self._uploaded_stamps.clear()  # The sweep was edited meanwhile, so begin again.

    def _upload_changed(self, edits: list[Edit], last: bool) -> list[str]:
        """Upload each local folder that has changed, and return a message for each that failed.
        `edits` are the sweep's removals and renames so far. With `last`, grown logs are sent
        too."""
        mirror = self._mirror
        stamps = {name: mirror.local(name).stamp() for name in mirror.local_names()}
        if ROOT not in stamps:
            if ROOT in mirror.copies:
                raise InputError(f"{mirror.path / mirror.root.marker} is gone")
            return []
        if not last and stamps.items() <= self._uploaded_stamps.items():
            return []
        mirror.read()
        mirror.check(ROOT)
        mirror.create_if_new()

        publishes_together, problems = mirror.has_pending_edits(), []
        sent: dict[str, Contents] = {}
        for name, stamp in stamps.items():
            copy = mirror.copies.get(name)
            is_intact = copy and self._store.objects.issuperset(copy.values())
            if not last and is_intact and stamp == self._uploaded_stamps.get(name):
                continue
            self._uploaded_stamps.pop(name, None)
            try:
                attempts = (self._send_files(name) for _ in range(_SNAPSHOT_ATTEMPTS))
                if contents := next(filter(None, attempts), None):
                    if contents != copy and not publishes_together:
                        self._publish({name: contents}, edits)
                    sent[name] = contents
                elif last:
                    problems.append(f"{mirror.local(name).path} keeps changing")
            except InputError as error:
                problems.append(str(error))
            # Trials are of no use without their sweep's plan, nor edits without the edited plan.
            if name == ROOT and ROOT not in sent and (publishes_together or copy is None):
                return problems
        if publishes_together:
            self._publish(sent, edits)
        self._uploaded_stamps |= {name: stamps[name] for name in sent}
        return problems

    def _send_files(self, name: str) -> Contents | None:
        """Send a folder's new files, and return what the mirror should hold of it from now on.
        Return None if the folder changed while its snapshot was being taken."""
        mirror, store, folder = self._mirror, self._store, self._mirror.local(name)
        mirror.check(name)
        copy = mirror.copies.get(name, {})
        with tempfile.TemporaryDirectory(
            prefix=UPLOAD_STAGE_PREFIX, dir=mirror.path / WORK_FOLDER, ignore_cleanup_errors=True
        ) as stage:
            if not (snapshot := folder.snapshot(Path(stage), store.objects)):
                return None
            contents = self._files_to_keep(copy, snapshot) | snapshot.files
            if snapshot.damaged_steps - set(map(checkpoint_step, contents)):
                contents.pop(RESULT, None)  # The lost checkpoint may be the one that was scored.
            step = last_complete_step(copy, store.objects)
            available = store.objects.union(snapshot.files.values())
            if step > max(last_complete_step(contents, available), folder.abandoned_step()):
                raise InputError(f"the mirror has step {step}, which {folder.path} has lost")
            for path, digest in snapshot.files.items():
                if digest not in store.objects:
                    store.send(Path(stage, path), digest)
        return contents

    def _files_to_keep(self, copy: Contents, snapshot: Snapshot) -> Contents:
        """Return the files of the mirror's `copy` that stay even if the local `snapshot` lacks
        them.

        Results, TensorBoard events and checkpoints do not, since jaxmt deletes those itself. The
        exceptions are the best checkpoint and those that are damaged locally, whose mirrored
        weights may be intact.
        """
        steps_here = set(map(checkpoint_step, snapshot.files))
        kept_steps = (snapshot.best_steps | snapshot.damaged_steps) - steps_here

        def stays(path: str, digest: str) -> bool:
            if first_part(path) == CHECKPOINTS:
                return checkpoint_step(path) in kept_steps
            if first_part(path) == "tensorboard" or Path(path).name in (RESULT, REPLACEMENT_FILE):
                return False
            return digest in self._store.objects

        return {path: digest for path, digest in copy.items() if stays(path, digest)}

    def _publish(self, sent: dict[str, Contents], edits: list[Edit]) -> None:
        """Write the index, and then delete the objects that are no longer needed, if possible."""
        self._mirror.publish(sent, edits)
        try:
            self._store.delete_unused()
        except Unreachable as error:
            if not self._has_failed_to_delete:
                log.warning("Old files stay in the mirror for now: %s", error)
            self._has_failed_to_delete = True
