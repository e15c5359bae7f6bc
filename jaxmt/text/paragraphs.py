"""Splitting a paragraph into sentences, by sentencex, and putting their translations together."""

import re
from collections.abc import Sequence

import regex

from jaxmt.text import languages

# Chinese and Japanese put no space after a sentence.
_RUNS_ON = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}。！？」』）]$")
_INNER_STOP = re.compile(r"[.!?؟।።]\W*\s\W*\w|[。！？]\W*\w")


def sentences(line: str, language: str) -> list[str]:
    """At least one, which is blank for a blank line."""
    import sentencex

    parts = (part.strip() for part in sentencex.segment(languages.base(language), line))
    return [part for part in parts if part] or [line]


def has_several(line: str, language: str) -> bool:
    return bool(_INNER_STOP.search(line)) and len(sentences(line, language)) > 1


def joined(parts: Sequence[str]) -> str:
    return "".join(x if _RUNS_ON.search(x) else f"{x} " for x in parts if x).rstrip(" ")
