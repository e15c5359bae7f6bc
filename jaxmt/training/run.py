"""A whole run: decide what the folder needs, then train it or score it, and write the result.

JAX takes seconds to import, which a refusal or a finished run should not have to wait for. So the
modules that need it are imported only where a model is about to run.
"""

import contextlib
import dataclasses
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from jaxmt.config import plugins
from jaxmt.config.active_settings import warn_of_idle
from jaxmt.config.config_files import ConfigSource, load_experiment
from jaxmt.config.merging import Flat, Settings, flatten, is_option, merge_unresolved
from jaxmt.config.parts import OF_PRETRAINED
from jaxmt.config.schema import Config
from jaxmt.config.settings import PATHS, matching
from jaxmt.data.splits import Split
from jaxmt.inference import length_limit
from jaxmt.metrics import convergence
from jaxmt.runtime import hosts, memory, notices
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice, NoticeKind
from jaxmt.store import migrate
from jaxmt.store.folders import was_deleted
from jaxmt.store.mirror.sync import mirrored
from jaxmt.store.ownership.claims import check_run, claimed_run
from jaxmt.store.progress import Progress
from jaxmt.store.provenance import Provenance, name_conflicts
from jaxmt.store.records import Json
from jaxmt.store.results import Cause, Status, TrialResult
from jaxmt.store.run_folder import RunFolder, digest_members, run_settings
from jaxmt.tasks import automatic, sizing, traits
from jaxmt.tasks.dictionary import dictionary_for
from jaxmt.tasks.evaluators import Evaluator
from jaxmt.tasks.rescoring_checks import warnings_again
from jaxmt.tasks.resolution import resolve_for_run
from jaxmt.tasks.splits import check_subword_lengths, load_held_out_again
from jaxmt.tasks.task import open_data, task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.tracking.sending import tracked_runs
from jaxmt.training.new_run import check_parent_exists, set_up
from jaxmt.training.next_action import Action, current_provenance, next_action

if TYPE_CHECKING:
    from jaxmt.runtime.devices import Devices
    from jaxmt.training.loop import Trainer


log = logging.getLogger(__name__)


class Search(NamedTuple):
    """Makes a run a trial of a hyperparameter search, which is never scored on a test set."""

    prune: Callable[[Sequence[float]], bool]  # Given the dev costs so far, it may give the run up.


def train(
    config: ConfigSource,
    workdir: str | os.PathLike[str],
    overrides: Settings | None = None,
    *,
    retry: bool = False,
    mirror: str | os.PathLike[str] | None = None,
) -> Json:
    """Train one model in `workdir`, or carry on with the one there, and return its result.json.

    `config` is a built-in name or a file's path, with or without ":VARIANT", or the settings
    themselves. `overrides` maps keys such as "model.dropout" to values. `retry` takes a diverged
    run up again from its last checkpoint. `mirror` is a URL that keeps a copy of the run, from
    which a missing folder is restored.
    """
    result = train_run(config, workdir, overrides, retry=retry, mirror=mirror)
    if result.is_done:  # An earlier release's result is returned as that release wrote it.
        return hosts.on_first(RunFolder(workdir).result_as_written)
    return result.to_json()


def train_run(
    config: ConfigSource,
    workdir: str | os.PathLike[str],
    overrides: Settings | None = None,
    *,
    retry: bool = False,
    mirror: str | os.PathLike[str] | None = None,
) -> TrialResult:
    """Train or resume the run in `workdir`, and return its `TrialResult`. The arguments are those
    of `train`, which returns the same result as JSON."""
    given = flatten(overrides or {})
    plugin, run = given.pop("plugin", ""), RunFolder(workdir)

    def load_settings() -> Flat:
        first_format = run.first_format() if run.has_begun() else migrate.FORMAT_VERSION
        own_data = bool(given.get("data.train")) and migrate.has_variant_for_own_data(first_format)
        return flatten(merge_unresolved(load_experiment(config, plugin, own_data).config, given))

    hosts.on_first(lambda: check_run(run.path))
    settings, had_begun = load_settings(), run.has_begun()
    with mirrored(run.path, mirror):
        if run.has_begun() and not had_begun:  # The mirror has just restored it.
            settings = load_settings()
        if not run.has_begun():
            check_parent_exists(settings["train.init_from"])
        resolved = resolve_for_run(settings, given, run)
        overruled = matching(OF_PRETRAINED) if resolved.model.pretrained else ()
        warn_of_idle((x for x in given if is_option(x) or x in overruled), [resolved.flat])
        chosen = automatic.automatic_keys(settings)
        with tracked_runs(resolved.tracker, [run.path]):
            train_seeds(resolved, {resolved.seed: run}, retry, chosen=chosen)
    result = hosts.on_first(lambda: run.outcome_for(resolved.flat))
    return result or TrialResult.failure(Cause.FOLDER_DELETED)


