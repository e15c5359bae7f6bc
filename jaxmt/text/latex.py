"""LaTeX formulas as tokens."""

import re

_TOKEN = re.compile(r"\\[A-Za-z]+|\\.|%.*|\S")
_INVISIBLE = re.compile(r"\\label\s*\{[^{}]*\}|\\nonumber\b")


def tokenize(line: str) -> str:
    """Commands and single characters with spaces between, less what leaves no ink: comments,
    labels and `\\nonumber`. A control space becomes `~`."""
    tokens = _TOKEN.findall(_INVISIBLE.sub(" ", line))
    return " ".join("~" if x.strip() == "\\" else x for x in tokens if x[0] != "%")
