"""Parallel or plain text, from a named corpus or the user's files."""

from collections.abc import Sequence
from pathlib import Path

from jaxmt.data import archives
from jaxmt.data.corpora import agreement, applications, multi30k, ptb, tfds
from jaxmt.data.splits import Location
from jaxmt.data.synthetic import toy
from jaxmt.data.tables import files_of
from jaxmt.runtime.errors import InputError
from jaxmt.text import compression, inputs
from jaxmt.text.file_kinds import Markup
from jaxmt.text.lines import Text

LANGUAGE = "{lang}"  # in a path, stands for each language's code


def is_table(path: str, languages: tuple[str, str]) -> bool:
    """Return True if the path names a table or matches several, and is not for `from_files`."""
    return LANGUAGE not in path and bool(files_of(path)) and not _sides(path, languages)


def from_files(prefix: str, languages: tuple[str, str]) -> Location:
    """Locate `PREFIX.<lang>`, a path with `{lang}`, or one file that holds both languages' texts:
    a zip, or WMT's XML. Further references are the target's name with `.2`, `.3` and so on, and
    true word alignments are `PREFIX.links`."""
    names = _names(prefix, languages)
    if not (sides := _sides(prefix, languages)):
        missing = next(x for x in names if not any(map(compression.find, x)))
        others = f", nor {missing[2]}, nor a table {prefix}" if missing[1:] else ""
        raise InputError(f"no file {missing[0]} or {missing[0]}.gz{others}")
    while path := compression.find(f"{names[1][0]}.{len(sides)}"):
        sides.append(Text.file(path))
    texts = inputs.in_language(sides[0], languages[0])[:1]
    texts += [text for side in sides[1:] for text in inputs.in_language(side, languages[1])]
    links = Text.file(path) if (path := compression.find(f"{prefix}.links")) else None
    return Location(Path(prefix).name, False, texts, links, how=_how(sides, languages))


def _sides(prefix: str, languages: tuple[str, str]) -> list[Text]:
    """Return the file for each language, which may be the same one, or none if either is absent."""
    paths = [next(filter(None, map(compression.find, x)), None) for x in _names(prefix, languages)]
    if all(paths):
        return [_in_archive(x, own) for x, own in zip(paths, languages, strict=True) if x]
    if not (path := compression.find(prefix)) or not path.is_file():
        return []
    if members := archives.members_by_language(path, languages):
        return [Text.file(path, member) for member in members]
    text = Text.file(path)
    return [text, text] if text.markup() is Markup.TEST_SET else []


def _in_archive(path: Path, language: str) -> Text:
    members = archives.members_by_language(path, [language])
    return Text.file(path, members[0] if members else "")


def _names(prefix: str, languages: tuple[str, str]) -> list[list[str]]:
    """Return, for each side, the names that its file may have."""
    if LANGUAGE in prefix:
        return [[prefix.replace(LANGUAGE, language)] for language in languages]
    roles = ("", "-src", "-ref"), ("", "-ref", "-src")
    return [
        [f"{prefix}.{x}", *(f"{prefix}{role}.{x}.sgm" for role in own), f"{prefix}.{x}.xml"]
        for x, own in zip(languages, roles, strict=True)
    ]


def _how(texts: list[Text], languages: Sequence[str]) -> str:
    """Describe whatever was decided from the files themselves. For plain files, that is nothing."""
    descriptions = []
    for text in (text for text in dict.fromkeys(texts) if text.is_stored):
        name, markup = archives.short_name(text), text.markup()
        if markup is Markup.TEST_SET:
            content = inputs.read_test_set(text).describe()
            descriptions.append(f"{name} for {' → '.join(languages)}, as {content}")
        elif markup:
            descriptions.append(f"{name}, as {markup.value}")
        elif archives.is_member(text):
            descriptions.append(name)
    return "; ".join(descriptions)


def from_name(corpus: str, split: str, languages: tuple[str, str]) -> Location | None:
    """None if the corpus has no such split."""
    if corpus.startswith(tfds.PREFIX):
        name, paths = tfds.split_name(corpus, split), tfds.paths(corpus, split, languages)
        texts = [Text(f"{name} ({path.suffix[1:]})", path) for path in paths]
        return Location(name, False, texts) if texts else None
    if corpus in applications.CORPORA:
        return applications.CORPORA[corpus].locate(corpus, split)
    if corpus == "none":
        raise InputError("this config has no corpus of its own: set data.train to your files")
    raw = corpus == "multi30k_raw"
    known = ["cs", "fr", "en", "de"] if raw else ["en", "de"]
    if not set(languages) <= set(known):
        raise InputError(
            f"the {corpus} corpus has the languages {', '.join(known[:-1])} and de, not "
            f"{' and '.join(languages)}; set data.train to use files of your own"
        )
    if corpus != "toy":
        texts = [Text.file(multi30k.path(split, language, raw)) for language in languages]
        name = f"{corpus} {multi30k.STEMS[split]}"
        if corpus == "multi30k_joined":
            texts = [Text(f"{x.origin} (joined)", list(multi30k.joined(x))) for x in texts]
            name += f" (constructed: 1 to {multi30k.MOST_JOINED} captions a line)"
        return Location(name, False, texts)
    pairs = toy.generate()[split]
    lines = {"en": [pair.english for pair in pairs], "de": [pair.german for pair in pairs]}
    texts = [Text(f"the toy corpus's {split}.{code}", lines[code]) for code in languages]
    links = toy.link_lines(split, from_english=languages[0] == "en")
    return Location(f"toy {split}", True, texts, Text(f"the toy corpus's {split}.links", links))


def monolingual_from_file(path: str, language: str) -> Location:
    path = path.replace(LANGUAGE, language)
    found = compression.find(path) or Path(path)
    file = _in_archive(found, language)
    text = inputs.monolingual(file, language)
    return Location(found.name, False, [text], how=_how([file], [language]))


def monolingual_from_name(corpus: str, split: str, languages: tuple[str, str]) -> Location | None:
    """Locate plain text by corpus name. A parallel corpus gives its target side."""
    if corpus == "ptb":
        return Location(f"ptb {ptb.STEMS[split]}", False, [Text.file(ptb.path(split))])
    if corpus == "agreement":
        text = Text(f"the agreement corpus's {split} set", agreement.corpus()[split])
        return Location(f"agreement {split}", True, [text])
    place = from_name(corpus, split, languages)
    return place and Location(place.name, place.synthetic, place.texts[1:2])
