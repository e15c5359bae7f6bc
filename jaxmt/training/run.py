"""A whole run: check the input, train, score, and write the result."""

import contextlib
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxmt.config import plugins
from jaxmt.config.active_settings import warn_of_idle
from jaxmt.config.config_files import ConfigSource, load_experiment
from jaxmt.config.merging import Settings, flatten, is_option, merge_unresolved
from jaxmt.config.parts import OF_PRETRAINED
from jaxmt.config.schema import Config
from jaxmt.config.settings import PATHS, matching
from jaxmt.inference import length_limit
from jaxmt.metrics import convergence
from jaxmt.models.costs import parameter_counts
from jaxmt.runtime import hosts, memory, notices
from jaxmt.runtime.errors import InputError
from jaxmt.store import migrate
from jaxmt.store.folders import was_deleted
from jaxmt.store.mirror.keeping import mirrored
from jaxmt.store.ownership.claims import check_run, claimed_run
from jaxmt.store.run_folder import RunFolder, run_settings
from jaxmt.tasks import automatic, sizing
from jaxmt.tasks.checks import resolve, settled
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training import inputs
from jaxmt.training.init_run import set_up
from jaxmt.training.preflight import has_work_left, only_scores
from jaxmt.training.rescoring import score_again

DELETED = "its folder was deleted while it ran"

log = logging.getLogger(__name__)


class Search(NamedTuple):
    """Makes a run a trial of a search, which is never scored on a test set. `prune` is given the
    dev costs so far, and says whether to give up."""

    prune: Callable[[Sequence[float]], bool]


