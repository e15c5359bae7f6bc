"""Plain text as one stream of ids, and its windows."""

import collections
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxmt.text.tokenizers.words import BOS, EOS, PAD

BLOCK = 20_000  # lines joined at once
Spans = np.ndarray  # [span, 2]: its start and stop in a stream


class Window(NamedTuple):
    """Arrays of [row, position], padded with PAD. Words that are spelled have a third axis."""

    previous: Any
    target: Any
    row: Any  # each row's number, which stays with it when the batch is split over devices
    goes_on: Any  # whether a row starts from the state that its last window left


class Stream:
    """All lines' ids, each line followed by EOS. Every line's first id is predicted from an EOS.

    With a `depth`, words come with their spellings, and each distinct spelling is stored once.
    """

    def __init__(self, lines: Iterable[np.ndarray], depth: int = 0) -> None:
        numbers: dict[bytes, int] = collections.defaultdict(itertools.count().__next__)
        end = np.array([EOS], np.int32)
        if depth:
            marks = np.array([[PAD] * depth, spelled_end(depth)], np.int32)
            end = np.array([numbers[row.tobytes()] for row in marks][1:], np.int32)
            lines = (np.array([numbers[row.tobytes()] for row in x], np.int32) for x in lines)
        lines, blocks = iter(lines), [end]
        while block := list(itertools.islice(lines, BLOCK)):
            blocks.append(np.concatenate([part for line in block for part in (line, end)]))
        self._read = np.concatenate(blocks)
        self._table = np.frombuffer(b"".join(numbers), np.int32).reshape(-1, depth or 1)
        self.ids = self._table[self._read[1:], 0] if depth else self._read[1:]

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, spans: Spans, done: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The inputs and targets of each span, for `width` positions from the offset `done`."""
        places = spans[:, :1] + done + np.arange(width)
        real = places < spans[:, 1:]
        previous, target = (x[places * real] * real for x in (self._read, self.ids))
        return self._table[previous] if len(self._table) else previous, target

    def rows(self, count: int) -> Spans:
        """Split the stream into `count` equal spans. The last ones may be shorter or empty."""
        bounds = np.minimum(-(-len(self) // count) * np.arange(count + 1), len(self))
        return np.column_stack([bounds[:-1], bounds[1:]])

    def lines(self) -> Spans:
        stops = np.flatnonzero(self.ids == EOS) + 1
        return np.column_stack([np.append(0, stops[:-1]), stops])


def spelled_end(depth: int) -> list[int]:
    """The end of a line, as a word with no letters."""
    return [EOS, BOS, EOS] + [PAD] * (depth - 3)


class Windows:
    """The stream in `rows` parts side by side, `width` positions to an update, in order."""

    def __init__(self, stream: Stream, rows: int, width: int) -> None:
        self._stream, self._spans, self._width = stream, stream.rows(rows), width
        self.steps_per_epoch = -(-int(self._spans[0, 1]) // width)
        self.target_tokens = len(stream)  # of an epoch

    def new_shapes(self, step: int, stop: int) -> list[int]:
        """All windows have one shape."""
        return [step]

    def share(self, step: int, own_rows: Callable[[int], range] = range) -> Window:
        """The window that follows `step` finished updates, in the rows that `own_rows` picks."""
        done = step % self.steps_per_epoch * self._width
        rows = np.array(own_rows(len(self._spans)), np.int32)
        spans = np.take(self._spans, rows, 0, mode="clip") * (rows < len(self._spans))[:, None]
        previous, target = self._stream.take(spans, done, self._width)
        return Window(previous, target, rows, np.full(len(rows), done > 0))
