"""train.objective, its teacher, and `batch.index`."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmt
from jaxmt.config import plugins
from jaxmt.data.batches import make_batch
from jaxmt.data.streams import Window
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import network_of, open_data, seen_by
from jaxmt.testing import check_part
from jaxmt.text.tokenizers.words import WordTokenizer
from tests.helpers import TINY, flat_weights, logged, read_json, write_corpus, write_pair

WORDS = WordTokenizer(list("abcdef"))
BATCH = make_batch([[4], [5, 6, 7], [9, 8]], [[5, 6], [4, 5, 6, 7], [7]], 4, (4, 6))
SMALL = {"model.hidden_size": 8, "model.embed_size": 6, "model.num_layers": 1}
SMALL |= {"model.dropout": 0.3, "train.label_smoothing": 0.1, "train.batch_size": 4}
KEY = jax.random.key(5)
IDEAS = """
import jax.numpy as jnp

def copy(forward, teacher, batch, key):
    wanted = jnp.exp(teacher(batch).log_probs)
    return -jnp.sum(wanted * forward(batch, key).log_probs * batch.target_mask[..., None], (1, 2))

def get_config():
    return {}
"""


@pytest.fixture
def network(monkeypatch):
    """Return a function that builds a tiny network around an objective, and gives its weights."""

    def build(objective, **settings):
        file = plugins.PluginFile({"own": objective})
        monkeypatch.setitem(plugins.PARTS_UNDER_TEST, "<test>", file)
        own = {"train.objective": "plugin:own", "plugin": "<test>"} if objective else {}
        built = network_of(merge_and_check(SMALL, settings, own), (WORDS, WORDS))
        random = np.random.default_rng(0)
        return built, jax.tree.map(
            lambda x: random.normal(0, 0.4, x.shape).astype("f"), built.weight_shapes
        )

    return build


def loss_of(built, weights, batch=BATCH, step=1):
    def loss(weights, batch):
        return built.loss(weights, batch, KEY, built.first_carry(), step)

    return jax.device_get(jax.jit(jax.value_and_grad(loss, has_aux=True))(weights, batch))


@pytest.mark.parametrize("encoder", ["recurrent", "none"])
def test_an_objective_that_returns_the_usual_loss_changes_nothing(network, encoder):
    batch = BATCH if encoder != "none" else Window(*BATCH[1:4], np.zeros(4, bool))
    settings = {"model.encoder": encoder, "model.output_dropout": 0.2}
    (expected, plain), wanted = loss_of(*network(None, **settings), batch)
    usual = network(lambda forward, batch, key: forward(batch, key).loss, **settings)
    (loss, totals), gradients = loss_of(*usual, batch)
    assert_allclose([loss, totals.terms["objective"]], expected, rtol=1e-5)
    found, wanted = (gradients, totals[:4]), (wanted, plain[:4])
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-5), found, wanted)


def test_the_logged_loss_is_the_plain_one_whatever_the_objective_runs(network):
    def elsewhere(forward, batch, key, step):
        twice = jax.vmap(lambda own: forward(batch, own).loss)(jax.random.split(key))
        changed = forward(batch._replace(previous=batch.previous * 0 + 4), None).loss
        return {"twice": step * twice.sum(axis=0), "changed": changed}, {"ones": changed * 0 + 1}

    (_, plain), _ = loss_of(*network(None))
    (loss, totals), _ = loss_of(*network(elsewhere), step=3)
    assert totals.negative_log_prob == pytest.approx(plain.negative_log_prob, rel=1e-5)
    assert loss == pytest.approx(totals.terms["twice"] + totals.terms["changed"])
    assert totals.terms["ones"] == 3  # The fourth row is padding.
    assert totals.terms["twice"] > 4 * totals.terms["changed"]


def test_a_batch_that_is_stacked_on_itself_gets_other_dropout_in_its_second_half(network):
    built, weights = network(None)
    batch = jax.tree.map(jnp.asarray, BATCH)

    @jax.jit
    def features(batch):
        return built.passes(weights, batch, ())(batch, KEY).features

    first, second = np.split(features(jax.tree.map(lambda x: jnp.concatenate([x, x]), batch)), 2)
    assert_allclose(first, features(batch), atol=1e-6)
    assert all(abs(first[row] - second[row]).max() > 1e-3 for row in range(3))


def test_forward_gives_what_scoring_does(trained):
    translator = jaxmt.load(trained)
    pair = ["the red dogs eat", "cats see"], ["THE RED DOGS EAT", "CATS SEE"]
    found = translator.forward(batch := translator.batch(*pair))
    assert_allclose(-found.loss, translator.score(*pair).log_probs, atol=1e-4)
    assert_allclose(np.exp(found.log_probs).sum(axis=-1), 1, rtol=1e-5)
    assert_allclose(found.attention[0], translator.trace(*pair)[0].attention, atol=1e-5)
    assert not found.attention[1, 3:].any() and not found.encoded[~batch.source_mask].any()


@pytest.mark.parametrize(
    ("part", "kind", "remedy"),
    [
        (lambda log_probs: 0, "loss_term", r"train.objective has forward\(batch, key\).log_probs"),
        (lambda key: 0, "loss_term", "A part in train.objective is given key"),
        (lambda attention: 0, "objective", r"An objective has forward\(batch, key\).attention"),
        (lambda target_mask: 0, "objective", "An objective has batch.target_mask"),
        (lambda model: 0, "pair_weights", "A part in train.loss_term or train.objective is given"),
        (lambda forward, batch: forward(batch.target), "objective", "batch._replace"),
        (lambda forward, batch: forward(batch).loss.sum(), "objective", r"array of \[batch\]"),
    ],
)
def test_asking_for_what_a_hook_lacks_names_the_hook_that_has_it(part, kind, remedy):
    with pytest.raises(AssertionError, match=remedy):
        check_part(part, kind)


@pytest.mark.slow
def test_the_check_points_out_draws_that_depend_on_the_batchs_shape(caplog):
    def noisy(forward, batch, key):
        return forward(batch).loss * jax.random.uniform(key, (len(batch.target),))

    check_part(noisy, "objective")
    assert "draw from the rows' own `keys`" in caplog.text
    with pytest.raises(AssertionError, match="the other sentences in a batch"):
        check_part(lambda forward, batch: jnp.cumsum(forward(batch).loss), "objective")


@pytest.mark.parametrize("settings", [{"model.speller": "same_path"}, {"model.output": "class"}])
def test_an_objective_is_refused_for_a_model_with_another_loss(settings):
    with pytest.raises(jaxmt.InputError, match="use train.loss_term"):
        merge_and_check(settings, {"train.objective": "plugin:own"})


def test_the_index_is_the_line_in_the_users_files_after_any_filter(tmp_path):
    sources = [f"s{n} " * (1 + n % 7) for n in range(90)]
    targets = [f"t{n} " * (1 + n % 3) for n in range(90)]
    sources[3], targets[8], targets[20] = "", sources[8], targets[19]
    settings = {"data.holdout": 5, "data.max_length": 6, "data.max_ratio": 4, "data.min_count": 1}
    settings |= {"data.drop_copies": True, "data.weights": "1:2", "data.keep_overlap": False}
    settings["data.train"] = write_pair(tmp_path / "a", sources[:60], targets[:60])
    settings["data.mix"] = write_pair(tmp_path / "b", sources[60:], targets[60:])
    config = merge_and_check(TINY, settings)
    data = open_data(config)
    tokenizers = data.initial_tokenizers(config)
    batches, seen = data.batches(data.encoded(tokenizers), config), []
    for batch in map(batches.__getitem__, range(batches.steps_per_epoch)):
        for ids, line in zip(batch.source, batch.index, strict=True):
            if ids.any():
                assert tokenizers[0].decode(ids[ids > 0].tolist()) == sources[line].strip()
                seen.append(line)
    assert 40 < len(set(seen)) < 70 and max(seen) > 80 and not {3, 6, 8} & set(seen)


@pytest.fixture
def student(tmp_path):
    """Return the settings of a student that only copies its teacher, which is still to be named."""
    (tmp_path / "ideas.py").write_text(IDEAS)
    return TINY | {"plugin": str(tmp_path / "ideas.py"), "train.objective": "plugin:copy"}


@pytest.mark.slow
def test_a_student_resumes_exactly_and_only_with_the_same_teacher(student, tmp_path):
    corpus, teacher = write_corpus(tmp_path), tmp_path / "teacher"
    language = {key: f"{path}.en" for key, path in corpus.items()} | {"model.encoder": "none"}
    language |= {"train.window": 4, "train.evaluate": False}
    jaxmt.train(TINY | language, teacher, {"train.steps": 30, "model.hidden_size": 12})
    settings = student | language | {"train.teacher": str(teacher), "train.log_every": 1}
    jaxmt.train(settings, tmp_path / "whole", {"train.steps": 6})
    for steps in 3, 6:
        jaxmt.train(settings, tmp_path / "halves", {"train.steps": steps})
    assert_allclose(flat_weights(tmp_path / "halves"), flat_weights(tmp_path / "whole"), atol=1e-6)
    assert logged(tmp_path / "whole", "objective") != logged(tmp_path / "whole", "loss")

    jaxmt.train(TINY | language, teacher, {"train.steps": 31, "model.hidden_size": 12})
    with pytest.raises(jaxmt.InputError, match="the weights of train.teacher"):
        jaxmt.train(settings, tmp_path / "halves", {"train.steps": 9})
    shutil.rmtree(teacher)
    assert jaxmt.load(tmp_path / "halves").score(["the dogs"]).perplexity > 1
    with pytest.raises(jaxmt.InputError, match="train.teacher"):
        jaxmt.train(settings, tmp_path / "halves", {"train.steps": 9})


def test_a_student_counts_as_having_seen_its_teachers_data(student, trained, tmp_path):
    settings = student | write_corpus(tmp_path) | {"train.teacher": str(trained), "data.limit": 5}
    seen = open_data(merge_and_check(settings)).trained_on.own
    assert set(seen.sources) >= set(seen_by(RunFolder(trained)).sources) and len(seen.sources) > 100


def test_an_unsuitable_teacher_is_refused_before_training(student, trained, tmp_path):
    stored = read_json(trained / "config.json")["data"]
    corpus = {f"data.{name}": stored[name] for name in ("train", "dev", "test")}
    taught = student | corpus | {"train.teacher": str(trained)}
    seen = taught | {"data.keep_overlap": False}  # The corpus's rule makes many sentences twice.
    for settings, message in [
        (student | corpus, "asks for a teacher: name a run as train.teacher"),
        (taught | {"train.teacher": str(tmp_path)}, "train.teacher must name a trained run"),
        (taught | {"data.vocab_size": 5}, "another source vocabulary"),
        (seen, "train.teacher was trained on"),
    ]:
        with pytest.raises(jaxmt.InputError, match=message):
            jaxmt.train(settings, tmp_path / "run")
