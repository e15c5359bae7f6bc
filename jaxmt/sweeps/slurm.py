"""The Slurm executor: submitit job arrays. Each job runs the local executor on its own trial."""

import contextlib
import io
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

from jaxmt.config.schema import SlurmConfig
from jaxmt.models.pretrained import models as pretrained
from jaxmt.runtime import files, process, signals
from jaxmt.runtime.errors import InputError
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps import outcomes, slurm_options
from jaxmt.sweeps.local import run_trials
from jaxmt.sweeps.slots import Slot
from jaxmt.sweeps.slurm_environment import outside_allocation
from jaxmt.sweeps.slurm_queue import Queue, requeue_if_running
from jaxmt.sweeps.trials import Trial

MAX_ARRAY = 1000  # Slurm's default limit
MAX_POLL_SECONDS = 30
PORTS = range(20_000, 30_000)
# sbatch would put these before what the sweep's script says.
_OVERRULING = {
    "SBATCH_JOB_NAME": "a sweep finds its jobs by the name it gives them",
    "SBATCH_ARRAY_INX": "a sweep makes its own array",
    "SBATCH_WAIT": "a job gets its trial only once sbatch has returned",
}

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
        files.refresh(trials[0].run.path)
        # Otherwise the Hub's client would ask for news of each file, on a node that may be offline.
        if pretrained.is_fetched(trials[0].config, trials[0].run):
            slot.environment["HF_HUB_OFFLINE"] = "1"
        try:
            run_trials([trials], [slot], cancelled)
        except signals.Stopped as stop:
            if job.global_rank:  # to fail now could end the job before it is requeued
                return
            # In a pre-emption's grace time, Slurm would take an exit for the job's own end.
            files.refresh(trials[0].run.path, depth=0)
            if stop.number == signal.SIGTERM and not cancelled():
                requeue_if_running(job.job_id)
            sys.exit(128 + stop.number)

    def checkpoint(self, group: list[dict[str, Any]]) -> Any:
        """submitit asks what to requeue: the same call, since the run folder holds the state."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, group)


def check_available() -> None:
    for program in "sbatch", "srun":
        if not shutil.which(program):
            raise InputError(
                f"the slurm executor needs Slurm, and there is no {program} on the PATH"
            )
    for variable, reason in _OVERRULING.items():
        if variable in os.environ:
            raise InputError(f"unset {variable}: {reason}")


def submit(
    folder: SweepFolder, groups: Sequence[Sequence[Trial]], slurm: SlurmConfig, jobs: int | None
) -> None:
    import submitit
    from submitit.core import utils

    queue = Queue(folder)
    executor = submitit.SlurmExecutor(queue.folder, max_num_timeout=slurm.requeues)
    executor.update_parameters(
        job_name=queue.name,
        array_parallelism=jobs or MAX_ARRAY,
        stderr_to_stdout=True,
        wckey=None,
        **slurm_options.parameters(slurm),
    )
    for trial in itertools.chain(*groups):
        if not trial.reuses:
            pretrained.fetch(trial.config, trial.run)
    for start in range(0, len(groups), MAX_ARRAY):
        if folder.cancel_path.exists():
            raise signals.Stopped
        array = groups[start : start + MAX_ARRAY]
        for trial in itertools.chain(*array):  # a later plan keeps the trials that have a folder
            trial.run.path.mkdir(parents=True, exist_ok=True)
        with signals.deferred():
            calls = [[trial.to_json() for trial in group] for group in array]
            try:
                # submitit prints a refusal before it raises it.
                with outside_allocation(), contextlib.redirect_stderr(io.StringIO()):
                    made = executor.map_array(_Job(), calls)
            except (utils.FailedJobError, utils.FailedSubmissionError) as error:
                raise InputError(
                    f"Slurm refused the jobs: {' '.join(str(error).split())}"
                ) from None
            pairs = [(t, job.job_id) for g, job in zip(array, made, strict=True) for t in g]
            queue.add({trial.name: job for trial, job in pairs})
        log.info("Submitted %d trials as Slurm job %s", len(pairs), pairs[0][1].partition("_")[0])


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
        files.refresh(queue.folder, depth=0)
        if folder.cancel_path.exists() and not live:
            raise signals.Stopped
        for trial in [t for t in left if t.name not in live and not folder.cancel_path.exists()]:
            left.remove(trial)
            files.refresh(trial.run.path)
            job = queue.submitted()[trial.name]
            last = outcomes.last_line(queue.folder / f"{job}_0_log.out")
            outcomes.record_if_lost(trial, f"Slurm job {job} ended without a result: {last}")
            outcome = outcomes.describe(trial, trial.run.log_path)
            log.info("[%d/%d] %s", len(trials) - len(left), len(trials), outcome)
    # submitit hands a job its call as a pickle. A sweep that is passed on should hold none.
    for job in set(queue.submitted().values()) - {job.id for job in queue.live().values()}:
        for pattern in f"{job}_submitted.pkl", f"{job}_*_result.pkl":
            for path in queue.folder.glob(pattern):
                path.unlink(missing_ok=True)
