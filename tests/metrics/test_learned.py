"""COMET and BERTScore against their own packages, in the Pythons that jaxmt is told to use."""

import json
import os
import subprocess
import sys
import venv

import numpy as np
import pytest

from jaxmt.metrics.learned import PACKAGES
from jaxmt.metrics.metric import Outputs
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.scoring import find_metric

SOURCES = ["die katze schläft", "ein hund läuft", "es regnet heute"]
REFERENCES = ["the cat sleeps", "a dog runs", "it rains today"]
SYSTEMS = ["the cat is asleep", "a cat runs", "it rains today"], ["a dog", "", "today it rains"]

BERTSCORE = """
import bert_score
systems, references, model = given
found = [
    bert_score.score(lines, references[: len(lines)], model_type=model)[2].tolist()
    for lines in systems
]
"""
# No trained COMET model is needed: this one has a BERT of one layer, with random weights.
TINY_COMET = """
import pathlib, comet, pytorch_lightning, torch, transformers, yaml
folder, sources, systems, references = given
folder = pathlib.Path(folder)
encoder, path = folder / "encoder", folder / "checkpoints/model.ckpt"
encoder.mkdir(), path.parent.mkdir()
words = sorted({x for text in (sources, references, *systems) for x in " ".join(text).split()})
words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
(encoder / "vocab.txt").write_text("\\n".join(words), "utf-8")
torch.manual_seed(0)
sizes = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
transformers.BertModel(transformers.BertConfig(len(words), **sizes)).save_pretrained(encoder)
model = comet.models.RegressionMetric(
    encoder_model="BERT", pretrained_model=str(encoder), hidden_sizes=[8]
)
settings = dict(model.hparams, class_identifier="regression_metric")
(folder / "hparams.yaml").write_text(yaml.safe_dump(settings))
checkpoint = {"state_dict": model.state_dict(), "hyper_parameters": settings}
torch.save(checkpoint | {"pytorch-lightning_version": pytorch_lightning.__version__}, path)
samples = [
    [dict(src=a, mt=b, ref=c) for a, b, c in zip(sources, lines, references)] for lines in systems
]
found = [model.predict(x, gpus=0, progress_bar=False).scores for x in samples]
"""


def with_own_package(kind, code, *given):
    """Return what the code has `found` in the package's Python, or skip if that lacks it."""
    package = PACKAGES[kind]
    python = os.environ.get(package.variable, sys.executable)
    probe = f"import importlib.metadata as m; m.version({package.name!r})"
    if subprocess.run([python, "-c", probe], capture_output=True).returncode:
        assert not os.environ.get(f"JAXMT_REQUIRE_{kind.upper()}"), f"{package.name} is missing"
        pytest.skip(f"needs {package.name}, here or in the Python that {package.variable} names")
    program = f"import json, sys\ngiven = json.loads(sys.argv[1])\n{code}\nprint(json.dumps(found))"
    command = python, "-c", program, json.dumps(given)
    printed = subprocess.check_output(command, text=True, env=os.environ | {"USE_FLAX": "0"})
    return json.loads(printed.splitlines()[-1])


def assert_lines_score(score, expected):
    by_line = [value for value, _ in score.sentences.values]
    np.testing.assert_allclose(by_line, 100 * np.array(expected), atol=1e-3)
    assert score.value == pytest.approx(100 * np.mean(expected), abs=1e-3)


@pytest.mark.slow
def test_bertscore_is_its_packages_on_a_real_model():
    model, others = "distilbert-base-uncased", ["the cat is asleep", "a hound runs", "rain today"]
    both = list(zip(REFERENCES, others, strict=True))
    first, second = with_own_package("bertscore", BERTSCORE, [SYSTEMS[0], ["a dog"]], both, model)
    systems = [
        Outputs(SYSTEMS[0], [REFERENCES, others]),
        Outputs(SYSTEMS[1][:2], [REFERENCES[:2], others[:2]]),
    ]
    ours = [x["bertscore"] for x in find_metric(f"bertscore:{model}").score_each(systems)]
    assert_lines_score(ours[0], first)
    assert_lines_score(ours[1], [*second, 0])  # The package defines a blank line's score as 0.
    assert ours[0].signature.startswith(f"model:{model}|layer:5|bert-score:")


@pytest.mark.slow
def test_comet_is_its_packages_on_a_tiny_random_checkpoint(tmp_path):
    expected = with_own_package("comet", TINY_COMET, str(tmp_path), SOURCES, SYSTEMS, REFERENCES)
    assert np.diff(np.sort(np.ravel(expected))).min() > 1e-4  # A mix-up of lines would show.
    metric = find_metric(f"comet:{tmp_path}/checkpoints/model.ckpt")
    ours = metric.score_each([Outputs(lines, [REFERENCES], SOURCES) for lines in SYSTEMS])
    for scores, by_line in zip(ours, expected, strict=True):
        assert_lines_score(scores["comet"], by_line)
        assert str(tmp_path) not in scores["comet"].signature + metric.version
    with pytest.raises(InputError, match="needs the source sentences"):
        metric.score(Outputs(REFERENCES, [REFERENCES]))


@pytest.mark.parametrize("kind", PACKAGES)
def test_a_missing_package_or_python_gets_one_message(kind, tmp_path, monkeypatch):
    name, variable, *_ = PACKAGES[kind]
    monkeypatch.setenv(variable, str(tmp_path / "bin/python"))
    with pytest.raises(InputError, match=f"{variable} must name a Python"):
        find_metric(kind)
    venv.create(tmp_path, symlinks=True)
    with pytest.raises(InputError, match=f"needs the package {name}, .* set {variable} to"):
        find_metric(kind)


def test_a_package_that_crashes_gets_one_message(tmp_path, monkeypatch):
    (record := tmp_path / "bert_score-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: bert-score\nVersion: 1\n")
    (tmp_path / "bert_score.py").write_text("raise ImportError('no\\ntorch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(InputError, match=r"bert-score failed in \S+: ImportError: no torch$"):
        find_metric("bertscore").score(Outputs(REFERENCES, [REFERENCES]))
