"""What a language's code or name says, by the Unicode CLDR as Babel has it."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

# Words of a column's name that are also the codes of little-known languages.
_NOT_CODES = "src", "tgt", "trg", "ref", "raw", "new"
_LONGEST_LABEL = 60  # characters


class Variety(NamedTuple):
    """The script and the region of a language, as codes. Each is empty if it is not stated."""

    script: str
    region: str

    def conflicts_with(self, other: "Variety") -> bool:
        return any(x and y and x != y for x, y in zip(self, other, strict=True))


def normal(tag: str) -> str:
    """The tag in one spelling: en-us for EN_us, and de for deu."""
    from babel.core import get_global

    first, *rest = re.split("[-_]", tag.strip().lower())
    return "-".join([get_global("language_aliases").get(first, first).partition("_")[0], *rest])


def base(tag: str) -> str:
    """The language without its script or region."""
    return normal(tag).partition("-")[0]


@functools.cache
def names(tag: str, *readers: str) -> set[str]:
    """The language's names in lower case: in English, in itself and in the readers' languages."""
    from babel import Locale, localedata

    known = filter(localedata.exists, ["en", base(tag), *map(base, readers)])
    return {x.casefold() for own in known if (x := Locale(own).languages.get(base(tag)))}


def is_known(label: str) -> bool:
    """Return True if the label is a language's English name, or its code with or without a script
    and a region. A three-letter code counts only if the language has a two-letter one too."""
    if label.casefold() in _codes_by_name():
        return True
    is_tag = re.fullmatch(r"[a-z]{2,3}([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?", label.lower())
    return bool(is_tag) and len(base(label)) == 2 and base(label) in _codes()


def matches(tag: str, labels: Sequence[str], *readers: str) -> list[int]:
    """Return the indices of the labels that name this language.

    Its exact code or name is preferred. Failing that, a label may add a script or a region that
    does not conflict with the tag's, as in de-AT, or a word or two, as in "German sentence".
    """
    own, code, wanted = names(tag, *readers), normal(tag), variety(tag, tag)
    short = [(n, x) for n, x in enumerate(labels) if len(x) <= _LONGEST_LABEL]
    exact = [n for n, x in short if normal(x) == code or x.casefold() in own]
    return exact or [
        n
        for n, x in short
        if _mentions(x, tag, own) and not variety(x, tag, *readers).conflicts_with(wanted)
    ]


def variety(label: str, tag: str, *readers: str) -> Variety:
    """Return the script and the region that a label gives to the language `tag`. A region implies
    its usual script, so zh-TW is written in Hant."""
    from babel.core import get_global

    words, own = _words(label), names(tag, *readers)
    if first := next((x for x in words if x in own or base(x) == base(tag)), None):
        words.remove(first)
    script, region = (next((x[w] for w in words if w in x), "") for x in _scripts_and_regions())
    likely = get_global("likely_subtags")
    if (
        region
        and not script
        and (usual := likely.get(f"{base(tag)}_{region}", likely.get(base(tag))))
    ):
        script = usual.split("_")[1]
    return Variety(script, region)


def _mentions(label: str, tag: str, own_names: set[str]) -> bool:
    """Return True if a short label has the language's name, or if its first language is this one.
    A later code is a region: eu-ES is Basque, not Spanish."""
    words = _words(label)
    if re.search("[.,!?]", label) or len(words) > 3 and " " in label:
        return False
    if not own_names.isdisjoint(words):
        return True
    is_tag = re.fullmatch(r"[A-Za-z]{2,3}(-[A-Za-z0-9]+)+", label)
    for word in words:
        if base(word) == base(tag):
            return True
        if word not in _NOT_CODES and (is_tag or base(word) in _codes() or is_known(word)):
            break
    return False


def _words(label: str) -> list[str]:
    return re.findall(r"[^\W_]+", label.casefold())


@functools.cache
def _codes_by_name() -> dict[str, str]:
    from babel import Locale

    return {name.casefold(): code for code, name in Locale("en").languages.items()}


@functools.cache
def _codes() -> set[str]:
    return set(_codes_by_name().values())


@functools.cache
def _scripts_and_regions() -> list[dict[str, str]]:
    """Return the codes of scripts and of regions, each by its lower-case code and English name."""
    from babel import Locale

    english = Locale("en")
    return [
        {word.casefold(): code for code, name in table.items() for word in (code, name)}
        for table in (english.scripts, english.territories)
    ]
