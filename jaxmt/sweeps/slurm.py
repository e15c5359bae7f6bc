"""The Slurm executor: submitit job arrays. Each job runs the local executor on its own trial."""

import itertools
import logging
import os
import shutil
import signal
import sys
import time
import zlib
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxmt import process, signals
from jaxmt.errors import InputError
from jaxmt.runs.sweep_folder import SweepFolder
from jaxmt.sweeps import outcomes
from jaxmt.sweeps.local import run_trials
from jaxmt.sweeps.slots import Slot
from jaxmt.sweeps.slurm_queue import Queue, requeue_if_running
from jaxmt.sweeps.trials import Trial

MAX_ARRAY = 1000  # Slurm's default limit
MAX_POLL_SECONDS = 30
PORTS = range(20_000, 30_000)

log = logging.getLogger(__name__)


class _Job:
    """What runs on each of a job's nodes. A signal reaches submitit only once the trial has saved,
    and a trial that dies is recorded by this process, which outlives it."""

    def __call__(self, group: list[dict[str, Any]]) -> None:
        import submitit

        process.set_up()
        logging.getLogger("submitit").propagate = False  # it prints for itself
        job = submitit.JobEnvironment()
        slot = Slot(f"{job.hostname}, job {job.job_id}")
        if job.num_tasks > 1:
            address = f"{job.hostnames[0]}:{PORTS[zlib.crc32(job.job_id.encode()) % len(PORTS)]}"
            slot = Slot(
                slot.name, coordinator=address, processes=job.num_tasks, rank=job.global_rank
            )
        trials = list(map(Trial.from_json, group))
        cancelled = SweepFolder(trials[0].run.path.parents[1]).cancel_path.exists
        try:
            run_trials([trials], [slot], cancelled)
        except signals.Stopped as stop:
            if job.global_rank:  # to fail now could end the job before it is requeued
                return
            # In a pre-emption's grace time, Slurm would take an exit for the job's own end.
            if stop.number == signal.SIGTERM and not cancelled():
                requeue_if_running(job.job_id)
            sys.exit(128 + stop.number)

    def checkpoint(self, group: list[dict[str, Any]]) -> Any:
        """submitit asks what to requeue: the same call, since the run folder holds the state."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, group)


def check_available() -> None:
    if not shutil.which("sbatch"):
        raise InputError("the slurm executor needs Slurm, and there is no sbatch on the PATH")
    if "SBATCH_JOB_NAME" in os.environ:
        raise InputError("unset SBATCH_JOB_NAME: a sweep finds its jobs by the name it gives them")


def submit(
    folder: SweepFolder, groups: Sequence[Sequence[Trial]], slurm: ConfigDict, jobs: int | None
) -> None:
    import submitit

    queue = Queue(folder)
    executor = submitit.SlurmExecutor(queue.folder, max_num_timeout=slurm.requeues)
    executor.update_parameters(
        job_name=queue.name,
        partition=slurm.partition or None,
        account=slurm.account or None,
        time=slurm.minutes,
        nodes=slurm.nodes,
        ntasks_per_node=1,
        cpus_per_task=slurm.cpus,
        gpus_per_node=slurm.gpus or None,
        mem=f"{slurm.memory_gb}G" if slurm.memory_gb else None,
        signal_delay_s=slurm.warning_seconds,
        array_parallelism=jobs or MAX_ARRAY,
        stderr_to_stdout=True,
        wckey=None,
        # Some releases of srun do not take the job's number of cores over.
        srun_args=[f"--cpus-per-task={slurm.cpus}"],
        additional_parameters={"requeue": True, **_options(slurm.options)},
    )
    for start in range(0, len(groups), MAX_ARRAY):
        if folder.cancel_path.exists():
            raise signals.Stopped
        array = groups[start : start + MAX_ARRAY]
        for trial in itertools.chain(*array):  # a later plan keeps the trials that have a folder
            trial.run.path.mkdir(parents=True, exist_ok=True)
        with signals.deferred():
            try:
                made = executor.map_array(_Job(), [[t.to_json() for t in g] for g in array])
            except submitit.core.utils.FailedJobError as error:
                raise InputError(
                    f"Slurm refused the jobs: {' '.join(str(error).split())}"
                ) from None
            pairs = [(t, job.job_id) for g, job in zip(array, made, strict=True) for t in g]
            queue.add({trial.name: job for trial, job in pairs})
        log.info("Submitted %d trials as Slurm job %s", len(pairs), pairs[0][1].partition("_")[0])


def _options(text: str) -> dict[str, Any]:
    """`--qos=long --exclusive`, as submitit's parameters."""
    pairs = (word.removeprefix("--").partition("=") for word in text.split())
    return {name: value if equals else True for name, equals, value in pairs}


def wait(folder: SweepFolder, trials: Sequence[Trial]) -> None:
    """Until these trials have left the queue. Stopping this leaves the jobs alone."""
    queue, left, pause = Queue(folder), list(trials), 1.0
    log.info("Waiting. After Ctrl-C the jobs go on; `jaxmt sweep cancel` stops them.")
    while left:
        time.sleep(pause)
        pause = min(1.05 * pause, MAX_POLL_SECONDS)
        try:
            live = queue.live()
        except OSError as error:
            log.warning("%s. Trying again.", error)
            continue
        if folder.cancel_path.exists() and not live:
            raise signals.Stopped
        for trial in [t for t in left if t.name not in live and not folder.cancel_path.exists()]:
            left.remove(trial)
            job = queue.submitted()[trial.name]
            last = outcomes.last_line(queue.folder / f"{job}_0_log.out")
            outcomes.record_if_lost(trial, f"Slurm job {job} ended without a result: {last}")
            outcome = outcomes.describe(trial, trial.run.log_path)
            log.info("[%d/%d] %s", len(trials) - len(left), len(trials), outcome)
    # submitit hands a job its call as a pickle. A sweep that is passed on should hold none.
    for job in set(queue.submitted().values()) - {job.id for job in queue.live().values()}:
        for path in queue.folder.glob(f"{job}_*.pkl"):
            path.unlink(missing_ok=True)
