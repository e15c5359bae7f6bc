"""Timing the dry run and the report of a large sweep, as whole commands.

The sweep has the toy table's rows at many learning rates, with five seeds. Its results are
synthetic: one trial is trained, and each copy of it gets random outputs and scores. The files are
read and written as plain JSON, because an earlier version of jaxmt may have made them.
"""

import json
import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmark.processes import Command, run
from jaxmt.config.config_files import RowDefinition, load_experiment
from jaxmt.metrics.sentence_bleu import bleu_counts, bleu_of

CONFIG = "luong:toy"
TRAINED_ROW = "local_p-general"  # the row that stores every kind of result
LEARNING_RATE = "train.learning_rate"
SEEDS = 1, 2, 3, 4, 5
VERSIONS = 12  # differently damaged translations of each test sentence
LOGGED_STEPS = range(50, 751, 50)  # as in a whole toy trial


def measure(
    scratch: Path, programs: Mapping[str, Callable[..., Command]], trials: int = 1000
) -> dict[str, Any]:
    """Return the time and memory of each program's dry run and report, from an empty cache.

    `programs` has a function for each version of jaxmt, which turns arguments into a command. The
    last version trains the trial, so the others must be able to read its folders. `trials` is
    rounded up to a whole number of learning rates.
    """
    scratch, rows = scratch / "many_trials", load_experiment(CONFIG).rows
    count = math.ceil(trials / (len(rows) * len(SEEDS)))
    rates = [round(0.001 * (number + 1), 3) for number in range(count)]
    trained, finished = scratch / "trained", scratch / "finished"
    sweep = "sweep", "run", f"--config={CONFIG}"
    one_short_trial = (
        f"--only={TRAINED_ROW}",
        "--config.train.steps=2",
        "--config.decode.beam_size=1",
    )
    run(
        [*programs.values()][-1](
            *sweep, *one_short_trial, f"--workdir={trained}", cache=scratch / "cache"
        )
    )
    synthesize_sweep(trained, finished, rows, rates)

    grid = (
        f"--grid={LEARNING_RATE}={','.join(map(str, rates))}",
        f"--seeds={','.join(map(str, SEEDS))}",
    )
    results: dict[str, Any] = {"dry_run": {}, "report": {}}
    for name, program in programs.items():
        timed = scratch / "timed"
        shutil.copytree(finished, timed / "finished")
        commands = {
            "dry_run": (*sweep, *grid, "--dry-run", f"--workdir={timed / 'new'}"),
            "report": ("sweep", "report", timed / "finished"),
        }
        for work, arguments in commands.items():
            seconds, peak = run(program(*arguments, cache=timed / f"{work}_cache"))
            results[work][name] = {"seconds": seconds, "peak_gigabytes": peak}
        shutil.rmtree(timed)
    shutil.rmtree(scratch)
    return results | {"trials": len(rows) * len(rates) * len(SEEDS)}


def synthesize_sweep(
    trained: Path, target: Path, definitions: Sequence[RowDefinition], rates: Sequence[float]
) -> None:
    """Write to `target` a finished sweep of every row, learning rate and seed, made from the single
    trial of the sweep in `trained`."""
    plan, copier = _read(trained / "sweep.json"), _TrialCopier(trained / TRAINED_ROW / "seed-1")
    rows = [
        plan["rows"][0]
        | {
            "name": f"{row.name},learning_rate={rate}",
            "group": row.name,
            "overrides": row.overrides,
        }
        | {"grid": {LEARNING_RATE: rate}, "seeds": SEEDS, "published": row.published}
        | {"config": plan["rows"][0]["config"] | row.overrides | {LEARNING_RATE: rate}}
        for row in definitions
        for rate in rates
    ]
    for row in rows:
        for seed in SEEDS:
            copier.copy(target / row["name"] / f"seed-{seed}", row["config"] | {"seed": seed})
    _write(target / "sweep.json", plan | {"rows": rows})


