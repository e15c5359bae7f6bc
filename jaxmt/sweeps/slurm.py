"""The Slurm executor: submit job arrays. Each job runs the local executor on its own trials."""

import contextlib
import io
import itertools
import logging
import os
import re
import shutil
import signal
import sys
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from jaxmt.config.schema import SlurmConfig, TrackerConfig
from jaxmt.models.pretrained import models as pretrained
from jaxmt.runtime import files, process, signals
from jaxmt.runtime.digests import digest_bytes
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.slurm import SQUEUE, TIMEOUT_SECONDS, run_command
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.local import last_line, run_trials
from jaxmt.sweeps.resources import Slot
from jaxmt.sweeps.trials import Group, HostPlace, PackedTrial, Trial
from jaxmt.tracking.sending import tracked_runs

if TYPE_CHECKING:
    from submitit.helpers import DelayedSubmission

# The options of sbatch by name. One that takes no value is True.
Options = dict[str, str | int | bool]

MAX_ARRAY = 1000  # Slurm's default limit on the jobs in one array
MAX_POLL_SECONDS = 30
PORTS = range(20_000, 30_000)  # where the hosts of one trial meet
RUNNING = "RUNNING"

_ONE_PROCESS = "a trial has one process on each of its slurm.nodes"
_JOB_NUMBER = "a sweep needs sbatch to submit its script and answer with the job's number"
# The options that slurm.options may not change, each with the reason.
_RESERVED_OPTIONS = {
    "job-name": "a sweep finds its jobs by the name it gives them",
    "array": "a sweep makes the array; --jobs limits how many trials run at once",
    "signal": "trials save on USR2; slurm.warning_seconds says when",
    "no-requeue": "trials go on by being requeued; slurm.requeues limits that",
    "clusters": "a sweep looks for its jobs on the default cluster, which SLURM_CLUSTERS sets",
    **dict.fromkeys(("ntasks", "ntasks-per-node", "tasks-per-node"), _ONE_PROCESS),
    "ntasks-per-gpu": _ONE_PROCESS,
    **dict.fromkeys(("wrap", "wait", "test-only", "parsable", "quiet"), _JOB_NUMBER),
    **dict.fromkeys(("help", "usage", "version"), _JOB_NUMBER),
}
# These variables would override the sweep's script, so they are refused, each for its reason.
_RESERVED_VARIABLES = {
    "SBATCH_JOB_NAME": _RESERVED_OPTIONS["job-name"],
    "SBATCH_ARRAY_INX": _RESERVED_OPTIONS["array"],
    "SBATCH_SIGNAL": _RESERVED_OPTIONS["signal"],
    "SBATCH_NO_REQUEUE": _RESERVED_OPTIONS["no-requeue"],
    "SBATCH_CLUSTERS": _RESERVED_OPTIONS["clusters"],
    "SBATCH_WAIT": "a job gets its trial only once sbatch has returned",
}
# The user's options that replace one of the sweep's by another name, as patterns of NAME=VALUE.
_ALTERNATIVES = {
    "mem": r"mem-per-(cpu|gpu)=",
    "cpus-per-task": r"cpus-per-gpu=|tres-per-task=(.*,)?cpu",
    "gpus-per-node": r"gpus(-per-task|-per-socket)?=|(gres|tres-per-task)=(.*[,/:])?gpu\b",
}
_KNOWN_OPTIONS = {
    *_RESERVED_OPTIONS,
    *_ALTERNATIVES,
    *("partition", "account", "time", "nodes", "mem-per-cpu", "mem-per-gpu", "cpus-per-gpu"),
    *("gpus", "gpus-per-task", "gpus-per-socket", "gres", "tres-per-task"),
}
# How the variables begin, after SLURM_, that sbatch, salloc and srun set for a job. The others are
# the user's or the site's, as are SLURM_CONF, SLURM_CLUSTERS, SLURM_JWT and SBATCH_*.
_JOB_PREFIXES = """
    ARBITRARY_NODELIST ARRAY_ CLUSTER_NAME CONTAINER CPU DIST EXPORT_ENV GET_USER_ENV GPU GRES
    GTIDS HET_ JOB LABELIO LAUNCH_ LOCALID MEM_ NETWORK NNODES NODE NPROCS NTASKS OOM OPEN_MODE
    OVERCOMMIT PACK_ PMI PRIO_ PROCID PROFILE PTY_ RESTART_COUNT RLIMIT_ RUNTIME SCRIPT_ SHARDS_
    SRUN_ STD STEP SUBMIT_ TASK_PID TASKS_ THREADS_ TOPOLOGY_ TRES_ UMASK UNBUFFEREDIO
    WORKING_CLUSTER
"""
_JOB_VARIABLE = re.compile(
    f"SLURM_({'|'.join(_JOB_PREFIXES.split())})|SLURMD_|SRUN_DEBUG|PMIX?_(?!MCA_)"
    "|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)

log = logging.getLogger(__name__)


class QueuedJob(NamedTuple):
    id: str
    state: str | None  # Slurm's word, such as PENDING or RUNNING, or None if Slurm did not answer


class Queue:
    """A sweep's jobs in Slurm's queue, as any shell on the cluster can find them.

    The jobs are named after the folder's path. A copy of the folder therefore has none, and a job
    number that Slurm has given out again is never mistaken for one of the sweep's.
    """

    def __init__(self, sweep: SweepFolder) -> None:
        self.folder = sweep.path / "slurm"
        self.job_name = "jaxmt-" + digest_bytes(os.fsencode(sweep.path.resolve()))[:12]
        self._record = self.folder / "jobs.json"

    def submitted(self) -> dict[str, str]:
        """Return the id of each trial's latest job, by the trial's name."""
        return files.read_json(self._record) if self._record.exists() else {}

    def add(self, job_ids: Mapping[str, str]) -> None:
        """Record the ids of jobs that have just been submitted, by their trials' names."""
        files.write_json(self._record, {**self.submitted(), **job_ids})

    def live(self, seconds: float = TIMEOUT_SECONDS) -> dict[str, QueuedJob]:
        """Return the jobs that are waiting or running, by their trials' names. Raise an `OSError`
        if Slurm does not answer within `seconds`."""
        if not self._record.exists() or not shutil.which("squeue"):
            return {}
        options = f"--name={self.job_name}", "--array", "--format=%i %T"
        listing = run_command(*SQUEUE, *options, seconds=seconds)
        states = dict(re.findall(r"^(\S+) (\S+)$", listing, re.MULTILINE))
        submitted = self.submitted().items()
        return {trial: QueuedJob(job, states[job]) for trial, job in submitted if job in states}

    def cancel(self) -> None:
        run_command("scancel", f"--name={self.job_name}")


def check_available() -> None:
    """Refuse a machine without Slurm, or an environment that would override the sweep's script."""
    for program in "sbatch", "srun":
        if not shutil.which(program):
            raise InputError(
                f"the slurm executor needs Slurm, and there is no {program} on the PATH"
            )
    for variable, reason in _RESERVED_VARIABLES.items():
        if variable in os.environ:
            raise InputError(f"unset {variable}: {reason}")


def submit(
    folder: SweepFolder,
    groups: Sequence[Group],
    slurm: SlurmConfig,
    jobs: int | None,
    tracker: TrackerConfig,
) -> None:
    """Submit a Slurm job for each group of trials, of which at most `jobs` run at once, and record
    their ids. Pretrained models are downloaded first, since the nodes may be offline."""
    import submitit
    from submitit.core import utils

    queue = Queue(folder)
    executor = submitit.SlurmExecutor(queue.folder, max_num_timeout=slurm.requeues)
    executor.update_parameters(
        job_name=queue.job_name,
        array_parallelism=jobs or MAX_ARRAY,
        stderr_to_stdout=True,
        wckey=None,
        **submitit_parameters(slurm),
    )
    for trial in itertools.chain(*groups):
        if not trial.reuses:
            pretrained.fetch(trial.config, trial.run)
    for start in range(0, len(groups), MAX_ARRAY):
        if folder.cancel_path.exists():
            raise signals.Stopped
        array = groups[start : start + MAX_ARRAY]
        for trial in itertools.chain(*array):  # A later plan keeps the trials that have a folder.
            trial.run.path.mkdir(parents=True, exist_ok=True)
        with signals.deferred():
            calls = [[trial.pack() for trial in group] for group in array]
            try:
                # submitit prints a refusal before it raises it.
                with outside_allocation(), contextlib.redirect_stderr(io.StringIO()):
                    submitted = executor.map_array(_NodeTask(tracker), calls)
            except (utils.FailedJobError, utils.FailedSubmissionError) as error:
                reason = " ".join(str(error).split())
                raise InputError(f"Slurm refused the jobs: {reason}") from None
            pairs = zip(array, submitted, strict=True)
            job_ids = {trial.name: job.job_id for group, job in pairs for trial in group}
            queue.add(job_ids)
        array_id = submitted[0].job_id.partition("_")[0]
        log.info("Submitted %d trials as Slurm job %s", len(job_ids), array_id)


def wait(folder: SweepFolder, trials: Sequence[Trial]) -> None:
    """Wait until these trials have left Slurm's queue, and record a failure for any that ended
    without a result. Interrupting the wait leaves the jobs alone."""
    queue, unfinished, pause = Queue(folder), list(trials), 1.0
    log.info("Waiting. After Ctrl-C the jobs go on; `jaxmt sweep cancel` stops them.")
    while unfinished:
        time.sleep(pause)
        pause = min(1.05 * pause, MAX_POLL_SECONDS)
        try:
            live = queue.live()
        except OSError as error:
            log.warning("%s. Trying again.", error)
            continue
        files.refresh(queue.folder, depth=0)
        if folder.cancel_path.exists():
            if not live:
                raise signals.Stopped
            continue
        for trial in [trial for trial in unfinished if trial.name not in live]:
            unfinished.remove(trial)
            files.refresh(trial.run.path)
            job = queue.submitted()[trial.name]
            last_words = last_line(queue.folder / f"{job}_0_log.out")
            trial.record_failure_if_lost(f"Slurm job {job} ended without a result: {last_words}")
            outcome = trial.describe_outcome(trial.run.log_path)
            log.info("[%d/%d] %s", len(trials) - len(unfinished), len(trials), outcome)
    # submitit hands a job its call as a pickle. A sweep that is passed on should hold none.
    for job in set(queue.submitted().values()) - {job.id for job in queue.live().values()}:
        for pattern in f"{job}_submitted.pkl", f"{job}_*_result.pkl":
            for path in queue.folder.glob(pattern):
                path.unlink(missing_ok=True)


class _NodeTask:
    """What runs on each node of a job. It starts a worker, so a signal reaches submitit only once
    the trial has saved, and a trial that dies is recorded by this process, which outlives it."""

    # A job that an earlier release has queued is unpickled without one.
    _tracker: TrackerConfig | None = None

    def __init__(self, tracker: TrackerConfig) -> None:
        self._tracker = tracker

    def __call__(self, group: list[PackedTrial]) -> None:
        """Run the trials on this node. The job's first node also sends them to any tracker."""
        import submitit

        process.set_up()
        logging.getLogger("submitit").propagate = False  # It prints its messages itself.
        with contextlib.ExitStack() as stack:
            if self._tracker and not submitit.JobEnvironment().global_rank:
                stack.enter_context(tracked_runs(self._tracker, [Path(x.path) for x in group]))
            self._run(group)

    def _run(self, group: list[PackedTrial]) -> None:
        """Run the trials in a worker process. If Slurm pre-empts the job, requeue it once they have
        saved."""
        import submitit

        job, host = submitit.JobEnvironment(), None
        if job.num_tasks > 1:
            port = PORTS[zlib.crc32(job.job_id.encode()) % len(PORTS)]
            host = HostPlace(f"{job.hostnames[0]}:{port}", job.num_tasks, job.global_rank)
        slot = Slot(f"{job.hostname}, job {job.job_id}", host=host)
        trials = [trial.unpack() for trial in group]
        run = trials[0].run
        cancelled = SweepFolder(run.path.parents[1]).cancel_path.exists
        files.refresh(run.path)
        # Otherwise the Hub's client would ask for news of each file, on a node that may be offline.
        if pretrained.is_fetched(trials[0].config, run):
            slot.environment["HF_HUB_OFFLINE"] = "1"
        try:
            run_trials([trials], [slot], cancelled)
        except signals.Stopped as stop:
            if job.global_rank:  # To fail now could end the job before it is requeued.
                return
            # In a pre-emption's grace time, Slurm would take an exit for the job's own end.
            files.refresh(run.path, depth=0)
            if stop.number == signal.SIGTERM and not cancelled():
                _requeue_if_running(job.job_id)
            sys.exit(128 + stop.number)

    def checkpoint(self, group: list[PackedTrial]) -> "DelayedSubmission":
        """Tell submitit what to requeue: the same call, since the run folder holds the state."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, group)


def _requeue_if_running(job_id: str) -> None:
    """Put the job back into the queue, unless Slurm is already ending or requeuing it."""
    if run_command(*SQUEUE, f"--jobs={job_id}", "--format=%T").split() == [RUNNING]:
        run_command("scontrol", "requeue", job_id)


@contextlib.contextmanager
def outside_allocation() -> Iterator[None]:
    """Hide the variables of the Slurm job that this process runs in, if any, during the block.

    A new job inherits the environment, and its srun would read the old job's memory, cores and
    GPUs there as requests. submitit's `clean_env` drops too much.
    """
    names = filter(_JOB_VARIABLE.match, os.environ) if "SLURM_JOB_ID" in os.environ else ()
    hidden = {name: os.environ.pop(name) for name in list(names)}
    try:
        yield
    finally:
        os.environ.update(hidden)


class SubmititParameters(TypedDict):
    time: float  # in minutes. submitit tells a time limit from a pre-emption by this number.
    ntasks_per_node: int
    signal_delay_s: int
    srun_args: list[str]
    additional_parameters: Options


def submitit_parameters(slurm: SlurmConfig) -> SubmititParameters:
    """Return what the `slurm` settings ask of sbatch, with the user's slurm.options on top. Refuse
    options with which the sweep could not work."""
    given = _parse_options(slurm.options)
    from_settings: Options = {
        "partition": slurm.partition,
        "account": slurm.account,
        "nodes": slurm.nodes,
        "cpus-per-task": slurm.cpus,
        "gpus-per-node": slurm.gpus,
        "mem": slurm.memory_gb and f"{slurm.memory_gb}G",
        "requeue": True,
    }
    for name, alternative in _ALTERNATIVES.items():
        if any(re.match(alternative, f"{key}={value}") for key, value in given.items()):
            del from_settings[name]
    options = {name: value for name, value in from_settings.items() if value} | given
    _check_options(given, nodes=str(options["nodes"]))
    cpus = options.get("cpus-per-task")
    return SubmititParameters(
        time=_minutes(str(given["time"])) if "time" in given else slurm.minutes,
        ntasks_per_node=1,
        signal_delay_s=slurm.warning_seconds,
        # Some releases of srun do not take the job's number of cores over.
        srun_args=[f"--cpus-per-task={cpus}"] if cpus else [],
        # Only under submitit's spelling does an option take the place of submitit's own.
        additional_parameters={name.replace("-", "_"): value for name, value in options.items()},
    )


def _parse_options(text: str) -> Options:
    """Return the options in a text such as "--qos=long --exclusive". As in sbatch, the beginning of
    a name stands for the name if it fits only one."""
    options: Options = {}
    for word in text.split():
        name, equals, value = word.removeprefix("--").partition("=")
        name = name.replace("_", "-")
        matches = [known for known in _KNOWN_OPTIONS if known.startswith(name)]
        options[matches[0] if len(matches) == 1 else name] = value if equals else True
    return options


def _check_options(given: Options, nodes: str) -> None:
    """Refuse sbatch options that the sweep must set itself, such as --job-name. A few are allowed
    with the value that it needs, such as --ntasks equal to the number of `nodes`."""
    harmless_values = {
        "ntasks": re.escape(nodes),
        "ntasks-per-node": "1",
        "tasks-per-node": "1",
        "signal": r"(R:)?(SIG)?USR2(@\d+)?",
    }
    for name, value in given.items():
        is_harmless = name in harmless_values and re.fullmatch(harmless_values[name], str(value))
        if name in _RESERVED_OPTIONS and not is_harmless:
            raise InputError(f"slurm.options cannot set --{name}: {_RESERVED_OPTIONS[name]}")


def _minutes(time_limit: str) -> float:
    """Return a time limit in any of sbatch's forms, such as "90" or "1-2:30", in minutes."""
    if time_limit.upper() in ("0", "-1", "INFINITE", "UNLIMITED"):
        return float("inf")
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time_limit)):
        raise InputError("in slurm.options, --time takes MINUTES, H:M:S or DAYS-H:M:S")
    days, numbers = parts[1], list(map(int, parts[2].split(":")))
    units = (60, 1, 1 / 60) if days or len(numbers) == 3 else (1, 1 / 60)
    return 24 * 60 * int(days or 0) + sum(n * unit for n, unit in zip(numbers, units, strict=False))