def train_seeds(
    config: Config,
    runs: Mapping[int, RunFolder],
    retry: bool = False,
    expected: Provenance | None = None,
    search: Search | None = None,
    chosen: Sequence[str] = (),
) -> None:
    """Train, resume or rescore one config at several seeds together, and write each run's result.
    `runs` maps seeds to folders.

    `retry` resumes diverged runs too. `expected` has the inputs as a sweep saw them when it
    scheduled these runs, and any change since is refused. `search` makes this a search trial, which
    may be pruned. `chosen` names the settings that were left at "auto".
    """
    first = next(iter(runs.values()))
    plugins.check(config)
    data = open_data(config, first)
    if expected:
        # A run that has yet to begin reads more inputs than one that has.
        newest = min(runs.values(), key=RunFolder.has_begun)
        _check_expected(expected, current_provenance(config, data, newest, fetch=True))
    _check_hosts_agree(config, data)
    with contextlib.ExitStack() as locks:
        unfinished: dict[RunFolder, Config] = {}
        actions: dict[RunFolder, Action] = {}
        for seed, run in runs.items():
            locks.enter_context(claimed_run(run.path, config.flat))
            seeded = dataclasses.replace(config, seed=seed)
            decide = functools.partial(_decide, run, seeded, data, retry)
            actions[run] = hosts.on_first(decide)
            if actions[run] is Action.NOTHING:
                log.info("%s has already finished", run.path)
            else:
                unfinished[run] = seeded
        if not unfinished:
            return

        data_warnings = data.check(config, next(iter(unfinished))).warnings
        notices.show(data_warnings if hosts.is_first() else ())
        for run, seeded in unfinished.items():
            hosts.on_first(functools.partial(run.reopen, seeded))
        with _recording_failure(unfinished), _explaining_exhausted_memory():
            for run in [run for run in unfinished if actions[run] is Action.SCORE_AGAIN]:
                score_again(run, unfinished[run])
                del unfinished[run]
            for run, result in _train(dict(unfinished), data, search, chosen) if unfinished else ():
                warnings = convergence.notices(result.convergence)
                warnings += length_limit.notices(result.evaluation)
                notices.show(warnings if hosts.is_first() else ())
                result = dataclasses.replace(result, warnings=data_warnings + warnings)
                run.write_result(result, config=unfinished[run])
                del unfinished[run]


def _train(
    runs: Mapping[RunFolder, Config],
    data: TrainingData,
    search: Search | None,
    chosen: Sequence[str],
) -> Iterator[tuple[RunFolder, TrialResult]]:
    """Set the runs up, train them together, and yield each with its scored result for the caller to
    write. `search` is given for a search trial, which may be pruned and is scored only on dev data.
    `chosen` names the settings that were left at "auto"."""
    from jaxmt.runtime.devices import Devices
    from jaxmt.training import hardware, loop

    first, config = next(iter(runs.items()))
    devices = Devices(config.train.devices)
    hardware.check(config.train, devices, seeds=len(runs))
    hosts.on_first(lambda: data.adopt_run_tokenizers(config, first))
    hosts.on_first(lambda: sizing.check_model_fits(config, data, memory.device_limit(), len(runs)))
    products = hardware.products(config.train)
    set_up_here = functools.partial(
        set_up, devices=str(devices), device_count=devices.count, products=products
    )
    for run, seeded in runs.items():
        hosts.on_first(functools.partial(set_up_here, run, seeded, data, automatic=chosen))
    splits = {name: split for name, split in data.held_out.items() if name == "dev" or not search}
    if not traits.takes_updates(config):
        for run, seeded in runs.items():
            yield run, _score_untrained(run, seeded, data, splits, devices)
        return

    task = task_of(config)
    network = task.model.network(first.tokenizers())
    evaluator = task.evaluator.for_network(network, devices)
    if unlike := [run.path for run in runs if run.tokenizers() != network.tokenizers]:
        raise InputError(
            f"{first.path} and {unlike[0]} have different tokenizers: train them apart, with "
            "--together=1"
        )
    parameters, trained = network.parameter_counts()
    log.info("Devices: %s, multiplying in %s", devices, products)
    data.log_summary(config, network.tokenizers, parameters)
    if trained < parameters:
        log.info("%s of them are trained", f"{trained:,}")
    prune = search.prune if search else None
    trainers = []
    for run, seeded in runs.items():
        label = f"Seed {seeded.seed}: " if len(runs) > 1 else ""
        trainers.append(loop.Trainer(run, seeded, data, network, evaluator, devices, label, prune))
    loop.fit(trainers, devices)
    for trainer in trainers:
        result = _result_of_training(trainer, splits, is_search=search is not None)
        if result.is_done:
            if_frozen = trained if trained < parameters else None
            result = dataclasses.replace(
                result, parameters=parameters, trained_parameters=if_frozen
            )
        yield trainer.run, result
        if result.is_done:
            trainer.saver.prune()  # The result that this one replaced no longer needs checkpoints.


