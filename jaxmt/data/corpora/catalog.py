"""Parallel or plain text, from a named corpus or the user's files."""

from pathlib import Path

from jaxmt.data.corpora import agreement, applications, multi30k, ptb, tfds
from jaxmt.data.splits import Location, plain_or_gzipped
from jaxmt.data.synthetic import toy
from jaxmt.system.errors import InputError
from jaxmt.text.lines import Text
from jaxmt.text.links import as_line


def from_files(prefix: str, languages: tuple[str, str]) -> Location:
    """`PREFIX.<lang>`, or WMT's SGML, plain or `.gz`. Further references are `PREFIX.<lang>.2`,
    `.3` and so on, and true word alignments are `PREFIX.links`."""
    paths = []
    for language, roles in zip(languages, [("-src", "-ref"), ("-ref", "-src")], strict=True):
        names = f"{prefix}.{language}", *(f"{prefix}{x}.{language}.sgm" for x in ("", *roles))
        if not (path := next(filter(None, map(plain_or_gzipped, names)), None)):
            raise InputError(f"no file {names[0]} or {names[0]}.gz, nor {names[2]}")
        paths.append(path)
    while path := plain_or_gzipped(f"{prefix}.{languages[1]}.{len(paths)}"):
        paths.append(path)
    links = plain_or_gzipped(f"{prefix}.links")
    texts = list(map(Text.file, paths))
    return Location(Path(prefix).name, False, texts, Text.file(links) if links else None)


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
        return Location(f"{corpus} {multi30k.STEMS[split]}", False, texts)
    pairs = toy.generate()[split]
    lines = {"en": [pair.english for pair in pairs], "de": [pair.german for pair in pairs]}
    texts = [Text(f"the toy corpus's {split}.{code}", lines[code]) for code in languages]
    forward = languages[0] == "en"
    links = [as_line((i, j) if forward else (j, i) for i, j in pair.links) for pair in pairs]
    return Location(f"toy {split}", True, texts, Text(f"the toy corpus's {split}.links", links))


def monolingual_from_file(path: str) -> Location:
    found = plain_or_gzipped(path) or Path(path)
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
