"""A split of a corpus: its location, its text, and the checksums that identify it."""

import dataclasses
import enum
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice
from jaxmt.text.lines import Text, checksum, read_parallel
from jaxmt.text.links import Gold

Item = TypeVar("Item")


class DropReason(enum.StrEnum):
    """Why a pair of the corpus is not trained on. Manifests count the pairs under these values."""

    EMPTY = "empty"  # a side is blank
    TOO_LONG = "too_long"  # a side is longer than data.max_length
    HELD_OUT = "held_out"  # its source went to the dev or the test set
    COPIES = "copies"  # its target repeats its source
    RATIO = "ratio"  # its sides differ too much in length
    REPEATS = "repeats"  # the same pair came earlier
    OVERLAP = "overlap"  # it matches a dev or test pair
    LIMIT = "limit"  # it is not in the subset that data.limit selects


class SplitRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """A split as manifests and results describe it. Fields at their defaults are not stored."""

    name: str
    synthetic: bool
    lines: int
    sha256: list[str]  # of the sources and then of each reference, as the user gave them
    dropped: dict[str, int] | None = None  # for the training split: its pairs by `DropReason`
    left_out: list[int] = []  # for a dev or test split: the lines not scored, counted from 1


@dataclasses.dataclass(frozen=True)
class Identity:
    """The checksums by which a run recognises a split later, and the split's name and size."""

    name: str
    synthetic: bool
    lines: int
    sha256: list[str]  # of each text as a clean file: no byte order mark, "\n" after each line
    origins: list[str]  # where each text came from, for messages
    tokenized_sha256: list[str]  # of the same texts as the model reads them

    def record(
        self, dropped: Mapping[str, int] | None = None, left_out: Iterable[int] = ()
    ) -> SplitRecord:
        """Return the entry that describes this split in a run's manifest or result: its name, size
        and checksums.

        `dropped` counts the training pairs that were removed, by `DropReason`. `left_out` has the
        indices, from 0, of the dev or test lines that are not scored. The entry numbers them from
        1.
        """
        counts = None if dropped is None else {str(why): count for why, count in dropped.items()}
        line_numbers = [line + 1 for line in left_out]
        return SplitRecord(self.name, self.synthetic, self.lines, self.sha256, counts, line_numbers)

    def has_checksums(self, recorded: Sequence[str]) -> bool:
        """Return True if the checksums that a run `recorded` are those of this split, either as the
        user gave it or after tokenising."""
        return recorded in (self.sha256, self.tokenized_sha256)


@dataclasses.dataclass(frozen=True)
class Split:
    """A split that has been read into memory, such as a dev or a test set, line for line as
    given."""

    name: str
    synthetic: bool
    origins: list[str]  # where each text came from, for messages: the source, then the references
    sources: list[str]
    references: list[list[str]]  # the first is the target that is trained on or scored
    gold: Gold | None = None  # its true word alignments
    of_files: bool = False  # whether the sources are paths
    untouched: "Split | None" = None  # as the user gave it, if it has been tokenised since
    notices: Sequence[Notice] = ()  # the warnings that reading it gave
    how: str = ""  # how its file was read, such as a table's format and columns
    left_out: Sequence[int] = ()  # the lines of its files that it lacks, counted from 0
    # A multilingual split is made of these, one after another, by the language pair's name.
    by_pair: Mapping[str, "Split"] = dataclasses.field(default_factory=dict)

    @property
    def targets(self) -> list[str]:
        """The first reference. Plain text has no references, and is its own target."""
        return self.references[0] if self.references else self.sources

    def texts(self) -> list[tuple[str, list[str]]]:
        """Return (origin, lines) for the sources, and then for each reference. The origin names the
        file in messages."""
        return list(zip(self.origins, [self.sources, *self.references], strict=True))

    def without(self, left_out: Sequence[int]) -> "Split":
        """Return a copy without the lines at these indices, which it remembers as `left_out`. Gold
        alignments and the untokenised text lose the same lines."""
        is_kept = np.isin(np.arange(len(self.sources)), left_out, invert=True)

        def kept(column: Iterable[Item]) -> list[Item]:
            return list(itertools.compress(column, is_kept))

        gold, by_pair, start = self.gold, {}, 0
        for name, part in self.by_pair.items():
            stop = start + len(part.sources)
            by_pair[name] = part.without([x - start for x in left_out if start <= x < stop])
            start = stop
        return dataclasses.replace(
            self,
            sources=kept(self.sources),
            references=list(map(kept, self.references)),
            gold=gold and Gold(kept(gold.links), kept(gold.sources), kept(gold.targets)),
            untouched=self.untouched and self.untouched.without(left_out),
            left_out=left_out,
            by_pair=by_pair,
        )

    def identity(self) -> Identity:
        """Return the split's name, size and checksums."""
        given, count = self.untouched or self, len(self.sources)
        checksums = given._checksums
        return Identity(self.name, self.synthetic, count, checksums, self.origins, self._checksums)

    @functools.cached_property
    def _checksums(self) -> list[str]:
        """The checksum of each text. They are cached, since every row of a sweep asks for them."""
        if self.by_pair:
            return [digest for part in self.by_pair.values() for digest in part._checksums]
        sources = file_digests(self.sources) if self.of_files else self.sources
        return list(map(checksum, [sources, *self.references]))


@dataclasses.dataclass(frozen=True)
class Location:
    """A split of a corpus, such as its dev set, whose texts have been found but not yet read."""

    name: str
    synthetic: bool
    texts: list[Text]  # the source, then the references
    links: Text | None = None  # true word alignments
    of_files: bool = False  # whether the sources are paths
    notices: Sequence[Notice] = ()  # the warnings that reading it gave
    how: str = ""  # how its file was read, such as a table's format and columns
    parts: Sequence["Part"] = ()  # if it was selected from corpora, the share of each
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)  # pairs by `DropReason`
    # A multilingual corpus is made of these, one after another, by the language pair's name.
    by_pair: Mapping[str, "Location"] = dataclasses.field(default_factory=dict)

    @property
    def sizes(self) -> list[int]:
        """The number of training pairs that came from each corpus, after holding out and
        filtering."""
        return [int(part.kept.sum()) for part in self.parts]

    def given_lines(self) -> np.ndarray | None:
        """Return each line's number before holding out and filtering, or None if no corpus was
        selected from. The lines of several corpora are numbered through, in order."""
        return np.flatnonzero(np.concatenate([x.kept for x in self.parts])) if self.parts else None

    def read(self) -> Split:
        """Read all the lines, refusing texts that are blank or differ in their number of lines."""
        sources, *references = read_parallel(self.texts)
        origins = [text.origin for text in self.texts]
        split = Split(self.name, self.synthetic, origins, sources, references, None, self.of_files)
        for origin, lines in split.texts():
            if not any(line.strip() for line in lines):
                raise InputError(f"{origin} has no text")
        return dataclasses.replace(split, notices=self.notices, how=self.how)


class Part(NamedTuple):
    """The lines that one corpus contributes to the training split, after holding out and
    filtering."""

    corpus: Location
    kept: np.ndarray  # for each of its lines, whether it was selected
    tag: str  # the word that was put before its sources, or ""


def file_digests(paths: Iterable[str]) -> list[str]:
    """Return the digest of each file's content, which identifies the file regardless of its
    path."""
    return [Text.file(Path(path)).digest() for path in paths]
