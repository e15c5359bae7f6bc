"""Deciding what to do with a run's folder: `train`, a sweep and its workers all ask `next_action`,
or `next_reusing_action` for a trial that decodes with other runs.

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
from jaxmt.store.provenance import (
    KEPT_DECODING,
    Conflict,
    Kind,
    Provenance,
    describe_changes,
    name_conflicts,
)
from jaxmt.store.results import Cause, Status
from jaxmt.store.run_folder import MemberChange, RunFolder, RunState, change_of_members
from jaxmt.tasks import traits
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training import schedules
from jaxmt.training.new_run import check_new, describe_inputs

log = logging.getLogger(__name__)


class Action(enum.StrEnum):
    """What a run's folder needs in order to hold the result that a command asks for."""

    NOTHING = "nothing"  # The run is done as asked, or has diverged and is not to be retried.
    START = "start"  # It has no checkpoint yet.
    RESUME = "resume"  # It has a checkpoint, but no scores.
    TRAIN_ON = "train_on"  # It has scores, and its length is to change.
    SCORE_AGAIN = "score_again"  # It has scores, and only its decoding is to change.
    # It has scores, but the runs that it decoded with have been replaced by other experiments. A
    # sweep sets it aside, and scores it with the new ones.
    SCORE_AFRESH = "score_afresh"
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
        # Without any change, it is not `DONE` if a sweep has asked for it to be scored again.
        if stays_diverged or (state is RunState.DONE and not changes):
            return Decision(Action.NOTHING)
        is_longer = any(change.is_length for change in changes)
        return Decision(Action.TRAIN_ON if is_longer else Action.SCORE_AGAIN)
    if stays_diverged and not changes:
        return Decision(Action.NOTHING)
    if result and result.cause is Cause.RESULT_DAMAGED:
        log.warning("%s: %s, so it is scored again", run.path, result.reason)
    try:
        run.checkpoints.check_any_intact()
    except NoneIntact:
        check_new(config, data)
        return Decision(Action.RESTART, "its checkpoints are all damaged")
    return Decision(Action.RESUME)


def next_reusing_action(
    run: RunFolder, config: Config, members: Sequence[RunFolder], paths: Sequence[str]
) -> Decision:
    """Return what must be done for a trial that trains nothing, and decodes with the runs
    `members`. `paths` lead from its folder to theirs.

    The action is `NOTHING` until those runs have all ended. After that, the trial is scored unless
    it has a result for their current state and its current settings.
    """
    damage = run.damage()
    has_begun = not damage and run.has_begun()
    changes = run.conflicts_with(config) if has_begun else []
    if kept := [change.name for change in changes if change.name in KEPT_DECODING]:
        raise NeedsNewFolder(
            f"{run.path} was scored with another {kept[0]}; use a new folder (--workdir)"
        )
    result = None if damage else run.read_result()
    member_change = change_of_members(result, members, config.seed)
    have_ended = all(member.outcome_for(config.flat) for member in members)
    if member_change is MemberChange.UNKNOWN or not have_ended:
        return Decision(Action.NOTHING)
    if damage:
        return Decision(Action.RESTART, damage)
    if member_change is MemberChange.REPLACED:
        return Decision(Action.SCORE_AFRESH)

    # A member whose longer run has failed still has its earlier length, and so has this trial.
    keeps_length = any(x.is_length for x in changes) and not _any_has_length(members, config)
    outcome = result if keeps_length else run.outcome_for(config.flat)
    is_outdated = (
        outcome is None
        or outcome.status is Status.FAILED
        or member_change is MemberChange.TRAINED_ON
        or any(x.is_scoring or (x.is_length and not keeps_length) for x in changes)
        or (has_begun and run.reuses() != list(paths))
    )
    return Decision(Action.SCORE_AGAIN if is_outdated else Action.NOTHING)


def _any_has_length(runs: Sequence[RunFolder], config: Config) -> bool:
    """Return True if one of the runs has finished with the epochs and steps that `config` asks
    for."""
    asked = Provenance.planned(config.flat)
    return any(
        not any(change.is_length for change in run.provenance().conflicts(asked))
        for run in runs
        if run.finished_result()
    )


def likely_action(run: RunFolder) -> Action:
    """Guess a run's next action from its folder alone, for a dry run whose corpus has not been
    downloaded."""
    if not run.has_begun():
        return Action.START
    return Action.SCORE_AGAIN if run.finished_result() else Action.RESUME


