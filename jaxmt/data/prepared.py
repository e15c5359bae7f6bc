"""A training corpus as arrays in the cache folder: split into words once, shared by every trial.

An entry numbers every distinct word, so it serves any vocabulary size and length limit. Its name is
a hash of the text, so it can never be out of date.
"""

import array
import collections
import contextlib
import hashlib
import itertools
import logging
import mmap
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxmt.data.cache import locked
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text, checksum_line, pair_up

# Part of an entry's name: change it whenever the same text would give other files.
LAYOUT = "words-2"
SIDES = ("source", "target")
BLOCK = 20_000  # sentences held in memory at once

Splitter = Callable[[str], list[str]]

log = logging.getLogger(__name__)


class Side:
    """One language's sentences, as indices into `words()`. Only their lengths are in memory."""

    def __init__(self, stem: Path) -> None:
        facts = files.read_json(stem.with_suffix(".json"))
        if facts["files"] != _digests(stem):
            raise ValueError(f"{stem} is damaged")
        self.sha256: str = facts["sha256"]
        self.types: int = facts["types"]
        self.lengths = np.fromfile(stem.with_suffix(".lengths"), np.int32)
        self._starts = np.concatenate([[0], np.cumsum(self.lengths, dtype=np.int64)])
        self._ids, self._words = (_map(stem.with_suffix(suffix)) for suffix in (".ids", ".words"))

    def words(self) -> list[str]:
        return self._words[:].decode().split("\n")

    def each_word(self) -> Iterator[str]:
        """The same, one by one. In text without spaces, there are as many as there are lines."""
        start = 0
        while start < len(self._words):
            stop = self._words.find(b"\n", start + 2**20)
            stop = len(self._words) if stop < 0 else stop
            yield from self._words[start:stop].decode().split("\n")
            start = stop + 1

    def take(self, lines: np.ndarray) -> list[np.ndarray]:
        with self._reading() as ids:
            return [ids[self._starts[line] : self._starts[line + 1]].copy() for line in lines]

    def lines(self, lines: np.ndarray) -> list[str]:
        taken, needed = self.take(lines), np.zeros(self.types, bool)
        for numbers in taken:
            needed[numbers] = True
        words = dict(itertools.compress(enumerate(self.each_word()), needed.tolist()))
        return [" ".join(map(words.__getitem__, numbers.tolist())) for numbers in taken]

    def characters(self) -> np.ndarray:
        """Each line's length, with one space between its words."""
        lengths = np.fromiter(map(len, self.each_word()), np.int64)
        return self.sums(lengths + 1, lengths)

    def positions(self, lines: np.ndarray, places: np.ndarray | int) -> np.ndarray:
        """Where in the whole text the words at these places of these lines stand."""
        return self._starts[lines] + places

    def at(self, positions: np.ndarray) -> np.ndarray:
        with self._reading() as ids:
            return ids[positions]

    def counts(self, used: np.ndarray, first: bool = False) -> np.ndarray:
        """How often each word occurs in the lines where `used` is true, or begins one."""
        counts = np.zeros(self.types, np.int64)
        for start in range(0, len(used), BLOCK):
            lines = slice(start, min(start + BLOCK, len(used)))
            with self._reading() as ids:
                if first:
                    kept = ids[self._starts[lines][used[lines]]]
                else:
                    block = ids[self._starts[lines.start] : self._starts[lines.stop]]
                    kept = block[np.repeat(used[lines], self.lengths[lines])]
            counts += np.bincount(kept, minlength=self.types)
        return counts

    def sums(self, values: np.ndarray, first_values: np.ndarray) -> np.ndarray:
        """Sum `values` over each line's words, using `first_values` for the first word."""
        sums = np.zeros(len(self.lengths), np.int64)
        for start in range(0, len(sums), BLOCK):
            bounds = self._starts[start : start + BLOCK + 1]
            with self._reading() as ids:
                block, bounds = ids[bounds[0] : bounds[-1]], bounds - bounds[0]
                each, firsts = values[block], bounds[:-1][np.diff(bounds) > 0]
                each[firsts] = first_values[block[firsts]]
            sums[start : start + BLOCK] = np.diff(np.append(0, np.cumsum(each))[bounds])
        return sums

    @contextlib.contextmanager
    def _reading(self) -> Iterator[np.ndarray]:
        yield np.frombuffer(self._ids, np.int32)
        # The pages stay in the system's cache, but an epoch does not pile them up in this process.
        if hasattr(mmap, "MADV_DONTNEED"):
            self._ids.madvise(mmap.MADV_DONTNEED)


