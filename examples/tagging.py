"""A new task, tagging. Its files have a word and its tag on each line, and a blank line after each
sentence, as CoNLL's do.

jaxmt sweep run --config=examples/tagging.py --config.data.train=train.txt \\
    --config.data.dev=dev.txt --config.data.test=test.txt
jaxmt predict runs/tagging/both-ways/seed-1 --plugin=examples/tagging.py
"""

import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

import jaxmt


class Tagger(nnx.Module):
    def __init__(self, embedder: Any, encoder: Any, size: int, tags: int, rngs: nnx.Rngs) -> None:
        self.embedder, self.encoder = embedder, encoder
        self.output = nnx.Linear(size, tags, rngs=rngs)

    def __call__(self, source: Array, mask: Array, dropout: Any) -> Array:
        return self.output(self.encoder(self.embedder(source), mask, dropout).values)


class Tagging(jaxmt.PluginTask):
    def read(self, lines: Iterable[str]) -> Iterator[tuple[str, str]]:
        rows: list[list[str]] = []
        for line in itertools.chain(lines, [""]):
            if len(fields := line.split()) == 1:
                raise ValueError(f"expected a word and its tag, not {line!r}")
            if fields:
                rows.append(fields)
            elif rows:
                yield " ".join(row[0] for row in rows), " ".join(row[-1] for row in rows)
                rows = []

    def build(self, embedder: Any, encoder: Any, size: int, outputs: int, rngs: Any) -> Tagger:
        return Tagger(embedder, encoder, size, outputs, rngs)

    def loss(self, model: Tagger, source: Array, mask: Array, target: Array, dropout: Any) -> Array:
        logits = model(source, mask, dropout)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, target)
        return jnp.sum(losses * (target != 0), axis=1)

    def predict(self, model: Tagger, source: Array, mask: Array, dropout: Any) -> Array:
        return model(source, mask, dropout).argmax(axis=-1) * mask


def tag_accuracy(hypotheses: list[str], references: list[str]) -> float:
    """In per cent of the words."""
    lines = zip(hypotheses, references, strict=True)
    tags = (pair for x, y in lines for pair in itertools.zip_longest(x.split(), y.split()))
    return 100 * statistics.fmean(ours == gold for ours, gold in tags)


def get_config() -> Any:
    config = jaxmt.default_config()
    config.task, config.decode.metric = "plugin:Tagging", "plugin:tag_accuracy"
    config.data.update(corpus="none", min_count=2, max_length=200)
    config.model.update(hidden_size=64, embed_size=64, num_layers=1, reverse_source=False)
    config.train.update(epochs=5, learning_rate=0.01, best_metric="score")
    return config


def sweep(add: Callable) -> None:
    add("words-alone", {"model.encoder": "bag"})
    add("left-to-right", {})
    add("both-ways", {"model.bidirectional": True})
