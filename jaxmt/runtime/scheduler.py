"""Asking Slurm through its commands."""

import functools
import os
import re
import subprocess
import time
from typing import NamedTuple

TIMEOUT_SECONDS = 120
BRIEF_SECONDS = 20  # for a question whose answer one can do without
SQUEUE = "squeue", "--all", "--noheader"
# Any other state, such as SUSPENDED or COMPLETING, may still have processes.
_WITHOUT_PROCESSES = re.compile(
    "PENDING|COMPLETED|CANCELLED|FAILED|TIMEOUT|PREEMPTED|NODE_FAIL|OUT_OF_MEMORY|DEADLINE"
)
_REMEMBERED_SECONDS = 30


class Attempt(NamedTuple):
    """A job, from one start to its end or its next requeuing."""

    cluster: str
    user: int
    job: str
    restarts: int


def ask(*command: str, seconds: float = TIMEOUT_SECONDS) -> str:
    """What the command prints. Any failure is an `OSError` of one line."""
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


def own_attempt() -> Attempt | None:
    """The Slurm job that this process ends with, if any. A `salloc` shell outlives its job."""
    if not {"SLURMD_NODENAME", "SLURM_CLUSTER_NAME", "SLURM_JOB_ID"} <= os.environ.keys():
        return None
    restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    return Attempt(
        os.environ["SLURM_CLUSTER_NAME"], os.getuid(), os.environ["SLURM_JOB_ID"], restarts
    )


def has_ended(attempt: Attempt) -> bool:
    """True only if Slurm confirms it, so False for the jobs of another cluster or another user."""
    period = time.monotonic() // _REMEMBERED_SECONDS
    if attempt.user != os.getuid() or attempt.cluster != _cluster(period):
        return False
    return _has_ended(attempt, period)


@functools.lru_cache(1)
def _cluster(_period: float) -> str | None:
    try:
        settings = ask("scontrol", "show", "config", seconds=BRIEF_SECONDS)
    except OSError:
        return None
    named = re.search(r"^ClusterName\s*= (\S+)", settings, re.MULTILINE)
    return named[1] if named else None


@functools.lru_cache
def _has_ended(attempt: Attempt, _period: float) -> bool:
    which = f"--user={attempt.user}", "--states=all", "--Format=JobID,State,RestartCnt"
    try:
        listed = ask(*SQUEUE, *which, seconds=BRIEF_SECONDS)
    except OSError:
        return False
    for words in map(str.split, listed.splitlines()):
        if words[:1] == [attempt.job]:
            _, state, restarts = words
            begun_again = state == "RUNNING" and int(restarts) > attempt.restarts
            return begun_again or bool(_WITHOUT_PROCESSES.fullmatch(state))
    return True