def prepare(texts: Sequence[Text], words_of: Splitter = str.split) -> tuple[Side, Side]:
    """The source and the target, or one text as both. A missing or damaged entry is made anew."""
    name = _name(texts, words_of)
    entry = files.cache_folder() / "corpora" / name
    with locked(entry):
        with contextlib.suppress(OSError, ValueError, KeyError):
            return _open(entry, len(texts))
        _build(texts, entry, words_of)
        return _open(entry, len(texts))


def _name(texts: Sequence[Text], words_of: Splitter) -> str:
    own = [] if words_of is str.split else [words_of.__name__]
    key = " ".join([LAYOUT, *own, *(text.digest() for text in texts)])
    return hashlib.sha256(key.encode()).hexdigest()


def _open(entry: Path, count: int) -> tuple[Side, Side]:
    sides = [Side(entry / side) for side in SIDES[:count]]
    return sides[0], sides[-1]


def _digests(stem: Path) -> list[str]:
    return [Text.file(stem.with_suffix(x)).digest() for x in (".ids", ".lengths", ".words")]


def _map(path: Path) -> mmap.mmap:
    with path.open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def _build(texts: Sequence[Text], entry: Path, words_of: Splitter) -> None:
    partial = entry.with_suffix(".partial")
    for stale in entry, partial:
        shutil.rmtree(stale, ignore_errors=True)
    partial.mkdir()
    try:
        writers = [_Writer(partial / side, words_of) for side in SIDES[: len(texts)]]
        pairs = pair_up(texts)
        while block := list(itertools.islice(pairs, BLOCK)):
            for writer, lines in zip(writers, zip(*block, strict=True), strict=True):
                writer.add(lines)
            if writers[0].lines % (50 * BLOCK) == 0:
                log.info("Prepared %s training lines", f"{writers[0].lines:,}")
        for writer, text in zip(writers, texts, strict=True):
            writer.finish(text.origin)
        if _name(texts, words_of) != entry.name:
            raise InputError(f"{' or '.join(x.origin for x in texts)} changed while being read")
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


class _Writer:
    def __init__(self, stem: Path, words_of: Splitter) -> None:
        self._stem, self._words_of = stem, words_of
        self._numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        self._checksum = hashlib.sha256()
        self.lines = 0

    def add(self, lines: Sequence[str]) -> None:
        ids, lengths = array.array("i"), array.array("i")
        for line in lines:
            words = self._words_of(line)
            ids.extend(map(self._numbers.__getitem__, words))
            lengths.append(len(words))
            self._checksum.update(checksum_line(line))
        self.lines += len(lines)
        for suffix, numbers in (".ids", ids), (".lengths", lengths):
            with self._stem.with_suffix(suffix).open("ab") as stream:
                numbers.tofile(stream)

    def finish(self, origin: str) -> None:
        if not self._numbers:
            raise InputError(f"{origin} has no text")
        for suffix in ".ids", ".lengths":
            with self._stem.with_suffix(suffix).open("ab") as stream:
                os.fsync(stream.fileno())
        words = iter(self._numbers)
        with files.replacing(self._stem.with_suffix(".words")) as out:
            out.write(next(words).encode())
            out.writelines(f"\n{word}".encode() for word in words)
        facts = {"types": len(self._numbers), "files": _digests(self._stem)}
        files.write_json(
            self._stem.with_suffix(".json"), {**facts, "sha256": self._checksum.hexdigest()}
        )
