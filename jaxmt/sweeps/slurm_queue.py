"""A sweep's jobs in Slurm's queue, as any shell on the cluster can find them."""

import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from jaxmt.runtime import files
from jaxmt.runtime.scheduler import SQUEUE, TIMEOUT_SECONDS, ask
from jaxmt.store.sweep_folder import SweepFolder


class Job(NamedTuple):
    id: str
    state: str  # Slurm's word, such as PENDING or RUNNING


class Queue:
    """Jobs are named after the folder's place, so a copy of it has none, and a job number that
    Slurm has given out again is never mistaken for ours."""

    def __init__(self, sweep: SweepFolder) -> None:
        self.folder = sweep.path / "slurm"
        self.name = "jaxmt-" + hashlib.sha256(os.fsencode(sweep.path.resolve())).hexdigest()[:12]
        self._record = self.folder / "jobs.json"

    def submitted(self) -> dict[str, str]:
        """The latest job of each trial, by the trial's name."""
        return files.read_json(self._record) if self._record.exists() else {}

    def add(self, jobs: Mapping[str, str]) -> None:
        files.write_json(self._record, {**self.submitted(), **jobs})

    def live(self, seconds: float = TIMEOUT_SECONDS) -> dict[str, Job]:
        """The trials whose job is waiting or running."""
        if not self._record.exists() or not shutil.which("squeue"):
            return {}
        which = f"--name={self.name}", "--array", "--format=%i %T"
        lines = re.findall(r"^(\S+) (\S+)$", ask(*SQUEUE, *which, seconds=seconds), re.MULTILINE)
        jobs = {id_: Job(id_, state) for id_, state in lines}
        return {trial: jobs[id_] for trial, id_ in self.submitted().items() if id_ in jobs}

    def cancel(self) -> None:
        ask("scancel", f"--name={self.name}")


def requeue_if_running(job: str) -> None:
    """A job that Slurm is already ending or requeuing is left to it."""
    if ask(*SQUEUE, f"--jobs={job}", "--format=%T").split() == ["RUNNING"]:
        ask("scontrol", "requeue", job)