class _TrialCopier:
    """Makes copies of one trial that have the files which a report reads, with random results."""

    def __init__(self, path: Path) -> None:
        self._path, self._random = path, np.random.default_rng(0)
        self._test = _read(path / "eval" / "test.json")
        references = self._test["references"]
        shares = np.linspace(0, 0.5, VERSIONS)
        self._versions = [[self._damaged(line, x) for line in references] for x in shares]
        self._counts = np.array([bleu_counts(x, [references], "none") for x in self._versions])

    def _damaged(self, line: str, share: float) -> str:
        """Return the line with about this share of its words dropped or replaced by <unk>."""
        words = line.split()
        chances = self._random.random(len(words)) / max(share, 1e-9)
        kept = zip(words, chances, strict=True)
        return " ".join(word if chance > 1 else "<unk>" for word, chance in kept if chance > 0.3)

    def copy(self, path: Path, settings: Mapping[str, Any]) -> None:
        """Write a finished trial with these settings to `path`."""
        shutil.copytree(self._path / "tokenizers", path / "tokenizers")
        shutil.copy(self._path / "manifest.json", path)
        config: dict[str, Any] = {}
        for key, value in settings.items():
            *sections, name = key.split(".")
            node = config
            for section in sections:
                node = node.setdefault(section, {})
            node[name] = value
        _write(path / "config.json", config)
        sentences = self._sentences(settings["model.attention.window"])
        _write(path / "eval" / "test.json", sentences)
        bleu = bleu_of(np.sum(sentences["bleu_counts"], axis=0))
        _write(path / "result.json", self._result(bleu))
        (path / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in self._log()))

    def _sentences(self, window: str) -> dict[str, Any]:
        """Return the content of eval/test.json, with random translations and attention weights."""
        lines = np.arange(self._counts.shape[1])
        chosen = self._random.integers(self._random.integers(4, VERSIONS + 1), size=len(lines))
        example = dict(self._test["example"])
        weights = self._random.dirichlet(
            [0.2] * len(example["attention"][0]), len(example["centres"])
        )
        example["attention"] = None if window == "none" else weights.round(4).tolist()
        example["centres"] = example["centres"] if window.startswith("local") else None
        return self._test | {
            "hypotheses": [self._versions[x][line] for line, x in enumerate(chosen)],
            "bleu_counts": self._counts[chosen, lines].tolist(),
            "example": example,
        }

    def _result(self, bleu: float) -> dict[str, Any]:
        """Return the content of result.json, with random scores that fit this test BLEU."""
        result = _read(self._path / "result.json")
        for scores in result["dev"], result["test"]:
            scores["perplexity"] = scores["word_perplexity"] = self._near(100 / bleu)
            scores |= {key: self._near(bleu) for key in ("bleu", "bleu_replaced", "chrf")}
            scores |= {key: self._near(0.2) for key in ("aer", "window_cut", "unknown_share")}
            for bucket in scores["by_frequency"]:
                bucket |= {key: self._near(bleu / 110) for key in ("recall", "f1")}
        result["test"]["bleu"] = bleu
        return result | {"seconds": self._near(30)}

    def _log(self) -> list[dict[str, float]]:
        """Return the lines of metrics.jsonl for a plausible learning curve."""
        lines: list[dict[str, float]] = []
        for step in LOGGED_STEPS:
            lines.append(
                {"step": step, "epoch": step / 375, "loss": self._near(200 / step)}
                | {"target_tokens": 20_000, "target_tokens_per_second": self._near(30_000)}
            )
            if step % 250 == 0:
                lines.append({"step": step, "dev_perplexity": self._near(1 + 500 / step)})
        return lines

    def _near(self, value: float) -> float:
        """Return a random number within 5% of `value`."""
        return value * self._random.uniform(0.95, 1.05)


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def _write(path: Path, content: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
