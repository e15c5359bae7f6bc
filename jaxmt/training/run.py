"""A whole run: check the input, train, score, and write the result."""

import logging
import math
import os
import time
from typing import Any

from ml_collections import ConfigDict

from jaxmt.config.config_files import ConfigSource, load_experiment
from jaxmt.config.resolve import Settings, resolve
from jaxmt.errors import InputError
from jaxmt.runs.folders import exclusive
from jaxmt.runs.manifest import make_manifest
from jaxmt.runs.run_folder import RunFolder, Tokenizers
from jaxmt.tasks.translation_data import TranslationData
from jaxmt.training.preflight import has_work_left

log = logging.getLogger(__name__)


def train(
    config: ConfigSource, workdir: str | os.PathLike[str], overrides: Settings | None = None
) -> dict[str, Any]:
    """Trains one model in `workdir`, or carries on with the one there; returns its result.json.

    `config` is a built-in name or a file's path, with or without ":VARIANT", or the settings
    themselves. `overrides` maps keys such as "model.dropout" to values.
    """
    resolved = resolve(load_experiment(config).config, overrides or {})
    data = TranslationData.load(resolved)
    run = RunFolder(workdir)
    with exclusive(run.path):
        if not has_work_left(run, resolved, data):
            log.info("%s has already finished", run.path)
            return run.result() or {}
        try:
            result = _train(run, resolved, data)
        except InputError:
            raise
        except Exception as error:
            run.write_result({"status": "failed", "reason": f"{type(error).__name__}: {error}"})
            raise
        run.write_result(result)
        return result


def _train(run: RunFolder, config: ConfigDict, data: TranslationData) -> dict[str, Any]:
    # JAX takes seconds to import, which a refusal or a finished run should not have to wait for.
    import jax

    from jaxmt.devices import Devices
    from jaxmt.inference.evaluation import evaluate
    from jaxmt.tasks.translation import TranslationTask
    from jaxmt.training.loop import Diverged, Trainer

    devices = Devices(config.train.devices)
    run.clear_result()
    if run.exists():
        run.write_config(config)
    else:
        parent = config.train.init_from
        tokenizers = RunFolder(parent).tokenizers() if parent else data.learn_tokenizers(config)
        facts = {"data": data.describe(), "device_count": devices.count, "devices": str(devices)}
        if parent:
            facts["init_from_step"] = RunFolder(parent).checkpoints.find("best")
        run.create(config, make_manifest(**facts), tokenizers)

    task = TranslationTask(config, run.tokenizers())
    parameters = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(task.weight_shapes))
    log.info("Devices: %s", devices)
    _log_data(data, task.tokenizers, parameters)

    batches = data.batches(config, task.tokenizers)
    trainer = Trainer(run, task, batches, data.splits.get("dev"), devices)
    progress = trainer.progress
    try:
        trainer.fit()
    except Diverged as error:
        return {"status": "diverged", "reason": str(error), "steps": progress.step}
    started = time.perf_counter()
    scores = evaluate(trainer.engine, trainer.best_weights(), config, data.splits, run)
    return {
        "status": "done",
        "steps": progress.step,
        "best_step": progress.best_step,
        "epochs": progress.step / batches.steps_per_epoch,
        "seconds": progress.seconds + time.perf_counter() - started,
        "parameters": parameters,
        **scores,
    }


def _log_data(data: TranslationData, tokenizers: Tokenizers, parameters: int) -> None:
    train = data.splits["train"]
    log.info(
        f"Training on {train.name}{' (synthetic)' * train.synthetic}: {len(data.pairs):,} pairs, "
        f"vocabularies of {len(tokenizers[0]):,} and {len(tokenizers[1]):,}, "
        f"{parameters:,} parameters"
    )
    if any(data.dropped.values()):
        log.warning(
            "Dropped %(empty)d training pairs with an empty side and %(too_long)d longer than "
            "data.max_length",
            data.dropped,
        )
