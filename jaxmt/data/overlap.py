"""Finding the sentences that two texts share, by their hashes.

Two lines are the same sentence if they differ only in case, punctuation, spacing, Unicode form or
a corpus's tag. A recording or an image is identified by the content of its file.
"""

import dataclasses
import hashlib
from collections.abc import Container, Iterable, Sequence

import numpy as np

from jaxmt.data.cache import cached_folder
from jaxmt.data.splits import Location, Split, file_digests
from jaxmt.runtime.digests import cache_key, digest_bytes
from jaxmt.text import scripts
from jaxmt.text.lines import Text

# Part of a cache entry's name. Runs store these hashes, so changing them needs a migration too.
CACHE_VERSION = "sentence-hashes-1"
BLANK = 0  # the hash of a blank line, which matches nothing

# Targets are labels if each serves this many different sources on average.
SOURCES_PER_LABEL = 10


def comparable_form(line: str) -> str:
    """Return the form in which lines are compared to find duplicates: their letters and digits in
    lower case. A line that has none only loses its white space."""
    return scripts.letters_and_digits(line) or "".join(line.split())


def short_hash(text: str) -> bytes:
    """Return a 12-byte hash of the text, which is the same whether or not its accents are
    composed."""
    return hashlib.blake2b(scripts.compose(text).encode(), digest_size=12).digest()


def hash_lines(lines: Iterable[str], tags: Container[str] = ()) -> np.ndarray:
    """Return a 64-bit hash of each line that ignores case, punctuation and spacing. A blank line
    gives `BLANK`. A first word that is one of the corpus `tags`, such as "<bt>", is ignored."""

    def hashed(line: str) -> int:
        first, _, rest = line.partition(" ")
        sentence = comparable_form(rest if first in tags else line)
        return int.from_bytes(short_hash(sentence)[:8]) if sentence else BLANK

    return np.fromiter(map(hashed, lines), np.uint64)


def _hash_text(text: Text, tags: Sequence[str] = ()) -> np.ndarray:
    """Return a 64-bit hash of each line, for finding duplicates, and keep the result in the cache
    folder. A first word that is one of the corpus `tags` is ignored."""
    key = cache_key(CACHE_VERSION, text.digest(), tuple(tags))
    folder = cached_folder(
        key, lambda folder: np.save(folder / "hashes.npy", hash_lines(text, tags))
    )
    return np.load(folder / "hashes.npy")


def _no_hashes() -> np.ndarray:
    """Return an empty array of hashes."""
    return np.zeros(0, np.uint64)


@dataclasses.dataclass(frozen=True)
class SentenceSet:
    """A set of sentences, as the sorted hashes of sources and of targets. `targets` is empty for a
    task whose targets are not compared."""

    sources: np.ndarray = dataclasses.field(default_factory=_no_hashes)
    targets: np.ndarray = dataclasses.field(default_factory=_no_hashes)
    is_complete: bool = True  # False if it should hold text that can no longer be read

    def __or__(self, other: "SentenceSet") -> "SentenceSet":
        return SentenceSet(
            np.union1d(self.sources, other.sources),
            np.union1d(self.targets, other.targets),
            self.is_complete and other.is_complete,
        )

    def key(self) -> str:
        """Return a hash of the whole set, for use in a cache entry's name."""
        return cache_key(digest_bytes(self.sources.data), digest_bytes(self.targets.data))


@dataclasses.dataclass(frozen=True)
class LineHashes:
    """A hash of each line's source and targets, for finding the sentences that two splits share."""

    sources: np.ndarray  # [line]
    targets: np.ndarray  # [line, reference]

    @classmethod
    def of_corpus(cls, corpus: Location, tags: Sequence[str] = ()) -> "LineHashes":
        """Hash each source and target of a training corpus, caching the hashes of text. A source's
        first word is ignored if it is one of the corpus `tags`."""
        source, *targets = corpus.texts[:2]
        sources = hash_lines(file_digests(source)) if corpus.of_files else _hash_text(source, tags)
        return cls._aligned(sources, list(map(_hash_text, targets)))

    @classmethod
    def of_split(cls, split: Split, tags: Sequence[str] = ()) -> "LineHashes":
        """Hash each source and reference of a dev or test set, as they were before tokenising. A
        source's first word is ignored if it is one of the corpus `tags`."""
        split = split.untouched or split
        sources = hash_lines(file_digests(split.sources) if split.of_files else split.sources, tags)
        return cls._aligned(sources, list(map(hash_lines, split.references)))

    @classmethod
    def _aligned(cls, sources: np.ndarray, targets: list[np.ndarray]) -> "LineHashes":
        """Build an instance from the sources' hashes and one array of hashes for each reference, if
        any. All are cut to the shortest, since a file may end in blank lines that the others
        lack."""
        count = min(map(len, [sources, *targets]))
        columns = np.array([column[:count] for column in targets], np.uint64)
        return cls(sources[:count], columns.reshape(len(targets), count).T)

    def __getitem__(self, lines: np.ndarray) -> "LineHashes":
        """Return the hashes of the lines that this mask or array of indices selects."""
        return LineHashes(self.sources[lines], self.targets[lines])

    def as_set(self, with_targets: bool) -> SentenceSet:
        """Return the distinct hashes, without those of blank lines, as a set to look sentences up
        in. The sources' hashes are always included, and the targets' only if `with_targets` is
        set."""
        sides = self.sources, self.targets if with_targets else _no_hashes()
        sources, targets = (np.unique(side[side != BLANK]) for side in sides)
        return SentenceSet(sources, targets)

    def found_in(self, sentences: SentenceSet) -> np.ndarray:
        """Return a boolean for each line: whether its source is in the set `sentences`.

        If the set has targets, a line also counts if its source or any of its targets matches
        either side of the set. That is because a pair that is trained on in the other direction
        gives its translation away too.
        """
        if not len(sentences.targets):
            return np.isin(self.sources, sentences.sources)
        known = np.concatenate([sentences.sources, sentences.targets])
        return np.isin(self.sources, known) | np.isin(self.targets, known).any(axis=1)

    def targets_are_labels(self) -> bool:
        """Return True if the targets look like class labels: there are at least `SOURCES_PER_LABEL`
        distinct sources for each distinct target. A test set then cannot avoid sharing them."""
        sentences = self.as_set(with_targets=True)
        return len(sentences.sources) >= SOURCES_PER_LABEL * len(sentences.targets)
