"""Which two columns of a table hold the source and the target."""

import re
from collections.abc import Sequence

from jaxmt.system.errors import InputError
from jaxmt.text import languages

_ROLES = ("source", "src", "input"), ("target", "tgt", "trg", "output")
_LABELS = "id", "text", "sentence", "translation", *_ROLES[0], *_ROLES[1]

Pick = tuple[int, int]


def numbered(columns: str) -> Pick | None:
    """What data.columns picks if it has two numbers, which count from 1."""
    if not (match := re.fullmatch(r" *([1-9]\d*) *, *([1-9]\d*) *", columns)):
        return None
    return int(match[1]) - 1, int(match[2]) - 1


def named(header: Sequence[str], columns: str, pair: tuple[str, str], place: str) -> Pick | None:
    """The columns that data.columns names or, without that, the two languages or roles do."""
    labels = [x.strip().strip('"') for x in header]
    short = [x.rpartition(".")[2] for x in labels] if len(labels) > 1 else labels
    if columns:
        found = [
            _places(x.strip(), labels) or _places(x.strip(), short) for x in columns.split(",")
        ]
    else:
        found = [languages.matches(own, short, *pair) for own in pair]
        if not all(found) or found[0] == found[1]:
            found = [[n for n, x in enumerate(short) if x.lower() in own] for own in _ROLES]
    if not all(found):
        return None
    if several := next((own for own in found if own[1:]), None):
        listed = " and ".join(repr(labels[n]) for n in several)
        raise InputError(f"{place}: both {listed} fit; choose with data.columns=SOURCE,TARGET")
    return None if found[0] == found[1] else (found[0][0], found[1][0])


def looks_like_header(cells: Sequence[str]) -> bool:
    labels = [x.strip().strip('"') for x in cells]
    return all(x.lower() in _LABELS or languages.is_known(x) for x in labels)


def _places(name: str, labels: Sequence[str]) -> list[int]:
    exact = [n for n, x in enumerate(labels) if x == name]
    return exact or [n for n, x in enumerate(labels) if x.casefold() == name.casefold()]
