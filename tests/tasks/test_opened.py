"""A loaded model's module, loss, gradients, activations and heads; and a sweep's records."""

import jax
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import jaxmt
from jaxmt.nn.scan import recurrence
from jaxmt.sweeps.perform import perform
from tests.helpers import logged

SOURCES, TARGETS = ["cats eat fish", "dogs"], ["CATS EAT MILK", "DOGS"]


@pytest.mark.slow
def test_the_model_has_the_runs_weights_and_the_loss_is_that_of_scoring(trained):
    translator = jaxmt.load(trained)
    model, batch = translator.model, translator.batch(SOURCES, TARGETS)
    stored = jaxmt.inspect(trained).weights()
    assert_allclose(model.output.project.kernel[...], stored["output.project.kernel"])
    loss = translator.loss(batch)
    assert loss == pytest.approx(np.log(translator.score(SOURCES, TARGETS).perplexity), rel=1e-4)

    gradients, word = translator.gradients(batch), batch.target[0, 2]
    assert gradients.keys() == stored.keys()
    model.output.project.bias[...] = model.output.project.bias[...].at[word].add(0.01)
    slope = float(translator.loss(batch, model) - loss) / 0.01
    assert gradients["output.project.bias"][word] == pytest.approx(slope, rel=0.02)
    assert isinstance(translator.model, nnx.Module) and translator.loss(batch) == loss


def test_activations_are_each_modules_results_in_order(trained):
    translator = jaxmt.load(trained)
    calls = translator.activations(translator.batch(SOURCES, TARGETS))
    (trace, _) = translator.trace(SOURCES, TARGETS, heads=True)
    logits = np.array(calls["decoder.attention.score"])[:, 0]
    assert_allclose(jax.nn.softmax(logits), trace.attention, atol=1e-5)
    assert_allclose(trace.heads["decoder.attention"], trace.attention[None], atol=1e-6)
    assert len(calls["encoder.layers.0.0"]) == 3 and len(calls["decoder.layers.0"]) == 4


@pytest.mark.slow
def test_a_language_models_loss_is_that_of_its_lines_alone(tiny, tmp_path):
    text = {"data.train": tiny["data.train"] + ".en", "data.dev": "", "data.test": ""}
    settings = text | {"model.encoder": "none", "train.steps": 2, "model.weight_dropout": 0.5}
    jaxmt.train(tiny, tmp_path, settings)
    model = jaxmt.load(tmp_path)
    expected = np.log(model.score(SOURCES, independent=True).perplexity)
    assert model.loss(model.batch(SOURCES)) == pytest.approx(expected, rel=1e-4)
    assert len(model.activations(model.batch(SOURCES))["decoder.layers.0"]) == 4
    assert isinstance(model.model, nnx.Module)


@pytest.mark.slow
def test_the_plain_scan_trains_and_scores_alike_without_the_fast_one(tiny, tmp_path, monkeypatch):
    settings = {"train.steps": 3, "train.log_every": 1}
    fast = jaxmt.train(tiny, tmp_path / "fast", settings)
    monkeypatch.setattr(recurrence, "trace", None)
    plain = jaxmt.train(tiny, tmp_path / "plain", settings | {"train.scan": "plain"})
    assert logged(tmp_path / "plain", "loss") == pytest.approx(logged(tmp_path / "fast", "loss"))
    assert plain["test"]["perplexity"] == pytest.approx(fast["test"]["perplexity"], rel=1e-4)
    assert jaxmt.load(tmp_path / "plain").translate(SOURCES)


@pytest.mark.slow
def test_records_are_flat_and_have_every_trial(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "jaxmt.sweeps.run.run_trials", lambda groups, *_: list(map(perform, groups[:3]))
    )
    grid = {"train.learning_rate": [0.01, 0.02]}
    settings = {key: value for key, value in tiny.items() if key not in grid} | {"train.steps": 2}
    rows = jaxmt.sweep(settings, tmp_path, seeds=[1, 2], grid=grid)["rows"]
    records = jaxmt.report(tmp_path).records()
    assert [(x["train.learning_rate"], x["seed"], x["status"]) for x in records] == [
        (0.01, 1, "done"),
        (0.01, 2, "done"),
        (0.02, 1, "done"),
        (0.02, 2, "pending"),
    ]
    expected = [*rows[0]["perplexity"]["values"], *rows[1]["perplexity"]["values"], None]
    assert [x["test_perplexity"] for x in records] == expected
    assert all(x.keys() == records[0].keys() for x in records)
    assert all(isinstance(v, str | int | float | None) for x in records for v in x.values())
