"""The applications' encoders and outputs against their equations, in a padded batch."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxmt.data.batches import make_batch
from jaxmt.runtime.programs import jit
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import network_of
from jaxmt.text.tokenizers.applications import LabelTokenizer, SentenceTokenizer
from jaxmt.text.tokenizers.arrays import AudioReader, GridReader, ImageReader
from jaxmt.text.tokenizers.words import BOS, EOS, PAD, UNK, WordTokenizer
from tests.nn import application_oracle, oracle

WORDS = WordTokenizer([*"abcde", "|", "."])
SIZES = {"hidden_size": 6, "embed_size": 5, "num_layers": 1, "dropout": 0}


def compare(data, model, tokenizers, lines, targets, encoded, output):
    """Teacher forcing, stepping and the loss all equal the equations for each line alone.

    `output(weights, line, step, state, attention)` is the distribution over the target's ids.
    """
    config = merge_and_check({"data": {"corpus": "none"} | data, "model": SIZES | model})
    task, rng = network_of(config, tokenizers), np.random.default_rng(0)
    weights = jax.tree.map(lambda x: rng.normal(0, 0.6, x.shape), task.weight_shapes)
    sources, ids = list(map(tokenizers[0].array, lines)), list(map(tokenizers[1].encode, targets))
    batch = make_batch(sources, ids, len(lines) + 1, (17, 6), (tokenizers[0].depth, 0))
    mask = batch.source.reshape(*batch.source.shape[:2], -1)[..., 0] != PAD

    def run(weights, batch):
        network = task.model(weights)
        source, state = network.start(batch.source, mask, 7)
        steps = jax.lax.scan(lambda x, y: network.step(source, x, y)[:2], state, batch.previous.T)
        loss, slopes = jax.value_and_grad(lambda w: task.loss(w, batch, jax.random.key(0))[0])(
            weights
        )
        return steps[1].swapaxes(0, 1), loss, slopes

    def equations(w):
        for line, target in zip(lines, ids, strict=True):
            memory = *encoded(w, config.model, line), []
            inputs = w["target_embedder"]["embedding"][[BOS, *target]]
            steps = oracle.recur(w["decoder"], config.model, memory, inputs, oracle.keep_all)
            yield np.array([output(w, line, t, h, a) for t, (h, a, _) in enumerate(steps)])

    def total(w):
        each = zip(equations(w), ids, strict=True)
        return -sum(np.log(p[range(len(p)), [*target, EOS]]).sum() for p, target in each)

    results = jit(run)(jax.tree.map(np.float32, weights), batch)
    stepped, loss, slopes = jax.device_get(results)
    for found, expected in zip(stepped, equations(weights), strict=False):
        assert_allclose(np.exp(found[: len(expected)]), expected, atol=1e-4)
        assert_allclose(expected.sum(axis=1), 1)
    assert loss == pytest.approx(total(weights), rel=1e-4)
    nudge = jax.tree.map(lambda x: 1e-7 * rng.normal(size=x.shape), weights)
    up, down = (total(jax.tree.map(f, weights, nudge)) for f in (np.add, np.subtract))
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, slopes, nudge)))
    assert slope == pytest.approx((up - down) / 2, rel=5e-3)


def softmax_output(w, line, step, state, attention):
    return oracle.softmax(oracle.dense(w["output"]["project"], state))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reader", "model"),
    [
        (AudioReader(4, 8000, 3), {"encoder": "pyramidal", "cell": "gru"}),
        (ImageReader(4, 8, 99, True), {"grid": {"filters": 4, "slots": 3}}),
        (ImageReader(2, 6, 99, False), {"grid": {"filters": 4, "read_rows": True}}),
        (GridReader(2, 3), {"grid": {"extra": 0}}),
    ],
    ids=["pyramid", "grid", "rows", "features"],
)
def test_encoders_of_arrays(reader, model, tmp_path, monkeypatch):
    (height, width, channels), rng = reader.patch, np.random.default_rng(1)
    arrays = {}
    for columns in 1, 5, 3:
        (tmp_path / str(columns)).touch()
        shape = reader.rows * height, columns * width, channels
        arrays[str(tmp_path / str(columns))] = rng.normal(size=shape).astype(np.float32)
    monkeypatch.setattr(reader, "_read", arrays.get)
    equation = application_oracle.pyramid if reader.kind == "audio" else application_oracle.grid
    compare(
        {"source": reader.kind, "format": "tsv"},
        {"encoder": "grid"} | model,
        (reader, WORDS),
        list(arrays),
        ["a b", "c a d e", "b"],
        lambda w, model, line: equation(w, model, arrays[line].astype(np.float64)),
        softmax_output,
    )


def class_output(hops):
    def output(w, line, step, state, attention):
        p = np.zeros(8)
        if step == hops - 1:
            p[[UNK, 4, 5, 6]] = softmax_output(w, line, step, state, attention)
        else:
            p[7 if step < hops else EOS] = 1
        return p

    return output


@pytest.mark.slow
def test_a_memory_network_hops_before_it_answers():
    model = {"embedder": "sentences", "encoder": "memory", "output": "class", "hops": 3}
    model |= {"memory": {"slots": 3, "words": 4}, "attention": {"order": "before", "score": "dot"}}

    def encoded(w, model, line):
        sentences = [WORDS.encode(f"{x} .") for x in line.split(".")[:-1]]
        return application_oracle.memory(w, model, sentences)

    tokenizers = SentenceTokenizer(WORDS.words, None, 4), LabelTokenizer(["x", "y z", "w"], hops=3)
    lines = ["a .", "a b c . d . e a . b . c c .", "e d . a ."]
    compare({}, model, tokenizers, lines, ["y z", "x", "w"], encoded, class_output(3))


@pytest.mark.slow
def test_two_sentences_are_compared_word_by_word():
    def encoded(w, model, line):
        first, second = line.split("|")
        return application_oracle.comparison(w, model, map(WORDS.encode, (first, f"|{second}")))

    model, labels = {"encoder": "comparing", "output": "class"}, LabelTokenizer(list("xyz"))
    lines = ["a | b", "a b c d | e a", "c | c d a"]
    compare({}, model, (WORDS, labels), lines, list("zxy"), encoded, class_output(1))


@pytest.mark.slow
@pytest.mark.parametrize("window", ["global", "local_p"])
def test_a_pointer_gives_a_word_the_attention_on_its_places(window):
    def output(w, line, step, state, attention):
        ending = oracle.sigmoid(oracle.dense(w["output"]["project"], state))[0]
        p = (1 - ending) * np.bincount(WORDS.encode(line), attention / attention.sum(), len(WORDS))
        p[EOS] = ending
        return p

    compare(
        {},
        {"output": "pointer", "bridge": "tanh", "attention.window": window},
        (WORDS, WORDS),
        ["a", "b c b d e", "e a c"],
        ["a a", "b b c d", "c"],
        lambda w, model, line: oracle.encode(w, model, WORDS.encode(line))[:3],
        output,
    )
