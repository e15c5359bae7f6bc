import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import jaxmt
from jaxmt.store.results import Status, TrialResult
from jaxmt.store.run_folder import RunFolder
from tests.helpers import flat_weights, read_json

LINES = ["the Zorblat see Quux", "cats drink milk"]


def test_an_export_translates_as_its_run_and_tells_of_no_path(
    trained, tiny, tmp_path, printed, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    printed("export", trained, f"--output={tmp_path}/made")
    folder = shutil.move(tmp_path / "made", tmp_path / "moved")
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]
    theirs, ours = (jaxmt.load(x).nbest(LINES, 3, replace_unk=True) for x in (trained, folder))
    assert ours == theirs
    content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert str(trained.parent).encode() not in content
    assert read_json(folder / "config.json")["data"]["train"] == "train"
    weights, hashes = 4 * read_json(trained / "result.json")["parameters"], 2 * 8 * 3000
    assert len(content) < weights + hashes + 10_000
    assert "exported from step" in printed("inspect", folder)
    with pytest.raises(jaxmt.InputError, match="is an export"):
        jaxmt.train(tiny, folder)


def test_an_average_is_the_mean_of_what_orbax_restores(trained, tmp_path):
    assert jaxmt.average(trained, tmp_path / "mean", 2) == [800, 1200]
    expected = (flat_weights(trained, 800) + flat_weights(trained, 1200)) / 2
    assert flat_weights(tmp_path / "mean") == pytest.approx(expected, abs=1e-7)
    stored = load_file(tmp_path / "mean/weights.safetensors")
    assert {x.dtype for x in stored.values()} == {np.dtype("float32")}
    assert stored.keys() == jaxmt.inspect(trained).weights().keys()


def test_training_can_start_from_an_export(trained, tiny, tmp_path):
    jaxmt.export(trained, tmp_path / "export")
    settings = {"init_from": str(tmp_path / "export"), "steps": 1, "learning_rate": 1e-9}
    jaxmt.train(tiny, tmp_path / "run", {"train": settings | {"evaluate": False}})
    assert flat_weights(tmp_path / "run") == pytest.approx(flat_weights(trained, "best"), abs=1e-6)


def test_mistakes_and_damage_are_named(trained, tmp_path, refused):
    output = f"--output={tmp_path}/out"
    assert "keep_last" in refused("average", trained, output, "--last=9")
    assert "no checkpoint 7" in refused("average", trained, output, "--checkpoints=800,7")
    assert not list(tmp_path.iterdir())
    jaxmt.export(trained, tmp_path / "out")
    assert "already exists" in refused("export", trained, output)
    weights = tmp_path / "out/weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\0\1")
    with pytest.raises(jaxmt.InputError, match="weights.safetensors is damaged"):
        jaxmt.load(tmp_path / "out")


def test_a_run_that_diverged_before_any_checkpoint_is_called_so(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    RunFolder(run).write_result(TrialResult(status=Status.DIVERGED, reason="the loss is nan"))
    with pytest.raises(jaxmt.InputError, match="diverged before its first checkpoint"):
        jaxmt.export(run, tmp_path / "out")