def current_provenance(
    config: Config, data: TrainingData, run: RunFolder, fetch: bool = False
) -> Provenance:
    """Return the settings and input checksums that a run of `config` would record if it began now.

    If `run` has begun, the files that it copied may be gone, and its parent's weights are included
    only if `config` names the parent by another path. The weights of a pretrained model on the Hub
    are included only with `fetch`, which may download them.
    """
    has_begun = run.has_begun() and not run.damage()
    manifest = describe_inputs(config, data, has_begun)
    if has_begun and manifest.weights:
        stored = run.config()
        # Unlike a parent, a teacher is read again whenever training resumes.
        read_again = {key for key in manifest.weights if stored[key] != config[key]}
        read_again.add("train.teacher")
        moved = {key: x for key, x in manifest.weights.items() if key in read_again}
        step = manifest.init_from_step if "train.init_from" in moved else None
        manifest = dataclasses.replace(manifest, weights=moved, init_from_step=step)
    name = config.model.pretrained
    if name and (fetch or os.path.isabs(name)) and not (has_begun or config.train.init_from):
        manifest = dataclasses.replace(manifest, pretrained_sha256=pretrained.checksums(config))
    return Provenance.begun(config.flat, manifest)


def check_data(run: RunFolder, splits: Mapping[str, Identity]) -> None:
    """Refuse splits whose text is not what the run began with, and name the files that changed."""
    recorded = run.read_manifest().data
    for name, split in splits.items():
        if name in recorded and not split.has_checksums(old := recorded[name].sha256):
            files = zip(split.origins, split.sha256, strict=True)
            changed = [origin for origin, digest in files if digest not in old]
            raise NeedsNewFolder(
                f"{' and '.join(changed or split.origins)} changed since {run.path} began; "
                "restore the data or use a new folder (--workdir)"
            )


def _check_can_train(run: RunFolder, state: RunState, config: Config, data: TrainingData) -> None:
    """Refuse to train in a folder that is an export or only decodes with other runs. Also refuse
    train.patience or the plateau schedule without a dev set."""
    if state is RunState.EXPORTED:
        raise NeedsNewFolder(
            f"{run.path} is an export; train in a new folder, with train.init_from"
        )
    if state is not RunState.DAMAGED and run.has_begun() and run.reuses():
        raise NeedsNewFolder(
            f"{run.path} decodes with other runs and has no weights; use a new folder (--workdir)"
        )
    if (config.train.patience or config.train.schedule == "plateau") and "dev" not in data.held_out:
        raise InputError(
            f"{config.data.corpus} has no dev set, which train.patience and "
            "train.schedule=plateau need: set data.dev"
        )


def _check_can_start(run: RunFolder, config: Config, data: TrainingData) -> None:
    """Refuse to start a run from step 0 in a sweep's folder, or with unusable inputs. Warn if the
    folder shows earlier updates that no checkpoint saved."""
    if (run.path / "sweep.json").exists():
        raise NeedsNewFolder(f"{run.path} holds a sweep; use a new folder (--workdir)")
    if lines := run.metrics():
        step = lines[-1]["step"]
        log.warning("%s reached step %d but has no checkpoint. It starts again.", run.path, step)
    check_new(config, data)


def _is_unchanged(run: RunFolder, config: Config, data: TrainingData) -> bool:
    """Return True if the run's recorded settings and inputs match `config` and `data`. This is for
    a run that diverged before its first checkpoint, and would only do so again."""
    try:
        asked = Provenance.begun(config.flat, describe_inputs(config, data, has_begun=True))
        return not run.conflicts_with(config, asked)
    except InputError:
        return False


def _check_changes(
    run: RunFolder, changes: Sequence[Conflict], config: Config, data: TrainingData
) -> None:
    """Refuse `changes` to the settings or inputs of a run that has begun, except to its number of
    epochs or steps and to its decoding. Decoding may change only if it can no longer affect which
    checkpoint is best."""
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
            "use a new folder (--workdir)"
        )
    if any(change.kind is Kind.DATA for change in refused):
        check_data(run, data.identities())
    if refused:
        remedy = "restore that or use a new folder (--workdir)"
        if all(change.kind is Kind.FILE for change in refused):
            paths = " and ".join(config[change.name] for change in refused)
            remedy += f". To go on with the run's own copy, it is enough to move {paths} away"
        raise NeedsNewFolder(
            f"{name_conflicts(refused)} changed since {run.path} began, and one run cannot mix "
            f"both; {remedy}"
        )
    if changes_length and not traits.is_ngram_model(config):
        _check_length(run, config, data)


def _check_length(run: RunFolder, config: Config, data: TrainingData) -> None:
    """Refuse a new number of epochs or steps that the run has already passed, or that would have
    changed its learning rates so far. A finished run is judged at its result's step, even if an
    unfinished extension went further."""
    reached = max(run.checkpoints.finished_steps(), default=0)
    pairs = data.encoded(with_plugin(config, run.tokenizers()))
    per_epoch = data.batches(pairs, config).steps_per_epoch
    old, new = run.config().train, config.train
    if schedules.total_steps(new, per_epoch) < reached:
        raise NeedsNewFolder(
            f"{run.path} is already at step {reached}; a shorter run needs a new folder (--workdir)"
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
