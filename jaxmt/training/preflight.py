"""Checks made before anything is written: may this config train in this folder?"""

import logging
from collections.abc import Mapping

from ml_collections import ConfigDict

from jaxmt.config.merging import flatten
from jaxmt.data.splits import Identity
from jaxmt.runs.run_folder import RunFolder
from jaxmt.system.errors import InputError
from jaxmt.tasks.checks import settled
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.tasks.vocabularies import with_plugin
from jaxmt.training.init_run import check_files
from jaxmt.training.schedules import horizon, total_steps

LENGTH_KEYS = {"train.steps", "train.epochs"}
# Fine-tuning may change these model settings: the weights mean the same under either value.
TUNABLE_KEYS = {"dropout", "output_dropout", "init", "init_range", "attention.radius"}
TUNABLE_KEYS |= {f"{x}_dropout" for x in ("input", "state", "embedding", "weight")}
TUNABLE_KEYS |= {"weight_noise", "variational", "transformer.memory"}
TUNABLE_KEYS |= {"clip_state", "clip_state_gradient"}
TUNABLE_KEYS |= {"tree.file", "tree.vectors_from"}  # the tree comes with the weights
# Beginnings of the data settings that a parent's tokenizers fix.
BROUGHT = ("case", "split_hyphens", "units", "annotation", "reduction", "audio.", "image.")

log = logging.getLogger(__name__)


def has_work_left(
    run: RunFolder, config: ConfigDict, data: TrainingData, retry: bool = False
) -> bool:
    """False for a run that is done or, without `retry`, has diverged. Refuses to resume if the
    settings or data have changed."""
    if run.export:
        raise InputError(f"{run.path} is an export; train in a new folder, with train.init_from")
    if run.reuses():
        raise InputError(f"{run.path} decodes with other runs and has no weights; use a new folder")
    config = settled(config, run)
    if (config.train.patience or config.train.schedule == "plateau") and "dev" not in data.held_out:
        raise InputError(f"{config.data.corpus} has no dev set to stop or decay by: set data.dev")
    if not run.exists():
        if (run.path / "sweep.json").exists() or run.checkpoints.path.exists():
            raise InputError(f"{run.path} holds a sweep or other checkpoints; use a new folder")
        check_parent(config)
        check_files(config, data)
        return True

    run.check_code(config)
    changes = run.changes(config)
    if refused := [key for key in changes if key not in LENGTH_KEYS]:
        listed = "; ".join(
            f"{key} was {changes[key][0]!r}, now {changes[key][1]!r}" for key in refused
        )
        raise InputError(f"{run.path} was trained with other settings ({listed}); use a new folder")
    check_data(run, data.identities())
    if changes and task_of(config).is_neural:
        _check_length(run, config, data)
    status = (run.result() or {}).get("status")
    if not changes and (status == "done" or (status == "diverged" and not retry)):
        return False
    if status == "done" or run.checkpoints.steps():
        run.checkpoints.find("latest")
    elif lines := run.metrics():
        reached = lines[-1]["step"]
        log.warning("%s reached step %d but has no checkpoint. It starts again.", run.path, reached)
    return True


def check_data(run: RunFolder, splits: Mapping[str, Identity]) -> None:
    """Refuses text other than what the run began with."""
    recorded = run.manifest()["data"]
    for name, split in splits.items():
        if name not in recorded:
            continue
        old, new = recorded[name]["sha256"], split.sha256
        if old != new:
            changed = [
                origin for origin, sha in zip(split.origins, new, strict=True) if sha not in old
            ]
            raise InputError(
                f"{' and '.join(changed or split.origins)} changed since {run.path} began; "
                "restore the data or use a new folder"
            )


def _check_length(run: RunFolder, config: ConfigDict, data: TrainingData) -> None:
    old, new = run.config().train, config.train
    reached = max(run.checkpoints.steps(), default=0)
    per_epoch = data.batches(
        data.encoded(with_plugin(config, run.tokenizers())), config
    ).steps_per_epoch
    if total_steps(new, per_epoch) < reached:
        raise InputError(
            f"{run.path} is already at step {reached}; a shorter run needs a new folder"
        )
    ends = horizon(old, per_epoch), horizon(new, per_epoch)
    decaying = reached > min(ends) * (1 - new.decay_share)
    if new.schedule == "linear" and ends[0] != ends[1] and decaying:
        raise InputError(
            f"the learning rate of {run.path} has been falling towards step {ends[0]}, so its "
            "length cannot change; use a new folder, with train.init_from to keep the weights"
        )


def check_parent(config: ConfigDict) -> None:
    """Refuses a train.init_from that this config cannot start from."""
    if not config.train.init_from:
        return
    parent = RunFolder(config.train.init_from)
    theirs, ours = flatten(parent.config().model), flatten(config.model)
    parent.check_own_weights()
    parent.checkpoints.find("best")
    for key in flatten(config.data):
        is_brought = key.startswith(BROUGHT) or key in ("source", "target")
        if is_brought and (own := parent.config().data[key]) != config.data[key]:
            raise InputError(
                f"train.init_from brings its vocabularies, so data.{key} must be {own}"
            )
    if parent.config().task != config.task:
        raise InputError(f"train.init_from names a run of another task: {parent.config().task}")
    if unlike := [key for key in ours if ours[key] != theirs[key] and key not in TUNABLE_KEYS]:
        listed = "; ".join(f"model.{key} is {theirs[key]!r}, not {ours[key]!r}" for key in unlike)
        raise InputError(f"train.init_from names another kind of model: in {parent.path}, {listed}")
    for name, value in parent.config().options.items():
        if config.options.get(name, value) != value:
            log.warning("%s was trained with another options.%s: %r", parent.path, name, value)
    parent.check_code(config)
    task_of(config).check_parent(parent)
