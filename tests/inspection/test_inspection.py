import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import jaxmt
from jaxmt.inspection.plots import figures
from jaxmt.inspection.vectors import principal_components
from jaxmt.store import checkpoints
from jaxmt.store.checkpoints import Checkpoints
from jaxmt.store.folders import exclusive
from tests.helpers import flat_weights, logged, read_json


def test_the_summary_agrees_with_orbax_and_the_runs_records(trained, printed):
    summary, result = json.loads(printed("inspect", trained, "--json")), trained / "result.json"
    assert summary["parameter_count"] == read_json(result)["parameters"]
    assert summary["checkpoint"] == read_json(result)["best_step"]
    assert np.linalg.norm([x["norm"] for x in summary["parameters"]]) == pytest.approx(
        np.linalg.norm(flat_weights(trained, "best"))
    )
    scores = {x["step"]: x["dev_perplexity"] for x in summary["checkpoints"]}
    assert scores and scores.items() <= logged(trained, "dev_perplexity").items()
    text = " ".join(printed("inspect", trained).split())
    assert "source_embedder.embedding 14 × 16 float32 224" in text
    assert "model.hidden_size 32" in text


@pytest.mark.parametrize("options", [[], ["--nearest=cats"], ["--diff-checkpoint=800"]])
def test_a_moved_run_is_read_without_jax(options, trained, tmp_path):
    shutil.copytree(trained, tmp_path / "moved here")
    line = [sys.executable, "-X", "importtime", "-m", "jaxmt", "inspect", "moved here", *options]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "tensorstore" in imported and not {"jax", "matplotlib"} & imported


def test_the_stored_format_can_be_inspected_and_exported(tmp_path):
    for number, config in enumerate(Path("tests/store/format_1").glob("sweep/*/*/config.json")):
        jaxmt.export(config.parent, tmp_path / str(number))
        assert np.array_equal(
            flat_weights(tmp_path / str(number)), flat_weights(config.parent, "best")
        )
    assert list(tmp_path.iterdir())


def test_a_run_in_progress(trained, tmp_path, monkeypatch):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "result.json").unlink()
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 12')
    with exclusive(run):
        assert jaxmt.inspect(run).summary()["status"] == "running"

    def deleting(*arguments, real=Checkpoints.weights):
        shutil.rmtree(run / "checkpoints/1200", ignore_errors=True)
        return real(*arguments)

    monkeypatch.setattr(Checkpoints, "weights", deleting)
    assert jaxmt.inspect(run, "latest").summary()["checkpoint"] == 800
    shutil.rmtree(run / "checkpoints")
    assert jaxmt.inspect(run).summary()["parameters"] == []
    assert "no checkpoint yet" in jaxmt.inspect(run).html()


def test_values_that_are_not_finite_are_counted(trained, tmp_path, printed):
    jaxmt.export(trained, tmp_path / "run")
    weights = load_file(tmp_path / "run/weights.safetensors")
    weights["output.project.bias"][:3] = np.nan, np.inf, -np.inf
    (tmp_path / "run/checksums.json").unlink()
    checkpoints.write_export(tmp_path / "run", weights, {"steps": [1]})
    assert "3 of them NOT FINITE" in printed("inspect", tmp_path / "run")
    assert "NaN" not in printed("inspect", tmp_path / "run", "--json")
    assert "NaN" not in printed("inspect", tmp_path / "run", f"--diff={trained}", "--json")


def test_differences(trained, tmp_path, printed):
    early, late = (jaxmt.inspect(trained, step) for step in (800, 1200))
    distance = np.linalg.norm([x["distance"] for x in early.difference(late)["weights"]])
    expected = np.linalg.norm(flat_weights(trained, 800) - flat_weights(trained, 1200))
    assert distance == pytest.approx(expected, rel=1e-5)

    other = shutil.copytree(trained, tmp_path / "other")
    (other / "config.json").write_text(json.dumps(read_json(other / "config.json") | {"seed": 9}))
    assert late.difference(jaxmt.inspect(other))["config"] == {"seed": [1, 9]}
    assert "The weights are the same." in printed("inspect", trained, f"--diff={other}")


