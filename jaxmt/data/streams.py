"""A language model's text as one stream of ids, and the windows of it that are trained on."""

import collections
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import in_blocks
from jaxmt.text.tokenizers.words import BOS, EOS, PAD

BLOCK = 20_000  # lines joined at once
Spans = np.ndarray  # [span, 2]: each span's start and stop in a stream


class Window(NamedTuple):
    """A language model's batch: NumPy or JAX arrays of [row, position], padded with PAD. Words
    that come with their spellings have a third axis."""

    previous: Any  # the ids that the model reads
    target: Any  # the ids that it predicts
    row: Any  # each row's number, which stays with it when the batch is split over devices
    goes_on: Any  # for each row, whether it starts from the state that its last window left

    @property
    def target_mask(self) -> Any:
        """`[row, position]`: False at padding."""
        return self.target != PAD

    @property
    def index(self) -> NoReturn:
        raise InputError(
            "a language model reads its text as one stream, so its batch has no index of lines"
        )


class Stream:
    """All lines' ids, each line followed by EOS. Every line's first id is predicted from an EOS.

    With a `depth`, words come with their spellings, and each distinct spelling is stored once.
    """

    def __init__(self, lines: Iterable[np.ndarray], depth: int = 0) -> None:
        numbers: dict[bytes, int] = collections.defaultdict(itertools.count().__next__)
        end = np.array([EOS], np.int32)
        if depth:
            reserved = np.array([[PAD] * depth, spelled_end(depth)], np.int32)
            end = np.array([numbers[row.tobytes()] for row in reserved][1:], np.int32)
            lines = (np.array([numbers[row.tobytes()] for row in line], np.int32) for line in lines)
        blocks = [end]
        for block in in_blocks(lines, BLOCK):
            blocks.append(np.concatenate([part for line in block for part in (line, end)]))
        # With a depth, the inputs are indices into the table of spellings. Otherwise they are ids.
        self._inputs = np.concatenate(blocks)
        self._spellings = np.frombuffer(b"".join(numbers), np.int32).reshape(-1, depth or 1)
        self.ids = self._spellings[self._inputs[1:], 0] if depth else self._inputs[1:]

    def __len__(self) -> int:
        """Return the number of ids to predict, including each line's EOS."""
        return len(self.ids)

    def take(self, spans: Spans, offset: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a language model's inputs and next-word targets, each [span, width].

        `spans` has a (start, stop) in the stream for each row, and reading begins `offset`
        positions after the start. Positions past the stop are PAD. Inputs with spellings have a
        third axis.
        """
        places = spans[:, :1] + offset + np.arange(width)
        is_real = places < spans[:, 1:]
        previous, target = (ids[places * is_real] * is_real for ids in (self._inputs, self.ids))
        return self._spellings[previous] if len(self._spellings) else previous, target

    def rows(self, count: int) -> Spans:
        """Divide the stream into `count` equal spans, one for each row of a batch, and return their
        (start, stop) as [count, 2]. The last ones may be shorter or empty."""
        bounds = np.minimum(-(-len(self) // count) * np.arange(count + 1), len(self))
        return np.column_stack([bounds[:-1], bounds[1:]])

    def lines(self) -> Spans:
        """Return each line's (start, stop) in the stream, including its EOS, as [line, 2]."""
        stops = np.flatnonzero(self.ids == EOS) + 1
        return np.column_stack([np.append(0, stops[:-1]), stops])


def spelled_end(depth: int) -> list[int]:
    """Return EOS as an input for a model that reads each word's id and characters: the id EOS, then
    an empty spelling (BOS, EOS), padded to `depth`."""
    return [EOS, BOS, EOS] + [PAD] * (depth - 3)


class Windows:
    """A language model's training batches. The stream is split into `rows` parts, which are read
    side by side and in order, `width` positions at each update."""

    def __init__(self, stream: Stream, rows: int, width: int) -> None:
        self._stream, self._spans, self._width = stream, stream.rows(rows), width
        self.steps_per_epoch = -(-int(self._spans[0, 1]) // width)
        self.target_tokens = len(stream)  # of an epoch

    def new_shapes(self, step: int, stop: int) -> list[int]:
        """Return one training step for each distinct batch shape to compile. That is just `[step]`,
        since all of a language model's batches have one shape."""
        return [step]

    def share(self, step: int, own_rows: Callable[[int], range] = range) -> Window:
        """Return this host's rows of the batch that follows `step` finished updates. `own_rows`
        maps the batch's number of rows to this host's range of them."""
        done = step % self.steps_per_epoch * self._width
        rows = np.array(own_rows(len(self._spans)), np.int32)
        spans = np.take(self._spans, rows, 0, mode="clip") * (rows < len(self._spans))[:, None]
        previous, target = self._stream.take(spans, done, self._width)
        return Window(previous, target, rows, np.full(len(rows), done > 0))
