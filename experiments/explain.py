"""Explain a Transformer of Multi30k: what its parts are for, and why a careless recipe diverges.

Run it in a checkout: python -m experiments.explain
docs/diagnosis.md discusses the results. Repeat the command to resume.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

import jaxmt
from experiments.common import run_with_progress
from jaxmt.runtime import files

CONFIG = "transformer:multi30k"
CARELESS = {
    "train.optimizer": "sgd",
    "train.learning_rate": 30.0,
    "train.clip_norm": 0.0,
    "train.weight_decay": 0.0,
    "train.log_every": 5,
    "train.epochs": 1,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments.explain", description=__doc__)
    add = parser.add_argument
    add("--workdir", type=Path, default=Path("runs/explain"), help="the folder for the runs")
    add("--output", type=Path, help="the file for the results (default: WORKDIR/explain.json)")
    given = parser.parse_args(argv)

    result = jaxmt.train(CONFIG, given.workdir / "sound")
    run, started = jaxmt.inspect(given.workdir / "sound"), time.process_time()
    ablation = run.ablate()
    ablation_seconds = time.process_time() - started
    worst = run.worst("train")
    careless = jaxmt.train(CONFIG, given.workdir / "careless", CARELESS)
    divergence = jaxmt.inspect(given.workdir / "careless").divergence()

    # The corpus's text stays out of the results.
    results = {
        "test_bleu": result["test"]["bleu"],
        "ablation": ablation,
        "ablation_cpu_seconds": ablation_seconds,
        "heads": run.heads(),
        "diagnosis": run.diagnose(),
        "median_loss": worst.median_loss,
        "highest_losses": [{"line": x.line, "loss": x.loss} for x in worst.lines],
        "careless": {"reason": careless.get("reason"), "origin": divergence and divergence.origin},
    }
    files.write_json(given.output or given.workdir / "explain.json", msgspec.to_builtins(results))


if __name__ == "__main__":
    run_with_progress("explain", main)
