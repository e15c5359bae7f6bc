"""Checks made before anything is written: may this config train in this folder?"""

import logging
from collections.abc import Mapping

from jaxmt.config.merging import flatten
from jaxmt.config.schema import Config
from jaxmt.config.settings import LENGTH_KEYS
from jaxmt.data.splits import Identity
from jaxmt.models.pretrained import models as pretrained
from jaxmt.models.vocabularies import with_plugin
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import DAMAGED_RESULT, RunFolder
from jaxmt.tasks.checks import settled
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training.init_run import check_files
from jaxmt.training.schedules import agree, horizon, total_steps

# A run keeps what it has made of these, so they cannot change as other decode settings can.
KEPT_DECODING = ("decode.metric", "decode.dictionary", "decode.learn_dictionary")
# Fine-tuning may change these model settings: the weights mean the same under either value.
TUNABLE_KEYS = {"dropout", "output_dropout", "init", "init_range", "attention.radius"}
TUNABLE_KEYS |= {f"{x}_dropout" for x in ("input", "state", "embedding", "weight")}
TUNABLE_KEYS |= {"weight_noise", "variational", "transformer.memory", "transformer.sliding_window"}
TUNABLE_KEYS |= {"transformer.attention_dropout", "transformer.activation_dropout"}
TUNABLE_KEYS |= {"clip_state", "clip_state_gradient"}
TUNABLE_KEYS |= {"tree.file", "tree.vectors_from"}  # the tree comes with the weights
# Beginnings of the data settings that a parent's tokenizers fix.
BROUGHT = ("case", "split_hyphens", "units", "annotation", "reduction", "audio.", "image.")

log = logging.getLogger(__name__)


def has_work_left(run: RunFolder, config: Config, data: TrainingData, retry: bool = False) -> bool:
    """False for a run that is done or, without `retry`, has diverged. Refuses to resume if the
    settings or data have changed."""
    if run.export:
        raise InputError(f"{run.path} is an export; train in a new folder, with train.init_from")
    if run.has_begun() and run.reuses():
        raise InputError(f"{run.path} decodes with other runs and has no weights; use a new folder")
    config = settled(config, run)
    if (config.train.patience or config.train.schedule == "plateau") and "dev" not in data.held_out:
        raise InputError(f"{config.data.corpus} has no dev set to stop or decay by: set data.dev")
    status = (run.outcome(config) or {}).get("status")
    if not run.has_begun():
        if (run.path / "sweep.json").exists() or run.checkpoints.steps():
            raise InputError(f"{run.path} holds a sweep or other checkpoints; use a new folder")
        if status == "diverged" and not retry and _is_unchanged(run, config, data):
            return False
        if lines := run.metrics():
            step = lines[-1]["step"]
            log.warning(
                "%s reached step %d but has no checkpoint. It starts again.", run.path, step
            )
        check_new(config, data)
        return True

    run.check_code(config)
    changes = run.changes(config)
    if refused := [key for key in changes if not _may_change(key, run, changes)]:
        listed = "; ".join(
            f"{key} was {changes[key][0]!r}, now {changes[key][1]!r}" for key in refused
        )
        raise InputError(f"{run.path} was trained with other settings ({listed}); use a new folder")
    check_data(run, data.identities())
    if changes.keys() & LENGTH_KEYS and task_of(config).is_neural:
        _check_length(run, config, data)
    if run.finished() and not changes:
        return False
    if status == "diverged" and not retry and (run.finished() or not changes):
        return False
    if (run.result() or {}).get("reason") == DAMAGED_RESULT:
        log.warning("%s: %s, so it is scored again", run.path, DAMAGED_RESULT)
    run.checkpoints.find("latest")
    return True


def check_new(config: Config, data: TrainingData) -> None:
    """Refuses what a run could not begin with."""
    check_parent(config)
    check_files(config, data)


def only_scores(run: RunFolder, config: Config) -> bool:
    """Whether a finished run is asked for no more than other decoding."""
    return bool(run.finished()) and not run.changes(config).keys() & LENGTH_KEYS


def _is_unchanged(run: RunFolder, config: Config, data: TrainingData) -> bool:
    try:
        changes, recorded = run.changes(config), run.manifest()["data"]
    except InputError:
        return False
    now = {name: identity.sha256 for name, identity in data.identities().items()}
    return not changes and now == {name: facts["sha256"] for name, facts in recorded.items()}


def _may_change(key: str, run: RunFolder, changes: Mapping[str, object]) -> bool:
    """Decoding may, unless it still has checkpoints to pick."""
    if not key.startswith("decode.") or key.startswith(KEPT_DECODING):
        return key in LENGTH_KEYS
    has_picked = run.finished() and not changes.keys() & LENGTH_KEYS
    by_perplexity = run.config().train.best_metric == "perplexity"
    return bool(has_picked or by_perplexity and key != "decode.stride")


def check_data(run: RunFolder, splits: Mapping[str, Identity]) -> None:
    """Refuses text other than what the run began with."""
    recorded = run.manifest()["data"]
    for name, split in splits.items():
        if name not in recorded:
            continue
        old, new = recorded[name]["sha256"], split.sha256
        if not split.has_checksums(old):
            changed = [
                origin for origin, sha in zip(split.origins, new, strict=True) if sha not in old
            ]
            raise InputError(
                f"{' and '.join(changed or split.origins)} changed since {run.path} began; "
                "restore the data or use a new folder"
            )


def _check_length(run: RunFolder, config: Config, data: TrainingData) -> None:
    """A finished run can go on from its end, whatever a longer one has done since."""
    reached = max(run.checkpoints.finished_steps(), default=0)
    per_epoch = data.batches(
        data.encoded(with_plugin(config, run.tokenizers())), config
    ).steps_per_epoch
    if total_steps(config.train, per_epoch) < reached:
        raise InputError(
            f"{run.path} is already at step {reached}; a shorter run needs a new folder"
        )
    old, new = run.config().train, config.train
    if new.steps and (new.steps, new.extra_epochs) == (old.steps, old.extra_epochs):
        log.warning("train.steps sets the length of %s, so train.epochs adds no update", run.path)
    if not agree(old, new, reached, per_epoch):
        end = max(horizon(old, per_epoch), total_steps(old, per_epoch))
        extra = f"{old.extra_epochs}:N" if old.extra_epochs else "N"
        raise InputError(
            f"the learning rate of {run.path} has been falling towards step {end}, so its length "
            f"cannot change; add train.extra_epochs={extra} to repeat the schedule for N epochs"
        )


def check_parent(config: Config) -> None:
    """Refuses a train.init_from that this config cannot start from."""
    if not config.train.init_from:
        return
    parent = RunFolder(config.train.init_from)
    theirs, ours = flatten(parent.config().model), flatten(config.model)
    if pretrained.is_the_same(theirs["pretrained"], ours["pretrained"]):
        theirs["pretrained"] = ours["pretrained"]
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
    if (prefix := parent.config().data.source_prefix).split() != config.data.source_prefix.split():
        log.warning("%s was trained with another data.source_prefix: %r", parent.path, prefix)
    parent.check_code(config)
    task_of(config).check_parent(parent)
