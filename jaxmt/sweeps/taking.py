"""One command at a time changes a sweep."""

import contextlib
from collections.abc import Collection, Iterator

from jaxmt.runtime import hosts
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import exclusive
from jaxmt.store.ownership.claims import check_sweep
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.slurm_queue import Queue


@contextlib.contextmanager
def taking(folder: SweepFolder, alongside_slurm: bool = False) -> Iterator[Collection[str]]:
    """Checks and locks the sweep, and yields the names of its trials that Slurm still has."""
    hosts.on_first(lambda: check_sweep(folder.path))
    with exclusive(folder.path):
        queued = Queue(folder).live()
        if queued and folder.cancel_path.exists():
            raise InputError(f"the cancelled Slurm jobs of {folder.path} are still saving; wait")
        if queued and not alongside_slurm:
            raise InputError(f"Slurm still has jobs of {folder.path}; wait, or cancel the sweep")
        folder.cancel_path.unlink(missing_ok=True)
        yield queued
