"""Which two columns of a table hold the source and the target."""

import re
from collections.abc import Sequence

from jaxmt.system.errors import InputError
from jaxmt.text import languages

_ROLES = ("source", "src", "input"), ("target", "tgt", "trg", "output")
_LABELS = "id", "key", "original", "text", "sentence", "translation", *_ROLES[0], *_ROLES[1]

Pick = tuple[int, int]


def numbered(columns: str) -> Pick | None:
    """What data.columns picks if it has two numbers, which count from 1."""
    if not (match := re.fullmatch(r" *([1-9]\d*) *, *([1-9]\d*) *", columns)):
        return None
    return int(match[1]) - 1, int(match[2]) - 1


def named(header: Sequence[str], columns: str, pair: tuple[str, str], place: str) -> Pick | None:
    """The columns that data.columns names or, without that, the two languages or roles do."""
    labels = [x.strip().strip('"') for x in header]
    short = [re.sub(r"^(\w+\.)+(?=\w)", "", x) for x in labels]  # a nested field's last name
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


def names_roles(header: Sequence[str]) -> bool:
    return any(x.strip().strip('"').lower() in _ROLES[0] for x in header)


def looks_like_header(cells: Sequence[str], pair: tuple[str, str]) -> bool:
    """Whether a cell begins with either language's name, or both are usual labels."""
    labels = [x.strip().strip('"') for x in cells]
    names = {name for own in pair for name in languages.names(own, *pair)}
    starts = (x.casefold().split()[0] for x in labels if re.fullmatch(r"[^.,!?]{2,40}", x.strip()))
    return not names.isdisjoint(starts) or all(
        x.lower() in _LABELS or languages.is_known(x) for x in labels
    )


def _places(name: str, labels: Sequence[str]) -> list[int]:
    exact = [n for n, x in enumerate(labels) if x == name]
    return exact or [n for n, x in enumerate(labels) if x.casefold() == name.casefold()]
