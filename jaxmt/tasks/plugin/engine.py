"""Running a user's task on lines of text."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxmt.data.batches import Batch, make_batch
from jaxmt.data.splits import Split
from jaxmt.inference.grouping import group
from jaxmt.inference.results import checked_lines
from jaxmt.metrics.translation import perplexity
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.opened import Opened, Restored
from jaxmt.tasks.plugin.network import PluginNetwork


class PluginEngine:
    def __init__(self, network: PluginNetwork, devices: Devices) -> None:
        self.network, self.devices = network, devices
        self._losses, self._predict = (
            devices.compile_rows(network.for_scoring(x), network.config.train.deterministic)
            for x in (
                lambda w, batch: network.row_losses(network.model(w), batch),
                lambda w, batch: network.predict(network.model(w), batch),
            )
        )

    def _batches(self, *sides: Sequence[str]) -> Iterator[tuple[list[int], Batch]]:
        """Pairs with a blank source are left out."""
        tokenizers = self.network.tokenizers
        sources, targets = (list(map(x.array, y)) for x, y in zip(tokenizers, sides, strict=True))
        lengths = [
            len(x) and max(len(x), len(y) + 1) for x, y in zip(sources, targets, strict=True)
        ]
        for members, (rows, width) in group(lengths, self.network.config.decode.batch_size):
            pairs = [sources[i] for i in members], [targets[i] for i in members]
            yield members, make_batch(*pairs, rows, (width, width), (tokenizers[0].depth, 0))

    def perplexity(self, weights: Any, split: Split) -> tuple[float, int]:
        """Per target token, and the number of those."""
        losses, tokens = [], 0
        for members, batch in self._batches(split.sources, split.targets):
            losses += self._losses(weights, batch).tolist()
            tokens += int(np.count_nonzero(batch.target)) - len(members)
        if min(losses, default=0) < -1e-3:
            raise InputError("a task's loss was negative, so it is no negative log-probability")
        return perplexity(-math.fsum(losses), tokens or 1), tokens

    def predict(self, weights: Any, lines: Sequence[str]) -> list[str]:
        texts, target = [""] * len(lines), self.network.tokenizers[1]
        for members, batch in self._batches(lines, texts.copy()):
            ids = np.asarray(self._predict(weights, batch))
            if ids.min() < 0 or ids.max() >= len(target):
                raise InputError(f"a task's predict must give ids from 0 to {len(target) - 1}")
            for line, row in zip(members, ids, strict=False):
                texts[line] = target.decode(np.trim_zeros(row, "b").tolist())
        return texts


class PluginModel(Opened):
    """What `load` returns for a run of a user's task."""

    def __init__(self, restored: Restored) -> None:
        self._engine, self._weights, (self.step,) = (
            restored.engine,
            restored.weights,
            restored.steps,
        )

    def predict(self, lines: Iterable[str]) -> list[str]:
        """One output per line."""
        return self._engine.predict(self._weights, checked_lines(lines, "the input"))

    def batch(self, sources: Iterable[str], targets: Iterable[str]) -> Batch:
        """The pairs as training gives them to the model."""
        sides = checked_lines(sources, "the sources"), checked_lines(targets, "the targets")
        return self._engine.network.batch(*sides)
