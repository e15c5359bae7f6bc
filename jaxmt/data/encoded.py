"""The training pairs as a model reads them."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmt.data.prepared import Side
from jaxmt.text.tokenizers.copying import MarkingTokenizer
from jaxmt.text.tokenizers.pieces import PieceTokenizer
from jaxmt.text.tokenizers.words import BOS, EOS, WordTokenizer

# Word frequencies and neighbours are taken from at most this many sentences, evenly spaced.
SAMPLE = 200_000


class EncodedPairs:
    """The pairs of a prepared corpus that are `used`. Marks need `places`, as in `Aligned`. A
    `source` with `lengths` and `take` stands in for the first side. `lines` are an epoch's line
    numbers, if some come more than once."""

    def __init__(
        self,
        sides: Sequence[Side],
        used: np.ndarray,
        tokenizers: Sequence[WordTokenizer],
        places: np.ndarray | None = None,
        source: Any = None,
        lines: np.ndarray | None = None,
    ) -> None:
        self._lines = np.flatnonzero(used) if lines is None else lines
        self._used, self._places = used, places
        self._source: Any = source or _Encoded(sides[0], tokenizers[0])
        self._target: Any = _Encoded(sides[1], tokenizers[1])
        self.depths = tokenizers[0].depth, tokenizers[1].depth

    def lengths(self) -> list[np.ndarray]:
        """The lengths of the sources and of the targets, in ids."""
        return [side.lengths()[self._lines] for side in (self._source, self._target)]

    def sources(self, indices: np.ndarray) -> list[np.ndarray]:
        return self._source.take(self._lines[indices])

    def take(self, indices: np.ndarray) -> tuple[Sequence[Any], Sequence[Any]]:
        lines = self._lines[indices]
        sources, targets = self.sources(indices), self._target.take(lines)
        marker, side = self._target.tokenizer, self._target.side
        if not isinstance(marker, MarkingTokenizer):
            return sources, targets
        assert self._places is not None
        spans = zip(side.positions(lines, 0), side.lengths[lines], strict=True)
        links = (self._places[start : start + length].tolist() for start, length in spans)
        pairs = zip(targets, links, sources, strict=True)
        return sources, [marker.marked(ids.tolist(), own, x.tolist()) for ids, own, x in pairs]

    def resegmented(self, index: int, chance: random.Random, rate: float) -> list[list[int]]:
        """A pair's ids, with each word cut at random."""
        line = self._lines[index : index + 1]
        each = ((x.tokenizer, x.text(x.side.take(line)[0])) for x in (self._source, self._target))
        return [own.in_frame(own.sampled(text, chance, rate)) for own, text in each]

    def sample(self, limit: int = SAMPLE) -> np.ndarray:
        """The indices of at most that many pairs."""
        return np.arange(0, len(self._lines), -(-len(self._lines) // limit))

    def target_stream(self) -> np.ndarray:
        """The ids of a sample of the targets, each between BOS and EOS."""
        sample, parts = self.sample(), []
        for indices in np.array_split(sample, -(-len(sample) // 1000)):
            ids = (x[:, 0] if self.depths[1] else x for x in self.take(indices)[1])
            parts.append(np.concatenate([np.concatenate([[BOS], x, [EOS]]) for x in ids]))
        return np.concatenate(parts).astype(np.int32)

    def target_counts(self) -> np.ndarray:
        """How often each id is predicted in an epoch. Marks are counted in a sample."""
        tokenizer, side = self._target.tokenizer, self._target.side
        if tokenizer.by_line:
            every = np.concatenate([*self._target.take(self._lines), [EOS] * len(self._lines)])
            return np.bincount(every, minlength=len(tokenizer)).astype(np.float32)
        counts, firsts = np.zeros(len(tokenizer)), side.counts(self._used, first=True)
        for first, times in (False, side.counts(self._used) - firsts), (True, firsts):
            (numbers,) = times.nonzero()
            ids = [tokenizer.word_ids(self._target.words[x], first) for x in numbers]
            weights = np.repeat(times[numbers], list(map(len, ids)))
            counts += np.bincount([x for own in ids for x in own], weights, len(counts))
        if isinstance(tokenizer, MarkingTokenizer):
            plain = tokenizer.unmarked_table()
            sampled = np.bincount(self.target_stream(), minlength=len(counts)) + 1e-9
            counts = counts[plain] * sampled / np.bincount(plain, sampled)[plain]
        counts[EOS] = self._used.sum()
        return counts.astype(np.float32)


class _Encoded:
    """One side. Whole words are looked up in a table; other tokenizers are given the text."""

    def __init__(self, side: Side, tokenizer: WordTokenizer) -> None:
        self.side, self.tokenizer, self.words = side, tokenizer, side.words()
        self._table = None
        if type(tokenizer) is WordTokenizer and not tokenizer.prefix:
            self._table = np.array([tokenizer.ids(self.words, x) for x in (False, True)], np.int32)

    def lengths(self) -> np.ndarray:
        if self.tokenizer.by_line:
            return np.array(
                [len(self.take(x)[0]) for x in np.arange(len(self.side.lengths))[:, None]]
            )
        frame = sum(map(len, self.tokenizer.frame))
        if not isinstance(self.tokenizer, PieceTokenizer):
            return self.side.lengths * self.tokenizer.ids_per_unit + frame
        within = np.array([len(self.tokenizer.word_ids(word)) for word in self.words])
        firsts, (starters,) = within.copy(), self.side.counts(self.side.lengths > 0, True).nonzero()
        firsts[starters] = [len(self.tokenizer.word_ids(self.words[x], True)) for x in starters]
        return self.side.sums(within, firsts) + frame

    def take(self, lines: np.ndarray) -> list[np.ndarray]:
        taken, table = self.side.take(lines), self._table
        if table is not None:
            return [np.concatenate([table[1, x[:1]], table[0, x[1:]]]) for x in taken]
        return [self.tokenizer.array(self.text(numbers)) for numbers in taken]

    def text(self, numbers: np.ndarray) -> str:
        return " ".join(map(self.words.__getitem__, numbers))
