"""The training pairs as the ids that a model reads, made on demand from a prepared corpus."""

import random
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from jaxmt.data.prepared import Side
from jaxmt.text.tokenizers.copying import MarkingTokenizer
from jaxmt.text.tokenizers.subwords import PieceTokenizer
from jaxmt.text.tokenizers.words import BOS, EOS, WordTokenizer

# Word frequencies and neighbours are taken from at most this many sentences, evenly spaced.
SAMPLE = 200_000


class EncodedSources(Protocol):
    """Sources that are more than a side's text, such as recordings, as arrays for a model."""

    def lengths(self) -> np.ndarray:
        """Return each line's number of positions."""

    def take(self, lines: np.ndarray) -> list[np.ndarray]:
        """Return the arrays of the lines with these numbers."""


class EncodedPairs:
    """The pairs of a prepared corpus that are trained on, indexed from 0 within an epoch.

    `used` says for each line of `sides` whether it is trained on. `places` has each target word's
    aligned source position, which a tokenizer needs for symbols such as <unk+1>. `source` replaces
    the first side if the sources are more than its text. `lines` are an epoch's line numbers, for
    when some lines occur more than once. `given_lines` has each line's number before any filtering.
    """

    def __init__(
        self,
        sides: Sequence[Side],
        used: np.ndarray,
        tokenizers: Sequence[WordTokenizer],
        places: np.ndarray | None = None,
        source: EncodedSources | None = None,
        lines: np.ndarray | None = None,
        given_lines: np.ndarray | None = None,
    ) -> None:
        self._lines = np.flatnonzero(used) if lines is None else lines
        self._used, self._places, self._given_lines = used, places, given_lines
        self._source = source or _EncodedSide(sides[0], tokenizers[0])
        self._target = _EncodedSide(sides[1], tokenizers[1])
        self.depths = tokenizers[0].depth, tokenizers[1].depth

    def lengths(self) -> list[np.ndarray]:
        """Return the lengths of the sources and of the targets, in ids."""
        return [self._source.lengths()[self._lines], self._target.lengths()[self._lines]]

    def given_lines(self, indices: np.ndarray) -> np.ndarray:
        """Return these pairs' line numbers, from 0, in the training data as the user gave it."""
        lines = self._lines[indices]
        return lines if self._given_lines is None else self._given_lines[lines]

    def sources(self, indices: np.ndarray) -> list[np.ndarray]:
        """Return the ids of these pairs' sources."""
        return self._source.take(self._lines[indices])

    def take(self, indices: np.ndarray) -> tuple[Sequence[Any], Sequence[Any]]:
        """Return the source ids and the target ids of these pairs. If the target tokenizer has
        symbols that point to source words, such as <unk+1>, they are put in from the word
        alignments."""
        lines = self._lines[indices]
        sources, targets = self.sources(indices), self._target.take(lines)
        tokenizer, side = self._target.tokenizer, self._target.side
        if not isinstance(tokenizer, MarkingTokenizer):
            return sources, targets
        assert self._places is not None
        spans = zip(side.positions(lines, 0), side.lengths[lines], strict=True)
        links = (self._places[start : start + length].tolist() for start, length in spans)
        marked = [
            tokenizer.marked(target.tolist(), linked, source.tolist())
            for target, linked, source in zip(targets, links, sources, strict=True)
        ]
        return sources, marked

    def resegmented(self, index: int, rng: random.Random, rate: float) -> list[list[int]]:
        """Return the source ids and the target ids of one pair, with each word split into subwords
        at random. `rate` is BPE-dropout's probability, or the exponent of unigram sampling."""
        assert isinstance(self._source, _EncodedSide | TaggedSources)
        line = self._lines[index : index + 1]
        return [side.resegmented(line, rng, rate) for side in (self._source, self._target)]

    def sample(self, limit: int = SAMPLE) -> np.ndarray:
        """Return the indices of at most `limit` evenly spaced pairs."""
        return np.arange(0, len(self._lines), -(-len(self._lines) // limit))

    def target_stream(self) -> np.ndarray:
        """Return the ids of a sample of the targets in one array, each between BOS and EOS."""
        sample, parts = self.sample(), []
        for indices in np.array_split(sample, -(-len(sample) // 1000)):
            targets = (ids[:, 0] if self.depths[1] else ids for ids in self.take(indices)[1])
            parts.append(np.concatenate([np.concatenate([[BOS], ids, [EOS]]) for ids in targets]))
        return np.concatenate(parts).astype(np.int32)

    def target_counts(self) -> np.ndarray:
        """Return how often each target id occurs in the training pairs, including EOS. The counts
        of symbols that depend on word alignments, such as <unk+1>, are estimated from a sample."""
        tokenizer, side = self._target.tokenizer, self._target.side
        if tokenizer.by_line:
            every = np.concatenate([*self._target.take(self._lines), [EOS] * len(self._lines)])
            return np.bincount(every, minlength=len(tokenizer)).astype(np.float32)
        counts, firsts = np.zeros(len(tokenizer)), side.counts(self._used, first=True)
        # A word may be encoded differently at the start of a line.
        for first, times in (False, side.counts(self._used) - firsts), (True, firsts):
            (numbers,) = times.nonzero()
            ids = [tokenizer.word_ids(self._target.words[number], first) for number in numbers]
            weights = np.repeat(times[numbers], list(map(len, ids)))
            counts += np.bincount([index for word in ids for index in word], weights, len(counts))
        if isinstance(tokenizer, MarkingTokenizer):
            plain = tokenizer.unmarked_table()
            sampled = np.bincount(self.target_stream(), minlength=len(counts)) + 1e-9
            counts = counts[plain] * sampled / np.bincount(plain, sampled)[plain]
        counts[EOS] = self._used.sum()
        return counts.astype(np.float32)


class TaggedSources:
    """The sources of a multilingual corpus, each after the tag of its target language.

    `tags` has each language pair's tag, and `sizes` its number of lines.
    """

    def __init__(
        self, side: Side, tokenizer: WordTokenizer, tags: Sequence[str], sizes: Sequence[int]
    ) -> None:
        self._untagged = _EncodedSide(side, tokenizer)
        self._tags = [np.array(tokenizer.framed(tag).frame[0], np.int32) for tag in tags]
        self._pair_of_line = np.repeat(np.arange(len(sizes), dtype=np.int16), sizes)

    def lengths(self) -> np.ndarray:
        """Return each line's length in ids, with its tag."""
        return self._untagged.lengths() + np.array(list(map(len, self._tags)))[self._pair_of_line]

    def take(self, lines: np.ndarray) -> list[np.ndarray]:
        """Return the ids of the lines with these numbers, with their tags."""
        untagged = zip(self._pair_of_line[lines], self._untagged.take(lines), strict=True)
        return [np.concatenate([self._tags[pair], ids]) for pair, ids in untagged]

    def resegmented(self, line: np.ndarray, rng: random.Random, rate: float) -> list[int]:
        """Return one line's tag, and its words split into subwords at random."""
        tag = self._tags[self._pair_of_line[line[0]]]
        return [*tag.tolist(), *self._untagged.resegmented(line, rng, rate)]


class _EncodedSide:
    """One side of a prepared corpus with its tokenizer. For speed, a plain word tokenizer is
    replaced by a table from word numbers to ids. Any other tokenizer is given the text."""

    def __init__(self, side: Side, tokenizer: WordTokenizer) -> None:
        self.side, self.tokenizer, self.words = side, tokenizer, side.words()
        self._table = None  # [whether the word begins a line, word number]
        if type(tokenizer) is WordTokenizer and not tokenizer.prefix:
            rows = [tokenizer.ids(self.words, first) for first in (False, True)]
            self._table = np.array(rows, np.int32)

    def lengths(self) -> np.ndarray:
        """Return each line's length in ids, if possible without encoding the lines."""
        side, tokenizer = self.side, self.tokenizer
        if tokenizer.by_line:
            single_lines = np.arange(len(side.lengths))[:, None]
            return np.array([len(self.take(line)[0]) for line in single_lines])
        frame = sum(map(len, tokenizer.frame))
        if not isinstance(tokenizer, PieceTokenizer):
            return side.lengths * tokenizer.ids_per_unit + frame
        within_line = np.array([len(tokenizer.word_ids(word)) for word in self.words])
        at_start = within_line.copy()
        (starters,) = side.counts(side.lengths > 0, first=True).nonzero()
        at_start[starters] = [len(tokenizer.word_ids(self.words[n], True)) for n in starters]
        return side.sums(within_line, at_start) + frame

    def take(self, lines: np.ndarray) -> list[np.ndarray]:
        """Return the ids of the lines with these numbers."""
        taken, table = self.side.take(lines), self._table
        if table is not None:
            return [np.concatenate([table[1, line[:1]], table[0, line[1:]]]) for line in taken]
        return [self.tokenizer.array(self._text(line)) for line in taken]

    def resegmented(self, line: np.ndarray, rng: random.Random, rate: float) -> list[int]:
        """Return one line's ids, with each word split into subwords at random. `line` is an array
        with just that line's number. `rate` is BPE-dropout's probability, or the exponent of
        unigram sampling."""
        assert isinstance(self.tokenizer, PieceTokenizer)
        text = self._text(self.side.take(line)[0])
        return self.tokenizer.in_frame(self.tokenizer.sampled(text, rng, rate))

    def _text(self, word_numbers: np.ndarray) -> str:
        """Return the line that these indices into the corpus's list of distinct words spell."""
        return " ".join(map(self.words.__getitem__, word_numbers))
