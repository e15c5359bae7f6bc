"""Four simulated CPU devices against one, each in a process of its own."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tests.helpers import command, flags, flat_weights, logged, plain_config, read_json


@pytest.fixture(scope="module")
def runs(tiny, tmp_path_factory):
    """A whole epoch with dropout, so the batch of 3 leaves two devices nothing but padding.
    The second run then goes on with two devices."""
    folder = tmp_path_factory.mktemp("devices")
    settings = tiny | {"train.checkpoint_every": 30, "train.log_every": 1, "train.devices": 0}
    settings |= {"model.attention.window": "local_p", "model.attention.radius": 2}
    for name, count, steps in ("1", 1, 40), ("4", 4, 30), ("4", 2, 40):
        options = f"--workdir={folder / name}", *flags(settings | {"train.steps": steps})
        _, errors = command("train", plain_config(folder), *options, cpu_devices=count)
        assert f"Devices: {count} × CPU" in errors
    assert "Resuming from step 30" in errors
    return folder / "1", folder / "4"


@pytest.mark.slow
def test_four_devices_and_then_two_give_one_devices_losses_weights_and_scores(runs):
    one, four = runs
    assert read_json(four / "manifest.json")["device_count"] == 4
    assert len(logged(one, "loss")) == 40
    for key in "loss", "gradient_norm", "target_tokens", "dev_perplexity":
        assert logged(four, key) == pytest.approx(logged(one, key), rel=1e-4)
    assert_allclose(flat_weights(four), flat_weights(one), atol=2e-3)
    for key in "perplexity", "bleu", "tokens", "window_cut":
        scores = [read_json(run / "result.json")["test"][key] for run in runs]
        assert scores[1] == pytest.approx(scores[0], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("count", [9, 1])
def test_weights_saved_on_several_devices_translate_alike_on_four_and_one(runs, tiny, count):
    lines = Path(tiny["data.test"] + ".en").read_text().splitlines()[:count]
    arguments = "translate", runs[1], "--batch-size=8", "--format=jsonl"
    outputs = [
        command(*arguments, stdin="\n".join(lines).encode(), cpu_devices=n)[0] for n in (1, 4)
    ]
    one, four = ([json.loads(line) for line in output.splitlines()] for output in outputs)
    assert [line["source"] for line in four] == lines
    for ours, theirs in zip(four, one, strict=True):
        assert ours["hypotheses"][0]["text"] == theirs["hypotheses"][0]["text"]
        assert ours["hypotheses"][0]["score"] == pytest.approx(
            theirs["hypotheses"][0]["score"], rel=1e-4
        )
    saved = (runs[1] / "eval" / "test.txt").read_text().splitlines()
    assert [line["hypotheses"][0]["text"] for line in one] == saved[:count]
