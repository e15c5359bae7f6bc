"""Submitting from inside an allocation, without passing its shape on to the new jobs."""

import contextlib
import os
import re
from collections.abc import Iterator

# The beginnings of what sbatch, salloc and srun set for a job. Other variables are the user's or
# the site's, as are SLURM_CONF, SLURM_CLUSTERS, SLURM_JWT and SBATCH_*.
_OF_SLURM = """
    ARBITRARY_NODELIST ARRAY_ CLUSTER_NAME CONTAINER CPU DIST EXPORT_ENV GET_USER_ENV GPU GRES
    GTIDS HET_ JOB LABELIO LAUNCH_ LOCALID MEM_ NETWORK NNODES NODE NPROCS NTASKS OOM OPEN_MODE
    OVERCOMMIT PACK_ PMI PRIO_ PROCID PROFILE PTY_ RESTART_COUNT RLIMIT_ RUNTIME SCRIPT_ SHARDS_
    SRUN_ STD STEP SUBMIT_ TASK_PID TASKS_ THREADS_ TOPOLOGY_ TRES_ UMASK UNBUFFEREDIO
    WORKING_CLUSTER
"""
_OF_THE_JOB = re.compile(
    f"SLURM_({'|'.join(_OF_SLURM.split())})|SLURMD_|SRUN_DEBUG|PMIX?_(?!MCA_)"
    "|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)


@contextlib.contextmanager
def outside_allocation() -> Iterator[None]:
    """A job inherits the environment, and its srun would read the old job's memory, cores and
    GPUs there as requests. submitit's `clean_env` drops too much."""
    names = filter(_OF_THE_JOB.match, os.environ) if "SLURM_JOB_ID" in os.environ else ()
    hidden = {name: os.environ.pop(name) for name in list(names)}
    try:
        yield
    finally:
        os.environ.update(hidden)
