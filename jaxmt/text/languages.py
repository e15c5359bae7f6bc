"""What a language's code or name says, by the Unicode CLDR as Babel has it."""

import functools
import re
from collections.abc import Sequence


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


@functools.cache
def is_known(label: str) -> bool:
    """Whether it is the two-letter code or the English name of any language."""
    from babel import Locale

    every = Locale("en").languages
    is_code = len(base(label)) == 2 and base(label) in every
    return is_code or label.casefold() in map(str.casefold, every.values())


def matches(tag: str, labels: Sequence[str], *readers: str) -> list[int]:
    """The places of the labels that name this language. Its exact code goes before the others."""
    exact = [n for n, x in enumerate(labels) if normal(x) == normal(tag)]
    return exact or [
        n
        for n, x in enumerate(labels)
        if x.casefold() in names(tag, *readers)
        or (re.fullmatch(r"\w+([-_]\w{2,4})*", x) and base(x) == base(tag))
    ]
