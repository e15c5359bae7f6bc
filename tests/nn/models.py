"""Tiny models with random weights, and batches for them."""

import jax
import numpy as np
from numpy.testing import assert_allclose

from jaxmt.data.batches import make_batch
from jaxmt.nn.attention.windows import GATHER_FROM
from jaxmt.runtime.programs import jit
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import network_of
from jaxmt.text.tokenizers.words import BOS, PAD, WordTokenizer
from tests.nn import oracle

RADIUS = 2
# One word, a source that outruns location's 5 slots, and a target that outruns its source.
SOURCES = [[4], [5, 6, 7, 8, 9, 4, 5, 6, 7], [9, 8, 7, 6]]
TARGETS = [[5, 6], [4, 5, 6, 7, 8, 9, 4, 5], [7, 7, 8, 4, 5, 6, 9]]
SNUG = make_batch(SOURCES, TARGETS, 3, (9, 9))
# Wide enough that a local window is gathered, not masked, and with a row of padding alone.
LOOSE = make_batch(SOURCES, TARGETS, 4, (GATHER_FROM * (2 * RADIUS + 1), 12))


def name(options):
    return ",".join(f"{key.split('.')[-1]}={value}" for key, value in options.items())


def build(options, **others):
    base = {"hidden_size": 6, "embed_size": 5, "attention.radius": RADIUS, "attention.slots": 5}
    base |= {"transformer.heads": 2, "convolution.slots": 5}
    words = WordTokenizer(list("abcdef"))
    task = network_of(merge_and_check({"model": base | options}, others), (words, words))
    rng = np.random.default_rng(0)
    return task, jax.tree.map(
        lambda like: rng.normal(0, 0.7, like.shape).astype(np.float32), task.weight_shapes
    )


def check_against_the_equations(task, weights):
    """Teacher forcing in a snug batch and stepping in a loose one both equal the oracle."""

    def forced(model):
        features, alignment = model(SNUG.source, SNUG.source != PAD, SNUG.previous)
        return model.log_probs(features), alignment

    def stepped(model):
        source, state = model.start(LOOSE.source, LOOSE.source != PAD, 13)

        def step(state, words):
            state, *outputs = model.step(source, state, words)
            return state, outputs

        outputs = jax.lax.scan(step, state, LOOSE.previous.T)[1]
        return jax.tree.map(lambda x: x.swapaxes(0, 1), outputs)

    results = jit(lambda w: (forced(task.model(w)), stepped(task.model(w))))(weights)
    exact = jax.tree.map(lambda x: x.astype(np.float64), weights)
    for log_probs, alignment in jax.device_get(results):
        assert np.isfinite(log_probs).all()
        for row, (source, target) in enumerate(zip(SOURCES, TARGETS, strict=True)):
            expected, attention, cut = oracle.run(exact, task.config.model, source, [BOS, *target])
            steps = len(target) + 1
            assert_allclose(log_probs[row, :steps], expected, atol=2e-4)
            if attention[0] is None:
                assert alignment is None
                continue
            assert_allclose(alignment.weights[row, :steps, : len(source)], attention, atol=1e-4)
            assert not alignment.weights[row, :steps, len(source) :].any()
            assert alignment.cut[row, :steps].tolist() == list(cut)
