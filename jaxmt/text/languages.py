"""Matching the codes and names of languages, by the Unicode CLDR as Babel has it."""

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
        """Return True if both state a script, or both a region, and the two differ."""
        return any(
            mine and theirs and mine != theirs for mine, theirs in zip(self, other, strict=True)
        )


def normalize_tag(tag: str) -> str:
    """Return a language tag in one spelling: en-us for EN_us, and de for deu."""
    from babel.core import get_global

    first, *rest = re.split("[-_]", tag.strip().lower())
    return "-".join([get_global("language_aliases").get(first, first).partition("_")[0], *rest])


def base(tag: str) -> str:
    """Return the language's code without its script or region: pt for pt-BR."""
    return normalize_tag(tag).partition("-")[0]


@functools.cache
def names(tag: str, *readers: str) -> set[str]:
    """Return the lower-case names of the language `tag`: in English, in that language itself, and
    in each language whose code is in `readers`. For "de" and the reader "fr", they are "german",
    "deutsch" and "allemand"."""
    from babel import Locale, localedata

    known = filter(localedata.exists, ["en", base(tag), *map(base, readers)])
    return {
        name.casefold() for locale in known if (name := Locale(locale).languages.get(base(tag)))
    }


def is_known(label: str) -> bool:
    """Return True if the label is a language's English name, or its code with or without a script
    and a region. A three-letter code counts only if the language has a two-letter one too."""
    if label.casefold() in _codes_by_name():
        return True
    is_tag = re.fullmatch(r"[a-z]{2,3}([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?", label.lower())
    return bool(is_tag) and len(base(label)) == 2 and base(label) in _codes()


def matches(tag: str, labels: Sequence[str], *readers: str) -> list[int]:
    """Return the indices of the labels, such as column names, that name the language `tag`.

    Its exact code or name is preferred. Failing that, a label may add a script or a region that
    does not conflict with the tag's, as in de-AT, or a word or two, as in "German sentence". Its
    name may be in English, in the language itself, or in one of the languages `readers`.
    """
    known_names, code, wanted = names(tag, *readers), normalize_tag(tag), variety(tag, tag)
    short = [(index, label) for index, label in enumerate(labels) if len(label) <= _LONGEST_LABEL]
    exact = [
        index
        for index, label in short
        if normalize_tag(label) == code or label.casefold() in known_names
    ]
    return exact or [
        index
        for index, label in short
        if _mentions(label, tag, known_names)
        and not variety(label, tag, *readers).conflicts_with(wanted)
    ]


def variety(label: str, tag: str, *readers: str) -> Variety:
    """Return the script and the region that a label, such as the column name "zh-TW", states for
    the language `tag`.

    A region implies its usual script, so zh-TW gives Hant and TW. `readers` are the codes of
    further languages in which the label may name the language.
    """
    from babel.core import get_global

    words, known_names = _words(label), names(tag, *readers)
    naming_it = (word for word in words if word in known_names or base(word) == base(tag))
    if language_word := next(naming_it, None):
        words.remove(language_word)
    script, region = (
        next((codes[word] for word in words if word in codes), "")
        for codes in _scripts_and_regions()
    )
    if region and not script:
        likely = get_global("likely_subtags")
        if full_tag := likely.get(f"{base(tag)}_{region}", likely.get(base(tag))):
            script = full_tag.split("_")[1]
    return Variety(script, region)


def script_of(tag: str) -> str:
    """Return the code of the script that a language's tag or English name states or implies, such
    as Hebr for "he". Return "" if it names no language, as "src" does."""
    from babel.core import get_global

    tag = _codes_by_name().get(tag.casefold(), tag)
    if tag.lower() in _NOT_CODES or base(tag) not in _codes():
        return ""
    full_tag = get_global("likely_subtags").get(base(tag))
    return variety(tag, tag).script or (full_tag.split("_")[1] if full_tag else "")


def _mentions(label: str, tag: str, known_names: set[str]) -> bool:
    """Return True if a short label, such as a column name, mentions the language `tag`.

    It may have one of the language's `known_names`, or have `tag` as its first language code. A
    later code is a region: eu-ES is Basque, not Spanish.
    """
    words = _words(label)
    if re.search("[.,!?]", label) or len(words) > 3 and " " in label:
        return False
    if not known_names.isdisjoint(words):
        return True
    is_tag = re.fullmatch(r"[A-Za-z]{2,3}(-[A-Za-z0-9]+)+", label)
    for word in words:
        if base(word) == base(tag):
            return True
        if word not in _NOT_CODES and (is_tag or base(word) in _codes() or is_known(word)):
            break
    return False


def _words(label: str) -> list[str]:
    """Return the label's runs of letters and digits, in lower case."""
    return re.findall(r"[^\W_]+", label.casefold())


@functools.cache
def _codes_by_name() -> dict[str, str]:
    """Return every language's code, by its English name in lower case."""
    from babel import Locale

    return {name.casefold(): code for code, name in Locale("en").languages.items()}


@functools.cache
def _codes() -> set[str]:
    """Return the codes of all languages."""
    return set(_codes_by_name().values())


@functools.cache
def _scripts_and_regions() -> list[dict[str, str]]:
    """Return two tables, for scripts and for regions. Each maps lower-case codes and English names
    to the code, as in {"latn": "Latn", "latin": "Latn"}."""
    from babel import Locale

    english = Locale("en")
    return [
        {word.casefold(): code for code, name in table.items() for word in (code, name)}
        for table in (english.scripts, english.territories)
    ]
