"""A custom task: tagging words. As in CoNLL's files, each line has a word and its tag, and a blank
line follows each sentence.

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
        """Yield each sentence's words and its tags, both joined by spaces."""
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
        """Return each sentence's summed cross-entropy. The id 0 is padding."""
        logits = model(source, mask, dropout)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, target)
        return jnp.sum(losses * (target != 0), axis=1)

    def predict(self, model: Tagger, source: Array, mask: Array, dropout: Any) -> Array:
        """Return the id of each word's likeliest tag, and 0 at padding."""
        return model(source, mask, dropout).argmax(axis=-1) * mask


def tag_accuracy(hypotheses: list[str], references: list[str]) -> float:
    """Return the percentage of words that have the right tag."""
    lines = zip(hypotheses, references, strict=True)
    tags = (pair for x, y in lines for pair in itertools.zip_longest(x.split(), y.split()))
    return 100 * statistics.fmean(predicted == gold for predicted, gold in tags)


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
