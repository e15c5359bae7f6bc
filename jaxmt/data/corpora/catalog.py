"""Parallel or plain text, from a named corpus or the user's files."""

from pathlib import Path

from jaxmt.data.corpora import agreement, applications, multi30k, ptb, tfds
from jaxmt.data.splits import Location
from jaxmt.data.synthetic import toy
from jaxmt.system.errors import InputError
from jaxmt.text import compression
from jaxmt.text.lines import Text

LANGUAGE = "{lang}"  # in a path, stands for each language's code


def is_table(path: str, languages: tuple[str, str]) -> bool:
    """Whether it names one file, and is not the prefix of a file for each language."""
    has_sides = all(any(map(compression.find, x)) for x in _names(path, languages))
    found = compression.find(path)
    return LANGUAGE not in path and not has_sides and found is not None and not found.is_dir()


def from_files(prefix: str, languages: tuple[str, str]) -> Location:
    """`PREFIX.<lang>`, WMT's SGML or a path with `{lang}`, plain or compressed. Further references
    are the target's name with `.2`, `.3` and so on, and true word alignments are `PREFIX.links`."""
    paths, sides = [], _names(prefix, languages)
    for names in sides:
        if not (path := next(filter(None, map(compression.find, names)), None)):
            others = f", nor {names[2]}, nor a table {prefix}" if names[1:] else ""
            raise InputError(f"no file {names[0]} or {names[0]}.gz{others}")
        paths.append(path)
    while path := compression.find(f"{sides[1][0]}.{len(paths)}"):
        paths.append(path)
    links = compression.find(f"{prefix}.links")
    texts = list(map(Text.file, paths))
    return Location(Path(prefix).name, False, texts, Text.file(links) if links else None)


def _names(prefix: str, languages: tuple[str, str]) -> list[list[str]]:
    """For each side, the names that its file may have."""
    if LANGUAGE in prefix:
        return [[prefix.replace(LANGUAGE, language)] for language in languages]
    roles = ("", "-src", "-ref"), ("", "-ref", "-src")
    return [
        [f"{prefix}.{language}", *(f"{prefix}{role}.{language}.sgm" for role in own)]
        for language, own in zip(languages, roles, strict=True)
    ]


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
    return Location(found.name, False, [Text.file(found)])


def monolingual_from_name(corpus: str, split: str, languages: tuple[str, str]) -> Location | None:
    """Locate plain text by corpus name. A parallel corpus gives its target side."""
    if corpus == "ptb":
        return Location(f"ptb {ptb.STEMS[split]}", False, [Text.file(ptb.path(split))])
    if corpus == "agreement":
        text = Text(f"the agreement corpus's {split} set", agreement.corpus()[split])
        return Location(f"agreement {split}", True, [text])
    place = from_name(corpus, split, languages)
    return place and Location(place.name, place.synthetic, place.texts[1:2])
