"""Guided alignment (Chen et al. 2016): attention is trained towards a word aligner's links.

eflomal-align -s data/train.en -t data/train.de -f links.txt
jaxmt sweep run --config=examples/guided_alignment.py --config.data.train=data/train \
    --config.options.links=links.txt
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

FILES = ["options.links"]  # so that jaxmt notices if the file changes


def read_links(path: str, width: int) -> np.ndarray:
    """Return [line, width]: the source word of each target word in a Pharaoh file, or -1."""
    lines = Path(path).read_text("utf-8").splitlines()
    places = np.full((len(lines), width), -1, np.int16)
    for number, line in enumerate(lines):
        for source, target in (map(int, link.split("-")) for link in line.split()):
            if target < width:
                places[number, target] = source
    return places


def guidance(attention: Array, batch: Any, links: str, strength: float, delay: int) -> Array:
    """Return each sentence's penalty, −λ Σ_t log a(t, the source word that word t is linked to).

    With `options.delay` at 0 this is the attention of the step that emits a word, and at 1 that of
    the next step, which reads it. The model must read whole words, as the links count those.
    """
    rows = attention[:, delay:]
    # A pair beyond the end of the file gets no links.
    places = jnp.take(read_links(links, rows.shape[1]), batch.index, axis=0, fill_value=-1)
    linked = jnp.take_along_axis(rows, jnp.maximum(places, 0)[..., None], axis=-1)[..., 0]
    return -strength * jnp.sum(jnp.log(linked + 1e-9), axis=1, where=places >= 0)


def get_config() -> dict:
    return {
        "data": {"units": "words", "tokenize": "none"},
        "options": {"links": "", "strength": 0.5, "delay": 0},
    }


def sweep(add: Callable) -> None:
    add("unguided", {})
    add("guided", {"train.loss_term": "plugin:guidance"})
