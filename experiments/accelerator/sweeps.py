"""Parts 2, 6 and 7, which each train a sweep with the command that a user would give."""

import time
from collections.abc import Callable, Sequence

import msgspec

import jaxmt
from experiments.accelerator.part import POLL_SECONDS, OutOfTime, Part
from experiments.common import config_flags
from jaxmt.runtime import files
from jaxmt.store.folders import in_use
from jaxmt.store.results import Status
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.status import trial_statuses

AIM_SECONDS = 300  # for the Multi30k table
GIGABYTES = 4  # device memory for one job, with a margin
TINY = {"model.hidden_size": 8, "train.steps": 4, "decode.max_length_ratio": 0}
KILL_AFTER = 100  # the updates between the checkpoints of the sweep that is killed
PUBLISHED_BLEU = {"dev": 23.8, "test": 26.1}  # of global general, by Luong, Brevdo and Zhao (2017)


def kill_and_resume(part: Part) -> None:
    """Run part 6: kill a sweep on the toy corpus once a trial has a checkpoint, repeat its command,
    check that the trial goes on from there, and record the report's scores."""
    folder = SweepFolder(part.scratch / "sweep")
    steps = KILL_AFTER * (15 if part.tiny else 50)  # enough that a fast device is caught midway
    settings = {"train.checkpoint_every": KILL_AFTER, "train.steps": steps}
    options = ["--config=luong:toy", "--only=local_p-*"]
    options += config_flags(TINY | settings if part.tiny else settings)

    def runs() -> dict[str, RunFolder]:
        rows = folder.plan().rows if folder.exists() else []
        return {row.name: folder.run(row, 1) for row in rows}

    def midway() -> dict[str, int]:
        """Return the step of the latest checkpoint of each trial that has updates left."""
        latest = {name: max(run.checkpoints.steps(), default=0) for name, run in runs().items()}
        return {name: step for name, step in latest.items() if 0 < step < steps}

    _run_sweep(part, folder, options, lambda: bool(midway()))
    # The sweep's workers stop by themselves once it is gone.
    while any(in_use(run.path) for run in runs().values()) and part.seconds_left() > 0:
        time.sleep(POLL_SECONDS)
    part.figures["killed_at"] = killed = midway()
    if not (killed or part.failures):
        part.fail("kill", "no trial was midway through its training when the sweep ended")
    first_lines = {name: runs()[name].metrics()[:1] for name in killed}
    if part.failures or not _run_sweep(part, folder, options):
        return
    # A trial that began anew would have measured the speed of its first updates again.
    if restarted := [name for name in killed if runs()[name].metrics()[:1] != first_lines[name]]:
        part.fail("resume", f"{restarted[0]} began anew instead of resuming")
    rows = files.read_json(folder.path / "report.json")["rows"]
    part.figures["bleu"] = {row["name"]: row["bleu"]["mean"] for row in rows}


def table(part: Part) -> None:
    """Run part 2: train the whole Multi30k table from an empty cache, and record the total time and
    the report."""
    folder = SweepFolder(part.scratch / "table")
    options = ["--config=luong:multi30k", "--together=3"]
    if part.tiny:
        options += ["--config=luong:toy", "--only=local_p-dot", "--seeds=1,2", *config_flags(TINY)]
    part.figures["aim_seconds"] = AIM_SECONDS
    if _run_sweep(part, folder, options):
        part.figures["table_seconds"] = round(part.seconds(), 1)
        part.figures["report"] = files.read_json(folder.path / "report.json")


def iwslt(part: Part) -> None:
    """Run part 7: train the published IWSLT recipe, first for global general alone and then for the
    other rows. Its folder is kept, so that repeating the part resumes it."""
    folder = SweepFolder(part.scratch / "iwslt" if part.tiny else part.given.workdir.absolute())
    options, others = ["--config=luong:iwslt_published", "--seeds=1"], "*"
    if part.tiny:
        small = {"model.embed_size": 8, "train.shapes": 1, "data.max_length": 5}
        options += config_flags(TINY | small | {"decode.beam_size": 1})
        others = "local_p-dot"
    part.figures["published_bleu"] = PUBLISHED_BLEU
    for rows in "global-general", others:
        try:
            if not _run_sweep(part, folder, [*options, f"--only={rows}"]):
                return
        finally:
            if any(trial["status"] == Status.DONE for trial in part.figures.get("trials", ())):
                _store_results(part, folder)


def _store_results(part: Part, folder: SweepFolder) -> None:
    """Put the sweep's report into the part's figures, and its file of results beside the part's."""
    report, path = jaxmt.report(folder.path), part.path.with_suffix(".results.json.gz")
    part.figures["report"] = report.data
    path.unlink(missing_ok=True)  # Like the part's own file, it replaces that of an earlier check.
    report.store(path)


def _run_sweep(
    part: Part,
    folder: SweepFolder,
    options: Sequence[str],
    should_kill: Callable[[], bool] = lambda: False,
) -> bool:
    """Run `jaxmt sweep run`, and keep its trials' progress in the part's figures.

    Return True if it has finished, and False if it has failed or was killed because `should_kill`
    returned True. Raise `OutOfTime` if the part's time ends it.
    """
    part.figures["options"] = [*options, f"--jobs={part.processes_that_fit(GIGABYTES)}"]

    def observe() -> bool:
        keys = "row", "seed", "status", "step", "total_steps", "best_dev"
        trials = msgspec.to_builtins(trial_statuses(folder)) if folder.exists() else []
        part.figures["trials"] = [{key: trial[key] for key in keys} for trial in trials]
        return should_kill()

    line = "-m", "jaxmt", "sweep", "run", f"--workdir={folder.path}", *part.figures["options"]
    commands = {"sweep": part.python(*line)}
    if codes := part.run(commands, 1, observe):
        part.conclude(commands, codes)
    elif part.seconds_left() <= 0:
        raise OutOfTime
    return codes == {"sweep": 0}
