"""Explain a Transformer of Multi30k: what its parts are for, and why a careless recipe diverges.

Run it in a checkout: python -m experiments.explain
docs/diagnosis.md discusses the results. Repeat the command to resume.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import msgspec
from flax import nnx

import jaxmt
from experiments.common import run_with_progress
from jaxmt.inspection.ablation import Ablation
from jaxmt.runtime import files
from jaxmt.runtime.weights import by_module
from jaxmt.store.run_folder import RunFolder
from jaxmt.training.module_log import ModuleLog, sampler

CONFIG = "transformer:multi30k"
CARELESS = {
    "train.optimizer": "sgd",
    "train.learning_rate": 30.0,
    "train.clip_norm": 0.0,
    "train.weight_decay": 0.0,
    "train.log_every": 5,
    "train.epochs": 1,
}
# This model of 48 heads serves only to time an ablation.
MANY_HEADS = {"model.transformer.heads": 8, "train.epochs": 3}
REPEATS = 100


def timed_ablation(folder: Path) -> tuple[Ablation, float]:
    """Return a run's ablation, and the CPU seconds that it took, compilation included."""
    started = time.process_time()
    return jaxmt.inspect(folder).ablate(), time.process_time() - started


def share_of_logging(folder: Path) -> float:
    """Return the time that the modules' log takes, as a share of the run's training time.

    That is the time to sample the weights twice and write a line, at each logged update. The
    modules' gradient norms are partial sums of the norm that clipping needs anyway.
    """
    run, weights = RunFolder(folder), nnx.to_pure_dict(nnx.state(jaxmt.load(folder).model))
    with tempfile.TemporaryDirectory() as scratch:
        weights = jax.device_put(weights)
        modules = ModuleLog(RunFolder(scratch), 0, weights)
        norms, started = jnp.ones(len(by_module(weights))), time.process_time()
        for step in range(1, REPEATS + 1):
            before, after = (jax.device_get(sampler(False)(weights)) for _ in range(2))
            modules.add(step, norms, before, after)
        seconds = (time.process_time() - started) / REPEATS
    lines = [line for line in run.metrics() if "target_tokens" in line]
    return seconds / statistics.median(
        line["target_tokens"] / line["target_tokens_per_second"] for line in lines
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments.explain", description=__doc__)
    add = parser.add_argument
    add("--workdir", type=Path, default=Path("runs/explain"), help="the folder for the runs")
    add("--output", type=Path, help="the file for the results (default: WORKDIR/explain.json)")
    given = parser.parse_args(argv)

    result = jaxmt.train(CONFIG, given.workdir / "sound")
    run = jaxmt.inspect(given.workdir / "sound")
    ablation, ablation_seconds = timed_ablation(given.workdir / "sound")
    jaxmt.train(CONFIG, given.workdir / "many_heads", MANY_HEADS)
    worst = run.worst("train")
    careless = jaxmt.train(CONFIG, given.workdir / "careless", CARELESS)
    divergence = jaxmt.inspect(given.workdir / "careless").divergence()

    # The corpus's text stays out of the results.
    results = {
        "test_bleu": result["test"]["bleu"],
        "ablation": ablation,
        "ablation_cpu_seconds": ablation_seconds,
        "ablation_cpu_seconds_with_48_heads": timed_ablation(given.workdir / "many_heads")[1],
        "share_of_logging": share_of_logging(given.workdir / "sound"),
        "heads": run.heads(),
        "diagnosis": run.diagnose(),
        "median_loss": worst.median_loss,
        "highest_losses": [{"line": x.line, "loss": x.loss} for x in worst.lines],
        "careless": {"reason": careless.get("reason"), "origin": divergence and divergence.origin},
    }
    files.write_json(given.output or given.workdir / "explain.json", msgspec.to_builtins(results))


if __name__ == "__main__":
    run_with_progress("explain", main)
