"""Deciding what to do with a run's folder: `train`, a sweep and its workers all ask `next_action`.

The decision compares the folder's `Provenance` with that of the command. Nothing is written here,
and JAX is not imported.
"""

import dataclasses
import enum
import logging
import os
from collections.abc import Mapping, Sequence

from jaxmt.config.schema import Config
from jaxmt.data.splits import Identity
from jaxmt.models.pretrained import models as pretrained
from jaxmt.models.vocabularies import with_plugin
from jaxmt.runtime.errors import InputError
from jaxmt.store.checkpoints import NoneIntact
from jaxmt.store.folders import NeedsNewFolder
from jaxmt.store.provenance import Conflict, Kind, Provenance, describe_changes, name_conflicts
from jaxmt.store.results import Cause
from jaxmt.store.run_folder import RunFolder, RunState
from jaxmt.tasks import traits
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training import schedules
from jaxmt.training.new_run import check_new, describe_inputs

log = logging.getLogger(__name__)


class Action(enum.StrEnum):
    NOTHING = "nothing"  # The run is done as asked, or has diverged and is not to be retried.
    START = "start"  # It has no checkpoint yet.
    RESUME = "resume"  # It has a checkpoint, but no scores.
    TRAIN_ON = "train_on"  # It has scores, and its length is to change.
    SCORE_AGAIN = "score_again"  # It has scores, and only its decoding is to change.
    RESTART = "restart"  # It is damaged. A sweep sets it aside, and a single `train` refuses it.


@dataclasses.dataclass(frozen=True)
class Decision:
    action: Action
    damage: str = ""  # for `RESTART`: what is wrong, such as "its config.json is missing"


def next_action(
    run: RunFolder, config: Config, data: TrainingData, retry: bool = False
) -> Decision:
    """Return what must be done for the folder to hold the result that `config` asks for.

    Refuse a command that would mix another experiment into the folder, or that could not start.
    With `retry`, a run that has diverged is taken up again.
    """
    state = run.state(config.flat)
    _check_can_train(run, state, config, data)
    if state is RunState.DAMAGED:
        check_new(config, data)
        return Decision(Action.RESTART, run.damage())
    stays_diverged = state is RunState.DIVERGED and not retry
    if not run.has_begun():
        if stays_diverged and _is_unchanged(run, config, data):
            return Decision(Action.NOTHING)
        _check_can_start(run, config, data)
        return Decision(Action.START)

    changes = run.conflicts_with(config, current_provenance(config, data, run))
    _check_changes(run, changes, config, data)
    result = run.read_result()
    if result and result.is_done:
        if stays_diverged or not changes:
            return Decision(Action.NOTHING)
        is_longer = any(change.is_length for change in changes)
        return Decision(Action.TRAIN_ON if is_longer else Action.SCORE_AGAIN)
    if stays_diverged and not changes:
        return Decision(Action.NOTHING)
    if result and result.cause is Cause.RESULT_DAMAGED:
        log.warning("%s: %s, so it is scored again", run.path, result.reason)
    try:
        run.checkpoints.find("latest")
    except NoneIntact:
        check_new(config, data)
        return Decision(Action.RESTART, "its checkpoints are all damaged")
    return Decision(Action.RESUME)


def current_provenance(config: Config, data: TrainingData, run: RunFolder) -> Provenance:
    """Return the record that a run of `config` would have, with its inputs as they are now.

    If the `run` has begun, the files and runs that it has copied from may be gone, and are then
    unknown. So is a pretrained model on the Hub, which would have to be fetched.
    """
    has_begun = run.has_begun() and not run.damage()
    manifest = describe_inputs(config, data, has_begun)
    if os.path.isabs(config.model.pretrained) and not (has_begun or config.train.init_from):
        manifest = dataclasses.replace(manifest, pretrained_sha256=pretrained.checksums(config))
    return Provenance.of(config.flat, manifest)


def check_data(run: RunFolder, splits: Mapping[str, Identity]) -> None:
    """Refuse splits whose text is not what the run began with, and name the files that changed."""
    recorded = run.read_manifest().data
    for name, split in splits.items():
        if name in recorded and not split.has_checksums(old := recorded[name].sha256):
            files = zip(split.origins, split.sha256, strict=True)
            changed = [origin for origin, digest in files if digest not in old]
            raise NeedsNewFolder(
                f"{' and '.join(changed or split.origins)} changed since {run.path} began; "
                "restore the data or use a new folder"
            )


