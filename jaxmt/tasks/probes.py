"""A trained model together with some text, for the views that measure the model on that text.

`TranslationProbe` and `LanguageProbe` give those views one interface for both kinds of model.
"""

import abc
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxmt.config.schema import Config
from jaxmt.data.splits import Split
from jaxmt.inference.decoding import next_power_of_two
from jaxmt.inference.results import Scores
from jaxmt.models.network import Network
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.tasks.editing import engine_for, single_network
from jaxmt.tasks.language.evaluation import log_probs_by_line, stream_scores
from jaxmt.tasks.translation.alignment import replacement_step
from jaxmt.tasks.translation.evaluation import SplitOutputs, translate_split

LINES_AT_ONCE = 16  # whose attention a language model computes together
MOST_POSITIONS = 4000  # of a batch without padding, all of whose activations are kept


class LineHeads(NamedTuple):
    """Every attention layer's `[head, query, key]` on one line, by the layer's dotted name."""

    line: int  # the line's index in the text
    layers: dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Probe(abc.ABC):
    """A single neural model and the `text`, which is tokenised as the model reads it and has no
    blank line."""

    run: RunFolder
    config: Config
    engine: Any
    weights: Any
    text: Split

    @property
    def network(self) -> Network:
        return single_network(self.engine)

    def with_model(self, model: Any) -> Self:
        """Return the probe of an edited copy of the module."""
        engine, weights = engine_for(self.engine, model)
        return dataclasses.replace(self, engine=engine, weights=weights)

    def within_context(self) -> Self:
        """Return the probe of those lines that the model can read at once. `heads` and
        `batch_without_padding` need it."""
        return self

    @abc.abstractmethod
    def scores(self) -> Scores:
        """Return each target line's log-probability and number of tokens."""

    @abc.abstractmethod
    def heads(self) -> Iterator[LineHeads]:
        """Yield the attention weights along each target line."""

    @abc.abstractmethod
    def batch_without_padding(self) -> Any:
        """Return the beginnings of the longer lines as a training batch that has no padding."""


class TranslationProbe(Probe):
    """The probe of an encoder-decoder."""

    def scores(self) -> Scores:
        text, size = self.text, self.config.decode.batch_size
        return self.engine.score_pairs(self.weights, text.sources, text.targets, size)

    def relative_centres(self) -> list[np.ndarray]:
        """Return each pair's window centres along its target, as shares of the source's length."""
        text, size = self.text, self.config.decode.batch_size
        return [
            pair.centres / pair.attention.shape[1]
            for pair in self.engine.force_decode(self.weights, text.sources, text.targets, size)
        ]

    def outputs(self) -> SplitOutputs:
        """Translate the sources as the run's own scoring does."""
        step = replacement_step(self.run) if self.config.decode.replace_unk else None
        given = self.engine, self.weights, self.config, self.text
        return translate_split(*given, self.run.dictionary(), step)

    def heads(self) -> Iterator[LineHeads]:
        for line, pair in enumerate(zip(self.text.sources, self.text.targets, strict=True)):
            yield LineHeads(line, self.engine.heads(self.weights, *pair))

    def batch_without_padding(self) -> Any:
        batch = self.network.batch(self.text.sources, self.text.targets, self.engine.tokenizers)
        source, target = batch.source_mask.sum(axis=1), batch.target_mask.sum(axis=1)
        rows = _longer_rows(np.minimum(source, target))
        batch = jax.tree.map(lambda x: x[rows], batch)
        words, steps = source[rows].min(), target[rows].min()
        cut = batch.source[:, :words], batch.previous[:, :steps], batch.target[:, :steps]
        return batch._replace(source=cut[0], previous=cut[1], target=cut[2])


class LanguageProbe(Probe):
    """The probe of a neural language model."""

    def within_context(self) -> Self:
        context, lengths = traits.context_length(self.config), self._lengths()
        too_long = [line for line, length in enumerate(lengths) if context and length > context]
        if len(too_long) == len(lengths):
            raise InputError(
                f"the model reads {context} tokens at once, counting a line's end, and every line "
                "is longer; give shorter ones with --input"
            )
        if not too_long:
            return self
        name = f"{self.text.name}, less {len(too_long):,} with over {context} tokens"
        text = dataclasses.replace(self.text.without(too_long), name=name)
        return dataclasses.replace(self, text=text)

    def scores(self) -> Scores:
        lines, stride = self.text.targets, self.config.decode.stride
        return stream_scores(
            lines, log_probs_by_line(self.engine, self.weights, lines, stride=stride)
        )

    def heads(self) -> Iterator[LineHeads]:
        network: Any = self.network
        lines, program = np.argsort(self._lengths()).tolist(), jax.jit(network.heads)
        context = traits.context_length(self.config)
        for start in range(0, len(lines), LINES_AT_ONCE):
            some = lines[start : start + LINES_AT_ONCE]
            window = network.window([self.text.targets[line] for line in some])
            width = next_power_of_two(window.target.shape[1])
            size = LINES_AT_ONCE, min(width, context or width)
            by_layer = jax.device_get(program(self.weights, _padded(window, size)))
            for row, length in enumerate(window.target_mask.sum(axis=1)):
                cut = {name: x[row, :, :length, :length] for name, x in by_layer.items()}
                yield LineHeads(some[row], cut)

    def batch_without_padding(self) -> Any:
        network: Any = self.network
        window = network.window(self.text.targets)
        lengths = window.target_mask.sum(axis=1)
        rows = _longer_rows(lengths)
        window, steps = jax.tree.map(lambda x: x[rows], window), lengths[rows].min()
        previous, target = window.previous[:, :steps], window.target[:, :steps]
        return window._replace(previous=previous, target=target, row=np.arange(len(rows)))

    def _lengths(self) -> list[int]:
        """Return each line's number of tokens, with its end."""
        return [len(self.network.tokenizers[0].array(line)) + 1 for line in self.text.targets]


def _longer_rows(lengths: np.ndarray) -> np.ndarray:
    """Return the indices of rows that have at least the median length, as many as a batch takes."""
    median = np.sort(lengths)[len(lengths) // 2]
    return np.flatnonzero(lengths >= median)[: max(1, MOST_POSITIONS // median)]


def _padded(batch: Any, size: tuple[int, int]) -> Any:
    """Return a batch padded to this number of rows and positions, so that few shapes compile."""

    def pad(x: np.ndarray) -> np.ndarray:
        wanted = (*size, *x.shape[2:])[: x.ndim]
        return np.pad(x, [(0, new - old) for new, old in zip(wanted, x.shape, strict=True)])

    return jax.tree.map(pad, batch)
