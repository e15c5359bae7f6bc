"""The modules' log, a diverged run, and the known ways to fail. The data is synthetic."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import jaxmt
from jaxmt.inspection.divergence import Divergence
from jaxmt.inspection.origin import Origin, find_origin
from jaxmt.store.progress import ModuleHistory
from jaxmt.store.run_folder import RunFolder
from jaxmt.training.module_log import sampler
from tests.helpers import WORDS
from tests.inspection.test_measurements import SOURCES, TARGETS

PARTS = """
import jax, jax.numpy as jnp, optax
from flax import nnx

def growing_feed(learning_rate):
    '''SGD, except that decoder.feed grows ten thousand times at each update from the 20th on.'''
    def update(gradients, count, weights):
        updates = optax.tree.scale(-learning_rate, gradients)
        feed = weights["decoder"]["feed"]["kernel"]
        updates["decoder"]["feed"]["kernel"] += (count >= 19) * feed * 1e4
        return updates, count + 1
    return optax.GradientTransformation(lambda _: jnp.int32(0), update)

def poisoned(forward, batch, key):
    return forward(batch, key).loss * jnp.where(batch.index == 7, jnp.nan, 1)

class Root(nnx.Module):
    '''The square root has no real value once the weight has turned negative.'''
    def __init__(self):
        self.gain = nnx.Param(jnp.array(0.035))
    def keys(self, memory):
        return memory
    def __call__(self, query, keys):
        return jnp.sqrt(self.gain[...]) * jnp.einsum("bq,bsq->bs", query, keys)

def lower_gain(model, batch):
    return jnp.full(len(batch.index), 1e3) * model.decoder.attention.score.gain[...]
