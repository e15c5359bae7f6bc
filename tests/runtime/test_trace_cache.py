"""Programs that are kept between commands: when they are used, and when they must not be."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxmt
from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import flatten
from jaxmt.config.schema import Config
from jaxmt.config.settings import SETTINGS
from jaxmt.models.architecture import program_identity
from jaxmt.runtime import trace_cache
from jaxmt.runtime.programs import Program
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.text.tokenizers.words import WordTokenizer
from jaxmt.text.word_trees import random_tree
from jaxmt.training import loop
from tests.helpers import flags, flat_weights

X = np.arange(3, dtype=np.float32)


@pytest.fixture
def entries(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(trace_cache, "_code_digest", trace_cache.checksum_of_code())
    return lambda: list(tmp_path.glob("traced/*"))


def traces(name="doubling", x=X):
    """Whether a new program has to run its function."""
    calls = []

    def double(x):
        calls.append(x)
        return 2 * x, None

    result, nothing = Program(double, identity=name)(x)
    assert np.array_equal(result, 2 * x) and nothing is None
    return bool(calls)


def test_a_program_is_traced_once_for_an_identity_a_shape_and_jaxs_settings(entries):
    assert traces() and not traces()
    assert traces("another") and traces(x=X[:2]) and traces(x=X.astype(np.int32))
    with jax.default_matmul_precision("bfloat16"):
        assert traces()
    assert traces(None) and traces(None) and len(entries()) == 5


def test_other_code_or_libraries_trace_anew(entries, monkeypatch):
    assert traces()
    with monkeypatch.context() as patch:
        patch.setattr(trace_cache, "_library_versions", lambda: ["newer"])
        assert traces()
    monkeypatch.setattr(trace_cache, "_code_digest", "as it was before an edit")
    assert traces() and len(entries()) == 2


@pytest.mark.parametrize("damage", [lambda x: x[:-9], lambda x: b"", lambda x: x[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(entries, damage):
    assert traces()
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert traces() and not traces()


def test_a_cache_that_cannot_be_written_only_costs_time(entries, tmp_path):
    (tmp_path / "traced").write_text("in the way")
    assert traces() and traces()


def test_a_users_process_keeps_nothing():
    assert traces() and traces() and program_identity(merge_and_check(), ()) is None


def test_nothing_is_kept_once_a_users_file_has_run(entries, tmp_path):
    load_experiment("luong")
    assert traces() and not traces()
    (tmp_path / "own.py").write_text("def get_config(): return {}")
    load_experiment(tmp_path / "own.py")
    assert traces() and traces()


def test_the_identity_follows_every_setting_that_a_program_could_read(entries):
    words = WordTokenizer(list("abc"))
    config, both = merge_and_check(), (words, words)
    first, shared = program_identity(config, both), set()
    for key, value in flatten(config).items():
        changed = Config.from_flat(flatten(config) | {key: f"{value}!"})
        if program_identity(changed, both) == first:
            shared.add(key)
    unread = {key for key in SETTINGS if key.startswith(("sweep.", "slurm.", "tracker."))}
    assert shared == unread | {"seed", "train.learning_rate", "train.check_memory"}
    others = WordTokenizer(list("abcd")), words.with_tree(random_tree(len(words)))
    assert len({first, *(program_identity(config, (words, x)) for x in others)}) == 3
    config = merge_and_check({"model.cell": "plugin:Mine"})
    assert program_identity(config, both) is None


def command(cache, *arguments, text=""):
    line = [sys.executable, "-X", "importtime", "-m", "jaxmt", *map(str, arguments)]
    environment = os.environ | {"JAXMT_CACHE_DIR": str(cache)}
    done = subprocess.run(line, env=environment, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout, {x.rpartition("|")[2].strip() for x in done.stderr.splitlines()}


@pytest.mark.slow
def test_a_second_command_gives_the_same_without_flax_or_orbax(trained, tmp_path):
    lines = ["cats drink milk", "", "see the big dogs"]
    options = "translate", trained, "--nbest=2"
    (cold, first), (warm, second) = (
        command(tmp_path, *options, text="\n".join(lines)) for _ in "12"
    )
    assert cold == warm and "flax" in first and not {"flax", "orbax.checkpoint"} & second
    for beam in 1, 3:
        printed = command(tmp_path, "translate", trained, f"--beam={beam}", text="\n".join(lines))[
            0
        ]
        assert printed.splitlines() == jaxmt.load(trained).translate(lines, beam=beam)


@pytest.mark.slow
def test_a_run_from_another_runs_programs_equals_one_that_traces_its_own(tiny, tmp_path):
    def train(cache, name, **own):
        settings = tiny | {"train.steps": 8, "train.shapes": 2} | own
        folder = tmp_path / name
        command(
            tmp_path / cache, "train", "--config=luong", f"--workdir={folder}", *flags(settings)
        )
        return flat_weights(folder), len(list((tmp_path / cache).glob("traced/*")))

    second = {"seed": 2, "train.learning_rate": 0.003}
    (first, count), (shared, later) = train("a", "first"), train("a", "shared", **second)
    assert count == later > 2 and not np.array_equal(first, shared)
    assert np.array_equal(shared, train("b", "alone", **second)[0])


@pytest.mark.slow
def test_compiling_ahead_changes_no_weight(tiny, tmp_path, monkeypatch):
    ahead, compile_ahead = [], loop._Loop._compile_ahead

    def watched(self, state, arguments):
        ahead.extend(arguments)
        compile_ahead(self, state, arguments)

    monkeypatch.setattr(loop._Loop, "_compile_ahead", watched)
    settings = {"train.steps": 20, "train.shapes": 3, "train.evaluate": False}
    for cores in 1, 2:
        monkeypatch.setattr(loop, "cores", lambda count=cores: count)
        jaxmt.train(tiny | settings, tmp_path / str(cores))
        assert len(ahead) == 2 * (cores - 1)
    assert np.array_equal(flat_weights(tmp_path / "1"), flat_weights(tmp_path / "2"))
