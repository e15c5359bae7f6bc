"""WordNet's database files (Miller 1995), as the parent-child lines of an ontology."""

import re
from collections.abc import Iterator
from pathlib import Path

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text

PARTS = ("noun", "verb", "adj", "adv")
# Regular endings, by part of speech: the first pattern that a word matches gives its form.
_PLURAL = [(r"(?<=[^aeiou])y$", "ies"), (r"(?<=[sxz])$|(?<=[cs]h)$", "es"), ("$", "s")]
_ENDINGS = {
    "noun": [_PLURAL],
    "verb": [_PLURAL, [(r"e?$", "ed")], [(r"(?<=[^e])e$|$", "ing")]],
    "adj": [[(r"e?$", "er")], [(r"e?$", "est")]],
    "adv": [],
}


def is_a_links(folder: Path) -> Iterator[tuple[str, str]]:
    """Each synset under its first hypernym, and each word and inflected form under one synset."""
    senses: dict[str, dict[str, tuple[int, str]]] = {}
    for part in PARTS:
        yield from _synsets(folder, part)
        senses[part] = dict(_first_senses(folder, part))

    readings = [(word, *sense) for part in PARTS for word, sense in senses[part].items()]
    for part in PARTS:
        for _, (form, *bases) in _records(folder / f"{part}.exc"):
            readings += [(form, *senses[part][x]) for x in bases if x in senses[part]]
        for word, (evidence, synset) in senses[part].items():
            for rules in _ENDINGS[part]:
                pattern, ending = next(rule for rule in rules if re.search(rule[0], word))
                # A rule also makes forms that are other words: "news" is no plural of "new".
                readings.append((re.sub(pattern, ending, word, count=1), evidence // 2, synset))
    chosen: dict[str, str] = {}
    for word, _, synset in sorted(readings, key=lambda reading: -reading[1]):
        chosen.setdefault(word, synset)
    yield from ((synset, word) for word, synset in sorted(chosen.items()) if "_" not in word)


def _records(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each record's location and fields. Licence lines, which begin with a space, are skipped."""
    for number, line in enumerate(Text.file(path), 1):
        if line.strip() and not line.startswith(" "):
            yield f"{path}, line {number}", line.partition("|")[0].split()


def _synsets(folder: Path, part: str) -> Iterator[tuple[str, str]]:
    """A satellite adjective goes under the head that it is similar to."""
    for where, fields in _records(folder / f"data.{part}"):
        try:
            pointers = fields[5 + 2 * int(fields[3], 16) :]
            upwards = ("&",) if fields[2] == "s" else ("@", "@i")
            above = [pointers[i + 1] for i in range(0, len(pointers), 4) if pointers[i] in upwards]
        except (IndexError, ValueError):
            raise InputError(f"{where}: not a synset of WordNet") from None
        yield f"{part}:{above[0] if above else 'all'}", f"{part}:{fields[0]}"


def _first_senses(folder: Path, part: str) -> Iterator[tuple[str, tuple[int, str]]]:
    """Each word's commonest synset, and how many of its senses WordNet's corpus has."""
    for where, fields in _records(folder / f"index.{part}"):
        try:
            tagged, first, *_ = fields[5 + int(fields[3]) :]
            yield fields[0], (int(tagged), f"{part}:{first}")
        except (IndexError, ValueError):
            raise InputError(f"{where}: not an entry of WordNet's index") from None
