"""Preparing a training corpus once for all trials: tokenising it with Moses, and numbering its
words.

Both results are kept in the cache folder under a hash of the text, so they can never be out of
date. Every distinct word is numbered, so one entry serves any vocabulary size and length limit.
"""

import array
import collections
import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import itertools
import logging
import mmap
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxmt.data.cache import building, claim_entry, is_intact, locked, seal
from jaxmt.runtime import files
from jaxmt.runtime.digests import digest_text
from jaxmt.runtime.errors import InputError
from jaxmt.text import pretokenize
from jaxmt.text.lines import Text, checksum_line, in_blocks, pair_up

# Part of an entry's name: change it whenever the same text would give other files.
CACHE_VERSION = "words-2"
SIDES = ("source", "target")
BLOCK = 20_000  # sentences held in memory at once

Splitter = Callable[[str], list[str]]

log = logging.getLogger(__name__)

MOSES_BLOCK = 10_000  # lines that a worker tokenises at a time
MOSES_PARALLEL_FROM = 5 * MOSES_BLOCK  # lines from which all cores are used


@dataclasses.dataclass(frozen=True)
class _SideSummary:
    """The JSON file that is stored with the prepared sources or targets of a corpus."""

    types: int  # the number of distinct words
    files: list[str]  # the digests of the side's other files, to detect damage
    sha256: str  # the checksum of the text


