"""How a trial ended, seen from outside its process."""

import contextlib
import signal
from pathlib import Path

from jaxmt.metrics.applications import as_text
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import exclusive
from jaxmt.sweeps.trials import Trial


def last_line(log: Path) -> str:
    text = log.read_text("utf-8", "replace") if log.exists() else ""
    return text.strip().rpartition("\n")[2] or "it wrote no log"


def cause(exit_code: int, log: Path) -> str:
    if exit_code == -getattr(signal, "SIGKILL", 9):
        return "killed by SIGKILL, as the system does when memory runs out"
    return f"killed by signal {-exit_code}" if exit_code < 0 else last_line(log)


def record_if_lost(trial: Trial, reason: str) -> None:
    """Gives a result to a trial that ended without one, unless another command has taken it up."""
    if trial.outcome() is None:
        with contextlib.suppress(InputError, OSError), exclusive(trial.run.path):
            if trial.outcome() is None:
                trial.run.write_result({"status": "failed", "reason": reason}, trial.evaluation)


def describe(trial: Trial, log: Path) -> str:
    result = trial.outcome()
    if result is None:
        return f"{trial.name}: no result (see {log})"
    if result["status"] == "pruned":
        return f"{trial.name}: pruned {result['reason']}"
    if result["status"] != "done":
        return f"{trial.name}: {result['status']}: {result['reason']} (see {log})"
    if not (dev := result["dev"]):
        return f"{trial.name}: done"
    label = " (synthetic data)" if dev["data"]["synthetic"] else ""
    if "scores" in dev:
        return f"{trial.name}: dev {as_text(dev['scores'])}{label}"
    bleu = f", BLEU {dev['bleu']:.1f}" if "bleu" in dev else ""
    if not bleu and dev["word_perplexity"] != dev["perplexity"]:
        unit = dev.get("unit", "word")
        return f"{trial.name}: dev perplexity {dev['word_perplexity']:.2f} per {unit}{label}"
    return f"{trial.name}: dev perplexity {dev['perplexity']:.2f}{bleu}{label}"
