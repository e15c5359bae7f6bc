"""The class that a user's task derives from."""

from collections.abc import Iterable
from typing import Any


class PluginTask:
    """A task that is trained on pairs of lines, a source and a target. See docs/plugins.md.

    `source` and `target` are arrays of ids, [batch, width], of one width and padded with 0.
    `mask` marks the source's real positions.
    """

    def read(self, lines: Iterable[str]) -> Iterable[tuple[str, str]]:
        """Optional: the pairs in one file. A ValueError refuses the line that was last taken."""
        raise NotImplementedError

    def build(self, embedder: Any, encoder: Any, size: int, outputs: int, rngs: Any) -> Any:
        """The model, a Flax NNX module. It may use the source's `embedder` and the `encoder` that
        the settings choose, whose states have that `size`. Targets have `outputs` ids."""
        raise NotImplementedError(f"{type(self).__name__} defines no build")

    def loss(self, model: Any, source: Any, mask: Any, target: Any, dropout: Any) -> Any:
        """[batch]: the negative log-probability of each target, without its padding."""
        raise NotImplementedError(f"{type(self).__name__} defines no loss")

    def predict(self, model: Any, source: Any, mask: Any, dropout: Any) -> Any:
        """[batch, length]: the ids of each output, padded with 0. `dropout` does nothing here."""
        raise NotImplementedError(f"{type(self).__name__} defines no predict")
