"""A whole run: check the input, train, score, and write the result."""

import contextlib
import functools
import logging
import math
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxmt import hosts
from jaxmt.config import applications, language
from jaxmt.config.config_files import ConfigSource, load_experiment
from jaxmt.config.resolve import Settings, flatten, resolve
from jaxmt.config.settings import PATHS
from jaxmt.errors import InputError
from jaxmt.runs.folders import exclusive
from jaxmt.runs.mirror.keeping import mirrored
from jaxmt.runs.run_folder import RunFolder, Tokenizers, run_settings
from jaxmt.tasks.language_data import LanguageData
from jaxmt.tasks.opening import open_data
from jaxmt.tasks.pretrained import settled
from jaxmt.tasks.translation_data import TranslationData
from jaxmt.training.preflight import has_work_left
from jaxmt.training.setting_up import set_up

log = logging.getLogger(__name__)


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
    resolved = resolve(load_experiment(config).config, overrides or {})
    run = RunFolder(workdir)
    with mirrored(run.path, mirror):
        train_seeds(resolved, {resolved.seed: run}, retry)
    return hosts.on_first(run.result) or {}


def train_seeds(config: ConfigDict, runs: Mapping[int, RunFolder], retry: bool = False) -> None:
    """Trains `config` at each seed, in that seed's folder, all at once."""
    config = settled(config, next(iter(runs.values())))
    data = open_data(config)
    settings = {k: v for k, v in flatten(run_settings(config)).items() if k not in PATHS}
    hosts.check_alike(settings | {f"the {k} data": v for k, v in data.describe().items()})
    with contextlib.ExitStack() as locks:
        unfinished = {}
        for seed, run in runs.items():
            locks.enter_context(exclusive(run.path))
            seeded = resolve(config, {"seed": seed})
            if hosts.on_first(functools.partial(has_work_left, run, seeded, data, retry)):
                unfinished[run] = seeded
            else:
                log.info("%s has already finished", run.path)
        try:
            with _naming_exhausted_memory():
                for run, result in _train(dict(unfinished), data) if unfinished else ():
                    run.write_result(result)
                    del unfinished[run]
        except InputError:
            raise
        except Exception as error:
            plain = isinstance(error, OSError | MemoryError)
            reason = str(error) if plain else f"{type(error).__name__}: {error}"
            for run in unfinished:
                with contextlib.suppress(OSError):  # on a full disk, the first error says more
                    run.write_result({"status": "failed", "reason": reason})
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
    runs: Mapping[RunFolder, ConfigDict], data: TranslationData
) -> Iterator[tuple[RunFolder, dict[str, Any]]]:
    # JAX takes seconds to import, which a refusal or a finished run should not have to wait for.
    import jax

    from jaxmt.devices import Devices
    from jaxmt.inference.evaluation import evaluate
    from jaxmt.inference.loading import make_engine
    from jaxmt.training import hardware
    from jaxmt.training.loop import fit
    from jaxmt.training.trainer import Trainer
    from jaxmt.training.untrained import finish

    first, shared = next(iter(runs.items()))
    devices = Devices(shared.train.devices)
    facts = hardware.check(shared.train, devices, seeds=len(runs))
    for run, config in runs.items():
        hosts.on_first(functools.partial(set_up, run, config, data, **facts))
    if not language.is_trained(shared):
        assert isinstance(data, LanguageData)
        yield from ((run, finish(run, config, data, devices)) for run, config in runs.items())
        return
    engine = make_engine(shared, first.tokenizers(), devices)
    if unlike := [run.path for run in runs if run.tokenizers() != engine.task.tokenizers]:
        raise InputError(
            f"{first.path} and {unlike[0]} have different tokenizers: train them apart"
        )
    parameters = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(engine.task.weight_shapes))
    log.info("Devices: %s, multiplying in %s", devices, facts["products"])
    if language.context(shared) > shared.train.window and not shared.model.pretrained:
        log.warning("Positions past train.window are scored, but never trained")
    _log_data(shared, data, engine.task.tokenizers, parameters)

    trainers = [
        Trainer(run, config, engine, data, f"Seed {config.seed}: " * (len(runs) > 1))
        for run, config in runs.items()
    ]
    fit(trainers, devices)
    for trainer in trainers:
        run, progress, started = trainer.run, trainer.progress, time.perf_counter()
        course = {key: getattr(progress, key) for key in ("skipped_updates", "products")}
        course["steps"] = progress.step
        if trainer.divergence:
            yield run, {"status": "diverged", "reason": trainer.divergence, **course}
            continue
        given = trainer.best_weights(), trainer.config, data.held_out, run
        scores = evaluate(engine, *given, dictionary=run.dictionary())
        result = {
            "status": "done",
            **course,
            "best_step": progress.best_step,
            "best_was_damaged": progress.best_was_damaged,
            "epochs": progress.step / trainer.batches.steps_per_epoch,
            "seconds": progress.seconds + time.perf_counter() - started,
            "parameters": parameters,
            "tokens_per_word": trainer.tokens_per_word,
        }
        yield run, result | scores


def _log_data(
    config: ConfigDict, data: TranslationData, tokenizers: Tokenizers, parameters: int
) -> None:
    train, plain = data.identity, language.is_model(config)
    source, target = (f"{len(tokenizer):,}" for tokenizer in tokenizers)
    single = plain or applications.reads_files(config)
    sizes = f"a vocabulary of {target}" if single else f"vocabularies of {source} and {target}"
    log.info(
        f"Training on {train.name}{' (synthetic)' * train.synthetic}: {data.pairs:,} "
        f"{'lines' if plain else 'pairs'}, {sizes}, {parameters:,} parameters"
    )
    if any(data.dropped.values()) and not plain:
        log.warning(
            "Dropped %(empty)d training pairs with an empty side and %(too_long)d longer than "
            "data.max_length",
            data.dropped,
        )
