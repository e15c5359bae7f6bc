"""LaTeX formulas as tokens."""

import re

_TOKEN = re.compile(r"\\[A-Za-z]+|\\.|%.*|\S")
_INVISIBLE = re.compile(r"\\label\s*\{[^{}]*\}|\\nonumber\b")


def tokenize(line: str) -> str:
    """Split into space-separated commands and single characters, dropping what is not rendered:
    comments, labels and `\\nonumber`. A control space becomes `~`."""
    tokens = _TOKEN.findall(_INVISIBLE.sub(" ", line))
    return " ".join("~" if x.strip() == "\\" else x for x in tokens if x[0] != "%")