def train(
    config: ConfigSource,
    workdir: str | os.PathLike[str],
    overrides: Settings | None = None,
    *,
    retry: bool = False,
    mirror: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Trains one model in `workdir`, or carries on with the one there; returns its result.json.

    `config` is a built-in name or a file's path, with or without ":VARIANT", or the settings
    themselves. `overrides` maps keys such as "model.dropout" to values. `retry` takes a diverged
    run up again from its last checkpoint. `mirror` is a URL that keeps a copy of the run, from
    which a missing folder is restored.
    """
    given = flatten(overrides or {})
    plugin, run = given.pop("plugin", ""), RunFolder(workdir)

    def asked() -> Config:
        first_format = run.first_format() if run.has_begun() else migrate.FORMAT_VERSION
        is_own = bool(given.get("data.train")) and migrate.has_variant_for_own_data(first_format)
        return merge_unresolved(load_experiment(config, plugin, is_own).config, given)

    hosts.on_first(lambda: check_run(run.path))
    wanted, had_begun = asked(), run.has_begun()
    with mirrored(run.path, mirror):
        if run.has_begun() and not had_begun:  # it has been restored
            wanted = asked()
        resolved = automatic.for_run(wanted, given, run)
        overruled = matching(OF_PRETRAINED) if resolved.model.pretrained else ()
        warn_of_idle((x for x in given if is_option(x) or x in overruled), [flatten(resolved)])
        train_seeds(resolved, {resolved.seed: run}, retry, chosen=automatic.left_to_jaxmt(wanted))
    return hosts.on_first(lambda: run.outcome(settled(resolved, run))) or {}


def train_seeds(
    config: Config,
    runs: Mapping[int, RunFolder],
    retry: bool = False,
    expected: inputs.Inputs | None = None,
    search: Search | None = None,
    chosen: Sequence[str] = (),
) -> None:
    """Trains `config` at each seed, in that seed's folder, all at once. Refuses if its data or
    code are not the `expected` ones. `chosen` names the settings that the command left to jaxmt."""
    config = settled(config, first := next(iter(runs.values())))
    plugins.check(config)
    data = task_of(config).open_data(first)
    inputs.check(config, data, expected or {}, not any(x.has_begun() for x in runs.values()))
    settings = {k: v for k, v in flatten(run_settings(config)).items() if k not in PATHS}
    hosts.check_alike(settings | {f"the {k} data": v for k, v in data.describe().items()})
    with contextlib.ExitStack() as locks:
        unfinished = {}
        for seed, run in runs.items():
            locks.enter_context(claimed_run(run.path, flatten(config)))
            seeded = resolve(config, {"seed": seed})
            if hosts.on_first(functools.partial(has_work_left, run, seeded, data, retry)):
                unfinished[run] = seeded
            else:
                log.info("%s has already finished", run.path)
        warnings = data.check(config, next(iter(unfinished))).warnings if unfinished else []
        notices.show(warnings if hosts.is_first() else ())
        for run, seeded in unfinished.items():
            hosts.on_first(functools.partial(run.reopen, seeded))
        with _recording_failure(unfinished), _naming_exhausted_memory():
            for run, seeded in list(unfinished.items()):
                if hosts.on_first(functools.partial(only_scores, run, seeded)):
                    score_again(run, seeded)
                    del unfinished[run]
            for run, result in _train(dict(unfinished), data, search, chosen) if unfinished else ():
                late = convergence.notices(result.get("convergence")) + length_limit.notices(result)
                notices.show(late if hosts.is_first() else ())
                run.write_result(result | {"warnings": warnings + late}, config=unfinished[run])
                del unfinished[run]


@contextlib.contextmanager
def _recording_failure(unfinished: Mapping[RunFolder, Config]) -> Iterator[None]:
    """Gives a result to each run that is still among these when an error comes."""
    try:
        yield
    except Exception as error:
        is_clear = isinstance(error, OSError | MemoryError)
        reason = str(error) if is_clear else f"{type(error).__name__}: {error}"
        deleted = [run for run in unfinished if was_deleted(run.path)]
        for run in deleted if isinstance(error, InputError) else unfinished:
            with contextlib.suppress(OSError):  # on a full disk, the first error says more
                run.write_result({"status": "failed", "reason": DELETED if deleted else reason})
        if deleted:
            raise OSError(f"{deleted[0].path} was deleted while it ran") from error
        raise


@contextlib.contextmanager
def _naming_exhausted_memory() -> Iterator[None]:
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


def _train(
    runs: Mapping[RunFolder, Config],
    data: TrainingData,
    search: Search | None,
    chosen: Sequence[str],
) -> Iterator[tuple[RunFolder, dict[str, Any]]]:
    # JAX takes seconds to import, which a refusal or a finished run should not have to wait for.
    from jaxmt.runtime.devices import Devices
    from jaxmt.training import hardware
    from jaxmt.training.loop import fit
    from jaxmt.training.trainer import Trainer
    from jaxmt.training.untrained import finish

    first, shared = next(iter(runs.items()))
    devices = Devices(shared.train.devices)
    facts = hardware.check(shared.train, devices, seeds=len(runs))
    hosts.on_first(lambda: data.remember(shared, first))
    hosts.on_first(lambda: sizing.check(shared, data, memory.of_devices(), len(runs)))
    for run, config in runs.items():
        hosts.on_first(functools.partial(set_up, run, config, data, automatic=chosen, **facts))
    task = task_of(shared)
    engine = task.engine(first.tokenizers(), devices)
    splits = {name: x for name, x in data.held_out.items() if name == "dev" or not search}
    if not task.takes_updates:
        yield from ((run, finish(run, task_of(x), engine, data, splits)) for run, x in runs.items())
        return
    if unlike := [run.path for run in runs if run.tokenizers() != engine.network.tokenizers]:
        raise InputError(
            f"{first.path} and {unlike[0]} have different tokenizers: train them apart"
        )
    parameters, trained = parameter_counts(engine.network)
    counts = {"parameters": parameters}
    log.info("Devices: %s, multiplying in %s", devices, facts["products"])
    data.announce(shared, engine.network.tokenizers, parameters)
    if trained < parameters:
        counts["trained_parameters"] = trained
        log.info("%s of them are trained", f"{trained:,}")

    prune = search.prune if search else None
    trainers = [
        Trainer(run, x, engine, data, f"Seed {x.seed}: " if len(runs) > 1 else "", prune)
        for run, x in runs.items()
    ]
    fit(trainers, devices)
    for trainer in trainers:
        run, progress, started = trainer.run, trainer.progress, time.perf_counter()
        course = {key: getattr(progress, key) for key in ("skipped_updates", "products")}
        course["steps"] = progress.step
        if trainer.divergence:
            yield run, {"status": "diverged", "reason": trainer.divergence, **course}
            continue
        if search:
            course["dev_costs"] = trainer.dev_costs()
        if trainer.is_pruned:
            yield run, {"status": "pruned", "reason": f"at step {progress.step}", **course}
            continue
        scores = task.evaluate(engine, trainer.best_weights(), splits, run)
        if not search:
            logged = hosts.on_first(run.metrics)
            course["convergence"] = convergence.judge(logged, trainer.config, scores["dev"])
        result = {
            "status": "done",
            **course,
            "best_step": progress.best_step,
            "best_was_damaged": progress.best_was_damaged,
            "epochs": progress.step / trainer.batches.steps_per_epoch,
            "seconds": progress.seconds + time.perf_counter() - started,
            **counts,
            "tokens_per_word": trainer.tokens_per_word,
        }
        run.config()  # refuses a folder that has been deleted meanwhile
        yield run, result | scores
        trainer.saver.prune()  # the checkpoints of any result that this one has replaced
