"""A user's bilingual dictionary, for replacing unknown words."""

import math
import re

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text

Dictionary = dict[str, str]


def read_dictionary(text: Text) -> Dictionary:
    """Each line has a source word, its translation and an optional weight; tabs between them allow
    a translation of several words. A word keeps its heaviest translation, or else its first."""
    best: dict[str, tuple[float, str]] = {}
    for number, line in enumerate(text, 1):
        if not (line := line.strip()):
            continue
        fields = [x.split() for x in line.split("\t" if "\t" in line else None)]
        if len(fields) == 2 and fields[1][1:] and re.fullmatch(r"\d*\.\d+", fields[1][-1]):
            fields[1:] = fields[1][:-1], fields[1][-1:]
        try:
            (word,), translation, (figure,) = [*fields, ["0"]] if len(fields) == 2 else fields
            weight = float(figure)
        except ValueError:
            weight = math.nan
        if math.isnan(weight) or not translation:
            raise InputError(
                f"{text.origin}, line {number}: {line[:60]!r} is not a word, its translation and "
                "perhaps a number; a tab goes before a translation of several words"
            )
        if word not in best or weight > best[word][0]:
            best[word] = weight, " ".join(translation)
    if not best:
        raise InputError(f"{text.origin} has no entries")
    return {word: translation for word, (_, translation) in best.items()}
