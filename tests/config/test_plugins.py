import json
import re
from pathlib import Path

import pytest

import jaxmt
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.translation.network import TranslationNetwork
from tests.helpers import flags, read_json
from tests.nn.models import build, check_against_the_equations

EXAMPLE = re.search(r"```python\n(.*?)```", Path("docs/plugins.md").read_text("utf-8"), re.S)[1]
COPIES = """
import jax.numpy as jnp, jaxmt
from flax import nnx

class Elman(jaxmt.Cell):
    def __init__(self, input_size, size, *, rngs):
        super().__init__(input_size, size, rngs=rngs)
        self.recurrent = nnx.Linear(size, size, use_bias=False, rngs=rngs)

    def __call__(self, state, projected):
        return (jnp.tanh(projected + self.recurrent(state[0])),)

class Everything(nnx.Module):
    def __call__(self, query, step, lengths, width):
        return None, jnp.arange(width) < lengths[:, None], 1.0, None
"""


@pytest.mark.slow
def test_the_docs_example_trains_in_a_sweep_and_loads_only_with_its_file(
    tiny, tmp_path, printed, refused
):
    assert len(EXAMPLE.splitlines()) < 30
    (tmp_path / "code").mkdir()
    file, sweep = tmp_path / "code/cosine.py", tmp_path / "sweep"
    file.write_text(EXAMPLE, "utf-8")
    options = f"--config={file}", f"--workdir={sweep}", "--config.train.epochs=16"
    printed("sweep", "run", *options, *flags(tiny | {"train.checkpoint_every": 1000}))
    run, given = sweep / "default/seed-1", f"--input={tiny['data.test']}.en"
    assert read_json(run / "result.json")["dev"]["perplexity"] < 2
    assert jaxmt.inspect(run).weights()["decoder.attention.score.gain"] != 5
    texts = {path.name: path.read_text("utf-8") for path in sweep.rglob("*.json")}
    assert [name for name in texts if "cosine.py" in texts[name]] == ["commands.json"]
    assert str(file) not in texts["commands.json"]  # It names only the sweep's copy.

    expected = (run / "eval/test.txt").read_text("utf-8")
    assert printed("translate", run, given, f"--plugin={file}") == expected
    for stored in {}, {"plugin": str(file)}:
        (run / "config.json").write_text(json.dumps(read_json(run / "config.json") | stored))
        assert "plugin:Cosine, which a run stores only by name" in refused("translate", run, given)
    assert "--plugin=FILE" in refused("sweep", "evaluate", sweep, "--beam=2")


def test_a_cell_and_a_window_of_ones_own_equal_the_built_in_ones(tmp_path):
    (tmp_path / "parts.py").write_text(COPIES)
    task, weights = build({"cell": "rnn"})
    own = {"model.cell": "plugin:Elman", "model.attention.window": "plugin:Everything"}
    plugged = TranslationNetwork(
        merge_and_check(task.config, own, {"plugin": tmp_path / "parts.py"}), task.tokenizers
    )
    plugged.config = task.config  # for the oracle
    check_against_the_equations(plugged, weights)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (COPIES, "defines no class Mine"),
        ("class Mine: pass", "derive it from jaxmt.Cell"),
        ("\nimport absent", "parts.py, line 2: ModuleNotFoundError"),
    ],
)
def test_a_missing_part_is_refused_before_training(code, message, tiny, tmp_path):
    (tmp_path / "parts.py").write_text(code)
    with pytest.raises(jaxmt.InputError, match=message):
        jaxmt.train(
            tiny, tmp_path / "run", {"model.cell": "plugin:Mine", "plugin": tmp_path / "parts.py"}
        )
    assert not (tmp_path / "run/config.json").exists()


def test_a_constructor_may_need_only_what_it_can_be_given(tmp_path):
    (tmp_path / "parts.py").write_text(
        EXAMPLE.replace("gain, rngs):", "gain, rngs, rank):"), "utf-8"
    )
    with pytest.raises(jaxmt.InputError, match="Cosine asks for rank"):
        jaxmt.train(tmp_path / "parts.py", tmp_path / "run", {"train.evaluate": False})
