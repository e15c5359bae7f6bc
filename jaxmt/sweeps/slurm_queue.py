"""A sweep's jobs in Slurm's queue, as any shell on the cluster can find them."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from jaxmt import files
from jaxmt.runs.sweep_folder import SweepFolder

TIMEOUT_SECONDS = 120
_SQUEUE = "squeue", "--all", "--noheader"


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

    def live(self) -> dict[str, Job]:
        """The trials whose job is waiting or running."""
        if not self._record.exists() or not shutil.which("squeue"):
            return {}
        listed = _ask(*_SQUEUE, f"--name={self.name}", "--array", "--format=%i %T")
        jobs = {job.id: job for job in (Job(*line.split()) for line in listed.splitlines())}
        return {trial: jobs[id_] for trial, id_ in self.submitted().items() if id_ in jobs}

    def cancel(self) -> None:
        _ask("scancel", f"--name={self.name}")


def requeue_if_running(job: str) -> None:
    """A job that Slurm is already ending or requeuing is left to it."""
    if _ask(*_SQUEUE, f"--jobs={job}", "--format=%T").split() == ["RUNNING"]:
        _ask("scontrol", "requeue", job)


def _ask(*command: str) -> str:
    # Users set such variables to filter what these commands show, or to make them interactive.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} did not answer in {TIMEOUT_SECONDS} seconds") from None
    if done.returncode:
        raise OSError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
