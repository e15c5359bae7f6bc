"""Parallel text, from a named corpus or the user's files."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

from jaxmt.data import multi30k, toy
from jaxmt.errors import InputError
from jaxmt.text.lines import read_parallel


@dataclasses.dataclass(frozen=True)
class Split:
    """One part of a corpus, line for line as given."""

    name: str
    synthetic: bool
    origins: list[str]  # where each text came from, for messages: the source, then the references
    sources: list[str]
    references: list[list[str]]  # the first is the target that is trained on or scored

    @property
    def targets(self) -> list[str]:
        return self.references[0]

    def texts(self) -> list[tuple[str, list[str]]]:
        return list(zip(self.origins, [self.sources, *self.references], strict=True))

    def checksums(self) -> list[str]:
        """The SHA-256 of each text as a clean file: no byte order mark, "\\n" after each line."""
        digests = []
        for _, lines in self.texts():
            digest = hashlib.sha256()
            for line in lines:
                digest.update(f"{line}\n".encode())
            digests.append(digest.hexdigest())
        return digests


def from_files(prefix: str, languages: tuple[str, str]) -> Split:
    """`PREFIX.<lang>`, plain or `.gz`. Further references are `PREFIX.<lang>.2`, `.3` and so on."""
    paths = []
    for language in languages:
        if not (path := _plain_or_gzipped(f"{prefix}.{language}")):
            raise InputError(f"no file {prefix}.{language} or {prefix}.{language}.gz")
        paths.append(path)
    while path := _plain_or_gzipped(f"{prefix}.{languages[1]}.{len(paths)}"):
        paths.append(path)
    return _read(Path(prefix).name, paths)


def from_name(corpus: str, split: str, languages: tuple[str, str]) -> Split:
    if set(languages) != {"en", "de"}:
        raise InputError(
            f"the {corpus} corpus has the languages en and de, not {' and '.join(languages)}; "
            "set data.train to use files of your own"
        )
    if corpus == "multi30k":
        paths = [multi30k.path(split, language) for language in languages]
        return _read(f"multi30k {multi30k.STEMS[split]}", paths)
    pairs = toy.generate()[split]
    texts = {"en": [pair.english for pair in pairs], "de": [pair.german for pair in pairs]}
    origins = [f"the toy corpus's {split}.{language}" for language in languages]
    return Split(f"toy {split}", True, origins, texts[languages[0]], [texts[languages[1]]])


def _plain_or_gzipped(name: str) -> Path | None:
    return next((path for path in (Path(name), Path(f"{name}.gz")) if path.exists()), None)


def _read(name: str, paths: Sequence[Path]) -> Split:
    sources, *references = read_parallel(paths)
    split = Split(name, False, [str(path) for path in paths], sources, references)
    for origin, lines in split.texts():
        if not any(line.strip() for line in lines):
            raise InputError(f"{origin} has no text")
    return split