def _result_of_training(
    trainer: "Trainer", splits: dict[str, Split], is_search: bool
) -> TrialResult:
    """Return how a run ended. Unless it diverged or was pruned, its best weights are scored."""
    run, progress, started = trainer.run, trainer.progress, time.perf_counter()
    result = TrialResult(
        status=Status.DONE,
        skipped_updates=progress.skipped_updates,
        products=progress.products,
        steps=progress.step,
    )
    if trainer.divergence:
        return dataclasses.replace(result, status=Status.DIVERGED, reason=trainer.divergence)
    if is_search:
        result = dataclasses.replace(result, dev_costs=trainer.dev_costs())
    if trainer.is_pruned:
        return dataclasses.replace(result, status=Status.PRUNED, reason=f"at step {progress.step}")
    evaluation = trainer.evaluator.evaluate(trainer.best_weights(), splits, run)
    if not is_search:
        dev = evaluation.splits["dev"].to_json() if "dev" in evaluation.splits else {}
        verdict = convergence.judge(hosts.on_first(run.metrics), trainer.config, dev)
        result = dataclasses.replace(result, convergence=verdict)
    run.config()  # This refuses a folder that has been deleted meanwhile.
    return dataclasses.replace(
        result,
        best_step=progress.best_step,
        best_was_damaged=progress.best_was_damaged,
        epochs=progress.step / trainer.batches.steps_per_epoch,
        seconds=progress.seconds + time.perf_counter() - started,
        tokens_per_word=trainer.tokens_per_word,
        evaluation=evaluation,
    )


def _score_untrained(
    run: RunFolder, config: Config, data: TrainingData, splits: dict[str, Split], devices: "Devices"
) -> TrialResult:
    """Store and score a model that takes no update: an n-gram model, or a pretrained one as it is.
    It becomes the checkpoint of step 0."""
    import jax
    import numpy as np

    from jaxmt.training.train_state import first_weights

    started, task, tokenizers = time.perf_counter(), task_of(config), run.tokenizers()
    evaluator: Evaluator
    weights: object
    if task.ngrams:
        evaluator = task.ngrams.evaluator(tokenizers)
        weights = table = task.ngrams.estimate(tokenizers, data)
        arrays, parameters = table.arrays(), table.ngrams
        log.info("Counted %s n-grams in %s", f"{parameters:,}", data.identity.name)
    else:
        network = task.model.network(tokenizers)
        evaluator, tokenizers = task.evaluator.for_network(network, devices), network.tokenizers
        weights = jax.device_put(first_weights(config, network))
        arrays = jax.tree.map(np.asarray, weights)
        parameters = sum(array.size for array in jax.tree.leaves(arrays))
        origin = config.train.init_from or config.model.pretrained
        log.info("Scoring %s, with %s parameters", origin, f"{parameters:,}")
    if not run.checkpoints.steps():
        run.checkpoints.save(0, arrays, [], Progress())
    evaluation = evaluator.evaluate(weights, splits, run)
    tokens_per_word = None
    if traits.has_source(config):
        tokens_per_word = data.tokens_per_word(data.batches(data.encoded(tokenizers), config))
    return TrialResult(
        status=Status.DONE,
        steps=0,
        best_step=0,
        seconds=time.perf_counter() - started,
        parameters=parameters,
        tokens_per_word=tokens_per_word,
        evaluation=evaluation,
    )


