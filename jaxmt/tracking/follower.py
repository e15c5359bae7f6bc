"""Keeping one run's entry up to date with the run's folder."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxmt.runtime import files, locks
from jaxmt.runtime.digests import digest_text
from jaxmt.store.ownership.names import TRACKER_LOCK
from jaxmt.store.results import REPLACEMENT_FILE
from jaxmt.store.run_folder import RunFolder
from jaxmt.tracking import receipts
from jaxmt.tracking.entries import Client, Entry, Labels, State, read_entry
from jaxmt.tracking.receipts import Receipt

_METRICS = "metrics.jsonl"
_WATCHED = _METRICS, "checkpoints", "config.json", "result.json", REPLACEMENT_FILE


class _OpenEntry(NamedTuple):
    """An entry that the tracker shows as running, with the content that was last sent."""

    id: str
    entry: Entry
    last_step_before: int  # the last step that earlier commands had sent


class Follower:
    """Sends whatever is new in a run's folder each time that `update` is called.

    A run counts as running from when its metrics are seen to change until it has a result. The
    run's own lock is never tested, since that could make a trainer fail to take it. A second lock
    keeps two senders, such as a Slurm job's and its sweep's, from sending the same run.

    With `ended_only`, a run is sent only once it has a result.
    """

    def __init__(
        self,
        path: Path,
        labels: Labels,
        client: Client,
        ended_only: bool,
        on_progress: Callable[[], None],
    ) -> None:
        self._path, self._labels, self._client = path, labels, client
        self._ended_only, self._on_progress = ended_only, on_progress
        self._destination = digest_text(client.destination)
        self._first_metrics_stamp = _stamp(path / _METRICS)
        self._handled_stamps: list[tuple[int, ...]] = []
        self._open: _OpenEntry | None = None
        self._lock = contextlib.ExitStack()  # It is held for as long as the entry is open.

    @property
    def is_open(self) -> bool:
        """True if the tracker shows the run as running."""
        return self._open is not None

    def update(self, is_last: bool) -> None:
        """Send what has changed. If this `is_last` call finds that the run has not ended, it is
        marked as stopped. After an error, the next call sends what this one could not."""
        if is_last:
            files.refresh(self._path, depth=1)
        stamps = [_stamp(self._path / name) for name in _WATCHED]
        if stamps == self._handled_stamps and not is_last:
            return
        if self._open and not self._has_record_of(self._open.id):
            self._close_abandoned(self._open)
        is_training = not is_last and _stamp(self._path / _METRICS) != self._first_metrics_stamp
        run = RunFolder(self._path)
        entry = read_entry(run, self._labels, is_training)
        if entry and self._is_due(entry.state, is_last):
            try:
                self._send(run, entry)
            except locks.Held:
                return
        self._handled_stamps = stamps

    def _is_due(self, state: State, is_last: bool) -> bool:
        """Return True if a run in this state is to be sent now. One that is stopped waits for the
        end of the command, which may yet resume it."""
        if state in (State.RUNNING, State.STOPPED):
            return not self._ended_only and (state is State.RUNNING or is_last)
        return True

    def _send(self, run: RunFolder, entry: Entry) -> None:
        """Send the entry, unless its receipt shows that the tracker has it. Raise `locks.Held` if
        another process is sending this run."""
        if not self._open:
            if self._has_arrived(entry):
                return
            self._lock.enter_context(locks.holding(self._path / TRACKER_LOCK, seconds=0))
        try:
            files.refresh(self._path, depth=0)
            record = receipts.ensure_record(self._path, run.trial_id())
            last_step = record.receipts.get(self._destination, Receipt()).last_step
            if not self._open:  # If this process is killed, no receipt may say that all is sent.
                self._store(record.entry_id, Receipt(last_step=last_step))
            self._client.send(record.entry_id, entry, last_step, self._on_progress)
            if entry.state is State.RUNNING:
                self._open = _OpenEntry(record.entry_id, entry, last_step)
            else:
                self._open = None
                receipt = Receipt(entry.digest(), max(last_step, entry.last_step))
                self._store(record.entry_id, receipt)
        finally:
            if not self._open:
                self._lock.close()

    def _has_arrived(self, entry: Entry) -> bool:
        """Return True if the receipt shows that the tracker has exactly this entry."""
        record = receipts.read_record(self._path)
        receipt = record.receipts.get(self._destination) if record else None
        return receipt is not None and receipt.digest == entry.digest()

    def _has_record_of(self, entry_id: str) -> bool:
        record = receipts.read_record(self._path)
        return record is not None and record.entry_id == entry_id

    def _store(self, entry_id: str, receipt: Receipt) -> None:
        receipts.add_receipt(self._path, entry_id, self._destination, receipt)

    def _close_abandoned(self, abandoned: _OpenEntry) -> None:
        """Mark an entry as stopped, because its run's folder was moved or deleted."""
        entry = dataclasses.replace(abandoned.entry, state=State.STOPPED)
        self._client.send(abandoned.id, entry, abandoned.last_step_before, self._on_progress)
        self._open = None
        self._lock.close()


def _stamp(path: Path) -> tuple[int, ...]:
    """Return a value that changes when the file or folder does, and is empty if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
