"""Which two columns of a table hold the source and the target."""

import re
from collections.abc import Callable, Sequence

from jaxmt.runtime.errors import InputError
from jaxmt.text import languages
from jaxmt.text.dialects import NEARLY_ALL

Pick = tuple[int, int]

_SOURCE, _TARGET = ("source", "src", "input"), ("target", "tgt", "trg", "output")
# The names of a source and of a target, in the order in which they are looked for.
_ROLES = (
    (_SOURCE, _TARGET),
    ((*_SOURCE, "original", "text", "sentence"), ("translation", "reference", "ref")),
)
_OF_TEXT = {"text", "sentence", "string", "segment"}  # as in source_text
_OF_LANGUAGE = {"lang", "language", "locale", "code"}  # as in source_lang
_USUAL_WORDS = {
    *(name for roles in _ROLES for names in roles for name in names),
    *_OF_TEXT,
    *_OF_LANGUAGE,
    *("id", "key", "column", "word", "phrase", "translated", "label", "question", "answer"),
    *("prompt", "response", "completion", "article", "summary", "path", "file", "audio", "image"),
    *("filename", "caption", "transcript", "transcription"),
}
_NOT_TEXT: dict[str, Callable[[str], object]] = {
    "numbers": re.compile(r"[-+]?(\d+([.,]\d+)?|[.,]\d+)([eE][-+]?\d+)?").fullmatch,
    "URLs": re.compile(r"([a-z]+://|www\.)\S+", re.IGNORECASE).fullmatch,
    "language codes": languages.is_known,
    "ids": re.compile(r"(?=\D*\d)[\w.:/#-]+|[\d/-]+ [\d:]+", re.ASCII).fullmatch,
}


def numbered(columns: str) -> Pick | None:
    """Return what data.columns picks if it has two numbers, which count from 1."""
    if not (match := re.fullmatch(r" *([1-9]\d*) *, *([1-9]\d*) *", columns)):
        return None
    return int(match[1]) - 1, int(match[2]) - 1


def named(header: Sequence[str], columns: str, pair: tuple[str, str], place: str) -> Pick | None:
    """Return the columns that data.columns names or, without that, the languages or roles do."""
    labels = [x.strip().strip('"') for x in header]
    short = list(map(_last_name, labels))
    if columns:
        found = [
            _places(x.strip(), labels) or _places(x.strip(), short) for x in columns.split(",")
        ]
    else:
        found = [languages.matches(own, short, *pair) for own in pair]
        if not all(found) or found[0] == found[1]:
            by_role = ([_with_role(short, names) for names in roles] for roles in _ROLES)
            found = next(filter(all, by_role), [[], []])
    if not all(found):
        return None
    if several := next((own for own in found if own[1:]), None):
        listed = " and ".join(repr(labels[n]) for n in several[:2])
        raise InputError(f"{place}: both {listed} fit; choose with data.columns=SOURCE,TARGET")
    return None if found[0] == found[1] else (found[0][0], found[1][0])


def language_columns(header: Sequence[str], pick: Pick) -> list[tuple[int, int]]:
    """Return (side, column) for each column that gives a picked column's language, as sourceLang
    does for sourceString. The source's side is 0."""
    words = [set(_words(_last_name(x))) for x in header]
    return [
        (side, column)
        for side, picked in enumerate(pick)
        for role in (_SOURCE, _TARGET)
        if words[picked].intersection(role)
        for column, own in enumerate(words)
        if column not in pick and own.intersection(role) and own & (_OF_LANGUAGE - {"code"})
    ]


def has_usual_names(cells: Sequence[str]) -> bool:
    """Return True if the cells are different, and made of the usual words for columns."""
    words = [[x.removesuffix("s") for x in _words(cell)] for cell in cells]
    is_usual = all(own and _USUAL_WORDS.issuperset(own) for own in words)
    return is_usual and len({x.casefold() for x in cells}) == len(cells)


def looks_like_header(cells: Sequence[str], pick: Pick, pair: tuple[str, str]) -> bool:
    """Return True if two of the cells are made of languages and the usual words for columns, or
    if a picked cell is one of the two languages."""
    labels = [x.strip().strip('"') for x in cells]
    names = {name for own in pair for name in languages.names(own, *pair)}

    def own_words(label: str) -> set[str]:
        return {x for x in _words(label) if x.removesuffix("s") not in _USUAL_WORDS}

    def is_label(label: str) -> bool:
        own = own_words(label)
        is_of_words = len(own) < 2 and all(x in names or languages.is_known(x) for x in own)
        return languages.is_known(label) or bool(_words(label)) and is_of_words

    for column, language in zip(pick, pair, strict=True):
        own = own_words(labels[column])
        if own and own <= names or labels[column].casefold() == language.casefold():
            return True
    return len({x.casefold() for x in labels if is_label(x)}) > 1


def other_than_text(cells: Sequence[str]) -> str | None:
    """Return what a column holds, such as "URLs", if it is not text."""
    if len(cells := [x.strip() for x in cells if x.strip()]) < 2:
        return None
    for kind, fits in _NOT_TEXT.items():
        if sum(bool(fits(x)) for x in cells) >= NEARLY_ALL * len(cells):
            return kind
    is_few = len(set(cells)) * 10 <= len(cells) and not any(" " in x for x in cells)
    return "a few labels" if is_few else None


def shown(cells: Sequence[object]) -> str:
    """Return a row's cells with their numbers, for a message."""
    return ", ".join(f"{n}: {str(x).strip()[:40]!r}" for n, x in enumerate(cells[:12], 1))


def _last_name(label: str) -> str:
    """Return a nested field's own name: "en" for "translation.en"."""
    return re.sub(r"^(\w+\.)+(?=\w)", "", label)


def _words(label: str) -> list[str]:
    """Return the words of a column's name, in any style of spelling. A sentence has none."""
    if len(label) > 40 or re.search("[.,!?]", label):
        return []
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", label).casefold())


def _with_role(labels: Sequence[str], names: Sequence[str]) -> list[int]:
    exact = [n for n, x in enumerate(labels) if x.lower() in names]
    each = enumerate(map(_words, labels))
    return exact or [n for n, x in each if len(x) == 2 and x[0] in names and x[1] in _OF_TEXT]


def _places(name: str, labels: Sequence[str]) -> list[int]:
    exact = [n for n, x in enumerate(labels) if x == name]
    return exact or [n for n, x in enumerate(labels) if x.casefold() == name.casefold()]
