"""What a run folder holds, read without JAX: its record, its weights, and how two runs differ."""

import difflib
import math
from typing import Any

import numpy as np

from jaxmt.config.merging import flatten
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import in_use
from jaxmt.store.run_folder import RunFolder, run_settings
from jaxmt.store.stored_arrays import StoredArray
from jaxmt.tasks.task import task_of
from jaxmt.text.tokenizers.words import RESERVED

SIDES = ("source", "target")


def summary(run: RunFolder, checkpoint: str | int, values: bool) -> dict[str, Any]:
    """Without `values`, no weight is read or checked."""
    settings, manifest, result = run_settings(run.config()), run.manifest(), run.result()
    step = None
    if run.checkpoints.steps() or checkpoint not in ("best", "latest"):
        step = run.checkpoints.find(checkpoint, "weights" if values else "progress")
    stored = {} if step is None else run.checkpoints.weights(step)
    task = task_of(run.config())
    counted = not task.is_neural  # its tables hold log 0, and norms mean nothing
    parameters = [_parameter(name, x, values and not counted) for name, x in stored.items()]
    count = sum(x["count"] for x in parameters)
    if counted and stored:
        count = stored["log_probs"].shape[0] - 1
    sizes = dict(zip(SIDES, map(len, run.tokenizers()), strict=True))
    return {
        "run": str(run.path),
        "status": _status(run, result),
        "config": settings,
        **{key: manifest.get(key) for key in ("data", "devices", "packages", "git_commit")},
        "vocabulary": {side: sizes[side] for side in task.sides},
        "checkpoints": _checkpoints(run),
        "checkpoint": step,
        "parameter_count": count or None,
        "parameters": parameters,
        "result": result,
    }


def _status(run: RunFolder, result: dict[str, Any] | None) -> str:
    if run.export:
        return "exported"
    if result:
        return result["status"]
    return "running" if in_use(run.path) else "stopped"


def _checkpoints(run: RunFolder) -> list[dict[str, Any]]:
    """For an export, those that it was made from."""
    steps = run.export.record()["steps"] if run.export else run.checkpoints.steps()
    scores = {line["step"]: line for line in run.metrics() if "dev_perplexity" in line}
    best = run.checkpoints.find("best", "progress") if steps and not run.export else None
    return [
        {
            "step": step,
            **{key: scores.get(step, {}).get(key) for key in ("dev_perplexity", "dev_bleu")},
            **{key: x for key, x in scores.get(step, {}).items() if key == "dev_score"},
            "best": step == best,
        }
        for step in steps
    ]


def _parameter(name: str, array: StoredArray, values: bool) -> dict[str, Any]:
    figures: dict[str, Any] = {"norm": None, "non_finite": None}
    if values:
        weights = array.read()
        figures = {"norm": _norm(weights), "non_finite": int((~np.isfinite(weights)).sum())}
    shape = list(array.shape)
    return {"name": name, "shape": shape, "dtype": array.dtype, "count": math.prod(shape)} | figures


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0).astype(np.float64)


def _norm(values: np.ndarray) -> float:
    """Of the finite values."""
    return float(np.linalg.norm(_finite(values)))


def difference(first: tuple[RunFolder, int], second: tuple[RunFolder, int]) -> dict[str, Any]:
    """Of two checkpoints, each given as its run and step."""
    runs = first[0], second[0]
    a, b = (flatten(run_settings(run.config())) for run in runs)
    one, other = (run.checkpoints.weights(step) for run, step in (first, second))
    data = [{k: v["sha256"] for k, v in run.manifest()["data"].items()} for run in runs]
    words = zip(SIDES, *(run.tokenizers() for run in runs), strict=True)
    return {
        "runs": [str(run.path) for run in runs],
        "checkpoints": [first[1], second[1]],
        "config": {key: [a.get(key), b.get(key)] for key in a | b if a.get(key) != b.get(key)},
        "data": [split for split in data[0] | data[1] if data[0].get(split) != data[1].get(split)],
        "vocabularies": [side for side, x, y in words if x.names() != y.names()],
        "weights": [_change(name, one.get(name), other.get(name)) for name in one | other],
    }


def _change(name: str, one: StoredArray | None, other: StoredArray | None) -> dict[str, Any]:
    change: dict[str, Any] = {"name": name, "shapes": [x and list(x.shape) for x in (one, other)]}
    change |= dict.fromkeys(("distance", "relative", "largest", "non_finite"))
    if one and other and one.shape == other.shape:
        before = one.read()
        with np.errstate(invalid="ignore"):
            moved = other.read().astype(np.float64) - before
        distance, size = _norm(moved), _norm(before)
        change |= {
            "distance": distance,
            "relative": distance / size if size else None,
            "largest": float(abs(_finite(moved)).max()),
            "non_finite": int((~np.isfinite(moved)).sum()),
        }
    return change


def nearest(run: RunFolder, step: int, word: str, side: str, count: int) -> list[tuple[str, float]]:
    """By the cosine of their embeddings, nearest first."""
    if side not in SIDES:
        raise InputError(f"the side must be source or target, not {side!r}")
    if count < 1:
        raise InputError(f"the count must be at least 1, not {count}")
    if not (task := task_of(run.config())).is_neural:
        raise InputError("a count-based model has no word vectors")
    side = side if task.sides[1:] else "source"
    if side == "source" and (embedder := run.config().model.embedder).startswith("char"):
        raise InputError(f"with model.embedder={embedder} the source has no table of word vectors")
    if side == "source" and task.reads_files:
        raise InputError("recordings and images have no word vectors: ask for the side target")
    vocabularies = {
        name: x.names()[len(RESERVED) :][: len(x.words)]
        for name, x in zip(SIDES, run.tokenizers(), strict=True)
    }
    words = vocabularies.pop(side)
    word = word.lower() if run.config().data.case == "lower" else word
    if word not in words:
        other, others = vocabularies.popitem()
        like = ", ".join(difflib.get_close_matches(word, words))
        hint = f"; it is on the {other} side" if word in others else like and f"; it has {like}"
        raise InputError(f"{word!r} is not in the {side} vocabulary{hint}")
    stored = run.checkpoints.weights(step)
    names = [f"{side}_embedder.embedding", f"{side}_embedder.words.embedding"]
    names += ["embedder.embedding", "embedder.words.embedding"] if side == "source" else []
    if not (name := next(filter(stored.__contains__, [*names, "target_embedder.embedding"]), "")):
        raise InputError(f"this model has no table of word vectors called {names[0]}")
    table = _finite(stored[name].read())[len(RESERVED) :][: len(words)]
    table /= np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-30)
    own = words.index(word)
    cosines = table @ table[own]
    order = [i for i in np.argsort(-cosines, kind="stable")[: count + 1] if i != own]
    return [(words[i], float(cosines[i])) for i in order[:count]]


def principal_components(vectors: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """[vector, 2], and the share of the variance along each of the two axes."""
    centred = _finite(vectors) - _finite(vectors).mean(axis=0)
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    missing = max(0, 2 - len(sizes))
    points = np.pad(left[:, :2] * sizes[:2], [(0, 0), (0, missing)])
    # A direction's sign is arbitrary, and should not depend on the linear algebra library.
    points *= np.where(points.max(axis=0) >= -points.min(axis=0), 1, -1)
    shares = np.pad(sizes[:2] ** 2, (0, missing)) / (np.sum(sizes**2) or 1)
    return points, shares.tolist()
