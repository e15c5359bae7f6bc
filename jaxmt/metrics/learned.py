"""COMET and BERTScore, which their makers' packages compute in a process of their own.

That process may run another environment's Python, because the packages' dependencies can clash with
jaxmt's. It runs learned_worker.py.
"""

import functools
import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxmt.metrics.metric import Metric, Outputs, Scores, mean_score
from jaxmt.metrics.preparation import prepare
from jaxmt.runtime.digests import digest_file, digest_json
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user
from jaxmt.text import scripts

log = logging.getLogger(__name__)


class _Package(NamedTuple):
    """The package that computes a learned metric."""

    name: str  # as pip knows it
    variable: str  # the environment variable that can name a Python which has it
    needs_sources: bool
    install: str  # how to install it, up to the step of naming its environment


PACKAGES = {
    "comet": _Package(
        "unbabel-comet",
        "JAXMT_COMET_PYTHON",
        needs_sources=True,
        install="run `pip install unbabel-comet 'setuptools<81'` in a new environment",
    ),
    "bertscore": _Package(
        "bert-score",
        "JAXMT_BERTSCORE_PYTHON",
        needs_sources=False,
        install="run `pip install 'jaxmt[bertscore]'`, or install it in another environment",
    ),
}


def learned_metric(name: str) -> Metric:
    """Return the metric "comet[:MODEL]" or "bertscore[:MODEL[@LAYER]]", and refuse it if its
    package is missing. MODEL is a name on Hugging Face, or a path."""
    kind, _, model = name.partition(":")
    package, layer = PACKAGES[kind], None
    before, _, after = model.rpartition("@")
    if kind == "bertscore" and before and after.isdecimal():
        model, layer = before, int(after)
    installed = _run_worker(kind, {"job": "version", "package": package.name})
    if installed is None:
        raise InputError(
            f"{kind} needs the package {package.name}, which {_python(kind)} lacks: "
            f"{package.install}, and set {package.variable} to that environment's python"
        )
    shown = model
    if model and (path := expand_user(model)).exists():
        model, shown = str(path.resolve()), f"{path.resolve().name}#{_digest_model(path)[:12]}"
    version = f"{package.name}:{installed}"
    compute = functools.partial(_score_systems, kind, model, shown, layer, version)
    return Metric(name, compute, f"{version}|{shown}|{layer}", package.needs_sources)


def _digest_model(path: Path) -> str:
    """Return a digest of a model's file, or of the files in its folder."""
    files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    return digest_json(list(map(digest_file, files)))


def _score_systems(
    kind: str, model: str, shown: str, layer: int | None, version: str, systems: Sequence[Outputs]
) -> list[Scores]:
    """Return each system's mean score over its lines, times 100.

    `kind` is "comet" or "bertscore". `model` and `layer` choose its model, and are empty or None
    for the default. `shown` is the model's name in the score's signature, and `version` is the
    package's.
    """
    texts = [prepare(outputs.hypotheses, outputs.references) for outputs in systems]
    content = [
        {
            "hypotheses": text.hypotheses,
            "references": [
                [line for line in lines if line is not None]
                for lines in zip(*text.references, strict=True)
            ],
            "sources": scripts.plain(outputs.sources or []),
            "language": outputs.language,
        }
        for outputs, text in zip(systems, texts, strict=True)
    ]
    log.info("Computing %s for %s lines", kind, f"{sum(len(x.hypotheses) for x in texts):,}")
    answers = _run_worker(kind, {"job": kind, "model": model, "layer": layer, "systems": content})
    scores = []
    for answer, text in zip(answers, texts, strict=True):
        fields = f"model:{shown or answer['model']}", *answer["settings"], version
        signature = "|".join([*fields, *text.normalization])
        scores.append({kind: mean_score([100 * x for x in answer["scores"]], signature=signature)})
    return scores


def _python(kind: str) -> str:
    """Return the path of the Python that computes the metric `kind`: the one that the metric's
    environment variable names, or else the running one."""
    return os.path.expanduser(os.environ.get(PACKAGES[kind].variable) or sys.executable)


def _run_worker(kind: str, request: dict[str, object]) -> Any:
    """Run learned_worker.py on the request, in the Python for the metric `kind`, and return its
    answer. What it prints is dropped, except that its last line explains a crash."""
    with tempfile.TemporaryDirectory() as folder:
        answer_path = Path(folder, "answer.json")
        command = _python(kind), Path(__file__).with_name("learned_worker.py"), answer_path
        try:
            ended = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True)
        except OSError as error:
            variable = PACKAGES[kind].variable
            raise InputError(f"{variable} must name a Python that can be run: {error}") from None
        answer = json.loads(answer_path.read_bytes()) if answer_path.exists() else {}
    if "result" in answer:
        return answer["result"]
    last_line = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    reason = answer.get("error") or f"it ended with status {ended.returncode}. {last_line}"
    raise InputError(f"{PACKAGES[kind].name} failed in {_python(kind)}: {reason.strip()}")
