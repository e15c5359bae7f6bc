"""Part 2: train the whole Multi30k table with one command, from an empty cache."""

import msgspec

from experiments.accelerator.part import Part
from experiments.common import config_flags
from jaxmt.runtime import files
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.status import trial_statuses

AIM_SECONDS = 300
GIGABYTES = 4  # device memory for a row's three seeds, with a margin
TINY = {"model.hidden_size": 8, "train.steps": 4, "decode.max_length_ratio": 0}


def measure(part: Part) -> None:
    """Run part 2, and record each trial's progress, the total time and the report."""
    folder = SweepFolder(part.scratch / "table")
    options = [
        "--config=luong:multi30k",
        "--together=3",
        f"--jobs={part.processes_that_fit(GIGABYTES)}",
    ]
    if part.tiny:
        options += ["--config=luong:toy", "--only=local_p-dot", "--seeds=1,2", *config_flags(TINY)]
    part.figures |= {"options": options, "aim_seconds": AIM_SECONDS}

    def observe() -> None:
        keys = "row", "seed", "status", "step", "total_steps", "best_dev"
        trials = msgspec.to_builtins(trial_statuses(folder)) if folder.exists() else []
        part.figures["trials"] = [{key: trial[key] for key in keys} for trial in trials]

    line = "-m", "jaxmt", "sweep", "run", f"--workdir={folder.path}", *options
    commands = {"sweep": part.python(*line)}
    codes = part.run(commands, 1, observe)
    if (report := folder.path / "report.json").exists():
        part.figures["table_seconds"] = round(part.seconds(), 1)
        part.figures["report"] = files.read_json(report)
    part.conclude(commands, codes)
