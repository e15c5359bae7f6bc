"""The program that calls COMET's or BERTScore's package for learned.py.

It may run in an environment without jaxmt, so it imports nothing from it. It reads a request as
JSON from standard input, and writes the answer to the file that its argument names.
"""

from __future__ import annotations

import functools
import importlib.metadata
import json
import math
import os
import sys
from typing import Any

DEFAULT_COMET = "Unbabel/wmt22-comet-da"


def installed_version(package: str) -> str | None:
    """Return the version of a package, or None if it is not installed."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def comet_scores(model: str, layer: None, systems: list[dict]) -> list[dict]:
    """Return COMET's score for each line of each system, against the line's first reference."""
    import comet
    import torch

    model = model or DEFAULT_COMET
    is_path = os.path.exists(model) or model.endswith(".ckpt")
    loaded = comet.load_from_checkpoint(model if is_path else comet.download_model(model))
    answers = []
    for system in systems:
        lines = zip(system["sources"], system["hypotheses"], system["references"])  # noqa: B905
        samples = [{"src": source, "mt": output, "ref": gold[0]} for source, output, gold in lines]
        gpus = int(torch.cuda.is_available())
        scores = loaded.predict(samples, gpus=gpus, progress_bar=False).scores
        answers.append({"scores": _finite(scores), "model": model, "settings": []})
    return answers


def bert_scores(model: str, layer: int | None, systems: list[dict]) -> list[dict]:
    """Return BERTScore's F1 for each line of each system, against the line's closest reference.

    Without a `model`, the package chooses one by the language.
    """
    import bert_score

    @functools.lru_cache(maxsize=1)
    def scorer(name: str) -> Any:
        if layer is None and name not in bert_score.utils.model2layers:
            raise ValueError("it knows no best layer for this model; name one, as in MODEL@9")
        return bert_score.BERTScorer(model_type=name, num_layers=layer)

    answers = []
    for system in systems:
        language = system["language"].lower().replace("_", "-").partition("-")[0]
        loaded = scorer(model or bert_score.utils.lang2model[language])
        # The package gives 0 for a blank line, but cannot encode one with every transformers.
        pairs = enumerate(zip(system["hypotheses"], system["references"]))  # noqa: B905
        filled = [
            (n, output, gold) for n, (output, gold) in pairs if output.strip() and gold[0].strip()
        ]
        scores = [0.0] * len(system["hypotheses"])
        if filled:
            lines, outputs, references = map(list, zip(*filled))  # noqa: B905
            for line, f1 in zip(lines, loaded.score(outputs, references)[2].tolist()):  # noqa: B905
                scores[line] = f1
        settings = [f"layer:{loaded.num_layers}"]
        answers.append(
            {"scores": _finite(scores), "model": loaded.model_type, "settings": settings}
        )
    return answers


def _finite(scores: list[float]) -> list[float]:
    """Return the scores, and refuse them if any is not a finite number."""
    if not all(map(math.isfinite, scores)):
        raise ValueError("the model gave a score that is not a finite number")
    return scores


def main() -> None:
    """Do the job that the JSON on standard input asks for, and write its result or its error as
    JSON to the file that the first argument names."""
    own_folder = os.path.dirname(os.path.realpath(__file__))  # Its modules would hide packages.
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != own_folder]
    os.environ.update(USE_FLAX="0", USE_TF="0")  # transformers would load whichever it finds.
    request = json.load(sys.stdin)
    jobs: dict = {"version": installed_version, "comet": comet_scores, "bertscore": bert_scores}
    try:
        answer = {"result": jobs[request.pop("job")](**request)}
    except Exception as error:
        answer = {"error": " ".join(f"{type(error).__name__}: {error}".split())}
    with open(sys.argv[1], "w") as stream:
        json.dump(answer, stream)


if __name__ == "__main__":
    main()
