"""Tiny models with random weights, and batches for them."""

import jax
import numpy as np

from jaxmt.config.resolve import resolve
from jaxmt.data.batches import make_batch
from jaxmt.nn.windows import GATHER_FROM
from jaxmt.tasks.translation import TranslationTask
from jaxmt.text.words import WordTokenizer

RADIUS = 2
# One word, a source that outruns location's 5 slots, and a target that outruns its source.
SOURCES = [[4], [5, 6, 7, 8, 9, 4, 5, 6, 7], [9, 8, 7, 6]]
TARGETS = [[5, 6], [4, 5, 6, 7, 8, 9, 4, 5], [7, 7, 8, 4, 5, 6, 9]]
SNUG = make_batch(SOURCES, TARGETS, 3, (9, 9))
# Wide enough that a local window is gathered, not masked, and with a row of padding alone.
LOOSE = make_batch(SOURCES, TARGETS, 4, (GATHER_FROM * (2 * RADIUS + 1), 12))


def name(options):
    return ",".join(f"{key.split('.')[-1]}={value}" for key, value in options.items())


def build(options):
    base = {"hidden_size": 6, "embed_size": 5, "attention.radius": RADIUS, "attention.slots": 5}
    words = WordTokenizer(list("abcdef"))
    task = TranslationTask(resolve({"model": base | options}), (words, words))
    rng = np.random.default_rng(0)
    return task, jax.tree.map(
        lambda like: rng.normal(0, 0.7, like.shape).astype(np.float32), task.weight_shapes
    )