def _check_can_train(run: RunFolder, state: RunState, config: Config, data: TrainingData) -> None:
    """Refuse a folder that has no checkpoints of its own to train, or a missing dev set."""
    if state is RunState.EXPORTED:
        raise NeedsNewFolder(
            f"{run.path} is an export; train in a new folder, with train.init_from"
        )
    if state is not RunState.DAMAGED and run.has_begun() and run.reuses():
        raise NeedsNewFolder(
            f"{run.path} decodes with other runs and has no weights; use a new folder"
        )
    if (config.train.patience or config.train.schedule == "plateau") and "dev" not in data.held_out:
        raise InputError(
            f"{config.data.corpus} has no dev set, which train.patience and "
            "train.schedule=plateau need: set data.dev"
        )


def _check_can_start(run: RunFolder, config: Config, data: TrainingData) -> None:
    """Refuse what a run without a checkpoint cannot start with, and warn of any work it loses."""
    if (run.path / "sweep.json").exists():
        raise NeedsNewFolder(f"{run.path} holds a sweep; use a new folder")
    if lines := run.metrics():
        step = lines[-1]["step"]
        log.warning("%s reached step %d but has no checkpoint. It starts again.", run.path, step)
    check_new(config, data)


def _is_unchanged(run: RunFolder, config: Config, data: TrainingData) -> bool:
    """Return True if a run that ended before its first checkpoint would start just as it did."""
    try:
        asked = Provenance.of(config.flat, describe_inputs(config, data, has_begun=True))
        return not run.conflicts_with(config, asked)
    except InputError:
        return False


def _check_changes(
    run: RunFolder, changes: Sequence[Conflict], config: Config, data: TrainingData
) -> None:
    """Refuse every change to a run that has begun, except of its length and of its decoding."""
    changes_length = any(change.is_length for change in changes)
    has_picked_best = run.finished_result() and not changes_length

    def is_allowed(change: Conflict) -> bool:
        """Decoding may not change while its dev scores still have a checkpoint to pick."""
        if not change.is_scoring:
            return change.is_length
        picks_without = config.train.best_metric == "perplexity" and change.name != "decode.stride"
        return bool(has_picked_best or picks_without)

    refused = [change for change in changes if not is_allowed(change)]
    if any(change.is_setting for change in refused):
        raise NeedsNewFolder(
            f"{run.path} was trained with other settings ({describe_changes(refused)}); "
            "use a new folder"
        )
    if any(change.kind is Kind.DATA for change in refused):
        check_data(run, data.identities())
    if refused:
        copied = ". To go on with what the run began with, it is enough to move the new one away"
        is_copied = all(x.kind in (Kind.WEIGHTS, Kind.PARENT_STEP, Kind.FILE) for x in refused)
        raise NeedsNewFolder(
            f"{name_conflicts(refused)} changed since {run.path} began, and one run cannot mix "
            f"both; restore that or use a new folder{copied if is_copied else ''}"
        )
    if changes_length and not traits.is_ngram_model(config):
        _check_length(run, config, data)


def _check_length(run: RunFolder, config: Config, data: TrainingData) -> None:
    """Refuse a new length that the run has passed, or that would have changed its learning rates.
    A finished run counts from its result's step, whatever a longer one has done since."""
    reached = max(run.checkpoints.finished_steps(), default=0)
    pairs = data.encoded(with_plugin(config, run.tokenizers()))
    per_epoch = data.batches(pairs, config).steps_per_epoch
    old, new = run.config().train, config.train
    if schedules.total_steps(new, per_epoch) < reached:
        raise NeedsNewFolder(
            f"{run.path} is already at step {reached}; a shorter run needs a new folder"
        )
    if new.steps and (new.steps, new.extra_epochs) == (old.steps, old.extra_epochs):
        log.warning("train.steps sets the length of %s, so train.epochs adds no update", run.path)
    if not schedules.rates_agree(old, new, reached, per_epoch):
        end = max(schedules.horizon(old, per_epoch), schedules.total_steps(old, per_epoch))
        extra = f"{old.extra_epochs}:N" if old.extra_epochs else "N"
        raise InputError(
            f"the learning rate of {run.path} has been falling towards step {end}, so its length "
            f"cannot change; add train.extra_epochs={extra} to repeat the schedule for N epochs"
        )
