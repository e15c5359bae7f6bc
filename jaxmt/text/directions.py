"""Whether a sentence runs from left to right or from right to left."""

import collections
import functools
import re
import unicodedata
from typing import Literal

from jaxmt.text.languages import script_of

Direction = Literal["ltr", "rtl"]

_RIGHT_TO_LEFT_SCRIPTS = "Adlm", "Arab", "Hebr", "Mand", "Nkoo", "Rohg", "Samr", "Syrc", "Thaa"
_BY_BIDIRECTIONAL_CLASS: dict[str, Direction] = {"L": "ltr", "R": "rtl", "AL": "rtl"}
_SYMBOL = re.compile(r"<[^<>\s]+>")  # such as <unk>, </s> or a language's tag


def direction(sentence: str, language: str = "") -> Direction:
    """Return the direction of a sentence in the language with this code.

    It is the language's, whatever foreign names the sentence has, unless every word runs the other
    way. If the language is not known, it is that of most words, or in a tie that of the first.
    """
    words = _SYMBOL.sub(" ", sentence).split()
    counts = collections.Counter(filter(None, map(_direction_of_word, words)))
    usual = _direction_of_language(language)
    if usual and (usual in counts or not counts):
        return usual
    return max(counts, key=counts.__getitem__, default="ltr")


def _direction_of_word(word: str) -> Direction | None:
    """Return the direction of the word's first letter, or None if it has no letter."""
    each = (_BY_BIDIRECTIONAL_CLASS.get(unicodedata.bidirectional(x)) for x in word)
    return next(filter(None, each), None)


@functools.cache
def _direction_of_language(language: str) -> Direction | None:
    """Return the direction of the language's script, or None if the language is not known."""
    if not (script := language and script_of(language)):
        return None
    return "rtl" if script in _RIGHT_TO_LEFT_SCRIPTS else "ltr"