def score_again(run: RunFolder, config: Config, evaluation: str = "") -> None:
    """Score a finished run's best checkpoint with `config`'s held-out data and decode settings, and
    write the result.

    `evaluation` is the name of a `sweep evaluate`, under which the result is stored separately. If
    it is empty, the run's own scores and config are replaced.
    """
    model = task_of(config).evaluator.restore(config, run)
    splits = load_held_out_again(config, run) if evaluation or config.train.evaluate else {}
    check_subword_lengths(model.tokenizers, splits)
    dictionary = dictionary_for(run, config) if evaluation else None
    scores = model.evaluator.evaluate(model.weights, splits, run, evaluation, dictionary)
    warnings = warnings_again(run, config, splits, model.tokenizers)
    warnings += length_limit.notices(scores)

    if not (result := run.finished_result()):
        raise InputError(f"{run.path} has no result any more; train it to its end first")
    member_results = (member.read_result() for member in model.members)
    if model.steps != [x.best_step if x else None for x in member_results]:
        result = dataclasses.replace(result, best_step=model.steps[0], best_was_damaged=True)
    if run.reuses():
        result = dataclasses.replace(result, member_digests=digest_members(run.members()))
    if slots := [key for key in plugins.in_use(config) if not key.startswith("train.")]:
        result = dataclasses.replace(result, parts=plugins.hashes(config, slots))
    if not evaluation and config.train.best_metric != "perplexity":
        picked_with = result.picked_with or run.config().decode.to_dict()
        result = dataclasses.replace(result, picked_with=picked_with)
        warnings += _picked_otherwise(picked_with, config)
    result = dataclasses.replace(result, evaluation=scores, warnings=warnings)
    run.write_result(result, evaluation, None if evaluation else config)


def _picked_otherwise(picked_with: Flat, config: Config) -> list[Notice]:
    """Return a warning, in a list, if `config`'s decode settings differ from `picked_with`, those
    under which the best checkpoint was picked. Otherwise return [].

    Dev outputs are searched with a beam of their own, without MBR, and in batches of any size, so
    those settings do not count.
    """
    former = [
        f"decode.{name}={value}"
        for name, value in sorted(picked_with.items())
        if name not in ("beam_size", "batch_size", "scores") and not name.startswith("mbr")
        if config.decode.get(name) != value
    ]
    message = (
        f"The best checkpoint was picked by dev {config.train.best_metric} with "
        f"{', '.join(former)}. A new run with today's settings might pick another."
    )
    return [Notice(kind=NoticeKind.PICKED_OTHERWISE, message=message)] if former else []


def _decide(run: RunFolder, config: Config, data: TrainingData, retry: bool) -> Action:
    """Return the run's next action, and refuse a run that is too damaged to take it."""
    decision = next_action(run, config, data, retry)
    if decision.action in (Action.TRAIN_ON, Action.SCORE_AGAIN, Action.RESTART):
        run.checkpoints.check_any_intact()
    if decision.action is Action.RESTART:
        raise InputError(
            f"{run.path} cannot be carried on, since {decision.damage}. Restore it from a copy, "
            "or use a new folder (--workdir)"
        )
    return decision.action


def _check_expected(expected: Provenance, current: Provenance) -> None:
    """Refuse data, code, files or weights that have changed since a sweep scheduled the run."""
    if conflicts := expected.input_conflicts(current):
        raise InputError(
            f"{name_conflicts(conflicts)} changed after the sweep began; restore that, and give "
            "the same command again"
        )


def _check_hosts_agree(config: Config, data: TrainingData) -> None:
    """Refuse hosts that were given different settings or data. Their paths may differ."""
    settings = {key: x for key, x in flatten(run_settings(config)).items() if key not in PATHS}
    splits = {f"the {name} data": split.sha256 for name, split in data.identities().items()}
    hosts.check_alike(settings | splits)


@contextlib.contextmanager
def _recording_failure(unfinished: Mapping[RunFolder, Config]) -> Iterator[None]:
    """If the block raises, write a failure as the result of each run that is still `unfinished`.
    An `InputError` is a refusal and no failure, unless it comes from a deleted folder."""
    try:
        yield
    except Exception as error:
        is_self_explaining = isinstance(error, OSError | MemoryError)
        reason = str(error) if is_self_explaining else f"{type(error).__name__}: {error}"
        deleted = [run for run in unfinished if was_deleted(run.path)]
        for run in deleted if isinstance(error, InputError) else unfinished:
            with contextlib.suppress(OSError):  # On a full disk, the first error says more.
                run.write_result(TrialResult.failure(Cause.FOLDER_DELETED if deleted else reason))
        if deleted:
            raise OSError(f"{deleted[0].path} was deleted while it ran") from error
        raise


@contextlib.contextmanager
def _explaining_exhausted_memory() -> Iterator[None]:
    """Turn any report of exhausted memory into a `MemoryError` that names the remedies. XLA has no
    class of error for it, so only its text tells."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and "out of memory" not in str(error).lower():
            raise
        detail = str(error).strip().partition("\n")[0][:200]
        raise MemoryError(
            f"out of memory ({detail}). A larger train.accumulate, a smaller decode.batch_size "
            "or more train.devices need less, and the run can go on with them"
        ) from error
