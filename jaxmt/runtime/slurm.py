"""Running Slurm's commands, and finding out whether a job has ended."""

import functools
import os
import re
import subprocess
import time
from typing import NamedTuple

TIMEOUT_SECONDS = 120
BRIEF_SECONDS = 20  # the timeout of a query whose answer is not essential
SQUEUE = "squeue", "--all", "--noheader"
# Any other state, such as SUSPENDED or COMPLETING, may still have processes.
_WITHOUT_PROCESSES = re.compile(
    "PENDING|COMPLETED|CANCELLED|FAILED|TIMEOUT|PREEMPTED|NODE_FAIL|OUT_OF_MEMORY|DEADLINE"
)
_REMEMBERED_SECONDS = 30  # how long an answer of Slurm's is reused


class Attempt(NamedTuple):
    """One start of a Slurm job, which lasts until the job ends or is requeued."""

    cluster: str
    user: int
    job: str
    restarts: int


def run_command(*command: str, seconds: float = TIMEOUT_SECONDS) -> str:
    """Run one of Slurm's commands and return what it prints. Raise `OSError` if it fails or
    hangs."""
    # Users set such variables to filter what these commands show, or to make them interactive.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} did not answer in {seconds} seconds") from None
    if done.returncode:
        raise OSError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def current_attempt() -> Attempt | None:
    """Return the Slurm job whose end would end this process, if there is one. A `salloc` shell has
    none, since it outlives its job."""
    if not {"SLURMD_NODENAME", "SLURM_CLUSTER_NAME", "SLURM_JOB_ID"} <= os.environ.keys():
        return None
    restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    return Attempt(
        os.environ["SLURM_CLUSTER_NAME"], os.getuid(), os.environ["SLURM_JOB_ID"], restarts
    )


def has_ended(attempt: Attempt) -> bool:
    """Return True if Slurm confirms that this start of a job has ended or was requeued. It cannot
    confirm that for a job of another cluster or another user."""
    period = time.monotonic() // _REMEMBERED_SECONDS
    if attempt.user != os.getuid() or attempt.cluster != _cluster(period):
        return False
    return _has_ended(attempt, period)


@functools.lru_cache(1)
def _cluster(_period: float) -> str | None:
    """Return this cluster's name, if Slurm answers. A new `_period` makes the cached answer
    expire."""
    try:
        settings = run_command("scontrol", "show", "config", seconds=BRIEF_SECONDS)
    except OSError:
        return None
    named = re.search(r"^ClusterName\s*= (\S+)", settings, re.MULTILINE)
    return named[1] if named else None


@functools.lru_cache
def _has_ended(attempt: Attempt, _period: float) -> bool:
    """Return True if `squeue` shows that this start of a job has no processes left, or no longer
    lists the job. A new `_period` makes the cached answer expire."""
    flags = f"--user={attempt.user}", "--states=all", "--Format=JobID,State,RestartCnt"
    try:
        listed = run_command(*SQUEUE, *flags, seconds=BRIEF_SECONDS)
    except OSError:
        return False
    for words in map(str.split, listed.splitlines()):
        if words[:1] == [attempt.job]:
            _, state, restarts = words
            has_restarted = state == "RUNNING" and int(restarts) > attempt.restarts
            return has_restarted or bool(_WITHOUT_PROCESSES.fullmatch(state))
    return True
