"""Parallel or plain text, from a named corpus or the user's files."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

from jaxmt.data import agreement, multi30k, ptb, tfds, toy
from jaxmt.errors import InputError
from jaxmt.text.lines import Text, checksum_line, read_parallel
from jaxmt.text.links import Gold, as_line


@dataclasses.dataclass(frozen=True)
class Identity:
    """What a run records of a split, to know it again."""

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

    @property
    def targets(self) -> list[str]:
        """Plain text has no references, and is its own target."""
        return self.references[0] if self.references else self.sources

    def texts(self) -> list[tuple[str, list[str]]]:
        return list(zip(self.origins, [self.sources, *self.references], strict=True))

    def identity(self) -> Identity:
        clean = (b"".join(map(checksum_line, lines)) for _, lines in self.texts())
        checksums = [hashlib.sha256(content).hexdigest() for content in clean]
        return Identity(self.name, self.synthetic, len(self.sources), checksums, self.origins)


@dataclasses.dataclass(frozen=True)
class Location:
    """A split that has been found but not read."""

    name: str
    synthetic: bool
    texts: list[Text]  # the source, then the references
    links: Text | None = None  # true word alignments

    def read(self) -> Split:
        sources, *references = read_parallel(self.texts)
        origins = [text.origin for text in self.texts]
        split = Split(self.name, self.synthetic, origins, sources, references)
        for origin, lines in split.texts():
            if not any(line.strip() for line in lines):
                raise InputError(f"{origin} has no text")
        return split


def from_files(prefix: str, languages: tuple[str, str]) -> Location:
    """`PREFIX.<lang>`, or WMT's SGML, plain or `.gz`. Further references are `PREFIX.<lang>.2`,
    `.3` and so on, and true word alignments are `PREFIX.links`."""
    paths = []
    for language, roles in zip(languages, [("-src", "-ref"), ("-ref", "-src")], strict=True):
        names = f"{prefix}.{language}", *(f"{prefix}{x}.{language}.sgm" for x in ("", *roles))
        if not (path := next(filter(None, map(_plain_or_gzipped, names)), None)):
            raise InputError(f"no file {names[0]} or {names[0]}.gz, nor {names[2]}")
        paths.append(path)
    while path := _plain_or_gzipped(f"{prefix}.{languages[1]}.{len(paths)}"):
        paths.append(path)
    links = _plain_or_gzipped(f"{prefix}.links")
    texts = list(map(Text.file, paths))
    return Location(Path(prefix).name, False, texts, Text.file(links) if links else None)


def from_name(corpus: str, split: str, languages: tuple[str, str]) -> Location | None:
    """None if the corpus has no such split."""
    if corpus.startswith(tfds.PREFIX):
        name, paths = tfds.split_name(corpus, split), tfds.paths(corpus, split, languages)
        texts = [Text(f"{name} ({path.suffix[1:]})", path) for path in paths]
        return Location(name, False, texts) if texts else None
    if corpus == "none":
        raise InputError("this config has no corpus of its own: set data.train to your files")
    raw = corpus == "multi30k_raw"
    known = ["cs", "fr"] * raw + ["en", "de"]
    if not set(languages) <= set(known):
        raise InputError(
            f"the {corpus} corpus has the languages {', '.join(known[:-1])} and de, not "
            f"{' and '.join(languages)}; set data.train to use files of your own"
        )
    if corpus != "toy":
        texts = [Text.file(multi30k.path(split, language, raw)) for language in languages]
        return Location(f"{corpus} {multi30k.STEMS[split]}", False, texts)
    pairs = toy.generate()[split]
    lines = {"en": [pair.english for pair in pairs], "de": [pair.german for pair in pairs]}
    texts = [Text(f"the toy corpus's {split}.{code}", lines[code]) for code in languages]
    forward = languages[0] == "en"
    links = [as_line((i, j) if forward else (j, i) for i, j in pair.links) for pair in pairs]
    return Location(f"toy {split}", True, texts, Text(f"the toy corpus's {split}.links", links))


def plain_from_file(path: str) -> Location:
    found = _plain_or_gzipped(path) or Path(path)
    return Location(found.name, False, [Text.file(found)])


def plain_from_name(corpus: str, split: str, languages: tuple[str, str]) -> Location | None:
    """Of a parallel corpus, the target's text."""
    if corpus == "ptb":
        return Location(f"ptb {ptb.STEMS[split]}", False, [Text.file(ptb.path(split))])
    if corpus == "agreement":
        text = Text(f"the agreement corpus's {split} set", agreement.corpus()[split])
        return Location(f"agreement {split}", True, [text])
    place = from_name(corpus, split, languages)
    return place and Location(place.name, place.synthetic, place.texts[1:2])


def _plain_or_gzipped(name: str) -> Path | None:
    return next((path for path in (Path(name), Path(f"{name}.gz")) if path.exists()), None)