"""


@pytest.fixture
def with_parts(tiny, tmp_path):
    (tmp_path / "parts.py").write_text(PARTS)
    return tiny | {"plugin": str(tmp_path / "parts.py"), "train.log_every": 5}


def norm(weights, module):
    return np.sqrt(
        sum(
            np.square(x, dtype=float).sum()
            for k, x in weights.items()
            if k.startswith(module + ".")
        )
    )


def test_each_modules_gradient_and_update_match_its_checkpoints(tiny, tmp_path):
    """With plain SGD, an update is the gradient times the learning rate."""
    settings = {"optimizer": "sgd", "clip_norm": 0.0, "learning_rate": 0.5, "evaluate": False}
    jaxmt.train(
        tiny, tmp_path, {"train": settings | {"steps": 4, "log_every": 2, "snapshots": "3"}}
    )
    before, after = (jaxmt.inspect(tmp_path, step).weights() for step in (3, 4))
    change = {name: after[name] - before[name] for name in after}
    first, line = RunFolder(tmp_path).module_figures()
    assert (first["step"], line["step"]) == (2, 4)
    assert {"source_embedder", "encoder.layers.0.0", "decoder.attention.score"} < {
        *line["gradient_norm"]
    }
    for module, logged in line["gradient_norm"].items():
        assert logged == pytest.approx(norm(change, module) / 0.5, rel=2e-3)
        ratio = norm(change, module) / norm(before, module)
        assert line["update_ratio"][module] == pytest.approx(ratio, rel=2e-3)
        count = sum(x.size for name, x in after.items() if name.startswith(module + "."))
        assert line["weight_size"][module] == pytest.approx(norm(after, module) / count**0.5, 2e-3)
    labels = jaxmt.inspect(tmp_path).plot_modules("update_ratio").axes[0].get_yticklabels()
    assert [x.get_text() for x in labels] == list(line["update_ratio"])


def test_a_sample_of_a_large_array_has_its_root_mean_square():
    """Only every fourth column is large, which a stride of 16 would always hit."""
    weight = np.random.default_rng(0).normal(size=(512, 512)) * np.tile([9, 1, 1, 1], 128)
    sample = sampler(False)({"kernel": weight})["kernel"]
    assert len(sample) <= 2**14 and np.std(sample) == pytest.approx(np.std(weight), rel=0.03)


@pytest.mark.slow
def test_a_diverged_run_keeps_the_weights_before_the_batch_that_broke_it(with_parts, tmp_path):
    settings = with_parts | {"train.objective": "plugin:poisoned", "train.evaluate": False}
    assert jaxmt.train(settings, tmp_path / "run")["status"] == "diverged"
    found = jaxmt.inspect(tmp_path / "run").summary()["divergence"]
    (row,) = (x for x in found["batch"] if x["line"] == 8)
    assert row["source"] == Path(settings["data.train"] + ".en").read_text().splitlines()[7]
    assert (
        found["origin"]["evidence"] == "none" and "decoder.feed" in found["without_finite_gradient"]
    )

    jaxmt.train(settings, tmp_path / "short", {"train.steps": found["step"] - 1})
    kept, wanted = jaxmt.inspect(tmp_path / "run", "diverged"), jaxmt.inspect(tmp_path / "short")
    np.testing.assert_equal(kept.weights(), wanted.weights())
    assert jaxmt.load(tmp_path / "run", "diverged").score(SOURCES, TARGETS).perplexity < 30
    jaxmt.train(settings, tmp_path / "run", {"train.skip_non_finite": 10}, retry=True)
    assert jaxmt.inspect(tmp_path / "run").divergence() is None
    assert not list((tmp_path / "run/checkpoints").glob("*.d*"))


@pytest.mark.slow
def test_inspect_names_the_module_whose_weights_grew(with_parts, tmp_path, printed):
    jaxmt.train(with_parts, tmp_path / "run", {"train.optimizer": "plugin:growing_feed"})
    shown = printed("inspect", tmp_path / "run")
    assert (
        "The growth began in decoder.feed, whose weights had grown 1e+04 times by update 20"
        in shown
    )
    run = jaxmt.inspect(tmp_path / "run")
    assert "began in decoder.feed" in run.html()
    # A page shows training text only if it is asked to.
    title = "The batch of update"
    assert title in shown and title not in run.html() and title in run.html(views=run.divergence())


@pytest.mark.slow
def test_a_diverged_run_is_repeated_to_keep_the_weights_from_before_the_growth(
    with_parts, tmp_path
):
    settings, run = with_parts | {"train.optimizer": "plugin:growing_feed"}, tmp_path / "run"
    jaxmt.train(settings, run)
    since, again = jaxmt.inspect(run).divergence().origin.since, {"plugin": settings["plugin"]}
    jaxmt.train(
        run / "config.json", run := tmp_path / "again", again | {"train.snapshots": str(since)}
    )
    sound, broken = (jaxmt.inspect(run, step).weights() for step in (since, "diverged"))
    assert since == 15 and norm(sound, "decoder.feed") < 100 < norm(broken, "decoder.feed")


@pytest.mark.parametrize(
    ("sizes", "modules", "words"),
    [
        ({0: [1, 1, 1], 50: [1, 1, 1], 84: [31, 2760, 1]}, "ba", "Between updates 50 and 84, the"),
        ({0: [1, 1, 1], 1: [99, 98, 97]}, "abc", "weights of a, b, c grew over tenfold at once"),
        ({0: [1, 1, 1], 50: [31, 1, 1], 84: [31, 2760, 1]}, "a", "began in a, whose weights had"),
        ({0: [1, 0, 1], 9: [1, 1e9, 1]}, "b", "began in b"),
    ],
)
def test_modules_that_grow_between_the_same_measurements_are_all_named(sizes, modules, words):
    origin = find_origin(ModuleHistory(list("abc"), [], list(sizes.items())))
    assert origin.modules == list(modules) and words in Divergence(84, origin, [], []).explanation()


@pytest.mark.slow
def test_diagnose_names_the_first_output_that_is_not_finite(with_parts, tmp_path, printed):
    settings = {"model.attention.score": "plugin:Root", "train.loss_term": "plugin:lower_gain"}
    jaxmt.train(with_parts, tmp_path / "run", settings)
    flags = "--diagnose", "--json", f"--plugin={with_parts['plugin']}"
    origin = json.loads(printed("inspect", tmp_path / "run", *flags))["divergence"]["origin"]
    assert (origin["evidence"], origin["modules"]) == ("output", ["decoder.attention.score"])


def test_a_gradient_counts_only_if_it_stays_large():
    spike, lasting = [1, 1, 1, 1, 1, 99, 1, 30, None], [2, 2, 2, 2, 2, 2, 50, 40, None]
    norms = list(enumerate(map(list, zip(spike, lasting, strict=True)), 1))
    origin = find_origin(ModuleHistory(["a", "b"], norms, [(0, [1, 1e-9]), (9, [1, 0.5])]))
    assert origin == Origin("gradients", ["b"], since=6, step=7, factor=25)


def faults(run, tmp_path, edit=None):
    translator = jaxmt.load(run)
    if edit:
        edit(model := translator.model)
        jaxmt.export(translator.with_model(model), run := tmp_path / "edited")
    sources = [" ".join(random.Random(seed).sample(WORDS, 5)) for seed in range(60)]
    found = jaxmt.inspect(run).diagnose(sources, [line.upper() for line in sources])
    assert not found.is_text_too_short
    return {(x.fault, x.module) for x in found.found}


@pytest.mark.slow
def test_sound_models_have_no_fault(trained, transformer, tmp_path):
    assert faults(trained, tmp_path) == faults(transformer, tmp_path) == set()
    assert not jaxmt.inspect(transformer).diagnose(["cats"], ["CATS"]).found


@pytest.mark.slow
def test_a_head_that_picks_one_word_is_not_taken_for_uniform(transformer, tmp_path):
    def one_sharp_and_one_flat(model):
        query = model.decoder.layers[0].source_attention.query
        query.kernel[...] *= np.repeat([1e6, 0], 16)

    found = faults(transformer, tmp_path, one_sharp_and_one_flat)
    assert "uniform_attention" not in dict(found)


def flatten_attention(model):
    model.decoder.attention.score.project.kernel[...] *= 1e-3


def saturate(model):
    model.encoder.layers[0][0].input.kernel[...] *= 1000


def never_end(model):
    model.output.project.bias[3] = -100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "wanted"),
    [
        (flatten_attention, {("uniform_attention", "decoder.attention")}),
        (saturate, {("saturated_gates", "encoder.layers.0.0")}),
        (never_end, {("repeating_outputs", ""), ("length_limit", "")}),
    ],
)
def test_a_fault_that_is_put_into_a_recurrent_model_is_found(trained, tmp_path, edit, wanted):
    assert faults(trained, tmp_path, edit) >= wanted


@pytest.mark.slow
def test_dead_units_are_found(transformer, tmp_path):
    def kill(model):
        model.encoder.layers[0].feed_forward.first.bias[::2] = -100

    assert ("dead_units", "encoder.layers.0.feed_forward") in faults(transformer, tmp_path, kill)


@pytest.mark.slow
def test_a_centre_that_is_stuck_at_one_end_is_found(tiny, tmp_path):
    def push(model):
        model.decoder.layers[0].input.bias[...] += 100  # Every unit of the query is then positive.
        model.decoder.attention.window.project.kernel[...] += 1
        model.decoder.attention.window.vector.kernel[...] += 10

    run = tmp_path / "run"
    jaxmt.train(tiny, run, {"model.attention.window": "local_p", "train.epochs": 2})
    assert ("stuck_centre", "decoder") not in faults(run, tmp_path)
    assert ("stuck_centre", "decoder") in faults(run, tmp_path, push)
