"""Runs that take no update: a count-based model, or a pretrained one as it is."""

import dataclasses
import logging
import time
from typing import Any

import jax
import numpy as np

from jaxmt.data.splits import Split
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.task import Task
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training.first_weights import first_weights
from jaxmt.training.progress import Progress

log = logging.getLogger(__name__)


def finish(
    run: RunFolder, task: Task, engine: Any, data: TrainingData, splits: dict[str, Split]
) -> dict[str, Any]:
    """Stores the model as the checkpoint of step 0, scores it, and returns the run's result."""
    started, config = time.perf_counter(), task.config
    if task.is_neural:
        weights = jax.device_put(first_weights(config, engine.network))
        arrays = jax.tree.map(np.asarray, weights)
        parameters = sum(x.size for x in jax.tree.leaves(arrays))
        origin = config.train.init_from or config.model.pretrained
        log.info("Scoring %s, with %s parameters", origin, f"{parameters:,}")
    else:
        weights, arrays, parameters = task.estimate(engine, data)
        log.info("Counted %s n-grams in %s", f"{parameters:,}", data.identity.name)
    if not run.checkpoints.steps():
        run.checkpoints.save(0, arrays, [], dataclasses.asdict(Progress()))
    scores = task.evaluate(engine, weights, splits, run)
    result: dict[str, Any] = {"status": "done", "steps": 0, "best_step": 0, "epochs": None}
    if "source" in task.sides:
        pairs = data.encoded(engine.network.tokenizers)
        result["tokens_per_word"] = data.tokens_per_word(data.batches(pairs, config))
    return result | {"seconds": time.perf_counter() - started, "parameters": parameters} | scores
