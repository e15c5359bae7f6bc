"""Taking a folder for a run, a sweep or a report, unless that would endanger a user's files."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxmt.config.merging import Flat
from jaxmt.runtime import files, hosts
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import NeedsNewFolder, exclusive
from jaxmt.store.manifest import Manifest
from jaxmt.store.ownership import names, outputs
from jaxmt.store.ownership.written import WrittenFiles

_MANIFEST = "manifest.json"


def check_run(folder: Path) -> None:
    """Refuse a folder for a run if the run's files would replace the user's or a sweep's. A folder
    that already holds a run is accepted."""
    if not re.fullmatch(names.TRIAL, f"{folder.parent.name}/{folder.name}"):
        outputs.check_is_free(folder)
    if (taken := _names_in_use(folder, names.RUN)) and not names.is_run(folder):
        if names.planned_trials(folder):
            raise NeedsNewFolder(f"{folder} holds a sweep; use a new folder (--workdir)")
        raise _refusal(folder, taken, "a run")


@contextlib.contextmanager
def claimed_run(folder: Path, settings: Flat) -> Iterator[None]:
    """Check that a run may write to the folder, and lock it for the block.

    `settings` name the input files, which the run must not overwrite. A new run gets a placeholder
    manifest at once, so that the folder is recognised as jaxmt's even after a kill. That is removed
    if the block raises an `InputError` before it writes any other file of the run.
    """
    hosts.on_first(lambda: check_run(folder))
    hosts.on_first(lambda: _check_inputs(folder, settings))
    with exclusive(folder):
        is_new = hosts.on_first(lambda: _write_first_manifest(folder))
        try:
            yield
        except InputError:
            if is_new and hosts.is_first() and _names_in_use(folder, names.RUN) == [_MANIFEST]:
                _remove_first_manifest(folder)
            raise


def _write_first_manifest(folder: Path) -> bool:
    """Write the manifest that marks a new run, or return False if a run is there already."""
    written = WrittenFiles(folder)
    if not _names_in_use(folder, names.RUN):
        written.write(_MANIFEST, files.json_file(Manifest().with_current_software().to_json()))
        return True
    if not written.record.exists():  # It was restored or copied without the record.
        written.adopt(_matching_files(folder, "holdout/*", names.held_out_pattern(folder)))
    return False


def _remove_first_manifest(folder: Path) -> None:
    """Undo `_write_first_manifest`, so that a refused command leaves nothing behind."""
    written = WrittenFiles(folder)
    written.delete(_MANIFEST)
    if written.names() == {_MANIFEST}:
        written.record.unlink()


def _check_inputs(folder: Path, settings: Flat) -> None:
    """Refuse an input that lies where the run would write. A run may read its own held-out sets
    once it has a checkpoint, since they then stay."""
    keeps_held_out = any(x.name.isdecimal() for x in folder.glob("checkpoints/*"))
    for path in outputs.input_files(settings):
        for name in (
            name for parent, name in outputs.places(path) if _is_same_folder(parent, folder)
        ):
            is_kept = keeps_held_out and name.startswith("holdout/")
            if names.is_part_of_run(folder, name) and not is_kept:
                raise InputError(
                    f"{path} is an input, and the run in {folder} would replace it; move it, or "
                    "use another folder"
                )


def claim_evaluation(run: Path, evaluation: str) -> None:
    """Create eval/EVALUATION/ in a run for the `sweep evaluate` of that name, and record it as
    jaxmt's. Refuse if the user's own scores or translations are there."""
    name, written = f"eval/{evaluation}", WrittenFiles(run)
    folder = run / name
    is_own = written.has(name) or names.is_result(folder / "result.json")
    if not is_own and (taken := _matching_files(folder, "*", names.EVALUATION)):
        raise _refusal(folder, taken, "an evaluation", "give the evaluation another name")
    folder.mkdir(parents=True, exist_ok=True)
    written.adopt([name])


def check_sweep(folder: Path) -> None:
    """Refuse a folder for a sweep if the sweep's files would replace the user's or a single run's.
    A folder that already holds a sweep is accepted."""
    outputs.check_is_free(folder)
    if (folder / "config.json").exists() and names.is_run(folder):
        raise NeedsNewFolder(f"{folder} holds a single run; use a new folder for a sweep")
    if names.is_sweep(folder):
        return
    written = WrittenFiles(folder)
    taken = _names_in_use(folder, [*names.SWEEP, "config.json"])  # It would pass for a run's.
    if not names.is_report(folder):
        taken += [name for name in _report_files(folder) if not written.has(name)]
    if taken:
        raise _refusal(folder, taken, "a sweep")


def check_trials(sweep: Path, trials: Iterable[Path]) -> None:
    """Refuse rows and trials that are new to the sweep, if the user has files in their place."""
    planned = names.planned_trials(sweep)
    for trial in trials:
        row = trial.parent.name
        if trial.name in planned.get(row, ()):
            continue
        if row not in planned:
            if _holds_anything(sweep / row) and not names.has_trials(sweep, glob.escape(row)):
                raise _refusal(sweep, [row], "a row", "move that away, or rename the row")
            planned[row] = set()
        if (taken := _names_in_use(trial, [*names.RUN, names.LOG])) and not names.is_run(trial):
            raise _refusal(trial, taken, "a trial", "move that folder away")


def claim_report(folder: Path) -> WrittenFiles:
    """Return a `WrittenFiles` for writing a report into the folder without replacing the user's
    files. An existing report that was never recorded, as after a copy, is first recorded as
    jaxmt's."""
    written = WrittenFiles(folder)
    if "report.json" not in written.names() and names.is_report(folder):
        # It came without the record. A report has both of the tables or neither, so a single one
        # is the user's.
        found, tables = set(_report_files(folder)), {"table.tex", "table.md"}
        written.adopt(sorted(found if tables <= found else found - tables))
    return written


def _report_files(folder: Path) -> list[str]:
    """Return the relative paths of the files whose names a report uses."""
    globs = "report.*", "table.*", "report.figures/*", "report.runs/*/*"
    return [name for each in globs for name in _matching_files(folder, each, names.REPORT)]


def _matching_files(folder: Path, candidates: str, pattern: str) -> list[str]:
    """Return the relative paths of the files that match the glob `candidates` and the regular
    expression `pattern`."""
    found = (x.relative_to(folder).as_posix() for x in folder.glob(candidates) if x.is_file())
    return sorted(name for name in found if re.fullmatch(pattern, name))


def _names_in_use(folder: Path, wanted: Iterable[str]) -> list[str]:
    """Return those of the `wanted` names that are a file or a non-empty folder in `folder`. ".lock"
    is added if that file has content, since jaxmt's own lock is empty."""
    taken = [name for name in wanted if _holds_anything(folder / name)]
    lock = folder / names.LOCK
    return taken + [names.LOCK] if lock.exists() and lock.stat().st_size else taken


def _holds_anything(path: Path) -> bool:
    """Return False for a missing path, or an empty folder such as a link to a larger disk."""
    return any(path.iterdir()) if path.is_dir() else os.path.lexists(path)


def _is_same_folder(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


def _refusal(
    folder: Path, taken: list[str], needed_by: str, remedy: str = "use another folder"
) -> InputError:
    """Return the error that says that the user's files `taken` are in the way of `needed_by`, such
    as "a run"."""
    return InputError(
        f"{folder} holds {', '.join(taken)}, which jaxmt did not write and {needed_by} needs "
        f"for its own files; {remedy}"
    )