class Side:
    """The sources or the targets of a prepared corpus, with each word as its index into `words()`.

    The text is memory-mapped from the cache folder, and only the lines' lengths are held in memory.
    """

    def __init__(self, stem: Path) -> None:
        """Open the cached files whose paths are `stem` plus a suffix. Raise `ValueError` if they
        are damaged."""
        summary = files.read_record(stem.with_suffix(".json"), _SideSummary)
        if summary.files != _file_digests(stem):
            raise ValueError(f"{stem} is damaged")
        self.sha256, self.types = summary.sha256, summary.types
        self.lengths = np.fromfile(stem.with_suffix(".lengths"), np.int32)
        self._starts = np.concatenate([[0], np.cumsum(self.lengths, dtype=np.int64)])
        self._ids, self._words = (
            _memory_map(stem.with_suffix(suffix)) for suffix in (".ids", ".words")
        )

    def words(self) -> list[str]:
        """Return the distinct words, in order of first occurrence."""
        return list(self.each_word())

    def each_word(self) -> Iterator[str]:
        """Yield the distinct words without holding them all in memory. That matters for text
        without spaces, which has as many of them as it has lines."""
        start = 0
        while start < len(self._words):
            stop = self._words.find(b"\n", start + 2**20)
            stop = len(self._words) if stop < 0 else stop
            yield from self._words[start:stop].decode().split("\n")
            start = stop + 1

    def take(self, lines: np.ndarray) -> list[np.ndarray]:
        """Return, for each of these line numbers, an array of its words as indices into
        `words()`."""
        with self._reading() as ids:
            return [ids[self._starts[line] : self._starts[line + 1]].copy() for line in lines]

    def lines(self, lines: np.ndarray) -> list[str]:
        """Return the text of the lines with these indices, with single spaces between the words."""
        taken, needed = self.take(lines), np.zeros(self.types, bool)
        for numbers in taken:
            needed[numbers] = True
        words = dict(itertools.compress(enumerate(self.each_word()), needed.tolist()))
        return [" ".join(map(words.__getitem__, numbers.tolist())) for numbers in taken]

    def characters(self) -> np.ndarray:
        """Return each line's length in characters, with one space between its words."""
        return self._characters

    @functools.cached_property
    def _characters(self) -> np.ndarray:
        """Each line's length in characters, computed once."""
        lengths = np.fromiter(map(len, self.each_word()), np.int64)
        return self.sums(lengths + 1, lengths).astype(np.int32)

    def positions(self, lines: np.ndarray, places: np.ndarray | int) -> np.ndarray:
        """Convert word positions within lines to positions in the whole corpus. Item n is the
        offset of word `places[n]` of line `lines[n]`."""
        return self._starts[lines] + places

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Return the words at these offsets in the whole corpus, as indices into `words()`."""
        with self._reading() as ids:
            return ids[positions]

    def counts(self, used: np.ndarray, first: bool = False) -> np.ndarray:
        """Return the frequency of each of `words()` in the lines where the mask `used` is true.
        With `first`, only the first word of each line counts."""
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
        """Add up a number for each word of each line, such as its count of subwords, and return the
        lines' totals.

        `values` has that number for each of `words()`. `first_values` replaces it for a word that
        begins a line.
        """
        sums = np.zeros(len(self.lengths), np.int64)
        for start in range(0, len(sums), BLOCK):
            bounds = self._starts[start : start + BLOCK + 1]
            with self._reading() as ids:
                block, bounds = ids[bounds[0] : bounds[-1]], bounds - bounds[0]
                word_values, firsts = values[block], bounds[:-1][np.diff(bounds) > 0]
                word_values[firsts] = first_values[block[firsts]]
            sums[start : start + BLOCK] = np.diff(np.append(0, np.cumsum(word_values))[bounds])
        return sums

    @contextlib.contextmanager
    def _reading(self) -> Iterator[np.ndarray]:
        """Give the whole corpus as a memory-mapped array of word indices during the block.
        Afterwards, release the memory pages that were read."""
        yield np.frombuffer(self._ids, np.int32)
        # The pages stay in the system's cache, but an epoch does not pile them up in this process.
        if hasattr(mmap, "MADV_DONTNEED"):
            self._ids.madvise(mmap.MADV_DONTNEED)


def prepare(texts: Sequence[Text], words_of: Splitter = str.split) -> tuple[Side, Side]:
    """Number the words of a training corpus, and return its sources and its targets in that form.

    `words_of` splits a line into words. A single text serves as both sources and targets. The
    result is read from the cache folder, and is first built if it is missing or damaged.
    """
    name = _entry_name(texts, words_of)
    entry = files.cache_folder() / "corpora" / name
    with locked(entry):
        with contextlib.suppress(OSError, ValueError, KeyError):
            return _open_sides(entry, len(texts))
        _build(texts, entry, words_of)
        return _open_sides(entry, len(texts))


def _entry_name(texts: Sequence[Text], words_of: Splitter) -> str:
    """Return the name of the cache entry for these texts when they are split in this way."""
    splitter = [] if words_of is str.split else [words_of.__name__]
    return digest_text(" ".join([CACHE_VERSION, *splitter, *(text.digest() for text in texts)]))


def _open_sides(entry: Path, count: int) -> tuple[Side, Side]:
    """Open the prepared sources and targets in the cache folder `entry`. If it was made from only
    one text (`count` is 1), that serves as both."""
    sides = [Side(entry / side) for side in SIDES[:count]]
    return sides[0], sides[-1]


def _file_digests(stem: Path) -> list[str]:
    """Return the digests of the three files of a prepared text: `stem` plus .ids, .lengths and
    .words."""
    return [
        Text.file(stem.with_suffix(suffix)).digest() for suffix in (".ids", ".lengths", ".words")
    ]


def _memory_map(path: Path) -> mmap.mmap:
    with path.open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def _build(texts: Sequence[Text], entry: Path, words_of: Splitter) -> None:
    """Number the words of the texts, and write them as the cache entry `entry`."""
    shutil.rmtree(entry, ignore_errors=True)
    with building(entry) as partial:
        writers = [_SideWriter(partial / side, words_of) for side in SIDES[: len(texts)]]
        for block in in_blocks(pair_up(texts), BLOCK):
            for writer, lines in zip(writers, zip(*block, strict=True), strict=True):
                writer.add(lines)
            if writers[0].lines % (50 * BLOCK) == 0:
                log.info("Prepared %s training lines", f"{writers[0].lines:,}")
        for writer, text in zip(writers, texts, strict=True):
            writer.finish(text.origin)
        if _entry_name(texts, words_of) != entry.name:
            raise _changed_meanwhile(" or ".join(text.origin for text in texts))


def _changed_meanwhile(origin: str) -> InputError:
    """Return the error for a file that was modified while it was being prepared."""
    return InputError(
        f"{origin} changed while being read; repeat the command once nothing is writing to it"
    )


class _SideWriter:
    """Writes the files that `Side` reads, numbering each word when it first occurs."""

    def __init__(self, stem: Path, words_of: Splitter) -> None:
        self._stem, self._words_of = stem, words_of
        self._numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        self._checksum = hashlib.sha256()
        self.lines = 0

    def add(self, lines: Sequence[str]) -> None:
        """Append these lines to the .ids and .lengths files, giving each new word the next
        index."""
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
        """Complete the prepared text by writing its list of distinct words and its JSON summary. A
        text with no word is refused, naming `origin`."""
        if not self._numbers:
            raise InputError(f"{origin} has no text")
        for suffix in ".ids", ".lengths":
            with self._stem.with_suffix(suffix).open("ab") as stream:
                os.fsync(stream.fileno())
        words = iter(self._numbers)
        with files.replacing(self._stem.with_suffix(".words")) as out:
            out.write(next(words).encode())
            out.writelines(f"\n{word}".encode() for word in words)
        digests = _file_digests(self._stem)
        summary = _SideSummary(len(self._numbers), digests, self._checksum.hexdigest())
        files.write_json(self._stem.with_suffix(".json"), summary)


def moses_tokenized(
    texts: Sequence[Text], languages: Sequence[str], split_hyphens: bool = False
) -> list[Text]:
    """Return the parallel texts with their accents composed and tokenised by Moses, line for line.
    The results are files in the cache folder, but messages about them still name the user's
    files."""
    paths = [_moses_entry(*each, split_hyphens) for each in zip(texts, languages, strict=True)]
    for path in paths:
        claim_entry(path)
    if not all(map(is_intact, paths)):
        lines = sum(1 for _ in pair_up(texts))  # bad input is refused before the slow part
        for text, language, path in zip(texts, languages, paths, strict=True):
            with locked(path):
                if not is_intact(path):
                    _write_tokenized(text, language, split_hyphens, path, lines)
                    seal(path)
    return [Text(text.origin, path) for text, path in zip(texts, paths, strict=True)]


def _moses_entry(text: Text, language: str, split_hyphens: bool) -> Path:
    """Return the path in the cache of this text's tokenised form."""
    key = " ".join([importlib.metadata.version("sacremoses"), language, text.digest()])
    key += " split hyphens" * split_hyphens + " composed"
    return files.cache_folder() / "tokenized" / f"{digest_text(key)}.txt"


def _write_tokenized(
    text: Text, language: str, split_hyphens: bool, path: Path, line_count: int
) -> None:
    """Tokenise the text with Moses into the file `path`, on all cores if its `line_count` is
    large."""
    import joblib
    from joblib.externals.loky import get_reusable_executor

    if is_large := line_count >= MOSES_PARALLEL_FROM:
        log.info("Tokenising %s lines of %s", f"{line_count:,}", text.origin)
    parallel = joblib.Parallel(-1 if is_large else 1, return_as="generator")
    tokenize = joblib.delayed(pretokenize.moses_tokenize)
    jobs = (
        tokenize(block, language, split_hyphens, True) for block in in_blocks(text, MOSES_BLOCK)
    )
    try:
        with files.replacing(path) as stream:
            for block in parallel(jobs):
                stream.write("".join(f"{line}\n" for line in block).encode())
            if _moses_entry(text, language, split_hyphens) != path:
                raise _changed_meanwhile(text.origin)
    finally:
        if is_large:  # joblib would keep its idle workers for minutes
            get_reusable_executor(reuse=True).shutdown(kill_workers=True)
