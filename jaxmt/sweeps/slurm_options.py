"""What a sweep asks of sbatch: the `slurm` settings, under the user's own `slurm.options`."""

import re
from typing import Any

from jaxmt.config.schema import SlurmConfig
from jaxmt.runtime.errors import InputError

Options = dict[str, str | bool]

_ONE_PROCESS = "a trial has one process on each of its slurm.nodes"
_JOB_NUMBER = "a sweep needs sbatch to submit its script and answer with the job's number"
# Why each of these is the sweep's to set.
_RELIED_ON = {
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
# Other ways to ask for what one of ours asks for, as patterns of NAME=VALUE.
_RIVALS = {
    "mem": r"mem-per-(cpu|gpu)=",
    "cpus-per-task": r"cpus-per-gpu=|tres-per-task=(.*,)?cpu",
    "gpus-per-node": r"gpus(-per-task|-per-socket)?=|(gres|tres-per-task)=(.*[,/:])?gpu\b",
}
_KNOWN = {
    *_RELIED_ON,
    *_RIVALS,
    *("partition", "account", "time", "nodes", "mem-per-cpu", "mem-per-gpu", "cpus-per-gpu"),
    *("gpus", "gpus-per-task", "gpus-per-socket", "gres", "tres-per-task"),
}


def parameters(slurm: SlurmConfig) -> dict[str, Any]:
    """For submitit's executor. Refuses options that the sweep could not work with."""
    given = _parse(slurm.options)
    ours = {
        "partition": slurm.partition,
        "account": slurm.account,
        "nodes": slurm.nodes,
        "cpus-per-task": slurm.cpus,
        "gpus-per-node": slurm.gpus,
        "mem": slurm.memory_gb and f"{slurm.memory_gb}G",
        "requeue": True,
    }
    for name, rival in _RIVALS.items():
        if any(re.match(rival, f"{key}={value}") for key, value in given.items()):
            del ours[name]
    options = {name: value for name, value in ours.items() if value} | given
    _check(given, options["nodes"])
    cpus = options.get("cpus-per-task")
    return {
        # submitit tells a time limit from a pre-emption by this number.
        "time": _minutes(given["time"]) if "time" in given else slurm.minutes,
        "ntasks_per_node": 1,
        "signal_delay_s": slurm.warning_seconds,
        # Some releases of srun do not take the job's number of cores over.
        "srun_args": [f"--cpus-per-task={cpus}"] if cpus else [],
        # Only under submitit's spelling does an option take the place of submitit's own.
        "additional_parameters": {name.replace("-", "_"): x for name, x in options.items()},
    }


def _parse(text: str) -> Options:
    """`--qos=long --exclusive`. Like sbatch, it takes the beginning of a name for the name."""
    options: Options = {}
    for word in text.split():
        name, equals, value = word.removeprefix("--").partition("=")
        name = name.replace("_", "-")
        meant = sorted(known for known in _KNOWN if known.startswith(name))
        options[meant[0] if len(meant) == 1 else name] = value if equals else True
    return options


def _check(given: Options, nodes: object) -> None:
    harmless = {
        "ntasks": re.escape(str(nodes)),
        "ntasks-per-node": "1",
        "tasks-per-node": "1",
        "signal": r"(R:)?(SIG)?USR2(@\d+)?",
    }
    for name, value in given.items():
        agrees = name in harmless and re.fullmatch(harmless[name], str(value))
        if name in _RELIED_ON and not agrees:
            raise InputError(f"slurm.options cannot set --{name}: {_RELIED_ON[name]}")


def _minutes(limit: str | bool) -> float:
    if str(limit).upper() in ("0", "-1", "INFINITE", "UNLIMITED"):
        return float("inf")
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(limit))):
        raise InputError("in slurm.options, --time takes MINUTES, H:M:S or DAYS-H:M:S")
    days, numbers = parts[1], list(map(int, parts[2].split(":")))
    units = (60, 1, 1 / 60) if days or len(numbers) == 3 else (1, 1 / 60)
    return 24 * 60 * int(days or 0) + sum(n * unit for n, unit in zip(numbers, units, strict=False))
