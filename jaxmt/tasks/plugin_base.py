"""The class that a user's task derives from, and the reading of files through its `read` method."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxmt.config import plugins
from jaxmt.config.schema import Config
from jaxmt.data import formats
from jaxmt.data.splits import Location
from jaxmt.runtime.errors import InputError
from jaxmt.text import compression
from jaxmt.text.lines import Text


class PluginTask:
    """A task that is trained on pairs of lines, a source and a target. See docs/plugins.md.

    `source` and `target` are arrays of ids, [batch, width], of one width and padded with 0.
    `mask` marks the source's real positions.
    """

    def read(self, lines: Iterable[str]) -> Iterable[tuple[str, str]]:
        """Return the (source, target) pairs in the lines of one file.

        Define this only for a file format of your own. Raise a ValueError to refuse the line that
        was taken last.
        """
        raise NotImplementedError

    def build(self, embedder: Any, encoder: Any, size: int, outputs: int, rngs: Any) -> Any:
        """Return the model, as a Flax NNX module.

        It may use the source `embedder` and the `encoder` that the settings choose. The encoder's
        states have `size` units, and the target vocabulary has `outputs` ids.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no build")

    def loss(self, model: Any, source: Any, mask: Any, target: Any, dropout: Any) -> Any:
        """Return the negative log-probability of each target without its padding, as [batch]."""
        raise NotImplementedError(f"{type(self).__name__} defines no loss")

    def predict(self, model: Any, source: Any, mask: Any, dropout: Any) -> Any:
        """Return each output's ids, as [batch, length] padded with 0. `dropout` is switched off."""
        raise NotImplementedError(f"{type(self).__name__} defines no predict")


def has_custom_reader(config: Config) -> bool:
    """Return True if the user's task defines `read`, to read files in a format of its own."""
    return type(plugins.make(config, "task")).read is not PluginTask.read


def read_with_plugin(config: Config, path: str) -> Location:
    """Return the pairs that the `read` method of the user's task finds in a file."""
    task: PluginTask = plugins.make(config, "task")
    file = compression.find(path) or Path(path)
    text = Text(str(file), file)  # not `Text.file`, since the plugin reads any markup itself
    text.check_is_stored()
    line_number = 0

    def counted_lines() -> Iterator[str]:
        nonlocal line_number
        for line in text:
            line_number += 1
            yield line

    try:
        pairs = [(source, target) for source, target in task.read(counted_lines())]
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{text.origin}, line {line_number}: {error}") from None
    if not all(isinstance(line, str) and "\n" not in line for pair in pairs for line in pair):
        raise InputError(
            f"the read method of {config.task} must give pairs of lines, as strings without "
            "line breaks"
        )
    return formats.as_location(Path(text.origin).name, False, text.origin, pairs)
