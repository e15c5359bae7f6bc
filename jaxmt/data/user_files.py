"""Finding the texts that a user's path names: plain files, the members of a zip, or WMT's XML.

Tables of pairs are read by `jaxmt.data.tables`.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from jaxmt.data.splits import Location
from jaxmt.data.tables.locate import matching_files
from jaxmt.runtime.errors import InputError
from jaxmt.text import compression, file_formats, inputs
from jaxmt.text.file_formats import Markup
from jaxmt.text.languages import matches
from jaxmt.text.lines import Text

LANGUAGE = "{lang}"  # in a path, stands for each language's code


def _members_by_language(path: Path, wanted: Sequence[str]) -> list[str]:
    """Return the name of the file for each `wanted` language within a zip, such as one from OPUS.
    Return [] unless the path is a zip with several data files.

    Their names must differ only in the language: `Books.de` and `Books.en`, perhaps beside
    `Books.fr` and `Books.ids`. Otherwise the zip is refused, since it may hold several corpora, or
    several parts of one.
    """
    if len(members := Text.file(path).data_members()) < 2:
        return []
    parts = [re.split("[./]", member) for member in members]
    if len(set(map(len, parts))) == 1:
        differing = [labels for labels in zip(*parts, strict=True) if len(set(labels)) > 1]
        if len(differing) == 1:
            found = [matches(language, differing[0]) for language in wanted]
            chosen = [members[indices[0]] for indices in found if len(indices) == 1]
            if len(set(chosen)) == len(wanted):
                return chosen
    raise InputError(
        f"{path} has several files that could be the data, and they are not one corpus with a "
        f"file in {' and one in '.join(wanted)}: {file_formats.quote_first_few(members)}; check "
        "the languages, or unpack it and name what to read"
    )


def is_table(path: str, languages: tuple[str, str]) -> bool:
    """Return True if the path names one or more tables of pairs, such as TSV files. Return False if
    it matches nothing, or stands for a separate text in each language."""
    return LANGUAGE not in path and bool(matching_files(path)) and not _find_sides(path, languages)


def from_files(prefix: str, languages: tuple[str, str]) -> Location:
    """Locate a split that the user gives as a separate text in each language.

    The files are `prefix` plus .LANGUAGE, or `prefix` with `{lang}` filled in. `prefix` may also be
    a zip or a file of WMT's XML that holds both. Further references have the target's name plus .2,
    .3 and so on. True word alignments are in `prefix` plus .links.
    """
    names = _candidate_names(prefix, languages)
    if not (sides := _find_sides(prefix, languages)):
        missing = next(choices for choices in names if not any(map(compression.find, choices)))
        others = f", nor {missing[2]}, nor a table {prefix}" if missing[1:] else ""
        raise InputError(f"no file {missing[0]} or {missing[0]}.gz{others}")
    while path := compression.find(f"{names[1][0]}.{len(sides)}"):
        sides.append(Text.file(path))
    texts = inputs.in_language(sides[0], languages[0])[:1]
    texts += [text for side in sides[1:] for text in inputs.in_language(side, languages[1])]
    links = Text.file(path) if (path := compression.find(f"{prefix}.links")) else None
    return Location(Path(prefix).name, False, texts, links, how=_describe_reading(sides, languages))


def _find_sides(prefix: str, languages: tuple[str, str]) -> list[Text]:
    """Return the source's and the target's text for a user's path or path prefix, or [] if either
    is missing. Both may come from one zip or one file of WMT's XML."""
    source, target = (
        next(filter(None, map(compression.find, names)), None)
        for names in _candidate_names(prefix, languages)
    )
    if source and target:
        return [_file_or_member(source, languages[0]), _file_or_member(target, languages[1])]
    if not (path := compression.find(prefix)) or not path.is_file():
        return []
    if members := _members_by_language(path, languages):
        return [Text.file(path, member) for member in members]
    text = Text.file(path)
    return [text, text] if text.markup() is Markup.TEST_SET else []


def _file_or_member(path: Path, language: str) -> Text:
    """Return a file's text. From a zip with several data files, take the one in that language."""
    members = _members_by_language(path, [language])
    return Text.file(path, members[0] if members else "")


def _candidate_names(prefix: str, languages: tuple[str, str]) -> list[list[str]]:
    """Return the file names to try for the source, and those for the target, such as PREFIX.de and
    PREFIX-ref.de.sgm. A `prefix` with `{lang}` gives one name each."""
    if LANGUAGE in prefix:
        return [[prefix.replace(LANGUAGE, language)] for language in languages]
    roles = ("", "-src", "-ref"), ("", "-ref", "-src")
    return [
        [
            f"{prefix}.{code}",
            *(f"{prefix}{role}.{code}.sgm" for role in side_roles),
            f"{prefix}.{code}.xml",
        ]
        for code, side_roles in zip(languages, roles, strict=True)
    ]


def _describe_reading(texts: list[Text], languages: Sequence[str]) -> str:
    """Say how these files were read, for the log and the manifest: which markup was removed, or
    which file of a zip was taken. Plain files give an empty string."""
    descriptions = []
    for text in (text for text in dict.fromkeys(texts) if text.is_stored):
        name, markup = text.short_name(), text.markup()
        if markup is Markup.TEST_SET:
            content = inputs.read_test_set(text).describe()
            descriptions.append(f"{name} for {' → '.join(languages)}, as {content}")
        elif markup:
            descriptions.append(f"{name}, as {markup.value}")
        elif text.is_zip_member:
            descriptions.append(name)
    return "; ".join(descriptions)


def monolingual_from_file(path: str, language: str) -> Location:
    """Locate a language model's text in a user's file. `{lang}` in the path stands for the
    language."""
    path = path.replace(LANGUAGE, language)
    found = compression.find(path) or Path(path)
    file = _file_or_member(found, language)
    text = inputs.monolingual(file, language)
    return Location(found.name, False, [text], how=_describe_reading([file], [language]))
