"""A run's tracker.json: the id of its entry, and what each destination has received."""

import dataclasses
import uuid
from pathlib import Path

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.ownership.names import TRACKER_RECORD


@dataclasses.dataclass(frozen=True)
class Receipt:
    """What a destination had received when the entry last stopped running."""

    digest: str = ""  # of the `Entry`
    last_step: int = -1


@dataclasses.dataclass(frozen=True)
class TrackerRecord:
    """The content of tracker.json."""

    entry_id: str
    trial_id: str | None  # from the manifest of the run that the entry shows, if that has one
    receipts: dict[str, Receipt]  # by the digest of the destination


def read_record(run: Path) -> TrackerRecord | None:
    """Return the run's record, or None if it has none. Refuse a damaged one."""
    path = run / TRACKER_RECORD
    try:
        return files.read_record(path, TrackerRecord) if path.exists() else None
    except InputError:
        raise InputError(f"{path} is damaged; delete it to start a new entry") from None


def ensure_record(run: Path, trial_id: str | None) -> TrackerRecord:
    """Return the run's record, after storing one with a new id if the run has no entry yet.

    A run without a checkpoint may start again with other settings. Its `trial_id` then changes,
    and it gets a new entry.
    """
    stored = read_record(run)
    if stored and stored.trial_id == trial_id:
        return stored
    if stored and None in (stored.trial_id, trial_id):  # It has failed before it was set up.
        record = dataclasses.replace(stored, trial_id=stored.trial_id or trial_id)
    else:
        record = TrackerRecord(uuid.uuid4().hex, trial_id, {})
    files.write_json(run / TRACKER_RECORD, record)
    return record


def add_receipt(run: Path, entry_id: str, destination: str, receipt: Receipt) -> None:
    """Store a receipt, unless the run that has this entry has been moved or deleted meanwhile."""
    record = read_record(run)
    if record and record.entry_id == entry_id:
        receipts = record.receipts | {destination: receipt}
        files.write_json(run / TRACKER_RECORD, dataclasses.replace(record, receipts=receipts))
