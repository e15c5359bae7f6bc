"""Making an inference-only folder from one checkpoint of a run, or from the mean of several."""

import functools
import itertools
import logging
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxmt.config.merging import flatten, merge
from jaxmt.config.settings import EXPORT_FORMATS, portable
from jaxmt.metrics.applications import dev_cost
from jaxmt.nn import lora
from jaxmt.runtime.errors import InputError
from jaxmt.store import exported
from jaxmt.store.folders import folder_path
from jaxmt.store.ownership.outputs import check_is_free
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.tasks.task import task_of

Place = str | os.PathLike[str]

log = logging.getLogger(__name__)


def export(
    run: Place, output: Place, checkpoint: str | int = "best", *, format: str = "jaxmt"
) -> int:
    """Writes a new folder that `load` accepts, with the weights as safetensors and no optimiser
    state, or with `format="ctranslate2"` or `"transformers"` one for that library. LoRA's adapters
    are merged. Returns the checkpoint's step. A sweep's row stands for its seed with the best dev
    score."""
    return average(run, output, [checkpoint], format=format)[0]


def average(
    run: Place,
    output: Place,
    checkpoints: Sequence[str | int] | int | None = None,
    *,
    format: str = "jaxmt",
) -> list[int]:
    """As `export`, with each weight's mean over the named checkpoints, or over the last few: a
    number of them, or by default `train.keep_last`. Returns their steps."""
    if format not in EXPORT_FORMATS:
        raise InputError(f"the format must be one of {', '.join(EXPORT_FORMATS)}, not {format!r}")
    source, target = _chosen_run(run), folder_path(output).resolve()
    config = source.config()
    source.check_own_weights()
    check_is_free(folder_path(output))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} already exists; name a new folder")
    is_own = format == "jaxmt"
    write = (
        functools.partial(_write, source) if is_own else getattr(task_of(config), format)(source)
    )

    def read() -> tuple[list[int], dict[str, np.ndarray]]:
        steps = _steps(source, checkpoints, config.train.keep_last)
        return steps, _mean(source, steps)

    steps, weights = source.checkpoints.steadily(read)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(".partial", f".{target.name}.", target.parent))
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}") from None
    try:
        origin = source.export.record()["steps"] if source.export else steps
        write(scratch / "export", weights, origin)
        (scratch / "export").replace(target)
    finally:
        shutil.rmtree(scratch)
    if is_own and task_of(config).alignment_is_a_guess(source):
        log.warning("The run has not chosen on dev data which step aligns a word; nor has this")
    return steps


def _chosen_run(place: Place) -> RunFolder:
    """For a sweep's row, its best seed by the sweep's selection or else by train.best_metric."""
    given = RunFolder(place)
    path = Path(os.path.normpath(given.path))
    sweep = SweepFolder(path.parent)
    rows = sweep.plan().rows if sweep.exists() and not given.exists() else []
    if not (row := next((row for row in rows if row.name == path.name), None)):
        if rows and not path.exists():
            raise InputError(
                f"{path.name} is not a row; there are {', '.join(x.name for x in rows)}"
            )
        return given
    metric = sweep.choices().get("select", "none")
    metric = row.config["train.best_metric"] if metric == "none" else metric
    runs = (sweep.run(row, seed) for seed in row.seeds)
    results = {run: result for run in runs if (result := run.finished()) and not run.damage()}
    costs = {run: dev_cost(x, metric, row.config["decode.metric"]) for run, x in results.items()}
    if not (scored := {run: cost for run, cost in costs.items() if cost is not None}):
        raise InputError(f"no seed of {row.name} has a dev {metric} to choose by; name ROW/seed-N")
    best = min(scored, key=scored.__getitem__)
    log.info("Of %d seeds, %s has the best dev %s", len(scored), best.path.name, metric)
    return best


def _write(
    source: RunFolder, path: Path, weights: Mapping[str, np.ndarray], steps: Sequence[int]
) -> None:
    folder = RunFolder(path)
    record = source.export.record() if source.export else {"steps": steps}
    exported.write(folder.path, weights, record | source.chosen_alignments())
    parts = source.manifest(), source.tokenizers(), source.dictionary()
    settings = portable(flatten(source.config())) | {"train.lora.rank": 0, "train.freeze": ""}
    if trained_on := source.trained_on():
        folder.write_trained_on(trained_on)
    folder.create(merge(settings), *parts)


def _steps(run: RunFolder, wanted: Sequence[str | int] | int | None, default: int) -> list[int]:
    unscored = set() if run.export else run.checkpoints.unscored()
    kept = [step for step in run.checkpoints.finished_steps() if step not in unscored]
    if wanted is None:
        wanted = kept[-default:] or ["latest"]
    elif isinstance(wanted, int):
        if not 1 <= wanted <= len(kept):
            raise InputError(
                f"cannot average the last {wanted} checkpoints: {run.path} has {len(kept)}, "
                "and train.keep_last sets how many are kept"
            )
        wanted = kept[-wanted:]
    if isinstance(wanted, str) or not wanted:
        raise InputError("give a list of checkpoints, or how many of the last ones to take")
    return sorted({run.checkpoints.find(which, "weights") for which in wanted})


def _mean(run: RunFolder, steps: Sequence[int]) -> dict[str, np.ndarray]:
    """Array by array, so that the checkpoints are never all in memory."""
    stored, alpha = [run.checkpoints.weights(step) for step in steps], run.config().train.lora.alpha
    mean = {}
    for name in itertools.filterfalse(lora.is_adapter, stored[0]):
        total = np.zeros(stored[0][name].shape, np.float64)
        for weights in stored:
            own = {key: weights[key].read() for key in (name, *lora.pair(name)) if key in weights}
            total += lora.merged(own, alpha)[name]
        mean[name] = (total / len(steps)).astype(stored[0][name].dtype)
    return mean
