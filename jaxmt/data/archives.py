"""Finding each language's file in a zip, such as those of OPUS."""

import re
from collections.abc import Sequence
from pathlib import Path

from jaxmt.runtime.errors import InputError
from jaxmt.text import compression, languages
from jaxmt.text.lines import Text


def members_by_language(path: Path, wanted: Sequence[str]) -> list[str]:
    """Return a member for each language, or none unless the file is a zip with several members.

    All the members must be named alike but for one part, which is the language: `Books.de` and
    `Books.en`, perhaps beside `Books.fr` and `Books.ids`. Otherwise the zip is refused, since it
    may hold several corpora, or several parts of one.
    """
    if len(members := Text.file(path).data_members()) < 2:
        return []
    parts = [re.split("[./]", member) for member in members]
    if len(set(map(len, parts))) == 1:
        differing = [labels for labels in zip(*parts, strict=True) if len(set(labels)) > 1]
        found = [languages.matches(x, differing[0]) for x in wanted] if len(differing) == 1 else []
        chosen = [members[indices[0]] for indices in found if len(indices) == 1]
        if len(set(chosen)) == len(wanted):
            return chosen
    raise InputError(
        f"{path} has several files that could be the data, and they are not one corpus with a "
        f"file in {' and one in '.join(wanted)}: {compression.listed(members)}; check the "
        "languages, or unpack it and name what to read"
    )


def is_member(text: Text) -> bool:
    return isinstance(text.content, Path) and compression.is_zip(text.content)


def short_name(text: Text) -> str:
    """Return a file's name without its folder, and with the member that is read if it is a zip."""
    assert isinstance(text.content, Path)
    name = text.content.name
    return f"{text.inner_name()!r} in {name}" if is_member(text) else name
