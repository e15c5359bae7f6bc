"""Runs that take no update: a count-based model, or a pretrained one as it is."""

import dataclasses
import logging
import time
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxmt.counts.backoff import BackoffModel
from jaxmt.counts.estimation import estimate
from jaxmt.devices import Devices
from jaxmt.inference.counted import CountEngine, CountTask
from jaxmt.inference.evaluation import evaluate
from jaxmt.inference.streaming import StreamEngine
from jaxmt.runs.run_folder import RunFolder
from jaxmt.tasks.language import LanguageTask
from jaxmt.tasks.language_data import LanguageData
from jaxmt.training.progress import Progress
from jaxmt.training.setting_up import given_weights

log = logging.getLogger(__name__)


def finish(
    run: RunFolder, config: ConfigDict, data: LanguageData, devices: Devices
) -> dict[str, Any]:
    """Stores the model as the checkpoint of step 0, scores it, and returns the run's result."""
    started, tokenizers = time.perf_counter(), run.tokenizers()
    engine: CountEngine | StreamEngine
    weights: Any
    if config.model.decoder == "counts":
        engine = CountEngine(CountTask(config, tokenizers))
        weights = _counted(engine, data)
        arrays, parameters = weights.arrays(), weights.ngrams
        log.info("Counted %s n-grams in %s", f"{parameters:,}", data.identity.name)
    else:
        engine = StreamEngine(LanguageTask(config, tokenizers), devices)
        weights = jax.device_put(given_weights(config, engine.task.weight_shapes))
        arrays = jax.tree.map(np.asarray, weights)
        parameters = sum(x.size for x in jax.tree.leaves(arrays))
        origin = config.train.init_from or config.model.pretrained
        log.info("Scoring %s, with %s parameters", origin, f"{parameters:,}")
    if not run.checkpoints.steps():
        run.checkpoints.save(0, arrays, [], dataclasses.asdict(Progress()))
    scores = evaluate(engine, weights, config, data.held_out, run)
    result = {"status": "done", "steps": 0, "best_step": 0, "epochs": None}
    return result | {"seconds": time.perf_counter() - started, "parameters": parameters} | scores


def _counted(engine: CountEngine, data: LanguageData) -> BackoffModel:
    model, target = engine.task.config.model, engine.task.tokenizers[1]
    stream, dev = data.stream(data.encoded((target, target))), None
    if model.smoothing == "interpolation":
        dev = engine.stream([line for line in data.held_out["dev"].targets if line.strip()]).ids
    return estimate(stream.ids, len(target), model.order, model.smoothing, k=model.add_k, dev=dev)
