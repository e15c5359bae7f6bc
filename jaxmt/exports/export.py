"""`export` and `average`: a folder for inference, from one checkpoint or the mean of several.

jaxmt's own format is written here. The other two have modules of their own.
"""

import dataclasses
import functools
import itertools
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from jaxmt.config.merging import merge
from jaxmt.exports.ctranslate.writer import CTranslate2Writer
from jaxmt.exports.to_transformers import TransformersWriter
from jaxmt.nn import lora
from jaxmt.runtime.errors import InputError
from jaxmt.store.checkpoints import DIVERGED, ExportRecord, write_export
from jaxmt.store.folders import folder_path
from jaxmt.store.ownership.outputs import check_is_free
from jaxmt.store.results import Status
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import Row, SweepFolder
from jaxmt.tasks import traits
from jaxmt.tasks.opened import OpenedModel, PathLike

log = logging.getLogger(__name__)


def export(
    run: PathLike | OpenedModel,
    output: PathLike,
    checkpoint: str | int = "best",
    *,
    format: str = "jaxmt",
) -> int:
    """Write one checkpoint of a run as a new folder for inference, and return its step.

    The folder has no optimiser state and no training data, and LoRA's adapters are merged into the
    weights. It appears only once it is complete.

    Args:
        run: A run's folder. A sweep's row, as `SWEEP/ROW`, stands for that row's seed with the best
            dev score. It may also be a model from `load` or `with_model`, with edited weights.
        output: The folder to write. It must not exist yet, or be empty.
        checkpoint: "best", "latest", or the step of a checkpoint that the run has kept.
        format: "jaxmt" writes a folder that `load` accepts, with the weights as safetensors.
            "ctranslate2" writes one for CTranslate2, which takes a translation Transformer of
            standard parts, and "ctranslate2-int8" a smaller and faster one. "transformers" writes
            one for that library, if the run began from a pretrained T5 or Marian model.

    Raises:
        InputError: If the run or the checkpoint cannot be read, the output is taken, or the model
            does not fit the format.
    """
    if not isinstance(run, OpenedModel):
        return average(run, output, [checkpoint], format=format)[0]
    if checkpoint != "best":
        raise InputError("an opened model has only its own weights: choose a checkpoint in `load`")
    source, weights = run.as_stored()
    return _write(source, output, format, lambda: ([run.step], weights), run.has_edited_weights)[0]


def average(
    run: PathLike,
    output: PathLike,
    checkpoints: Sequence[str | int] | int | None = None,
    *,
    format: str = "jaxmt",
) -> list[int]:
    """Write the mean of several checkpoints as a new folder for inference, and return their steps.

    Each weight is averaged separately. In all else this is the same as `export`.

    Args:
        run: As for `export`.
        output: As for `export`.
        checkpoints: A list of checkpoints, each "best", "latest" or a step; or a number, to take
            that many of the last ones. By default, the last `train.keep_last` are taken.
        format: As for `export`.

    Returns:
        The steps that were averaged, in ascending order.
    """
    source = _run_to_export(run)

    def read() -> tuple[list[int], dict[str, np.ndarray]]:
        if checkpoints != [DIVERGED]:
            _check_did_not_diverge_at_once(source)
        steps = _chosen_steps(source, checkpoints, source.config().train.keep_last)
        return steps, _mean_weights(source, steps)

    return _write(source, output, format, lambda: source.checkpoints.retry_if_pruned(read))


def _write(
    source: RunFolder,
    output: PathLike,
    format: str,
    read: Callable[[], tuple[list[int], dict[str, np.ndarray]]],
    is_edited: bool = False,
) -> list[int]:
    """Write an export of the run `source`, and return the steps that its weights come from. `read`
    gives those steps and the weights, and is called once everything else has been checked."""
    if format not in WRITERS:
        raise InputError(f"the format must be one of {', '.join(WRITERS)}, not {format!r}")
    target = folder_path(output).resolve()
    source.config()  # This refuses a folder that is no run.
    source.check_own_weights()
    check_is_free(folder_path(output))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} already exists; name a new folder")
    writer = WRITERS[format](source)
    steps, weights = read()
    if broken := next((name for name, x in weights.items() if np.isnan(x).any()), None):
        log.warning("%s has values that are not numbers, so the export may be unusable", broken)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(".partial", f".{target.name}.", target.parent))
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}") from None
    try:
        # An export of an export still comes from the checkpoints of the first.
        origin = source.export.read_record() if source.export else ExportRecord(steps)
        origin = dataclasses.replace(origin, edited=origin.edited or is_edited)
        writer.write(scratch / "export", weights, origin)
        (scratch / "export").replace(target)
    finally:
        shutil.rmtree(scratch)
    return steps


class Writer(Protocol):
    """Writes one run's model in one format. Constructing it refuses a run that does not fit."""

    def write(self, folder: Path, weights: Mapping[str, np.ndarray], origin: ExportRecord) -> None:
        """Write a new `folder` with these weights, whose `origin` names their checkpoints."""


