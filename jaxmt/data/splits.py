"""A split of a corpus: its location, its text, and the checksums that identify it."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxmt.system.errors import InputError
from jaxmt.system.notices import Notice
from jaxmt.text.lines import Text, checksum, read_parallel
from jaxmt.text.links import Gold


@dataclasses.dataclass(frozen=True)
class Identity:
    """What a run records about a split, to recognise the same data later."""

    name: str
    synthetic: bool
    lines: int
    sha256: list[str]  # of each text as a clean file: no byte order mark, "\n" after each line
    origins: list[str]

    def describe(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "origins"}


@dataclasses.dataclass(frozen=True)
class Split:
    """One part of a corpus, line for line as given."""

    name: str
    synthetic: bool
    origins: list[str]  # where each text came from, for messages: the source, then the references
    sources: list[str]
    references: list[list[str]]  # the first is the target that is trained on or scored
    gold: Gold | None = None
    of_files: bool = False  # whether the sources are paths
    untouched: "Split | None" = None  # as the user gave it, if it has been tokenised since
    notices: Sequence[Notice] = ()  # from reading it
    how: str = ""  # a table's format and columns
    hashes_tokens: bool = False  # whether its checksums are of the tokenised text all the same

    @property
    def targets(self) -> list[str]:
        """Plain text has no references, and is its own target."""
        return self.references[0] if self.references else self.sources

    def texts(self) -> list[tuple[str, list[str]]]:
        return list(zip(self.origins, [self.sources, *self.references], strict=True))

    def identity(self) -> Identity:
        if self.untouched and not self.hashes_tokens:
            return self.untouched.identity()
        source, *references = self._checksums
        checksums = [checksum(contents(self.sources)) if self.of_files else source, *references]
        return Identity(self.name, self.synthetic, len(self.sources), checksums, self.origins)

    @functools.cached_property
    def _checksums(self) -> list[str]:
        """Every row of a sweep asks for them."""
        return list(map(checksum, [self.sources, *self.references]))


@dataclasses.dataclass(frozen=True)
class Location:
    """A split that has been found but not read."""

    name: str
    synthetic: bool
    texts: list[Text]  # the source, then the references
    links: Text | None = None  # true word alignments
    of_files: bool = False  # whether the sources are paths
    notices: Sequence[Notice] = ()  # from reading it
    how: str = ""  # a table's format and columns
    sizes: Sequence[int] = ()  # if it was selected from corpora, the lines that each gave
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)  # and those left out

    def read(self) -> Split:
        sources, *references = read_parallel(self.texts)
        origins = [text.origin for text in self.texts]
        split = Split(self.name, self.synthetic, origins, sources, references, None, self.of_files)
        for origin, lines in split.texts():
            if not any(line.strip() for line in lines):
                raise InputError(f"{origin} has no text")
        return dataclasses.replace(split, notices=self.notices, how=self.how)


def contents(paths: Iterable[str]) -> list[str]:
    """Each file's hash, which identifies it regardless of its path."""
    return [Text.file(Path(path)).digest() for path in paths]
