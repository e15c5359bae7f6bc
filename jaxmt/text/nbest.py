"""N-best lists in Moses's format: `0 ||| the text ||| LM= -4.2 TM= -1 -2.5 ||| -3.1`."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jaxmt.runtime.errors import InputError

SEPARATOR = "|||"
ESCAPED = "&#124;" * 3


class Candidate(NamedTuple):
    """One translation in an n-best list, with its feature scores and its total score."""

    text: str
    features: dict[str, float]  # a name's second value is under "NAME 2", and so on
    total: float


def parse(lines: Iterable[str], name: str, sentences: int) -> list[list[Candidate]]:
    """Parse an n-best list in Moses's format, and return the candidates for each source sentence.

    `sentences` is the number of source sentences. Fields after the total score are ignored. `name`
    names the file in messages.
    """
    lists: list[list[Candidate]] = [[] for _ in range(sentences)]
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place, fields = f"{name}, line {number}", [field.strip() for field in line.split(SEPARATOR)]
        if len(fields) < 4 or not re.fullmatch("[0-9]{1,9}", fields[0]):
            raise InputError(f"{place}: expected NUMBER ||| TEXT ||| FEATURES ||| TOTAL")
        if int(fields[0]) >= sentences:
            raise InputError(
                f"{place}: there is no sentence {fields[0]}; the source has {sentences} lines, "
                "numbered from 0"
            )
        text = fields[1].replace(ESCAPED, SEPARATOR)
        candidate = Candidate(
            text, _parse_features(fields[2], place), _parse_number(fields[3], place)
        )
        lists[int(fields[0])].append(candidate)
    return lists


def _parse_features(field: str, place: str) -> dict[str, float]:
    """Parse the features field of an n-best line into scores by name.

    It may read `LM= 1 2`, `LM: 1 2` or `LM=1`. A name's second number is stored under "LM 2", and
    numbers without a name under "feature". `place` names the line in messages.
    """
    features, name, counts = {}, "feature", Counter[str]()
    for word in field.split():
        if named := re.fullmatch(r"(.+)[=:](.*)", word):
            name, word = named.groups()
        if word:
            counts[name] += 1
            features[name if counts[name] == 1 else f"{name} {counts[name]}"] = _parse_number(
                word, place
            )
    return features


def _parse_number(word: str, place: str) -> float:
    """Return the word as a float, refusing any but a finite number. `place` names the line in the
    message."""
    try:
        if math.isfinite(value := float(word)):
            return value
    except ValueError:
        pass
    raise InputError(f"{place}: {word[:40]!r} is not a finite number")


def as_line(sentence: int, text: str, features: Mapping[str, float], total: float) -> str:
    """Return a line of a Moses n-best list, for a translation of the source with the index
    `sentence`. Any "|||" within the text is escaped."""
    listed = " ".join(f"{name}= {value:.6g}" for name, value in features.items())
    fields = str(sentence), text.replace(SEPARATOR, ESCAPED), listed, f"{total:.6g}"
    return f" {SEPARATOR} ".join(fields)