class JaxmtWriter:
    """Writes a run's model as a folder that `load` accepts. It takes any run."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run

    def write(self, folder: Path, weights: Mapping[str, np.ndarray], origin: ExportRecord) -> None:
        """Write the weights into `folder`, with the run's settings, tokenizers, dictionary and
        manifest.

        A warning is logged if no dev set has chosen which decoder step's attention aligns words.
        """
        run, exported = self._run, RunFolder(folder)
        write_export(
            exported.path, weights, ExportRecord(origin.steps, *run.alignments(), origin.edited)
        )
        if trained_on := run.trained_on():
            exported.write_trained_on(trained_on)
        # The adapters are merged by now, so the settings must no longer ask for any.
        config = merge(run.config(), {"train.lora.rank": 0, "train.freeze": ""})
        parts = run.read_manifest(), run.tokenizers(), run.dictionary()
        exported.create(config, *parts, hide_folders=True)
        if traits.alignment_is_a_guess(run):
            log.warning(
                "The run has not chosen on dev data which decoder step's attention aligns a word, "
                "so the export's alignments may be off by one word. Train with a dev set, or set "
                "decode.alignment."
            )


WRITERS: dict[str, Callable[[RunFolder], Writer]] = {
    "jaxmt": JaxmtWriter,
    "ctranslate2": CTranslate2Writer,
    "ctranslate2-int8": functools.partial(CTranslate2Writer, number_type="int8"),
    "transformers": TransformersWriter,
}


def _run_to_export(path: PathLike) -> RunFolder:
    """Return the run at this path or, if the path names a sweep's row, that row's best seed."""
    run = RunFolder(path)
    path = Path(os.path.normpath(run.path))
    sweep = SweepFolder(path.parent)
    if run.exists() or not sweep.exists():
        return run
    rows = {row.name: row for row in sweep.plan().rows}
    if path.name in rows:
        return _best_seed(sweep, rows[path.name])
    if rows and not path.exists():
        raise InputError(f"{path.name} is not a row; there are {', '.join(rows)}")
    return run


def _best_seed(sweep: SweepFolder, row: Row) -> RunFolder:
    """Return the row's finished run with the best dev score, and log which seed that is.

    The metric is the one given to the sweep's `--select`, or else the row's train.best_metric.
    """
    metric = sweep.stored_choices().select or "none"
    if metric == "none":
        metric = row.config["train.best_metric"]
    costs: dict[RunFolder, float] = {}
    for run in (sweep.run(row, seed) for seed in row.seeds):
        result = run.finished_result()
        if result and not run.damage():
            cost = result.dev_cost(metric, row.config["decode.metric"])
            if cost is not None:
                costs[run] = cost
    if not costs:
        raise InputError(
            f"no seed of {row.name} has a dev {metric} to choose by; name one seed's folder, as "
            "ROW/seed-N"
        )
    best = min(costs, key=costs.__getitem__)
    log.info("Of %d seeds, %s has the best dev %s", len(costs), best.path.name, metric)
    return best


def _check_did_not_diverge_at_once(run: RunFolder) -> None:
    """Refuse a run that diverged before its first checkpoint, and so will never have one."""
    result = None if run.checkpoints.steps() else run.read_result()
    if result and result.status is Status.DIVERGED:
        raise InputError(
            f"{run.path} diverged before its first checkpoint, so it has no weights to export. "
            "Train again with a lower train.learning_rate"
        )


def _chosen_steps(
    run: RunFolder, wanted: Sequence[str | int] | int | None, default_count: int
) -> list[int]:
    """Return the training steps of the checkpoints to average, in ascending order.

    `wanted` is a list of checkpoints ("best", "latest" or a step), or how many of the last ones to
    take, or None for up to `default_count` of the last ones. A checkpoint that was saved only
    because training was interrupted does not count among the last ones.
    """
    unscored = set() if run.export else run.checkpoints.unscored()
    kept = [step for step in run.checkpoints.finished_steps() if step not in unscored]
    if wanted is None:
        wanted = kept[-default_count:] or ["latest"]
    elif isinstance(wanted, int):
        if not 1 <= wanted <= len(kept):
            raise InputError(
                f"cannot average the last {wanted} checkpoints: {run.path} has {len(kept)}, "
                "and train.keep_last sets how many are kept"
            )
        wanted = kept[-wanted:]
    if isinstance(wanted, str) or not wanted:
        raise InputError("give a list of checkpoints, or how many of the last ones to take")
    return sorted({run.checkpoints.find(checkpoint, "weights") for checkpoint in wanted})


def _mean_weights(run: RunFolder, steps: Sequence[int]) -> dict[str, np.ndarray]:
    """Return each weight's mean over these checkpoints, with any LoRA adapters merged first.

    One array is read at a time, so that the checkpoints are never all in memory.
    """
    checkpoints = [run.checkpoints.weights(step) for step in steps]
    alpha, means = run.config().train.lora.alpha, {}
    for name in itertools.filterfalse(lora.is_adapter, checkpoints[0]):
        total = np.zeros(checkpoints[0][name].shape, np.float64)
        for weights in checkpoints:
            keys = [key for key in (name, *lora.pair(name)) if key in weights]
            total += lora.merged({key: weights[key].read() for key in keys}, alpha)[name]
        means[name] = (total / len(steps)).astype(checkpoints[0][name].dtype)
    return means
