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
    """The places of the labels that name this language: by its exact code or its name; failing
    that, with another region or a word or two beside it, as in de-AT or "German sentence"."""
    own = names(tag, *readers)

    def has_it(label: str) -> bool:
        words = re.findall(r"[^\W_]+", label)
        is_short = len(words) <= 3 and not re.search("[.,!?]", label)
        return is_short and any(x.casefold() in own or base(x) == base(tag) for x in words)

    exact = [n for n, x in enumerate(labels) if normal(x) == normal(tag) or x.casefold() in own]
    return exact or [n for n, x in enumerate(labels) if has_it(x)]