def test_nearest_words_by_brute_force(trained, refused):
    run, words = jaxmt.inspect(trained), read_json(trained / "tokenizers/target.json")["words"]
    vectors = dict(zip(words, run.weights()["target_embedder.embedding"][4:], strict=True))
    own = vectors.pop("CATS")
    cosines = {k: v @ own / np.linalg.norm(v) / np.linalg.norm(own) for k, v in vectors.items()}
    best = sorted(cosines, key=cosines.get, reverse=True)[:3]
    assert run.nearest("CATS", side="target", count=3) == [
        (word, pytest.approx(cosines[word], abs=1e-6)) for word in best
    ]
    assert "on the target side" in refused("inspect", trained, "--nearest=CATS")
    assert "it has cats" in refused("inspect", trained, "--nearest=cat")


def test_principal_components_by_the_covariance_matrix():
    vectors = np.random.default_rng(0).normal(size=(40, 5)) * [1, 5, 2, 3, 1] + 7
    points, shares = principal_components(vectors)
    variances, axes = np.linalg.eigh(np.cov(vectors.T))
    assert abs(points) == pytest.approx(abs((vectors - vectors.mean(axis=0)) @ axes[:, :-3:-1]))
    assert shares == pytest.approx(variances[:-3:-1] / variances.sum())
    assert principal_components(vectors[:1])[0].tolist() == [[0, 0]]


@pytest.mark.slow
def test_words_are_drawn_as_typed_with_one_warning_for_a_missing_font(trained, caplog, monkeypatch):
    installed = figures.font_manager.fontManager
    own = [font for font in installed.ttflist if font.name == "DejaVu Sans"]
    monkeypatch.setattr(installed, "ttflist", own)
    figures._warn_of_missing_glyphs.cache_clear()
    run, line = jaxmt.inspect(trained), r"$\frac$ a_b &<i> Привет"
    drawing = run.plot_attention(line, "CATS")
    assert drawing.axes[0].images[0].get_array().shape == (2, 4)
    for word in r">$\frac$<", ">a_b<", ">&amp;&lt;i&gt;<", ">Привет<":
        assert word in figures.render(drawing, "svg").decode()
    assert not caplog.records
    for _ in range(2):
        assert figures.render(run.plot_attention("猫 が 眠る"), "pdf").startswith(b"%PDF")
    assert len(caplog.records) == 1 and "Install one" in caplog.text


@pytest.mark.slow
def test_figures_for_a_paper_and_refused_input(trained, tmp_path, printed, refused):
    (tmp_path / "in").write_text("cats drink milk\n\ndogs eat\n")
    printed("inspect", trained, f"--figures={tmp_path}/out", f"--input={tmp_path}/in")
    made = {path.name for path in (tmp_path / "out").iterdir()}
    assert {"attention-1.pdf", "attention-3.png", "sentences.pdf", "gradient_norm.png"} <= made
    steps, losses = jaxmt.inspect(trained).plot_curve("loss").axes[0].lines[0].get_data()
    assert dict(zip(steps, losses, strict=True)) == logged(trained, "loss")

    jaxmt.export(trained, tmp_path / "model")
    assert "no curves" in refused("inspect", tmp_path / "model", f"--figures={tmp_path}/out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == made
    assert "B: " in printed("inspect", trained, "--checkpoint=800", f"--diff={tmp_path}/model")

    pair = f"--source={tmp_path}/in", f"--target={tmp_path}/in"
    assert "would overwrite" in refused("align", trained, *pair, f"--output={tmp_path}/in")
    options = "inspect", trained, f"--input={tmp_path}/in"
    assert "would overwrite" in refused(*options, f"--html={tmp_path}/in")
    (tmp_path / "in").write_text("cats\n" + "cats " * 201)
    assert "in, line 2: 201 words" in refused(*options, f"--html={tmp_path}/page.html")
    assert not (tmp_path / "page.html").exists()


def test_the_chosen_step_is_drawn_and_a_guess_is_named(trained, tmp_path, caplog):
    run, pair = shutil.copytree(trained, tmp_path / "run"), ("cats eat fish", "CATS EAT FISH")
    emitting = jaxmt.inspect(run).plot_attention(*pair).axes[0].images[0].get_array()
    (run / "result.json").unlink()
    reading = jaxmt.inspect(run).plot_attention(*pair).axes[0].images[0].get_array()
    assert np.array_equal(reading, emitting[1:])
    for folder, warnings in (trained, 0), (run, 1):
        model = jaxmt.load(folder)
        for _ in range(2):
            model.align(pair[:1], pair[1:])
        assert caplog.text.count("is a guess") == warnings
